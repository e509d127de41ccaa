//! A bounded set of empty ranges, each with the moment from which it holds.
//!
//! # Invariants
//! - Entries do not overlap.
//! - An entry's earlier extents lie within its range, so whatever cuts the one cuts the others.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use crate::entry::{KeyRange, Moment, common_prefix_len, key_after};
use crate::slice::Slice;

/// Bounds the memory of a map, whose keys may be long.
const MAX_BYTES: usize = 1 << 20;
const EXTENT_OVERHEAD_BYTES: usize = 200;
/// However many keys were written into a range, it falls into about this many pieces at most.
const MAX_CUTS: usize = 64;

/// Keys that no reader sees from some moment on.
#[derive(Clone)]
struct Extent {
    range: KeyRange,
    since: Moment,
}

impl Extent {
    fn serves(&self, key: &[u8], reader: Moment) -> bool {
        // Rows that had expired are back for a reader with an earlier time.
        self.since.seq <= reader.seq && self.since.now <= reader.now && self.range.contains(key)
    }

    fn within(&self, bounds: &KeyRange) -> Self {
        let start = (&self.range.start).max(&bounds.start).clone();
        let end = (&self.range.end).min(&bounds.end).clone();
        Self { range: KeyRange { start, end }, since: self.since }
    }
}

struct Entry {
    extent: Extent,
    /// What it was before it grew, for readers that began before then, as a queue's other workers
    /// do. Place `n` is renewed half as often as the one before, so every age has one near it.
    earlier: Vec<Extent>,
    growths: usize,
    /// The map's count of uses when this was last used.
    last_use: u64,
}

impl Entry {
    fn new(extent: Extent, last_use: u64) -> Self {
        Self { extent, earlier: Vec::new(), growths: 0, last_use }
    }

    fn grown_to(mut self, extent: Extent, last_use: u64) -> Self {
        let before = std::mem::replace(&mut self.extent, extent);
        (self.growths, self.last_use) = (self.growths + 1, last_use);
        match self.earlier.get_mut(self.growths.trailing_zeros() as usize) {
            Some(place) => *place = before,
            None => self.earlier.push(before),
        }
        self
    }

    fn within(&self, bounds: &KeyRange) -> Self {
        let mut part = Self::new(self.extent.within(bounds), self.last_use);
        if self.earlier.iter().any(|extent| extent.range.overlaps(bounds)) {
            part.earlier = self.earlier.iter().map(|extent| extent.within(bounds)).collect();
            part.growths = self.growths;
        }
        part
    }

    fn size_bytes(&self) -> usize {
        let size_bytes = |Extent { range, .. }: &Extent| {
            range.start.len() + range.end.len() + EXTENT_OVERHEAD_BYTES
        };
        std::iter::once(&self.extent).chain(&self.earlier).map(size_bytes).sum()
    }
}

/// A few stretches of keys, each from its lowest to its highest, that hold all the keys added.
#[derive(Default)]
struct Cuts<'k>(Vec<[&'k [u8]; 2]>);

impl<'k> Cuts<'k> {
    fn add(&mut self, key: &'k [u8]) {
        if self.0.len() == MAX_CUTS {
            self.join_closest();
        }
        self.0.push([key, key]);
    }

    /// Joins at least half of the stretches to a neighbour: those that share the longest prefixes.
    fn join_closest(&mut self) {
        self.0.sort_unstable();
        let closeness = |[_, below]: [&[u8]; 2], [above, _]: [&[u8]; 2]| {
            if below >= above { usize::MAX } else { common_prefix_len(below, above) }
        };
        let mut all = Vec::from_iter(self.0.windows(2).map(|pair| closeness(pair[0], pair[1])));
        let median = *all.select_nth_unstable(MAX_CUTS / 2).1;
        self.0.dedup_by(|next, kept| {
            let joins = closeness(*kept, *next) >= median;
            if joins {
                kept[1] = kept[1].max(next[1]);
            }
            joins
        });
    }
}

#[derive(Default)]
pub struct RangeMap {
    by_start: BTreeMap<Slice, Entry>,
    size_bytes: usize,
    uses: u64,
}

impl RangeMap {
    pub fn is_empty(&self) -> bool {
        self.by_start.is_empty()
    }

    /// A range around `key` that holds for `reader`.
    pub fn around(&mut self, key: &[u8], reader: Moment) -> Option<KeyRange> {
        let (_, entry) =
            self.by_start.range_mut::<[u8], _>((Unbounded, Included(key))).next_back()?;
        let serves = |extent: &&Extent| extent.serves(key, reader);
        let earlier = || entry.earlier.iter().filter(serves).max_by_key(|extent| extent.since);
        let range = Some(&entry.extent).filter(serves).or_else(earlier)?.range.clone();
        self.uses += 1;
        entry.last_use = self.uses;
        Some(range)
    }

    /// Adds a range in place of whatever it overlaps.
    pub fn insert(&mut self, range: KeyRange, since: Moment) {
        self.uses += 1;
        let entry = match (self.take(&range), Extent { range, since }) {
            (Some(smaller), extent) => smaller.grown_to(extent, self.uses),
            (None, extent) => Entry::new(extent, self.uses),
        };
        self.put(entry);
        self.keep_within_limit();
    }

