//! Snapshots.

use std::fmt;
use std::sync::Arc;

use super::Readable;
use super::readable::HasReader;
use super::reader::Reader;
use crate::engine::Handle;
use crate::read::SnapshotGuard;

/// Every keyspace as it was at one moment, expiry included. [`Readable`] has its reads.
///
/// It holds no memory or file, but compaction keeps the versions that it sees until it is dropped.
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
    handle: Arc<Handle>,
}

impl Snapshot {
    pub(super) fn new(handle: Arc<Handle>) -> Self {
        Self { guard: Arc::new(handle.snapshot()), handle }
    }
}

impl HasReader for Snapshot {
    #[inline]
    fn reader(&self) -> Reader<'_> {
        Reader { handle: &self.handle, moment: Some(self.guard.moment()), uncommitted: None }
    }
}

impl Readable for Snapshot {}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").finish_non_exhaustive()
    }
}
