//! Upkeep for programs that end before background work can finish.
//!
//! Closing abandons the running merge, and dead space is first looked for seconds after the open. A
//! program that is always short-lived would so add tables for ever. Therefore a close, or the open
//! after an exit without one, does what is overdue. That work is measured against what the program
//! wrote itself, so each run pays a share and none pays for all the others.

use std::cell::Cell;

use super::Jobs;
use super::compactor::Compactor;
use super::reclaim;
use super::running::OnClose;
use crate::compaction::{self, Job, MergeJob, Stacks, overdue};
use crate::entry::RangeSet;
use crate::error::Result;
use crate::read::Reader;

/// A run merges about this many times what it wrote. Merging a row is several times quicker than
/// writing it.
const ALLOWANCE_FACTOR: u64 = 8;
/// Reading a dead byte costs this many times less than writing a live one.
const READS_PER_WRITE: u64 = 4;

pub struct CatchUp<'a> {
    pub reader: &'a Reader,
    pub jobs: &'a Jobs,
    pub compactor: &'a Compactor,
    /// The size of the tables that the run's own writes made.
    pub own_bytes: u64,
    /// What the run logged, large values included.
    pub logged_bytes: u64,
}

impl CatchUp<'_> {
    /// Keeps the number of tables, and so the cost of reads and opens, bounded.
    pub fn merge_overdue(&self) -> Result<()> {
        let (spent_bytes, mut level_0_jobs) = (Cell::new(0), 0);
        while self.merge(&spent_bytes, overdue::in_level_0)? {
            level_0_jobs += 1;
        }
        // A run that has pushed level 0 down leaves the rest to the next, unless it cannot wait.
        if self.merge(&spent_bytes, overdue::below_level_0)? || level_0_jobs > 0 {
            return Ok(());
        }
        let affordable = |stacks: &Stacks| {
            overdue::affordable(stacks, self.allowance_bytes().saturating_sub(spent_bytes.get()))
        };
        while self.merge(&spent_bytes, affordable)? {}
        Ok(())
    }

    /// Keeps the tables and blob files within a few times the size of the live rows.
    pub fn reclaim_overdue(&self) -> Result<()> {
        self.reclaim_tables()?;
        // A file that is mostly dead frees more than emptying it writes, so every run gains ground.
        let limits = self.jobs.limits();
        let most_bytes = (2 * (self.own_bytes + self.logged_bytes)).max(limits.table.size_bytes);
        let (collector, least_bytes) =
            (self.compactor.collector(OnClose::Finish), reclaim::min_overdue_bytes(limits) / 2);
        collector.reclaim(reclaim::OVERDUE_DEAD_SHARE, least_bytes, most_bytes).map(drop)
    }

    fn reclaim_tables(&self) -> Result<()> {
        while self.compactor.run(OnClose::Finish, |stacks| {
            let (horizon, nothing) = (self.reader.horizon(), RangeSet::default());
            Ok(compaction::drop_covered(&stacks, &horizon, nothing)?.map(Job::Rearrange))
        })? {}
        let estimate = self.compactor.with_stacks(OnClose::Finish, |stacks| {
            reclaim::overdue(self.reader, stacks.set_aside, stacks.limits)
        })?;
        let Some(overdue) = estimate.flatten() else { return Ok(()) };
        let compaction = self.compactor.begin(overdue.ranges);
        let (read_bytes, written_before) = (Cell::new(0), self.jobs.counts().merge_bytes);
        let most_bytes = self.allowance_bytes().max(self.jobs.limits().table.size_bytes);
        while self.merge(&read_bytes, |stacks| compaction.next_job(stacks))? {
            let written_bytes = self.jobs.counts().merge_bytes - written_before;
            let freed_bytes = read_bytes.get().saturating_sub(written_bytes);
            let has_done_enough =
                freed_bytes >= overdue.excess_bytes && read_bytes.get() >= self.allowance_bytes();
            // Freeing more than it wrote, every run gains ground.
            let has_done_its_share = freed_bytes > 2 * self.own_bytes
                && written_bytes + read_bytes.get() / READS_PER_WRITE >= most_bytes;
            if has_done_enough || has_done_its_share {
                break;
            }
        }
        Ok(())
    }

    fn allowance_bytes(&self) -> u64 {
        (ALLOWANCE_FACTOR * self.own_bytes).max(self.jobs.limits().table.size_bytes / 16)
    }

    /// Runs the merge that `choose` returns, if any, and adds its inputs to `read_bytes`.
    fn merge(
        &self,
        read_bytes: &Cell<u64>,
        choose: impl FnOnce(&Stacks) -> Option<MergeJob>,
    ) -> Result<bool> {
        self.compactor.run(OnClose::Finish, |stacks| {
            let job = choose(&stacks.with_pushes_of(self.allowance_bytes() / 2));
            read_bytes.set(read_bytes.get() + job.as_ref().map_or(0, compaction::input_bytes));
            Ok(job.map(Job::Merge))
        })
    }
}
