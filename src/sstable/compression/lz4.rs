//! LZ4 blocks against a dictionary.
//!
//! `lz4_flex` encodes long inputs, and decodes large values. It would index the dictionary anew for
//! every short one, so those have an encoder here.

use super::{Effort, Packed};
use crate::entry::common_prefix_len;

/// These two fill the 64 KiB that an LZ4 match can reach back.
pub const MAX_DICTIONARY_BYTES: usize = 32 << 10;
const MAX_SHORT_BYTES: usize = 32 << 10;
/// A word can be read at any 16-bit position, and a short run of literals copied whole.
const WINDOW_BYTES: usize = MAX_DICTIONARY_BYTES + MAX_SHORT_BYTES + 16;
const DICTIONARY_HASH_BITS: u32 = 14;
const INPUT_HASH_BITS: u32 = 12;
const MIN_MATCH: usize = 4;
/// LZ4 wants a block to end in five literals, and its last match to start twelve bytes before that end.
const END_LITERALS: usize = 5;
const END_WITHOUT_MATCH: usize = 12;

#[derive(Clone, Copy)]
struct Match {
    source: usize,
    len: usize,
}

/// Finds matches for a short input in the dictionary and in the input itself.
pub struct Encoder {
    /// The dictionary ends, and the input starts, at [`MAX_DICTIONARY_BYTES`].
    window: Box<[u8; WINDOW_BYTES]>,
    dictionary_start: usize,
    /// Positions in the window, by the hash of the four or eight bytes there. Stale ones fail to match.
    short_in_dictionary: Box<[u16; 1 << DICTIONARY_HASH_BITS]>,
    long_in_dictionary: Box<[u16; 1 << DICTIONARY_HASH_BITS]>,
    in_input: Box<[u16; 1 << INPUT_HASH_BITS]>,
}

impl Encoder {
    pub fn new(dictionary: &[u8]) -> Self {
        let mut encoder = Self {
            window: zeros(),
            dictionary_start: MAX_DICTIONARY_BYTES - dictionary.len(),
            short_in_dictionary: zeros(),
            long_in_dictionary: zeros(),
            in_input: zeros(),
        };
        let start = encoder.dictionary_start;
        encoder.window[start..MAX_DICTIONARY_BYTES].copy_from_slice(dictionary);
        for position in start..MAX_DICTIONARY_BYTES - MIN_MATCH {
            let word = encoder.word_at(position as u16);
            encoder.short_in_dictionary[short_hash(word, DICTIONARY_HASH_BITS)] = position as u16;
            encoder.long_in_dictionary[long_hash(word)] = position as u16;
        }
        encoder
    }

    #[inline]
    pub fn compress(&mut self, input: &[u8], effort: Effort, out: &mut Vec<u8>) -> Option<Packed> {
        let most_bytes = lz4_flex::block::get_maximum_output_size(input.len()) + 16;
        if out.len() < most_bytes {
            // A fresh allocation is zeroed only as it is touched.
            *out = Vec::new();
            *out = vec![0; most_bytes];
        }
        if input.len() > MAX_SHORT_BYTES {
            let len = lz4_flex::block::compress_into(input, out).ok()?;
            return Some(Packed { len, uses_dictionary: false });
        }
        let len = match effort {
            Effort::Quick => self.encode::<false>(input, out),
            Effort::Thorough => self.encode::<true>(input, out),
        };
        Some(Packed { len, uses_dictionary: self.dictionary_start < MAX_DICTIONARY_BYTES })
    }

    fn encode<const THOROUGH: bool>(&mut self, input: &[u8], out: &mut [u8]) -> usize {
        let end = MAX_DICTIONARY_BYTES + input.len();
        self.window[MAX_DICTIONARY_BYTES..end].copy_from_slice(input);
        let (mut literals_from, mut position) = (MAX_DICTIONARY_BYTES, MAX_DICTIONARY_BYTES);
        let mut out = Output { bytes: out, len: 0 };
        while position + END_WITHOUT_MATCH < end {
            let mut best = self.longest_match::<THOROUGH>(position, end);
            if best.len < MIN_MATCH {
                // Stride faster through bytes that do not match.
                position += 1 + (position - literals_from) / if THOROUGH { 64 } else { 16 };
                continue;
            }
            // One more literal is worth it if the match that follows is longer.
            while THOROUGH
                && position + 1 + END_WITHOUT_MATCH < end
                && let later = self.longest_match::<THOROUGH>(position + 1, end)
                && later.len > best.len
            {
                (position, best) = (position + 1, later);
            }
            let Match { mut source, mut len } = best;
            while position > literals_from
                && source > self.dictionary_start
                && self.window[source - 1] == self.window[position - 1]
            {
                (source, position, len) = (source - 1, position - 1, len + 1);
            }
            out.put_literals(
                &self.window[literals_from..],
                position - literals_from,
                len - MIN_MATCH,
            );
            out.put_match(position - source, len - MIN_MATCH);
            position += len;
            literals_from = position;
            let inside = (position - 2) as u16;
            self.in_input[short_hash(self.word_at(inside), INPUT_HASH_BITS)] = inside;
        }
        out.put_literals(&self.window[literals_from..], end - literals_from, 0);
        out.len
    }

