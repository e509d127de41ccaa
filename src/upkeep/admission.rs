//! Decides whether a commit may go ahead, and on a full disk lets a removal through and frees dead space.
//!
//! Invariant: while one thread has the reserve's room, no other thread commits or puts the reserve back.
//! Its merges run with flushes paused, or a flush that is being retried would take that room.

use std::sync::Arc;

use super::Jobs;
use super::compactor::Compactor;
use super::flusher::Flusher;
use super::full_disk::{DeadSpace, unless_full};
use super::running::OnClose;
use crate::commit::{Admission, Pipeline, WriteSet};
use crate::compaction::{self, SetAside, Stacks};
use crate::entry::{Change, Mark, WriteBatch};
use crate::error::Result;
use crate::read::Reader;
use crate::sync::{AtomicBool, AtomicU64, FairMutex, Ordering};

pub struct Admitter {
    reader: Arc<Reader>,
    pipeline: Arc<Pipeline>,
    jobs: Arc<Jobs>,
    flusher: Arc<Flusher>,
    compactor: Arc<Compactor>,
    dead_space: DeadSpace,
    /// Held while the reserve's room is lent, and to put the reserve in place for other writes.
    admitting: FairMutex<()>,
    /// How often that room has been lent and taken back.
    loans: AtomicU64,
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
        let memtable_bytes = pipeline.memtable_bytes();
        Self {
            dead_space: DeadSpace::new(
                reader.clone(),
                jobs.clone(),
                compactor.clone(),
                memtable_bytes,
            ),
            reader,
            pipeline,
            jobs,
            flusher,
            compactor,
            admitting: FairMutex::new(()),
            loans: AtomicU64::new(0),
            was_found_full: AtomicBool::new(false),
        }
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
        let (loans, admitting) = (self.loans.load(Ordering::Acquire), self.lock_admitting());
        // Whoever had the reserve meanwhile may have made room for this write too.
        if self.loans.load(Ordering::Acquire) == loans {
            // An earlier removal may be unflushed, or may have had to wait for a snapshot.
            (self.has_removed_tables() || self.dead_space.is_worth_freeing().ok()?).then_some(())?;
            let lent = self.lend_reserve(batch, &|| Ok(()), || self.free_dead_rows());
            self.dead_space.note_attempt().and(lent).ok()?;
        }
        drop(admitting);
        self.admit(batch).ok()
    }

    /// Lends the reserve's room to the `commit` of `batch`, and then to freeing what has been removed.
    pub fn on_reserve(&self, batch: &WriteBatch, commit: &dyn Fn() -> Result<()>) -> Result<()> {
        let _admitting = self.lock_admitting();
        self.lend_reserve(batch, commit, || self.free_removed_rows())
    }

    /// Runs `commit`, and unless that fails, `free` and a collection of the blob files. The caller holds
    /// `admitting`. Every writer waits meanwhile, so no rate limit applies.
    fn lend_reserve(
        &self,
        batch: &WriteBatch,
        commit: &dyn Fn() -> Result<()>,
        free: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.jobs.limiter().lifted(|| {
            let mut claim = self.pipeline.join_queue();
            claim.hold_exclusively(WriteSet::Batch(batch))?;
            let start = || self.flusher.spend_reserve().and_then(|()| self.jobs.start_logs());
            let committed = self.preparing(start).and_then(|()| commit());
            let collector = self.compactor.collector(OnClose::Abandon);
            let collect = |()| self.flusher.paused(|| collector.reclaim_on_full_disk());
            let freed = if committed.is_ok() { free().and_then(collect) } else { Ok(()) };
            // A merge that is still running may have some of the room.
            let restore = || self.compactor.paused(|| self.flusher.restore_reserve());
            if let Err(error) = freed.and(self.flusher.paused(restore)) {
                tracing::warn!(%error, "the disk is full, and not all dead space has been freed");
            }
            self.loans.fetch_add(1, Ordering::AcqRel);
            committed
        })
    }

    /// Whether some table lies wholly under range deletes. It waits for no job.
    fn has_removed_tables(&self) -> bool {
        let (version, none) = (self.reader.view().version(), SetAside::default());
        let stacks = Stacks::new(&version, self.jobs.limits(), &none);
        let (horizon, removed) = (self.reader.horizon(), self.jobs.unflushed_removals());
        matches!(compaction::drop_covered(&stacks, &horizon, removed), Ok(Some(_)))
    }

    /// Gives back the space of expired, overwritten and removed rows, as far as there is room to work.
    fn free_dead_rows(&self) -> Result<()> {
        // These two take the least room. The second also flushes, which the third needs.
        self.flusher.paused(|| self.dead_space.merge_expired())?;
        unless_full(self.free_removed_rows())?;
        unless_full(self.flusher.paused(|| self.dead_space.merge_hidden()))
    }

    fn free_removed_rows(&self) -> Result<()> {
        let removed = self.flusher.paused(|| {
            let removed = self.jobs.unflushed_removals();
            self.flusher.drop_tables_under(&removed).map(|()| removed)
        })?;
        self.flusher.flush_all()?;
        self.flusher.paused(|| self.compactor.compact_ranges(removed))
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
