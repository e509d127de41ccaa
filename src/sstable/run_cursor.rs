//! Reading a run, tables that are sorted and do not overlap, in key order.

use std::sync::Arc;

use super::cursor::TableCursor;
use super::index::Partition;
use super::layout::Layout;
use super::prefixes::PrefixProbe;
use super::seek_index::Page;
use super::table::Table;
use crate::cache::Caching;
use crate::entry::{
    Cursor, Direction, RangeDelete, Reach, SeekStep, Seq, Stamp, StoredKey, common_prefix_len,
    is_below,
};
use crate::error::{Error, Result};
use crate::filter::frozen::Ordinal;
use crate::slice::Bytes;

/// What a short scan reads of all runs together, which a seek requests from the disk. Past the
/// first page, more bytes cost little, but another request costs as much as the first.
const SHORT_SCAN_BYTES: u64 = 8 << 10;
/// The part of that which it requests from memory. The rest can be requested in time.
const PREFETCHED_BYTES: u64 = 2 << 10;
/// How far a long scan reads ahead in all runs together. A small run that read further ahead than its
/// share would have the pages evicted before it got to them.
const LONG_SCAN_AHEAD_BYTES: u64 = 4 << 20;
/// About what the blocks of a stride take.
const STRIDE_BYTES: u64 = 1 << 10;

/// From a prefix's first key, stepping over this many costs less than a search.
const STEPS_FROM_PREFIX: usize = 8;

/// A run's part of the rows that a scan is likely to read.
#[derive(Clone, Copy, Default)]
pub struct Share(u8);

impl Share {
    const WHOLE: Self = Self(u8::MAX);

    pub fn of(part_bytes: u64, whole_bytes: u64) -> Self {
        Self((part_bytes as f64 / whole_bytes as f64 * f64::from(u8::MAX)) as u8)
    }

    #[inline]
    fn times(self, size_bytes: u64) -> u64 {
        size_bytes * u64::from(self.0) / 256
    }
}

/// How far a seek has come in the current table.
#[derive(Clone, Copy)]
enum Aim {
    /// The boundary lies outside the table, on the side that the cursor comes from.
    NearEnd,
    Page(Page),
    /// Every key before this one is below the boundary.
    From(Ordinal),
}

pub struct RunCursor<'a> {
    tables: &'a [Arc<Table>],
    direction: Direction,
    caching: Caching,
    has_range_deletes: bool,
    share: Share,
    /// Whether the seek under way asks the disk for what it will read.
    is_cold: bool,
    table_index: usize,
    aim: Aim,
    /// The prefix that a scan stays within, and what the filter of the only table says of it.
    prefix: (&'a [u8], PrefixProbe),
    is_on_key: bool,
    rows: Option<TableCursor<'a>>,
}

impl<'a> RunCursor<'a> {
    pub fn new(tables: &'a [Arc<Table>], direction: Direction, caching: Caching) -> Self {
        Self::in_merge(tables, direction, caching, Share::WHOLE, Self::finds_range_deletes(tables))
    }

    /// It visits each table.
    pub fn finds_range_deletes(tables: &[Arc<Table>]) -> bool {
        tables.iter().any(|table| table.summary().range_deletes > 0)
    }

    /// As [`Self::new`], for one of several runs.
    #[inline]
    pub fn in_merge(
        tables: &'a [Arc<Table>],
        direction: Direction,
        caching: Caching,
        share: Share,
        has_range_deletes: bool,
    ) -> Self {
        Self {
            tables,
            direction,
            caching,
            has_range_deletes,
            share,
            is_cold: false,
            table_index: 0,
            aim: Aim::NearEnd,
            prefix: (&[], PrefixProbe::Unsure),
            is_on_key: false,
            rows: None,
        }
    }

    /// For a run of one table, of which only the keys with `prefix` matter. It may miss others.
    #[inline]
    pub fn within_prefix(self, prefix: &'a [u8], probe: PrefixProbe) -> Self {
        Self { prefix: (prefix, probe), ..self }
    }

