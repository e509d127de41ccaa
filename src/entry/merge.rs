//! Merges several cursors into one order, with a tree of losers and offset-value codes.
//!
//! Real keys share long prefixes, so comparing them from the start would be most of a merge's cost.
//! Each key in the tree instead carries a code: where it first differs from the key that beat it,
//! and what it has there. Two keys that were beaten by the same key are ordered as their codes
//! are, and only a tie reads the keys. A cursor knows that offset for nothing, from front coding.

use super::{Cursor, Direction, RangeDelete, Reach, SeekStep, Seq, common_prefix_len, word_at};
use crate::error::Result;
use crate::slice::Slice;

/// A source's place among those of a merge. The newest has rank 0.
pub type Rank = usize;

const WORD_BYTES: usize = 8;
/// A compaction asks about each key for several snapshots in turn.
const KEPT_COVERS: usize = 4;

/// A source, and its key relative to an earlier key. The lesser code comes first.
///
/// From the top: the inverted number of the first word that differs (32 bits), that word (64), how
/// many of its bytes the key has (8), and the rank (24). The middle two are inverted when going backward.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Code(u128);

impl Code {
    const RANK_BITS: u32 = 24;
    const RANK_MASK: u128 = (1 << Self::RANK_BITS) - 1;
    const WORD_AND_LEN_MASK: u128 = (1 << 96) - (1 << Self::RANK_BITS);

    #[inline]
    fn new(key: &[u8], shared: usize, inversion: u128, rank: Rank) -> Self {
        let at = shared - shared % WORD_BYTES;
        let len = key.len().saturating_sub(at).min(WORD_BYTES) as u32;
        let code = u128::from(!((at / WORD_BYTES) as u32)) << 96
            | u128::from(word_at(key, at)) << 32
            | u128::from(len << Self::RANK_BITS | rank as u32);
        Self(code ^ inversion)
    }

    /// For the same key as the earlier one.
    fn duplicate(rank: Rank) -> Self {
        Self(rank as u128)
    }

    fn exhausted(rank: Rank) -> Self {
        Self(!Self::RANK_MASK | rank as u128)
    }

    #[inline]
    fn rank(self) -> Rank {
        (self.0 & Self::RANK_MASK) as Rank
    }

    #[inline]
    fn is_duplicate(self) -> bool {
        self.0 >> 96 == 0
    }

    /// The key shares at least this many bytes with the earlier one.
    #[inline]
    fn shared(self) -> usize {
        (!(self.0 >> 96) as u32 as usize).saturating_mul(WORD_BYTES)
    }

    #[inline]
    fn ties(self, other: Self) -> bool {
        (self.0 ^ other.0) >> Self::RANK_BITS == 0
    }
}

/// The result of a search for a range delete, which the following keys mostly share.
struct Cover {
    /// The number at which the newest source was read.
    at: Seq,
    /// The newest source with a delete over the keys, and that delete. Older sources' deletes can
    /// hide nothing that it does not.
    delete: Option<(Rank, RangeDelete)>,
    /// Where the keys end. `None` if they do not.
    limit: Option<Slice>,
}

/// Equal keys come out newest source first.
pub struct Merge<C> {
    sources: Vec<C>,
    direction: Direction,
    inversion: u128,
    /// Relative to the key that came out before it.
    winner: Code,
    /// Node `n`, from 1 on, holds the loser of the match between `2n` and `2n + 1`, relative to
    /// that match's winner. Source `s` enters at `sources.len() + s`.
    losers: Vec<Code>,
    with_range_deletes: Vec<Rank>,
    /// The last searches since the last seek, the latest first.
    covers: Vec<Cover>,
}

impl<C: Cursor> Merge<C> {
    /// `sources` are newest first. Seek before use.
    pub fn new(sources: Vec<C>, direction: Direction) -> Self {
        let count = sources.len();
        Self {
            with_range_deletes: (0..count).filter(|&s| sources[s].has_range_deletes()).collect(),
            covers: Vec::new(),
            inversion: if direction == Direction::Forward { 0 } else { Code::WORD_AND_LEN_MASK },
            winner: Code::exhausted(0),
            losers: vec![Code::exhausted(0); count],
            sources,
            direction,
        }
    }

    pub fn sources(&self) -> &[C] {
        &self.sources
    }

