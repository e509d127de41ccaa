//! Appends records to one log file.

use std::sync::Arc;

use super::{HEADER_BYTES, Header, Position};
use crate::codec::checksum;
use crate::error::Result;
use crate::fs::{Directory, FileId, FileName, OpenFile};

/// Payloads this long go straight to the file, without a copy.
const LARGE_PAYLOAD_BYTES: usize = 64 << 10;
const MAX_ZERO_FILL_BYTES: u64 = 256 << 10;
static ZEROS: [u8; 4 << 10] = [0; _];

/// Appends records to one log file. After any error, it must not be used again.
pub struct LogWriter {
    id: FileId,
    salt: u32,
    file: Arc<OpenFile>,
    /// Records that are not yet in the file, where they belong at `written_bytes`.
    buffer: Vec<u8>,
    written_bytes: u64,
    zero_filled_bytes: u64,
}

impl LogWriter {
    /// Creates an empty log. Its name is durable once the directory is synced.
    pub fn create(directory: &Directory, hash_seed: u64) -> Result<Self> {
        let id = directory.new_id();
        Ok(Self::new(id, directory.create(FileName::Log(id))?, hash_seed))
    }

    /// Opens a log that exists, unless something has been written to it.
    pub fn open_if_empty(
        directory: &Directory,
        id: FileId,
        hash_seed: u64,
    ) -> Result<Option<Self>> {
        let file = directory.reopen_for_writing(FileName::Log(id))?;
        Ok((file.size_bytes()? == 0).then(|| Self::new(id, file, hash_seed)))
    }

    fn new(id: FileId, file: OpenFile, hash_seed: u64) -> Self {
        Self {
            id,
            salt: id.salt(hash_seed),
            file: Arc::new(file),
            buffer: Vec::new(),
            written_bytes: 0,
            zero_filled_bytes: 0,
        }
    }

    pub fn id(&self) -> FileId {
        self.id
    }

    /// A handle that can be synced while appends go on.
    pub fn file(&self) -> &Arc<OpenFile> {
        &self.file
    }

    /// Adds a record, and returns its size. It is surely in the file only after [`Self::write_out`].
    #[inline]
    pub fn append(&mut self, position: Position, payload: &[u8]) -> Result<usize> {
        let payload_bytes = payload.len().try_into().expect("a batch is under 4 GiB");
        let header = Header { payload_crc: checksum(self.salt, payload), payload_bytes, position };
        let offset = self.written_bytes + self.buffer.len() as u64;
        self.buffer.extend_from_slice(&header.encode(self.salt, offset));
        if payload.len() < LARGE_PAYLOAD_BYTES {
            self.buffer.extend_from_slice(payload);
        } else {
            self.write_out()?;
            self.file.append_at(payload, self.written_bytes)?;
            self.written_bytes += payload.len() as u64;
        }
        Ok(HEADER_BYTES + payload.len())
    }

    /// Hands all records to the operating system, so that they outlive the process.
    #[inline]
    pub fn write_out(&mut self) -> Result<()> {
        if !self.buffer.is_empty() {
            self.file.append_at(&self.buffer, self.written_bytes)?;
            self.written_bytes += self.buffer.len() as u64;
            self.buffer.clear();
        }
        Ok(())
    }

    /// As [`Self::write_out`], for a log that is synced every few records.
    ///
    /// A sync that changes a file's length must also commit the file system's journal. So this
    /// writes zeros ahead now and then, and the syncs that follow only overwrite them.
    pub fn write_out_before_sync(&mut self) -> Result<()> {
        let pending_bytes = self.buffer.len() as u64;
        self.write_out()?;
        let ahead_bytes = self.written_bytes.min(MAX_ZERO_FILL_BYTES);
        let pays = pending_bytes > 0 && pending_bytes * 8 <= ahead_bytes;
        if pays && self.written_bytes >= self.zero_filled_bytes {
            // A page at a time: the kernel would cache a larger write as one unit, which each sync must then walk.
            for offset in (0..ahead_bytes).step_by(ZEROS.len()) {
                let len = ZEROS.len().min((ahead_bytes - offset) as usize);
                self.file.write_at(&ZEROS[..len], self.written_bytes + offset)?;
            }
            self.zero_filled_bytes = self.written_bytes + ahead_bytes;
        }
        Ok(())
    }
}
