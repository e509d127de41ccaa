//! What a transaction's reads need besides its snapshot: its own writes, and a record of each read.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use smallvec::SmallVec;

use super::{EmptyRanges, OwnWrites};
use crate::entry::{
    Change, Direction, KeyRange, Kind, Mark, RangeSet, Seq, WriteBatch, key_after, work,
};
use crate::filter::frozen::Fingerprint;
use crate::memtable::MemtableWriter;
use crate::slice::Slice;
use crate::sync::Mutex;

const SMALLEST_MEMTABLE_BYTES: usize = 2 << 10;

/// A private memtable, and how much of the transaction's batch is in it.
struct Indexed {
    writer: MemtableWriter,
    /// What is left of its capacity. Undone writes give none back.
    room_bytes: usize,
    applied: Mark,
    undone: Option<Arc<Undone>>,
    empty_ranges: Arc<EmptyRanges>,
}

impl Indexed {
    /// Whether `batch` has outgrown it, or reads have lost more to undone writes than a new one costs.
    fn is_spent(&self, batch: &WriteBatch) -> bool {
        self.room_bytes < batch.footprint_bytes_from(self.applied)
            || self.undone.as_ref().is_some_and(|it| it.skips.load(Relaxed) > batch.len())
    }
}

#[derive(Default)]
pub struct Tracking {
    /// Shared with the transaction's iterators, which may outlive it.
    reads: Arc<Mutex<ReadSet>>,
    /// Made only when a read follows a write.
    indexed: Mutex<Option<Box<Indexed>>>,
}

impl Tracking {
    pub fn reads(&self) -> &Arc<Mutex<ReadSet>> {
        &self.reads
    }

    /// The writes of `batch`, numbered from after `base`, in a form that reads can search.
    pub fn own_writes(&self, batch: &WriteBatch, base: Seq) -> Option<OwnWrites> {
        if batch.is_empty() {
            return None;
        }
        let mut indexed = self.indexed.lock();
        indexed.take_if(|indexed| indexed.is_spent(batch));
        let indexed = indexed.get_or_insert_with(|| {
            let doubled = batch.footprint_bytes().saturating_mul(2);
            let capacity_bytes =
                doubled.clamp(SMALLEST_MEMTABLE_BYTES, WriteBatch::MAX_FOOTPRINT_BYTES);
            let writer = MemtableWriter::new(base, capacity_bytes);
            let empty_ranges = Arc::new(EmptyRanges::new(base));
            let (applied, undone) = Default::default();
            Box::new(Indexed { writer, room_bytes: capacity_bytes, applied, undone, empty_ranges })
        });
        indexed.room_bytes -= batch.footprint_bytes_from(indexed.applied);
        indexed.writer.apply(batch, std::mem::replace(&mut indexed.applied, batch.end()));
        Some(OwnWrites {
            memtable: indexed.writer.memtable().clone(),
            through: indexed.writer.last_seq(),
            undone: indexed.undone.clone(),
            empty_ranges: indexed.empty_ranges.clone(),
        })
    }

    /// Hides the writes of `batch` from `mark` on from later reads. The caller then drops them.
    pub fn undo(&self, batch: &WriteBatch, mark: Mark) {
        let mut slot = self.indexed.lock();
        let Some(indexed) = slot.as_mut() else { return };
        let count = indexed.applied.writes_since(mark);
        if count == 0 {
            return;
        }
        let (mut hid_rows, mut removed_ranges) = (false, false);
        for (write, _) in batch.writes_from(mark).take(count) {
            hid_rows |= !matches!(write.change, Change::Set { kind: Kind::LASTING, .. });
            removed_ranges |= matches!(write.change, Change::RemoveUpTo { .. });
        }
        let last = indexed.writer.last_seq();
        let kept = Arc::make_mut(indexed.undone.get_or_insert_default()).add(count, last);
        if removed_ranges && !indexed.writer.take_back_range_deletes(kept) {
            // An iterator keeps this memtable, and the next read makes another.
            *slot = None;
            return;
        }
        indexed.applied = mark;
        // An iterator still sees the undone rows, so it must not learn from later scans.
        if hid_rows || Arc::strong_count(&indexed.empty_ranges) > 1 {
            indexed.empty_ranges = Arc::new(EmptyRanges::new(last));
        }
    }
}