    /// The rank of the source that stands on the next key.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.winner.rank()
    }

    /// The next key, if there is one.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.sources.get(self.rank())?.key()
    }

    /// The source that stands on the next key, of which there must be one.
    #[inline]
    pub fn current(&self) -> &C {
        &self.sources[self.rank()]
    }

    /// As [`Self::current`], to step through the key's versions. Nothing else may move it.
    #[inline]
    pub fn current_mut(&mut self) -> &mut C {
        &mut self.sources[self.winner.rank()]
    }

    /// The next key shares at least this many bytes with the one before it. Zero after a seek.
    #[inline]
    pub fn shared(&self) -> usize {
        self.winner.shared()
    }

    /// Moves the source that stands on the next key, of which there must be one. Says whether an
    /// older source stands on the same key.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<bool> {
        let rank = self.rank();
        let shared = self.sources[rank].advance()?;
        if self.losers.len() == 1 {
            self.winner = Code::new(&[], shared, 0, rank);
            return Ok(false);
        }
        let mut winner = self.code(rank, shared);
        let mut node = (self.losers.len() + rank) / 2;
        while node > 0 {
            winner = self.play(node, self.losers[node], winner);
            node /= 2;
        }
        self.winner = winner;
        Ok(winner.is_duplicate())
    }

    /// Seeks every source.
    pub fn seek(&mut self, boundary: &[u8]) -> Result<()> {
        self.covers.clear();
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
            if source.key().is_some_and(|key| self.direction.is_before(key, boundary)) {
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

    /// The range delete, and its source, that hides the current version from a reader who reads
    /// each source `at` the given number. Readers are told apart by their number for rank 0.
    #[inline]
    pub fn hidden_by(&mut self, at: impl Fn(Rank) -> Seq) -> Result<Option<&(Rank, RangeDelete)>> {
        if !self.has_range_deletes() {
            return Ok(None);
        }
        let known = self.covers.iter().position(|cover| self.is_answered_by(cover, at(0)));
        if known.is_none() {
            self.search_range_deletes(&at)?;
        }
        Ok(self.hiding_delete(&self.covers[known.unwrap_or(0)]))
    }

    /// Whether the last search shows that [`Self::hidden_by`] would find nothing for this reader.
    #[inline(never)]
    pub fn is_known_unhidden(&self, at: Seq) -> bool {
        let last = self.covers.first();
        last.is_some_and(|it| self.is_answered_by(it, at) && self.hiding_delete(it).is_none())
    }

    /// Whether an earlier search holds for the next key and this reader.
    #[inline]
    fn is_answered_by(&self, cover: &Cover, at: Seq) -> bool {
        let key = self.key().unwrap_or_default();
        // An older reader sees no delete that a newer one does not.
        at <= cover.at
            && cover.delete.as_ref().is_none_or(|(_, delete)| delete.seq <= at)
            && cover.limit.as_ref().is_none_or(|limit| self.direction.is_before(key, limit))
    }

    #[inline]
    fn hiding_delete<'c>(&self, cover: &'c Cover) -> Option<&'c (Rank, RangeDelete)> {
        cover.delete.as_ref().filter(|(source, delete)| {
            *source < self.rank()
                || *source == self.rank() && delete.seq > self.current().stamp().seq
        })
    }

    #[inline(never)]
    fn search_range_deletes(&mut self, at: &dyn Fn(Rank) -> Seq) -> Result<()> {
        let (key, mut reach) = (self.key().unwrap_or_default(), Reach::new(self.direction));
        let mut delete = None;
        for &source in &self.with_range_deletes {
            if let Some(found) = self.sources[source].range_delete(key, at(source), &mut reach)? {
                delete = Some((source, found.clone()));
                break;
            }
        }
        let cover = Cover { at: at(0), delete, limit: reach.limit().cloned() };
        self.covers.truncate(KEPT_COVERS - 1);
        self.covers.insert(0, cover);
        Ok(())
    }

    #[inline(always)]
    fn code(&self, rank: Rank, shared: usize) -> Code {
        match self.sources[rank].key() {
            Some(key) => Code::new(key, shared, self.inversion, rank),
            None => Code::exhausted(rank),
        }
    }

    /// Leaves the loser at `node`, and returns the winner.
    #[inline(always)]
    fn play(&mut self, node: usize, a: Code, b: Code) -> Code {
        let (first, second) = (a.min(b), a.max(b));
        if a.ties(b) {
            return self.break_tie(node, first, second);
        }
        self.losers[node] = second;
        first
    }

    #[inline(never)]
    fn break_tie(&mut self, node: usize, newer: Code, older: Code) -> Code {
        let keys = self.sources[newer.rank()].key().zip(self.sources[older.rank()].key());
        let Some((newer_key, older_key)) = keys.filter(|_| !newer.is_duplicate()) else {
            self.losers[node] = older;
            return newer;
        };
        let known = newer.shared().min(newer_key.len()).min(older_key.len());
        let shared = known + common_prefix_len(&newer_key[known..], &older_key[known..]);
        let order = newer_key.get(shared).cmp(&older_key.get(shared));
        let (winner, loser) = if order.is_eq() {
            (newer, Code::duplicate(older.rank()))
        } else if order.is_lt() == (self.direction == Direction::Forward) {
            (newer, Code::new(older_key, shared, self.inversion, older.rank()))
        } else {
            (older, Code::new(newer_key, shared, self.inversion, newer.rank()))
        };
        self.losers[node] = loser;
        winner
    }

    fn replay_all(&mut self) {
        if !self.sources.is_empty() {
            self.winner = self.replay(1);
        }
    }

    /// Plays every match below `node`, and returns the winner.
    fn replay(&mut self, node: usize) -> Code {
        if let Some(source) = node.checked_sub(self.sources.len()) {
            return self.code(source, 0);
        }
        let (a, b) = (self.replay(2 * node), self.replay(2 * node + 1));
        self.play(node, a, b)
    }
}
