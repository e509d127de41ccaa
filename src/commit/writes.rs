//! The writes of a batch or a transaction, collected for one commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Ordered, Writer};
use crate::entry::{KeyspaceId, Mark, Seq, WriteBatch};
use crate::error::{Error, Result};
use crate::read::{KeyspaceState, Reader};

/// A state of [`Writes`] to go back to. The default is that of none.
#[derive(Clone, Copy, Default)]
pub struct WritesMark {
    pub batch: Mark,
    keyspaces: usize,
    has_refusal: bool,
}

/// A keyspace that has been written to.
struct Written {
    keyspace: Arc<KeyspaceState>,
    /// How many others were written to first.
    rank: usize,
}

pub struct Writes {
    batch: WriteBatch,
    /// They must still exist at the commit.
    keyspaces: BTreeMap<KeyspaceId, Written>,
    /// The first write that was refused. It fails the commit.
    refusal: Option<Error>,
}

impl Writes {
    pub fn new(reader: &Reader) -> Self {
        Self { batch: WriteBatch::new(reader.hasher()), keyspaces: BTreeMap::new(), refusal: None }
    }

    pub fn batch(&self) -> &WriteBatch {
        &self.batch
    }

    /// Lets `write` add to the batch. If it fails, so does the commit.
    #[inline]
    pub fn add(
        &mut self,
        keyspace: &Arc<KeyspaceState>,
        write: impl FnOnce(&mut WriteBatch) -> Result<()>,
    ) {
        if self.refusal.is_none() {
            self.refusal = write(&mut self.batch).err();
            let rank = self.keyspaces.len();
            let written = || Written { keyspace: keyspace.clone(), rank };
            self.keyspaces.entry(keyspace.id).or_insert_with(written);
        }
    }

    pub fn mark(&self) -> WritesMark {
        let (keyspaces, has_refusal) = (self.keyspaces.len(), self.refusal.is_some());
        WritesMark { batch: self.batch.end(), keyspaces, has_refusal }
    }

    /// Forgets the writes since `mark`, refused ones too.
    pub fn truncate(&mut self, mark: WritesMark) {
        self.batch.truncate(mark.batch);
        if self.keyspaces.len() > mark.keyspaces {
            self.keyspaces.retain(|_, written| written.rank < mark.keyspaces);
        }
        self.refusal.take_if(|_| !mark.has_refusal);
    }

    /// Fails if a write was refused.
    pub fn check(&self) -> Result<()> {
        self.refusal.clone().map_or(Ok(()), Err)
    }

    /// One of the keyspaces that have been written to.
    pub(super) fn keyspace(&self, id: KeyspaceId) -> &Arc<KeyspaceState> {
        &self.keyspaces[&id].keyspace
    }

    /// Orders the commit, if `validate` accepts the history up to the number given. With nothing to
    /// write it gives `None`, even if `writer` says that the database is read-only.
    pub fn order<'w>(
        &self,
        writer: Result<&'w Writer>,
        validate: impl Fn(&Reader, Seq) -> Result<()>,
    ) -> Result<Option<Ordered<'w>>> {
        self.check()?;
        let writer = match writer {
            Ok(_) | Err(Error::ReadOnly) if self.batch.is_empty() => return Ok(None),
            writer => writer?,
        };
        let validate = |last| {
            self.keyspaces.values().try_for_each(|written| written.keyspace.check_exists())?;
            validate(writer.reader(), last)
        };
        writer.order(&self.batch, validate).map(Some)
    }
}
