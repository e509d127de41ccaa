//! Serializability: a transaction commits only if nothing that it read has been written since.
//!
//! Its snapshot keeps the numbers of all later writes from being zeroed, so the database itself
//! is the record of what changed, and other writers keep no books for it.

use crate::cache::Caching;
use crate::entry::{Cursor, Direction, Layer, RangeSet, Seq};
use crate::error::Result;
use crate::read::{KeyRead, ProbeCounts, ReadSet, View};
use crate::sstable::{RunCursor, Sought, Table, Wanted};

/// Whether `view` has a write after `since` to anything that was read.
pub fn changed_since(reads: &ReadSet, since: Seq, view: &View) -> Result<bool> {
    for KeyRead { key, fingerprint } in reads.keys() {
        let sought =
            Sought { key, fingerprint: *fingerprint, at: Seq::LATEST, wanted: Wanted::Stamp };
        if view.lookup(&sought, &mut ProbeCounts::default())?.seq() > since {
            return Ok(true);
        }
    }
    let ranges = reads.scanned();
    if ranges.ranges().is_empty() {
        return Ok(false);
    }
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

fn table_changed(table: &std::sync::Arc<Table>, ranges: &RangeSet, since: Seq) -> Result<bool> {
    let mut deletes = table.range_deletes()?.iter().flat_map(Layer::deletes);
    if deletes.any(|delete| delete.seq > since && ranges.overlaps(&delete.range)) {
        return Ok(true);
    }
    let mut cursor =
        RunCursor::new(std::slice::from_ref(table), Direction::Forward, Caching::IfRoom);
    for range in ranges.ranges() {
        cursor.seek(&range.start)?;
        while cursor.key().is_some_and(|key| range.contains(key)) {
            if cursor.stamp().seq > since {
                return Ok(true);
            }
            cursor.advance()?;
        }
    }
    Ok(false)
}
