//! Decides which job runs next, and runs it on the thread that asks.
//!
//! # Invariants
//! - One flush and one compaction run at a time, each under its own lock.
//! - A caller that needs work done takes that lock, and then does the work unless the thread before
//!   it did. So nobody waits on a signal that might never come.

use std::sync::Arc;
use std::time::Duration;

use super::reclaim::{Activity, Reclaimer, Urgency};
use super::signal::Signals;
use super::{Installer, Jobs, WorkCounts};
use crate::commit::{Admission, Attempt, Drain, Pipeline};
use crate::compaction::{self, Job, NewTables, RangeCompaction, STACK_DEPTH, is_small};
use crate::entry::{Change, KeyRange, Mark, RangeSet, Seq, WriteBatch};
use crate::error::{Error, Result};
use crate::read::Reader;
use crate::sync::{AtomicBool, FairMutex, Mutex, Ordering};

/// Writers slow down from this depth of level 0 on, and stop at the next.
const SLOW_DEPTH: usize = 2 * STACK_DEPTH;
const STOP_DEPTH: usize = 4 * STACK_DEPTH;
/// Level 0 is overdue at this many small tables, even if they do not overlap.
const OVERDUE_SMALL_TABLES: usize = 8 * STACK_DEPTH;

/// What keeps a database that takes writes in shape.
pub struct Upkeep {
    reader: Arc<Reader>,
    pipeline: Arc<Pipeline>,
    jobs: Jobs,
    flushing: FairMutex<()>,
    compacting: FairMutex<()>,
    reclaimer: Mutex<Reclaimer>,
    signals: Signals,
    has_threads: bool,
    /// Whether the logs are started and the reserve is in place.
    admits_any_write: AtomicBool,
}

impl Upkeep {
    /// With `has_threads`, the caller must start [`Threads`](super::Threads) on the result.
    pub fn new(
        reader: Arc<Reader>,
        pipeline: Arc<Pipeline>,
        jobs: Jobs,
        has_threads: bool,
    ) -> Self {
        Self {
            reclaimer: Mutex::new(Reclaimer::new(pipeline.memtable_bytes())),
            reader,
            pipeline,
            jobs,
            flushing: FairMutex::new(()),
            compacting: FairMutex::new(()),
            signals: Signals::default(),
            has_threads,
            admits_any_write: AtomicBool::new(false),
        }
    }

    pub fn installer(&self) -> &Installer {
        self.jobs.installer()
    }

    pub fn counts(&self) -> WorkCounts {
        self.jobs.counts()
    }

    /// Turns every write so far into tables.
    pub fn flush(&self) -> Result<()> {
        self.flush_all()?;
        self.start_due_work();
        Ok(())
    }

    /// A manual compaction: flushes, and merges every table down to the last level.
    pub fn compact(&self) -> Result<()> {
        self.flush_all()?;
        self.compact_ranges(RangeSet::from_iter([KeyRange::everything()]))
    }

    /// Returns when no work is running or due.
    pub fn wait_idle(&self) -> Result<()> {
        self.run_due_work()?;
        // Only once: dead space is an estimate, which a compaction need not bring below the threshold.
        self.reclaim(Activity::Idle, Urgency::Now)?;
        self.run_due_work()
    }

    /// Commits the tables of a bulk load as the newest writes, if `validate` agrees.
    pub fn ingest(&self, tables: NewTables, validate: impl FnOnce() -> Result<()>) -> Result<()> {
        self.stall_for_compaction()?;
        // The rows must lie above every earlier write. The first flush does most of that work
        // while other writers still run.
        self.flush_all()?;
        let exclusive = self.pipeline.exclusive(None)?;
        validate()?;
        self.flush_all()?;
        let flushing = self.flushing.lock();
        self.reader.check_open()?;
        self.jobs.halt_on_failure("bulk load", || self.jobs.ingest(tables))?;
        drop((flushing, exclusive));
        self.start_due_work();
        Ok(())
    }

    /// Closing abandons the running merge. A program that only opens, writes and closes might never
    /// finish one, and would add to level 0 for ever. So now and then, such a close waits for one.
    pub fn catch_up_before_close(&self) -> Result<()> {
        let counts = self.counts();
        let has_written = self.pipeline.logged_bytes() + counts.flush_bytes > 0;
        if has_written && counts.merges == 0 { self.catch_up() } else { Ok(()) }
    }

