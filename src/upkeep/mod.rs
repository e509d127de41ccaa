//! Upkeep: flushes, merges and reclaiming space, and the threads that run them.
//!
//! `scheduler` decides what runs and who runs it, `jobs` does one piece of work, and `install` puts
//! its result into the manifest and the reader's view. Every job can be run by any thread, so a
//! database works without background threads and a test can replay a seed.
//!
//! Locks are taken in this order: the pipeline's exclusive section, flushing, compacting, the
//! manifest, the reserve, the pipeline's state.

mod install;
mod jobs;
mod reclaim;
mod reserve;
mod scheduler;
mod signal;
mod threads;

pub use install::Installer;
pub use jobs::{Jobs, WorkCounts};
pub use scheduler::Upkeep;
pub use threads::Threads;
