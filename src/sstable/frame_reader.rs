//! Copies frames out of a table's file, checks them, and decompresses them.

use std::ops::Range;
use std::sync::Arc;

use super::block::SLACK_BYTES;
use super::buffer::Buffer;
use super::compression;
use super::frame::{self, Content, Header, MAX_COMPRESSED_BLOCK_BYTES, MAX_HEADER_BYTES};
use super::table::Table;
use crate::error::Result;
use crate::slice::fill_shared;

/// The most that is copied in the hope that it will be wanted.
pub const MAX_WINDOW_BYTES: usize = 8 << 10;
/// The smallest page that a system has.
const PAGE_BYTES: u64 = 4 << 10;
/// After a large value comes either another, of which only the header is wanted, or a small block.
const BYTES_AFTER_VALUE: usize = 128;

/// Asks for the first block from some place on.
#[derive(Clone, Copy)]
pub struct Request {
    pub at: u64,
    /// How much to copy at once.
    pub expected_bytes: usize,
    pub salt: u32,
    /// Whether it is probably on the disk.
    pub is_cold: bool,
}

/// A block that has passed its checksum.
pub struct ReadBlock {
    /// Where it is among the reader's bytes.
    pub extent: Range<usize>,
    /// Where its frame ends in the file.
    pub frame_end: u64,
}

/// A frame's unchecked header, and its place in the file.
#[derive(Clone, Copy)]
pub struct Found {
    pub header: Header,
    pub at: u64,
    header_len: usize,
}

impl Found {
    #[inline]
    pub fn payload(&self) -> Range<u64> {
        self.at + self.header_len as u64..self.at + self.len() as u64
    }

    #[inline]
    fn len(&self) -> usize {
        self.header_len + self.header.stored_len
    }
}

/// Holds one block of one table at a time.
pub struct FrameReader {
    /// The window, which is a copy of part of the file, and then a decompressed block.
    buffer: Buffer,
    window: Range<u64>,
    is_cold: bool,
    /// A block from the cache, in place of all that.
    cached: Option<Arc<[u8]>>,
}

impl Default for FrameReader {
    #[inline]
    fn default() -> Self {
        Self { buffer: Buffer::new(), window: 0..0, is_cold: false, cached: None }
    }
}

