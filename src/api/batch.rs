//! Atomic batches.

use std::fmt;
use std::sync::Arc;

use super::writable::{HasWrites, WritesTo};
use super::{Keyspace, Pending, Writable};
use crate::commit::{Ordered, Updates, Writes};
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
    updates: Updates,
    store: Arc<Store>,
}

impl Batch {
    pub(super) fn new(store: Arc<Store>) -> Self {
        Self { writes: Writes::new(store.reader()), updates: Updates::default(), store }
    }

    /// Replaces the value of `key` by what `change` makes of it, as [`Keyspace::update`] does, but at
    /// the commit and together with the other writes. It never makes the commit conflict.
    ///
    /// `change` gets the value that the row has at the commit, after this batch's earlier writes. It
    /// runs on the committing thread, and runs again if another commit writes the key meanwhile.
    ///
    /// ```
    /// use chastka::prelude::*;
    /// # let dir = tempfile::tempdir()?;
    /// # let db = Database::open(&dir)?;
    /// let (orders, totals) = (db.keyspace("orders")?, db.keyspace("totals")?);
    /// for (order, lamps) in [("1", 2), ("2", 3)] {
    ///     let mut batch = db.batch();
    ///     batch.insert(&orders, order, [lamps]);
    ///     batch.update(&totals, "lamps", move |old| Some(vec![old.map_or(0, |old| old[0]) + lamps]));
    ///     batch.commit()?;
    /// }
    /// assert_eq!(totals.get("lamps")?.unwrap(), [5]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn update(
        &mut self,
        keyspace: &Keyspace,
        key: impl AsRef<[u8]>,
        mut change: impl FnMut(Option<&[u8]>) -> Option<Vec<u8>> + Send + 'static,
    ) {
        self.try_update(keyspace, key, move |old| Ok(change(old)));
    }

    /// As [`update`](Self::update). An error fails the commit.
    pub(crate) fn try_update(
        &mut self,
        keyspace: &Keyspace,
        key: impl AsRef<[u8]>,
        change: impl FnMut(Option<&[u8]>) -> Result<Option<Vec<u8>>> + Send + 'static,
    ) {
        self.updates.stand_in_next(&self.writes, Box::new(change));
        self.remove(keyspace, key);
    }

    /// Applies every write, or none.
    pub fn commit(self) -> Result<()> {
        let Self { writes, mut updates, store } = self;
        let ordered = updates.order(&writes, store.reader(), || store.writer())?;
        ordered.map_or(Ok(()), Ordered::await_visible)
    }

    /// As [`commit`](Self::commit), but returns before the sync. [`Pending`] says what follows.
    pub fn submit(self) -> Result<Pending> {
        let Self { writes, mut updates, store } = self;
        Pending::new(&store, updates.order(&writes, store.reader(), || store.writer())?)
    }

    /// Forgets every write so far, refused ones too. The memory stays, for the next ones.
    pub fn clear(&mut self) {
        self.writes.truncate(Default::default());
        self.updates = Updates::default();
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
    /// a range). The value of an update is not counted. A batch may reach 4 GiB.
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
