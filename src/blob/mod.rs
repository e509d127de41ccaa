//! Large values, kept apart from the tree in blob files, so that merges do not rewrite them.
//!
//! A blob file is only values, one after another. All that is known of a value is in its
//! [`BlobRef`](crate::entry::BlobRef), and a value is live for as long as a table or a log has that.
//!
//! Commits append to a file that has the id of their log, and that belongs to the log until its
//! memtable is flushed. The file is then sealed, and joins the version as it is. Jobs write other
//! files, for large values that are not yet apart and for those that they move.
//!
//! # Invariants
//! - A file that a version has is durable, and is never written again.
//! - Bytes are copied out of the file, the copy is checked, and only the copy is used.

mod file;
mod files;
mod packer;
mod writer;

pub use file::{BlobFile, BlobStore};
pub use files::BlobFiles;
pub use packer::{PackedValue, Packer};
pub use writer::BlobWriter;
