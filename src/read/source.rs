//! Memtables and runs of tables behind one cursor type, so that they merge without boxing.

use std::sync::Arc;

use super::tracking::Undone;
use super::{EmptyRanges, Lookup, View};
use crate::cache::Caching;
use crate::entry::{Cursor, Direction, KeyRange, RangeDelete, Reach, SeekStep, Seq, Stamp};
use crate::error::Result;
use crate::memtable::{MemCursor, Memtable};
use crate::slice::Bytes;
use crate::sstable::{RunCursor, Sought, Version};

/// Runs `$body` on whichever kind `$value` holds.
macro_rules! either {
    ($value:expr, $inner:ident => $body:expr) => {
        match $value {
            Self::Memory($inner) => $body,
            Self::Disk($inner) => $body,
        }
    };
}

/// A transaction's uncommitted writes up to one of them. They lie over the view.
#[derive(Clone)]
pub struct OwnWrites {
    pub memtable: Arc<Memtable>,
    pub through: Seq,
    pub(super) undone: Option<Arc<Undone>>,
    /// Where these writes and the view together have no row.
    pub(super) empty_ranges: Arc<EmptyRanges>,
}

impl OwnWrites {
    /// What these writes say of a key, whatever `sought.at` is. A wanted value is put in `found`.
    #[inline]
    pub(super) fn lookup(&self, sought: &Sought, found: &mut Version) -> Lookup {
        let mut at = self.through;
        loop {
            let lookup = Lookup::in_memtable(&self.memtable, &Sought { at, ..*sought }, found);
            match self.kept_before(lookup.seq()) {
                Some(kept) => at = kept,
                None => return lookup,
            }
        }
    }

    /// As [`Cursor::step_to_visible`], for a cursor over these writes.
    pub(super) fn step_to_kept(&self, cursor: &mut impl Cursor) -> Result<bool> {
        let mut at = self.through;
        while cursor.step_to_visible(at)? {
            match self.kept_before(cursor.stamp().seq) {
                Some(kept) => at = kept,
                None => return Ok(true),
            }
        }
        Ok(false)
    }

    #[inline]
    fn kept_before(&self, seq: Seq) -> Option<Seq> {
        self.undone.as_ref()?.kept_before(seq)
    }
}

/// A cursor over a memtable or a run.
#[expect(
    clippy::large_enum_variant,
    reason = "most sources are runs, and a box would cost each row"
)]
pub enum Source<'a> {
    Memory(MemCursor<'a>),
    Disk(RunCursor<'a>),
}

impl View {
    /// Cursors over everything that may hold keys of `range` for a reader at `at`, newest first.
    pub fn sources<'a>(
        &'a self,
        range: &KeyRange,
        direction: Direction,
        at: Seq,
        caching: Caching,
    ) -> impl Iterator<Item = Source<'a>> {
        let memtables = self
            .memtables
            .iter()
            .filter(move |memtable| !memtable.is_empty() && memtable.base_seq() < at);
        let runs =
            self.version.runs().iter().filter_map(move |run| run.cursor(range, direction, caching));
        (memtables.map(move |memtable| Source::Memory(MemCursor::new(memtable, direction, at))))
            .chain(runs.map(Source::Disk))
    }
}

impl Cursor for Source<'_> {
    #[inline(always)]
    fn key(&self) -> Option<&[u8]> {
        either!(self, cursor => cursor.key())
    }

    #[inline(always)]
    fn stamp(&self) -> Stamp {
        either!(self, cursor => cursor.stamp())
    }

    #[inline(always)]
    fn value(&self) -> Result<Bytes<'_>> {
        either!(self, cursor => cursor.value())
    }

    fn step_older(&mut self) -> Result<bool> {
        either!(self, cursor => cursor.step_older())
    }

    fn step_to_visible(&mut self, at: Seq) -> Result<bool> {
        either!(self, cursor => cursor.step_to_visible(at))
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<usize> {
        either!(self, cursor => cursor.advance())
    }

    fn take_seek_step(&mut self, step: SeekStep, boundary: &[u8]) -> Result<()> {
        either!(self, cursor => cursor.take_seek_step(step, boundary))
    }

    fn has_range_deletes(&self) -> bool {
        either!(self, cursor => cursor.has_range_deletes())
    }

    fn range_delete<'r>(
        &'r self,
        key: &[u8],
        at: Seq,
        reach: &mut Reach<'r>,
    ) -> Result<Option<&'r RangeDelete>> {
        either!(self, cursor => cursor.range_delete(key, at, reach))
    }
}
