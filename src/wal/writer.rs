//! Appends records to one log file.

use std::sync::Arc;

use zerocopy::IntoBytes;

use super::append::Appender;
use super::{HEADER_BYTES, Header, Position};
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
    appender: Appender,
    /// Records that are not yet in the file.
    buffer: Vec<u8>,
    zero_filled_bytes: u64,
}

impl LogWriter {
    /// Creates an empty log. Its name is durable once the directory is synced.
    pub fn create(directory: &Directory, hash_seed: u64) -> Result<Self> {
        let id = directory.new_id();
        let appender = Appender::new(directory.create(FileName::Log(id))?, directory);
        Ok(Self {
            id,
            salt: id.salt(hash_seed),
            appender,
            buffer: Vec::new(),
            zero_filled_bytes: 0,
        })
    }

    pub fn id(&self) -> FileId {
        self.id
    }

    /// A handle that can be synced while appends go on.
    pub fn file(&self) -> &Arc<OpenFile> {
        self.appender.file()
    }

    /// Adds a record, and returns its size. It is surely in the file only after [`Self::write_out`].
    #[inline]
    pub fn append(&mut self, position: Position, payload: &[u8]) -> Result<usize> {
        let offset = self.appender.size_bytes() + self.buffer.len() as u64;
        self.buffer.extend_from_slice(Header::new(self.salt, offset, position, payload).as_bytes());
        if payload.len() < LARGE_PAYLOAD_BYTES {
            self.buffer.extend_from_slice(payload);
        } else {
            self.write_out()?;
            self.appender.append(payload)?;
        }
        Ok(HEADER_BYTES + payload.len())
    }

    /// Hands all records to the operating system, so that they outlive the process.
    #[inline]
    pub fn write_out(&mut self) -> Result<()> {
        if !self.buffer.is_empty() {
            self.appender.append(&self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }

    /// As [`Self::write_out`], when the log is about to be synced.
    ///
    /// A sync that changes a file's length must also commit the file system's journal. So if each
    /// sync writes out only a few records, this puts zeros ahead, which the next ones overwrite.
    pub fn write_out_before_sync(&mut self) -> Result<()> {
        let pending_bytes = self.buffer.len() as u64;
        self.appender.end_lease();
        self.write_out()?;
        let written_bytes = self.appender.size_bytes();
        let ahead_bytes = written_bytes.min(MAX_ZERO_FILL_BYTES);
        let pays = pending_bytes > 0 && pending_bytes * 8 <= ahead_bytes;
        if pays && written_bytes >= self.zero_filled_bytes {
            // A page at a time: the kernel would cache a larger write as one unit, which each sync
            // must then walk.
            for offset in (0..ahead_bytes).step_by(ZEROS.len()) {
                let len = ZEROS.len().min((ahead_bytes - offset) as usize);
                self.file().write_at(&ZEROS[..len], written_bytes + offset)?;
            }
            self.zero_filled_bytes = written_bytes + ahead_bytes;
        }
        Ok(())
    }
}
