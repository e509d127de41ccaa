//! Ranges in which scans have found no row, so that later scans can jump them.
//!
//! This is what keeps a queue fast however long the run of tombstones at its front. That a range has
//! no row at some moment is a fact of the history, so no flush or merge changes it. Writers know
//! nothing of these ranges: whoever needs them for a later moment first cuts out the keys that have
//! been written since, which the memtables list in order.
//!
//! # Invariants
//! - A range in `current` has no row at any number from its own up to `checked`, for a reader whose
//!   time is not before its own. `checked` never falls.
//! - `checked` passes a write only after cutting out its key, or forgetting every range. Deletes need
//!   no cut. The view reports each memtable before it is dropped, and each bulk load before it shows.
//! - A range in `past` has no row at exactly one number, so no write concerns it.
//! - Anything may be forgotten at any time. Memory is bounded, and so is the checking of writes, by
//!   a multiple of the steps that the ranges took to find.

mod map;

use std::sync::Arc;

use self::map::RangeMap;
use crate::codec::Encode;
use crate::entry::{KeyRange, Moment, Seq, StoredKey, work};
use crate::memtable::Memtable;
use crate::sync::Mutex;

/// Checking a write costs several times less than stepping over a dead key.
const WRITES_WORTH_A_STEP: usize = 8;
/// The ranges outlast this many writes without being used, however short they are.
const UNUSED_WRITES_ALLOWED: usize = 4096;

/// The empty ranges of a database, or of a transaction over its own writes.
///
/// Each call takes the memtables that its caller reads, newest first.
pub struct EmptyRanges(Mutex<State>);

#[derive(Default)]
struct State {
    current: RangeMap,
    checked: Seq,
    /// The steps that it took to find what is in `current`.
    steps: usize,
    /// The writes that were checked since `current` was last of use.
    unused_writes: usize,
    /// What readers found that later writes have changed, or may have. Each key follows the
    /// reader's number.
    past: RangeMap,
}

impl EmptyRanges {
    /// `last` is the last write so far.
    pub fn new(last: Seq) -> Self {
        Self(Mutex::new(State { checked: last, ..State::default() }))
    }

    /// A range around `key` in which `reader` sees no row.
    pub fn around(
        &self,
        key: &[u8],
        reader: Moment,
        memtables: &[Arc<Memtable>],
    ) -> Option<KeyRange> {
        if !is_within(reader.seq, memtables) {
            return None;
        }
        let mut state = self.0.lock();
        if !state.past.is_empty()
            && let Some(range) = state.past.around(&numbered(reader.seq, key), reader)
        {
            let unnumbered = |key: &[u8]| key[size_of::<Seq>()..].into();
            return Some(KeyRange { start: unnumbered(&range.start), end: unnumbered(&range.end) });
        }
        if reader.seq > state.checked {
            state.catch_up(memtables);
        }
        state.current.around(key, reader).inspect(|_| state.unused_writes = 0)
    }

    /// Remembers that `reader` took `steps` to find no row in `range`.
    pub fn record(
        &self,
        range: KeyRange,
        steps: usize,
        reader: Moment,
        memtables: &[Arc<Memtable>],
    ) {
        if !is_within(reader.seq, memtables) {
            return;
        }
        let mut state = self.0.lock();
        state.catch_up(memtables);
        if !state.add_current(&range, steps, reader, memtables) {
            let numbered = |key| numbered(reader.seq, key)[..].into();
            let range = KeyRange { start: numbered(&range.start), end: numbered(&range.end) };
            state.past.insert(range, reader);
        }
    }

    /// Cuts out the keys that have been written to `memtables`.
    pub fn catch_up(&self, memtables: &[Arc<Memtable>]) {
        self.0.lock().catch_up(memtables);
    }

    /// Cuts out a range of the bulk load numbered `seq`. No reader may have that number yet.
    pub fn cut_load(&self, range: &KeyRange, seq: Seq) {
        let mut state = self.0.lock();
        if state.checked.plus(1) < seq {
            state.forget_current();
        }
        state.current.cut(range);
        state.checked = state.checked.max(seq);
    }
}

