//! Takes the large values out of a batch, so that the log and the memtable get only references.
//!
//! They are compressed and summed before the commit lock is taken. Under it they are only written,
//! which gives the references their places.

use std::sync::Arc;

use crate::blob::{BlobStore, BlobWriter, PackedValue, Packer};
use crate::compaction::{KeyspaceSettings, TableFactory};
use crate::entry::{BlobRef, Change, KeyspaceId, Mark, WriteBatch};
use crate::error::Result;

pub struct Separator {
    packer: Arc<Packer>,
    large_value_bytes: usize,
    settings: Arc<KeyspaceSettings>,
    store: BlobStore,
}

impl Separator {
    pub fn new(factory: &TableFactory) -> Self {
        Self {
            packer: factory.packer.clone(),
            large_value_bytes: factory.packer.large_value_bytes(),
            settings: factory.settings.clone(),
            store: factory.blob_store(),
        }
    }

    /// `None` if the batch has no large value.
    #[inline(always)]
    pub fn separate<'b>(&'b self, batch: &'b WriteBatch) -> Option<Box<Separated<'b>>> {
        (batch.longest_value_bytes() >= self.large_value_bytes).then(|| self.take_apart(batch))
    }

    #[cold]
    #[inline(never)]
    fn take_apart<'b>(&'b self, whole: &'b WriteBatch) -> Box<Separated<'b>> {
        let (mut batch, mut values) = (whole.empty_like(), Vec::new());
        for (mut write, _) in whole.writes_from(Mark::default()) {
            if let Change::Set { kind, value } = write.change
                && value.len() >= self.large_value_bytes
                && let Some((keyspace, _)) = KeyspaceId::split(write.key)
            {
                let packed = self.packer.pack(value, self.settings.compression_of(keyspace));
                values.push((batch.end(), packed));
                write.change = Change::Set { kind: kind.as_blob(), value: &[0; BlobRef::BYTES] };
            }
            batch.push(write).expect("the whole batch was within every limit");
        }
        Box::new(Separated { batch, values, store: &self.store })
    }
}

/// A batch with references in place of its large values, and those values.
pub struct Separated<'b> {
    batch: WriteBatch,
    values: Vec<(Mark, PackedValue<'b>)>,
    store: &'b BlobStore,
}

impl Separated<'_> {
    /// Its references lead nowhere until the values are written.
    pub fn batch(&self) -> &WriteBatch {
        &self.batch
    }

    pub fn stored_bytes(&self) -> u64 {
        self.values.iter().map(|(_, value)| value.stored_bytes()).sum()
    }

    pub(super) fn store(&self) -> &BlobStore {
        self.store
    }

    pub(super) fn write_values(&mut self, writer: &mut BlobWriter) -> Result<()> {
        for (mark, value) in &self.values {
            self.batch.set_blob_at(*mark, &writer.append(value)?);
        }
        Ok(())
    }
}
