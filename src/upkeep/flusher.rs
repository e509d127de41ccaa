//! Adds tables to level 0, on the thread that asks: flushes and bulk loads.
//!
//! # Invariants
//! - Memtables are flushed one at a time, oldest first. A flush that fails leaves its memtable and
//!   log as they were, so any later caller can try again.
//! - A bulk load is installed while every memtable is empty and no other thread can commit, so its
//!   rows lie above every earlier write.
//! - While a removal has the reserve's room, no other thread commits or puts the reserve back.

use std::sync::Arc;

use super::Jobs;
use super::compactor::{Compactor, OnClose};
use super::signal::Signals;
use crate::commit::{Admission, Attempt, Pipeline, WriteSet};
use crate::compaction::{self, Job, NewTables, SetAside, Stacks};
use crate::entry::{Change, Mark, RangeSet, Seq, WriteBatch};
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
    /// Held while a removal has the reserve's room, and to put the reserve in place for other writes.
    admitting: FairMutex<()>,
    flushing: FairMutex<()>,
    /// Whether the logs are started and the reserve is in place.
    admits_any_write: AtomicBool,
    /// Whether a commit has met a full disk since a removal last found room.
    was_found_full: AtomicBool,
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
            admitting: FairMutex::new(()),
            flushing: FairMutex::new(()),
            admits_any_write: AtomicBool::new(false),
            was_found_full: AtomicBool::new(false),
        }
    }

    /// Flushes the oldest frozen memtable if, once this thread has the lock, there is one that
    /// holds a write up to `wanted`. Says whether it did.
    pub fn step(&self, wanted: Seq) -> Result<bool> {
        let _flushing = self.flushing.lock();
        self.pipeline.check_health()?;
        let is_due = matches!(&self.reader.view().pin().memtables[..],
            [_, .., oldest] if oldest.base_seq() < wanted);
        if !is_due {
            return Ok(false);
        }
        // Holding flushes back stops the writers too.
        self.compactor.make_room_in_level_0()?;
        self.jobs.supervise("a flush", || self.making_room(|| self.jobs.flush_oldest()))?;
        self.signals.compaction.raise();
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
            let _flushing = self.flushing.lock();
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
        let _ingesting = self.ingesting.lock();
        self.compactor.make_room_in_level_0()?;
        // This does most of the flushing, and is the other writers' time between two loads.
        self.flush_all()?;
        let ranges = tables.tables().iter().map(|table| table.summary().range.clone()).collect();
        let mut claim = self.pipeline.join_queue();
        claim.hold_exclusively(WriteSet::Ranges(&ranges))?;
        validate()?;
        self.flush_all()?;
        let _flushing = self.flushing.lock();
        self.reader.check_open()?;
        self.jobs.supervise("a bulk load", || self.jobs.ingest(tables))
    }

    /// Gets the logs and the disk ready for `batch`.
    #[inline]
    pub fn admit(&self, batch: &WriteBatch) -> Result<Admission> {
        // A removal may fit in the log although the disk is full, and must still free its space.
        let must_look = !self.admits_any_write.load(Ordering::Acquire)
            || self.was_found_full.load(Ordering::Acquire) && only_removes_ranges(batch);
        if must_look { self.prepare_for(batch) } else { Ok(Admission::Ordinary) }
    }

    /// As [`Self::admit`], for a batch that has just met a full disk. `None` if it would fail again.
    pub fn admit_on_full_disk(&self, batch: &WriteBatch) -> Option<Admission> {
        self.was_found_full.store(true, Ordering::Release);
        if only_removes_ranges(batch) {
            return Some(Admission::OnReserve);
        }
        // An earlier removal may be unflushed, or may have had to wait for a snapshot.
        self.has_removed_tables().then_some(())?;
        self.on_reserve(batch, &|| Ok(())).and_then(|()| self.admit(batch)).ok()
    }

    /// Lends the reserve's room to the `commit` of `batch`, and then to freeing what has been removed.
    pub fn on_reserve(&self, batch: &WriteBatch, commit: &dyn Fn() -> Result<()>) -> Result<()> {
        let _admitting = self.admitting.lock();
        let mut claim = self.pipeline.join_queue();
        claim.hold_exclusively(WriteSet::Batch(batch))?;
        let started = self.preparing(|| self.spend_reserve().and_then(|()| self.jobs.start_logs()));
        let committed = started.and_then(|()| commit());
        let freed = if committed.is_ok() { self.free_removed() } else { Ok(()) };
        if let Err(error) = freed.and(self.jobs.installer().restore_reserve()) {
            tracing::warn!(%error, "a removal has not freed all of its space");
        }
        committed
    }

    /// Runs `work` while no flush runs.
    pub fn paused<T>(&self, work: impl FnOnce() -> T) -> T {
        let _flushing = self.flushing.lock();
        work()
    }

    /// Runs a step of a flush, for a caller that holds `flushing`. If the disk is full, it spends the
    /// reserve on dropping the tables that the memtables' range deletes cover, and tries again.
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
        self.spend_reserve()?;
        self.drop_tables_under(&removed)?;
        step()
    }

    /// Drops the tables that lie wholly under range deletes. The caller holds `flushing`, so that
    /// the unflushed ones, `removed`, stay above every table.
    fn drop_tables_under(&self, removed: &RangeSet) -> Result<()> {
        // Without the deletes, the tables that stay would show what the dropped ones hid.
        self.pipeline.sync()?;
        while self.compactor.run(OnClose::Finish, |stacks| {
            let edit = compaction::drop_covered(&stacks, &self.reader.horizon(), removed.clone())?;
            Ok(edit.map(Job::Rearrange))
        })? {}
        Ok(())
    }

    fn spend_reserve(&self) -> Result<()> {
        self.admits_any_write.store(false, Ordering::Release);
        self.jobs.installer().spend_reserve()
    }

    /// Whether some table lies wholly under range deletes. It waits for no job.
    fn has_removed_tables(&self) -> bool {
        let (version, none) = (self.reader.view().version(), SetAside::default());
        let stacks = Stacks::new(&version, self.jobs.limits(), &none);
        let (horizon, removed) = (self.reader.horizon(), self.jobs.unflushed_removals());
        matches!(compaction::drop_covered(&stacks, &horizon, removed), Ok(Some(_)))
    }

    fn free_removed(&self) -> Result<()> {
        let flushing = self.flushing.lock();
        let removed = self.jobs.unflushed_removals();
        self.drop_tables_under(&removed)?;
        drop(flushing);
        self.flush_all()?;
        self.compactor.compact_ranges(removed)
    }

    /// As [`Self::admit`], but it looks at the disk whatever was found before.
    #[cold]
    fn prepare_for(&self, batch: &WriteBatch) -> Result<Admission> {
        let (_admitting, installer) = (self.admitting.lock(), self.jobs.installer());
        self.preparing(|| {
            if only_removes_ranges(batch) {
                if self.pipeline.has_only_replayed_writes() || !installer.has_room_for_removal() {
                    return Ok(Admission::OnReserve);
                }
                self.was_found_full.store(false, Ordering::Release);
            }
            installer.restore_reserve()?;
            self.jobs.start_logs()?;
            self.admits_any_write.store(true, Ordering::Release);
            Ok(Admission::Ordinary)
        })
    }

    fn preparing<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _flushing = self.flushing.lock();
        self.reader.check_open()?;
        self.jobs.supervise("starting the logs", work)
    }
}

/// Whether a batch has a range delete, and stores no value.
fn only_removes_ranges(batch: &WriteBatch) -> bool {
    let changes = || batch.writes_from(Mark::default()).map(|(write, _)| write.change);
    changes().any(|change| matches!(change, Change::RemoveUpTo { .. }))
        && !changes().any(|change| matches!(change, Change::Set { value: [_, ..], .. }))
}
