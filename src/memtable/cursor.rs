//! Reading a memtable: its entries, and a cursor over them in key order.

use std::sync::Arc;

use super::Memtable;
use super::arena::{KeySlot, Node};
use super::order::{OrderedKey, Place};
use super::runs::MergedKeys;
use crate::entry::{
    Cursor, Direction, RangeDelete, RangeDeleteIndex, Reach, SeekStep, Seq, Stamp,
    common_prefix_len,
};
use crate::error::Result;
use crate::filter::frozen::Fingerprint;
use crate::prefetch::prefetch_bytes;
use crate::slice::Bytes;

/// How far ahead of a long scan its memory is requested, in keys.
const PREFETCH_DISTANCE: usize = 12;
/// How much of a version is requested, at the least and at the most.
const PREFETCH_BYTES: std::ops::RangeInclusive<usize> = 192..=2048;

/// One version of a key in a memtable.
#[derive(Clone, Copy)]
pub struct MemEntry<'a> {
    /// The last write before the memtable.
    pub(super) base: Seq,
    pub(super) node: Node<'a>,
}

impl<'a> MemEntry<'a> {
    #[inline]
    pub fn key(&self) -> &'a [u8] {
        self.node.key()
    }

    #[inline]
    pub fn stamp(&self) -> Stamp {
        Stamp { seq: self.base.plus(self.node.seq_offset() as usize), kind: self.node.kind() }
    }

    #[inline(always)]
    pub fn value(&self) -> Bytes<'a> {
        self.node.value()
    }

    /// The same key's previous version.
    #[inline]
    pub fn older(&self) -> Option<Self> {
        self.node.older().map(|node| Self { node, ..*self })
    }

    /// This version or the first older one that a reader at `at` sees.
    #[inline]
    pub fn visible_at(self, at: Seq) -> Option<Self> {
        if self.stamp().seq <= at {
            return Some(self);
        }
        let seq_offset = at.0.checked_sub(self.base.0)? as u32;
        self.node.newest_through(seq_offset).map(|node| Self { node, ..self })
    }
}

/// Visits every key that a reader at one sequence number can see, and perhaps later ones.
pub struct MemCursor<'a> {
    memtable: &'a Memtable,
    direction: Direction,
    at: Seq,
    range_deletes: Option<Arc<RangeDeleteIndex>>,
    place: Option<Place<'a>>,
    /// Takes the place of `place` while some keys are not in the skiplist.
    merged: Option<Box<MergedKeys<'a>>>,
    /// Whether its seeks help to fill the skiplist for later ones.
    fills_list: bool,
    slot: KeySlot,
    entry: Option<MemEntry<'a>>,
    prefetch_bytes: usize,
    /// Runs ahead to prefetch.
    lookahead: Option<Place<'a>>,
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
            merged: None,
            fills_list: true,
            slot: KeySlot::default(),
            entry: None,
            prefetch_bytes: *PREFETCH_BYTES.start(),
            lookahead: None,
            steps_since_seek: 0,
        }
    }

    /// A forward cursor for the flush, which reads every value, and after which nobody seeks here.
    pub fn for_flush(memtable: &'a Memtable, at: Seq) -> Self {
        memtable.sort_new_keys();
        let writes = (memtable.last_seq().0 - memtable.base_seq().0).max(1);
        let mean_bytes = memtable.size_bytes() / writes as usize;
        Self {
            fills_list: false,
            prefetch_bytes: mean_bytes.clamp(*PREFETCH_BYTES.start(), *PREFETCH_BYTES.end()),
            ..Self::new(memtable, Direction::Forward, at)
        }
    }

    /// The fingerprint that was computed when the current key was written.
    #[inline]
    pub fn fingerprint(&self) -> Fingerprint {
        self.memtable.arena.fingerprint(self.slot)
    }

    #[inline]
    fn entry(&self) -> MemEntry<'a> {
        self.entry.expect("the cursor is on a key")
    }

    /// Reads the key at `place`, or else the next of `merged`.
    #[inline]
    fn read_place(&mut self) {
        let (memtable, bytes) = (self.memtable, self.prefetch_bytes);
        let slot = match &mut self.merged {
            None => self.place.as_ref().map(|place| place.key().slot),
            Some(merged) => {
                let prefetch = |key: &OrderedKey| prefetch_key(memtable, key, bytes);
                merged.next(PREFETCH_DISTANCE, prefetch).map(|key| key.slot)
            }
        };
        self.slot = slot.unwrap_or_default();
        self.entry = slot.map(|slot| memtable.entry(memtable.arena.newest(slot)));
    }

    #[cold]
    fn seek_merged(&self, boundary: &[u8]) -> Option<Box<MergedKeys<'a>>> {
        let ordering = &self.memtable.ordering;
        if self.fills_list {
            ordering.insert_some();
        }
        ordering.has_runs().then(|| Box::new(ordering.seek_merged(boundary, self.direction)))
    }

    /// Keeps a few keys ahead, and further as the scan goes on. Each backward step is a whole
    /// search, so only a forward cursor looks ahead.
    #[inline]
    fn look_ahead(&mut self) {
        self.steps_since_seek += 1;
        for _ in 0..if self.steps_since_seek <= PREFETCH_DISTANCE { 2 } else { 1 } {
            self.lookahead = self.lookahead.as_ref().and_then(|at| at.step(Direction::Forward));
            self.prefetch(self.lookahead.as_ref());
        }
    }

    #[inline]
    fn prefetch(&self, place: Option<&Place>) {
        if let Some(key) = place.map(Place::key) {
            prefetch_key(self.memtable, key, *PREFETCH_BYTES.start());
        }
    }
}