    /// Compacts while level 0 is overdue. An open that has added tables does this too, for a program
    /// that always exits without closing.
    pub fn catch_up(&self) -> Result<()> {
        let is_overdue = || {
            let version = self.reader.view().version();
            let level_0 = version.levels()[0].iter();
            self.installer().level_0_depth() >= SLOW_DEPTH
                || level_0.filter(|table| is_small(table, self.jobs.limits())).count()
                    >= OVERDUE_SMALL_TABLES
        };
        while is_overdue() && self.compaction_step()? {}
        Ok(())
    }

    /// Flushes, marks the manifest as cleanly closed, and lets go of the logs and memtables. Commits
    /// must be refused, and the reader closed.
    pub fn close(&self) -> Result<()> {
        // If the writes cannot become tables, the logs can at least become durable.
        let flushed = self.flush_all().inspect_err(|_| drop(self.pipeline.sync()));
        let (_flushing, _compacting) = (self.flushing.lock(), self.compacting.lock());
        let outcome = match flushed.and_then(|()| self.installer().close()) {
            // It was opened on a full disk, and is left as durable as it was found.
            Err(error) if error.is_disk_full() && self.pipeline.logged_bytes() == 0 => Ok(()),
            outcome => outcome,
        };
        self.pipeline.release();
        self.installer().release();
        outcome
    }

    pub(super) fn signals(&self) -> &Signals {
        &self.signals
    }

    /// Flushes the oldest frozen memtable if, once this thread has the lock, there is one that
    /// holds a write up to `wanted`. Says whether it did.
    pub(super) fn flush_step(&self, wanted: Seq) -> Result<bool> {
        let _flushing = self.flushing.lock();
        self.pipeline.check_health()?;
        let is_due = matches!(&self.reader.view().pin().memtables[..],
            [_, .., oldest] if oldest.base_seq() < wanted);
        if !is_due {
            return Ok(false);
        }
        // Holding flushes back stops the writers too.
        self.stall_for_compaction()?;
        self.jobs.halt_on_failure("flush", || self.making_room(|| self.jobs.flush_oldest()))?;
        self.signals.compaction.raise();
        Ok(true)
    }

    /// Runs the compaction that is due, if there is one. Says whether it did.
    pub(super) fn compaction_step(&self) -> Result<bool> {
        self.run_compaction(|| {
            let version = self.reader.view().version();
            compaction::pick(&version, self.jobs.limits(), &self.reader.horizon())
        })
    }

    /// Compacts the ranges that hold dead space, if there is enough of it. Says whether there was.
    pub(super) fn reclaim(&self, activity: Activity, urgency: Urgency) -> Result<bool> {
        let compacting = self.compacting.lock();
        self.check_running()?;
        let dead_ranges = self.jobs.halt_on_failure("estimating dead space", || {
            self.reclaimer.lock().dead_ranges(&self.reader, activity, urgency)
        })?;
        drop(compacting);
        let Some(ranges) = dead_ranges else { return Ok(false) };
        if activity == Activity::Idle {
            self.flush_all()?;
        }
        self.compact_ranges(ranges).map(|()| true)
    }

    fn run_due_work(&self) -> Result<()> {
        while self.flush_step(Seq::LATEST)? || self.compaction_step()? {}
        Ok(())
    }

    fn flush_all(&self) -> Result<()> {
        self.pipeline.check_health()?;
        if self.pipeline.has_only_replayed_writes() {
            let _flushing = self.flushing.lock();
            self.making_room(|| self.jobs.start_logs())?;
        }
        let last = loop {
            match self.pipeline.freeze()? {
                Attempt::Done(last) => break last,
                Attempt::NoRoom { flush_through } => self.flush_step(flush_through)?,
            };
        };
        while self.flush_step(last)? {}
        Ok(())
    }

    /// Runs a step of a flush, for a caller that holds `flushing`. If the disk is full, it spends the
    /// reserve on dropping the tables that the memtables' range deletes cover, and tries again.
    fn making_room(&self, step: impl Fn() -> Result<()>) -> Result<()> {
        let outcome = step();
        let is_full = outcome.as_ref().is_err_and(Error::is_disk_full);
        let removed = if is_full { self.jobs.unflushed_removals() } else { RangeSet::default() };
        // After a failed write of the manifest, what the step has written must stay.
        if removed.ranges().is_empty() || self.installer().with_manifest(|_| ()).is_none() {
            return outcome;
        }
        self.spend_reserve()?;
        let compacting = self.compacting.lock();
        self.jobs.drop_removed_tables(removed)?;
        drop(compacting);
        step()
    }

