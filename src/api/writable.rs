//! The writes that batches and transactions share.

use std::ops::Bound;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{KeyBounds, Keyspace};
use crate::commit::Writes;
use crate::entry::{KeyspaceId, Timestamp, WriteBatch, check_key};
use crate::error::Result;
use crate::store::Store;

/// Collected writes, and the database whose keyspaces they may go to.
pub struct WritesTo<'a> {
    pub(super) store: &'a Arc<Store>,
    pub(super) writes: &'a mut Writes,
}

impl WritesTo<'_> {
    #[inline]
    pub(super) fn set(self, keyspace: &Keyspace, key: &[u8], value: &[u8], expires_at: Timestamp) {
        self.add(keyspace, |batch, id| batch.insert(id, key, value, expires_at));
    }

    #[inline]
    fn add(
        self,
        keyspace: &Keyspace,
        write: impl FnOnce(&mut WriteBatch, KeyspaceId) -> Result<()>,
    ) {
        self.writes.add(&keyspace.state, |batch| write(batch, keyspace.id_in(self.store)?));
    }
}

/// Keeps [`Writable`] to the types of this crate.
pub trait HasWrites {
    fn writes(&mut self) -> WritesTo<'_>;
}

/// Writes that commit together: those of a [`Batch`](crate::Batch) or a
/// [`Transaction`](crate::Transaction). Each means what the [`Keyspace`] method of its name means.
///
/// They take effect in the order given. If one is refused, such as for a key that is too long,
/// the commit reports it and writes nothing.
pub trait Writable: HasWrites {
    /// Sets `key` to `value`.
    fn insert(&mut self, keyspace: &Keyspace, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.writes().set(keyspace, key.as_ref(), value.as_ref(), Timestamp::NEVER);
    }

    /// Sets `key` to `value` for `ttl`, counted from this call.
    fn insert_with_ttl(
        &mut self,
        keyspace: &Keyspace,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) {
        let expires_at = self.writes().store.reader().now().plus(ttl);
        self.writes().set(keyspace, key.as_ref(), value.as_ref(), expires_at);
    }

    /// Sets `key` to `value` until `expires_at`.
    fn insert_until(
        &mut self,
        keyspace: &Keyspace,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        expires_at: SystemTime,
    ) {
        self.writes().set(keyspace, key.as_ref(), value.as_ref(), expires_at.into());
    }

    /// Removes `key`.
    fn remove(&mut self, keyspace: &Keyspace, key: impl AsRef<[u8]>) {
        self.writes().add(keyspace, |batch, id| batch.remove(id, key.as_ref()));
    }

    /// Removes every key in `range`.
    fn remove_range(&mut self, keyspace: &Keyspace, range: impl KeyBounds) {
        self.writes().add(keyspace, |batch, id| {
            for bound in [range.lower_bound(), range.upper_bound()] {
                if let Bound::Included(key) | Bound::Excluded(key) = bound {
                    check_key(key)?;
                }
            }
            batch.remove_range(&id.range(range.lower_bound(), range.upper_bound()))
        });
    }

    /// Removes every key that begins with `prefix`.
    fn remove_prefix(&mut self, keyspace: &Keyspace, prefix: impl AsRef<[u8]>) {
        self.writes().add(keyspace, |batch, id| {
            check_key(prefix.as_ref())?;
            batch.remove_range(&id.prefix_range(prefix.as_ref()))
        });
    }
}
