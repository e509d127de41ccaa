//! A typed keyspace in a snapshot, a batch, a transaction or a bulk load.

use std::fmt;
use std::iter::FusedIterator;
use std::time::{Duration, SystemTime};

use super::{AsKey, Key, KeyPrefix, KeyRange, TypedKeyspace, Value};
use crate::error::Result;
use crate::slice::Slice;
use crate::{Batch, BulkLoad, Iter, Readable, Transaction, Writable};

impl<K: Key, V: Value> TypedKeyspace<K, V> {
    /// This keyspace as a snapshot, a transaction or a database reads it.
    pub fn read<'a, R: Readable>(&'a self, from: &'a R) -> TypedReads<'a, K, V, R> {
        TypedReads { keyspace: self, from }
    }

    /// This keyspace as a batch, a transaction or a bulk load writes it.
    pub fn write<'a, W>(&'a self, to: &'a mut W) -> TypedWrites<'a, K, V, W> {
        TypedWrites { keyspace: self, to }
    }
}

/// The reads of [`TypedKeyspace::read`].
#[derive(Debug)]
pub struct TypedReads<'a, K, V, R> {
    keyspace: &'a TypedKeyspace<K, V>,
    from: &'a R,
}

impl<K: Key, V: Value, R: Readable> TypedReads<'_, K, V, R> {
    /// The value of `key`.
    pub fn get(&self, key: impl AsKey<K>) -> Result<Option<V>> {
        let key = self.keyspace.encode_key(key);
        self.decode(&key, self.from.get(self.keyspace.raw(), &key)?)
    }

    /// Whether `key` has a row.
    pub fn contains_key(&self, key: impl AsKey<K>) -> Result<bool> {
        self.from.contains_key(self.keyspace.raw(), self.keyspace.encode_key(key))
    }

    /// The values of `keys`, in the order given.
    pub fn get_many(&self, keys: impl IntoIterator<Item: AsKey<K>>) -> Result<Vec<Option<V>>> {
        let keys = Vec::from_iter(keys.into_iter().map(|key| self.keyspace.encode_key(key)));
        let values = self.from.get_many(self.keyspace.raw(), &keys)?;
        keys.iter().zip(values).map(|(key, value)| self.decode(key, value)).collect()
    }

    /// When the row of `key` expires. `None` if it never does, or if there is no row.
    pub fn expires_at(&self, key: impl AsKey<K>) -> Result<Option<SystemTime>> {
        self.from.expires_at(self.keyspace.raw(), self.keyspace.encode_key(key))
    }

    /// Every row.
    pub fn iter(&self) -> TypedIter<K, V> {
        self.range(..)
    }

    /// The rows whose keys lie in `range`.
    pub fn range(&self, range: impl KeyRange<K>) -> TypedIter<K, V> {
        let rows = self.from.range(self.keyspace.raw(), range.span());
        TypedIter { rows, keyspace: self.keyspace.clone() }
    }

    /// The rows whose keys have these first fields.
    pub fn prefix(&self, fields: impl KeyPrefix<K>) -> TypedIter<K, V> {
        let rows = self.from.prefix(self.keyspace.raw(), self.keyspace.encode_prefix(fields));
        TypedIter { rows, keyspace: self.keyspace.clone() }
    }

    /// The row with the least key.
    pub fn first(&self) -> Result<Option<(K, V)>> {
        self.iter().next().transpose()
    }

    /// The row with the greatest key.
    pub fn last(&self) -> Result<Option<(K, V)>> {
        self.iter().next_back().transpose()
    }

    fn decode(&self, key: &[u8], value: Option<Slice>) -> Result<Option<V>> {
        value.map(|value| self.keyspace.decode_value(key, &value)).transpose()
    }
}

/// The writes of [`TypedKeyspace::write`]. One whose value cannot be encoded fails, and adds nothing.
#[derive(Debug)]
pub struct TypedWrites<'a, K, V, W> {
    keyspace: &'a TypedKeyspace<K, V>,
    to: &'a mut W,
}

