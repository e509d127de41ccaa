//! The one interface through which memtables and tables are read in key order.

use super::{RangeDelete, Reach, Seq, Stamp, is_below};
use crate::error::Result;
use crate::slice::Bytes;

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
        is_below(key, boundary) == (self == Self::Forward)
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
    pub const ALL: [Self; 3] = [Self::Aim, Self::Narrow, Self::Land];
}

/// Visits a source's keys in order, and each key's versions from newest to oldest.
///
/// It lends the key and the value that it stands on until it moves. The methods that read or leave
/// a version may be called only while [`Self::key`] gives one. After an error, seek again.
pub trait Cursor {
    /// The key as stored, keyspace id first. `None` before the first seek and after the last key.
    fn key(&self) -> Option<&[u8]>;

    fn stamp(&self) -> Stamp;

    /// A large value is read only when this is called.
    fn value(&self) -> Result<Bytes<'_>>;

    /// Moves to the same key's previous version, and says whether there is one.
    fn step_older(&mut self) -> Result<bool>;

    /// Moves to the next key's newest version. Returns how many leading bytes the two keys share.
    fn advance(&mut self) -> Result<usize>;

    /// Goes forward to the first key at or above `boundary`, or backward to the last key below it.
    fn seek(&mut self, boundary: &[u8]) -> Result<()> {
        SeekStep::ALL.into_iter().try_for_each(|step| self.take_seek_step(step, boundary))
    }

    fn take_seek_step(&mut self, step: SeekStep, boundary: &[u8]) -> Result<()>;

    /// Moves to the first version that a reader at `at` sees, and says whether there is one.
    #[inline]
    fn step_to_visible(&mut self, at: Seq) -> Result<bool> {
        while self.stamp().seq > at {
            if !self.step_older()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn has_range_deletes(&self) -> bool;

    /// The source's newest range delete over `key` that a reader at `at` sees. It shortens `reach`
    /// to keys that have the same answer.
    fn range_delete<'a>(
        &'a self,
        key: &[u8],
        at: Seq,
        reach: &mut Reach<'a>,
    ) -> Result<Option<&'a RangeDelete>>;
}
