//! Reading tables in key order.

use std::ops::Range;
use std::sync::Arc;

use super::footer::Part;
use super::offsets::Offsets;
use super::pages::PAGE_BYTES;
use super::record::TableEntry;
use super::seek_index::Aim;
use super::table::Table;
use crate::entry::{Cursor, Direction, Entry, RangeDelete, SeekStep, Seq, is_below};
use crate::error::Result;
use crate::filter::frozen::Ordinal;
use crate::prefetch::prefetch_bytes;

/// A scan asks the disk for what lies ahead once it has read this much, and then for more each time.
const FIRST_READ_AHEAD_BYTES: usize = 32 << 10;
const MAX_READ_AHEAD_BYTES: usize = 4 << 20;
/// How far ahead of a scan its records are brought into the processor's cache.
const PREFETCH_DISTANCE_BYTES: usize = 1024;
/// The same for a long scan, which reads a page at once.
const LONG_PREFETCH_DISTANCE_BYTES: usize = PAGE_BYTES + PREFETCH_DISTANCE_BYTES;
/// A longer record is checked as quickly by itself.
const MAX_PAGED_RECORD_BYTES: usize = PAGE_BYTES / 2;
/// How many records past its candidates a seek requests, for the scan that follows.
const RECORDS_AFTER_SEEK: Ordinal = 7;

/// A table's records, by ordinal.
#[derive(Clone, Copy)]
pub struct Records<'a> {
    table: &'a Table,
    data: &'a [u8],
    offsets: Offsets<'a>,
}

impl<'a> Records<'a> {
    #[inline(always)]
    pub(super) fn new(table: &'a Table, data: &'a [u8], offsets: Offsets<'a>) -> Self {
        Self { table, data, offsets }
    }

    /// The newest version of the key with this ordinal.
    #[inline(always)]
    pub fn entry(&self, ordinal: Ordinal) -> Result<TableEntry<'a>> {
        TableEntry::decode(self.table, ordinal, self.bytes(ordinal..ordinal.saturating_add(1))?)
    }

    /// The ordinal of the record that holds the byte at `offset`.
    pub fn ordinal_at(&self, offset: u64) -> Ordinal {
        self.offsets.ordinal_at(offset as usize)
    }

    /// Requests some records and their offsets.
    #[inline(always)]
    pub(super) fn prefetch(&self, ordinals: Range<Ordinal>) {
        self.offsets.prefetch(self.data.as_ptr(), ordinals);
    }

    /// Where a record starts, or for the ordinal after the last, where that one ends.
    #[inline(always)]
    fn edge(&self, ordinal: Ordinal) -> usize {
        self.offsets.start(ordinal).unwrap_or(self.data.len())
    }

    #[inline(always)]
    pub(super) fn bytes(&self, ordinals: Range<Ordinal>) -> Result<&'a [u8]> {
        self.between(self.edge(ordinals.start)..self.edge(ordinals.end))
    }

    #[inline(always)]
    fn between(&self, edges: Range<usize>) -> Result<&'a [u8]> {
        match self.data.get(edges) {
            Some(bytes) => Ok(bytes),
            None => Err(self.table.damage_in(Part::Offsets, "a record lies outside the table")),
        }
    }

    /// Moves `passed` on to the pages around a short record, and says whether they pass.
    #[inline(never)]
    fn check_pages(&self, record: Range<usize>, passed: &mut Range<usize>) -> Result<bool> {
        if record.len() > MAX_PAGED_RECORD_BYTES {
            return Ok(false);
        }
        Ok(self.table.pages()?.check(record, passed.clone()).map(|pages| *passed = pages).is_some())
    }

    /// The number of keys that are less than `key`. Those before the range are, and none after it.
    fn count_below(
        &self,
        key: &[u8],
        Range { mut start, mut end }: Range<Ordinal>,
    ) -> Result<Ordinal> {
        while start < end {
            let middle = start.midpoint(end);
            let is_less = is_below(self.entry(middle)?.key(), key);
            (start, end) = if is_less { (middle + 1, end) } else { (start, middle) };
        }
        Ok(start)
    }
}

