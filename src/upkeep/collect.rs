//! Gives back the dead space of blob files, a round of merges at a time.

use std::collections::BTreeSet;

use super::compactor::Compactor;
use super::running::OnClose;
use crate::compaction::{BlobSpace, RangeCompaction, Stacks};
use crate::error::Result;
use crate::fs::FileId;

/// A collection stops at this share of the dead space at which it began, so that the next is not due
/// at once. Going further would move values that are about to die anyway.
const KEPT_SHARE: f64 = 0.8;
/// A removal on a full disk brings the dead share down to this, far below the usual.
const FULL_DISK_DEAD_SHARE: f64 = 0.04;
/// However little is dead, it moves about this many full rounds' worth, since writers need room.
const FULL_DISK_ROUNDS: u64 = 4;

pub struct Collector<'a> {
    pub compactor: &'a Compactor,
    pub on_close: OnClose,
}

impl Collector<'_> {
    /// Empties the deadest files if `due_share` of the database, and `least_bytes`, are dead in blob
    /// files. It moves about `most_bytes` at most. Says whether there was work.
    pub fn reclaim(&self, due_share: f64, least_bytes: u64, most_bytes: u64) -> Result<bool> {
        let files = self.look(|space| {
            if space.dead_share() < due_share || space.dead_bytes() < least_bytes {
                return BTreeSet::new();
            }
            space.first_of(&space.deadest(KEPT_SHARE * due_share), most_bytes).collect()
        })?;
        let has_work = !files.is_empty();
        self.empty(files).map(|()| has_work)
    }

    /// Frees dead space on a disk that has room for only one file's values.
    pub fn reclaim_on_full_disk(&self) -> Result<()> {
        let files = self.look(|space| {
            let mut files = space.deadest(FULL_DISK_DEAD_SHARE);
            let most_bytes = FULL_DISK_ROUNDS * space.round_bytes();
            files.extend(space.first_of(&space.deadest(0.0), most_bytes));
            files
        })?;
        self.empty_with_room(files, 0)
    }

    /// Moves the live values out of `files`, which then go.
    pub fn empty(&self, files: BTreeSet<FileId>) -> Result<()> {
        self.empty_with_room(files, u64::MAX)
    }

    /// `room_bytes` is what the disk is believed to have, beyond the room for one file's values. A round
    /// that overran it would stop between two merges, with the room used up and no file empty.
    fn empty_with_room(&self, mut files: BTreeSet<FileId>, mut room_bytes: u64) -> Result<()> {
        while !files.is_empty() {
            let (round, emptied, ranges, dead_bytes) = self.look(|space| {
                let most_bytes = space.round_bytes().min(room_bytes);
                let round = BTreeSet::from_iter(space.first_of(&files, most_bytes));
                let (emptied, ranges) = (space.files(&round), space.ranges_that_refer_to(&round));
                let dead_bytes = space.dead_bytes_in(&round);
                (round, emptied, ranges, dead_bytes)
            })?;
            if round.is_empty() {
                break;
            }
            match self.run(RangeCompaction { emptied, ..self.compactor.begin(ranges) }) {
                Err(error) if error.is_disk_full() && round.len() > 1 => room_bytes = 0,
                Err(error) => return Err(error),
                Ok(()) => {
                    files.retain(|id| !round.contains(id));
                    room_bytes = room_bytes.saturating_add(dead_bytes);
                }
            }
        }
        // A look at the tree also closes the files of the last round.
        self.look(|_| ())
    }

    /// Shows `look` the blob files as they are now.
    pub fn look<T>(&self, look: impl Fn(&BlobSpace) -> T) -> Result<T> {
        loop {
            let space = |stacks: Stacks| Ok(look(&BlobSpace::of(&stacks)));
            if let Some(seen) = self.compactor.with_stacks(self.on_close, space)? {
                return Ok(seen);
            }
        }
    }

    fn run(&self, compaction: RangeCompaction) -> Result<()> {
        match self.on_close {
            OnClose::Abandon => self.compactor.finish(compaction),
            OnClose::Finish => self.compactor.finish_one_by_one(&compaction, self.on_close),
        }
    }
}