#[inline]
fn prefetch_key(memtable: &Memtable, key: &OrderedKey, bytes: usize) {
    memtable.arena.prefetch_slot(key.slot);
    // The key lies in its first version, just past the header. That is usually its newest too.
    prefetch_bytes(key.bytes().as_ptr().wrapping_sub(32), bytes);
}

impl Cursor for MemCursor<'_> {
    #[inline]
    fn key(&self) -> Option<&[u8]> {
        self.entry.map(|entry| entry.key())
    }

    #[inline]
    fn stamp(&self) -> Stamp {
        self.entry().stamp()
    }

    #[inline(always)]
    fn value(&self) -> Result<Bytes<'_>> {
        Ok(self.entry().value())
    }

    #[inline]
    fn step_older(&mut self) -> Result<bool> {
        Ok(self.entry().older().map(|older| self.entry = Some(older)).is_some())
    }

    #[inline]
    fn step_to_visible(&mut self, at: Seq) -> Result<bool> {
        Ok(self.entry().visible_at(at).map(|visible| self.entry = Some(visible)).is_some())
    }

    fn advance(&mut self) -> Result<usize> {
        let passed = self.entry().key();
        self.look_ahead();
        self.place = self.place.as_ref().and_then(|place| place.step(self.direction));
        self.read_place();
        Ok(self.key().map_or(0, |key| common_prefix_len(passed, key)))
    }

    fn take_seek_step(&mut self, step: SeekStep, boundary: &[u8]) -> Result<()> {
        match step {
            SeekStep::Aim => {
                let ordering = &self.memtable.ordering;
                self.merged = if ordering.has_runs() { self.seek_merged(boundary) } else { None };
                self.place = match self.merged {
                    Some(_) => None,
                    None => ordering.list.seek(boundary, self.direction),
                };
                self.lookahead =
                    self.place.clone().filter(|_| self.direction == Direction::Forward);
                self.steps_since_seek = 0;
                self.prefetch(self.place.as_ref());
            }
            SeekStep::Narrow => self.look_ahead(),
            SeekStep::Land => self.read_place(),
        }
        Ok(())
    }

    fn has_range_deletes(&self) -> bool {
        self.range_deletes.is_some()
    }

    fn range_delete<'r>(
        &'r self,
        key: &[u8],
        at: Seq,
        reach: &mut Reach<'r>,
    ) -> Result<Option<&'r RangeDelete>> {
        let deletes = self.range_deletes.as_ref();
        Ok(deletes.and_then(|deletes| deletes.covering_onward(key, at.min(self.at), reach)))
    }
}
