//! Chooses jobs for a program that is too short-lived for background work to finish.
//!
//! Such a program waits for these jobs, so they are kept near the size of what it wrote. One that is
//! larger is chosen only when a stack is far past due.

use super::limits::STACK_DEPTH;
use super::merge::MergeJob;
use super::pick::{compact_stack, is_small, join_small_stacks, pressure};
use super::stack::{Stack, Stacks, input_bytes};

const OVERDUE_DEPTH: usize = 2 * STACK_DEPTH;
/// Level 0 is overdue at this many small tables, even if they do not overlap.
const OVERDUE_SMALL_TABLES: usize = 8 * STACK_DEPTH;
/// A lower stack is overdue at this many times the depth or size at which it is due.
const OVERDUE_PRESSURE: f64 = 2.0;

/// The job that must run before level 0 gets another table.
pub fn in_level_0(stacks: &Stacks) -> Option<MergeJob> {
    let stack = stacks.levels[0].first()?;
    (lateness(stacks, stack) >= 1.0).then(|| compact_stack(stacks, stack))
}

/// Level 0 is overdue at a lateness of 1.
fn lateness(stacks: &Stacks, level_0: &Stack) -> f64 {
    let small_tables = level_0.tables.iter().filter(|table| is_small(table, stacks.limits)).count();
    (level_0.depth as f64 / OVERDUE_DEPTH as f64)
        .max(small_tables as f64 / OVERDUE_SMALL_TABLES as f64)
}

/// The job of the lowest stack below level 0 that is far past due.
pub fn below_level_0(stacks: &Stacks) -> Option<MergeJob> {
    let mut lowest_first = stacks.levels[1..].iter().rev().flatten();
    let stack = lowest_first.find(|stack| pressure(stacks, stack) >= OVERDUE_PRESSURE)?;
    Some(compact_stack(stacks, stack))
}

/// A job below level 0 that reads at most `allowance_bytes`, and keeps a stack from growing too
/// large for a later run to afford. There is none unless level 0 shows that background work does not
/// get done.
pub fn affordable(stacks: &Stacks, allowance_bytes: u64) -> Option<MergeJob> {
    stacks.levels[0].first().filter(|level_0| lateness(stacks, level_0) >= 0.75)?;
    let is_worthwhile = |stack: &&Stack| {
        let is_large = stack.bulk.share_of(stacks.limits.table) >= 2.0;
        stack.depth >= STACK_DEPTH || stack.depth > 1 && is_large
    };
    let lowest_first = stacks.levels[1..].iter().rev().flatten().filter(is_worthwhile);
    let jobs = lowest_first.map(|stack| compact_stack(stacks, stack));
    jobs.chain(join_small_stacks(stacks)).find(|job| input_bytes(job) <= allowance_bytes)
}
