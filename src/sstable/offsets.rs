//! Where each record starts: an estimate that stays in the cache, and a small correction.
//!
//! Every 32nd record's start is a *landmark*, and the starts between two are estimated as evenly
//! spaced. A get can so request its record without waiting for the correction. Corrections take as
//! few whole bytes as the table's worst one needs. If all records are of one size, nothing is stored.

use std::ops::Range;

use crate::filter::frozen::Ordinal;
use crate::prefetch::{prefetch, prefetch_bytes};

const RECORDS_PER_LANDMARK: usize = 32;
const WORD_BYTES: usize = size_of::<u32>();
/// The most that a prefetch allows for an estimate being off.
const MAX_SLACK_BYTES: usize = 64;
const MAX_PREFETCH_BYTES: usize = 2 << 10;

/// The offsets of a table whose records are all of one size.
const EVENLY_SPACED: [u8; WORD_BYTES] = [0; _];

/// The size of each record, if they can all be the same.
fn stride(keys: u32, data_bytes: u64) -> Option<u32> {
    let stride = u32::try_from(data_bytes.checked_div(keys.into())?).ok()?;
    (stride > 0 && data_bytes.is_multiple_of(keys.into())).then_some(stride)
}

fn sizes_by_width(keys: u32) -> impl Iterator<Item = usize> {
    (0..=WORD_BYTES).map(move |width| corrections_at(keys) + keys as usize * width + WORD_BYTES)
}

/// The landmarks come first, and then the bias that makes every correction positive.
fn corrections_at(keys: u32) -> usize {
    WORD_BYTES * ((keys as usize).div_ceil(RECORDS_PER_LANDMARK) + 2)
}

#[inline(always)]
fn interpolate(start: u32, end: u32, records: usize) -> u32 {
    (u64::from(end.wrapping_sub(start)).wrapping_mul(records as u64) / RECORDS_PER_LANDMARK as u64)
        as u32
}

pub fn encode(starts: &[u32], data_bytes: u64) -> Vec<u8> {
    if let Some(stride) = stride(starts.len() as u32, data_bytes)
        && starts.array_windows().all(|[start, next]| next - start == stride)
    {
        return EVENLY_SPACED.to_vec();
    }
    let groups = starts.chunks(RECORDS_PER_LANDMARK);
    // The last landmark is where the last group would end if it were full.
    let end = groups.clone().next_back().map_or(0, |last| {
        let start = u64::from(last[0]);
        start + (data_bytes - start) * RECORDS_PER_LANDMARK as u64 / last.len() as u64
    });
    let landmarks: Vec<u32> =
        groups.map(|group| group[0]).chain([end.try_into().unwrap_or(u32::MAX)]).collect();
    let errors = starts.iter().enumerate().map(|(ordinal, &start)| {
        let (group, place) = (ordinal / RECORDS_PER_LANDMARK, ordinal % RECORDS_PER_LANDMARK);
        let estimate =
            landmarks[group] + interpolate(landmarks[group], landmarks[group + 1], place);
        i64::from(start) - i64::from(estimate)
    });
    let (least, most) =
        errors.clone().fold((0, 0), |(least, most), error| (error.min(least), error.max(most)));
    let width =
        ((most - least).checked_ilog2().map_or(0, |bits| bits as usize / 8 + 1)).min(WORD_BYTES);

    let mut out: Vec<u8> =
        landmarks.iter().chain(&[-least as u32]).flat_map(|word| word.to_le_bytes()).collect();
    if width > 0 {
        for error in errors {
            out.extend_from_slice(&((error - least) as u32).to_le_bytes());
            out.truncate(out.len() - (WORD_BYTES - width));
        }
    }
    // So that the last correction can be read as a whole word.
    out.extend_from_slice(&[0; WORD_BYTES]);
    out
}

/// How one table's offsets are encoded.
#[derive(Clone, Copy, Default)]
pub struct OffsetsShape {
    keys: u32,
    /// Zero unless the records are evenly spaced.
    stride: u32,
    corrections_at: u32,
    width: u32,
    mask: u32,
}

impl OffsetsShape {
    /// `None` unless the offsets of this many keys can have this size.
    pub fn new(keys: u32, data_bytes: u64, size_bytes: usize) -> Option<Self> {
        if size_bytes == EVENLY_SPACED.len() {
            return Some(Self { keys, stride: stride(keys, data_bytes)?, ..Self::default() });
        }
        let width = sizes_by_width(keys).position(|possible| possible == size_bytes)? as u32;
        let mask = ((1u64 << (8 * width)) - 1) as u32;
        Some(Self { keys, stride: 0, corrections_at: corrections_at(keys) as u32, width, mask })
    }
}

