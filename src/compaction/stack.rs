//! The tree as compaction sees it.
//!
//! A *stack* is a group of tables in one level that overlap each other and no others. A full stack
//! is merged and pushed one level down, where its output is cut so that each piece lands on one
//! stack. In the last level, it is merged in place and splits into new stacks. So a job is about
//! one stack large, however large the database is, and a key is written once for each level.

use std::collections::HashSet;
use std::sync::Arc;

use super::collect::small_files_within;
use super::limits::{Bulk, Limits, STACK_DEPTH};
use super::merge::MergeJob;
use super::outputs::Placement;
use super::scope::Scope;
use super::set_aside::SetAside;
use crate::entry::KeyRange;
use crate::sstable::{Origin, Table};
use crate::version::{Level, Run, Version};

/// A range delete in a job costs about as much memory as this many keys.
const KEYS_PER_RANGE_DELETE: u64 = 32;

pub fn bulk_of(table: &Table) -> Bulk {
    let summary = table.summary();
    let keys = summary.filter_entries() + KEYS_PER_RANGE_DELETE * summary.range_deletes;
    Bulk { size_bytes: table.size_bytes(), keys }
}

/// How much a merge reads.
pub fn input_bytes(job: &MergeJob) -> u64 {
    job.inputs.iter().map(|table| table.size_bytes()).sum()
}

pub struct Stack {
    pub level: usize,
    /// Oldest first.
    pub tables: Vec<Arc<Table>>,
    pub range: KeyRange,
    pub bulk: Bulk,
    /// The most tables that a lookup may have to ask here.
    pub depth: usize,
}

impl Stack {
    fn new(level: usize, tables: Vec<Arc<Table>>) -> Option<Self> {
        Some(Self {
            level,
            range: KeyRange::hull(tables.iter().map(|table| &table.summary().range))?,
            bulk: tables.iter().map(|table| bulk_of(table)).sum(),
            depth: if tables.len() == 1 { 1 } else { Run::layer(&tables).len() },
            tables,
        })
    }

    /// A level's stacks in key order. Level 0 counts as one, since any flush may span it all.
    fn in_level(level: usize, tables: &[Arc<Table>]) -> Vec<Self> {
        if level == 0 {
            return Vec::from_iter(Self::new(level, tables.to_vec()));
        }
        let range = |age: usize| &tables[age].summary().range;
        let mut by_start: Vec<usize> = (0..tables.len()).collect();
        by_start.sort_by_key(|&age| &range(age).start);
        let mut groups: Vec<Vec<usize>> = Vec::new();
        let mut end = None;
        for age in by_start {
            match groups.last_mut().filter(|_| end > Some(&range(age).start)) {
                Some(group) => group.push(age),
                None => groups.push(vec![age]),
            }
            end = end.max(Some(&range(age).end));
        }
        let stack = |mut ages: Vec<usize>| {
            ages.sort_unstable();
            Self::new(level, ages.into_iter().map(|age| tables[age].clone()).collect())
        };
        groups.into_iter().filter_map(stack).collect()
    }
}

/// A version's stacks, and the jobs that can be made of them.
pub struct Stacks<'v> {
    pub version: &'v Version,
    pub limits: Limits,
    pub set_aside: &'v SetAside,
    /// The merges that a new job must not disturb.
    pub running: &'v [Scope],
    /// A push takes no more tables once it has this much.
    push_limit: Bulk,
    pub levels: Vec<Vec<Stack>>,
}

impl<'v> Stacks<'v> {
    pub fn new(version: &'v Version, limits: Limits, set_aside: &'v SetAside) -> Self {
        let stacks_of = |(level, tables): (usize, &Level)| {
            let usable = tables.iter().filter(|table| !set_aside.contains(table));
            Stack::in_level(level, &Vec::from_iter(usable.cloned()))
        };
        let levels = version.levels().iter().enumerate().map(stacks_of).collect();
        Self { version, limits, set_aside, running: &[], push_limit: limits.job, levels }
    }

    pub fn beside(self, running: &'v [Scope]) -> Self {
        Self { running, ..self }
    }

    /// Keeps each push to about `size_bytes`, for a caller that waits for it.
    pub fn with_pushes_of(mut self, size_bytes: u64) -> Self {
        self.push_limit.size_bytes = self.push_limit.size_bytes.min(size_bytes);
        self
    }

    /// How many stacks a level should have at most, so that the one above pushes onto few.
    pub fn capacity(level: usize) -> usize {
        STACK_DEPTH.saturating_pow(level as u32).saturating_mul(3)
    }

    pub fn is_last(&self, stack: &Stack) -> bool {
        stack.level == self.version.last_level()
    }

    /// Moves a stack's oldest tables one level down, or merges it in place in the last level.
    ///
    /// The stacks of the last level that it would land on join the job, if it stays within its
    /// limit and `absorb` accepts them, given how much is being pushed.
    pub fn push_down(&self, stack: &Stack, absorb: impl Fn(&[&Stack], Bulk) -> bool) -> MergeJob {
        if self.is_last(stack) {
            return self.job(stack.tables.clone(), stack.level, Vec::new());
        }
        let mut pushed = Bulk::default();
        let within_limit = |table: &&Arc<Table>| {
            let has_room = pushed.share_of(self.push_limit) < 1.0;
            pushed = pushed + if has_room { bulk_of(table) } else { Bulk::default() };
            has_room
        };
        let inputs: Vec<_> = stack.tables.iter().take_while(within_limit).cloned().collect();
        let level = stack.level + 1;
        let targets: Vec<_> = self.levels[level]
            .iter()
            .filter(|target| target.range.overlaps(&stack.range))
            .collect();
        let together = pushed + targets.iter().map(|target| target.bulk).sum();
        if level == self.version.last_level()
            && together.share_of(self.push_limit) <= 1.25
            && absorb(&targets, pushed)
        {
            let absorbed = targets.iter().flat_map(|target| &target.tables).cloned();
            return self.job(absorbed.chain(inputs).collect(), level, Vec::new());
        }
        self.job(inputs, level, targets.iter().map(|target| target.range.clone()).collect())
    }

    /// A merge of `inputs`, oldest first, whose outputs join `stacks` in `output_level`. No table
    /// outside the job may lie between two inputs in age and overlap them.
    pub fn job(
        &self,
        inputs: Vec<Arc<Table>>,
        output_level: usize,
        stacks: Vec<KeyRange>,
    ) -> MergeJob {
        let ids: HashSet<_> = inputs.iter().map(|table| table.id()).collect();
        let is_input = |table: &Arc<Table>| ids.contains(&table.id());
        let levels = self.version.levels();
        let own_level = &levels[output_level];
        let older_here =
            &own_level[..own_level.iter().rposition(is_input).unwrap_or(own_level.len())];
        let older = levels[output_level + 1..].iter().flatten().chain(older_here);
        let oldest_write =
            inputs.iter().map(|table| table.summary().oldest_write).min().unwrap_or_default();
        let origin = match output_level {
            0 => Origin::TOP,
            _ => Origin::above_last_level(self.version.last_level() - output_level),
        };
        let placement = Placement {
            stacks,
            origin,
            emptied: small_files_within(self.version, &inputs, self.limits),
            ..Placement::above(older.filter(|table| !is_input(table)), oldest_write)
        };
        MergeJob { inputs, output_level, placement }
    }
}
