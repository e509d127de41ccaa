//! Buffers a table's bytes on their way to its file, and checksums them.

use std::ops::Range;

use super::footer::Extent;
use super::pages::PageSummer;
use super::record::{self, Unit};
use crate::codec::checksum;
use crate::error::Result;
use crate::fs::OpenFile;

/// Room for the record that fills the buffer, so that the buffer need not double for it.
const OVERFLOW_BYTES: usize = 8 << 10;
/// A value this long goes to the file without a copy.
const UNBUFFERED_FROM_BYTES: usize = 256 << 10;
pub const PART_ALIGNMENT: usize = 64;
/// Reading bytes that have only just been written stalls the processor, so units are signed in groups.
const UNITS_SIGNED_TOGETHER: usize = 32;

/// A unit in the buffer that lacks its checksum.
struct Unsigned {
    place: Range<usize>,
    salt: u32,
}

pub struct Appender {
    file: OpenFile,
    buffer: Vec<u8>,
    /// The size and alignment of each write.
    piece_bytes: usize,
    written_bytes: usize,
    unsigned: Vec<Unsigned>,
    /// Sees what is written, until the records end.
    summer: Option<PageSummer>,
}

impl Appender {
    /// Starts an empty file with its records.
    pub fn new(file: OpenFile, piece_bytes: usize, salt: u32) -> Self {
        Self { summer: Some(PageSummer::new(salt)), ..Self::resume(file, piece_bytes, 0) }
    }

    /// Goes on with a file whose records have ended.
    pub fn resume(file: OpenFile, piece_bytes: usize, written_bytes: usize) -> Self {
        let buffer = Vec::with_capacity(piece_bytes + OVERFLOW_BYTES);
        Self { file, buffer, piece_bytes, written_bytes, unsigned: Vec::new(), summer: None }
    }

    #[inline]
    pub fn position(&self) -> usize {
        self.written_bytes + self.buffer.len()
    }

    pub fn piece_bytes(&self) -> usize {
        self.piece_bytes
    }

    #[inline]
    pub fn append_unit(&mut self, salt: u32, unit: &Unit) -> Result<()> {
        if self.unsigned.len() == UNITS_SIGNED_TOGETHER {
            self.sign();
        }
        let start = self.buffer.len();
        let long_value = unit.encode(salt, &mut self.buffer);
        self.unsigned.push(Unsigned { place: start..self.buffer.len(), salt });
        if long_value.len() < UNBUFFERED_FROM_BYTES {
            self.append(long_value)
        } else {
            self.append_unbuffered(long_value)
        }
    }

    /// The page sums of all that has been appended.
    pub fn end_records(&mut self) -> Vec<u8> {
        self.sign();
        let mut summer = self.summer.take().expect("the records end once");
        summer.add(&self.buffer);
        summer.finish()
    }

    pub fn append_part(&mut self, salt: u32, bytes: &[u8]) -> Result<Extent> {
        let start = self.position().next_multiple_of(PART_ALIGNMENT);
        self.buffer.resize(start - self.written_bytes, 0);
        self.append(bytes)?;
        Ok(Extent { range: start..self.position(), crc: checksum(salt, bytes) })
    }

    #[inline]
    pub fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        loop {
            let until_boundary = self.piece_bytes - (self.written_bytes & (self.piece_bytes - 1));
            let taken = bytes.len().min(until_boundary.saturating_sub(self.buffer.len()));
            if taken > 0 {
                self.buffer.extend_from_slice(&bytes[..taken]);
            }
            bytes = &bytes[taken..];
            if self.buffer.len() < until_boundary {
                return Ok(());
            }
            self.write(until_boundary)?;
            self.file.start_writeback(
                (self.written_bytes - until_boundary) as u64..self.written_bytes as u64,
            );
        }
    }

    /// Writes out what is left.
    pub fn finish(mut self) -> Result<OpenFile> {
        self.write(self.buffer.len())?;
        Ok(self.file)
    }

    fn append_unbuffered(&mut self, bytes: &[u8]) -> Result<()> {
        let start = self.written_bytes as u64;
        self.write(self.buffer.len())?;
        self.summer.iter_mut().for_each(|summer| summer.add(bytes));
        self.file.write_at(bytes, self.written_bytes as u64)?;
        self.written_bytes += bytes.len();
        self.file.start_writeback(start..self.written_bytes as u64);
        Ok(())
    }

    fn sign(&mut self) {
        for Unsigned { place, salt } in self.unsigned.drain(..) {
            record::sign(salt, &mut self.buffer[place]);
        }
    }

    fn write(&mut self, len: usize) -> Result<()> {
        self.sign();
        self.summer.iter_mut().for_each(|summer| summer.add(&self.buffer[..len]));
        self.file.write_at(&self.buffer[..len], self.written_bytes as u64)?;
        self.buffer.drain(..len);
        self.written_bytes += len;
        Ok(())
    }
}
