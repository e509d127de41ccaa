//! Stored keys and ranges of them.
//!
//! A stored key is its keyspace's id as a varint, then the user's key. No id's encoding begins
//! another's, so each keyspace is one contiguous range in byte order.

use std::ops::Bound;

use smallvec::SmallVec;

use crate::codec::{Decoder, Encode};
use crate::error::{Error, Result};
use crate::slice::Slice;

/// The longest key, in bytes.
pub const MAX_KEY_BYTES: usize = 65_535;

/// A stored key being put together, on the stack unless it is long.
pub type StoredKey = SmallVec<u8, 256>;

/// Refuses a user's key that is too long.
#[inline]
pub fn check_key(key: &[u8]) -> Result<()> {
    #[cold]
    fn too_long(len: usize) -> Error {
        Error::invalid(format!("a key of {len} bytes is past the limit of {MAX_KEY_BYTES}"))
    }
    if key.len() <= MAX_KEY_BYTES { Ok(()) } else { Err(too_long(key.len())) }
}

/// Names a keyspace in stored keys. An id is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyspaceId(pub u64);

impl KeyspaceId {
    /// The keyspace that maps the names of the others to their ids.
    pub const CATALOG: Self = Self(0);

    #[inline]
    pub fn key(self, user_key: &[u8]) -> StoredKey {
        let mut key = StoredKey::new();
        key.put_varint(self.0);
        key.put(user_key);
        key
    }

    /// The bytes that this id adds to each key.
    #[inline]
    pub fn prefix_len(self) -> usize {
        (self.0 | 1).ilog2() as usize / 7 + 1
    }

    /// The keyspace of a stored key, and the user's part of it.
    #[inline]
    pub fn split(stored_key: &[u8]) -> Option<(Self, &[u8])> {
        let mut decoder = Decoder(stored_key);
        Some((Self(decoder.varint()?), decoder.0))
    }

    #[inline]
    pub fn holds(self, stored_key: &[u8]) -> bool {
        Self::split(stored_key).is_some_and(|(id, _)| id == self)
    }

    /// The stored keys of the user's keys within the bounds.
    pub fn range(self, start: Bound<&[u8]>, end: Bound<&[u8]>) -> KeyRange {
        let start = match start {
            Bound::Included(key) => self.key(key)[..].into(),
            Bound::Excluded(key) => key_after(&self.key(key)),
            Bound::Unbounded => self.key(&[])[..].into(),
        };
        let end = match end {
            Bound::Included(key) => key_after(&self.key(key)),
            Bound::Excluded(key) => self.key(key)[..].into(),
            Bound::Unbounded => end_of_stored_prefix(self.key(&[])),
        };
        KeyRange { start, end }
    }

    /// The stored keys of the user's keys that begin with `prefix`.
    pub fn prefix_range(self, prefix: &[u8]) -> KeyRange {
        let start = self.key(prefix);
        KeyRange { start: start[..].into(), end: end_of_stored_prefix(start) }
    }
}

/// The least key that is greater than `key`.
pub fn key_after(key: &[u8]) -> Slice {
    let mut next = StoredKey::from(key);
    next.push(0);
    next[..].into()
}

/// The least key above all that begin with `prefix`, if there is one. It is made in place.
#[inline]
pub fn end_of_prefix(prefix: &mut [u8]) -> Option<&[u8]> {
    let last = prefix.iter().rposition(|&byte| byte < 0xff)?;
    prefix[last] += 1;
    Some(&prefix[..=last])
}

fn end_of_stored_prefix(mut prefix: StoredKey) -> Slice {
    end_of_prefix(&mut prefix).expect("an id ends below 0x80").into()
}

#[inline]
pub fn common_prefix_len(a: &[u8], b: &[u8]) -> usize {
    let (a_words, b_words) = (a.as_chunks::<8>().0, b.as_chunks::<8>().0);
    for (index, (a, b)) in a_words.iter().zip(b_words).enumerate() {
        let difference = u64::from_le_bytes(*a) ^ u64::from_le_bytes(*b);
        if difference != 0 {
            return 8 * index + difference.trailing_zeros() as usize / 8;
        }
    }
    let len = a.len().min(b.len());
    // The last word overlaps those that were compared already.
    match (a[..len].last_chunk(), b[..len].last_chunk()) {
        (Some(a), Some(b)) => {
            len - 8
                + (u64::from_le_bytes(*a) ^ u64::from_le_bytes(*b)).trailing_zeros() as usize / 8
        }
        _ => a.iter().zip(b).take_while(|(a, b)| a == b).count(),
    }
}

