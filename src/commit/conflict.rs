//! Serializability: a transaction commits only if nothing that it read has been written since.
//!
//! Its snapshot keeps the numbers of all later writes from being zeroed, so the database itself
//! is the record of what changed, and other writers keep no books for it.

use smallvec::SmallVec;

use crate::entry::{Cursor, Direction, Entry, KeyRange, Layer, RangeSet, Seq, key_after};
use crate::error::Result;
use crate::filter::frozen::Fingerprint;
use crate::read::{ProbeCounts, View};
use crate::slice::Slice;
use crate::sstable::{RunCursor, Table};

struct KeyRead {
    key: Slice,
    fingerprint: Fingerprint,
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

    /// Whether `view` has a write after `since` to anything that was read.
    pub fn changed_since(&self, since: Seq, view: &View) -> Result<bool> {
        for KeyRead { key, fingerprint } in &self.keys {
            if view.lookup(key, *fingerprint, Seq::LATEST, &mut ProbeCounts::default())?.seq()
                > since
            {
                return Ok(true);
            }
        }
        if self.scans.is_empty() {
            return Ok(false);
        }
        let ranges: RangeSet = self.scans.iter().map(ScanRead::range).collect();
        for memtable in &view.memtables {
            let deletes = memtable.range_deletes(since, Seq::LATEST);
            if deletes.iter().any(|delete| ranges.overlaps(&delete.range))
                || memtable.writes_after(since).any(|entry| ranges.contains(entry.key()))
            {
                return Ok(true);
            }
        }
        for table in view.version.tables().filter(|table| table.newest_seq() > since) {
            if ranges.overlaps(&table.summary().range) && table_changed(table, &ranges, since)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn table_changed(table: &std::sync::Arc<Table>, ranges: &RangeSet, since: Seq) -> Result<bool> {
    let mut deletes = table.range_deletes()?.iter().flat_map(Layer::deletes);
    if deletes.any(|delete| delete.seq > since && ranges.overlaps(&delete.range)) {
        return Ok(true);
    }
    let mut cursor = RunCursor::new(std::slice::from_ref(table), Direction::Forward);
    for range in ranges.ranges() {
        cursor.seek(&range.start)?;
        while let Some(entry) = cursor.entry().filter(|entry| range.contains(entry.key())) {
            if entry.stamp().seq > since {
                return Ok(true);
            }
            cursor.advance()?;
        }
    }
    Ok(false)
}
