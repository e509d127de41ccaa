//! What the rest of the database asks of upkeep, in terms of flushes and compactions.
//!
//! A caller that needs work done takes that work's lock, and then does it unless the thread before it
//! did. So nobody waits on a signal that might never come, and a caller sees the error of a job that
//! keeps failing.

use std::sync::Arc;
use std::time::Duration;

use super::admission::Admitter;
use super::catch_up::CatchUp;
use super::compactor::Compactor;
use super::flusher::Flusher;
use super::interleaving::Interleaving;
use super::presort::Presorter;
use super::reclaim::{self, Activity, Reclaimer, Urgency};
use super::retries::Work;
use super::running::OnClose;
use super::signals::Signals;
use super::{Installer, Jobs, Rate, RateLimiter, WorkCounts};
use crate::commit::{Admission, Drain, Pipeline};
use crate::compaction::NewTables;
use crate::entry::{KeyRange, RangeSet, Seq, WriteBatch};
use crate::error::{Error, Result};
use crate::read::Reader;
use crate::sync::Mutex;

/// What keeps a database that takes writes in shape.
pub struct Upkeep {
    reader: Arc<Reader>,
    pipeline: Arc<Pipeline>,
    jobs: Arc<Jobs>,
    admitter: Admitter,
    flusher: Arc<Flusher>,
    compactor: Arc<Compactor>,
    signals: Arc<Signals>,
    presorter: Presorter,
    /// Held from an estimate of dead space until the last of its jobs has ended.
    reclaiming: Mutex<()>,
    has_threads: bool,
}

impl Upkeep {
    /// With `has_threads`, the caller must start [`Threads`](super::Threads) on the result.
    pub fn new(
        reader: Arc<Reader>,
        pipeline: Arc<Pipeline>,
        jobs: Jobs,
        has_threads: bool,
    ) -> Self {
        let (merges, jobs) = (jobs.limits().merges, Arc::new(jobs));
        let signals = Arc::new(Signals::new(if has_threads { merges } else { 0 }));
        let seed = jobs.simulation_seed().filter(|_| !has_threads && merges > 1);
        let compactor = Arc::new(Compactor::new(
            reader.clone(),
            jobs.clone(),
            signals.clone(),
            Reclaimer::new(pipeline.memtable_bytes()),
            seed.map(Interleaving::new),
        ));
        let flusher = Arc::new(Flusher::new(
            reader.clone(),
            pipeline.clone(),
            jobs.clone(),
            compactor.clone(),
            signals.clone(),
        ));
        let admitter = Admitter::new(
            reader.clone(),
            pipeline.clone(),
            jobs.clone(),
            flusher.clone(),
            compactor.clone(),
        );
        let presorter = Presorter::new(pipeline.memtable_bytes());
        Self {
            reader,
            pipeline,
            jobs,
            admitter,
            flusher,
            compactor,
            signals,
            presorter,
            reclaiming: Mutex::new(()),
            has_threads,
        }
    }

    pub fn installer(&self) -> &Installer {
        self.jobs.installer()
    }

    pub fn counts(&self) -> WorkCounts {
        self.jobs.counts()
    }

    pub fn limiter(&self) -> &RateLimiter {
        self.jobs.limiter()
    }

    /// The error that has stopped writes for good, if one has.
    pub fn fatal_error(&self) -> Option<Error> {
        self.pipeline.check_health().err().filter(|error| !matches!(error, Error::Closed))
    }

    /// Why work that will be tried again has last failed.
    pub fn retried_error(&self) -> Option<Error> {
        self.jobs.retries().error().filter(|_| self.fatal_error().is_none())
    }

    /// What is wrong with each table that compaction has set aside.
    pub fn damage(&self) -> Vec<Error> {
        self.compactor.damage()
    }

    /// Turns every write so far into tables.
    pub fn flush(&self) -> Result<()> {
        self.flusher.flush_all()?;
        self.start_due_work();
        Ok(())
    }

