//! Scans: the live rows of a range at one moment, in one direction.

use super::{OwnWrites, Source, View};
use crate::cache::Caching;
use crate::entry::{
    Cursor, Direction, KeyRange, Merge, Moment, Rank, Seq, StoredKey, common_prefix_len, key_after,
};
use crate::error::Result;
use crate::memtable::{MemCursor, Memtable};

/// After this many dead keys in a row, a scan looks for a known gap to jump.
const DEAD_KEYS_BEFORE_LOOKING: usize = 2;
/// A stretch of dead keys is worth remembering if it took this many steps. A jump counts as several.
const STEPS_WORTH_A_GAP: usize = 16;
const STEPS_IN_A_JUMP: usize = 8;

pub struct Scan<'a> {
    merge: Merge<Source<'a>>,
    /// Whether the merge stands on the row that the scan has reached, at the version that it sees.
    is_on_row: bool,
    range: &'a KeyRange,
    direction: Direction,
    /// What the last key within the range shares with its far end. A key that shares more with that
    /// one is within the range too.
    shared_with_end: usize,
    moment: Moment,
    own: Option<&'a OwnWrites>,
    newest_memtable: Option<&'a Memtable>,
}

impl<'a> Scan<'a> {
    /// Seek before use.
    pub fn new(
        view: &'a View,
        own: Option<&'a OwnWrites>,
        range: &'a KeyRange,
        moment: Moment,
        direction: Direction,
    ) -> Self {
        let mut sources = Vec::with_capacity(1 + view.memtables.len() + view.version.runs().len());
        sources.extend(
            own.map(|own| Source::Memory(MemCursor::new(&own.memtable, direction, own.through))),
        );
        sources.extend(view.sources(range, direction, moment.seq, Caching::IfRoom));
        Self {
            merge: Merge::new(sources, direction),
            is_on_row: false,
            shared_with_end: usize::MAX,
            range,
            direction,
            moment,
            own,
            newest_memtable: view.memtables.first().map(|memtable| &**memtable),
        }
    }

    /// Goes to the near end of the range.
    pub fn rewind(&mut self) -> Result<()> {
        self.seek(if self.direction == Direction::Forward {
            &self.range.start
        } else {
            &self.range.end
        })
    }

    /// Goes forward to the keys at or above `boundary`, or backward to those below it.
    pub fn seek(&mut self, boundary: &[u8]) -> Result<()> {
        self.is_on_row = false;
        self.merge.seek(boundary.max(&self.range.start).min(&self.range.end))
    }