impl<K: Key, V: Value, W: Writable> TypedWrites<'_, K, V, W> {
    /// Sets `key` to `value`.
    pub fn insert(&mut self, key: impl AsKey<K>, value: &V) -> Result<()> {
        let (key, value) = self.keyspace.encode_row(key, value)?;
        self.to.insert(self.keyspace.raw(), key, value);
        Ok(())
    }

    /// Sets `key` to `value` for `ttl`, counted from this call.
    pub fn insert_with_ttl(&mut self, key: impl AsKey<K>, value: &V, ttl: Duration) -> Result<()> {
        let (key, value) = self.keyspace.encode_row(key, value)?;
        self.to.insert_with_ttl(self.keyspace.raw(), key, value, ttl);
        Ok(())
    }

    /// Sets `key` to `value` until `expires_at`.
    pub fn insert_until(
        &mut self,
        key: impl AsKey<K>,
        value: &V,
        expires_at: SystemTime,
    ) -> Result<()> {
        let (key, value) = self.keyspace.encode_row(key, value)?;
        self.to.insert_until(self.keyspace.raw(), key, value, expires_at);
        Ok(())
    }

    /// Removes `key`.
    pub fn remove(&mut self, key: impl AsKey<K>) {
        self.to.remove(self.keyspace.raw(), self.keyspace.encode_key(key));
    }

    /// Removes every key in `range`.
    pub fn remove_range(&mut self, range: impl KeyRange<K>) {
        self.to.remove_range(self.keyspace.raw(), range.span());
    }

    /// Removes every key that has these first fields.
    pub fn remove_prefix(&mut self, fields: impl KeyPrefix<K>) {
        self.to.remove_prefix(self.keyspace.raw(), self.keyspace.encode_prefix(fields));
    }
}

impl<K: Key, V: Value> TypedWrites<'_, K, V, Transaction> {
    /// Replaces the value of `key` with what `change` makes of it, and returns that. `None` is no
    /// row. The row keeps its expiry.
    pub fn update(
        &mut self,
        key: impl AsKey<K>,
        change: impl FnOnce(Option<V>) -> Option<V>,
    ) -> Result<Option<V>> {
        let reads = self.keyspace.read(self.to);
        let (new, expires_at) = (change(reads.get(&key)?), reads.expires_at(&key)?);
        match (&new, expires_at) {
            (Some(value), Some(expires_at)) => self.insert_until(key, value, expires_at)?,
            (Some(value), None) => self.insert(key, value)?,
            (None, _) => self.remove(key),
        }
        Ok(new)
    }
}

impl<K: Key + 'static, V: Value + 'static> TypedWrites<'_, K, V, Batch> {
    /// As [`Batch::update`]. If the old value does not decode, the commit fails.
    pub fn update(
        &mut self,
        key: impl AsKey<K>,
        mut change: impl FnMut(Option<V>) -> Option<V> + Send + 'static,
    ) {
        let (keyspace, key) = (self.keyspace.clone(), self.keyspace.encode_key(key));
        self.to.try_update(self.keyspace.raw(), key.clone(), move |old| {
            let old = old.map(|old| keyspace.decode_value(&key, old)).transpose()?;
            change(old).map(|new| keyspace.encode_value(&new)).transpose()
        });
    }
}

impl<K: Key, V: Value> TypedWrites<'_, K, V, BulkLoad> {
    /// Adds a row. Keys must ascend.
    pub fn insert(&mut self, key: impl AsKey<K>, value: &V) -> Result<()> {
        let (key, value) = self.keyspace.encode_row(key, value)?;
        self.to.insert(self.keyspace.raw(), key, value)
    }

    /// Adds a row that lives until `expires_at`.
    pub fn insert_until(
        &mut self,
        key: impl AsKey<K>,
        value: &V,
        expires_at: SystemTime,
    ) -> Result<()> {
        let (key, value) = self.keyspace.encode_row(key, value)?;
        self.to.insert_until(self.keyspace.raw(), key, value, expires_at)
    }

    /// Removes the row of `key`.
    pub fn remove(&mut self, key: impl AsKey<K>) -> Result<()> {
        self.to.remove(self.keyspace.raw(), self.keyspace.encode_key(key))
    }
}

/// An [`Iter`] of decoded rows. A row that does not decode is an error in its place, and the rows
/// after it still follow.
#[must_use = "an iterator reads nothing until it is consumed"]
pub struct TypedIter<K, V> {
    rows: Iter,
    keyspace: TypedKeyspace<K, V>,
}

impl<K: Key, V: Value> TypedIter<K, V> {
    /// Only the keys. No value is decoded, and no large one is read.
    pub fn keys(self) -> impl DoubleEndedIterator<Item = Result<K>> {
        self.rows.keys().map(move |key| self.keyspace.decode_key(&key?))
    }

    #[inline]
    fn decode(&self, row: Result<(Slice, Slice)>) -> Result<(K, V)> {
        let (key, value) = row?;
        Ok((self.keyspace.decode_key(&key)?, self.keyspace.decode_value(&key, &value)?))
    }
}

impl<K: Key, V: Value> Iterator for TypedIter<K, V> {
    type Item = Result<(K, V)>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.rows.next().map(|row| self.decode(row))
    }

    fn last(mut self) -> Option<Self::Item> {
        self.next_back()
    }
}

impl<K: Key, V: Value> DoubleEndedIterator for TypedIter<K, V> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.rows.next_back().map(|row| self.decode(row))
    }
}

impl<K: Key, V: Value> FusedIterator for TypedIter<K, V> {}

impl<K, V> fmt::Debug for TypedIter<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TypedIter").finish_non_exhaustive()
    }
}
