//! Merges that scans ask for. A scan seeks in every run, so a merge is due once scans have lost about
//! as long to its tables as it will take. That at most doubles what they would have lost anyway, and
//! a tree that is mostly scanned ends as one run.

use std::sync::Arc;

use super::limits::Bulk;
use super::merge::MergeJob;
use super::stack::{Stack, Stacks, bulk_of};
use crate::sstable::Table;
use crate::version::Run;

/// A seek in one more table costs about as much as merging this many keys, or bytes.
const KEYS_PER_SEEK: u64 = 4;
const BYTES_PER_SEEK: u64 = 1024;
/// The fixed cost of a job, in seeks.
const SEEKS_PER_JOB: u64 = 20_000;

pub fn is_due(stacks: &Stacks, stack: &Stack) -> bool {
    match stacks.is_last(stack) {
        true => paid_top(stack).is_some(),
        // Moving down is the first step to being rid of all its seeks.
        false => seeks_in(&stack.tables) >= cost_in_seeks(&stack.tables),
    }
}

/// The merge of a stack in the last level, or of its newest tables, that scans have paid for.
pub fn merge_in_place(stacks: &Stacks, stack: &Stack) -> Option<MergeJob> {
    let top = paid_top(stack).filter(|_| stacks.is_last(stack))?;
    Some(stacks.job(top.to_vec(), stack.level, Vec::new()))
}

/// As many of the newest tables as are worth merging.
fn paid_top(stack: &Stack) -> Option<&[Arc<Table>]> {
    (0..stack.tables.len()).map(|oldest| &stack.tables[oldest..]).find(|top| {
        let (seeks, cost) = (seeks_in(top), cost_in_seeks(top));
        // A scan will still seek once in the result.
        seeks >= cost && seeks - seeks / Run::layer(*top).len() as u64 >= cost
    })
}

fn seeks_in(tables: &[Arc<Table>]) -> u64 {
    tables.iter().map(|table| table.seeks()).sum()
}

fn cost_in_seeks(tables: &[Arc<Table>]) -> u64 {
    let Bulk { size_bytes, keys } = tables.iter().map(|table| bulk_of(table)).sum();
    (keys / KEYS_PER_SEEK).max(size_bytes / BYTES_PER_SEEK) + SEEKS_PER_JOB
}
