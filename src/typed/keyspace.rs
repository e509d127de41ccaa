//! The typed handle, and the passage between its types and bytes.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::time::{Duration, SystemTime};

use super::{AsKey, Key, KeyPrefix, KeyRange, TypedIter, Value, key, value};
use crate::error::{Error, Result};
use crate::{Database, Feed, Keyspace, Snapshot};

impl Database {
    /// As [`keyspace`](Self::keyspace), with keys of type `K` and values of type `V`. See
    /// [`typed`](crate::typed).
    pub fn typed_keyspace<K: Key, V: Value>(&self, name: &str) -> Result<TypedKeyspace<K, V>> {
        Ok(self.keyspace(name)?.typed())
    }
}

impl Keyspace {
    /// This keyspace, with keys of type `K` and values of type `V`. See [`typed`](crate::typed).
    pub fn typed<K: Key, V: Value>(&self) -> TypedKeyspace<K, V> {
        TypedKeyspace { raw: self.clone(), db: Database::of(self), types: PhantomData }
    }
}

/// A [`Keyspace`] with keys of type `K` and values of type `V`. Its methods mean what those of their
/// names mean there.
///
/// [`read`](Self::read) and [`write`](Self::write) use it in a snapshot, batch, transaction or bulk
/// load. For anything else, such as a cursor, there are [`raw`](Self::raw) and the methods that
/// encode and decode.
pub struct TypedKeyspace<K, V> {
    raw: Keyspace,
    db: Database,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K: Key, V: Value> TypedKeyspace<K, V> {
    /// The same keyspace, in bytes.
    pub fn raw(&self) -> &Keyspace {
        &self.raw
    }

    /// The value of `key`.
    pub fn get(&self, key: impl AsKey<K>) -> Result<Option<V>> {
        self.read(&self.db).get(key)
    }

    /// Whether `key` has a row.
    pub fn contains_key(&self, key: impl AsKey<K>) -> Result<bool> {
        self.read(&self.db).contains_key(key)
    }

    /// The values of `keys` at one moment, in the order given.
    pub fn get_many(&self, keys: impl IntoIterator<Item: AsKey<K>>) -> Result<Vec<Option<V>>> {
        self.read(&self.db).get_many(keys)
    }

    /// When the row of `key` expires. `None` if it never does, or if there is no row.
    pub fn expires_at(&self, key: impl AsKey<K>) -> Result<Option<SystemTime>> {
        self.read(&self.db).expires_at(key)
    }

    /// Every row.
    pub fn iter(&self) -> TypedIter<K, V> {
        self.range(..)
    }

    /// The rows whose keys lie in `range`.
    pub fn range(&self, range: impl KeyRange<K>) -> TypedIter<K, V> {
        self.read(&self.db).range(range)
    }

    /// The rows whose keys have these first fields.
    pub fn prefix(&self, fields: impl KeyPrefix<K>) -> TypedIter<K, V> {
        self.read(&self.db).prefix(fields)
    }

    /// The row with the least key.
    pub fn first(&self) -> Result<Option<(K, V)>> {
        self.read(&self.db).first()
    }

    /// The row with the greatest key.
    pub fn last(&self) -> Result<Option<(K, V)>> {
        self.read(&self.db).last()
    }

    /// Sets `key` to `value`.
    pub fn insert(&self, key: impl AsKey<K>, value: &V) -> Result<()> {
        self.raw.insert(self.encode_key(key), self.encode_value(value)?)
    }

    /// Sets `key` to `value` for `ttl`.
    pub fn insert_with_ttl(&self, key: impl AsKey<K>, value: &V, ttl: Duration) -> Result<()> {
        self.raw.insert_with_ttl(self.encode_key(key), self.encode_value(value)?, ttl)
    }

    /// Sets `key` to `value` until `expires_at`.
    pub fn insert_until(
        &self,
        key: impl AsKey<K>,
        value: &V,
        expires_at: SystemTime,
    ) -> Result<()> {
        self.raw.insert_until(self.encode_key(key), self.encode_value(value)?, expires_at)
    }

    /// Removes `key`.
    pub fn remove(&self, key: impl AsKey<K>) -> Result<()> {
        self.raw.remove(self.encode_key(key))
    }

    /// Removes every key in `range`.
    pub fn remove_range(&self, range: impl KeyRange<K>) -> Result<()> {
        self.raw.remove_range(range.span())
    }

    /// Removes every key that has these first fields.
    pub fn remove_prefix(&self, fields: impl KeyPrefix<K>) -> Result<()> {
        self.raw.remove_prefix(self.encode_prefix(fields))
    }

    /// Atomically replaces the value of `key` with what `change` makes of it, and returns that.
    /// `change` may run more than once. If the old value does not decode, nothing is written.
    pub fn update(
        &self,
        key: impl AsKey<K>,
        mut change: impl FnMut(Option<V>) -> Option<V>,
    ) -> Result<Option<V>> {
        self.db.transact(|tx| self.write(tx).update(&key, &mut change))
    }

    /// Removes and returns the row with the least key. One that does not decode stays.
    pub fn pop_first(&self) -> Result<Option<(K, V)>> {
        self.db.transact(|tx| {
            Ok(self.read(tx).first()?.inspect(|(key, _)| self.write(tx).remove(key)))
        })
    }

    /// The present moment, and a feed of the later commits to this keyspace.
    /// [`changes`](Self::changes) decodes them.
    pub fn watch(&self) -> Result<(Snapshot, Feed)> {
        self.raw.watch()
    }

    /// As [`watch`](Self::watch), for the keys that have these first fields.
    pub fn watch_prefix(&self, fields: impl KeyPrefix<K>) -> Result<(Snapshot, Feed)> {
        self.raw.watch_prefix(self.encode_prefix(fields))
    }

    /// The bytes under which `key` is stored.
    #[inline]
    pub fn encode_key(&self, key: impl AsKey<K>) -> Vec<u8> {
        key::encode(&key)
    }

    /// The bytes with which the keys that have these first fields begin.
    pub fn encode_prefix(&self, fields: impl KeyPrefix<K>) -> Vec<u8> {
        key::encode_prefix(&fields)
    }

    /// The bytes as which `value` is stored. If serde fails, that is [`Error::InvalidInput`].
    pub fn encode_value(&self, value: &V) -> Result<Vec<u8>> {
        value::encode(value).map_err(|reason| {
            let (value, name) = (type_name::<V>(), self.raw.name());
            Error::invalid(format!("cannot encode a {value} for keyspace {name:?}: {reason}"))
        })
    }

    /// The key that is stored as `key`.
    #[inline]
    pub fn decode_key(&self, key: &[u8]) -> Result<K> {
        let mut rest = key;
        let decoded = K::decode(&mut rest).filter(|_| rest.is_empty());
        decoded.ok_or_else(|| self.undecodable(key, format!("its key is no {}", type_name::<K>())))
    }

    /// The value that is stored as `value`. An error names `key`.
    #[inline]
    pub fn decode_value(&self, key: &[u8], value: &[u8]) -> Result<V> {
        value::decode(value).map_err(|reason| {
            self.undecodable(key, format!("its value is no {}: {reason}", type_name::<V>()))
        })
    }

    #[inline]
    pub(super) fn encode_row(&self, key: impl AsKey<K>, value: &V) -> Result<(Vec<u8>, Vec<u8>)> {
        Ok((self.encode_key(key), self.encode_value(value)?))
    }

    #[cold]
    fn undecodable(&self, key: &[u8], reason: String) -> Error {
        Error::Undecodable { keyspace: self.raw.name().to_owned(), key: key.to_vec(), reason }
    }
}

impl<K, V> Clone for TypedKeyspace<K, V> {
    fn clone(&self) -> Self {
        Self { raw: self.raw.clone(), db: self.db.clone(), types: PhantomData }
    }
}

impl<K, V> fmt::Debug for TypedKeyspace<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TypedKeyspace").field(&self.raw.name()).finish()
    }
}