    pub fn cut(&mut self, range: &KeyRange) {
        self.take(range);
        self.keep_within_limit();
    }

    /// Cuts out `keys`, and where there are many, what lies between close ones. Says whether any
    /// was in a range.
    pub fn cut_keys<'k>(&mut self, keys: impl Iterator<Item = &'k [u8]>) -> bool {
        let mut by_range = BTreeMap::<&[u8], Cuts>::new();
        for key in keys {
            let below = self.by_start.range::<[u8], _>((Unbounded, Included(key))).next_back();
            if let Some((start, _)) = below.filter(|(_, entry)| *key < *entry.extent.range.end) {
                by_range.entry(start).or_default().add(key);
            }
        }
        let cuts = Vec::from_iter(by_range.into_values().flat_map(|cuts| cuts.0));
        for &[lowest, highest] in &cuts {
            self.cut(&KeyRange { start: lowest.into(), end: key_after(highest) });
        }
        !cuts.is_empty()
    }

    /// Takes `range` out of every entry, and returns the lowest part that it took.
    fn take(&mut self, range: &KeyRange) -> Option<Entry> {
        let (below_end, mut lowest) = ((Unbounded, Excluded(&*range.end)), None);
        while let Some((start, entry)) = self.by_start.range::<[u8], _>(below_end).next_back()
            && entry.extent.range.end > range.start
            && let Some(entry) = self.by_start.remove(&start.clone())
        {
            self.size_bytes -= entry.size_bytes();
            let KeyRange { start, end } = entry.extent.range.clone();
            let sides = [
                KeyRange { start, end: range.start.clone() },
                KeyRange { start: range.end.clone(), end },
            ];
            let mut is_whole = true;
            for side in sides.iter().filter(|side| !side.is_empty()) {
                self.put(entry.within(side));
                is_whole = false;
            }
            lowest = Some(if is_whole { entry } else { entry.within(range) });
        }
        lowest
    }

    fn put(&mut self, entry: Entry) {
        if !entry.extent.range.is_empty() {
            self.size_bytes += entry.size_bytes();
            self.by_start.insert(entry.extent.range.start.clone(), entry);
        }
    }

    /// Forgets the earlier extents, and if that frees too little, the least recently used entries.
    fn keep_within_limit(&mut self) {
        if self.size_bytes <= MAX_BYTES {
            return;
        }
        let mut entries = Vec::from_iter(std::mem::take(&mut self.by_start).into_values());
        entries.sort_by_key(|entry| entry.last_use);
        self.size_bytes = 0;
        while self.size_bytes < MAX_BYTES / 4 * 3
            && let Some(Entry { extent, last_use, .. }) = entries.pop()
        {
            self.put(Entry::new(extent, last_use));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::{Seq, Timestamp};

    fn moment(seq: u64) -> Moment {
        Moment { seq: Seq(seq), now: Timestamp(1) }
    }

    fn keys(start: u64, end: u64) -> KeyRange {
        KeyRange { start: start.to_be_bytes()[..].into(), end: end.to_be_bytes()[..].into() }
    }

    #[test]
    fn a_reader_that_began_before_a_range_grew_jumps_all_but_the_recent_part() {
        let mut map = RangeMap::default();
        (1..=1000).for_each(|seq| map.insert(keys(0, seq), moment(seq)));
        for age in 1..200 {
            let seq = 1000 - age;
            let jumped = map.around(&keys(0, 1).start, moment(seq)).unwrap();
            assert!(keys(seq - 3 * age, seq + 1).contains(&jumped.end), "{age}: {jumped:?}");
        }
    }

    #[test]
    fn a_thousand_queues_keep_their_ranges_within_the_limit() {
        let mut map = RangeMap::default();
        for seq in 1..=100 {
            for start in (0..1000).map(|queue| queue * 1000) {
                map.insert(keys(start, start + seq), moment(seq));
                assert!(seq == 1 || map.by_start.len() == 1000);
                assert!(map.size_bytes <= MAX_BYTES);
            }
        }
    }

    #[test]
    fn a_range_that_is_in_use_outlasts_any_number_that_are_not() {
        let mut map = RangeMap::default();
        map.insert(keys(0, 10), moment(1));
        for start in (1..20_000).map(|number| number * 10) {
            map.insert(keys(start, start + 5), moment(1));
            assert!(map.size_bytes <= MAX_BYTES);
            assert!(start % 10_000 != 0 || map.around(&keys(0, 1).start, moment(1)).is_some());
        }
    }

    #[test]
    fn many_writes_in_two_places_are_all_cut_out_and_leave_the_space_between() {
        let mut map = RangeMap::default();
        map.insert(keys(0, 3 << 32), moment(1));
        let written =
            (0..20_000u64).map(|n| (((1 + n % 2) << 32) + n * 7919 % 20_000).to_be_bytes());
        let written = Vec::from_iter(written);
        assert!(map.cut_keys(written.iter().map(|key| &key[..])));
        assert!(map.by_start.len() <= MAX_CUTS + 1);
        assert!(written.iter().all(|key| map.around(key, moment(1)).is_none()));
        for between in [1u64 << 31, 3 << 31, 5 << 31] {
            assert!(map.around(&between.to_be_bytes(), moment(1)).is_some());
        }
    }
}
