//! Appends records to one log file.

use std::ops::Range;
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

/// Appends records to one log file. After an error it must not be used again, unless
/// [`Self::erase_from`] succeeds.
pub struct LogWriter {
    id: FileId,
    salt: u32,
    appender: Appender,
    /// Records that are not yet in the file.
    buffer: Vec<u8>,
    /// The size of all records when the log was last synced.
    synced_bytes: u64,
    /// Up to here the file has its space, so a write cannot find the disk full.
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
            synced_bytes: 0,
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

    /// Adds a record, and returns its size. Unless `write_now`, it is surely in the file only after
    /// [`Self::write_out`]. Either way, a full disk is met here and not later.
    #[inline]
    pub fn append(&mut self, position: Position, payload: &[u8], write_now: bool) -> Result<usize> {
        let (offset, size_bytes) = (self.size_bytes(), HEADER_BYTES + payload.len());
        self.buffer.extend_from_slice(Header::new(self.salt, offset, position, payload).as_bytes());
        if payload.len() >= LARGE_PAYLOAD_BYTES {
            self.write_out()?;
            return self.appender.append(payload).map(|()| size_bytes);
        }
        self.buffer.extend_from_slice(payload);
        if write_now {
            self.write_out()?;
        } else if self.size_bytes() > self.zero_filled_bytes {
            self.appender.end_lease();
            self.write_out()?;
        }
        Ok(size_bytes)
    }

    /// The size of all records, in the file or not.
    #[inline]
    pub fn size_bytes(&self) -> u64 {
        self.appender.size_bytes() + self.buffer.len() as u64
    }

    /// Takes back the record at `offset`, whose append met a full disk, by overwriting what reached
    /// the file. The log must be synced before the next append: after a power cut, the old bytes
    /// could otherwise pass for the record that takes their place.
    #[cold]
    pub fn erase_from(&mut self, offset: u64) -> Result<()> {
        let torn_from = offset.min(self.appender.size_bytes());
        self.buffer.truncate((offset - torn_from) as usize);
        self.appender.rewind_to(torn_from);
        // Earlier records in the buffer may have reached the file too, and are written again.
        self.write_zeros(offset..self.file().size_bytes()?)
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
        self.appender.end_lease();
        self.write_out()?;
        let written_bytes = self.appender.size_bytes();
        let synced_bytes = std::mem::replace(&mut self.synced_bytes, written_bytes);
        let pending_bytes = written_bytes.saturating_sub(synced_bytes);
        let ahead_bytes = written_bytes.min(MAX_ZERO_FILL_BYTES);
        let pays = pending_bytes > 0 && pending_bytes * 8 <= ahead_bytes;
        if pays && written_bytes >= self.zero_filled_bytes {
            match self.write_zeros(written_bytes..written_bytes + ahead_bytes) {
                Ok(()) => self.zero_filled_bytes = written_bytes + ahead_bytes,
                Err(error) if error.is_disk_full() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn write_zeros(&self, range: Range<u64>) -> Result<()> {
        // A page at a time: the kernel would cache a larger write as one unit, which each sync must
        // then walk.
        range.clone().step_by(ZEROS.len()).try_for_each(|offset| {
            let len = (range.end - offset).min(ZEROS.len() as u64);
            self.file().write_at(&ZEROS[..len as usize], offset)
        })
    }
}
