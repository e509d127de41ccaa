//! Finds the valid records in one log file, in bounded memory.

use std::io::ErrorKind;
use std::path::Path;

use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::{HEADER_BYTES, Header, Position};
use crate::codec::checksum;
use crate::entry::{Seq, WriteBatch};
use crate::error::{Error, Result};
use crate::filter::frozen::KeyHasher;
use crate::fs::{Directory, FileId, FileName, OpenFile};

/// Each read from the file is four times the one before, so a look at a log's end reads little.
const FIRST_WINDOW_BYTES: u64 = 512;
const MAX_WINDOW_BYTES: u64 = 256 << 10;

/// A commit that passed its checksums.
pub struct Record {
    /// Where it starts in its file.
    pub offset: u64,
    pub position: Position,
    /// Tells it from any other record that may come to lie there.
    pub header_crc: u32,
    pub batch: WriteBatch,
}

/// Reads a log without mapping it, so another process may still be writing it.
pub struct LogReader {
    id: FileId,
    file: OpenFile,
    salt: u32,
    hasher: KeyHasher,
    size_bytes: u64,
    /// Where the next record should start.
    offset: u64,
    window: Vec<u8>,
    window_offset: u64,
    /// What a sync mark says was durable while this log was being written.
    marked_durable: Seq,
}

impl LogReader {
    pub fn open(directory: &Directory, id: FileId, hasher: KeyHasher) -> Result<Self> {
        let file = directory.open(FileName::Log(id))?;
        let (salt, size_bytes) = (id.salt(hasher.seed()), file.size_bytes()?);
        Ok(Self {
            id,
            file,
            salt,
            hasher,
            size_bytes,
            offset: 0,
            window: Vec::new(),
            window_offset: 0,
            marked_durable: Seq::ZERO,
        })
    }

    /// Takes the salt from the first record, for when the database's seed is lost. The payload's
    /// checksum then shows whether that record, and so the salt, is sound.
    pub fn infer_salt(&mut self) -> Result<()> {
        if let Some(header) = self.header_at(0)? {
            self.salt = header.implied_salt();
        }
        Ok(())
    }

    pub fn mark_durable(&mut self, durable: Seq) {
        self.marked_durable = durable;
    }

    pub fn marked_durable(&self) -> Seq {
        self.marked_durable
    }

    pub fn id(&self) -> FileId {
        self.id
    }

    /// As of the last [`Self::restart_at`].
    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    /// Whether a record that has been read is still in the file.
    pub fn has_header(&self, offset: u64, header_crc: u32) -> Result<bool> {
        let mut header = Header::new_zeroed();
        match self.file.read_at(header.as_mut_bytes(), offset) {
            Err(Error::Io { source, .. }) if source.kind() == ErrorKind::UnexpectedEof => Ok(false),
            read => read.map(|()| header.crc == header_crc),
        }
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// Where the next record should start.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Goes to `offset`, and forgets what was read, in case the file has changed since.
    pub fn restart_at(&mut self, offset: u64) -> Result<()> {
        self.size_bytes = self.file.size_bytes()?;
        self.go_back_to(offset);
        Ok(())
    }

    /// As [`Self::restart_at`], within the length that the file had.
    pub fn go_back_to(&mut self, offset: u64) {
        (self.offset, self.window) = (offset, Vec::new());
    }

    /// Reads the record that follows the last one directly, if it is valid.
    pub fn next_adjacent(&mut self) -> Result<Option<Record>> {
        let (offset, salt, hasher) = (self.offset, self.salt, self.hasher);
        let Some(header) = self.header_at(offset)? else { return Ok(None) };
        let Some(position) = header.position(salt, offset) else { return Ok(None) };
        let payload_bytes = header.payload_bytes.get().into();
        let payload = self.read(offset + HEADER_BYTES as u64, payload_bytes)?;
        if payload.is_empty() || header.payload_crc != checksum(salt, payload) {
            return Ok(None);
        }
        let batch = WriteBatch::decode(hasher, payload)
            .ok_or_else(|| Error::corruption(self.path(), offset, "the commit is malformed"))?;
        self.offset += HEADER_BYTES as u64 + payload_bytes;
        Ok(Some(Record { offset, position, header_crc: header.crc.get(), batch }))
    }

    /// Reads the next valid record, however much damage lies before it.
    pub fn next_valid(&mut self) -> Result<Option<Record>> {
        while self.offset + (HEADER_BYTES as u64) < self.size_bytes {
            if let Some(record) = self.next_adjacent()? {
                return Ok(Some(record));
            }
            self.offset += 1;
        }
        Ok(None)
    }

    /// Whether the log ends here as a writer leaves it: at the end of the file, or in zeros.
    pub fn ends_cleanly(&mut self) -> Result<bool> {
        let rest_bytes = self.size_bytes.saturating_sub(self.offset).min(HEADER_BYTES as u64);
        Ok(self.read(self.offset, rest_bytes)?.iter().all(|&byte| byte == 0))
    }

    #[inline]
    fn header_at(&mut self, offset: u64) -> Result<Option<Header>> {
        Ok(Header::read_from_bytes(self.read(offset, HEADER_BYTES as u64)?).ok())
    }

    /// `len` bytes at `offset`, or nothing if the file ends before they do.
    #[inline]
    fn read(&mut self, offset: u64, len: u64) -> Result<&[u8]> {
        if offset + len > self.size_bytes {
            return Ok(&[]);
        }
        let window_end = self.window_offset + self.window.len() as u64;
        if offset < self.window_offset || offset + len > window_end {
            let wanted = (4 * self.window.len() as u64).clamp(FIRST_WINDOW_BYTES, MAX_WINDOW_BYTES);
            self.window.resize(len.max(wanted).min(self.size_bytes - offset) as usize, 0);
            self.window_offset = offset;
            self.file.read_at(&mut self.window, offset)?;
        }
        Ok(&self.window[(offset - self.window_offset) as usize..][..len as usize])
    }
}
