//! The blob files that a job writes. It is the one door for large values that are not yet apart,
//! and for those that move to another file.

use super::factory::TableFactory;
use super::new_tables::NewTables;
use crate::blob::{BlobFile, BlobFiles, BlobWriter};
use crate::cache::Caching;
use crate::entry::{BlobRef, KeyspaceId, Kind};
use crate::error::Result;
use crate::fs::FileName;

pub struct BlobOutputs {
    factory: TableFactory,
    large_value_bytes: usize,
    /// The files whose values move.
    emptied: BlobFiles,
    writer: Option<BlobWriter>,
}

impl BlobOutputs {
    pub fn new(factory: &TableFactory, emptied: BlobFiles) -> Self {
        let large_value_bytes = factory.packer.large_value_bytes();
        Self { factory: factory.clone(), large_value_bytes, emptied, writer: None }
    }

    /// Whether a version must be stored as what [`Self::place`] returns.
    #[inline(always)]
    pub fn takes(&self, kind: Kind, value: &[u8]) -> bool {
        value.len() >= self.large_value_bytes || kind.is_blob()
    }

    /// Where the value of a version is from now on. `key` is as stored.
    pub fn place(
        &mut self,
        key: &[u8],
        kind: Kind,
        value: &[u8],
        new: &mut NewTables,
    ) -> Result<BlobRef> {
        let keyspace = KeyspaceId::split(key).map_or(KeyspaceId::CATALOG, |(id, _)| id);
        if !kind.is_blob() {
            return self.write(keyspace, value, new);
        }
        let blob = BlobRef::decode(value);
        let Some(source) = self.emptied.get(blob.file).cloned() else { return Ok(blob) };
        match self.relocate(keyspace, &source, &blob, new) {
            // The value stays where it is, and the job goes on.
            Err(error) if source.sealed().is_some() && source.record_damage(&error) => Ok(blob),
            outcome => outcome,
        }
    }

    /// Makes the open file durable, though not yet its name.
    pub fn seal(&mut self, new: &mut NewTables) -> Result<()> {
        let Some(writer) = self.writer.take() else { return Ok(()) };
        if writer.size_bytes() == 0 {
            new.discard(FileName::Blob(writer.file().id()));
        } else {
            new.add_blob_file(self.factory.blob_store().seal(writer.file())?);
        }
        Ok(())
    }

    fn relocate(
        &mut self,
        keyspace: KeyspaceId,
        source: &BlobFile,
        blob: &BlobRef,
        new: &mut NewTables,
    ) -> Result<BlobRef> {
        let chosen = self.factory.settings.chosen_compression_of(keyspace);
        if chosen.is_none_or(|chosen| chosen.code() == blob.compression) {
            return self.writer(new)?.append_from(source, blob);
        }
        if !self.factory.packer.compresses(blob.raw_len as usize) && !blob.is_compressed() {
            let compression = chosen.map_or(blob.compression, |chosen| chosen.code());
            return self.writer(new)?.append_from(source, &BlobRef { compression, ..*blob });
        }
        self.write(keyspace, &source.read(blob, Caching::Never)?, new)
    }

    fn write(
        &mut self,
        keyspace: KeyspaceId,
        value: &[u8],
        new: &mut NewTables,
    ) -> Result<BlobRef> {
        let packed =
            self.factory.packer.pack(value, self.factory.settings.compression_of(keyspace));
        self.writer(new)?.append(&packed)
    }

    fn writer(&mut self, new: &mut NewTables) -> Result<&mut BlobWriter> {
        let limits = self.factory.limits;
        if self.writer.as_ref().is_some_and(|it| it.size_bytes() >= limits.table.size_bytes) {
            self.seal(new)?;
        }
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None => {
                let id = self.factory.directory.new_id();
                let writer = BlobWriter::create(&self.factory.blob_store(), id)?;
                new.note_created(FileName::Blob(id));
                writer
            }
        };
        let writer = self.writer.insert(writer);
        writer.start_writeback(limits.buffers.write_bytes as u64);
        Ok(writer)
    }
}
