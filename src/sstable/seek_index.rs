//! Narrows an ordered seek to a block or a few, without decoding any.
//!
//! The blocks are taken in *strides* of about a kilobyte. Each stride has a separator: the shortest
//! key that is above the stride before it, and not above its own first key. A *page* is a block of
//! the separators of up to 32 strides. The *directory*, on the heap, has each page's first.

use std::ops::Range;

use super::appender::Appender;
use super::block::{BlockBuilder, BlockCursor, Stored};
use super::frame::{Content, Header, Salts};
use super::frame_reader::{FrameReader, Request};
use super::frame_writer::write_frame;
use super::index::Index;
use super::sorted_keys::SortedKeys;
use super::summary::Summary;
use super::table::Table;
use crate::cache::Part;
use crate::codec::{Decoder, Encode};
use crate::entry::{Kind, Seq, Stamp, common_prefix_len};
use crate::error::Result;
use crate::filter::frozen::Ordinal;
use crate::prefetch::prefetch_bytes;

const STRIDES_PER_PAGE: usize = 32;

#[derive(Clone, Copy)]
pub struct Page {
    first: Ordinal,
    /// Each stride has 2 to this power keys.
    stride_shift: u8,
    at: u64,
    /// Zero if the page has one stride, and so no frame.
    len: u32,
}

impl Page {
    #[inline]
    pub fn prefetch(&self, table: &Table, index: &Index) {
        table.file().prefetch(self.at, self.len as usize);
        index.prefetch_partition_of(self.first);
    }

    /// Asks the disk for it.
    pub fn fetch(&self, table: &Table) {
        if !table.residency().seek_index.is_in_memory() {
            table.file().read_ahead(self.at..self.at + u64::from(self.len));
        }
    }

    /// The keys of the stride in which to start looking. Every key before them is less than `key`.
    pub fn stride_over(&self, table: &Table, key: &[u8]) -> Result<Range<Ordinal>> {
        let mut strides = 0;
        if self.len > 0 {
            let (mut frames, mut block) = (FrameReader::default(), BlockCursor::default());
            let salt = table.salts().seek_page(self.first);
            let request =
                Request { at: self.at, expected_bytes: self.len as usize, salt, is_cold: false };
            let extent = frames.read_block(table, request)?.extent;
            let below = block
                .open(frames.bytes(), extent, Seq::ZERO)
                .and_then(|()| block.rows_below(frames.bytes(), key));
            strides = below
                .filter(|&below| below < STRIDES_PER_PAGE)
                .ok_or_else(|| table.damage_at(self.at, "a page of the seek index is malformed"))?
                as Ordinal;
        }
        let start = self.first + (strides << self.stride_shift);
        Ok(start..start + (1 << self.stride_shift))
    }
}

pub struct SeekDirectory {
    /// That of each page but the first.
    separators: SortedKeys,
    pages: Box<[Page]>,
}

impl SeekDirectory {
    pub fn decode(bytes: &[u8], summary: &Summary) -> Option<Self> {
        let (mut decoder, mut separators) = (Decoder(bytes), SortedKeys::new(&summary.range));
        let (mut pages, mut separator, mut at) = (Vec::new(), Vec::new(), summary.data_bytes);
        while !decoder.is_empty() {
            separator.truncate(decoder.below(separator.len() as u64 + 1)? as usize);
            separator.extend(decoder.bytes()?);
            if !pages.is_empty() {
                separators.push(&separator);
            }
            let first = decoder.below(summary.keys.into())? as Ordinal;
            let page =
                Page { first, stride_shift: decoder.below(16)? as u8, at, len: decoder.narrow()? };
            at += u64::from(page.len);
            pages.push(page);
        }
        separators.shrink_to_fit();
        Some(Self { separators, pages: pages.into() })
    }

    /// `key` must lie in the table's range.
    #[inline]
    pub fn page_over(&self, key: &[u8]) -> Option<Page> {
        let near = self.separators.narrow(key);
        let pages = &self.pages[near.start.min(self.pages.len())..];
        prefetch_bytes(pages.as_ptr().cast(), near.len() * size_of::<Page>());
        self.pages.get(self.separators.count_up_to_among(key, near)).copied()
    }
}

impl Part for SeekDirectory {
    fn heap_bytes(&self) -> usize {
        self.separators.heap_bytes() + size_of_val(&*self.pages)
    }
}

struct PlannedPage {
    separator: Vec<u8>,
    first: Ordinal,
    stride_shift: u8,
    /// Its block, among those of all pages.
    extent: Range<usize>,
}

#[derive(Default)]
pub struct SeekIndexBuilder {
    pages: Vec<PlannedPage>,
    blocks: Vec<u8>,
    block: BlockBuilder,
    strides: usize,
    last_separator: Vec<u8>,
}

impl SeekIndexBuilder {
    /// Notes that a stride starts at `first`. All strides of a partition but its last are equal.
    pub fn add_stride(&mut self, separator: &[u8], first: Ordinal, starts_partition: bool) {
        let page = self.pages.last_mut().filter(|_| !starts_partition);
        if let Some(page) = page.filter(|_| self.strides < STRIDES_PER_PAGE) {
            if self.strides == 1 {
                page.stride_shift = (first - page.first).ilog2() as u8;
            }
            let shared = common_prefix_len(&self.last_separator, separator);
            let stamp = Stamp { seq: Seq::ZERO, kind: Kind::LASTING };
            self.block.add(separator, shared, stamp, Stored::Inline(&[]));
            separator.clone_into(&mut self.last_separator);
            self.strides += 1;
        } else {
            self.end_page();
            let (separator, extent) = (separator.to_vec(), 0..0);
            self.pages.push(PlannedPage { separator, first, stride_shift: 0, extent });
            self.strides = 1;
        }
    }

    /// Writes the pages, and returns the directory.
    pub fn finish(mut self, out: &mut Appender, salts: Salts) -> Result<Vec<u8>> {
        self.end_page();
        let (mut directory, mut scratch, mut previous) = (Vec::new(), Vec::new(), &[][..]);
        for PlannedPage { separator, first, stride_shift, extent } in &self.pages {
            let (at, block) = (out.position(), &self.blocks[extent.clone()]);
            if !block.is_empty() {
                let header =
                    Header { content: Content::Block, packing: None, stored_len: block.len() };
                write_frame(out, &mut scratch, header, salts.seek_page(*first), block)?;
            }
            let shared = common_prefix_len(std::mem::replace(&mut previous, separator), separator);
            directory.put_varint(shared as u64);
            directory.put_bytes(&separator[shared..]);
            for number in [(*first).into(), (*stride_shift).into(), out.position() - at] {
                directory.put_varint(number);
            }
        }
        Ok(directory)
    }

    fn end_page(&mut self) {
        if let Some(page) = self.pages.last_mut().filter(|_| !self.block.is_empty()) {
            let start = self.blocks.len();
            self.block.finish(&mut self.blocks);
            page.extent = start..self.blocks.len();
        }
    }
}
