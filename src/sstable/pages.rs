//! A second checksum over the records, one for each page of them.
//!
//! A page is checked several times as fast as its records one by one, so a long scan
//! or a merge checks pages instead. Where a page fails, its records answer for themselves.

use std::ops::Range;

use crate::codec::checksum;

pub const PAGE_BYTES: usize = 4 << 10;

pub fn size_bytes(data_bytes: u64) -> u64 {
    data_bytes.div_ceil(PAGE_BYTES as u64) * size_of::<u32>() as u64
}

fn salt_of(table_salt: u32, page: usize) -> u32 {
    table_salt.wrapping_add(page as u32)
}

/// Sums a table's records as they are written.
pub struct PageSummer {
    salt: u32,
    sums: Vec<u32>,
    summed_bytes: usize,
}

impl PageSummer {
    pub fn new(salt: u32) -> Self {
        Self { salt, sums: Vec::new(), summed_bytes: 0 }
    }

    pub fn add(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (page, filled) = (self.summed_bytes / PAGE_BYTES, self.summed_bytes % PAGE_BYTES);
            if filled == 0 {
                self.sums.push(salt_of(self.salt, page));
            }
            let piece;
            (piece, bytes) = bytes.split_at(bytes.len().min(PAGE_BYTES - filled));
            self.sums[page] = checksum(self.sums[page], piece);
            self.summed_bytes += piece.len();
        }
    }

    pub fn finish(self) -> Vec<u8> {
        self.sums.into_iter().flat_map(u32::to_le_bytes).collect()
    }
}

/// A table's records and their sums.
pub struct Pages<'a> {
    pub salt: u32,
    pub data: &'a [u8],
    pub sums: &'a [[u8; 4]],
}

impl Pages<'_> {
    /// The pages around `wanted`, if they pass. Those that lie in `passed` are not checked again.
    pub fn check(&self, wanted: Range<usize>, passed: Range<usize>) -> Option<Range<usize>> {
        let pages = wanted.start / PAGE_BYTES..wanted.end.div_ceil(PAGE_BYTES);
        let start_of = |page: usize| self.data.len().min(page * PAGE_BYTES);
        let passes = |page| {
            let bytes = &self.data[start_of(page)..start_of(page + 1)];
            passed.contains(&start_of(page))
                || self.sums.get(page)
                    == Some(&checksum(salt_of(self.salt, page), bytes).to_le_bytes())
        };
        pages.clone().all(passes).then(|| start_of(pages.start)..start_of(pages.end))
    }
}
