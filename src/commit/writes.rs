//! The writes of a batch or a transaction, collected for one commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Writer;
use crate::entry::{KeyspaceId, Seq, WriteBatch};
use crate::error::{Error, Result};
use crate::read::{KeyspaceState, Reader};

pub struct Writes {
    batch: WriteBatch,
    /// They must still exist at the commit.
    keyspaces: BTreeMap<KeyspaceId, Arc<KeyspaceState>>,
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
            self.keyspaces.entry(keyspace.id).or_insert_with(|| keyspace.clone());
        }
    }

    /// Commits, if `validate` accepts the history up to the number given. With nothing to write it
    /// succeeds even if `writer` says that the database is read-only.
    pub fn commit(
        &self,
        writer: Result<&Writer>,
        validate: impl Fn(&Reader, Seq) -> Result<()>,
    ) -> Result<()> {
        self.refusal.clone().map_or(Ok(()), Err)?;
        let writer = match writer {
            Err(Error::ReadOnly) if self.batch.is_empty() => return Ok(()),
            writer => writer?,
        };
        writer.commit(&self.batch, |last| {
            self.keyspaces.values().try_for_each(|keyspace| keyspace.check_exists())?;
            validate(writer.reader(), last)
        })
    }
}
