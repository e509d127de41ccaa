//! Where each record starts, and a coarse copy of that which is small enough to stay in the cache.
//!
//! A get needs the record's offset and then the record: two cache misses in a row. The coarse copy,
//! one *landmark* for every 32 records, says about where the record is, so that both are requested
//! at once.

use std::ops::Range;

use crate::filter::frozen::Ordinal;
use crate::prefetch::{prefetch, prefetch_bytes};

const RECORDS_PER_LANDMARK: usize = 32;
/// How far off an estimate is expected to be.
const SLACK_BYTES: usize = 24;
const MAX_PREFETCH_BYTES: usize = 2 << 10;

pub fn size_bytes(keys: u32) -> usize {
    let keys = keys as usize;
    size_of::<u32>() * (keys + keys.div_ceil(RECORDS_PER_LANDMARK) + 1)
}

/// Encodes the starts of the records, and then the landmarks.
pub fn encode(starts: &[u32], data_bytes: u64) -> Vec<u8> {
    let groups = starts.chunks(RECORDS_PER_LANDMARK);
    // The last landmark is where the last group would end if it were full.
    let end = groups.clone().next_back().map_or(0, |last| {
        let start = u64::from(last[0]);
        start + (data_bytes - start) * RECORDS_PER_LANDMARK as u64 / last.len() as u64
    });
    let landmarks = groups.map(|group| group[0]).chain([end.try_into().unwrap_or(u32::MAX)]);
    let words: Vec<_> = starts.iter().copied().chain(landmarks).map(u32::to_le_bytes).collect();
    words.into_flattened()
}

#[derive(Clone, Copy)]
pub struct Offsets<'a> {
    starts: &'a [[u8; 4]],
    landmarks: &'a [[u8; 4]],
}

impl<'a> Offsets<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8], keys: u32) -> Self {
        let (starts, landmarks) =
            bytes.as_chunks().0.split_at_checked(keys as usize).unwrap_or_default();
        Self { starts, landmarks }
    }

    #[inline(always)]
    pub fn start(&self, ordinal: Ordinal) -> Option<usize> {
        self.starts.get(ordinal as usize).map(word)
    }

    /// The ordinal of the record that holds the byte at `offset`.
    pub fn ordinal_at(&self, offset: usize) -> Ordinal {
        self.starts.partition_point(|start| word(start) <= offset).saturating_sub(1) as Ordinal
    }

    /// Requests the offsets of some records, and the place in `data` where they probably are.
    /// Only a hint comes of it, so the offsets need not have been checked.
    #[inline(always)]
    pub fn prefetch(&self, data: *const u8, ordinals: Range<Ordinal>) {
        let first = ordinals.start as usize;
        prefetch(self.starts.as_ptr().wrapping_add(first));
        prefetch(self.starts.as_ptr().wrapping_add(ordinals.end as usize));
        let group = first / RECORDS_PER_LANDMARK;
        let Some([start, end]) = self.landmarks.get(group..group + 2) else { return };
        let group_bytes = word(end).saturating_sub(word(start));
        let bytes_of = |records: usize| records.wrapping_mul(group_bytes) / RECORDS_PER_LANDMARK;
        let estimate = word(start).wrapping_add(bytes_of(first % RECORDS_PER_LANDMARK));
        let len = bytes_of(ordinals.len()).min(MAX_PREFETCH_BYTES) + 2 * SLACK_BYTES;
        prefetch_bytes(data.wrapping_add(estimate).wrapping_sub(SLACK_BYTES), len);
    }
}

#[inline(always)]
fn word(bytes: &[u8; 4]) -> usize {
    u32::from_le_bytes(*bytes) as usize
}
