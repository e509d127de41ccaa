//! The reads that snapshots and transactions share.

use std::time::SystemTime;

use super::reader::Reader;
use super::{Cursor, Iter, KeyBounds, Keyspace, ReverseCursor};
use crate::error::Result;
use crate::slice::Slice;

/// Keeps [`Readable`] to the types of this crate.
pub trait HasReader {
    fn reader(&self) -> Reader<'_>;
}

/// Reads of one moment: those of a [`Snapshot`](crate::Snapshot) or a
/// [`Transaction`](crate::Transaction). Each means what the [`Keyspace`] method of its name means.
pub trait Readable: HasReader {
    /// The value of `key`.
    fn get(&self, keyspace: &Keyspace, key: impl AsRef<[u8]>) -> Result<Option<Slice>> {
        self.reader().get(keyspace, key.as_ref())
    }

    /// Whether `key` has a row.
    fn contains_key(&self, keyspace: &Keyspace, key: impl AsRef<[u8]>) -> Result<bool> {
        self.reader().contains_key(keyspace, key.as_ref())
    }

    /// The values of `keys`, in the order given.
    fn get_many<K: AsRef<[u8]>>(
        &self,
        keyspace: &Keyspace,
        keys: impl IntoIterator<Item = K>,
    ) -> Result<Vec<Option<Slice>>> {
        self.reader().get_many(keyspace, keys)
    }

    /// When the row of `key` expires. `None` if it never does, or if there is no row.
    fn expires_at(&self, keyspace: &Keyspace, key: impl AsRef<[u8]>) -> Result<Option<SystemTime>> {
        self.reader().expires_at(keyspace, key.as_ref())
    }

    /// Every row.
    fn iter(&self, keyspace: &Keyspace) -> Iter {
        self.range(keyspace, ..)
    }

    /// The rows whose keys lie in `range`.
    fn range(&self, keyspace: &Keyspace, range: impl KeyBounds) -> Iter {
        Iter(self.reader().range(keyspace, &range))
    }

    /// The rows whose keys begin with `prefix`.
    fn prefix(&self, keyspace: &Keyspace, prefix: impl AsRef<[u8]>) -> Iter {
        self.reader().prefix(keyspace, prefix.as_ref())
    }

    /// A cursor that lends the rows whose keys lie in `range`.
    fn cursor(&self, keyspace: &Keyspace, range: impl KeyBounds) -> Cursor {
        Cursor(self.reader().range(keyspace, &range))
    }

    /// As [`cursor`](Self::cursor), from the greatest key down.
    fn reverse_cursor(&self, keyspace: &Keyspace, range: impl KeyBounds) -> ReverseCursor {
        ReverseCursor(self.reader().range(keyspace, &range))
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
