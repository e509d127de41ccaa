//! Merges some key ranges down to the last level, one bounded job at a time. A manual compaction
//! does this for all keys, and reclaiming space does it for the ranges that hold dead rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::merge::MergeJob;
use super::stack::{Stack, Stacks};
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
}

impl RangeCompaction {
    /// `None` when nothing is left to do.
    pub fn next_job(&self, stacks: &Stacks) -> Option<MergeJob> {
        let stack = stacks.levels.iter().flatten().find(|stack| {
            let mut included = stack.tables.iter().filter(|table| self.includes(table));
            if stacks.is_last(stack) {
                Run::layer(included.clone()).len() > 1
                    || included.any(|table| self.may_shrink(table))
            } else {
                included.next().is_some()
            }
        })?;
        let all_included = |targets: &[&Stack], _| {
            targets.iter().all(|target| self.ranges.overlaps(&target.range))
        };
        Some(stacks.push_down(stack, all_included))
    }

    fn includes(&self, table: &Arc<Table>) -> bool {
        table.summary().oldest_write <= self.began.seq
            && self.ranges.overlaps(&table.summary().range)
    }

    fn may_shrink(&self, table: &Table) -> bool {
        let summary = table.summary();
        // A table that was moved here keeps the form, or the format, that it was written in.
        let is_improvable = summary.may_hold_dead_versions(self.began.now) || !summary.is_final;
        table.id() < self.first_new_table && is_improvable
            || self.recompressed.contains(&table.id())
    }
}
