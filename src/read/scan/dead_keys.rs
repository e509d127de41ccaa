//! How a scan crosses a run of dead keys: it jumps the ranges that are known to be empty, and
//! records those that it finds.
//!
//! A key is dead if the scan sees no row for it: it is deleted, has expired, or is too new.
//!
//! # Invariants
//! - A run that is recorded lies within the scan's range, outside which sources may be missing.
//! - A run that is recorded for all readers holds no key that the transaction's own writes decided.

use std::sync::Arc;

use super::{Scan, reader_seq};
use crate::entry::{Direction, KeyRange, Moment, StoredKey, key_after, work};
use crate::error::Result;
use crate::memtable::Memtable;
use crate::read::EmptyRanges;

/// After this many dead keys in a row, a scan looks for a range to jump.
const DEAD_KEYS_BEFORE_LOOKING: usize = 2;
/// Looking costs more than a step, so it is done less and less often, down to this, until it succeeds.
const MAX_KEYS_BETWEEN_LOOKS: usize = 64;
/// A run is worth recording if it took this many steps. A jump counts as several.
const STEPS_WORTH_RECORDING: usize = 16;
const STEPS_IN_A_JUMP: usize = 8;
/// A longer run is recorded as it doubles. By its end, the writes that came meanwhile may have been
/// flushed, and it could then be shared with no later reader.
const STEPS_IN_A_LONG_RUN: usize = 256;

/// The dead keys just behind a scan, as one of the sets of empty ranges will have them.
struct DeadRun<'a> {
    ranges: &'a EmptyRanges,
    memtables: &'a [Arc<Memtable>],
    reader: Moment,
    /// `None` while there is no run.
    first_key: Option<StoredKey>,
    steps: usize,
    next_record: usize,
}

impl<'a> DeadRun<'a> {
    fn new(ranges: &'a EmptyRanges, memtables: &'a [Arc<Memtable>], reader: Moment) -> Self {
        Self { ranges, memtables, reader, first_key: None, steps: 0, next_record: 0 }
    }

    fn known_range_around(&self, scan: &Scan) -> Option<KeyRange> {
        self.ranges.around(scan.merge.key()?, self.reader, self.memtables)
    }

    /// Counts the steps that the scan is about to take from its key.
    fn extend(&mut self, scan: &Scan, steps: usize) {
        if self.first_key.is_none() {
            self.first_key = scan.merge.key().map(StoredKey::from);
            (self.steps, self.next_record) = (0, STEPS_IN_A_LONG_RUN);
        } else if self.steps >= self.next_record {
            self.record(scan, scan.merge.key());
            self.next_record *= 2;
        }
        self.steps += steps;
    }

    /// Ends the run just before a key, or at the end of the scan's range.
    fn end(&mut self, scan: &Scan, before: Option<&[u8]>) {
        if self.steps >= STEPS_WORTH_RECORDING {
            self.record(scan, before);
        }
        self.first_key = None;
    }

    fn record(&self, scan: &Scan, before: Option<&[u8]>) {
        let Some(first_key) = self.first_key.as_deref() else { return };
        let range = match scan.direction {
            Direction::Forward => KeyRange {
                start: first_key.into(),
                end: before.map_or_else(|| scan.range.end.clone(), Into::into),
            },
            Direction::Backward => KeyRange {
                start: before.map_or_else(|| scan.range.start.clone(), key_after),
                end: key_after(first_key),
            },
        };
        self.ranges.record(range, self.steps, self.reader, self.memtables);
    }
}

impl Scan<'_> {
    /// Finds the next row after a dead key, and says whether there is one.
    pub(super) fn cross_dead_keys(&mut self) -> Result<bool> {
        let mut own = self.own.map(|own| {
            let reader = Moment { seq: own.through, ..self.moment };
            DeadRun::new(&own.empty_ranges, std::slice::from_ref(&own.memtable), reader)
        });
        let view = self.view;
        let mut committed =
            view.empty_ranges().map(|ranges| DeadRun::new(ranges, &view.memtables, self.moment));
        let first_committed = usize::from(own.is_some());
        let (mut since_jump, mut next_look) = (1, DEAD_KEYS_BEFORE_LOOKING);
        let has_row = loop {
            if !self.has_key() {
                break false;
            }
            work::count_step();
            // The first source that it holds for, and the range.
            let mut jump = None;
            if since_jump >= next_look {
                next_look = since_jump + since_jump.min(MAX_KEYS_BETWEEN_LOOKS);
                let mut runs = [(0, &own), (first_committed, &committed)].into_iter();
                jump = runs.find_map(|(first, run)| {
                    Some((first, run.as_ref()?.known_range_around(self)?))
                });
            }
            let steps = if jump.is_some() { STEPS_IN_A_JUMP } else { 1 };
            let is_own_step =
                own.is_some() && (matches!(jump, Some((0, _))) || self.is_own_key()?);
            own.iter_mut().for_each(|run| run.extend(self, steps));
            match &mut committed {
                Some(run) if is_own_step => run.end(self, self.merge.key()),
                Some(run) => run.extend(self, steps),
                None => {}
            }
            match jump {
                Some((first_source, range)) => {
                    self.jump(first_source, &range)?;
                    (since_jump, next_look) = (0, DEAD_KEYS_BEFORE_LOOKING);
                }
                None if self.resolve()? => break true,
                None => since_jump += 1,
            }
        };
        let row_key = self.merge.key().filter(|_| has_row);
        own.iter_mut().chain(&mut committed).for_each(|run| run.end(self, row_key));
        Ok(has_row)
    }

    /// Whether the own writes, which there must be, have the next key or a range delete over it.
    fn is_own_key(&mut self) -> Result<bool> {
        let (own, moment) = (self.own, self.moment);
        let at = |rank| reader_seq(own, moment, rank);
        Ok(self.merge.rank() == 0 || matches!(self.merge.hidden_by(at)?, Some((0, _))))
    }
}
