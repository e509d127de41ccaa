//! Snapshots.

use std::fmt;
use std::sync::Arc;

use super::Readable;
use super::readable::{HasReads, Reads};
use crate::read::{Query, SnapshotGuard};
use crate::store::Store;

/// Every keyspace as it was at one moment, expiry included. [`Readable`] has its reads.
///
/// It holds no memory or file, but compaction keeps the versions that it sees until it is dropped.
/// In a read-only database, it holds the memtables and files of its moment instead.
///
/// ```
/// use chastka::prelude::*;
/// # let dir = tempfile::tempdir()?;
/// # let db = Database::open(&dir)?;
/// let users = db.keyspace("users")?;
/// users.insert("ada", "1815")?;
/// let before = db.snapshot();
/// users.remove("ada")?;
/// assert!(before.contains_key(&users, "ada")?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Snapshot {
    guard: Arc<SnapshotGuard>,
    store: Arc<Store>,
}

impl Snapshot {
    pub(super) fn new(store: Arc<Store>) -> Self {
        Self::holding(store.reader().snapshot(), store)
    }

    pub(super) fn holding(guard: SnapshotGuard, store: Arc<Store>) -> Self {
        Self { guard: Arc::new(guard), store }
    }
}

impl HasReads for Snapshot {
    #[inline]
    fn reads(&self) -> Reads<'_> {
        Reads { store: &self.store, query: Query::at(self.store.reader(), &self.guard) }
    }
}

impl Readable for Snapshot {}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").finish_non_exhaustive()
    }
}
