//! Serializability: a transaction commits only if nothing that it read has been written since.
//!
//! Its snapshot keeps the numbers of all later writes from being zeroed, so the database itself
//! is the record of what changed, and other writers keep no books for it.
//!
//! The last check runs under the lock that orders commits, and must be quick. A longer one runs with
//! the lock released, and leaves only the writes that came meanwhile for the next.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;

use super::writes::Writes;
use super::{Ordered, Writer};
use crate::cache::Caching;
use crate::entry::{Cursor, Direction, Layer, RangeSet, Seq};
use crate::error::{Error, Result};
use crate::read::{KeyRead, ProbeCounts, ReadSet, Reader, View};
use crate::sstable::{RunCursor, Sought, Table, Wanted};

/// So many reads may be looked up, or sorted, under the lock.
const FEW_READS: usize = 256;
/// So many later writes may be compared with the reads under the lock.
const FEW_WRITES: usize = 2048;
/// If writers outpace this many checks, the next holds them off however long it takes.
const MAX_UNLOCKED_CHECKS: u32 = 16;

/// Whether it is certain that no write after `since` has changed any of `reads`.
pub fn is_unchanged(reads: &ReadSet, since: Seq, reader: &Reader) -> bool {
    let mut validation = Validation { reads, ranges: OnceCell::new(), checked: since };
    validation.check_through(since, reader).is_ok()
}

/// Orders `writes`, unless a write after `began` has changed any of `reads`.
pub fn order_unless_changed<'w>(
    writer: Result<&'w Writer>,
    writes: &Writes,
    reads: &ReadSet,
    began: Seq,
) -> Result<Option<Ordered<'w>>> {
    let mut validation = Validation { reads, ranges: OnceCell::new(), checked: began };
    let mut unlocked_checks = 0;
    loop {
        let postponed = Cell::new(None);
        let outcome = writes.order(writer.clone(), |reader, last| {
            if last == validation.checked {
                return Ok(());
            }
            let view = reader.view().pin();
            if unlocked_checks == MAX_UNLOCKED_CHECKS || validation.is_quick(last, &view) {
                return validation.check(&view);
            }
            postponed.set(Some(last));
            Err(Error::Conflict)
        });
        let Some(last) = postponed.get() else { return outcome };
        validation.check_through(last, writer.clone()?.reader())?;
        unlocked_checks += 1;
    }
}

struct Validation<'a> {
    reads: &'a ReadSet,
    /// What was read, apart from [`Self::keys`].
    ranges: OnceCell<RangeSet>,
    /// No write up to this one conflicts.
    checked: Seq,
}

impl Validation<'_> {
    /// The keys to look up one by one. Many are compared with the later writes instead, as scans are.
    fn keys(&self) -> &[KeyRead] {
        if self.reads.keys().len() <= FEW_READS { self.reads.keys() } else { &[] }
    }

    fn ranges(&self) -> &RangeSet {
        let are_keys_apart = !self.keys().is_empty();
        self.ranges
            .get_or_init(|| if are_keys_apart { self.reads.scanned() } else { self.reads.ranges() })
    }

    fn is_quick(&self, last: Seq, view: &View) -> bool {
        if self.reads.count() > FEW_READS && self.ranges.get().is_none() {
            return false;
        }
        self.ranges().ranges().is_empty()
            || last <= self.checked.plus(FEW_WRITES) && self.tables_to_check(view).next().is_none()
    }

    /// Checks with the lock released. `last` must have been applied.
    fn check_through(&mut self, last: Seq, reader: &Reader) -> Result<()> {
        let view = reader.view().hold();
        reader.check_open()?;
        self.check(&view)?;
        self.checked = last;
        Ok(())
    }

    fn check(&self, view: &View) -> Result<()> {
        if self.keys_changed(view)? || self.ranges_changed(view)? {
            return Err(Error::Conflict);
        }
        Ok(())
    }

    fn keys_changed(&self, view: &View) -> Result<bool> {
        for KeyRead { key, fingerprint } in self.keys() {
            let sought =
                Sought { key, fingerprint: *fingerprint, at: Seq::LATEST, wanted: Wanted::Stamp };
            if view.lookup(&sought, &mut ProbeCounts::default())?.seq() > self.checked {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn ranges_changed(&self, view: &View) -> Result<bool> {
        let (ranges, since) = (self.ranges(), self.checked);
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
        for table in self.tables_to_check(view) {
            if table_changed(table, ranges, since)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn tables_to_check<'v>(&self, view: &'v View) -> impl Iterator<Item = &'v Arc<Table>> {
        view.version.tables().filter(|table| {
            table.newest_seq() > self.checked && self.ranges().overlaps(&table.summary().range)
        })
    }
}

fn table_changed(table: &Arc<Table>, ranges: &RangeSet, since: Seq) -> Result<bool> {
    let mut deletes = table.range_deletes()?.iter().flat_map(Layer::deletes);
    if deletes.any(|delete| delete.seq > since && ranges.overlaps(&delete.range)) {
        return Ok(true);
    }
    let mut cursor =
        RunCursor::new(std::slice::from_ref(table), Direction::Forward, Caching::IfRoom);
    let mut ranges = ranges.ranges();
    while let [range, later @ ..] = ranges {
        cursor.seek(&range.start)?;
        while cursor.key().is_some_and(|key| range.contains(key)) {
            if cursor.stamp().seq > since {
                return Ok(true);
            }
            cursor.advance()?;
        }
        // The ranges below the table's next key need no seek.
        let Some(next) = cursor.key() else { break };
        ranges = &later[later.partition_point(|range| *range.end <= *next)..];
    }
    Ok(false)
}
