//! Scans: the live rows of a range at one moment, in one direction.

mod dead_keys;

use super::{OwnWrites, Shortlist, Source, View};
use crate::cache::Caching;
use crate::entry::{Cursor, Direction, KeyRange, Merge, Moment, Rank, Seq, common_prefix_len};
use crate::error::Result;
use crate::memtable::MemCursor;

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
    view: &'a View,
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
        Self::among(None, view, own, range, moment, direction)
    }

    /// As [`Self::new`], with only the view's sources that are on `shortlist`, if there is one.
    pub(super) fn among(
        shortlist: Option<&Shortlist>,
        view: &'a View,
        own: Option<&'a OwnWrites>,
        range: &'a KeyRange,
        moment: Moment,
        direction: Direction,
    ) -> Self {
        let most =
            shortlist.map_or(view.memtables.len() + view.version.runs().len(), Shortlist::len);
        let mut sources = Vec::with_capacity(usize::from(own.is_some()) + most);
        sources.extend(
            own.map(|own| Source::Memory(MemCursor::new(&own.memtable, direction, own.through))),
        );
        match shortlist {
            Some(list) => sources.extend(list.sources(view, range, direction, moment.seq)),
            None => sources.extend(view.sources(range, direction, moment.seq, Caching::IfRoom)),
        }
        Self {
            merge: Merge::new(sources, direction),
            is_on_row: false,
            shared_with_end: usize::MAX,
            range,
            direction,
            moment,
            own,
            view,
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
        while !match own.filter(|_| self.merge.rank() == 0) {
            Some(own) => own.step_to_kept(self.merge.current_mut())?,
            None => self.merge.current_mut().step_to_visible(moment.seq)?,
        } {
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

    /// Moves the sources from `first_source` on past a range.
    fn jump(&mut self, first_source: Rank, over: &KeyRange) -> Result<()> {
        self.merge.skip(
            first_source,
            if self.direction == Direction::Forward { &over.end } else { &over.start },
        )
    }
}

/// The number at which a source is read. A transaction's own writes are numbered on from its moment.
#[inline]
fn reader_seq(own: Option<&OwnWrites>, moment: Moment, rank: Rank) -> Seq {
    own.filter(|_| rank == 0).map_or(moment.seq, |own| own.through)
}
