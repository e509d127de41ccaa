//! Reading tables in key order.

use std::ops::Range;
use std::sync::Arc;

use super::footer::Part;
use super::offsets::Offsets;
use super::record::TableEntry;
use super::table::Table;
use crate::entry::{Cursor, Direction, Entry, RangeDelete, Seq};
use crate::error::Result;
use crate::filter::frozen::Ordinal;
use crate::prefetch::prefetch_bytes;

/// A scan asks the disk for what lies ahead once it has read this much, and then for more each time.
const FIRST_READ_AHEAD_BYTES: usize = 32 << 10;
const MAX_READ_AHEAD_BYTES: usize = 4 << 20;
/// How far ahead of a scan its records are brought into the processor's cache.
const PREFETCH_DISTANCE_BYTES: usize = 1024;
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
    fn bytes(&self, ordinals: Range<Ordinal>) -> Result<&'a [u8]> {
        self.between(self.edge(ordinals.start)..self.edge(ordinals.end))
    }

    #[inline(always)]
    fn between(&self, edges: Range<usize>) -> Result<&'a [u8]> {
        match self.data.get(edges) {
            Some(bytes) => Ok(bytes),
            None => Err(self.table.damage_in(Part::Offsets, "a record lies outside the table")),
        }
    }

    /// The records below the result are less than `key`, and those from its end on are not.
    fn narrow(&self, key: &[u8]) -> Result<Range<Ordinal>> {
        let summary = self.table.summary();
        Ok(if *key <= *summary.range.start {
            0..0
        } else if *key >= *summary.range.end {
            summary.keys..summary.keys
        } else {
            self.table.seek_index()?.narrow(key)
        })
    }

    /// The number of keys that are less than `key`, given what [`Self::narrow`] said.
    fn count_below(
        &self,
        key: &[u8],
        Range { mut start, mut end }: Range<Ordinal>,
    ) -> Result<Ordinal> {
        while start < end {
            let middle = start.midpoint(end);
            let is_less = self.entry(middle)?.key() < key;
            (start, end) = if is_less { (middle + 1, end) } else { (start, middle) };
        }
        Ok(start)
    }
}

/// Visits a run: tables that are sorted and do not overlap.
pub struct RunCursor<'a> {
    tables: &'a [Arc<Table>],
    direction: Direction,
    table_index: usize,
    records: Option<Records<'a>>,
    /// The ordinals of the current table that are still to come.
    upcoming: Range<Ordinal>,
    /// The near edge of the next record.
    edge: usize,
    entry: Option<TableEntry<'a>>,
    read_ahead_bytes: usize,
    bytes_until_read_ahead: usize,
}

impl<'a> RunCursor<'a> {
    pub fn new(tables: &'a [Arc<Table>], direction: Direction) -> Self {
        Self {
            tables,
            direction,
            table_index: 0,
            records: None,
            upcoming: 0..0,
            edge: 0,
            entry: None,
            read_ahead_bytes: 0,
            bytes_until_read_ahead: 0,
        }
    }

    /// Enters a table at its near end. Past the last table, the cursor ends.
    fn enter(&mut self, table_index: usize) -> Result<()> {
        (self.table_index, self.records, self.upcoming) = (table_index, None, 0..0);
        self.read_ahead_bytes = FIRST_READ_AHEAD_BYTES;
        self.bytes_until_read_ahead = FIRST_READ_AHEAD_BYTES;
        if let Some(table) = self.tables.get(table_index) {
            (self.records, self.upcoming) = (Some(table.records()?), 0..table.summary().keys);
        }
        Ok(())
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

    fn start_seek(&mut self, boundary: &[u8]) -> Result<()> {
        let table_index = match self.direction {
            Direction::Forward => {
                self.tables.partition_point(|table| *table.summary().range.end <= *boundary)
            }
            Direction::Backward => self
                .tables
                .partition_point(|table| *table.summary().range.start < *boundary)
                .wrapping_sub(1),
        };
        self.enter(table_index)?;
        if let Some(records) = self.records {
            // Until the seek is finished, this holds the candidates.
            self.upcoming = records.narrow(boundary)?;
            records.prefetch(self.upcoming.start..self.upcoming.end + RECORDS_AFTER_SEEK);
        }
        Ok(())
    }

    fn finish_seek(&mut self, boundary: &[u8]) -> Result<()> {
        if let Some(records) = self.records {
            let below = records.count_below(boundary, self.upcoming.clone())?;
            self.upcoming = match self.direction {
                Direction::Forward => below..records.table.summary().keys,
                Direction::Backward => 0..below,
            };
        }
        self.advance_to_next_table()
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<()> {
        let Some(records) = self.records.as_ref().filter(|_| !self.upcoming.is_empty()) else {
            return self.advance_to_next_table();
        };
        let near = self.edge;
        let (ordinal, edges, ahead) = match self.direction {
            Direction::Forward => {
                self.upcoming.start += 1;
                self.edge = records.edge(self.upcoming.start);
                (self.upcoming.start - 1, near..self.edge, PREFETCH_DISTANCE_BYTES)
            }
            Direction::Backward => {
                self.upcoming.end -= 1;
                self.edge = records.edge(self.upcoming.end);
                (self.upcoming.end, self.edge..near, PREFETCH_DISTANCE_BYTES.wrapping_neg())
            }
        };
        let bytes = records.between(edges)?;
        prefetch_bytes(bytes.as_ptr().wrapping_add(ahead), 128);
        self.entry = Some(TableEntry::decode(records.table, ordinal, bytes)?);
        // A long value is read ahead when it is asked for, so it counts as little here.
        match self.bytes_until_read_ahead.checked_sub(bytes.len().min(FIRST_READ_AHEAD_BYTES / 2)) {
            Some(left) => self.bytes_until_read_ahead = left,
            None => self.read_ahead(*records)?,
        }
        Ok(())
    }

    fn has_range_deletes(&self) -> bool {
        self.tables.iter().any(|table| table.summary().range_deletes > 0)
    }

    fn range_delete(&self, key: &[u8], at: Seq) -> Result<Option<RangeDelete>> {
        let index = self.tables.partition_point(|table| *table.summary().range.end <= *key);
        self.tables.get(index).map_or(Ok(None), |table| Ok(table.range_delete(key, at)?.cloned()))
    }
}
