//! Atomic batches.

use std::fmt;
use std::sync::Arc;

use super::Writable;
use super::writable::{HasWrites, WritesTo};
use crate::commit::Writes;
use crate::error::Result;
use crate::store::Store;

/// Writes to any keyspaces that commit all or nothing. [`Writable`] has the methods that add them.
///
/// ```
/// use chastka::prelude::*;
/// # let dir = tempfile::tempdir()?;
/// # let db = Database::open(&dir)?;
/// let (users, by_year) = (db.keyspace("users")?, db.keyspace("by year")?);
/// let mut batch = db.batch();
/// batch.insert(&users, "ada", "1815");
/// batch.insert(&by_year, "1815", "ada");
/// batch.commit()?;
/// assert!(by_year.contains_key("1815")?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a batch writes nothing until it is committed"]
pub struct Batch {
    writes: Writes,
    store: Arc<Store>,
}

impl Batch {
    pub(super) fn new(store: Arc<Store>) -> Self {
        Self { writes: Writes::new(store.reader()), store }
    }

    /// Applies every write, or none.
    pub fn commit(self) -> Result<()> {
        self.writes.commit(self.store.writer(), |_, _| Ok(()))
    }

    /// The number of writes so far.
    pub fn len(&self) -> usize {
        self.writes.batch().len()
    }

    /// Whether there are no writes.
    pub fn is_empty(&self) -> bool {
        self.writes.batch().is_empty()
    }

    /// The memory that the writes will take: their keys and values, and 128 bytes each (1 KiB for
    /// a range). A batch may reach 4 GiB.
    pub fn size_bytes(&self) -> usize {
        self.writes.batch().footprint_bytes()
    }
}

impl HasWrites for Batch {
    #[inline]
    fn writes(&mut self) -> WritesTo<'_> {
        WritesTo { store: &self.store, writes: &mut self.writes }
    }
}

impl Writable for Batch {}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.len()).finish_non_exhaustive()
    }
}
