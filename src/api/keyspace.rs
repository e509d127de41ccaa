//! Keyspaces: the handle through which single rows are read and written.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::readable::{HasReads, Reads};
use super::writable::HasWrites;
use super::{Batch, Cursor, Iter, KeyBounds, Readable, ReverseCursor, Transaction, Writable};
use crate::entry::{KeyspaceId, Timestamp, WriteBatch};
use crate::error::{Error, Result};
use crate::read::{KeyspaceState, Query};
use crate::slice::Slice;
use crate::store::Store;

/// A named, ordered map from keys to values. Cloning it is cheap, and any thread may use it.
///
/// Keys are 0 to 65,535 bytes, ordered bytewise; values are 0 to 1 GiB. Each write is one commit,
/// as safe as the database's [`Durability`](crate::Durability) says. Once the keyspace is deleted,
/// reads find nothing and writes fail.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let db = chastka::Database::open(&dir)?;
/// let users = db.keyspace("users")?;
/// users.insert("ada", "1815")?;
/// assert_eq!(users.get("ada")?.as_deref(), Some(&b"1815"[..]));
/// users.remove("ada")?;
/// assert!(!users.contains_key("ada")?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Keyspace {
    pub(super) store: Arc<Store>,
    pub(super) state: Arc<KeyspaceState>,
}

impl Keyspace {
    /// The keyspace's name.
    pub fn name(&self) -> &str {
        &self.state.name
    }

    /// The value of `key`.
    #[inline]
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Slice>> {
        fn get(keyspace: &Keyspace, key: &[u8]) -> Result<Option<Slice>> {
            keyspace.reads().get(keyspace, key)
        }
        get(self, key.as_ref())
    }

    /// Whether `key` has a row. It reads no large value.
    pub fn contains_key(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        self.reads().contains_key(self, key.as_ref())
    }

