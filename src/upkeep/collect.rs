//! Gives back the dead space of blob files, a round of merges at a time.

use std::collections::BTreeSet;

use super::compactor::Compactor;
use super::running::OnClose;
use crate::compaction::{BlobSpace, Job, RangeCompaction, Stacks};
use crate::error::Result;
use crate::fs::FileId;

/// A collection stops at this share of the dead space at which it began, so that the next is not due
/// at once. Going further would move values that are about to die anyway.
const KEPT_SHARE: f64 = 0.8;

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

    /// Moves the live values out of `files`, which then go.
    pub fn empty(&self, mut files: BTreeSet<FileId>) -> Result<()> {
        let mut most_files = usize::MAX;
        while !files.is_empty() {
            let (round, emptied, ranges) = self.look(|space| {
                let round = BTreeSet::from_iter(
                    space.first_of(&files, space.round_bytes()).take(most_files),
                );
                let (emptied, ranges) = (space.files(&round), space.ranges_that_refer_to(&round));
                (round, emptied, ranges)
            })?;
            if round.is_empty() {
                break;
            }
            match self.run(RangeCompaction { emptied, ..self.compactor.begin(ranges) }) {
                // Each file that goes makes room for the values of the next.
                Err(error) if error.is_disk_full() && round.len() > 1 => most_files = 1,
                Err(error) => return Err(error),
                Ok(()) => {
                    files.retain(|id| !round.contains(id));
                    most_files = most_files.saturating_add(most_files.div_ceil(2));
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
        if self.on_close == OnClose::Abandon {
            return self.compactor.finish(compaction);
        }
        let next_job = |stacks: Stacks| Ok(compaction.next_job(&stacks).map(Job::Merge));
        while self.compactor.run(self.on_close, next_job)? {}
        Ok(())
    }
}
