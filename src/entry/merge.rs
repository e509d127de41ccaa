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

/// Visits a source's keys in order, standing on the newest version of each.
pub trait Cursor<'a> {
    type Entry: Entry<'a>;

    /// `None` before the first seek and after the last key.
    fn entry(&self) -> Option<Self::Entry>;

    /// Goes forward to the first key at or above `boundary`, or backward to the last key below it.
    fn seek(&mut self, boundary: &[u8]) -> Result<()> {
        self.start_seek(boundary)?;
        self.finish_seek(boundary)
    }

    /// The first half of a seek, which requests the memory that the second will read. A merge
    /// starts all its seeks before it finishes any, so that their cache misses overlap.
    fn start_seek(&mut self, boundary: &[u8]) -> Result<()>;

    fn finish_seek(&mut self, boundary: &[u8]) -> Result<()>;

    /// Moves to the next key. The cursor must be on one.
    fn advance(&mut self) -> Result<()>;

    fn has_range_deletes(&self) -> bool;

    /// The source's newest range delete over `key` that a reader at `at` sees.
    fn range_delete(&self, key: &[u8], at: Seq) -> Result<Option<RangeDelete>>;
}

/// A source's place among those of a merge. The newest has rank 0.
pub type Rank = usize;

/// Merges cursors with a tree of losers. Equal keys come out newest source first.
pub struct Merge<C> {
    sources: Vec<C>,
    direction: Direction,
    /// Each source's abbreviated key, inverted when going backward so that the least always wins.
    heads: Vec<u128>,
    inversion: u128,
    /// The overall winner at 0. Node `n` holds the loser of the match between `2n` and `2n + 1`,
    /// and source `s` enters at `sources.len() + s`.
    tree: Vec<Rank>,
    with_range_deletes: Vec<Rank>,
}

impl<'a, C: Cursor<'a>> Merge<C> {
    const EXHAUSTED: u128 = u128::MAX;

    /// `sources` are newest first. Seek before use.
    pub fn new(sources: Vec<C>, direction: Direction) -> Self {
        let count = sources.len();
        Self {
            with_range_deletes: (0..count).filter(|&s| sources[s].has_range_deletes()).collect(),
            heads: vec![Self::EXHAUSTED; count],
            inversion: if direction == Direction::Forward { 0 } else { u128::MAX },
            tree: vec![0; count.max(1)],
            sources,
            direction,
        }
    }

    /// The source that stands on the next key.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.tree[0]
    }

    /// The abbreviation of the next key.
    #[inline(always)]
    pub fn abbreviation(&self) -> u128 {
        self.heads.get(self.rank()).map_or(0, |head| head ^ self.inversion)
    }

    #[inline(always)]
    pub fn entry(&self) -> Option<C::Entry> {
        self.sources.get(self.rank())?.entry()
    }

    /// Moves the source that stands on the next key, of which there must be one. Says whether an
    /// older source stands on the same key.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<bool> {
        let mut winner = self.rank();
        let (moved, passed_head) = (winner, self.heads[winner]);
        let passed_key = self.sources[winner].entry().map(|entry| entry.key()).unwrap_or_default();
        self.sources[winner].advance()?;
        let mut head = self.head_of(winner);
        self.heads[winner] = head;
        let mut node = (self.sources.len() + winner) / 2;
        while node > 0 {
            let rival = self.tree[node];
            let rival_head = self.heads[rival];
            let rival_wins =
                if rival_head == head { self.wins_tie(rival, winner) } else { rival_head < head };
            self.tree[node] = select_unpredictable(rival_wins, winner, rival);
            winner = select_unpredictable(rival_wins, rival, winner);
            head = select_unpredictable(rival_wins, rival_head, head);
            node /= 2;
        }
        self.tree[0] = winner;
        Ok(head == passed_head && winner != moved && self.stands_on(passed_key))
    }

    /// Seeks every source.
    pub fn seek(&mut self, boundary: &[u8]) -> Result<()> {
        // Memtables come last here, because walking a skiplist gives the tables' memory time to arrive.
        self.sources.iter_mut().rev().try_for_each(|source| source.start_seek(boundary))?;
        self.sources.iter_mut().rev().try_for_each(|source| source.finish_seek(boundary))?;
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
    fn head_of(&self, source: Rank) -> u128 {
        match self.sources[source].entry() {
            Some(entry) => abbreviate(entry.key()) ^ self.inversion,
            None => Self::EXHAUSTED,
        }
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
        for source in 0..self.sources.len() {
            self.heads[source] = self.head_of(source);
        }
        if !self.sources.is_empty() {
            self.tree[0] = self.replay(1);
        }
    }

    /// Plays every match below `node`, and returns the winner.
    fn replay(&mut self, node: usize) -> Rank {
        if let Some(source) = node.checked_sub(self.sources.len()) {
            return source;
        }
        let (a, b) = (self.replay(2 * node), self.replay(2 * node + 1));
        let (a_head, b_head) = (self.heads[a], self.heads[b]);
        let a_wins = if a_head == b_head { self.wins_tie(a, b) } else { a_head < b_head };
        self.tree[node] = select_unpredictable(a_wins, b, a);
        select_unpredictable(a_wins, a, b)
    }
}