    /// The length of the value of `key`, in bytes. It reads no large value.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = chastka::Database::open(&dir)?;
    /// let photos = db.keyspace("photos")?;
    /// photos.insert("ada.png", vec![7; 1 << 20])?;
    /// assert_eq!(photos.size_of("ada.png")?, Some(1 << 20));
    /// assert_eq!(photos.size_of("alan.png")?, None);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn size_of(&self, key: impl AsRef<[u8]>) -> Result<Option<u64>> {
        self.reads().size_of(self, key.as_ref())
    }

    /// The values of `keys` at one moment, in the order given. It is faster than a loop of gets,
    /// because their cache misses overlap.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = chastka::Database::open(&dir)?;
    /// # let users = db.keyspace("users")?;
    /// users.insert("ada", "1815")?;
    /// let values = users.get_many(["ada", "alan"])?;
    /// assert!(values[0].is_some() && values[1].is_none());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn get_many<K: AsRef<[u8]>>(
        &self,
        keys: impl IntoIterator<Item = K>,
    ) -> Result<Vec<Option<Slice>>> {
        self.reads().get_many(self, keys)
    }

    /// When the row of `key` expires. `None` if it never does, or if there is no row.
    pub fn expires_at(&self, key: impl AsRef<[u8]>) -> Result<Option<SystemTime>> {
        self.reads().expires_at(self, key.as_ref())
    }

    /// Every row.
    pub fn iter(&self) -> Iter {
        self.range(..)
    }

    /// The rows whose keys lie in `range`.
    pub fn range(&self, range: impl KeyBounds) -> Iter {
        Iter::new(self.reads().range(self, &range))
    }

    /// The rows whose keys begin with `prefix`.
    pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> Iter {
        self.reads().prefix(self, prefix.as_ref())
    }

    /// A cursor that lends the rows whose keys lie in `range`.
    pub fn cursor(&self, range: impl KeyBounds) -> Cursor {
        Cursor(self.reads().range(self, &range))
    }

    /// As [`cursor`](Self::cursor), from the greatest key down.
    pub fn reverse_cursor(&self, range: impl KeyBounds) -> ReverseCursor {
        ReverseCursor(self.reads().range(self, &range))
    }

    /// The row with the least key. It stays quick however many rows before it were removed.
    pub fn first(&self) -> Result<Option<(Slice, Slice)>> {
        self.iter().next().transpose()
    }

    /// The row with the greatest key.
    pub fn last(&self) -> Result<Option<(Slice, Slice)>> {
        self.iter().next_back().transpose()
    }

    /// Sets `key` to `value`, with no expiry.
    #[inline]
    pub fn insert(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.set(key.as_ref(), value.as_ref(), Timestamp::NEVER)
    }

    /// Sets `key` to `value` for `ttl`. From then on there is no row, whatever the key held before,
    /// and its space comes back by itself.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let dir = tempfile::tempdir()?;
    /// # let db = chastka::Database::open(&dir)?;
    /// let sessions = db.keyspace("sessions")?;
    /// sessions.insert_with_ttl("c41f", "ada", Duration::from_secs(3600))?;
    /// assert!(sessions.expires_at("c41f")?.is_some());
    /// sessions.insert_with_ttl("c41f", "ada", Duration::ZERO)?;
    /// assert_eq!(sessions.get("c41f")?, None);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn insert_with_ttl(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<()> {
        self.set(key.as_ref(), value.as_ref(), self.store.reader().now().plus(ttl))
    }

    /// Sets `key` to `value` until `expires_at`. A time past the year 2554 means never.
    pub fn insert_until(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        expires_at: SystemTime,
    ) -> Result<()> {
        self.set(key.as_ref(), value.as_ref(), expires_at.into())
    }

    /// Atomically makes the row of `key` last until `expires_at`, or for ever if that is `None`, and
    /// says whether there was a row. The value stays as it is, and is written again.
    ///
    /// ```
    /// # use std::time::{Duration, SystemTime};
    /// # let dir = tempfile::tempdir()?;
    /// # let db = chastka::Database::open(&dir)?;
    /// let sessions = db.keyspace("sessions")?;
    /// sessions.insert("c41f", "ada")?;
    /// let in_an_hour = SystemTime::now() + Duration::from_secs(3600);
    /// assert!(sessions.set_expiry("c41f", Some(in_an_hour))?);
    /// assert_eq!(sessions.expires_at("c41f")?, Some(in_an_hour));
    /// sessions.set_expiry("c41f", None)?;
    /// assert_eq!(sessions.expires_at("c41f")?, None);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn set_expiry(
        &self,
        key: impl AsRef<[u8]>,
        expires_at: Option<SystemTime>,
    ) -> Result<bool> {
        let expires_at = expires_at.map_or(Timestamp::NEVER, Timestamp::from);
        Transaction::retry(&self.store, |tx| {
            let Some(value) = tx.get(self, &key)? else { return Ok(false) };
            tx.writes().set(self, key.as_ref(), &value, expires_at);
            Ok(true)
        })
    }

    /// Removes `key`, if it is there.
    #[inline]
    pub fn remove(&self, key: impl AsRef<[u8]>) -> Result<()> {
        self.commit_one(|batch| batch.remove(self.id(), key.as_ref()))
    }

    /// Removes every key in `range` with one small write, however many there are.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = chastka::Database::open(&dir)?;
    /// let events = db.keyspace("events")?;
    /// events.insert("2025-03-01", "old")?;
    /// events.insert("2026-03-01", "new")?;
    /// events.remove_range(.."2026")?;
    /// assert_eq!(events.iter().count(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn remove_range(&self, range: impl KeyBounds) -> Result<()> {
        let mut batch = Batch::new(self.store.clone());
        batch.remove_range(self, range);
        batch.commit()
    }

    /// Removes every key that begins with `prefix`, as [`remove_range`](Self::remove_range) does.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = chastka::Database::open(&dir)?;
    /// let mail = db.keyspace("mail")?;
    /// mail.insert("ada/1", "Dear Ada")?;
    /// mail.insert("adam/1", "Dear Adam")?;
    /// mail.remove_prefix("ada/")?;
    /// assert_eq!(mail.first()?.unwrap().0, "adam/1");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn remove_prefix(&self, prefix: impl AsRef<[u8]>) -> Result<()> {
        let mut batch = Batch::new(self.store.clone());
        batch.remove_prefix(self, prefix);
        batch.commit()
    }

    /// Atomically sets `key` to `new` if its value is `expected`, and says whether it did.
    /// `None` stands for no row. A row that is replaced keeps its expiry.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = chastka::Database::open(&dir)?;
    /// let locks = db.keyspace("locks")?;
    /// assert!(locks.compare_and_swap("printer", None, Some(b"ada"))?);
    /// assert!(!locks.compare_and_swap("printer", None, Some(b"alan"))?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn compare_and_swap(
        &self,
        key: impl AsRef<[u8]>,
        expected: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<bool> {
        Transaction::retry(&self.store, |tx| {
            let old = tx.reads().row(self, key.as_ref())?;
            let matches = old.as_ref().map(|old| &*old.value) == expected;
            if matches {
                tx.inner.replace(&self.state, key.as_ref(), old, new);
            }
            Ok(matches)
        })
    }

    /// Atomically replaces the value of `key` by what `change` makes of it, and returns the new value.
    /// `None` stands for no row. A row that is replaced keeps its expiry.
    /// `change` may be called more than once and, as in [`transact`](crate::Database::transact), may
    /// see a value that is not durable yet.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = chastka::Database::open(&dir)?;
    /// let counters = db.keyspace("counters")?;
    /// let add_one = |old: Option<&[u8]>| Some(vec![old.map_or(0, |old| old[0]) + 1]);
    /// counters.update("visits", add_one)?;
    /// assert_eq!(counters.update("visits", add_one)?.unwrap(), [2]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn update(
        &self,
        key: impl AsRef<[u8]>,
        mut change: impl FnMut(Option<&[u8]>) -> Option<Vec<u8>>,
    ) -> Result<Option<Slice>> {
        Transaction::retry(&self.store, |tx| {
            let old = tx.reads().row(self, key.as_ref())?;
            let new = change(old.as_ref().map(|old| &*old.value));
            tx.inner.replace(&self.state, key.as_ref(), old, new.as_deref());
            Ok(new.map(Slice::from))
        })
    }

    /// Atomically removes and returns the row with the least key. No two callers get the same row.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = chastka::Database::open(&dir)?;
    /// let jobs = db.keyspace("jobs")?;
    /// jobs.insert(1u64.to_be_bytes(), "resize")?;
    /// assert_eq!(jobs.pop_first()?.unwrap().1, "resize");
    /// assert!(jobs.pop_first()?.is_none());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn pop_first(&self) -> Result<Option<(Slice, Slice)>> {
        Transaction::retry(&self.store, |tx| {
            Ok(tx.first(self)?.inspect(|(key, _)| tx.remove(self, key)))
        })
    }

    #[inline]
    pub(super) fn id(&self) -> KeyspaceId {
        self.state.id
    }

    /// The id, which means something only to the keyspace's own database.
    #[inline]
    pub(super) fn id_in(&self, store: &Arc<Store>) -> Result<KeyspaceId> {
        #[cold]
        fn foreign(name: &str) -> Error {
            Error::invalid(format!("the keyspace {name:?} belongs to another database"))
        }
        if Arc::ptr_eq(&self.store, store) { Ok(self.id()) } else { Err(foreign(self.name())) }
    }

    #[inline]
    fn reads(&self) -> Reads<'_> {
        Reads { store: &self.store, query: Query::latest(self.store.reader()) }
    }

    fn set(&self, key: &[u8], value: &[u8], expires_at: Timestamp) -> Result<()> {
        self.commit_one(|batch| batch.insert(self.id(), key, value, expires_at))
    }

    #[inline]
    fn commit_one(&self, write: impl FnOnce(&mut WriteBatch) -> Result<()>) -> Result<()> {
        let mut batch = WriteBatch::new(self.store.reader().hasher());
        write(&mut batch)?;
        self.store.writer()?.commit(&batch, |_| self.state.check_exists())
    }
}

impl fmt::Debug for Keyspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Keyspace").field(&self.name()).finish()
    }
}