impl FrameReader {
    /// The bytes among which the current block lies, with its slack.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.cached.as_deref().unwrap_or(&self.buffer)
    }

    /// Makes a block and its slack current, and returns its extent.
    #[inline]
    pub fn adopt(&mut self, block: Arc<[u8]>) -> Range<usize> {
        0..self.cached.insert(block).len() - SLACK_BYTES
    }

    #[inline(always)]
    pub fn read_block(&mut self, table: &Table, request: Request) -> Result<ReadBlock> {
        self.cached = None;
        let Request { at, mut expected_bytes, salt, is_cold } = request;
        self.is_cold = is_cold;
        let mut found = self.find(table, at, expected_bytes)?;
        if found.header.content != Content::Block {
            expected_bytes = BYTES_AFTER_VALUE;
            let at = self.pass_values(table, at)?;
            found = self.find(table, at, expected_bytes)?;
        }
        if found.payload().end > self.window.end {
            self.copy_whole(table, found, expected_bytes)?;
        }
        let start = (found.at - self.window.start) as usize;
        if !frame::is_sound(salt, &self.buffer[start..start + found.len()], &[]) {
            return Err(table.damage_at(found.at, "a block fails its checksum"));
        }
        let mut extent = start + found.header_len..start + found.len();
        if let Some(packing) = found.header.packing {
            if packing.raw_len > MAX_COMPRESSED_BLOCK_BYTES {
                return Err(table.damage_at(found.at, "a block is too large"));
            }
            let window_len = (self.window.end - self.window.start) as usize + SLACK_BYTES;
            let buffer = self.buffer.at_least(window_len + packing.raw_len + SLACK_BYTES);
            let (window, out) = buffer.split_at_mut(window_len);
            let (stored, out) = (
                &window[extent.start..extent.end + SLACK_BYTES],
                &mut out[..packing.raw_len + SLACK_BYTES],
            );
            table.decompress(packing, found.at, |codec, dictionary| {
                compression::decompress_with_slack(codec, dictionary, stored, out)
            })?;
            extent = window_len..window_len + packing.raw_len;
        }
        Ok(ReadBlock { extent, frame_end: found.payload().end })
    }

    /// The frame of the large value that has `number` others between it and `at`, in one group.
    pub fn find_value(&mut self, table: &Table, at: u64, number: usize) -> Result<Found> {
        let (mut found, mut passed) = (self.find(table, at, 0)?, 0);
        while found.header.content != Content::Value || passed < number {
            if found.header.content == Content::Block {
                return Err(table.damage_at(at, "a large value is missing"));
            }
            passed += usize::from(found.header.content == Content::Value);
            found = self.find_after(table, found)?;
        }
        Ok(found)
    }

    /// Reads and checks the payload of the frame that was found last, into memory of its own.
    pub fn read_payload(&mut self, table: &Table, found: Found, salt: u32) -> Result<Arc<[u8]>> {
        let start = self.fetch(table, found.at, found.header_len, 0)?;
        let head = &self.buffer[start..start + found.header_len];
        let read = |stored: &mut [u8]| {
            table.file().read_ahead_if_cold(found.payload());
            table.file().read(found.payload().start, stored)?;
            match frame::is_sound(salt, head, stored) {
                true => Ok(()),
                false => Err(table.damage_at(found.at, "a value fails its checksum")),
            }
        };
        let Some(packing) = found.header.packing else {
            return fill_shared(found.header.stored_len, read);
        };
        let mut buffer = Buffer::new();
        let stored = &mut buffer.at_least(found.header.stored_len)[..found.header.stored_len];
        read(stored)?;
        table.decompress_value(packing, found.at, stored)
    }

    /// Reads the header at `at`. The frame lies within the file.
    #[inline(always)]
    pub fn find(&mut self, table: &Table, at: u64, expected_bytes: usize) -> Result<Found> {
        let start = self.fetch(table, at, MAX_HEADER_BYTES, expected_bytes)?;
        let header = self.buffer[start..].first_chunk().and_then(Header::decode);
        header
            .map(|(header, header_len)| Found { header, at, header_len })
            .filter(|found| found.header.stored_len as u64 <= table.size_bytes())
            .filter(|found| found.payload().end <= table.size_bytes())
            .ok_or_else(|| table.damage_at(at, "a frame's header is damaged"))
    }

    /// Copies a frame that runs past the window. The header in use must be the one that gets checked.
    #[inline(never)]
    fn copy_whole(&mut self, table: &Table, found: Found, expected_bytes: usize) -> Result<()> {
        self.fill_window(table, found.at, found.len(), expected_bytes)?;
        match self.buffer.first_chunk().and_then(Header::decode) {
            Some(again) if again == (found.header, found.header_len) => Ok(()),
            _ => Err(table.damage_at(found.at, "a frame's header changed while it was read")),
        }
    }

    /// Where the block is in the group that starts at `at`.
    #[inline(never)]
    fn pass_values(&mut self, table: &Table, at: u64) -> Result<u64> {
        let mut found = self.find(table, at, 0)?;
        while found.header.content != Content::Block {
            found = self.find_after(table, found)?;
        }
        Ok(found.at)
    }

    fn find_after(&mut self, table: &Table, found: Found) -> Result<Found> {
        if found.header.content == Content::RangeDeletes {
            return Err(table.damage_at(found.at, "the rows end too early"));
        }
        self.find(table, found.payload().end, BYTES_AFTER_VALUE)
    }

    /// Makes the window hold `len` bytes from `at` on, and says where they are in the buffer.
    #[inline(always)]
    fn fetch(
        &mut self,
        table: &Table,
        at: u64,
        len: usize,
        expected_bytes: usize,
    ) -> Result<usize> {
        if at < self.window.start || at.saturating_add(len as u64) > self.window.end {
            self.fill_window(table, at, len, expected_bytes)?;
        }
        Ok((at - self.window.start) as usize)
    }

    #[inline(never)]
    fn fill_window(
        &mut self,
        table: &Table,
        at: u64,
        len: usize,
        expected_bytes: usize,
    ) -> Result<()> {
        let left = usize::try_from(table.size_bytes().saturating_sub(at)).unwrap_or(usize::MAX);
        let mut wanted = expected_bytes.min(MAX_WINDOW_BYTES).max(len);
        if self.is_cold {
            // The rest of the last page comes with it, and may save a call.
            wanted += (at.wrapping_add(wanted as u64).wrapping_neg() % PAGE_BYTES) as usize;
        }
        let len = wanted.min(left).max(len);
        self.window = 0..0;
        let (file, window) = (table.file(), &mut self.buffer.at_least(len + SLACK_BYTES)[..len]);
        if self.is_cold { file.read_cold(at, window) } else { file.read(at, window) }?;
        self.window = at..at + len as u64;
        Ok(())
    }
}
