//! Merges some key ranges down to the last level, one bounded job at a time. A manual compaction
//! does this for all keys, and reclaiming space does it for the ranges that hold dead rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::merge::MergeJob;
use super::stack::{Stack, Stacks};
use crate::blob::BlobFiles;
use crate::entry::{Moment, RangeSet};
use crate::fs::FileId;
use crate::sstable::Table;
use crate::version::Run;

/// It deals only with what was written before it began, so it ends even while writes go on.
pub struct RangeCompaction {
    pub ranges: RangeSet,
    pub began: Moment,
    /// Tables from this id on were written after it began.
    pub first_new_table: FileId,
    /// Tables to rewrite even if nothing else calls for it.
    pub recompressed: BTreeSet<FileId>,
    /// Blob files whose values move. No others do, so that freeing space needs little.
    pub emptied: BlobFiles,
}

impl RangeCompaction {
    /// A job that can start beside the running merges, if there is one.
    pub fn next_job(&self, stacks: &Stacks) -> Option<MergeJob> {
        let has_work = |stack: &&Stack| self.has_work_in(stacks, stack);
        // Lower levels wait for all that is still to land on them.
        let level = stacks.levels.iter().flatten().find(has_work)?.level;
        let all_included = |targets: &[&Stack], _| {
            targets.iter().all(|target| self.ranges.overlaps(&target.range))
        };
        let due = stacks.levels[level].iter().filter(has_work);
        let mut job = stacks.first_to_start(due, |stack| stacks.push_down(stack, all_included))?;
        job.placement.emptied = self.emptied.clone();
        Some(job)
    }

    pub fn is_done(&self, stacks: &Stacks) -> bool {
        !stacks.levels.iter().flatten().any(|stack| self.has_work_in(stacks, stack))
    }

    fn has_work_in(&self, stacks: &Stacks, stack: &Stack) -> bool {
        let mut included = stack.tables.iter().filter(|table| self.includes(table));
        if stacks.is_last(stack) {
            Run::layer(included.clone()).len() > 1 || included.any(|table| self.may_shrink(table))
        } else {
            included.next().is_some()
        }
    }

    fn includes(&self, table: &Arc<Table>) -> bool {
        table.summary().oldest_write <= self.began.seq
            && self.ranges.overlaps(&table.summary().range)
    }

    fn may_shrink(&self, table: &Table) -> bool {
        let summary = table.summary();
        // A table that was moved here keeps the form, or the format, that it was written in.
        let is_improvable = summary.may_hold_dead_versions(self.began.now) || !summary.is_final;
        let mut emptied = summary.blobs.iter().filter_map(|used| self.emptied.get(used.file));
        table.id() < self.first_new_table && is_improvable
            || self.recompressed.contains(&table.id())
            || emptied.any(|file| file.damage().is_none())
    }
}