/// Visits a run: tables that are sorted and do not overlap.
pub struct RunCursor<'a> {
    tables: &'a [Arc<Table>],
    direction: Direction,
    has_range_deletes: bool,
    table_index: usize,
    records: Option<Records<'a>>,
    /// The ordinals of the current table that are still to come, or during a seek, its candidates.
    upcoming: Range<Ordinal>,
    /// The near edge of the next record.
    edge: usize,
    entry: Option<TableEntry<'a>>,
    aim: Option<Aim<'a>>,
    /// The pages that were checked last, as a range of the table's bytes.
    passed: Range<usize>,
    read_ahead_bytes: usize,
    bytes_until_read_ahead: usize,
}

impl<'a> RunCursor<'a> {
    pub fn new(tables: &'a [Arc<Table>], direction: Direction) -> Self {
        let has_range_deletes = tables.iter().any(|table| table.summary().range_deletes > 0);
        Self { has_range_deletes, ..Self::without_range_deletes(tables, direction) }
    }

    /// As [`Self::new`] for tables that are known to have none, without a visit to each.
    pub fn without_range_deletes(tables: &'a [Arc<Table>], direction: Direction) -> Self {
        Self {
            tables,
            direction,
            has_range_deletes: false,
            table_index: 0,
            records: None,
            upcoming: 0..0,
            edge: 0,
            entry: None,
            aim: None,
            passed: 0..0,
            read_ahead_bytes: 0,
            bytes_until_read_ahead: 0,
        }
    }

    /// Enters a table at its near end. Past the last table, the cursor ends.
    fn enter(&mut self, table_index: usize) -> Result<()> {
        (self.table_index, self.records, self.upcoming) = (table_index, None, 0..0);
        self.passed = 0..0;
        self.read_ahead_bytes = FIRST_READ_AHEAD_BYTES;
        self.bytes_until_read_ahead = FIRST_READ_AHEAD_BYTES;
        if let Some(table) = self.tables.get(table_index) {
            (self.records, self.upcoming) = (Some(table.records()?), 0..table.summary().keys);
        }
        Ok(())
    }

    /// Enters the table that holds the boundary or follows it, and starts a search there.
    fn aim_at(&mut self, boundary: &[u8]) -> Result<()> {
        let ends_before = |table: &Arc<Table>| !is_below(boundary, &table.summary().range.end);
        let starts_before = |table: &Arc<Table>| is_below(&table.summary().range.start, boundary);
        self.enter(match self.direction {
            Direction::Forward => self.tables.partition_point(ends_before),
            Direction::Backward => self.tables.partition_point(starts_before).wrapping_sub(1),
        })?;
        self.aim = None;
        match self.tables.get(self.table_index) {
            Some(table) if ends_before(table) => self.upcoming.start = self.upcoming.end,
            Some(table) if starts_before(table) => {
                self.aim = Some(table.seek_index()?.aim(boundary))
            }
            _ => self.upcoming = 0..0,
        }
        Ok(())
    }

    fn narrow(&mut self) {
        if let Some(aim) = self.aim {
            self.upcoming = aim.narrow();
        }
        if let Some(records) = &self.records {
            records.table.seeks.count();
            records.prefetch(self.upcoming.start..self.upcoming.end + RECORDS_AFTER_SEEK);
        }
    }

    fn land_at(&mut self, boundary: &[u8]) -> Result<()> {
        if let Some(records) = self.records {
            let below = records.count_below(boundary, self.upcoming.clone())?;
            self.upcoming = match self.direction {
                Direction::Forward => below..records.table.summary().keys,
                Direction::Backward => 0..below,
            };
        }
        self.advance_to_next_table()
    }

