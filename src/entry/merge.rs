//! The cursor interface, and the merge of several cursors into one order.

use std::hint::select_unpredictable;

use super::key::same_key;
use super::{Entry, RangeDelete, Seq, abbreviate};
use crate::error::Result;

/// Which way a cursor moves. It is fixed when the cursor is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

impl Direction {
    /// Whether a cursor on `key` has yet to pass the boundary just below the key `boundary`.
    #[inline]
    pub fn is_before(self, key: &[u8], boundary: &[u8]) -> bool {
        (key < boundary) == (self == Self::Forward)
    }
}

/// A part of a seek. Each requests the memory that the next will read, and a merge takes all its
/// sources through one before the next, so that their cache misses overlap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SeekStep {
    Aim,
    Narrow,
    Land,
}

impl SeekStep {
    const ALL: [Self; 3] = [Self::Aim, Self::Narrow, Self::Land];
}

/// Visits a source's keys in order, standing on the newest version of each.
pub trait Cursor<'a> {
    type Entry: Entry<'a>;

    /// `None` before the first seek and after the last key.
    fn entry(&self) -> Option<Self::Entry>;

    /// Goes forward to the first key at or above `boundary`, or backward to the last key below it.
    fn seek(&mut self, boundary: &[u8]) -> Result<()> {
        SeekStep::ALL.into_iter().try_for_each(|step| self.take_seek_step(step, boundary))
    }

    fn take_seek_step(&mut self, step: SeekStep, boundary: &[u8]) -> Result<()>;

    /// Moves to the next key. The cursor must be on one.
    fn advance(&mut self) -> Result<()>;

    fn has_range_deletes(&self) -> bool;

    /// The source's newest range delete over `key` that a reader at `at` sees.
    fn range_delete(&self, key: &[u8], at: Seq) -> Result<Option<RangeDelete>>;
}

/// A source's place among those of a merge. The newest has rank 0.
pub type Rank = usize;

/// An abbreviated key, inverted when going backward. Of two that differ, the lesser comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Head(u128);

/// A source, and the key that it stands on.
#[derive(Clone, Copy)]
struct Contender {
    head: Head,
    rank: Rank,
}

impl Contender {
    const EXHAUSTED: Self = Self { head: Head(u128::MAX), rank: 0 };

    /// Field by field, which keeps both in registers and needs no branch.
    #[inline(always)]
    fn select(takes_first: bool, first: Self, second: Self) -> Self {
        Self {
            head: select_unpredictable(takes_first, first.head, second.head),
            rank: select_unpredictable(takes_first, first.rank, second.rank),
        }
    }
}

/// Merges cursors with a tree of losers. Equal keys come out newest source first.
pub struct Merge<C> {
    sources: Vec<C>,
    direction: Direction,
    inversion: u128,
    winner: Contender,
    /// Node `n`, from 1 on, holds the loser of the match between `2n` and `2n + 1`. Source `s`
    /// enters at `sources.len() + s`.
    losers: Vec<Contender>,
    with_range_deletes: Vec<Rank>,
}

impl<'a, C: Cursor<'a>> Merge<C> {
    /// `sources` are newest first. Seek before use.
    pub fn new(sources: Vec<C>, direction: Direction) -> Self {
        let count = sources.len();
        Self {
            with_range_deletes: (0..count).filter(|&s| sources[s].has_range_deletes()).collect(),
            inversion: if direction == Direction::Forward { 0 } else { u128::MAX },
            winner: Contender::EXHAUSTED,
            losers: vec![Contender::EXHAUSTED; count],
            sources,
            direction,
        }
    }