/// A key's first 16 bytes as a number. Keys with different abbreviations are ordered as those are.
#[inline]
pub fn abbreviate(key: &[u8]) -> u128 {
    u128::from(word_at(key, 0)) << 64 | u128::from(word_at(key, 8))
}

/// `a < b`, without a call.
#[inline]
pub fn is_below(a: &[u8], b: &[u8]) -> bool {
    let shared = common_prefix_len(a, b);
    a.get(shared) < b.get(shared)
}

/// The eight bytes of `key` from `at` on, padded with zeros, as a number that sorts as they do.
#[inline]
pub fn word_at(key: &[u8], at: usize) -> u64 {
    let rest = key.get(at..).unwrap_or_default();
    match (rest.first_chunk(), key.last_chunk()) {
        (Some(whole), _) => u64::from_be_bytes(*whole),
        (None, Some(last)) => u64::from_be_bytes(*last).unbounded_shl(64 - 8 * rest.len() as u32),
        (None, None) => {
            rest.iter().zip((0..8).rev()).map(|(&byte, place)| u64::from(byte) << (8 * place)).sum()
        }
    }
}

/// The shortest beginning of `key` that is above a lesser key with which it shares `shared` bytes.
pub fn separator(key: &[u8], shared: usize) -> &[u8] {
    &key[..key.len().min(shared + 1)]
}

/// The stored keys from `start` up to, but not including, `end`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyRange {
    pub start: Slice,
    pub end: Slice,
}

impl KeyRange {
    /// Every stored key of every keyspace.
    pub fn everything() -> Self {
        Self { start: Slice::from(&[][..]), end: Slice::from(&[0xff; 10][..]) }
    }

    pub fn is_empty(&self) -> bool {
        self.start >= self.end
    }

    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        *self.start <= *key && *key < *self.end
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// The least range that holds all of `ranges`.
    pub fn hull<'a>(ranges: impl Iterator<Item = &'a Self> + Clone) -> Option<Self> {
        let start = ranges.clone().map(|range| &range.start).min()?.clone();
        Some(Self { start, end: ranges.map(|range| &range.end).max()?.clone() })
    }

    pub fn encode(&self, out: &mut impl Encode) {
        out.put_bytes(&self.start);
        out.put_bytes(&self.end);
    }

    /// A range that was stored, and so is not empty.
    pub fn decode(decoder: &mut Decoder) -> Option<Self> {
        let range = Self { start: decoder.bytes()?.into(), end: decoder.bytes()?.into() };
        (!range.is_empty()).then_some(range)
    }
}

/// A set of keys, as sorted ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default)]
pub struct RangeSet(Vec<KeyRange>);

impl RangeSet {
    pub fn ranges(&self) -> &[KeyRange] {
        &self.0
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        self.first_ending_after(key).is_some_and(|range| *range.start <= *key)
    }

    pub fn overlaps(&self, other: &KeyRange) -> bool {
        self.first_ending_after(&other.start).is_some_and(|range| range.start < other.end)
    }

    pub fn covers(&self, other: &KeyRange) -> bool {
        let range = self.first_ending_after(&other.start);
        range.is_some_and(|range| range.start <= other.start && other.end <= range.end)
    }

    fn first_ending_after(&self, key: &[u8]) -> Option<&KeyRange> {
        self.0.get(self.0.partition_point(|range| *range.end <= *key))
    }
}

impl FromIterator<KeyRange> for RangeSet {
    fn from_iter<I: IntoIterator<Item = KeyRange>>(ranges: I) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        ranges.sort_by(|a, b| a.start.cmp(&b.start));
        ranges.dedup_by(|next, kept| {
            let joins = next.start <= kept.end;
            if joins && next.end > kept.end {
                kept.end = next.end.clone();
            }
            joins
        });
        Self(ranges)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_abbreviation_is_the_key_padded_or_cut_to_sixteen_bytes() {
        let bytes: Vec<u8> = (200..224).collect();
        for len in 0..bytes.len() {
            let mut padded = bytes[..len].to_vec();
            padded.resize(16, 0);
            assert_eq!(abbreviate(&bytes[..len]).to_be_bytes()[..], padded);
        }
    }

    #[test]
    fn keyspaces_do_not_overlap() {
        let ids = [0, 1, 127, 128, 255, 256, 16_383, 16_384, u64::MAX].map(KeyspaceId);
        for a in ids {
            assert_eq!(a.prefix_len(), a.key(b"").len());
            assert!(KeyRange::everything().contains(&a.key(&[0xff; 20])));
            for b in ids {
                assert_eq!(b.prefix_range(b"").contains(&a.key(&[0xff; 20])), a == b);
            }
        }
    }
}
