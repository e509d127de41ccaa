//! Compresses each value by itself with LZ4, against a dictionary that its table shares.
//!
//! A get then decompresses one value rather than a block, and needs no cache. `lz4_flex` decodes
//! everything and encodes long values, but it would index the dictionary anew for every short one,
//! so those have an encoder here.
//!
//! The dictionary collects values that it could not yet compress well. It grows downward, because
//! an LZ4 match counts back from the dictionary's end: what has been written stays valid.

use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::entry::{MAX_VALUE_BYTES, common_prefix_len};

/// Whether new tables compress their values. Tables of either kind are always readable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// LZ4 for each value that it shrinks by an eighth or more. Other values are stored as they
    /// are, and so are those over a sixteenth of the memory budget.
    #[default]
    Lz4,
    /// Every value is stored as it is.
    None,
}

const MIN_VALUE_BYTES: usize = 32;
const DICTIONARY_BYTES: usize = 48 << 10;
/// With the dictionary, this fills the 64 KiB that an LZ4 match can reach back.
const SHORT_VALUE_BYTES: usize = 16 << 10;
/// A word can be read at any 16-bit position.
const WINDOW_BYTES: usize = DICTIONARY_BYTES + SHORT_VALUE_BYTES + MIN_MATCH;
const HASH_BITS: u32 = 13;
const MIN_MATCH: usize = 4;
/// LZ4 wants a block to end in five literals, and its last match to start twelve bytes before that end.
const END_LITERALS: usize = 5;
const END_WITHOUT_MATCH: usize = 12;
/// After this many failures in a row, more and more values are stored without a try.
const PATIENCE: u32 = 8;
const MAX_SKIPPED: u32 = 256;

/// A value as it will be stored.
#[derive(Clone, Copy)]
pub struct Packed<'a> {
    pub bytes: &'a [u8],
    /// `None` if the bytes are the value itself.
    pub unpacked_len: Option<u32>,
}

/// Compresses the values of one table.
pub struct Packer {
    /// The lengths of the values to try.
    lengths: RangeInclusive<usize>,
    /// Made when the first short value is tried.
    matcher: Option<Matcher>,
    output: Vec<u8>,
    failures: u32,
    to_skip: u32,
}

impl Packer {
    pub fn new(compression: Compression, max_value_bytes: usize) -> Self {
        let longest = if compression == Compression::Lz4 { max_value_bytes } else { 0 };
        Self {
            lengths: MIN_VALUE_BYTES..=longest,
            matcher: None,
            output: Vec::new(),
            failures: 0,
            to_skip: 0,
        }
    }

    #[inline]
    pub fn pack<'a>(&'a mut self, value: &'a [u8]) -> Packed<'a> {
        if self.lengths.contains(&value.len()) {
            if self.to_skip > 0 {
                self.to_skip -= 1;
            } else if self.try_to_pack(value) {
                return Packed { bytes: &self.output, unpacked_len: Some(value.len() as u32) };
            }
        }
        Packed { bytes: value, unpacked_len: None }
    }

    /// As much of the dictionary as the packed values refer to.
    pub fn dictionary(&self) -> &[u8] {
        self.matcher
            .as_ref()
            .map_or(&[], |matcher| &matcher.window[matcher.needed_from..DICTIONARY_BYTES])
    }

    fn try_to_pack(&mut self, value: &[u8]) -> bool {
        let pays = |packed: &[u8]| packed.len() <= value.len() - value.len() / 8;
        if value.len() > SHORT_VALUE_BYTES {
            // Otherwise the last value's buffer would live on beside this one's.
            self.output = Vec::new();
            self.output = lz4_flex::block::compress(value);
        } else {
            let matcher = self.matcher.get_or_insert_with(Matcher::new);
            self.output.clear();
            let lowest_match = matcher.encode(value, &mut self.output);
            if pays(&self.output) {
                matcher.needed_from = matcher.needed_from.min(lowest_match);
            }
            matcher.consider_for_dictionary(value, self.output.len());
        }
        self.failures = if pays(&self.output) { 0 } else { self.failures.saturating_add(1) };
        self.to_skip = self.failures.saturating_sub(PATIENCE).min(MAX_SKIPPED);
        self.failures == 0
    }
}

