//! Reading a memtable: its entries, and a cursor over them in key order.

use std::sync::Arc;

use super::Memtable;
use super::arena::Node;
use super::order::Place;
use super::range_deletes::RangeDeletes;
use crate::entry::{Cursor, Direction, Entry, RangeDelete, SeekStep, Seq, Stamp};
use crate::error::Result;
use crate::filter::frozen::Fingerprint;
use crate::prefetch::prefetch_bytes;
use crate::slice::{Bytes, Memory};

/// How far ahead of a long scan its memory is requested, in keys.
const SCOUT_DISTANCE: usize = 12;

/// One version of a key in a memtable.
#[derive(Clone, Copy)]
pub struct MemEntry<'a> {
    pub(super) memtable: &'a Memtable,
    pub(super) node: Node<'a>,
}

impl MemEntry<'_> {
    /// The fingerprint that was computed when the key was written.
    #[inline]
    pub fn fingerprint(&self) -> Fingerprint {
        self.memtable.index.fingerprint(self.node.header.slot)
    }
}

impl<'a> Entry<'a> for MemEntry<'a> {
    #[inline]
    fn key(&self) -> &'a [u8] {
        self.node.key
    }

    #[inline]
    fn stamp(&self) -> Stamp {
        let header = self.node.header;
        Stamp {
            seq: self.memtable.base.plus(header.seq_offset as usize),
            expires_at: header.expires_at,
        }
    }

    #[inline]
    fn value(&self) -> Result<Bytes<'a>> {
        Ok(Bytes::Borrowed { bytes: self.node.value, within: self.node.chunk })
    }

    #[inline]
    fn memory(&self) -> &'a Memory {
        self.node.chunk
    }

    #[inline]
    fn older(&self) -> Result<Option<Self>> {
        Ok(self.node.header.older.map(|address| self.memtable.entry(address)))
    }
}

/// Visits the keys that a reader at one sequence number can see, at the version that it sees.
pub struct MemCursor<'a> {
    memtable: &'a Memtable,
    direction: Direction,
    at: Seq,
    range_deletes: Option<Arc<RangeDeletes>>,
    place: Option<Place<'a>>,
    entry: Option<MemEntry<'a>>,
    /// Runs ahead to prefetch.
    scout: Option<Place<'a>>,
    steps_since_seek: usize,
}

impl<'a> MemCursor<'a> {
    pub fn new(memtable: &'a Memtable, direction: Direction, at: Seq) -> Self {
        memtable.order_through(at);
        Self {
            memtable,
            direction,
            at,
            range_deletes: memtable.has_range_deletes().then(|| memtable.range_deletes.load_full()),
            place: None,
            entry: None,
            scout: None,
            steps_since_seek: 0,
        }
    }

    /// Stands on the first visible key from `place` on.
    #[inline]
    fn settle(&mut self, mut place: Option<Place<'a>>) -> Result<()> {
        self.entry = None;
        while let Some(here) = &place {
            let newest = self.memtable.entry(self.memtable.index.newest(here.key().slot));
            self.entry = newest.visible_at(self.at)?;
            if self.entry.is_some() {
                break;
            }
            place = here.step(self.direction);
        }
        self.place = place;
        Ok(())
    }

    /// Keeps the scout a few keys ahead, and further as the scan goes on. Each backward step is a
    /// whole search, so only a forward cursor has one.
    #[inline]
    fn scout_ahead(&mut self) {
        self.steps_since_seek += 1;
        for _ in 0..if self.steps_since_seek <= SCOUT_DISTANCE { 2 } else { 1 } {
            self.scout = self.scout.as_ref().and_then(|scout| scout.step(Direction::Forward));
            self.prefetch(self.scout.as_ref());
        }
    }

    #[inline]
    fn prefetch(&self, place: Option<&Place>) {
        if let Some(key) = place.map(Place::key) {
            self.memtable.index.prefetch_slot(key.slot);
            // The key lies in its first version, just past the header. That is usually its newest too.
            prefetch_bytes(key.bytes().as_ptr().wrapping_sub(32), 192);
        }
    }
}

impl<'a> Cursor<'a> for MemCursor<'a> {
    type Entry = MemEntry<'a>;

    #[inline]
    fn entry(&self) -> Option<MemEntry<'a>> {
        self.entry
    }

    fn take_seek_step(&mut self, step: SeekStep, boundary: &[u8]) -> Result<()> {
        match step {
            SeekStep::Aim => {
                self.place = self.memtable.order.seek(boundary, self.direction);
                self.scout = self.place.clone().filter(|_| self.direction == Direction::Forward);
                self.steps_since_seek = 0;
                self.prefetch(self.place.as_ref());
            }
            SeekStep::Narrow => self.scout_ahead(),
            SeekStep::Land => {
                let place = self.place.take();
                self.settle(place)?;
            }
        }
        Ok(())
    }

    fn advance(&mut self) -> Result<()> {
        self.scout_ahead();
        self.settle(self.place.as_ref().and_then(|place| place.step(self.direction)))
    }

    fn has_range_deletes(&self) -> bool {
        self.range_deletes.is_some()
    }

    fn range_delete(&self, key: &[u8], at: Seq) -> Result<Option<RangeDelete>> {
        let deletes = self.range_deletes.as_ref();
        Ok(deletes.and_then(|deletes| deletes.covering(key, at.min(self.at))).cloned())
    }
}
