//! The reads that databases, snapshots and transactions share.

use std::sync::Arc;
use std::time::SystemTime;

use super::iter::OwnedRows;
use super::{Cursor, Database, Iter, KeyBounds, Keyspace, ReverseCursor};
use crate::entry::{KeyRange, Timestamp};
use crate::error::Result;
use crate::read::{LiveRow, Query};
use crate::slice::Slice;
use crate::store::Store;

/// A query, and the database whose keyspaces it may be asked about.
#[derive(Clone, Copy)]
pub struct Reads<'a> {
    pub(super) store: &'a Arc<Store>,
    pub(super) query: Query<'a>,
}

impl Reads<'_> {
    #[inline(always)]
    pub(super) fn get(self, keyspace: &Keyspace, key: &[u8]) -> Result<Option<Slice>> {
        self.query.get(keyspace.id_in(self.store)?, key)
    }

    pub(super) fn row(self, keyspace: &Keyspace, key: &[u8]) -> Result<Option<LiveRow>> {
        self.query.row(keyspace.id_in(self.store)?, key)
    }

    pub(super) fn contains_key(self, keyspace: &Keyspace, key: &[u8]) -> Result<bool> {
        self.query.contains_key(keyspace.id_in(self.store)?, key)
    }

    pub(super) fn size_of(self, keyspace: &Keyspace, key: &[u8]) -> Result<Option<u64>> {
        self.query.size_of(keyspace.id_in(self.store)?, key)
    }

    pub(super) fn expires_at(self, keyspace: &Keyspace, key: &[u8]) -> Result<Option<SystemTime>> {
        let expiry = self.query.expiry(keyspace.id_in(self.store)?, key)?;
        Ok(expiry.and_then(Timestamp::to_system_time))
    }

    pub(super) fn get_many<K: AsRef<[u8]>>(
        self,
        keyspace: &Keyspace,
        keys: impl IntoIterator<Item = K>,
    ) -> Result<Vec<Option<Slice>>> {
        self.query.get_many(keyspace.id_in(self.store)?, keys)
    }

    pub(super) fn range(self, keyspace: &Keyspace, range: &impl KeyBounds) -> OwnedRows {
        self.rows(keyspace, keyspace.id().range(range.lower_bound(), range.upper_bound()))
    }

    pub(super) fn prefix(self, keyspace: &Keyspace, prefix: &[u8]) -> Iter {
        Iter::new(self.rows(keyspace, keyspace.id().prefix_range(prefix)))
    }

    fn rows(self, keyspace: &Keyspace, range: KeyRange) -> OwnedRows {
        let mut rows = self.query.rows(&keyspace.state, range);
        if let Err(error) = keyspace.id_in(self.store) {
            rows.refuse(error);
        }
        OwnedRows { rows, store: self.store.clone() }
    }
}

/// Keeps [`Readable`] to the types of this crate.
pub trait HasReads {
    fn reads(&self) -> Reads<'_>;
}

impl HasReads for Database {
    #[inline]
    fn reads(&self) -> Reads<'_> {
        Reads { store: &self.store, query: Query::latest(self.store.reader()) }
    }
}

impl Readable for Database {}

/// The reads of a [`Snapshot`](crate::Snapshot) or a [`Transaction`](crate::Transaction), which see
/// one moment, and of a [`Database`], where each sees the present. Each means what the [`Keyspace`]
/// method of its name means.
///
/// ```
/// use chastka::prelude::*;
/// fn count(from: &impl Readable, rows: &Keyspace) -> chastka::Result<usize> {
///     from.iter(rows).try_fold(0, |count, row| row.map(|_| count + 1))
/// }
/// # let dir = tempfile::tempdir()?;
/// # let db = Database::open(&dir)?;
/// let (users, before) = (db.keyspace("users")?, db.snapshot());
/// users.insert("ada", "1815")?;
/// assert_eq!((count(&before, &users)?, count(&db, &users)?), (0, 1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Readable: HasReads {
    /// The value of `key`.
    fn get(&self, keyspace: &Keyspace, key: impl AsRef<[u8]>) -> Result<Option<Slice>> {
        self.reads().get(keyspace, key.as_ref())
    }

    /// Whether `key` has a row.
    fn contains_key(&self, keyspace: &Keyspace, key: impl AsRef<[u8]>) -> Result<bool> {
        self.reads().contains_key(keyspace, key.as_ref())
    }

    /// The length of the value of `key`, in bytes.
    fn size_of(&self, keyspace: &Keyspace, key: impl AsRef<[u8]>) -> Result<Option<u64>> {
        self.reads().size_of(keyspace, key.as_ref())
    }

    /// The values of `keys`, in the order given.
    fn get_many<K: AsRef<[u8]>>(
        &self,
        keyspace: &Keyspace,
        keys: impl IntoIterator<Item = K>,
    ) -> Result<Vec<Option<Slice>>> {
        self.reads().get_many(keyspace, keys)
    }

    /// When the row of `key` expires. `None` if it never does, or if there is no row.
    fn expires_at(&self, keyspace: &Keyspace, key: impl AsRef<[u8]>) -> Result<Option<SystemTime>> {
        self.reads().expires_at(keyspace, key.as_ref())
    }

    /// Every row.
    fn iter(&self, keyspace: &Keyspace) -> Iter {
        self.range(keyspace, ..)
    }

    /// The rows whose keys lie in `range`.
    fn range(&self, keyspace: &Keyspace, range: impl KeyBounds) -> Iter {
        Iter::new(self.reads().range(keyspace, &range))
    }

    /// The rows whose keys begin with `prefix`.
    fn prefix(&self, keyspace: &Keyspace, prefix: impl AsRef<[u8]>) -> Iter {
        self.reads().prefix(keyspace, prefix.as_ref())
    }

    /// A cursor that lends the rows whose keys lie in `range`.
    fn cursor(&self, keyspace: &Keyspace, range: impl KeyBounds) -> Cursor {
        Cursor(self.reads().range(keyspace, &range))
    }

    /// As [`cursor`](Self::cursor), from the greatest key down.
    fn reverse_cursor(&self, keyspace: &Keyspace, range: impl KeyBounds) -> ReverseCursor {
        ReverseCursor(self.reads().range(keyspace, &range))
    }

    /// The row with the least key.
    fn first(&self, keyspace: &Keyspace) -> Result<Option<(Slice, Slice)>> {
        self.iter(keyspace).next().transpose()
    }

    /// The row with the greatest key.
    fn last(&self, keyspace: &Keyspace) -> Result<Option<(Slice, Slice)>> {
        self.iter(keyspace).next_back().transpose()
    }
}
