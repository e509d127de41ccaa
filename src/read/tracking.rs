//! What a transaction's reads need besides its snapshot: its own writes, and a record of each read.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{EmptyRanges, OwnWrites};
use crate::entry::{Direction, KeyRange, Mark, RangeSet, Seq, WriteBatch, key_after};
use crate::filter::frozen::Fingerprint;
use crate::memtable::MemtableWriter;
use crate::slice::Slice;
use crate::sync::Mutex;

const SMALLEST_MEMTABLE_BYTES: usize = 2 << 10;

/// A private memtable, and how much of the transaction's batch is in it.
struct Indexed {
    writer: MemtableWriter,
    capacity_bytes: usize,
    applied: Mark,
    empty_ranges: Arc<EmptyRanges>,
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
        indexed.take_if(|indexed| indexed.capacity_bytes < batch.footprint_bytes());
        let indexed = indexed.get_or_insert_with(|| {
            let doubled = batch.footprint_bytes().saturating_mul(2);
            let capacity_bytes =
                doubled.clamp(SMALLEST_MEMTABLE_BYTES, WriteBatch::MAX_FOOTPRINT_BYTES);
            let writer = MemtableWriter::new(base, capacity_bytes);
            let empty_ranges = Arc::new(EmptyRanges::new(base));
            Box::new(Indexed { writer, capacity_bytes, applied: Mark::default(), empty_ranges })
        });
        indexed.writer.apply(batch, std::mem::replace(&mut indexed.applied, batch.end()));
        Some(OwnWrites {
            memtable: indexed.writer.memtable().clone(),
            through: indexed.writer.last_seq(),
            empty_ranges: indexed.empty_ranges.clone(),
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
    keys: SmallVec<[KeyRead; 4]>,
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