    /// A manual compaction: flushes, and merges the tables over `range` down to the last level.
    pub fn compact(&self, range: &KeyRange) -> Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        self.flusher.flush_all()?;
        self.compactor.compact_manually(range)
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
        self.flusher.ingest(tables, validate)?;
        self.start_due_work();
        Ok(())
    }

    /// Does what the last run would have done at its close, had it closed. A failure that matters
    /// is recorded in the pipeline, and the first write reports it.
    pub fn catch_up_after_exit(&self) {
        // Its last writes have just been replayed into the newest table.
        let newest_bytes = self.reader.view().version().tables().last().map(|it| it.size_bytes());
        let catch_up = self.catch_up(newest_bytes.unwrap_or(0));
        let work = || catch_up.reclaim_overdue().and_then(|()| catch_up.merge_overdue());
        drop(self.limiter().lifted(work));
    }

    /// Flushes, does what is overdue, marks the manifest as cleanly closed, and lets go of the logs
    /// and memtables. Commits must be refused, and the reader closed.
    pub fn close(&self) -> Result<()> {
        // If the writes cannot become tables, the logs can at least become durable.
        let flushed = self.flusher.flush_all().inspect_err(|_| drop(self.pipeline.sync()));
        self.flusher.paused(|| {
            let caught_up = flushed.and_then(|()| self.catch_up_before_close());
            self.compactor.paused(|| {
                let outcome = match caught_up.and_then(|()| self.installer().close()) {
                    // It was opened on a full disk, and is left as durable as it was found.
                    Err(error) if error.is_disk_full() && self.pipeline.logged_bytes() == 0 => {
                        Ok(())
                    }
                    outcome => outcome,
                };
                self.pipeline.release();
                self.installer().release();
                outcome
            })
        })
    }

    pub(super) fn signals(&self) -> &Signals {
        &self.signals
    }

    pub(super) fn presorter(&self) -> &Presorter {
        &self.presorter
    }

    pub(super) fn flusher(&self) -> &Flusher {
        &self.flusher
    }

    pub(super) fn compactor(&self) -> &Compactor {
        &self.compactor
    }

    /// Compacts the ranges and empties the blob files that hold dead space, if there is enough of it.
    /// An idle database also rewrites what is loosely packed or in an older format. Says whether there was work.
    pub(super) fn reclaim(&self, activity: Activity, urgency: Urgency) -> Result<bool> {
        // Between two jobs of another thread's, nothing would seem to be running or due.
        let turn = match urgency {
            Urgency::Now => Some(self.reclaiming.lock()),
            Urgency::Routine => self.reclaiming.try_lock(),
        };
        let Some(_turn) = turn else { return Ok(false) };
        self.jobs.retries().note(Work::Reclaim, self.try_reclaim(activity, urgency))
    }

    fn try_reclaim(&self, activity: Activity, urgency: Urgency) -> Result<bool> {
        let memtable_bytes = self.pipeline.memtable_bytes();
        if activity == Activity::Idle
            && reclaim::should_seal_blob_files(&self.reader.view().hold(), memtable_bytes)?
        {
            self.flusher.flush_all()?;
        }
        let dead = self.compactor.dead_ranges(activity, urgency)?;
        let reclaimed =
            self.compact_any(dead, activity).inspect_err(|_| self.compactor.forget_estimate())?;
        let rewrote = activity == Activity::Idle
            && self.compact_any(self.compactor.ranges_to_rewrite()?, activity)?;
        let least_bytes = reclaim::min_dead_bytes(memtable_bytes);
        let collector = self.compactor.collector(OnClose::Abandon);
        let collected = collector.reclaim(activity.due_blob_share(), least_bytes, u64::MAX)?;
        Ok(reclaimed || rewrote || collected)
    }

    fn compact_any(&self, ranges: Option<RangeSet>, activity: Activity) -> Result<bool> {
        let Some(ranges) = ranges else { return Ok(false) };
        if activity == Activity::Idle {
            self.flusher.flush_all()?;
        }
        self.compactor.compact_ranges(ranges).map(|()| true)
    }

    fn run_due_work(&self) -> Result<()> {
        while self.flusher.step(Seq::LATEST)? || self.compactor.step()? {}
        Ok(())
    }

    fn do_background_work(&self) -> Result<()> {
        while self.flusher.step(Seq::LATEST)? {}
        self.compactor.do_background_work()
    }

    /// Only a failure that would have stopped writes is an error: the next run can do this too.
    fn catch_up_before_close(&self) -> Result<()> {
        let (counts, now) = (self.counts(), self.reader.now());
        let has_written = self.pipeline.logged_bytes() + counts.flush_bytes > 0;
        let has_expired_rows =
            self.reader.view().version().tables().any(|table| table.summary().first_expiry <= now);
        let catch_up = self.catch_up(counts.flush_bytes);
        if has_written || has_expired_rows {
            drop(catch_up.reclaim_overdue());
        }
        // A program that has finished a merge lives long enough for the background thread.
        if has_written && counts.merges == 0 {
            drop(catch_up.merge_overdue());
        }
        self.pipeline.check_health()
    }

    fn catch_up(&self, own_bytes: u64) -> CatchUp<'_> {
        let logged_bytes = self.pipeline.logged_bytes();
        CatchUp {
            reader: &self.reader,
            jobs: &self.jobs,
            compactor: &self.compactor,
            own_bytes,
            logged_bytes,
        }
    }
}

impl Drain for Upkeep {
    fn admit(&self, batch: &WriteBatch) -> Result<Admission> {
        self.admitter.admit(batch)
    }

    fn admit_on_full_disk(&self, batch: &WriteBatch) -> Option<Admission> {
        self.admitter.admit_on_full_disk(batch)
    }

    fn on_reserve(&self, batch: &WriteBatch, commit: &dyn Fn() -> Result<()>) -> Result<()> {
        self.admitter.on_reserve(batch, commit)
    }

    /// Wakes the background threads, or does their work if there are none. Work that fails stays
    /// due, and the writer that cannot go on without it gets the error.
    fn start_due_work(&self) {
        if self.has_threads {
            self.signals.flush.raise();
            self.signals.raise_compaction();
        } else {
            drop(self.do_background_work());
        }
    }

    fn report(&self, written_bytes: usize, pressure: f32) {
        self.signals.courtesy.note_pressure(pressure);
        if self.has_threads && self.presorter.count(written_bytes) {
            self.signals.flush.raise();
        }
    }

    fn flush_through(&self, last: Seq) -> Result<()> {
        let flushed = self.flusher.flush_through(last);
        self.signals.flush.raise();
        flushed
    }

    fn backlog(&self) -> f32 {
        self.compactor.backlog()
    }

    fn rate_limit(&self) -> Option<u64> {
        self.limiter().rate().map(Rate::bytes_per_second)
    }

    fn await_progress(&self, timeout: Duration) -> bool {
        if self.has_threads {
            self.signals.progress.wait_for(timeout);
        }
        self.has_threads
    }
}
