//! Ranges that scans have found to hold only dead keys, so that later scans can jump them.
//!
//! This is what keeps a queue fast however many keys were removed from its front. Gaps belong to
//! the newest memtable, and speak for it and for everything older, which can no longer change.
//! Writers know nothing of them: a scan first cuts out the keys written since the last scan looked.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use super::Memtable;
use crate::entry::{KeyRange, Moment, Seq, key_after};
use crate::slice::Slice;

/// Bounds the memory of the gaps, whose keys may be long.
const MAX_GAP_BYTES: usize = 1 << 20;
const SPAN_OVERHEAD_BYTES: usize = 200;

/// Keys that no reader sees from some moment on.
#[derive(Clone)]
struct Span {
    range: KeyRange,
    since: Moment,
}

impl Span {
    fn serves(&self, key: &[u8], reader: Moment) -> bool {
        self.since.seq <= reader.seq && self.since.now <= reader.now && self.range.contains(key)
    }

    fn within(&self, bounds: &KeyRange) -> Self {
        let start = (&self.range.start).max(&bounds.start).clone();
        let end = (&self.range.end).min(&bounds.end).clone();
        Self { range: KeyRange { start, end }, since: self.since }
    }
}

struct Gap {
    span: Span,
    /// What it was before it grew, for readers that began before then, as a queue's other workers
    /// do. Place `n` is renewed half as often as the one before, so every age has one near it.
    earlier: Vec<Span>,
    growths: usize,
}

impl Gap {
    fn new(span: Span) -> Self {
        Self { span, earlier: Vec::new(), growths: 0 }
    }

    fn grown_to(mut self, span: Span) -> Self {
        let before = std::mem::replace(&mut self.span, span);
        self.growths += 1;
        match self.earlier.get_mut(self.growths.trailing_zeros() as usize) {
            Some(place) => *place = before,
            None => self.earlier.push(before),
        }
        self
    }

    fn within(&self, bounds: &KeyRange) -> Self {
        let mut part = Self::new(self.span.within(bounds));
        if self.earlier.iter().any(|span| span.range.overlaps(bounds)) {
            part.earlier = self.earlier.iter().map(|span| span.within(bounds)).collect();
            part.growths = self.growths;
        }
        part
    }

    fn spans(&self) -> impl Iterator<Item = &Span> {
        std::iter::once(&self.span).chain(&self.earlier)
    }

    fn size_bytes(&self) -> usize {
        let size_bytes = |span: &Span| span.range.start.len() + span.range.end.len();
        self.spans().map(|span| size_bytes(span) + SPAN_OVERHEAD_BYTES).sum()
    }
}

/// Gaps by their start. They do not overlap.
#[derive(Default)]
pub struct Gaps {
    by_start: BTreeMap<Slice, Gap>,
    size_bytes: usize,
    /// The writes up to here have been cut out.
    checked: Seq,
}

impl Gaps {
    pub fn around(&mut self, memtable: &Memtable, key: &[u8], reader: Moment) -> Option<KeyRange> {
        if reader.seq > self.checked {
            self.cut_writes(memtable, self.checked);
        }
        let gap = self.containing(key)?;
        let serves = |span: &&Span| span.serves(key, reader);
        let earlier = || gap.earlier.iter().filter(serves).max_by_key(|span| span.since);
        Some(&gap.span).filter(serves).or_else(earlier).map(|span| span.range.clone())
    }

    pub fn record(&mut self, memtable: &Memtable, range: KeyRange, since: Moment) {
        self.cut_writes(memtable, self.checked);
        let gap = match (self.cut(&range), Span { range, since }) {
            (Some(smaller), span) => smaller.grown_to(span),
            (None, span) => Gap::new(span),
        };
        self.insert(gap);
        self.cut_writes(memtable, since.seq);
    }

    fn cut_writes(&mut self, memtable: &Memtable, after: Seq) {
        if self.by_start.is_empty() {
            return;
        }
        self.checked = memtable.last_seq();
        for entry in memtable.writes_after(after).filter(|entry| !entry.stamp().is_delete()) {
            if self.containing(entry.key()).is_some() {
                self.cut(&KeyRange { start: entry.key().into(), end: key_after(entry.key()) });
            }
        }
    }