/// The writes in a transaction's memtable that rollbacks have undone. It can drop no version.
#[derive(Clone, Default)]
pub struct Undone {
    /// Each holds the numbers after its start, up to and including its end. They ascend, and do not
    /// touch.
    ranges: Vec<Range<Seq>>,
    /// How often reads have had to pass one.
    skips: Arc<AtomicUsize>,
}

impl Undone {
    /// Adds the newest `count` writes that are not undone yet. `last` is the newest of all. Returns the
    /// last that is kept.
    fn add(&mut self, count: usize, last: Seq) -> Seq {
        let mut start = last.0 - count as u64;
        while let Some(range) = self.ranges.pop_if(|range| range.end.0 >= start) {
            start -= range.end.0 - range.start.0;
        }
        self.ranges.push(Seq(start)..last);
        Seq(start)
    }

    /// If the write `seq` is undone, the last write before it that is not.
    pub fn kept_before(&self, seq: Seq) -> Option<Seq> {
        let range = self.ranges.get(self.ranges.partition_point(|range| range.end < seq))?;
        (range.start < seq).then(|| {
            work::count_step();
            self.skips.fetch_add(1, Relaxed);
            range.start
        })
    }
}

/// A key that was looked up.
pub struct KeyRead {
    pub key: Slice,
    pub fingerprint: Fingerprint,
}

/// As much of a range as a scan has shown.
struct ScanRead {
    range: KeyRange,
    direction: Direction,
    /// The last row shown. `None` once the scan has reached the end.
    reached: Option<Slice>,
}

impl ScanRead {
    fn range(&self) -> KeyRange {
        let KeyRange { start, end } = self.range.clone();
        match (&self.reached, self.direction) {
            (None, _) => KeyRange { start, end },
            (Some(key), Direction::Forward) => KeyRange { start, end: key_after(key) },
            (Some(key), Direction::Backward) => KeyRange { start: key.clone(), end },
        }
    }
}

/// Names one scan of a [`ReadSet`].
#[derive(Clone, Copy)]
pub struct ScanId(usize);

/// What a transaction has read, including the absence of rows.
#[derive(Default)]
pub struct ReadSet {
    keys: SmallVec<KeyRead, 4>,
    scans: Vec<ScanRead>,
}

impl ReadSet {
    pub fn add_key(&mut self, key: &[u8], fingerprint: Fingerprint) {
        // Reading the same keys over and over must not grow the set.
        if self.keys.spilled() && self.keys.len() == self.keys.capacity() {
            self.keys.sort_by(|a, b| a.key.cmp(&b.key));
            self.keys.dedup_by(|a, b| a.key == b.key);
            self.keys.reserve(self.keys.len());
        }
        self.keys.push(KeyRead { key: key.into(), fingerprint });
    }

    /// Follow this with [`Self::set_reached`].
    pub fn add_scan(&mut self, range: KeyRange, direction: Direction) -> ScanId {
        self.scans.push(ScanRead { range, direction, reached: None });
        ScanId(self.scans.len() - 1)
    }

    /// Says that a scan has shown every row up to `key`, or every row of its range.
    pub fn set_reached(&mut self, scan: ScanId, key: Option<Slice>) {
        self.scans[scan.0].reached = key;
    }

    pub fn keys(&self) -> &[KeyRead] {
        &self.keys
    }

    /// How many keys and scans there are.
    pub fn count(&self) -> usize {
        self.keys.len() + self.scans.len()
    }

    /// All that was read, keys and scans alike.
    pub fn ranges(&self) -> RangeSet {
        let around =
            |KeyRead { key, .. }: &KeyRead| KeyRange { start: key.clone(), end: key_after(key) };
        self.keys.iter().map(around).chain(self.scans.iter().map(ScanRead::range)).collect()
    }

    /// The ranges that scans have shown.
    pub fn scanned(&self) -> RangeSet {
        self.scans.iter().map(ScanRead::range).collect()
    }
}
