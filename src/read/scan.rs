//! Scans: the live rows of a range at one moment, in one direction.

use super::{AnyEntry, OwnWrites, Source, View};
use crate::entry::{Direction, Entry, Head, KeyRange, Merge, Moment, Rank, key_after};
use crate::error::Result;
use crate::memtable::{MemCursor, Memtable};

/// After this many dead keys in a row, a scan looks for a known gap to jump.
const DEAD_KEYS_BEFORE_LOOKING: usize = 2;
/// A stretch of dead keys is worth remembering if it took this many steps. A jump counts as several.
const STEPS_WORTH_A_GAP: usize = 16;
const STEPS_IN_A_JUMP: usize = 8;

/// Dead keys that a scan is crossing.
struct DeadStretch<'a> {
    first_key: &'a [u8],
    steps: usize,
}

/// Where the merge stands, compared with the row that the scan has reached.
enum Position<'a> {
    OnRow,
    Past(Option<AnyEntry<'a>>),
}

pub struct Scan<'a> {
    position: Position<'a>,
    merge: Merge<Source<'a>>,
    range: &'a KeyRange,
    direction: Direction,
    far_end: Head,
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
        sources.extend(view.sources(range, direction, moment.seq));
        let merge = Merge::new(sources, direction);
        Self {
            position: Position::Past(None),
            far_end: merge.head_of(if direction == Direction::Forward {
                &range.end
            } else {
                &range.start
            }),
            merge,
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
        self.position = Position::Past(None);
        self.merge.seek(boundary.max(&self.range.start).min(&self.range.end))
    }

    /// Advances, and returns the row.
    pub fn next_row(&mut self) -> Result<Option<AnyEntry<'a>>> {
        self.advance().map(|()| self.row())
    }

    /// The row that the scan has reached. `None` before the first and after the last.
    #[inline(always)]
    pub fn row(&self) -> Option<AnyEntry<'a>> {
        match &self.position {
            Position::OnRow => self.merge.entry(),
            Position::Past(row) => *row,
        }
    }

    /// Goes to the next live row. After an error, the scan must be sought again.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<()> {
        if matches!(self.position, Position::OnRow) {
            while self.merge.advance()? {}
        }
        if let Some(head) = self.head()
            && head.stamp().seq <= self.moment.seq
            && head.stamp().is_live(self.moment.now)
            && !self.merge.has_range_deletes()
        {
            self.position = Position::OnRow;
            return Ok(());
        }
        self.advance_with_care()
    }

    /// Deals with newer versions, dead keys and range deletes.
    #[inline(never)]
    fn advance_with_care(&mut self) -> Result<()> {
        let row = match self.head() {
            Some(head) => self
                .resolve(head)?
                .map_or_else(|| self.cross_dead_keys(head.key()), |row| Ok(Some(row)))?,
            None => None,
        };
        self.position = Position::Past(row);
        Ok(())
    }

    /// The newest version of the next key within the range.
    #[inline(always)]
    fn head(&self) -> Option<AnyEntry<'a>> {
        let head = self.merge.entry()?;
        let is_within = self.merge.head() < self.far_end
            || match self.direction {
                Direction::Forward => *head.key() < *self.range.end,
                Direction::Backward => *head.key() >= *self.range.start,
            };
        if is_within { Some(head) } else { None }
    }

    /// Moves every source past the key of `head`, and returns its row if it has one.
    #[inline(always)]
    fn resolve(&mut self, head: AnyEntry<'a>) -> Result<Option<AnyEntry<'a>>> {
        let mut rank = self.merge.rank();
        let mut visible = self.visible(head)?;
        while self.merge.advance()? {
            if let (None, Some(older)) = (visible, self.merge.entry()) {
                (rank, visible) = (self.merge.rank(), self.visible(older)?);
            }
        }
        let Some(entry) = visible else { return Ok(None) };
        if self.merge.has_range_deletes() && self.skip_range_deleted(entry, rank)? {
            return Ok(None);
        }
        Ok(entry.stamp().is_live(self.moment.now).then_some(entry))
    }

    #[inline(always)]
    fn visible(&self, newest: AnyEntry<'a>) -> Result<Option<AnyEntry<'a>>> {
        match newest {
            // A memtable's cursor has chosen already, which lets own writes be newer than the moment.
            AnyEntry::Memory(_) => Ok(Some(newest)),
            AnyEntry::Disk(entry) => Ok(entry.visible_at(self.moment.seq)?.map(AnyEntry::Disk)),
        }
    }

    /// Whether a range delete hides `entry`. If so, older sources skip all that it covers.
    #[inline(never)]
    fn skip_range_deleted(&mut self, entry: AnyEntry<'a>, rank: Rank) -> Result<bool> {
        let at = |rank| self.own.filter(|_| rank == 0).map_or(self.moment.seq, |own| own.through);
        let Some((source, delete)) = self.merge.hidden_by(&entry, rank, at)? else {
            return Ok(false);
        };
        self.jump(source + 1, &delete.range)?;
        Ok(true)
    }

    fn jump(&mut self, first_source: Rank, over: &KeyRange) -> Result<()> {
        self.merge.skip(
            first_source,
            if self.direction == Direction::Forward { &over.end } else { &over.start },
        )
    }

    /// Finds the next row after a dead key, using and leaving gaps where there are many.
    #[inline(never)]
    fn cross_dead_keys(&mut self, first_key: &'a [u8]) -> Result<Option<AnyEntry<'a>>> {
        let mut stretch = DeadStretch { first_key, steps: 1 };
        // Looking costs more than a step, so it is done less and less often until it succeeds.
        let (mut since_jump, mut next_look) = (1, DEAD_KEYS_BEFORE_LOOKING);
        let row = loop {
            let Some(head) = self.head() else { break None };
            if let Some(row) = self.resolve(head)? {
                break Some(row);
            }
            stretch.steps += 1;
            since_jump += 1;
            if since_jump >= next_look {
                next_look = since_jump + since_jump.min(64);
                if self.jump_gaps(head.key())? {
                    stretch.steps += STEPS_IN_A_JUMP;
                    (since_jump, next_look) = (0, DEAD_KEYS_BEFORE_LOOKING);
                }
            }
        };
        if stretch.steps >= STEPS_WORTH_A_GAP {
            self.record_gap(&stretch, row.map(|row| row.key()));
        }
        Ok(row)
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

    fn jump_gaps(&mut self, dead_key: &[u8]) -> Result<bool> {
        let mut jumped = false;
        for keeper in self.gap_keepers() {
            if let Some(gap) = keeper.memtable.gap_around(dead_key, keeper.reader) {
                self.jump(keeper.first_source, &gap)?;
                jumped = true;
            }
        }
        Ok(jumped)
    }

    /// Remembers that there is no row from the stretch's start to `row_key`, or to the range's end.
    fn record_gap(&self, stretch: &DeadStretch, row_key: Option<&[u8]>) {
        let gap = match self.direction {
            Direction::Forward => KeyRange {
                start: stretch.first_key.into(),
                end: row_key.map_or_else(|| self.range.end.clone(), Into::into),
            },
            Direction::Backward => KeyRange {
                start: row_key.map_or_else(|| self.range.start.clone(), key_after),
                end: key_after(stretch.first_key),
            },
        };
        if let Some(keeper) = self.gap_keepers().next() {
            keeper.memtable.record_gap(gap, keeper.reader);
        }
    }
}

/// A memtable whose gaps speak for the sources from `first_source` on.
struct GapKeeper<'a> {
    memtable: &'a Memtable,
    reader: Moment,
    first_source: Rank,
}
