//! The writes that batches and transactions share.

use std::time::{Duration, SystemTime};

use super::writes::Writes;
use super::{KeyBounds, Keyspace};
use crate::entry::Timestamp;

/// Keeps [`Writable`] to the types of this crate.
pub trait HasWrites {
    fn writes(&mut self) -> &mut Writes;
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
        let expires_at = self.writes().handle.clock.now().plus(ttl);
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
        self.writes().set(keyspace, key.as_ref(), &[], Timestamp::DELETED);
    }

    /// Removes every key in `range`.
    fn remove_range(&mut self, keyspace: &Keyspace, range: impl KeyBounds) {
        self.writes().remove_range(keyspace, &range);
    }

    /// Removes every key that begins with `prefix`.
    fn remove_prefix(&mut self, keyspace: &Keyspace, prefix: impl AsRef<[u8]>) {
        self.writes().remove_prefix(keyspace, prefix.as_ref());
    }
}