/// Finds matches for a short value in the dictionary and in the value itself.
struct Matcher {
    /// Room for the dictionary, then the value.
    window: Box<[u8; WINDOW_BYTES]>,
    dictionary_start: usize,
    needed_from: usize,
    seen_bytes: usize,
    /// Positions in the window, by the hash of the four bytes there. Stale ones fail to match.
    in_dictionary: Box<[u16; 1 << HASH_BITS]>,
    in_value: Box<[u16; 1 << HASH_BITS]>,
}

impl Matcher {
    fn new() -> Self {
        Self {
            window: zeros(),
            dictionary_start: DICTIONARY_BYTES,
            needed_from: DICTIONARY_BYTES,
            seen_bytes: 0,
            in_dictionary: zeros(),
            in_value: zeros(),
        }
    }

    /// Writes `value` as an LZ4 block, and returns the lowest position that the block refers to.
    fn encode(&mut self, value: &[u8], out: &mut Vec<u8>) -> usize {
        let end = DICTIONARY_BYTES + value.len();
        self.window[DICTIONARY_BYTES..end].copy_from_slice(value);
        let window = &*self.window;
        let matchable = &window[..end - END_LITERALS];
        let (mut literals_from, mut position) = (DICTIONARY_BYTES, DICTIONARY_BYTES);
        let mut lowest = DICTIONARY_BYTES;
        while position + END_WITHOUT_MATCH < end {
            let word = word_at(window, position);
            let hash = hash(word);
            let candidates = [self.in_dictionary[hash], self.in_value[hash]].map(usize::from);
            self.in_value[hash] = position as u16;
            let (mut source, mut len) = (0, 0);
            for candidate in candidates {
                // The word comes first: it nearly always differs, so that branch is predicted.
                if word_at(window, candidate) == word
                    && (self.dictionary_start..position).contains(&candidate)
                {
                    let candidate_len =
                        common_prefix_len(&window[candidate..], &matchable[position..]);
                    if candidate_len >= len {
                        (source, len) = (candidate, candidate_len);
                    }
                }
            }
            if len < MIN_MATCH {
                // Stride faster through bytes that do not match.
                position += 1 + (position - literals_from) / 32;
                continue;
            }
            while position > literals_from
                && source > self.dictionary_start
                && window[source - 1] == window[position - 1]
            {
                (source, position, len) = (source - 1, position - 1, len + 1);
            }
            put_literals(out, &window[literals_from..position], len - MIN_MATCH);
            out.extend_from_slice(&((position - source) as u16).to_le_bytes());
            put_length_overflow(out, len - MIN_MATCH);
            lowest = lowest.min(source);
            position += len;
            literals_from = position;
        }
        put_literals(out, &window[literals_from..end], 0);
        lowest
    }

    /// Adds a value that compressed poorly, while the dictionary stays small beside the table.
    fn consider_for_dictionary(&mut self, value: &[u8], packed_len: usize) {
        self.seen_bytes += value.len();
        let grown_bytes = DICTIONARY_BYTES - self.dictionary_start + value.len();
        let allowed_bytes = ((2 << 10) + self.seen_bytes / 16).min(DICTIONARY_BYTES);
        if packed_len * 5 < value.len() || grown_bytes > allowed_bytes {
            return;
        }
        let end = self.dictionary_start;
        self.dictionary_start -= value.len();
        self.window[self.dictionary_start..end].copy_from_slice(value);
        for position in (self.dictionary_start..=end - MIN_MATCH).rev() {
            self.in_dictionary[hash(word_at(&self.window, position))] = position as u16;
        }
    }
}

/// Made on the heap, since a thread's stack may be small.
fn zeros<T: Copy + Default + std::fmt::Debug, const N: usize>() -> Box<[T; N]> {
    vec![T::default(); N].try_into().expect("it has that length")
}

