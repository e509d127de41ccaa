//! Buffers a table's bytes on their way to its file.

use crate::error::Result;
use crate::fs::OpenFile;
use crate::pause::{self, Stride};

/// Bytes this long go to the file without a copy.
const UNBUFFERED_FROM_BYTES: usize = 256 << 10;
/// The thread may pause each time that this much has been appended.
const PAUSE_BYTES: usize = 4 << 10;
/// A write cannot be interrupted, and one of a huge page can take milliseconds. Writes of this size
/// do not, but their part of the table is slower to read for as long as it stays cached.
const SHORT_WRITE_BYTES: usize = 256 << 10;

pub struct Appender {
    file: OpenFile,
    buffer: Vec<u8>,
    /// The size and alignment of each write. A power of two.
    piece_bytes: usize,
    written_bytes: u64,
}

impl Appender {
    /// Goes on after the first `written_bytes` of `file`.
    pub fn new(file: OpenFile, piece_bytes: usize, written_bytes: u64) -> Self {
        Self { file, buffer: Vec::with_capacity(piece_bytes), piece_bytes, written_bytes }
    }

    #[inline]
    pub fn position(&self) -> u64 {
        self.written_bytes + self.buffer.len() as u64
    }

    #[inline]
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        if self.buffer.len() % PAUSE_BYTES + bytes.len() >= PAUSE_BYTES {
            pause::point();
        }
        if bytes.len() < self.room_bytes().min(UNBUFFERED_FROM_BYTES) {
            self.buffer.extend_from_slice(bytes);
            return Ok(());
        }
        self.append_across_pieces(bytes)
    }

    /// Writes out what is left.
    pub fn finish(self) -> Result<OpenFile> {
        write_paced(&self.file, &self.buffer, self.written_bytes)?;
        Ok(self.file)
    }

    #[inline]
    fn room_bytes(&self) -> usize {
        self.piece_bytes - (self.position() as usize & (self.piece_bytes - 1))
    }

    fn append_across_pieces(&mut self, mut bytes: &[u8]) -> Result<()> {
        if bytes.len() >= UNBUFFERED_FROM_BYTES {
            return self.write_out(bytes);
        }
        while let Some(filling) = bytes.split_off(..self.room_bytes()) {
            self.buffer.extend_from_slice(filling);
            self.write_out(&[])?;
        }
        self.buffer.extend_from_slice(bytes);
        Ok(())
    }

    /// Writes the buffer, and then `more`.
    fn write_out(&mut self, more: &[u8]) -> Result<()> {
        let start = self.written_bytes;
        let most_bytes = match pause::next_stride() {
            Stride::Usual => usize::MAX,
            Stride::Short => SHORT_WRITE_BYTES,
        };
        for bytes in [&self.buffer, more].into_iter().flat_map(|bytes| bytes.chunks(most_bytes)) {
            write_paced(&self.file, bytes, self.written_bytes)?;
            self.written_bytes += bytes.len() as u64;
            pause::point();
        }
        self.buffer.clear();
        self.file.start_writeback(start..self.written_bytes);
        Ok(())
    }
}

/// Writes `bytes` at `offset`, in the steps that the thread's rate limit grants, if it has one.
pub fn write_paced(file: &OpenFile, mut bytes: &[u8], mut offset: u64) -> Result<()> {
    while !bytes.is_empty() {
        let Some(granted_bytes) = pause::grant(bytes.len()) else {
            return file.write_at(bytes, offset);
        };
        let (step, rest) = bytes.split_at(granted_bytes);
        let end = offset + step.len() as u64;
        file.write_at(step, offset)?;
        // Left to the system, the steps would reach the disk together.
        if !rest.is_empty() {
            file.start_writeback(offset..end);
        }
        (bytes, offset) = (rest, end);
    }
    Ok(())
}