    /// Also remembers `position` for later matches.
    #[inline(always)]
    fn longest_match<const THOROUGH: bool>(&mut self, position: usize, end: usize) -> Match {
        let word = self.word_at(position as u16);
        let recent = &mut self.in_input[short_hash(word, INPUT_HASH_BITS)];
        let recent = std::mem::replace(recent, position as u16);
        let short = self.short_in_dictionary[short_hash(word, DICTIONARY_HASH_BITS)];
        let candidates = [recent, short, self.long_in_dictionary[long_hash(word)]];
        let mut best = Match { source: 0, len: 0 };
        for &candidate in &candidates[..if THOROUGH { 3 } else { 2 }] {
            let (difference, source) = (self.word_at(candidate) ^ word, usize::from(candidate));
            // The word comes first: it nearly always differs, so that branch is predicted.
            if difference as u32 == 0 && (self.dictionary_start..position).contains(&source) {
                let len = match difference {
                    0 => common_prefix_len(
                        &self.window[source..],
                        &self.window[position..end - END_LITERALS],
                    ),
                    _ => difference.trailing_zeros() as usize / 8,
                };
                if len > best.len {
                    best = Match { source, len };
                }
            }
        }
        best
    }

    #[inline(always)]
    fn word_at(&self, position: u16) -> u64 {
        u64::from_le_bytes(*self.window[position.into()..].first_chunk().expect("there is slack"))
    }
}

/// Made on the heap, since a thread's stack may be small.
fn zeros<T: Copy + Default + std::fmt::Debug, const N: usize>() -> Box<[T; N]> {
    vec![T::default(); N].try_into().expect("it has that length")
}

#[inline]
fn short_hash(word: u64, bits: u32) -> usize {
    ((word as u32).wrapping_mul(0x9e37_79b1) >> (32 - bits)) as usize
}

#[inline]
fn long_hash(word: u64) -> usize {
    (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - DICTIONARY_HASH_BITS)) as usize
}

/// A block being written, with room for the worst case and 16 bytes more.
struct Output<'a> {
    bytes: &'a mut [u8],
    len: usize,
}

impl Output<'_> {
    /// Starts a sequence: its token, and the first `count` of `literals`, of which there are 16 more.
    #[inline(always)]
    fn put_literals(&mut self, literals: &[u8], count: usize, match_len: usize) {
        self.put_u8((count.min(15) << 4 | match_len.min(15)) as u8);
        self.put_length_overflow(count);
        if count <= 16 {
            self.bytes[self.len..][..16].copy_from_slice(&literals[..16]);
        } else {
            self.bytes[self.len..][..count].copy_from_slice(&literals[..count]);
        }
        self.len += count;
    }

    #[inline(always)]
    fn put_match(&mut self, distance: usize, match_len: usize) {
        self.bytes[self.len..][..2].copy_from_slice(&(distance as u16).to_le_bytes());
        self.len += 2;
        self.put_length_overflow(match_len);
    }

    /// What does not fit in half a token.
    #[inline(always)]
    fn put_length_overflow(&mut self, len: usize) {
        if let Some(overflow) = len.checked_sub(15) {
            (0..overflow / 255).for_each(|_| self.put_u8(255));
            self.put_u8((overflow % 255) as u8);
        }
    }

    #[inline(always)]
    fn put_u8(&mut self, byte: u8) {
        self.bytes[self.len] = byte;
        self.len += 1;
    }
}

/// Returns the bytes written.
#[inline]
pub fn decompress(stored: &[u8], dictionary: &[u8], out: &mut [u8]) -> Option<usize> {
    lz4_flex::block::decompress_into_with_dict(stored, out, dictionary).ok()
}
