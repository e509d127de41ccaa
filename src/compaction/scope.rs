//! Which merges may run side by side.
//!
//! A merge's inputs stay in the tree until its outputs take their place. Versions can change order
//! only if two merges put the same keys into one level, so that is ruled out, as is sharing an input.
//! A push onto a stack may run beside the push of that stack, whose tables are all older than its
//! own. What a merge was told lies beneath it can only shrink meanwhile.

use std::collections::BTreeSet;

use super::limits::Limits;
use super::merge::MergeJob;
use super::stack::{Stack, Stacks};
use crate::entry::KeyRange;
use crate::fs::FileId;
use crate::sstable::Table;

/// What a merge needs to itself, from when it is chosen until it is installed.
#[derive(Clone, PartialEq, Eq)]
pub struct Scope {
    inputs: BTreeSet<FileId>,
    /// Holds every input, and so every output.
    range: KeyRange,
    output_level: usize,
    memory_bytes: usize,
}

impl Scope {
    pub fn of(job: &MergeJob, limits: Limits) -> Self {
        let summaries = || job.inputs.iter().map(|table| table.summary());
        let keys = summaries().map(|summary| summary.keys as usize).sum();
        Self {
            inputs: summaries().map(|summary| summary.id).collect(),
            range: KeyRange::hull(summaries().map(|it| &it.range)).expect("a merge has an input"),
            output_level: job.output_level,
            memory_bytes: job.memory_bytes() + limits.buffer_bytes_beside(keys),
        }
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        self.writes_to(other.output_level, &other.range) || !self.inputs.is_disjoint(&other.inputs)
    }

    fn writes_to(&self, level: usize, range: &KeyRange) -> bool {
        self.output_level == level && self.range.overlaps(range)
    }
}

impl Stacks<'_> {
    pub fn is_being_merged(&self, table: &Table) -> bool {
        self.running.iter().any(|merge| merge.inputs.contains(&table.id()))
    }

    pub fn is_busy(&self, stack: &Stack) -> bool {
        stack.tables.iter().any(|table| self.is_being_merged(table))
    }

    /// Whether the outputs of a running merge may come to overlap `table`.
    pub fn is_amid_a_merge(&self, table: &Table) -> bool {
        self.running.iter().any(|merge| merge.range.overlaps(&table.summary().range))
    }

    /// The job of the first of `due` that can start now. One that has to wait keeps its place: no
    /// later job takes its memory, gets in its way, or adds to its stack.
    pub fn first_to_start<'s>(
        &self,
        due: impl Iterator<Item = &'s Stack>,
        job_of: impl Fn(&Stack) -> MergeJob,
    ) -> Option<MergeJob> {
        let mut waiting: Vec<(&Stack, Scope)> = Vec::new();
        for stack in due.take_while(|_| self.has_free_slot()).filter(|it| !self.is_busy(it)) {
            let job = job_of(stack);
            let scope = Scope::of(&job, self.limits);
            let must_follow = |(stack, earlier): &(&Stack, Scope)| {
                scope.conflicts_with(earlier) || scope.writes_to(stack.level, &stack.range)
            };
            if self.is_clear(&scope) && !waiting.iter().any(must_follow) {
                return self.has_memory_for(&scope).then_some(job);
            }
            waiting.push((stack, scope));
        }
        None
    }

    pub fn can_start(&self, job: &MergeJob) -> bool {
        let scope = Scope::of(job, self.limits);
        self.has_free_slot() && self.is_clear(&scope) && self.has_memory_for(&scope)
    }

    pub fn has_free_slot(&self) -> bool {
        self.running.len() < self.limits.merges
    }

    fn is_clear(&self, scope: &Scope) -> bool {
        !self.running.iter().any(|merge| merge.conflicts_with(scope))
    }

    /// A merge that runs alone always has, since [`Limits::job`] is cut to fit.
    fn has_memory_for(&self, scope: &Scope) -> bool {
        let taken_bytes: usize = self.running.iter().map(|merge| merge.memory_bytes).sum();
        self.running.is_empty() || taken_bytes + scope.memory_bytes <= self.limits.memory_bytes
    }
}
