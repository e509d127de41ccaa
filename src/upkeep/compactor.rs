//! Runs compactions, one at a time, on the thread that asks.
//!
//! # Invariants
//! - A job is chosen and run under one lock, so its inputs are still in the tree when it ends.
//! - A table that turns out to be damaged is set aside before any other job runs, and is not an
//!   error for the caller. So damage never holds up flushes or writes.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Jobs;
use super::damage::Damage;
use super::reclaim::{self, Activity, Reclaimer, Urgency};
use super::signal::Signals;
use crate::compaction::{self, Job, RangeCompaction, STACK_DEPTH, Stacks};
use crate::entry::{KeyRange, RangeSet};
use crate::error::{Error, Result};
use crate::read::Reader;
use crate::sync::{FairMutex, Mutex};

/// Writers slow down from this depth of level 0 on, and stop at the next.
const SLOW_DEPTH: usize = 2 * STACK_DEPTH;
const STOP_DEPTH: usize = 4 * STACK_DEPTH;

/// What a job does once the database is being closed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnClose {
    Abandon,
    /// It is part of the open or the close itself.
    Finish,
}

pub struct Compactor {
    reader: Arc<Reader>,
    jobs: Arc<Jobs>,
    signals: Arc<Signals>,
    compacting: FairMutex<()>,
    reclaimer: Mutex<Reclaimer>,
    damage: Mutex<Damage>,
}

impl Compactor {
    pub fn new(
        reader: Arc<Reader>,
        jobs: Arc<Jobs>,
        signals: Arc<Signals>,
        reclaimer: Reclaimer,
    ) -> Self {
        let (compacting, reclaimer) = (FairMutex::new(()), Mutex::new(reclaimer));
        Self { reader, jobs, signals, compacting, reclaimer, damage: Mutex::default() }
    }

    /// Runs the job that is due, if there is one. Says whether to ask again.
    pub fn step(&self) -> Result<bool> {
        self.run(OnClose::Abandon, |stacks| compaction::pick(&stacks, &self.reader.horizon()))
    }

    /// 0 while level 0 is shallow, and 1 when flushes must wait.
    pub fn backlog(&self) -> f32 {
        let excess_depth = self.jobs.installer().level_0_depth().saturating_sub(SLOW_DEPTH);
        excess_depth as f32 / (STOP_DEPTH - SLOW_DEPTH) as f32
    }

    /// Waits for, or does, the jobs that must come before level 0 grows any deeper.
    pub fn make_room_in_level_0(&self) -> Result<()> {
        while self.backlog() >= 1.0 && self.reader.check_open().is_ok() {
            match self.step() {
                Ok(true) => {}
                Ok(false) | Err(Error::Closed) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Merges every table down to the last level. It tries those that were set aside again, and
    /// reports the first that is still damaged once it has done the rest.
    pub fn compact_all(&self) -> Result<()> {
        self.damage.lock().retry_all();
        let mut compaction = self.begin(RangeSet::from_iter([KeyRange::everything()]));
        compaction.recompressed = {
            let version = self.reader.view().version();
            let stale = version.tables().filter(|table| self.jobs.should_recompress(table));
            stale.map(|table| table.id()).collect()
        };
        self.finish(&compaction)?;
        self.damage().into_iter().next().map_or(Ok(()), Err)
    }

    /// Merges `ranges` down to the last level.
    pub fn compact_ranges(&self, ranges: RangeSet) -> Result<()> {
        self.finish(&self.begin(ranges))
    }

    /// Runs all jobs of `compaction`, alternating with those that fall due meanwhile.
    fn finish(&self, compaction: &RangeCompaction) -> Result<()> {
        loop {
            self.step()?;
            if !self
                .run(OnClose::Abandon, |stacks| Ok(compaction.next_job(&stacks).map(Job::Merge)))?
            {
                return Ok(());
            }
        }
    }

    pub fn begin(&self, ranges: RangeSet) -> RangeCompaction {
        // A job that is running now keeps versions for snapshots that may be gone. Waiting for it
        // makes its outputs count as old, so that they are compacted too.
        let _compacting = self.compacting.lock();
        let (began, first_new_table) = (self.reader.present(), self.jobs.next_table_id());
        RangeCompaction { ranges, began, first_new_table, recompressed: BTreeSet::new() }
    }

    /// The key ranges to compact, if enough is dead to make that worthwhile.
    pub fn dead_ranges(&self, activity: Activity, urgency: Urgency) -> Result<Option<RangeSet>> {
        let estimate = self.with_stacks(OnClose::Abandon, |stacks| {
            self.reclaimer.lock().dead_ranges(&self.reader, stacks.set_aside, activity, urgency)
        })?;
        Ok(estimate.flatten())
    }

    /// The key ranges of the tables that an idle database should rewrite, if there are any.
    pub fn ranges_to_rewrite(&self) -> Result<Option<RangeSet>> {
        let ranges = self.with_stacks(OnClose::Abandon, |stacks| {
            let view = reclaim::reclaimable(&self.reader, stacks.set_aside);
            Ok(compaction::worth_rewriting(&view.version, stacks.limits))
        })?;
        Ok(ranges.flatten())
    }

    /// Makes the next look for dead space a real one, after an attempt to free it has failed.
    pub fn forget_estimate(&self) {
        self.reclaimer.lock().forget();
    }

    /// Runs the job that `choose` returns, if any. Says whether the tree may have changed.
    pub fn run(
        &self,
        on_close: OnClose,
        choose: impl FnOnce(Stacks) -> Result<Option<Job>>,
    ) -> Result<bool> {
        let ran = self.with_stacks(on_close, |stacks| {
            let Some(job) = choose(stacks)? else { return Ok(false) };
            self.jobs.compact(&job, || self.check_wanted(on_close))?;
            self.signals.progress.notify_all();
            Ok(true)
        })?;
        Ok(ran.unwrap_or(true))
    }

    /// Shows `work` the tree, while no other job runs. `None` if it met new damage, or if damaged
    /// tables had to be set aside first.
    pub fn with_stacks<T>(
        &self,
        on_close: OnClose,
        work: impl FnOnce(Stacks) -> Result<T>,
    ) -> Result<Option<T>> {
        let _compacting = self.compacting.lock();
        self.check_wanted(on_close)?;
        self.jobs.supervise("a compaction", || {
            let version = self.reader.view().version();
            let set_aside = self.damage.lock().set_aside(&version);
            if let Some(edit) = set_aside.edit(&version) {
                return self.jobs.compact(&Job::Rearrange(edit), || Ok(())).map(|()| None);
            }
            match work(Stacks::new(&version, self.jobs.limits(), &set_aside)) {
                Err(error) if self.damage.lock().record(&error, &version) => {
                    tracing::error!(%error, "a damaged table is set aside; its rows cannot be compacted");
                    Ok(None)
                }
                outcome => outcome.map(Some),
            }
        })
    }

    /// What is wrong with each table that has been set aside.
    pub fn damage(&self) -> Vec<Error> {
        self.damage.lock().errors(&self.reader.view().version())
    }

    /// Runs `work` while no job runs.
    pub fn paused<T>(&self, work: impl FnOnce() -> T) -> T {
        let _compacting = self.compacting.lock();
        work()
    }

    #[inline]
    fn check_wanted(&self, on_close: OnClose) -> Result<()> {
        if on_close == OnClose::Finish { Ok(()) } else { self.reader.check_open() }
    }
}
