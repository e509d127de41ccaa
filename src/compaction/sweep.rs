//! Merges some key ranges all the way down, one bounded job at a time, to free their dead space.

use std::sync::Arc;

use super::limits::Limits;
use super::merge::MergeJob;
use super::stack::{Stack, Stacks};
use crate::entry::{Moment, RangeSet};
use crate::fs::FileId;
use crate::sstable::Table;
use crate::version::{Run, Version};

/// A sweep deals only with what was written before it began, so it ends even while writes go on.
pub struct Sweep {
    pub ranges: RangeSet,
    pub began: Moment,
    /// Tables from this id on were written during the sweep.
    pub first_new_table: FileId,
}

impl Sweep {
    /// `None` when the sweep is done.
    pub fn next_job(&self, version: &Version, limits: Limits) -> Option<MergeJob> {
        let stacks = Stacks::new(version, limits);
        let stack = stacks.levels.iter().flatten().find(|stack| {
            let mut swept = stack.tables.iter().filter(|table| self.includes(table));
            if stacks.is_last(stack) {
                Run::layer(swept.clone()).len() > 1 || swept.any(|table| self.may_shrink(table))
            } else {
                swept.next().is_some()
            }
        })?;
        let all_swept = |targets: &[&Stack], _| {
            targets.iter().all(|target| self.ranges.overlaps(&target.range))
        };
        Some(stacks.push_down(stack, all_swept))
    }

    fn includes(&self, table: &Arc<Table>) -> bool {
        table.summary().oldest_write <= self.began.seq
            && self.ranges.overlaps(&table.summary().range)
    }

    fn may_shrink(&self, table: &Table) -> bool {
        table.id() < self.first_new_table && table.summary().may_hold_dead_versions(self.began.now)
    }
}
