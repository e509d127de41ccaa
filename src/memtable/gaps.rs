//! Ranges that scans have found to hold only dead keys, so that later scans can jump them.
//!
//! This is what keeps a queue fast however many keys were removed from its front. Gaps belong to
//! the newest memtable, and speak for it and for everything older, which can no longer change.
//! Writers know nothing of them: a scan first cuts out the keys written since the last scan looked.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use super::Memtable;
use crate::entry::{Entry, KeyRange, Moment, Seq, key_after};
use crate::slice::Slice;

/// Bounds the memory of the gaps, whose keys may be long.
const MAX_GAP_BYTES: usize = 1 << 20;
const GAP_OVERHEAD_BYTES: usize = 160;

#[derive(Clone)]
struct Gap {
    end: Slice,
    /// Earlier readers may still see rows here.
    since: Moment,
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
        let (start, gap) = self.containing(key)?;
        let applies = gap.since.seq <= reader.seq && gap.since.now <= reader.now;
        applies.then(|| KeyRange { start: start.clone(), end: gap.end.clone() })
    }

    pub fn record(&mut self, memtable: &Memtable, range: KeyRange, since: Moment) {
        self.cut_writes(memtable, self.checked);
        self.cut(&range);
        self.insert(range.start, Gap { end: range.end, since });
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

    fn containing(&self, key: &[u8]) -> Option<(&Slice, &Gap)> {
        let last_below = self.by_start.range::<[u8], _>((Unbounded, Included(key))).next_back();
        last_below.filter(|(_, gap)| *key < *gap.end)
    }

    /// Takes `range` out of every gap.
    fn cut(&mut self, range: &KeyRange) {
        let below_end = (Unbounded, Excluded(&*range.end));
        while let Some((start, gap)) = self.by_start.range::<[u8], _>(below_end).next_back()
            && gap.end > range.start
        {
            let (start, gap) = (start.clone(), gap.clone());
            self.by_start.remove(&start);
            self.size_bytes -= size_bytes(&start, &gap);
            self.insert(start, Gap { end: range.start.clone(), since: gap.since });
            self.insert(range.end.clone(), gap);
        }
    }

    fn insert(&mut self, start: Slice, gap: Gap) {
        if start < gap.end {
            if self.size_bytes > MAX_GAP_BYTES {
                self.by_start.clear();
                self.size_bytes = 0;
            }
            self.size_bytes += size_bytes(&start, &gap);
            self.by_start.insert(start, gap);
        }
    }
}

fn size_bytes(start: &[u8], gap: &Gap) -> usize {
    start.len() + gap.end.len() + GAP_OVERHEAD_BYTES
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
    fn a_gap_does_not_speak_for_a_commit_that_went_past_the_memtable() {
        let memtable = MemtableWriter::new(Seq(7), 4096).into_memtable();
        let gap = keys(0, 100);
        memtable.record_gap(gap.clone(), moment(7));
        assert_eq!(memtable.gap_around(&gap.start, moment(7)), Some(gap.clone()));
        assert_eq!(memtable.gap_around(&gap.start, moment(8)), None);
    }
}