    /// Advances, and returns the source that stands on the row.
    pub fn next_row(&mut self) -> Result<Option<&Source<'a>>> {
        self.advance().map(|()| self.row())
    }

    /// The source that stands on the row that the scan has reached. `None` before the first row and
    /// after the last.
    #[inline]
    pub fn row(&self) -> Option<&Source<'a>> {
        self.is_on_row.then(|| self.merge.current())
    }

    /// Goes to the next live row. After an error, the scan must be sought again.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_on_row) {
            while self.merge.advance()? {}
        }
        if self.has_key() {
            let stamp = self.merge.current().stamp();
            self.is_on_row = stamp.seq <= self.moment.seq
                && stamp.is_live(self.moment.now)
                && (!self.merge.has_range_deletes()
                    || self.merge.is_known_unhidden(reader_seq(self.own, self.moment, 0)))
                || self.find_row()?;
        }
        Ok(())
    }

    /// Whether the merge stands on a key within the range.
    #[inline(always)]
    fn has_key(&mut self) -> bool {
        let Some(key) = self.merge.key() else { return false };
        if self.merge.shared() > self.shared_with_end {
            return true;
        }
        let is_forward = self.direction == Direction::Forward;
        let far_end = if is_forward { &self.range.end } else { &self.range.start };
        let shared = common_prefix_len(key, far_end);
        let is_within = (key.get(shared) < far_end.get(shared)) == is_forward;
        self.shared_with_end = if is_within { shared } else { usize::MAX };
        is_within
    }

    /// Deals with newer versions, dead keys and range deletes. Says whether there is a row.
    #[inline(never)]
    fn find_row(&mut self) -> Result<bool> {
        Ok(self.resolve()? || self.cross_dead_keys()?)
    }

    /// Stays on the current key's row if it has one, and otherwise moves every source past the key.
    #[inline]
    fn resolve(&mut self) -> Result<bool> {
        let (own, moment) = (self.own, self.moment);
        let at = |rank| reader_seq(own, moment, rank);
        while let at = at(self.merge.rank())
            && !self.merge.current_mut().step_to_visible(at)?
        {
            if !self.merge.advance()? {
                return Ok(false);
            }
        }
        let hidden_by = self.merge.hidden_by(at)?.cloned();
        if hidden_by.is_none() && self.merge.current().stamp().is_live(moment.now) {
            return Ok(true);
        }
        while self.merge.advance()? {}
        if let Some((source, delete)) = hidden_by {
            self.jump(source + 1, &delete.range)?;
        }
        Ok(false)
    }

    fn jump(&mut self, first_source: Rank, over: &KeyRange) -> Result<()> {
        self.merge.skip(
            first_source,
            if self.direction == Direction::Forward { &over.end } else { &over.start },
        )
    }

    /// Finds the next row after a dead key, using and leaving gaps where there are many.
    fn cross_dead_keys(&mut self) -> Result<bool> {
        let Some(first_key) = self.merge.key().map(StoredKey::from_slice) else { return Ok(false) };
        // Looking costs more than a step, so it is done less and less often until it succeeds.
        let (mut steps, mut since_jump, mut next_look) = (1, 1, DEAD_KEYS_BEFORE_LOOKING);
        let has_row = loop {
            if !self.has_key() {
                break false;
            } else if self.resolve()? {
                break true;
            }
            steps += 1;
            since_jump += 1;
            if since_jump >= next_look {
                next_look = since_jump + since_jump.min(64);
                if self.jump_gaps()? {
                    steps += STEPS_IN_A_JUMP;
                    (since_jump, next_look) = (0, DEAD_KEYS_BEFORE_LOOKING);
                }
            }
        };
        if steps >= STEPS_WORTH_A_GAP {
            self.record_gap(&first_key, self.merge.key().filter(|_| has_row));
        }
        Ok(has_row)
    }

    /// The memtables whose gaps this scan may use, the newest first.
    fn gap_keepers(&self) -> impl Iterator<Item = GapKeeper<'a>> + use<'a> {
        let own = self.own.map(|own| GapKeeper {
            memtable: &own.memtable,
            reader: Moment { seq: own.through, ..self.moment },
            first_source: 0,
        });
        let first_source = own.iter().count();
        let committed = self.newest_memtable.map(|memtable| GapKeeper {
            memtable,
            reader: self.moment,
            first_source,
        });
        own.into_iter().chain(committed)
    }

    /// Jumps any gap that holds the next key.
    fn jump_gaps(&mut self) -> Result<bool> {
        let mut jumped = false;
        for keeper in self.gap_keepers() {
            if let Some(key) = self.merge.key()
                && let Some(gap) = keeper.memtable.gap_around(key, keeper.reader)
            {
                self.jump(keeper.first_source, &gap)?;
                jumped = true;
            }
        }
        Ok(jumped)
    }

    /// Remembers that there is no row from `first_key` to `row_key`, or to the range's end.
    fn record_gap(&self, first_key: &[u8], row_key: Option<&[u8]>) {
        let gap = match self.direction {
            Direction::Forward => KeyRange {
                start: first_key.into(),
                end: row_key.map_or_else(|| self.range.end.clone(), Into::into),
            },
            Direction::Backward => KeyRange {
                start: row_key.map_or_else(|| self.range.start.clone(), key_after),
                end: key_after(first_key),
            },
        };
        if let Some(keeper) = self.gap_keepers().next() {
            keeper.memtable.record_gap(gap, keeper.reader);
        }
    }
}

/// The number at which a source is read. A transaction's own writes are numbered on from its moment.
#[inline]
fn reader_seq(own: Option<&OwnWrites>, moment: Moment, rank: Rank) -> Seq {
    own.filter(|_| rank == 0).map_or(moment.seq, |own| own.through)
}

/// A memtable whose gaps speak for the sources from `first_source` on.
struct GapKeeper<'a> {
    memtable: &'a Memtable,
    reader: Moment,
    first_source: Rank,
}