    fn containing(&self, key: &[u8]) -> Option<&Gap> {
        let last_below = self.by_start.range::<[u8], _>((Unbounded, Included(key))).next_back();
        last_below.map(|(_, gap)| gap).filter(|gap| *key < *gap.span.range.end)
    }

    /// Takes `range` out of every gap, and returns the lowest part that it took.
    fn cut(&mut self, range: &KeyRange) -> Option<Gap> {
        let (below_end, mut lowest) = ((Unbounded, Excluded(&*range.end)), None);
        while let Some((start, gap)) = self.by_start.range::<[u8], _>(below_end).next_back()
            && gap.span.range.end > range.start
            && let Some(gap) = self.by_start.remove(&start.clone())
        {
            self.size_bytes -= gap.size_bytes();
            let KeyRange { start, end } = gap.span.range.clone();
            let sides = [
                KeyRange { start, end: range.start.clone() },
                KeyRange { start: range.end.clone(), end },
            ];
            let mut is_whole = true;
            for side in sides.iter().filter(|side| !side.is_empty()) {
                self.insert(gap.within(side));
                is_whole = false;
            }
            lowest = Some(if is_whole { gap } else { gap.within(range) });
        }
        lowest
    }

    fn insert(&mut self, gap: Gap) {
        if !gap.span.range.is_empty() {
            if self.size_bytes > MAX_GAP_BYTES {
                self.shed();
            }
            self.size_bytes += gap.size_bytes();
            self.by_start.insert(gap.span.range.start.clone(), gap);
        }
    }

    /// Forgets the earlier extents, and the gaps themselves only if that frees too little.
    #[cold]
    fn shed(&mut self) {
        self.by_start.values_mut().for_each(|gap| *gap = Gap::new(gap.span.clone()));
        self.size_bytes = self.by_start.values().map(Gap::size_bytes).sum();
        if self.size_bytes > MAX_GAP_BYTES / 2 {
            self.by_start.clear();
            self.size_bytes = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::Timestamp;
    use crate::memtable::MemtableWriter;

    fn moment(seq: u64) -> Moment {
        Moment { seq: Seq(seq), now: Timestamp(1) }
    }

    fn keys(start: u64, end: u64) -> KeyRange {
        KeyRange { start: start.to_be_bytes()[..].into(), end: end.to_be_bytes()[..].into() }
    }

    #[test]
    #[cfg_attr(feature = "shuttle", ignore = "its lock works only inside the model checker")]
    fn a_gap_does_not_speak_for_a_commit_that_went_past_the_memtable() {
        let memtable = MemtableWriter::new(Seq(7), 4096).into_memtable();
        let gap = keys(0, 100);
        memtable.record_gap(gap.clone(), moment(7));
        assert_eq!(memtable.gap_around(&gap.start, moment(7)), Some(gap.clone()));
        assert_eq!(memtable.gap_around(&gap.start, moment(8)), None);
    }

    #[test]
    fn a_reader_that_began_before_a_gap_grew_jumps_all_but_the_recent_part() {
        let memtable = MemtableWriter::new(Seq(1000), 4096).into_memtable();
        let mut gaps = Gaps::default();
        (1..=1000).for_each(|seq| gaps.record(&memtable, keys(0, seq), moment(seq)));
        for age in 1..200 {
            let seq = 1000 - age;
            let jumped = gaps.around(&memtable, &keys(0, 1).start, moment(seq)).unwrap();
            assert!(keys(seq - 3 * age, seq + 1).contains(&jumped.end), "{age}: {jumped:?}");
        }
    }

    #[test]
    fn a_thousand_queues_keep_their_gaps_within_the_limit() {
        let memtable = MemtableWriter::new(Seq(100), 4096).into_memtable();
        let mut gaps = Gaps::default();
        for seq in 1..=100 {
            for start in (0..1000).map(|queue| queue * 1000) {
                gaps.record(&memtable, keys(start, start + seq), moment(seq));
                assert!(seq == 1 || gaps.by_start.len() == 1000);
                assert!(gaps.size_bytes < MAX_GAP_BYTES + 4096);
            }
        }
    }
}
