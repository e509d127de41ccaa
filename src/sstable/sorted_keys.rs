//! A sorted list of keys on the heap, searched by eight bytes of each before the keys themselves.

use std::ops::Range;

use crate::entry::{KeyRange, common_prefix_len, word_at};
use crate::prefetch::prefetch_bytes;

/// The heads of this many keys fill two cache lines.
const GROUP_KEYS: usize = 16;

/// Keys within one table's range.
pub struct SortedKeys {
    /// What every key in that range begins with, and so none stores.
    shared_len: usize,
    heads: Vec<u64>,
    /// The last head of each whole group. These are few enough to stay in the cache.
    group_heads: Vec<u64>,
    ends: Vec<usize>,
    suffixes: Vec<u8>,
}

impl SortedKeys {
    pub fn new(range: &KeyRange) -> Self {
        let shared_len = common_prefix_len(&range.start, &range.end);
        let (heads, group_heads) = (Vec::new(), Vec::new());
        Self { shared_len, heads, group_heads, ends: vec![0], suffixes: Vec::new() }
    }

    pub fn push(&mut self, key: &[u8]) {
        self.heads.push(word_at(key, self.shared_len));
        if self.heads.len().is_multiple_of(GROUP_KEYS) {
            self.group_heads.extend(self.heads.last());
        }
        self.suffixes.extend(key.get(self.shared_len..).unwrap_or_default());
        self.ends.push(self.suffixes.len());
    }

    pub fn shrink_to_fit(&mut self) {
        self.heads.shrink_to_fit();
        self.group_heads.shrink_to_fit();
        self.ends.shrink_to_fit();
        self.suffixes.shrink_to_fit();
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&self.heads[..])
            + size_of_val(&self.group_heads[..])
            + size_of_val(&self.ends[..])
            + self.suffixes.len()
    }

    /// How many of the keys are at or below `key`, which must lie in the table's range.
    #[inline]
    pub fn count_up_to(&self, key: &[u8]) -> usize {
        self.count_up_to_among(key, 0..self.heads.len())
    }

    /// The group that holds the first key whose head is not below that of `key`. It is requested.
    #[inline]
    pub fn narrow(&self, key: &[u8]) -> Range<usize> {
        let head = word_at(key, self.shared_len);
        let start = GROUP_KEYS * self.group_heads.partition_point(|&other| other < head);
        prefetch_bytes(self.heads.as_ptr().wrapping_add(start).cast(), 8 * GROUP_KEYS - 1);
        start..self.heads.len().min(start + GROUP_KEYS)
    }

    /// As [`Self::count_up_to`], after [`Self::narrow`].
    #[inline]
    pub fn count_up_to_among(&self, key: &[u8], near: Range<usize>) -> usize {
        let head = word_at(key, self.shared_len);
        let below = near.start + self.heads[near].partition_point(|&other| other < head);
        if self.heads.get(below) != Some(&head) {
            return below;
        }
        let ties = self.heads[below..].partition_point(|&other| other == head);
        self.search_ties(key.get(self.shared_len..).unwrap_or_default(), below..below + ties)
    }

    /// The keys between the two ends share with `suffix` at least what both ends do.
    fn search_ties(&self, suffix: &[u8], Range { mut start, mut end }: Range<usize>) -> usize {
        let (mut shared_below, mut shared_above) = (0, 0);
        while start < end {
            let middle = start.midpoint(end);
            let other = &self.suffixes[self.ends[middle]..self.ends[middle + 1]];
            let known = usize::min(shared_below, shared_above).min(other.len());
            let shared = known + common_prefix_len(&other[known..], &suffix[known..]);
            if other.get(shared) <= suffix.get(shared) {
                (start, shared_below) = (middle + 1, shared);
            } else {
                (end, shared_above) = (middle, shared);
            }
        }
        start
    }
}