#[inline]
fn word_at(window: &[u8; WINDOW_BYTES], position: usize) -> u32 {
    u32::from_le_bytes(*window[position..].first_chunk().expect("a word starts before the end"))
}

#[inline]
fn hash(word: u32) -> usize {
    (word.wrapping_mul(0x9e37_79b1) >> (32 - HASH_BITS)) as usize
}

/// Starts a sequence: its token, and its literals.
#[inline]
fn put_literals(out: &mut Vec<u8>, literals: &[u8], match_len: usize) {
    out.push((literals.len().min(15) << 4 | match_len.min(15)) as u8);
    put_length_overflow(out, literals.len());
    out.extend_from_slice(literals);
}

/// What does not fit in half a token.
#[inline]
fn put_length_overflow(out: &mut Vec<u8>, len: usize) {
    if let Some(overflow) = len.checked_sub(15) {
        out.resize(out.len() + overflow / 255, 255);
        out.push((overflow % 255) as u8);
    }
}

/// `None` if `packed` is not an LZ4 block of `unpacked_len` bytes.
pub fn unpack(packed: &[u8], unpacked_len: u32, dictionary: &[u8]) -> Option<Arc<[u8]>> {
    // No LZ4 byte stands for more than 255, so a false length cannot ask for much memory.
    let len = Some(unpacked_len as usize)
        .filter(|&len| len <= MAX_VALUE_BYTES.min(255 * packed.len()))?;
    // SAFETY: zero is a valid `u8`.
    let mut value = unsafe { Arc::<[u8]>::new_zeroed_slice(len).assume_init() };
    let written =
        lz4_flex::block::decompress_into_with_dict(packed, Arc::get_mut(&mut value)?, dictionary);
    (written.ok()? == len).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Packs the values as one table would, checks that they come back, and returns the bytes stored.
    fn round_trip(values: &[Vec<u8>]) -> usize {
        let mut packer = Packer::new(Compression::Lz4, MAX_VALUE_BYTES);
        let pack = |value: &Vec<u8>| {
            let packed = packer.pack(value);
            (packed.bytes.to_vec(), packed.unpacked_len)
        };
        let stored: Vec<_> = values.iter().map(pack).collect();
        for (value, (bytes, unpacked_len)) in values.iter().zip(&stored) {
            match *unpacked_len {
                Some(len) => assert_eq!(*unpack(bytes, len, packer.dictionary()).unwrap(), **value),
                None => assert_eq!(bytes, value),
            }
        }
        packer.dictionary().len() + stored.iter().map(|(bytes, _)| bytes.len()).sum::<usize>()
    }

    #[test]
    fn values_of_every_length_and_texture_come_back() {
        let mut random = fastrand::Rng::with_seed(7);
        for round in 0..40 {
            let word = |_| (0..random.usize(1..400)).map(|_| random.u8(..=round * 6)).collect();
            let words: Vec<Vec<u8>> = (0..20).map(word).collect();
            let value = |_| {
                let len = [
                    random.usize(..80),
                    random.usize(..2000),
                    SHORT_VALUE_BYTES - 1 + random.usize(..3),
                ];
                let len = len[random.usize(..40).saturating_sub(18).div_ceil(20)];
                std::iter::repeat_with(|| &words[random.usize(..20)])
                    .flatten()
                    .copied()
                    .take(len)
                    .collect()
            };
            round_trip(&(0..300).map(value).collect::<Vec<_>>());
        }
    }

    #[test]
    fn short_similar_values_shrink_and_random_ones_cost_nothing() {
        let mut random = fastrand::Rng::with_seed(8);
        let row = |_| {
            format!(r#"{{"name":"user{}","status":"active","roles":["reader"]}}"#, random.u16(..))
        };
        let rows: Vec<_> = (0..2000).map(row).map(String::into_bytes).collect();
        assert!(round_trip(&rows) < rows.concat().len() / 2);
        let noise: Vec<Vec<u8>> =
            (0..2000).map(|_| (0..100).map(|_| random.u8(..)).collect()).collect();
        assert_eq!(round_trip(&noise), noise.concat().len());
    }
}
