//! A disk in memory that can fail, fill up and lose power, for testing programs that use a
//! database. With no fault injected, it is simply a fast place for a unit test's data.
//!
//! The disk is as harsh as POSIX allows. When the power goes:
//!
//! - each sector of each unsynced write is kept, lost or torn, whatever became of the others;
//! - a file that grew has any length from its synced one up, and where the new part was not
//!   written it holds zeros, noise or the bytes of a removed file;
//! - each unsynced creation, link, rename and removal is kept or lost, whatever became of the
//!   others, though a rename is never half done;
//! - closing a file has synced nothing, and syncing a file has not synced its name.
//!
//! Every choice comes from the disk's seed, so a run on one thread repeats exactly.
//!
//! # Example
//!
#![doc = concat!("```\n", include_str!("../../examples/crash_test.rs"), "```")]

mod contents;
mod disk;
mod fault;
mod file;
mod machine;
mod mount;
mod odds;
mod tree;
mod windows;

#[cfg(test)]
mod tests;

pub use disk::Disk;
pub use fault::{Fault, Operation, OperationKind};
