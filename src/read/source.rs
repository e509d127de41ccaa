//! Memtables and runs of tables behind one cursor type, so that they merge without boxing.

use std::sync::Arc;

use super::View;
use crate::entry::{Cursor, Direction, Entry, KeyRange, RangeDelete, SeekStep, Seq, Stamp};
use crate::error::Result;
use crate::memtable::{MemCursor, MemEntry, Memtable};
use crate::slice::{Bytes, Memory};
use crate::sstable::{RunCursor, TableEntry};

/// Runs `$body` on whichever kind `$value` holds.
macro_rules! either {
    ($value:expr, $inner:ident => $body:expr) => {
        match $value {
            Self::Memory($inner) => $body,
            Self::Disk($inner) => $body,
        }
    };
}

/// A version from any source.
#[derive(Clone, Copy)]
pub enum AnyEntry<'a> {
    Memory(MemEntry<'a>),
    Disk(TableEntry<'a>),
}

impl<'a> Entry<'a> for AnyEntry<'a> {
    #[inline(always)]
    fn key(&self) -> &'a [u8] {
        either!(self, entry => entry.key())
    }

    #[inline(always)]
    fn stamp(&self) -> Stamp {
        either!(self, entry => entry.stamp())
    }

    #[inline(always)]
    fn value(&self) -> Result<Bytes<'a>> {
        either!(self, entry => entry.value())
    }

    #[inline(always)]
    fn memory(&self) -> &'a Memory {
        either!(self, entry => entry.memory())
    }

    #[inline]
    fn older(&self) -> Result<Option<Self>> {
        Ok(match self {
            Self::Memory(entry) => entry.older()?.map(Self::Memory),
            Self::Disk(entry) => entry.older()?.map(Self::Disk),
        })
    }
}

/// A transaction's uncommitted writes up to one of them. They lie over the view.
#[derive(Clone)]
pub struct OwnWrites {
    pub memtable: Arc<Memtable>,
    pub through: Seq,
}

/// A cursor over a memtable or a run.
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
    ) -> impl Iterator<Item = Source<'a>> {
        let memtables = self.memtables.iter().filter(|memtable| !memtable.is_empty());
        let runs = self.version.runs().iter().filter_map(move |run| run.cursor(range, direction));
        (memtables.map(move |memtable| Source::Memory(MemCursor::new(memtable, direction, at))))
            .chain(runs.map(Source::Disk))
    }
}

impl<'a> Cursor<'a> for Source<'a> {
    type Entry = AnyEntry<'a>;

    #[inline(always)]
    fn entry(&self) -> Option<AnyEntry<'a>> {
        match self {
            Self::Memory(cursor) => cursor.entry().map(AnyEntry::Memory),
            Self::Disk(cursor) => cursor.entry().map(AnyEntry::Disk),
        }
    }

    fn take_seek_step(&mut self, step: SeekStep, boundary: &[u8]) -> Result<()> {
        either!(self, cursor => cursor.take_seek_step(step, boundary))
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<()> {
        either!(self, cursor => cursor.advance())
    }

    fn has_range_deletes(&self) -> bool {
        either!(self, cursor => cursor.has_range_deletes())
    }

    fn range_delete(&self, key: &[u8], at: Seq) -> Result<Option<RangeDelete>> {
        either!(self, cursor => cursor.range_delete(key, at))
    }
}
