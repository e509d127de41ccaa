//! Adds tables to level 0, on the thread that asks: flushes and bulk loads.
//!
//! # Invariants
//! - Memtables are flushed one at a time, oldest first. A flush that fails leaves its memtable and
//!   log as they were, so any later caller can try again.
//! - A bulk load is installed while every memtable is empty and no other thread can commit, so its
//!   rows lie above every earlier write.
//! - The reserve is spent and put back only while no flush runs, and by the same caller.

use std::sync::Arc;

use super::Jobs;
use super::compactor::Compactor;
use super::retries::Work;
use super::running::OnClose;
use super::signals::Signals;
use crate::commit::{Attempt, Pipeline, WriteSet};
use crate::compaction::{self, Job, NewTables};
use crate::entry::{RangeSet, Seq};
use crate::error::{Error, Result};
use crate::read::Reader;
use crate::sync::{AtomicBool, FairMutex, Ordering};

pub struct Flusher {
    reader: Arc<Reader>,
    pipeline: Arc<Pipeline>,
    jobs: Arc<Jobs>,
    compactor: Arc<Compactor>,
    signals: Arc<Signals>,
    /// Bulk loads wait for each other here, where they hold no writer off.
    ingesting: FairMutex<()>,
    flushing: FairMutex<()>,
    is_ready: AtomicBool,
}

impl Flusher {
    pub fn new(
        reader: Arc<Reader>,
        pipeline: Arc<Pipeline>,
        jobs: Arc<Jobs>,
        compactor: Arc<Compactor>,
        signals: Arc<Signals>,
    ) -> Self {
        Self {
            reader,
            pipeline,
            jobs,
            compactor,
            signals,
            ingesting: FairMutex::new(()),
            flushing: FairMutex::new(()),
            is_ready: AtomicBool::new(false),
        }
    }

    /// Flushes the oldest frozen memtable if, once this thread has the lock, there is one that
    /// holds a write up to `wanted`. Says whether it did.
    pub fn step(&self, wanted: Seq) -> Result<bool> {
        let _flushing = self.lock_flushing();
        self.pipeline.check_health()?;
        let is_due = matches!(&self.reader.view().pin().memtables[..],
            [_, .., oldest] if oldest.base_seq() < wanted);
        if !is_due {
            return Ok(false);
        }
        // Holding flushes back stops the writers too.
        let flushed = self.compactor.make_room_in_level_0().and_then(|()| {
            self.jobs.supervise("a flush", || self.making_room(|| self.jobs.flush_oldest()))
        });
        // The flush thread tries again, although it may not have heard of this memtable.
        self.jobs
            .retries()
            .note(Work::Flush, flushed)
            .inspect_err(|_| self.signals.flush.raise())?;
        self.signals.raise_compaction();
        Ok(true)
    }

    /// Flushes the frozen memtables that hold a write up to `last`, and waits for no later one.
    pub fn flush_through(&self, last: Seq) -> Result<()> {
        while self.step(last)? && self.pipeline.oldest_unflushed() <= last {}
        Ok(())
    }

    /// Turns every write so far into tables.
    pub fn flush_all(&self) -> Result<()> {
        self.pipeline.check_health()?;
        if self.pipeline.has_only_replayed_writes() {
            let _flushing = self.lock_flushing();
            self.jobs.supervise("a flush", || self.making_room(|| self.jobs.start_logs()))?;
        }
        let last = self.pipeline.last_applied();
        while let Attempt::NoRoom { flush_through } = self.pipeline.freeze_through(last)? {
            self.step(flush_through)?;
        }
        self.flush_through(last)
    }

    /// Commits the tables of a bulk load as the newest writes, if `validate` agrees.
    pub fn ingest(&self, tables: NewTables, validate: impl FnOnce() -> Result<()>) -> Result<()> {
        let _ingesting = self.pipeline.hush_feeds().around(self.ingesting.lock());
        self.compactor.make_room_in_level_0()?;
        // This does most of the flushing, and is the other writers' time between two loads.
        self.flush_all()?;
        let ranges = tables.tables().iter().map(|table| table.summary().range.clone()).collect();
        let mut claim = self.pipeline.join_queue();
        claim.hold_exclusively(WriteSet::Ranges(&ranges))?;
        validate()?;
        // The claim holds every writer off.
        self.jobs.limiter().lifted(|| self.flush_all())?;
        let _flushing = self.lock_flushing();
        self.reader.check_open()?;
        self.jobs.supervise("a bulk load", || self.jobs.ingest(tables))
    }

    /// Runs `work` while no flush runs.
    pub fn paused<T>(&self, work: impl FnOnce() -> T) -> T {
        let _flushing = self.lock_flushing();
        work()
    }

    fn lock_flushing(&self) -> impl Sized {
        let wait = || self.signals.courtesy.hurrying(|| self.flushing.lock());
        self.pipeline.hush_feeds().around(self.flushing.try_lock().unwrap_or_else(wait))
    }

    /// Runs a step of a flush, for a caller that holds `flushing`. If the disk is full, it borrows the
    /// reserve to drop the tables that the memtables' range deletes cover, and tries again.
    fn making_room(&self, step: impl Fn() -> Result<()>) -> Result<()> {
        let outcome = step();
        let is_full = |error: &Error| error.is_disk_full() && !self.jobs.is_final(error);
        if !outcome.as_ref().is_err_and(is_full) {
            return outcome;
        }
        let removed = self.jobs.unflushed_removals();
        if removed.ranges().is_empty() {
            return outcome;
        }
        let is_lent_already = self.jobs.installer().is_reserve_spent();
        let drop_and_retry = || {
            self.spend_reserve()?;
            self.drop_tables_under(&removed)?;
            step()
        };
        let outcome = self.jobs.limiter().lifted(drop_and_retry);
        if !is_lent_already && let Err(error) = self.restore_reserve() {
            tracing::warn!(%error, "there is no reserve for removals on a full disk");
        }
        outcome
    }

    /// Drops the tables that lie wholly under range deletes. The caller keeps flushes paused, so that
    /// the unflushed ones, `removed`, stay above every table.
    pub fn drop_tables_under(&self, removed: &RangeSet) -> Result<()> {
        // Without the deletes, the tables that stay would show what the dropped ones hid.
        self.pipeline.sync()?;
        while self.compactor.run(OnClose::Finish, |stacks| {
            let edit = compaction::drop_covered(&stacks, &self.reader.horizon(), removed.clone())?;
            Ok(edit.map(Job::Rearrange))
        })? {}
        Ok(())
    }

    /// Whether the logs are started and the reserve is in place.
    #[inline]
    pub fn is_ready_for_any_write(&self) -> bool {
        self.is_ready.load(Ordering::Acquire)
    }

    /// The caller keeps flushes paused.
    pub fn get_ready_for_any_write(&self) -> Result<()> {
        self.restore_reserve()?;
        self.jobs.start_logs()?;
        self.is_ready.store(true, Ordering::Release);
        Ok(())
    }

    /// Background merges wait until [`Self::restore_reserve`]. The caller keeps flushes paused.
    pub fn spend_reserve(&self) -> Result<()> {
        self.is_ready.store(false, Ordering::Release);
        self.jobs.installer().spend_reserve()
    }

    /// Merges go on even if this fails. The caller keeps flushes paused.
    pub fn restore_reserve(&self) -> Result<()> {
        let restored = self.jobs.installer().restore_reserve();
        self.signals.raise_compaction();
        restored
    }
}