    #[inline(never)]
    fn advance_to_next_table(&mut self) -> Result<()> {
        self.entry = None;
        while self.records.is_some() && self.upcoming.is_empty() {
            let step = if self.direction == Direction::Forward { 1 } else { -1 };
            self.enter(self.table_index.wrapping_add_signed(step))?;
        }
        let Some(records) = self.records else { return Ok(()) };
        let Range { start, end } = self.upcoming;
        self.edge = records.edge(if self.direction == Direction::Forward { start } else { end });
        self.advance()
    }

    /// Asks the disk for a little more than the scan will read before it asks again.
    #[inline(never)]
    fn read_ahead(&mut self, records: Records<'a>) -> Result<()> {
        self.read_ahead_bytes = (2 * self.read_ahead_bytes).min(MAX_READ_AHEAD_BYTES);
        self.bytes_until_read_ahead = self.read_ahead_bytes * 3 / 4;
        if !self.upcoming.is_empty() {
            let upcoming = records.bytes(self.upcoming.clone())?;
            let len = self.read_ahead_bytes.min(upcoming.len());
            records.table.read_ahead(match self.direction {
                Direction::Forward => &upcoming[..len],
                Direction::Backward => &upcoming[upcoming.len() - len..],
            });
        }
        Ok(())
    }
}

impl<'a> Cursor<'a> for RunCursor<'a> {
    type Entry = TableEntry<'a>;

    #[inline(always)]
    fn entry(&self) -> Option<TableEntry<'a>> {
        self.entry
    }

    fn take_seek_step(&mut self, step: SeekStep, boundary: &[u8]) -> Result<()> {
        match step {
            SeekStep::Aim => self.aim_at(boundary)?,
            SeekStep::Narrow => self.narrow(),
            SeekStep::Land => self.land_at(boundary)?,
        }
        Ok(())
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<()> {
        let Some(records) = self.records.as_ref().filter(|_| !self.upcoming.is_empty()) else {
            return self.advance_to_next_table();
        };
        let (near, is_long) = (self.edge, self.read_ahead_bytes > FIRST_READ_AHEAD_BYTES);
        let distance = if is_long { LONG_PREFETCH_DISTANCE_BYTES } else { PREFETCH_DISTANCE_BYTES };
        let (ordinal, edges, ahead) = match self.direction {
            Direction::Forward => {
                self.upcoming.start += 1;
                self.edge = records.edge(self.upcoming.start);
                (self.upcoming.start - 1, near..self.edge, distance)
            }
            Direction::Backward => {
                self.upcoming.end -= 1;
                self.edge = records.edge(self.upcoming.end);
                (self.upcoming.end, self.edge..near, distance.wrapping_neg())
            }
        };
        let bytes = records.between(edges.clone())?;
        prefetch_bytes(bytes.as_ptr().wrapping_add(ahead), 128);
        let pages_passed = is_long
            && (self.passed.start <= edges.start && edges.end <= self.passed.end
                || records.check_pages(edges, &mut self.passed)?);
        self.entry =
            Some(TableEntry::decode_in_pages(records.table, ordinal, bytes, pages_passed)?);
        // A long value is read ahead when it is asked for, so it counts as little here.
        match self.bytes_until_read_ahead.checked_sub(bytes.len().min(FIRST_READ_AHEAD_BYTES / 2)) {
            Some(left) => self.bytes_until_read_ahead = left,
            None => self.read_ahead(*records)?,
        }
        Ok(())
    }

    fn has_range_deletes(&self) -> bool {
        self.has_range_deletes
    }

    fn range_delete(&self, key: &[u8], at: Seq) -> Result<Option<RangeDelete>> {
        let index = self.tables.partition_point(|table| *table.summary().range.end <= *key);
        self.tables.get(index).map_or(Ok(None), |table| Ok(table.range_delete(key, at)?.cloned()))
    }
}
