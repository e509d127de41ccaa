//! An embedded LSM-tree key-value store, in which every table's quotient filter leads a read
//! straight to its row.
//!
//! ```
//! # let dir = tempfile::tempdir()?;
//! let db = chastka::Database::open(dir.path())?;
//! let users = db.keyspace("users")?;
//! users.insert("ada", "1815")?; // on disk when this returns
//! assert_eq!(users.get("ada")?.as_deref(), Some(&b"1815"[..]));
//! for row in users.prefix("a").rev() {
//!     let (key, value) = row?;
//!     println!("{key:?} = {value:?}");
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Start at [`Database`] and [`Keyspace`]. [`filter`] is the quotient filter on its own, and
//! [`sim`] is a simulated disk for crash-testing your own program.

// A module imports only from those above it.

mod error;

mod counters;

mod cache;
mod codec;
mod pause;
mod prefetch;
mod progress;
mod slice;
mod sync;

mod fs;

pub mod filter;
pub mod sim;

mod entry;

mod sstable;

mod blob;

mod memtable;
mod wal;

mod version;

mod read;

mod change;
mod compaction;

mod commit;

mod upkeep;

mod options;
mod recovery;
mod store;

mod admin;

mod api;

#[cfg(feature = "typed")]
pub mod typed;

#[cfg(any(test, doctest))]
mod docs;

#[cfg(any(test, feature = "internals"))]
pub mod internals;

#[cfg(all(test, feature = "shuttle"))]
mod interleavings;

pub use admin::{BackupMoment, BackupReport, RepairReport, SuspectRange};
pub use api::{
    Batch, Builder, BulkLoad, Cursor, Database, Feed, FilterInfo, Iter, KeyBounds, KeyInfo, Keys,
    Keyspace, LookupOutcome, LookupStep, Pending, PrefixRange, Readable, ReverseCursor, Row,
    Snapshot, TableInfo, Transaction, Writable,
};
pub use change::{Change, Changes, Commit, KeyspaceName, LoadedChanges, LoadedRows};
pub use commit::{Durability, Savepoint};
pub use entry::{MAX_KEY_BYTES, MAX_VALUE_BYTES, Prefix};
pub use error::{Error, Result};
pub use progress::Progress;
pub use read::{Estimate, KeyspaceOptions, MAX_KEYSPACE_NAME_BYTES};
pub use slice::Slice;
pub use sstable::Compression;
pub use store::{
    BlobStats, FilterStats, KeyspaceStats, LevelStats, PinnedStats, Prometheus, Stats, WrittenStats,
};

/// The common types, and the traits that hold the methods of batches, snapshots and transactions.
pub mod prelude {
    pub use crate::{
        Batch, Database, Durability, Iter, Keyspace, KeyspaceOptions, Pending, Prefix, Readable,
        Slice, Snapshot, Transaction, Writable,
    };
}
