//! Chooses the next job that the tree's shape calls for.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::limits::{Bulk, Limits, STACK_DEPTH};
use super::merge::MergeJob;
use super::scanned;
use super::stack::{Stack, Stacks, bulk_of};
use crate::entry::{Layer, RangeSet};
use crate::error::Result;
use crate::read::Horizon;
use crate::sstable::Table;
use crate::version::{Edit, Resize, Run};

/// A stack at this pressure goes before anything that could add to it.
const URGENT: f64 = 1.5;
/// Level 0 is due at this many tables, even if they do not overlap.
const LEVEL_0_TABLES: usize = 4 * STACK_DEPTH;

pub enum Job {
    /// Changes only the manifest.
    Rearrange(Edit),
    Merge(MergeJob),
}

/// The job that is due and can start beside the running merges, if any.
pub fn pick(stacks: &Stacks, horizon: &Horizon) -> Result<Option<Job>> {
    let dropped = drop_covered(stacks, horizon, RangeSet::default())?;
    if let Some(edit) = dropped.or_else(|| trivial_move(stacks)) {
        return Ok(Some(Job::Rearrange(edit)));
    }
    if let resize @ Some(_) = resize(stacks) {
        // It renumbers the levels that running merges write to.
        let edit = stacks.running.is_empty().then(|| Edit { resize, ..Edit::default() });
        return Ok(edit.map(Job::Rearrange));
    }
    let merge = stacks.first_to_start(due_stacks(stacks), |stack| {
        let for_scans = scanned::merge_in_place(stacks, stack);
        for_scans
            .filter(|_| pressure(stacks, stack) < 1.0)
            .unwrap_or_else(|| compact_stack(stacks, stack))
    });
    let can_start = |job: &MergeJob| stacks.can_start(job) && !has_waiting_job(stacks);
    Ok(merge.or_else(|| join_small_stacks(stacks).filter(can_start)).map(Job::Merge))
}

/// Whether a job is due and has a thread, though [`pick`] has not returned it. It waits for running
/// merges to end, so work that is not due must not take their place.
pub fn has_waiting_job(stacks: &Stacks) -> bool {
    !stacks.running.is_empty()
        && stacks.has_free_slot()
        && (resize(stacks).is_some() || due_stacks(stacks).any(|stack| !stacks.is_busy(stack)))
}

/// In the order in which to merge them.
fn due_stacks<'s>(stacks: &'s Stacks) -> impl Iterator<Item = &'s Stack> {
    let scanned = stacks.levels.iter().flatten().filter(|stack| scanned::is_due(stacks, stack));
    fullest_first(stacks).chain(scanned)
}

/// Drops, unread, the tables that newer range deletes wholly cover for every reader. `deleted` is
/// what such deletes cover above all of the tables.
pub fn drop_covered(
    stacks: &Stacks,
    horizon: &Horizon,
    mut deleted: RangeSet,
) -> Result<Option<Edit>> {
    let mut removed = BTreeSet::new();
    for run in stacks.version.runs() {
        let mut ranges = Vec::new();
        for table in &run.tables {
            if deleted.covers(&table.summary().range) {
                removed.extend((!stacks.is_being_merged(table)).then(|| table.id()));
                continue;
            } else if stacks.set_aside.contains(table) {
                continue;
            }
            let deletes = table.range_deletes()?.iter().flat_map(Layer::deletes);
            ranges.extend(
                deletes
                    .filter(|delete| delete.seq <= horizon.oldest().seq)
                    .map(|delete| delete.range.clone()),
            );
        }
        if !ranges.is_empty() {
            deleted = deleted.ranges().iter().cloned().chain(ranges).collect();
        }
    }
    Ok((!removed.is_empty()).then(|| Edit { removed, ..Edit::default() }))
}

/// Whether a table is too small to be left as it is.
pub fn is_small(table: &Table, limits: Limits) -> bool {
    bulk_of(table).share_of(limits.table) < 0.25
}

/// Moves large tables that overlap nothing older straight to the last level.
fn trivial_move(stacks: &Stacks) -> Option<Edit> {
    let (version, level) = (stacks.version, stacks.version.last_level());
    let settled: HashSet<_> = version.levels()[level].iter().map(|table| table.id()).collect();
    let can_move = |table: &&Arc<Table>| {
        !settled.contains(&table.id())
            && !is_small(table, stacks.limits)
            && !stacks.is_amid_a_merge(table)
    };
    let added: Vec<_> = version.runs().last()?.tables.iter().filter(can_move).cloned().collect();
    (!added.is_empty()).then(|| Edit::replace(&added, &added, level))
}

/// Gives the tree as many levels as its last one needs.
fn resize(stacks: &Stacks) -> Option<Resize> {
    let last = stacks.version.last_level();
    let count = stacks.levels[last].len();
    if count > Stacks::capacity(last) {
        return Some(Resize::AddLevel);
    }
    (last > 1 && stacks.levels[1].is_empty() && count <= Stacks::capacity(last - 1) / 2)
        .then_some(Resize::RemoveLevel)
}