#[derive(Clone, Copy)]
pub struct Offsets<'a> {
    bytes: &'a [u8],
    shape: OffsetsShape,
}

impl<'a> Offsets<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8], shape: OffsetsShape) -> Self {
        Self { bytes, shape }
    }

    /// `None` past the last record.
    #[inline(always)]
    pub fn start(&self, ordinal: Ordinal) -> Option<usize> {
        let estimate = self.estimate(ordinal..ordinal)?.start;
        // A branch, so that a table without corrections does not wait for that cache line.
        if self.shape.width == 0 {
            return Some(estimate as usize);
        }
        let correction = self.word(self.correction_at(ordinal))? & self.shape.mask;
        Some(estimate.wrapping_add(correction).wrapping_sub(self.bias()?) as usize)
    }

    /// The ordinal of the record that holds the byte at `offset`.
    pub fn ordinal_at(&self, offset: usize) -> Ordinal {
        let (mut low, mut high) = (0, self.shape.keys);
        while low + 1 < high {
            let middle = low.midpoint(high);
            if self.start(middle) <= Some(offset) { low = middle } else { high = middle }
        }
        low
    }

    /// Requests the corrections of some records, and the place in `data` where they probably are.
    /// Only a hint comes of it, so the offsets need not have been checked.
    #[inline(always)]
    pub fn prefetch(&self, data: *const u8, ordinals: Range<Ordinal>) {
        let mut slack = 0;
        if self.shape.width > 0 {
            prefetch(self.bytes.as_ptr().wrapping_add(self.correction_at(ordinals.start)));
            slack = (self.bias().unwrap_or(0) as usize / 2).min(MAX_SLACK_BYTES);
        }
        if let Some(estimate) = self.estimate(ordinals) {
            let start = data.wrapping_add(estimate.start as usize).wrapping_sub(slack);
            prefetch_bytes(start, estimate.len().min(MAX_PREFETCH_BYTES) + 2 * slack);
        }
    }

    #[inline(always)]
    fn estimate(&self, ordinals: Range<Ordinal>) -> Option<Range<u32>> {
        if ordinals.start >= self.shape.keys {
            return None;
        }
        if let stride @ 1.. = self.shape.stride {
            return Some(ordinals.start.wrapping_mul(stride)..ordinals.end.wrapping_mul(stride));
        }
        let first = ordinals.start as usize;
        let landmarks =
            self.bytes.get(first / RECORDS_PER_LANDMARK * WORD_BYTES..)?.first_chunk()?;
        let landmarks = u64::from_le_bytes(*landmarks);
        let (start, end) = (landmarks as u32, (landmarks >> 32) as u32);
        let at = |place| start.wrapping_add(interpolate(start, end, place));
        let place = first % RECORDS_PER_LANDMARK;
        Some(at(place)..at(place + ordinals.len()))
    }

    #[inline(always)]
    fn correction_at(&self, ordinal: Ordinal) -> usize {
        self.shape.corrections_at as usize + ordinal as usize * self.shape.width as usize
    }

    #[inline(always)]
    fn bias(&self) -> Option<u32> {
        self.word((self.shape.corrections_at as usize).wrapping_sub(WORD_BYTES))
    }

    #[inline(always)]
    fn word(&self, at: usize) -> Option<u32> {
        self.bytes.get(at..)?.first_chunk().copied().map(u32::from_le_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_start_comes_back_at_every_width() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut widths_seen = [false; WORD_BYTES + 1];
        for spread in [1, 2, 300, 70_000, 1 << 24, 1 << 30] {
            for wanted_keys in [0, 1, 31, 32, 33, 200] {
                let (mut starts, mut end) = (Vec::new(), 0u64);
                while let (Ok(start), true) = (u32::try_from(end), starts.len() < wanted_keys) {
                    starts.push(start);
                    end += 7 + random.u64(..spread);
                }
                let (keys, bytes) = (starts.len() as u32, encode(&starts, end));
                let offsets =
                    Offsets::new(&bytes, OffsetsShape::new(keys, end, bytes.len()).unwrap());
                widths_seen[offsets.shape.width as usize] = true;
                for (ordinal, &start) in (0..).zip(&starts) {
                    assert_eq!(offsets.start(ordinal), Some(start as usize));
                    assert_eq!(offsets.ordinal_at(start as usize + 6), ordinal);
                }
                assert_eq!(offsets.start(keys), None);
            }
        }
        assert_eq!(widths_seen, [true; WORD_BYTES + 1]);
    }
}