    /// The source that stands on the next key.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.winner.rank
    }

    /// That of the next key.
    #[inline(always)]
    pub fn head(&self) -> Head {
        self.winner.head
    }

    #[inline(always)]
    pub fn head_of(&self, key: &[u8]) -> Head {
        Head(abbreviate(key) ^ self.inversion)
    }

    #[inline(always)]
    pub fn entry(&self) -> Option<C::Entry> {
        self.sources.get(self.rank())?.entry()
    }

    /// Moves the source that stands on the next key, of which there must be one. Says whether an
    /// older source stands on the same key.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<bool> {
        let passed = self.winner;
        let source = &mut self.sources[passed.rank];
        let passed_key = source.entry().map(|entry| entry.key()).unwrap_or_default();
        source.advance()?;
        let mut winner = self.contender(passed.rank);
        let mut node = (self.losers.len() + passed.rank) / 2;
        while node > 0 {
            winner = self.play(node, self.losers[node], winner);
            node /= 2;
        }
        self.winner = winner;
        Ok(winner.head == passed.head && winner.rank != passed.rank && self.stands_on(passed_key))
    }

    /// Seeks every source.
    pub fn seek(&mut self, boundary: &[u8]) -> Result<()> {
        // Memtables come last here, because walking a skiplist gives the tables' memory time to arrive.
        for step in SeekStep::ALL {
            self.sources
                .iter_mut()
                .rev()
                .try_for_each(|source| source.take_seek_step(step, boundary))?;
        }
        self.replay_all();
        Ok(())
    }

    /// Moves the sources from `first` on past `boundary`, unless they are past it already.
    pub fn skip(&mut self, first: Rank, boundary: &[u8]) -> Result<()> {
        for source in &mut self.sources[first..] {
            if source.entry().is_some_and(|entry| self.direction.is_before(entry.key(), boundary)) {
                source.seek(boundary)?;
            }
        }
        self.replay_all();
        Ok(())
    }

    #[inline]
    pub fn has_range_deletes(&self) -> bool {
        !self.with_range_deletes.is_empty()
    }

    /// The range delete, and its source, that hides `entry` of source `rank` from a reader who
    /// reads each source `at` the given number.
    #[inline]
    pub fn hidden_by(
        &self,
        entry: &C::Entry,
        rank: Rank,
        at: impl Fn(Rank) -> Seq,
    ) -> Result<Option<(Rank, RangeDelete)>> {
        for &source in self.with_range_deletes.iter().take_while(|&&source| source <= rank) {
            if let Some(delete) = self.sources[source].range_delete(entry.key(), at(source))?
                && (source < rank || delete.seq > entry.stamp().seq)
            {
                return Ok(Some((source, delete)));
            }
        }
        Ok(None)
    }

    #[inline(always)]
    fn contender(&self, rank: Rank) -> Contender {
        match self.sources[rank].entry() {
            Some(entry) => Contender { head: self.head_of(entry.key()), rank },
            None => Contender { rank, ..Contender::EXHAUSTED },
        }
    }

    /// Leaves the loser at `node`, and returns the winner.
    #[inline(always)]
    fn play(&mut self, node: usize, a: Contender, b: Contender) -> Contender {
        let a_wins = if a.head == b.head { self.wins_tie(a.rank, b.rank) } else { a.head < b.head };
        self.losers[node] = Contender::select(a_wins, b, a);
        Contender::select(a_wins, a, b)
    }

    #[inline(never)]
    fn stands_on(&self, key: &[u8]) -> bool {
        self.entry().is_some_and(|entry| same_key(entry.key(), key))
    }

    #[inline(never)]
    fn wins_tie(&self, a: Rank, b: Rank) -> bool {
        let order = match (self.sources[a].entry(), self.sources[b].entry(), self.direction) {
            (Some(a), Some(b), Direction::Forward) => a.key().cmp(b.key()),
            (Some(a), Some(b), Direction::Backward) => b.key().cmp(a.key()),
            (a, _, _) => return a.is_some(),
        };
        order.then(a.cmp(&b)).is_lt()
    }

    fn replay_all(&mut self) {
        if !self.sources.is_empty() {
            self.winner = self.replay(1);
        }
    }

    /// Plays every match below `node`, and returns the winner.
    fn replay(&mut self, node: usize) -> Contender {
        if let Some(source) = node.checked_sub(self.sources.len()) {
            return self.contender(source);
        }
        let (a, b) = (self.replay(2 * node), self.replay(2 * node + 1));
        self.play(node, a, b)
    }
}