    /// The table that holds the current key, of which there must be one.
    #[inline]
    pub fn table(&self) -> &'a Table {
        self.rows().table()
    }

    /// The current key's ordinal there.
    #[inline]
    pub fn ordinal(&self) -> Ordinal {
        self.rows().ordinal()
    }

    /// An error that points at the current key.
    pub fn damage(&self, reason: &str) -> Error {
        self.rows().damage(reason)
    }

    #[inline]
    fn rows(&self) -> &TableCursor<'a> {
        self.rows.as_ref().expect("the cursor is on a key")
    }

    #[inline]
    fn rows_mut(&mut self) -> &mut TableCursor<'a> {
        self.rows.as_mut().expect("the cursor is on a key")
    }

    /// Makes sure of a cursor in `table`.
    fn open(&mut self, table: &'a Table) -> Result<&mut TableCursor<'a>> {
        if !self.rows.as_ref().is_some_and(|rows| std::ptr::eq(rows.table(), table)) {
            // The old cursor goes first, so that the new one gets its buffers.
            self.rows = None;
            self.rows = Some(TableCursor::open(table, self.caching)?);
            let ahead_bytes = self.share.times(LONG_SCAN_AHEAD_BYTES);
            self.rows_mut().read_ahead().limit_requests(ahead_bytes);
        }
        Ok(self.rows_mut())
    }

    /// Finds the table that holds the boundary or follows it, and starts a search there.
    fn aim_at(&mut self, boundary: &[u8]) -> Result<()> {
        let ends_before = |table: &Arc<Table>| !is_below(boundary, &table.summary().range.end);
        let starts_before = |table: &Arc<Table>| is_below(&table.summary().range.start, boundary);
        self.table_index = match self.direction {
            // A scan's first seek is to the near end of its range.
            Direction::Forward if !self.tables.first().is_some_and(ends_before) => 0,
            Direction::Backward if self.tables.last().is_some_and(starts_before) => {
                self.tables.len() - 1
            }
            Direction::Forward => self.tables.partition_point(ends_before),
            Direction::Backward => self.tables.partition_point(starts_before).wrapping_sub(1),
        };
        (self.aim, self.is_on_key) = (Aim::NearEnd, false);
        let Some(table) = self.tables.get(self.table_index) else { return Ok(()) };
        self.is_cold = table.file().is_cold();
        // Upkeep's own reads pass the cache by, and ask for no merge either.
        if self.caching != Caching::Never {
            table.count_seek(self.is_cold);
        }
        if starts_before(table) && !ends_before(table) && table.summary().keys > 0 {
            self.open(table)?;
            self.aim = match self.rows().layout() {
                Layout::Blocks(index) => {
                    let page = table.seek_directory()?.page_over(boundary);
                    if let Some(page) = &page {
                        page.prefetch(table, index);
                        if self.is_cold {
                            page.fetch(table);
                            table.note_cold_seek();
                        }
                    }
                    page.map_or(Aim::From(0), Aim::Page)
                }
                Layout::Format1(index) => Aim::From(index.count_below(table, boundary)?),
            };
        }
        Ok(())
    }

    fn narrow(&mut self, boundary: &[u8]) -> Result<()> {
        if let Aim::Page(page) = self.aim {
            let table = self.table();
            let stride = page.stride_over(table, boundary)?;
            self.aim = Aim::From(stride.start);
            if let Layout::Blocks(index) = self.rows().layout()
                && let Some(partition) = index.partition_of(stride.start)
            {
                if self.is_cold {
                    self.fetch_around(partition, stride.start);
                }
                let is_forward = self.direction == Direction::Forward;
                let more_bytes = if is_forward { self.share.times(PREFETCHED_BYTES) } else { 0 };
                partition.prefetch_rows(table.file(), stride, more_bytes);
            }
        }
        Ok(())
    }

    /// Asks the disk for the stride that starts at `first`, and for this run's part of a short scan.
    #[cold]
    fn fetch_around(&self, partition: &Partition, first: Ordinal) {
        let file = self.table().file();
        let Ok(group) = partition.group_extent(file, partition.block_of(first)) else { return };
        let more_bytes = STRIDE_BYTES / 2 + self.share.times(SHORT_SCAN_BYTES);
        let end = group.start.saturating_add(STRIDE_BYTES);
        file.read_ahead(match self.direction {
            Direction::Forward => group.start..end.saturating_add(more_bytes),
            Direction::Backward => group.start.saturating_sub(more_bytes)..end,
        });
    }

    fn land_at(&mut self, boundary: &[u8]) -> Result<()> {
        let Aim::From(from) = self.aim else { return self.enter_at_near_end() };
        let (direction, rows) = (self.direction, self.rows_mut());
        self.is_on_key = match (rows.seek(from, boundary)?, direction) {
            (is_found, Direction::Forward) => is_found,
            (true, Direction::Backward) => rows.previous()?.is_some(),
            (false, Direction::Backward) => return self.enter_at_near_end(),
        };
        if self.is_cold {
            let fetched_bytes = STRIDE_BYTES + self.share.times(SHORT_SCAN_BYTES);
            self.rows_mut().read_ahead().request_after(fetched_bytes);
        }
        if self.is_on_key { Ok(()) } else { self.enter_next_table() }
    }

    /// Opens the table whose filter has a prefix at `first`. That block has been requested from memory.
    fn aim_at_prefix(&mut self, first: Ordinal) -> Result<()> {
        let table = &*self.tables[0];
        let is_cold = table.file().is_cold();
        table.count_seek(is_cold);
        self.open(table)?;
        if is_cold
            && let Layout::Blocks(index) = self.rows().layout()
            && let Some(partition) = index.partition_of(first)
        {
            self.fetch_around(partition, first);
        }
        Ok(())
    }

    /// Steps from the prefix's first key to the boundary, or searches if that is far.
    fn land_in_prefix(&mut self, first: Ordinal, boundary: &[u8]) -> Result<()> {
        let (prefix, is_forward) = (self.prefix.0, self.direction == Direction::Forward);
        (self.table_index, self.is_on_key) = (0, false);
        let rows = self.rows_mut();
        rows.go_to(first)?;
        if !rows.key().starts_with(prefix) {
            // Another prefix has the same fingerprint.
            return Ok(());
        }
        for _ in 0..STEPS_FROM_PREFIX {
            if !is_below(rows.key(), boundary) {
                self.is_on_key = is_forward || rows.previous()?.is_some();
                return Ok(());
            }
            if rows.next()?.is_none() {
                self.is_on_key = !is_forward;
                return Ok(());
            }
        }
        self.prefix.1 = PrefixProbe::Unsure;
        self.seek(boundary)
    }

    fn enter_next_table(&mut self) -> Result<()> {
        let step = if self.direction == Direction::Forward { 1 } else { -1 };
        self.table_index = self.table_index.wrapping_add_signed(step);
        self.enter_at_near_end()
    }

    /// Goes to the first key from the current table on. Past the last table, the cursor ends.
    fn enter_at_near_end(&mut self) -> Result<()> {
        self.is_on_key = false;
        let step = if self.direction == Direction::Forward { 1 } else { -1 };
        while let Some(table) = self.tables.get(self.table_index) {
            if let Some(last) = table.summary().keys.checked_sub(1) {
                let ordinal = if self.direction == Direction::Forward { 0 } else { last };
                self.open(table)?.go_to(ordinal)?;
                self.is_on_key = true;
                break;
            }
            self.table_index = self.table_index.wrapping_add_signed(step);
        }
        Ok(())
    }

    #[inline(never)]
    fn advance_to_next_table(&mut self) -> Result<usize> {
        let passed = StoredKey::from(self.rows().key());
        self.enter_next_table()?;
        Ok(self.key().map_or(0, |key| common_prefix_len(&passed, key)))
    }
}

