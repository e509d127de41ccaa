//! Appends values to one blob file.

use std::sync::Arc;

use super::{BlobFile, BlobStore, PackedValue};
use crate::entry::BlobRef;
use crate::error::Result;
use crate::fs::{FileId, FileName, OpenFile};
use crate::pause;
use crate::sstable::write_paced;

/// Nothing is buffered, so a value can be read, and outlives the process, once it is appended. An
/// append that fails takes no place, and the next one overwrites what it left.
pub struct BlobWriter {
    file: Arc<BlobFile>,
    size_bytes: u64,
    /// The disk has been asked to write this much.
    written_back_bytes: u64,
}

impl BlobWriter {
    pub fn create(store: &BlobStore, id: FileId) -> Result<Self> {
        let file = store.directory.create_with(FileName::Blob(id), &[])?;
        Ok(Self { file: store.unsealed(id, file), size_bytes: 0, written_back_bytes: 0 })
    }

    pub fn file(&self) -> &Arc<BlobFile> {
        &self.file
    }

    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    pub fn append(&mut self, value: &PackedValue) -> Result<BlobRef> {
        write_paced(self.open_file(), &value.stored, self.size_bytes)?;
        Ok(self.place(value.blob))
    }

    /// Appends another file's value as it is stored there, once that has passed its checksum.
    pub fn append_from(&mut self, source: &BlobFile, blob: &BlobRef) -> Result<BlobRef> {
        let mut offset = self.size_bytes;
        source.stream(blob, |piece| {
            write_paced(self.open_file(), piece, offset)?;
            offset += piece.len() as u64;
            pause::point();
            Ok(())
        })?;
        Ok(self.place(*blob))
    }

    /// Takes back the values from `offset` on, to which nothing refers, and frees their space.
    pub fn rewind_to(&mut self, offset: u64) {
        self.size_bytes = offset;
        if let Err(error) = self.open_file().truncate(offset) {
            tracing::warn!(%error, "what a failed commit wrote stays as dead space");
        }
    }

    /// Lets the disk start on what has been appended, each time that is `piece_bytes` more.
    pub fn start_writeback(&mut self, piece_bytes: u64) {
        let end = self.size_bytes - self.size_bytes % piece_bytes;
        if end > self.written_back_bytes {
            self.open_file().start_writeback(self.written_back_bytes..end);
            self.written_back_bytes = end;
        }
    }

    fn open_file(&self) -> &OpenFile {
        self.file.unsealed().expect("the writer made it")
    }

    fn place(&mut self, blob: BlobRef) -> BlobRef {
        let offset = self.size_bytes;
        self.size_bytes += u64::from(blob.stored_len);
        BlobRef { file: self.file.id(), offset, ..blob }
    }
}
