//! Keeps a table's filter, or its seek index, in the page cache while its data streams past.
//!
//! The system takes no note of reads through a map that is marked for random access, so it would
//! evict a filter's pages as soon as the data's. Reads that go to the disk therefore take turns at
//! telling it that the filter is in use: about one page for each read. That is the rate at which
//! they push pages out, and it bounds the waste if the filters cannot fit.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::fs::ImmutableFile;

/// One cold read in this many renews a piece of this size.
const READS_PER_PIECE: u64 = 32;
const PIECE_BYTES: u64 = 128 << 10;

/// The parts of a table that are kept. Gets use one and scans the other.
#[derive(Default)]
pub struct Residency {
    pub filter: ResidentPart,
    pub seek_index: ResidentPart,
}

/// Counts the cold reads that have used one part of a file.
#[derive(Default)]
pub struct ResidentPart(AtomicU64);

impl ResidentPart {
    /// `extent` gives the part's place, which is always the same.
    pub fn note_cold_read(&self, file: &ImmutableFile, extent: impl FnOnce() -> Range<u64>) {
        let reads = self.0.fetch_add(1, Relaxed) + 1;
        if !reads.is_multiple_of(READS_PER_PIECE) {
            return;
        }
        let (extent, turn) = (extent(), reads / READS_PER_PIECE);
        if turn == 1 {
            // By now, single pages have cost about as much as reading it all at once would have.
            return file.read_ahead(extent);
        }
        let pieces = extent.end.saturating_sub(extent.start).div_ceil(PIECE_BYTES).max(1);
        let start = extent.start + turn % pieces * PIECE_BYTES;
        file.keep_cached(start..extent.end.min(start + PIECE_BYTES));
    }
}