impl State {
    fn catch_up(&mut self, memtables: &[Arc<Memtable>]) {
        let Some(last) = memtables.first().map(|newest| newest.last_seq()) else { return };
        if last <= self.checked {
            return;
        }
        self.unused_writes = self.unused_writes.saturating_add(writes_between(self.checked, last));
        let allowed = UNUSED_WRITES_ALLOWED + self.steps.saturating_mul(WRITES_WORTH_A_STEP);
        let is_worthwhile = !self.current.is_empty() && self.unused_writes <= allowed;
        match keys_written(memtables, self.checked, last).filter(|_| is_worthwhile) {
            Some(keys) => _ = self.current.cut_keys(keys),
            None => self.forget_current(),
        }
        self.checked = last;
    }

    /// Adds what is left of `range` after the writes that the reader has missed, if they are at hand
    /// and few. Says whether that is all of it.
    fn add_current(
        &mut self,
        range: &KeyRange,
        steps: usize,
        reader: Moment,
        memtables: &[Arc<Memtable>],
    ) -> bool {
        let are_few = writes_between(reader.seq, self.checked) <= steps * WRITES_WORTH_A_STEP;
        let missed = keys_written(memtables, reader.seq, self.checked).filter(|_| are_few);
        let Some(missed) = missed else { return false };
        (self.steps, self.unused_writes) = (self.steps.saturating_add(steps), 0);
        self.current.insert(range.clone(), reader);
        !self.current.cut_keys(missed.filter(|key| range.contains(key)))
    }

    fn forget_current(&mut self) {
        (self.current, self.steps, self.unused_writes) = Default::default();
    }
}

/// A reader takes its number after it pins its view. If the number is past the view's memtables, it
/// sees only some of the writes up to it, and what it finds holds at no one number.
fn is_within(seq: Seq, memtables: &[Arc<Memtable>]) -> bool {
    // A database without a memtable is read-only, and has only one moment.
    memtables.first().is_none_or(|newest| seq <= newest.last_seq())
}

/// The keys that got a value after `after`. `None` unless the memtables have every write from there
/// up to `through`.
fn keys_written(
    memtables: &[Arc<Memtable>],
    after: Seq,
    through: Seq,
) -> Option<impl Iterator<Item = &[u8]>> {
    let reached = memtables.iter().rev().fold(after, |reached, memtable| {
        if memtable.base_seq() <= reached { reached.max(memtable.last_seq()) } else { reached }
    });
    let writes = memtables.iter().flat_map(move |memtable| memtable.writes_after(after));
    let values = writes.inspect(|_| work::count_step()).filter(|entry| !entry.stamp().is_delete());
    (reached >= through).then(|| values.map(|entry| entry.key()))
}

fn writes_between(after: Seq, through: Seq) -> usize {
    through.0.saturating_sub(after.0).try_into().unwrap_or(usize::MAX)
}

fn numbered(seq: Seq, key: &[u8]) -> StoredKey {
    let mut numbered = StoredKey::from(&seq.0.to_be_bytes());
    numbered.put(key);
    numbered
}

#[cfg(all(test, not(feature = "shuttle")))]
mod tests {
    use super::*;
    use crate::entry::Timestamp;
    use crate::memtable::MemtableWriter;

    fn moment(seq: u64) -> Moment {
        Moment { seq: Seq(seq), now: Timestamp(1) }
    }

    fn memtables_after(seq: u64) -> [Arc<Memtable>; 1] {
        [MemtableWriter::new(Seq(seq), 4096).into_memtable()]
    }

    #[test]
    fn a_reader_from_past_its_memtables_neither_uses_nor_leaves_a_range() {
        let (ranges, all) = (EmptyRanges::new(Seq(7)), KeyRange::everything());
        ranges.record(all.clone(), 100, moment(8), &memtables_after(7));
        assert_eq!(ranges.around(b"key", moment(8), &memtables_after(8)), None);
        ranges.record(all.clone(), 100, moment(8), &memtables_after(8));
        assert_eq!(ranges.around(b"key", moment(8), &memtables_after(8)), Some(all));
        assert_eq!(ranges.around(b"key", moment(9), &memtables_after(8)), None);
    }

    #[test]
    fn a_range_does_not_outlast_writes_that_cannot_be_checked() {
        let (ranges, all) = (EmptyRanges::new(Seq(7)), KeyRange::everything());
        ranges.record(all.clone(), 100, moment(7), &memtables_after(7));
        assert_eq!(ranges.around(b"key", moment(8), &memtables_after(8)), None);
        ranges.record(all.clone(), 100, moment(7), &memtables_after(7));
        assert_eq!(ranges.around(b"key", moment(8), &memtables_after(8)), None);
        assert_eq!(ranges.around(b"key", moment(7), &memtables_after(8)), Some(all));
    }
}