    fn spend_reserve(&self) -> Result<()> {
        self.admits_any_write.store(false, Ordering::Release);
        self.installer().spend_reserve()
    }

    #[cold]
    fn prepare_for(&self, batch: &WriteBatch) -> Result<Admission> {
        let _flushing = self.flushing.lock();
        self.check_running()?;
        let is_short_of_room =
            || self.pipeline.has_only_replayed_writes() || !self.installer().has_room_for_removal();
        if only_removes_ranges(batch) && is_short_of_room() {
            self.spend_reserve()?;
            return self.jobs.start_logs().map(|()| Admission::OnReserve);
        }
        self.installer().restore_reserve()?;
        self.jobs.start_logs()?;
        self.admits_any_write.store(true, Ordering::Release);
        Ok(Admission::Ordinary)
    }

    /// Merges `ranges` down to the last level, alternating with the jobs that fall due meanwhile.
    fn compact_ranges(&self, ranges: RangeSet) -> Result<()> {
        // A job that is running now keeps versions for snapshots that may be gone. Waiting for it
        // makes its outputs count as old, so that they are compacted too.
        let compacting = self.compacting.lock();
        let compaction = RangeCompaction {
            ranges,
            began: self.reader.present(),
            first_new_table: self.jobs.next_table_id(),
        };
        drop(compacting);
        let next_job = || {
            let version = self.reader.view().version();
            Ok(compaction.next_job(&version, self.jobs.limits()).map(Job::Merge))
        };
        loop {
            self.compaction_step()?;
            if !self.run_compaction(next_job)? {
                return Ok(());
            }
        }
    }

    /// Waits for, or does, the compactions that must come before level 0 grows any deeper.
    fn stall_for_compaction(&self) -> Result<()> {
        while self.installer().level_0_depth() >= STOP_DEPTH && self.reader.check_open().is_ok() {
            match self.compaction_step() {
                Ok(true) => {}
                Ok(false) | Err(Error::Closed) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn run_compaction(&self, choose: impl FnOnce() -> Result<Option<Job>>) -> Result<bool> {
        let _compacting = self.compacting.lock();
        self.check_running()?;
        self.jobs.halt_on_failure("compaction", || {
            let Some(job) = choose()? else { return Ok(false) };
            self.jobs.compact(&job)?;
            self.signals.progress.notify_all();
            Ok(true)
        })
    }

    fn check_running(&self) -> Result<()> {
        self.reader.check_open()?;
        self.pipeline.check_health()
    }
}

/// Whether a batch has a range delete, and stores no value.
fn only_removes_ranges(batch: &WriteBatch) -> bool {
    let changes = || batch.writes_from(Mark::default()).map(|(write, _)| write.change);
    changes().any(|change| matches!(change, Change::RemoveUpTo { .. }))
        && !changes().any(|change| matches!(change, Change::Set { value: [_, ..], .. }))
}

impl Drain for Upkeep {
    fn admit(&self, batch: &WriteBatch) -> Result<Admission> {
        match self.admits_any_write.load(Ordering::Acquire) {
            true => Ok(Admission::Ordinary),
            false => self.prepare_for(batch),
        }
    }

    /// The removal has been committed, whatever comes of this.
    fn free_removed(&self) {
        let removed = self.jobs.unflushed_removals();
        let freed = self.flush_all().and_then(|()| self.compact_ranges(removed));
        if let Err(error) = freed.and(self.installer().restore_reserve()) {
            tracing::warn!(%error, "a removal has not freed all of its space");
        }
    }

    /// Wakes the background threads, or does their work if there are none. An error stops later
    /// writes, and is theirs to report.
    fn start_due_work(&self) {
        if self.has_threads {
            self.signals.flush.raise();
            self.signals.compaction.raise();
        } else {
            drop(self.run_due_work());
        }
    }

    fn flush_through(&self, last: Seq) -> Result<()> {
        while self.flush_step(last)? && self.pipeline.oldest_unflushed() <= last {}
        self.signals.flush.raise();
        Ok(())
    }

    fn backlog(&self) -> f32 {
        let excess_depth = self.installer().level_0_depth().saturating_sub(SLOW_DEPTH);
        excess_depth as f32 / (STOP_DEPTH - SLOW_DEPTH) as f32
    }

    fn await_progress(&self, timeout: Duration) -> bool {
        if self.has_threads {
            self.signals.progress.wait_for(timeout);
        }
        self.has_threads
    }
}
