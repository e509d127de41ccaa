//! Decides whether a commit may go ahead, and on a full disk lets a removal through and frees dead space.
//!
//! Invariant: while a removal has the reserve's room, no other thread commits or puts the reserve back.

use std::sync::Arc;

use super::Jobs;
use super::compactor::Compactor;
use super::flusher::Flusher;
use super::reclaim::{Activity, Urgency};
use super::running::OnClose;
use crate::commit::{Admission, Pipeline, WriteSet};
use crate::compaction::{self, SetAside, Stacks};
use crate::entry::{Change, Mark, RangeSet, WriteBatch};
use crate::error::Result;
use crate::read::Reader;
use crate::sync::{AtomicBool, FairMutex, Ordering};

pub struct Admitter {
    reader: Arc<Reader>,
    pipeline: Arc<Pipeline>,
    jobs: Arc<Jobs>,
    flusher: Arc<Flusher>,
    compactor: Arc<Compactor>,
    /// Held while a removal has the reserve's room, and to put the reserve in place for other writes.
    admitting: FairMutex<()>,
    /// Whether a commit has met a full disk since a removal last found room.
    was_found_full: AtomicBool,
}

impl Admitter {
    pub fn new(
        reader: Arc<Reader>,
        pipeline: Arc<Pipeline>,
        jobs: Arc<Jobs>,
        flusher: Arc<Flusher>,
        compactor: Arc<Compactor>,
    ) -> Self {
        let (admitting, was_found_full) = (FairMutex::new(()), AtomicBool::new(false));
        Self { reader, pipeline, jobs, flusher, compactor, admitting, was_found_full }
    }

    /// Gets the logs and the disk ready for `batch`.
    #[inline]
    pub fn admit(&self, batch: &WriteBatch) -> Result<Admission> {
        // A removal may fit in the log although the disk is full, and must still free its space.
        let must_look = !self.flusher.is_ready_for_any_write()
            || self.was_found_full.load(Ordering::Acquire) && only_removes_ranges(batch);
        if must_look { self.prepare_for(batch) } else { Ok(Admission::Ordinary) }
    }

    /// As [`Self::admit`], for a batch that has just met a full disk. `None` if it would fail again.
    pub fn admit_on_full_disk(&self, batch: &WriteBatch) -> Option<Admission> {
        self.was_found_full.store(true, Ordering::Release);
        if only_removes_ranges(batch) {
            return Some(Admission::OnReserve);
        }
        // It finds nothing until more has died, so writes that keep failing do not repeat the work.
        let dead = self.compactor.dead_ranges(Activity::Idle, Urgency::Now).ok().flatten();
        // An earlier removal may be unflushed, or may have had to wait for a snapshot.
        (dead.is_some() || self.has_removed_tables()).then_some(())?;
        let free_dead = || dead.clone().map_or(Ok(()), |ranges| self.free_dead(ranges));
        self.on_reserve(batch, &free_dead).and_then(|()| self.admit(batch)).ok()
    }

    /// Lends the reserve's room to the `commit` of `batch`, and then to freeing what has been removed.
    /// That holds every writer off, so no rate limit applies.
    pub fn on_reserve(&self, batch: &WriteBatch, commit: &dyn Fn() -> Result<()>) -> Result<()> {
        self.jobs.limiter().lifted(|| self.commit_and_free(batch, commit))
    }

    fn commit_and_free(&self, batch: &WriteBatch, commit: &dyn Fn() -> Result<()>) -> Result<()> {
        let _admitting = self.lock_admitting();
        let mut claim = self.pipeline.join_queue();
        claim.hold_exclusively(WriteSet::Batch(batch))?;
        let started =
            self.preparing(|| self.flusher.spend_reserve().and_then(|()| self.jobs.start_logs()));
        let committed = started.and_then(|()| commit());
        let freed = if committed.is_ok() { self.free_removed() } else { Ok(()) };
        let restored = self.flusher.paused(|| self.flusher.restore_reserve());
        if let Err(error) = freed.and(restored) {
            tracing::warn!(%error, "a removal has not freed all of its space");
        }
        committed
    }

    /// Whether some table lies wholly under range deletes. It waits for no job.
    fn has_removed_tables(&self) -> bool {
        let (version, none) = (self.reader.view().version(), SetAside::default());
        let stacks = Stacks::new(&version, self.jobs.limits(), &none);
        let (horizon, removed) = (self.reader.horizon(), self.jobs.unflushed_removals());
        matches!(compaction::drop_covered(&stacks, &horizon, removed), Ok(Some(_)))
    }

    /// Gives back the space of overwritten, removed and expired rows, as far as there is room to work.
    fn free_dead(&self, ranges: RangeSet) -> Result<()> {
        let unless_full = |outcome: Result<()>| match outcome {
            Err(error) if error.is_disk_full() => Ok(()),
            outcome => outcome,
        };
        unless_full(self.flusher.flush_all())?;
        let compaction = self.compactor.begin(ranges);
        unless_full(self.compactor.finish_one_by_one(&compaction, OnClose::Abandon))
    }

    fn free_removed(&self) -> Result<()> {
        let removed = self.flusher.paused(|| {
            let removed = self.jobs.unflushed_removals();
            self.flusher.drop_tables_under(&removed).map(|()| removed)
        })?;
        self.flusher.flush_all()?;
        self.compactor.compact_ranges(removed)?;
        self.compactor.collector(OnClose::Abandon).reclaim_on_full_disk()
    }

    /// As [`Self::admit`], but it looks at the disk whatever was found before.
    #[cold]
    fn prepare_for(&self, batch: &WriteBatch) -> Result<Admission> {
        let (_admitting, installer) = (self.lock_admitting(), self.jobs.installer());
        self.preparing(|| {
            if only_removes_ranges(batch) {
                if self.pipeline.has_only_replayed_writes() || !installer.has_room_for_removal() {
                    return Ok(Admission::OnReserve);
                }
                self.was_found_full.store(false, Ordering::Release);
            }
            self.flusher.get_ready_for_any_write().map(|()| Admission::Ordinary)
        })
    }

    fn lock_admitting(&self) -> impl Sized {
        self.pipeline.hush_feeds().around(self.admitting.lock())
    }

    fn preparing<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let prepare = || {
            self.reader.check_open()?;
            self.jobs.supervise("starting the logs", work)
        };
        // A commit waits here for the running flush.
        self.jobs.limiter().lifted(|| self.flusher.paused(prepare))
    }
}

/// Whether a batch has a range delete, and stores no value.
fn only_removes_ranges(batch: &WriteBatch) -> bool {
    let changes = || batch.writes_from(Mark::default()).map(|(write, _)| write.change);
    changes().any(|change| matches!(change, Change::RemoveUpTo { .. }))
        && !changes().any(|change| matches!(change, Change::Set { value: [_, ..], .. }))
}
