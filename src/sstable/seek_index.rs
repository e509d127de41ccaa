//! Narrows an ordered seek to a few records without touching any.
//!
//! For every eighth key, the index holds the eight bytes that follow the prefix which the table's
//! whole key range shares. Every 64th of those samples is repeated at the end, where it stays in
//! the cache, so a search waits for memory only once.

use std::ops::Range;

use crate::entry::{KeyRange, abbreviate, common_prefix_len};
use crate::filter::frozen::Ordinal;
use crate::prefetch::prefetch_bytes;

const INTERVAL: u32 = 8;
const GROUP: usize = 64;

pub fn size_bytes(keys: u32) -> usize {
    let samples = keys.div_ceil(INTERVAL) as usize;
    (samples + samples.div_ceil(GROUP)) * size_of::<u64>()
}

pub fn shared_len(range: &KeyRange) -> usize {
    common_prefix_len(&range.start, &range.end)
}

#[inline]
fn sample(key_suffix: &[u8]) -> u64 {
    (abbreviate(key_suffix) >> 64) as u64
}

#[inline]
fn value(sample: &[u8; 8]) -> u64 {
    u64::from_le_bytes(*sample)
}

/// A sampled key, kept as its difference from the first key until the shared prefix is known.
struct Difference {
    at: u32,
    bytes: [u8; 8],
}

#[derive(Default)]
pub struct SeekIndexBuilder {
    differences: Vec<Difference>,
}

impl SeekIndexBuilder {
    #[inline]
    pub fn add(&mut self, ordinal: Ordinal, key: &[u8], first_key: &[u8]) {
        if ordinal.is_multiple_of(INTERVAL) {
            let at = common_prefix_len(first_key, key);
            self.differences
                .push(Difference { at: at as u32, bytes: sample(&key[at..]).to_be_bytes() });
        }
    }

    pub fn finish(&self, first_key: &[u8], range: &KeyRange) -> Vec<u8> {
        let shared_len = shared_len(range);
        let encode = |difference: &Difference| {
            let mut bytes =
                first_key[shared_len..difference.at as usize].iter().chain(&difference.bytes);
            u64::from_be_bytes(std::array::from_fn(|_| *bytes.next().unwrap_or(&0))).to_le_bytes()
        };
        self.differences
            .iter()
            .chain(self.differences.iter().step_by(GROUP))
            .map(encode)
            .collect::<Vec<_>>()
            .into_flattened()
    }
}

#[derive(Clone, Copy)]
pub struct SeekIndex<'a> {
    samples: &'a [[u8; 8]],
    /// The first sample of each group.
    leaders: &'a [[u8; 8]],
    keys: u32,
    shared_len: usize,
}

impl<'a> SeekIndex<'a> {
    pub fn new(bytes: &'a [u8], keys: u32, shared_len: usize) -> Self {
        let (samples, leaders) = bytes.as_chunks().0.split_at(keys.div_ceil(INTERVAL) as usize);
        Self { samples, leaders, keys, shared_len }
    }

    /// Finds the group of samples that `key` falls in, and requests it. `key` must lie in the
    /// table's range.
    #[inline]
    pub fn aim(self, key: &[u8]) -> Aim<'a> {
        let target = sample(&key[self.shared_len..]);
        let first =
            GROUP * self.leaders.partition_point(|leader| value(leader) < target).saturating_sub(1);
        prefetch_bytes(self.samples[first..].as_ptr().cast(), GROUP * size_of::<u64>());
        Aim { samples: self.samples, keys: self.keys, first, target }
    }
}

/// A search of a [`SeekIndex`] that is waiting for memory.
#[derive(Clone, Copy)]
pub struct Aim<'a> {
    samples: &'a [[u8; 8]],
    keys: u32,
    first: usize,
    target: u64,
}

impl Aim<'_> {
    /// The records below the result are less than the key, and those from its end on are greater.
    #[inline]
    pub fn narrow(self) -> Range<Ordinal> {
        let Self { first, target, .. } = self;
        let group = &self.samples[first..self.samples.len().min(first + GROUP)];
        let less = first + group.partition_point(|sample| value(sample) < target);
        let mut not_greater = less;
        if self.samples.get(less).map(value) == Some(target) {
            let rest = &self.samples[less + 1..];
            not_greater += 1;
            if rest.first().map(value) == Some(target) {
                not_greater += rest.partition_point(|sample| value(sample) == target);
            }
        }
        let start = (less as u32 * INTERVAL).saturating_sub(INTERVAL - 1);
        start..(not_greater as u32 * INTERVAL).min(self.keys)
    }
}
