//! Every write of a batch or a transaction, collected for one commit.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use super::{KeyBounds, Keyspace};
use crate::engine::{Handle, KeyspaceState};
use crate::entry::{KeyspaceId, Seq, Timestamp, WriteBatch, check_key};
use crate::error::{Error, Result};

pub struct Writes {
    pub(super) handle: Arc<Handle>,
    pub(super) batch: WriteBatch,
    /// They must still exist at the commit.
    keyspaces: BTreeMap<KeyspaceId, Arc<KeyspaceState>>,
    /// The first write that was refused. It fails the commit.
    refusal: Option<Error>,
}

impl Writes {
    pub(super) fn new(handle: Arc<Handle>) -> Self {
        Self {
            batch: WriteBatch::new(handle.hasher),
            handle,
            keyspaces: BTreeMap::new(),
            refusal: None,
        }
    }

    #[inline]
    pub(super) fn set(
        &mut self,
        keyspace: &Keyspace,
        key: &[u8],
        value: &[u8],
        expires_at: Timestamp,
    ) {
        self.add(keyspace, |batch, id| batch.set(id, key, value, expires_at));
    }

    pub(super) fn remove_range(&mut self, keyspace: &Keyspace, range: &impl KeyBounds) {
        self.add(keyspace, |batch, id| {
            for bound in [range.lower_bound(), range.upper_bound()] {
                if let Bound::Included(key) | Bound::Excluded(key) = bound {
                    check_key(key)?;
                }
            }
            batch.remove_range(&id.range(range.lower_bound(), range.upper_bound()))
        });
    }

    pub(super) fn remove_prefix(&mut self, keyspace: &Keyspace, prefix: &[u8]) {
        self.add(keyspace, |batch, id| {
            check_key(prefix)?;
            batch.remove_range(&id.prefix_range(prefix))
        });
    }

    /// Commits, if `validate` accepts the history up to the number given.
    pub(super) fn commit(&self, validate: impl Fn(Seq) -> Result<()>) -> Result<()> {
        self.refusal.clone().map_or(Ok(()), Err)?;
        self.handle.commit(&self.batch, |last| {
            self.keyspaces.values().try_for_each(|keyspace| keyspace.check_exists())?;
            validate(last)
        })
    }

    #[inline]
    fn add(
        &mut self,
        keyspace: &Keyspace,
        write: impl FnOnce(&mut WriteBatch, KeyspaceId) -> Result<()>,
    ) {
        if self.refusal.is_none() {
            self.refusal =
                keyspace.id_in(&self.handle).and_then(|id| write(&mut self.batch, id)).err();
            self.keyspaces.entry(keyspace.id()).or_insert_with(|| keyspace.state.clone());
        }
    }
}