impl Cursor for RunCursor<'_> {
    #[inline(always)]
    fn key(&self) -> Option<&[u8]> {
        self.rows.as_ref().filter(|_| self.is_on_key).map(TableCursor::key)
    }

    #[inline(always)]
    fn stamp(&self) -> Stamp {
        self.rows().stamp()
    }

    #[inline(always)]
    fn value(&self) -> Result<Bytes<'_>> {
        self.rows().value()
    }

    #[inline]
    fn step_older(&mut self) -> Result<bool> {
        self.rows_mut().step_older()
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<usize> {
        let shared = match self.direction {
            Direction::Forward => self.rows_mut().next()?,
            Direction::Backward => self.rows_mut().previous()?,
        };
        match shared {
            Some(shared) => Ok(shared),
            None => self.advance_to_next_table(),
        }
    }

    fn take_seek_step(&mut self, step: SeekStep, boundary: &[u8]) -> Result<()> {
        match (self.prefix.1, step) {
            (PrefixProbe::Unsure, SeekStep::Aim) => self.aim_at(boundary),
            (PrefixProbe::Unsure, SeekStep::Narrow) => self.narrow(boundary),
            (PrefixProbe::Unsure, SeekStep::Land) => self.land_at(boundary),
            (PrefixProbe::FirstAt(first), SeekStep::Aim) => self.aim_at_prefix(first),
            (PrefixProbe::FirstAt(first), SeekStep::Land) => self.land_in_prefix(first, boundary),
            (PrefixProbe::FirstAt(_), SeekStep::Narrow) | (PrefixProbe::Rejected, _) => Ok(()),
        }
    }

    fn has_range_deletes(&self) -> bool {
        self.has_range_deletes
    }

    fn range_delete<'r>(
        &'r self,
        key: &[u8],
        at: Seq,
        reach: &mut Reach<'r>,
    ) -> Result<Option<&'r RangeDelete>> {
        let Some(table) = reach.locate(self.tables, |table| &table.summary().range, key) else {
            return Ok(None);
        };
        Ok(table.indexed_range_deletes()?.and_then(|index| index.covering_onward(key, at, reach)))
    }
}