/// A stack is due at a pressure of 1.
pub fn pressure(stacks: &Stacks, stack: &Stack) -> f64 {
    let crowding = match stack.level {
        0 => stack.tables.len() as f64 / LEVEL_0_TABLES as f64,
        _ if stacks.is_last(stack) && stack.depth == 1 => return 0.0,
        _ => 0.0,
    };
    // In the last level, size is a reason to merge because the stack then splits.
    let splits =
        |table: &&Arc<Table>| !(stacks.is_last(stack) && is_oversized(table, stacks.limits));
    let bulk: Bulk = stack.tables.iter().filter(splits).map(|table| bulk_of(table)).sum();
    crowding.max(stack.depth as f64 / STACK_DEPTH as f64).max(bulk.share_of(stacks.limits.job))
}

/// Whether most of a table is one key, with a huge value or many versions. No merge can cut that.
fn is_oversized(table: &Table, limits: Limits) -> bool {
    table.size_bytes() > 3 * limits.table.size_bytes
}

/// The tables of a stack that lie above an oversized one which outweighs them all. Merging only those
/// rewrites each version of a growing key a logarithmic number of times.
fn above_oversized(stack: &Stack, limits: Limits) -> Option<&[Arc<Table>]> {
    let mut newer_bytes = 0;
    let mut tops = stack.tables.iter().enumerate().rev().filter_map(|(age, table)| {
        let outweighs = is_oversized(table, limits) && table.size_bytes() > newer_bytes;
        newer_bytes += table.size_bytes();
        outweighs.then(|| &stack.tables[age + 1..])
    });
    tops.find(|top| Run::layer(*top).len() > 1)
}

/// The stacks that are due by their own size or their level's, in the order in which to merge them.
fn fullest_first<'s>(stacks: &'s Stacks) -> impl Iterator<Item = &'s Stack> {
    let pressure = |stack: &Stack| pressure(stacks, stack);
    let lowest_first = stacks.levels.iter().rev().flatten().filter(|it| pressure(it) >= 1.0);
    let (urgent, mut due): (Vec<_>, Vec<_>) = lowest_first.partition(|it| pressure(it) >= URGENT);
    due.sort_by(|a, b| pressure(a).total_cmp(&pressure(b)));
    let in_crowded_levels = (1..stacks.version.last_level()).filter_map(|level| {
        let idle = stacks.levels[level].iter().filter(|stack| !stacks.is_busy(stack));
        let is_crowded = idle.clone().count() > Stacks::capacity(level);
        idle.max_by_key(|stack| stack.bulk.size_bytes).filter(|_| is_crowded)
    });
    urgent.into_iter().chain(due.into_iter().rev()).chain(in_crowded_levels)
}

pub fn compact_stack(stacks: &Stacks, stack: &Stack) -> MergeJob {
    let above_oversized =
        || above_oversized(stack, stacks.limits).filter(|_| stacks.is_last(stack));
    match small_top(stack, stacks.limits).or_else(above_oversized) {
        Some(top) => stacks.job(top.to_vec(), stack.level, Vec::new()),
        None => stacks.push_down(stack, |targets, pushed| {
            targets.iter().map(|target| target.bulk.size_bytes).sum::<u64>()
                <= 2 * pushed.size_bytes
        }),
    }
}

/// The newest tables of a deep stack, if they are so small that the rest need not be rewritten.
fn small_top(stack: &Stack, limits: Limits) -> Option<&[Arc<Table>]> {
    const FEWEST: usize = STACK_DEPTH / 2;
    let mut taken = Bulk::default();
    let stays = stack.tables.iter().rev().enumerate().position(|(newer, table)| {
        let outweighs = newer >= FEWEST && table.size_bytes() > 2 * taken.size_bytes;
        taken = taken + bulk_of(table);
        outweighs || taken.share_of(limits.table) > 0.5
    })?;
    let top = &stack.tables[stack.tables.len() - stays..];
    (stack.depth >= STACK_DEPTH && Run::layer(top).len() >= FEWEST).then_some(top)
}

/// Joins neighbouring stacks that together make less than one table.
pub fn join_small_stacks(stacks: &Stacks) -> Option<MergeJob> {
    let fit_one_table = |group: &&[Stack]| {
        group.iter().map(|stack| stack.bulk).sum::<Bulk>().share_of(stacks.limits.table) < 1.0
    };
    let group =
        stacks.levels.iter().find_map(|level| level.windows(STACK_DEPTH).find(fit_one_table))?;
    let inputs = group.iter().flat_map(|stack| &stack.tables).cloned().collect();
    Some(stacks.job(inputs, group[0].level, Vec::new()))
}
