//! Flushes and compactions, one step at a time.
//!
//! Any thread may take a step. A caller that needs work done does it, or waits at the lock for the
//! thread that is doing it, so no one waits on a signal that might never come.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use super::Engine;
use super::tree::Cause;
use crate::commit::{Attempt, Committer};
use crate::compaction::{self, Job, MergeJob, Sweep};
use crate::entry::{KeyRange, RangeSet, Seq};
use crate::error::{Error, Result};
use crate::version::Edit;
use crate::wal::LogWriter;

impl Engine {
    /// Turns every write so far into tables.
    pub fn flush(&self) -> Result<()> {
        self.flush_all(self.committer()?)?;
        self.start_due_work();
        Ok(())
    }

    /// Flushes, and merges every table down to the last level.
    pub fn compact(&self) -> Result<()> {
        self.flush_all(self.committer()?)?;
        self.sweep(RangeSet::from_iter([KeyRange::everything()]))
    }

    /// Returns when no work is running or due.
    pub fn wait_idle(&self) -> Result<()> {
        self.check_open()?;
        let Some(committer) = &self.committer else { return Ok(()) };
        self.run_due_work(committer)?;
        // Only once: dead space is an estimate, which a sweep need not bring below the threshold.
        self.reclaim_when_idle(committer)?;
        self.run_due_work(committer)
    }

    pub(super) fn run_due_work(&self, committer: &Committer) -> Result<()> {
        while self.flush_step(committer, Seq::LATEST)? || self.compaction_step(committer)? {}
        Ok(())
    }

    /// Wakes the background threads, or does their work if there are none. An error stops later
    /// writes, and is theirs to report.
    pub(super) fn start_due_work(&self) {
        match &self.committer {
            Some(committer) if !self.options.background_threads => {
                drop(self.run_due_work(committer))
            }
            _ => {
                self.signals.flush.raise();
                self.signals.compaction.raise();
            }
        }
    }

    pub(super) fn flush_all(&self, committer: &Committer) -> Result<()> {
        committer.check_health()?;
        let last = loop {
            match committer.freeze()? {
                Attempt::Done(last) => break last,
                Attempt::NoRoom { oldest_base } => {
                    self.flush_step(committer, oldest_base.plus(1))?
                }
            };
        };
        while self.flush_step(committer, last)? {}
        Ok(())
    }

    /// Flushes the oldest frozen memtable if, once this thread's turn comes, there is one that
    /// holds a write up to `wanted`. Says whether it did.
    pub(super) fn flush_step(&self, committer: &Committer, wanted: Seq) -> Result<bool> {
        let _flushing = self.flushing.lock();
        committer.check_health()?;
        if !matches!(&self.view.pin().memtables[..], [_, .., oldest] if oldest.base_seq() < wanted)
        {
            return Ok(false);
        }
        // Holding flushes back stops the writers too.
        self.stall_for_compaction(committer)?;
        self.halt_on_failure(committer, "flush", || self.flush_oldest(committer))?;
        self.signals.compaction.raise();
        Ok(true)
    }

    /// Flushes the memtables that are frozen now.
    #[cold]
    pub(super) fn flush_frozen(&self, committer: &Committer) -> Result<()> {
        let active_base = self.view.pin().memtables.first().map(|active| active.base_seq());
        while self.flush_step(committer, active_base.unwrap_or_default())? {}
        Ok(())
    }

    /// Runs the compaction job that is due, if there is one. Says whether it did.
    pub(super) fn compaction_step(&self, committer: &Committer) -> Result<bool> {
        self.run_job(committer, || {
            compaction::pick(&self.view.version(), self.factory.limits, &self.horizon())
        })
    }

    /// Merges `ranges` down to the last level, taking turns with the jobs that fall due meanwhile.
    pub(super) fn sweep(&self, ranges: RangeSet) -> Result<()> {
        let committer = self.committer()?;
        // A job that is running now has older snapshots in mind, so its outputs are swept too.
        let compacting = self.compacting.lock();
        let sweep = Sweep {
            ranges,
            began: self.present(),
            first_new_table: self.factory.directory.next_id(),
        };
        drop(compacting);
        let next_job =
            || Ok(sweep.next_job(&self.view.version(), self.factory.limits).map(Job::Merge));
        loop {
            self.compaction_step(committer)?;
            if !self.run_job(committer, next_job)? {
                return Ok(());
            }
        }
    }

    /// Stops all writes if `work` fails or panics.
    pub(super) fn halt_on_failure<T>(
        &self,
        committer: &Committer,
        name: &str,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref::<&str>().copied());
            Err(Error::Panicked { message: text.unwrap_or("no message").to_owned() })
        });
        self.tree.free_retired();
        outcome.inspect_err(|error| {
            if !matches!(error, Error::Closed) {
                tracing::error!(%error, "{name} failed; writes are refused until the database is reopened");
                committer.refuse(error);
            }
        })
    }

    fn flush_oldest(&self, committer: &Committer) -> Result<()> {
        let started = Instant::now();
        let memtable = self.view.pin().memtables.last().cloned().expect("a memtable is frozen");
        let through = memtable.last_seq();
        // Tables may hold only what every future snapshot sees.
        committer.await_visible(through)?;
        let tables = compaction::flush(
            &self.factory,
            &memtable,
            Seq::LATEST,
            &self.view.version(),
            &self.horizon(),
        )?;
        drop(memtable);
        let size_bytes = tables.size_bytes();
        let spare = LogWriter::create(&self.factory.directory, self.factory.hash_seed)?;
        let cause = Cause::Flush { through, spare_log: spare.id() };
        self.tree
            .install(Edit::add_newest(tables.keep()), cause, || committer.recycle_log(spare))?;
        self.work.lock().count_flush(size_bytes);
        tracing::debug!(size_bytes, elapsed = ?started.elapsed(), "flushed a memtable");
        Ok(())
    }

    fn run_job(
        &self,
        committer: &Committer,
        choose: impl FnOnce() -> Result<Option<Job>>,
    ) -> Result<bool> {
        let _compacting = self.compacting.lock();
        self.check_open()?;
        committer.check_health()?;
        self.halt_on_failure(committer, "compaction", || {
            match choose()? {
                None => return Ok(false),
                Some(Job::Rearrange(edit)) => self.tree.install(edit, Cause::Compaction, || ())?,
                Some(Job::Merge(job)) => self.merge(&job)?,
            }
            self.signals.progress.notify_all();
            Ok(true)
        })
    }

    fn merge(&self, job: &MergeJob) -> Result<()> {
        let started = Instant::now();
        let merged = job.run(&self.factory, &self.horizon(), || self.check_open())?;
        let (size_bytes, level) = (merged.tables.size_bytes(), job.output_level);
        self.work.lock().count_merge(&merged, started.elapsed());
        let removed = job.inputs.iter().map(|table| table.id()).collect();
        self.tree.install(
            Edit::Replace { removed, added: merged.tables.keep(), level },
            Cause::Compaction,
            || (),
        )?;
        tracing::debug!(inputs = job.inputs.len(), level, size_bytes, elapsed = ?started.elapsed(), "merged tables");
        Ok(())
    }
}
