//! Puts commits in order: validate, log, apply, publish.
//!
//! # Invariants
//! - Commits are logged and applied in one order, under one lock that is never held for a sync.
//! - A commit becomes visible whole, after all earlier ones. Under [`Durability::Sync`] that is
//!   only once it is durable, and whoever syncs publishes it.
//! - Each memtable has its own log, and a log is used only after a durable manifest names it.
//! - A commit that meets a full disk is erased from the log, durably, before the next is appended.
//!   After any other failed write or sync of the log, nothing is written to it or synced again.

mod claim;
mod group;
mod syncing;

use std::sync::Arc;

pub use self::claim::Claim;
use self::group::SyncGroup;
use super::logs::Logs;
use super::queue::WaitQueue;
use super::separate::Separator;
use super::{Admission, Durability, Feeds, Hush, MemtableSizes};
use crate::cache::Cache;
use crate::compaction::TableFactory;
use crate::entry::{Mark, Seq, WriteBatch};
use crate::error::{Error, Result};
use crate::memtable::MemtableWriter;
use crate::read::Reader;
use crate::sync::{Mutex, lock_briefly_held};
use crate::version::NewFiles;
use crate::wal::{LogWriter, Position, SyncMarkWriter};

/// Writers report their progress each time they have filled this much of a memtable.
const PACE_BYTES: usize = 32 << 10;

/// What came of an attempt that met no error.
pub enum Attempt<T> {
    Done(T),
    /// There is no room for another memtable. Try again once this write has been flushed.
    NoRoom {
        flush_through: Seq,
    },
}

/// What the writer must do after a commit.
#[derive(Default)]
pub struct Receipt {
    /// The commit's last write.
    pub last: Seq,
    /// A memtable is ready to be flushed.
    pub froze: bool,
    /// If upkeep is behind, this writer is delayed in proportion to this many bytes.
    pub paced_bytes: usize,
    /// How full the memtable is, if it is the last one that there is room for.
    pub last_memtable_fill: f32,
}

struct State {
    /// Why commits are refused.
    refusal: Option<Error>,
    logs: Logs,
    active: MemtableWriter,
    queue: WaitQueue,
}

pub struct Pipeline {
    state: Mutex<State>,
    group: SyncGroup,
    /// `None` after the close.
    sync_marks: Mutex<Option<SyncMarkWriter>>,
    feeds: Arc<Feeds>,
    reader: Arc<Reader>,
    syncs_each_commit: bool,
    sizes: MemtableSizes,
    cache: Arc<Cache>,
    separator: Separator,
}

impl Pipeline {
    /// Goes on after the view's last write, which is durable. `unflushed` writes to the view's
    /// memtable, if it has one. No commit may come before [`Self::start_logs`].
    pub fn new(
        reader: Arc<Reader>,
        unflushed: Option<MemtableWriter>,
        durability: Durability,
        sizes: MemtableSizes,
        factory: &TableFactory,
    ) -> Self {
        let view = reader.view();
        let last = view.visible();
        let active = unflushed
            .unwrap_or_else(|| MemtableWriter::new(last, sizes.each_bytes))
            .sharing_budget_with(&factory.cache);
        view.update(|view| view.memtables = vec![active.memtable().clone()]);
        Self {
            state: Mutex::new(State {
                refusal: None,
                logs: Logs::new(),
                active,
                queue: WaitQueue::default(),
            }),
            group: SyncGroup::new(last),
            sync_marks: Mutex::new(Some(SyncMarkWriter::new(
                factory.directory.clone(),
                factory.hash_seed,
            ))),
            feeds: Feeds::new(reader.clone(), factory, sizes),
            reader,
            syncs_each_commit: durability == Durability::Sync,
            sizes,
            cache: factory.cache.clone(),
            separator: Separator::new(factory),
        }
    }

    pub fn needs_logs(&self) -> bool {
        self.state.lock().logs.are_unstarted()
    }

    /// Whether the memtable holds writes from before the open, and cannot be frozen for want of logs.
    pub fn has_only_replayed_writes(&self) -> bool {
        let state = self.state.lock();
        state.logs.are_unstarted() && !state.active.memtable().is_empty()
    }

    /// Takes one empty log for each memtable, which a durable manifest names.
    pub fn start_logs(&self, logs: Vec<LogWriter>) {
        self.state.lock().logs.start(logs);
    }

    /// Orders a batch that is not empty, if `validate` accepts the history up to the number given.
    /// It waits for no sync, so [`Self::await_ordered`] must follow.
    #[inline]
    pub fn commit(
        &self,
        batch: &WriteBatch,
        admission: Admission,
        validate: impl FnOnce(Seq) -> Result<()>,
    ) -> Result<Attempt<Receipt>> {
        let mut separated = self.separator.separate(batch);
        let mut state = lock_briefly_held(&self.state);
        if !state.queue.is_empty() {
            Self::queue_behind_claims(&mut state, batch)?;
        }
        state.refusal.clone().map_or(Ok(()), Err)?;
        let previous = state.active.last_seq();
        validate(previous)?;

        let mut receipt = Receipt::default();
        // On a full disk, the flush that would make room may have to wait for this very removal.
        let overfills =
            || admission == Admission::OnReserve && state.active.can_overfill_with(batch);
        let stored = separated.as_ref().map_or(batch, |it| it.batch());
        let values_fit = |separated| state.logs.has_room_for(separated, self.sizes.each_bytes);
        let fits = state.active.has_room_for(stored) && separated.as_deref().is_none_or(values_fit);
        if !fits && !overfills() {
            match self.rotate(&mut state, stored.footprint_bytes())? {
                Attempt::Done(froze) => receipt.froze = froze,
                Attempt::NoRoom { flush_through } => return Ok(Attempt::NoRoom { flush_through }),
            }
        }
        state.active.prefetch(batch);

        let position = Position { first: previous.plus(1), durable: self.group.durable() };
        let (State { logs, active, .. }, write_now) = (&mut *state, !self.syncs_each_commit);
        let appended = match &mut separated {
            None => logs.append(position, batch.encoded(), write_now),
            Some(it) => logs.append_separated(position, it, write_now, active.memtable()),
        };
        if let Err(error) = appended {
            self.settle_failed_append(state, &error);
            return Err(error);
        }

        let batch = separated.as_ref().map_or(batch, |it| it.batch());
        let size_before = state.active.size_bytes();
        state.active.apply(batch, Mark::default());
        let (last, size_bytes) = (state.active.last_seq(), state.active.size_bytes());
        receipt.paced_bytes = (size_bytes / PACE_BYTES - size_before / PACE_BYTES) * PACE_BYTES;
        if receipt.paced_bytes > 0 && !state.logs.has_spare() {
            receipt.last_memtable_fill = size_bytes as f32 / self.sizes.each_bytes as f32;
        }

        receipt.last = last;
        let publish = || {
            if !self.syncs_each_commit {
                self.reader.view().publish_under_lock(last);
            }
        };
        if self.feeds.record(batch, last, state.active.memtable(), publish) {
            drop(state);
            self.feeds.announce();
        }
        Ok(Attempt::Done(receipt))
    }

    /// Ends writes to the active memtable if it holds one up to `last`, so that it can be flushed.
    pub fn freeze_through(&self, last: Seq) -> Result<Attempt<bool>> {
        let mut state = self.state.lock();
        let memtable = state.active.memtable();
        if memtable.is_empty() || memtable.base_seq() >= last {
            return Ok(Attempt::Done(false));
        }
        self.rotate(&mut state, 0)
    }

    /// Swaps the log of a memtable that has been flushed for an empty one.
    pub fn recycle_log(&self, spare: LogWriter) {
        let retired = self.state.lock().logs.recycle(spare);
        // Closing a large file takes time, so it happens outside the lock.
        drop(retired);
    }

    /// Publishes `seq`, the next number, for a commit that went straight to `files`. The caller
    /// holds an exclusive claim, and has flushed every memtable.
    pub fn publish_unlogged(&self, seq: Seq, files: &NewFiles) {
        let mut state = self.state.lock();
        assert!(state.active.memtable().is_empty() && state.active.last_seq().plus(1) == seq);
        self.replace_active(&mut state, seq, 0, false);
        self.feeds.record_load(files, seq);
        self.reader.view().publish(seq);
        drop(state);
        self.feeds.announce();
    }

    pub fn hush_feeds(&self) -> Hush<'_> {
        self.feeds.hush()
    }

    pub(super) fn feeds(&self) -> &Arc<Feeds> {
        &self.feeds
    }

    /// Refuses all later commits. The first reason given is the one that they report.
    pub fn refuse(&self, reason: &Error) {
        self.refuse_in(&mut self.state.lock(), reason);
    }

    /// The error that has stopped writes, if one has. Closing is not such an error.
    pub fn check_health(&self) -> Result<()> {
        let state = self.state.lock();
        state.logs.check_health()?;
        state.refusal.clone().filter(|reason| !matches!(reason, Error::Closed)).map_or(Ok(()), Err)
    }

    /// The last write so far, visible or not.
    pub fn last_applied(&self) -> Seq {
        self.state.lock().active.last_seq()
    }

    /// The first write that is not in a table.
    pub fn oldest_unflushed(&self) -> Seq {
        let view = self.reader.view().pin();
        view.memtables.last().map_or(Seq::ZERO, |oldest| oldest.base_seq()).plus(1)
    }

    /// The last write before those of the active memtable.
    pub fn last_frozen(&self) -> Seq {
        self.reader.view().pin().memtables.first().map_or(Seq::ZERO, |active| active.base_seq())
    }

    /// The size at which a memtable is frozen.
    pub fn memtable_bytes(&self) -> usize {
        self.sizes.each_bytes
    }

    pub fn logged_bytes(&self) -> u64 {
        self.state.lock().logs.appended_bytes()
    }

    /// Lets go of the logs and the memtable, and ends the feeds. Commits must already be refused.
    pub fn release(&self) {
        let mut state = self.state.lock();
        // What has been flushed needs no log to be durable.
        self.group.advance(Seq(self.oldest_unflushed().0 - 1));
        let is_all_flushed = self.oldest_unflushed() > state.active.last_seq();
        state.logs.close();
        state.active = MemtableWriter::new(state.active.last_seq(), 0);
        drop(state);
        let marks = self.sync_marks.lock().take();
        marks.filter(|_| is_all_flushed).into_iter().for_each(SyncMarkWriter::discard);
        // A commit that the close has made durable is acknowledged, so the feeds must have it.
        self.reader.view().publish(self.group.durable());
        self.feeds.end(&Error::Closed);
    }

    #[cold]
    fn refuse_in(&self, state: &mut State, reason: &Error) {
        if matches!(state.refusal, None | Some(Error::Closed)) {
            state.refusal = Some(reason.clone());
        }
        state.queue.wake_all();
        if !matches!(reason, Error::Closed) {
            self.feeds.stop_recording(reason);
        }
    }

    /// Starts a memtable with room for `needed_bytes`, and says whether the old one needs a flush.
    #[cold]
    fn rotate(&self, state: &mut State, needed_bytes: usize) -> Result<Attempt<bool>> {
        let view = self.reader.view().hold();
        let flush_through = self.oldest_unflushed();
        let freezes = !state.active.memtable().is_empty();
        if freezes {
            if !state.logs.has_spare() {
                return Ok(Attempt::NoRoom { flush_through });
            }
            state.logs.rotate().inspect_err(|error| self.refuse_in(state, error))?;
        }
        let held_bytes = view.memtables.iter().map(|memtable| memtable.size_bytes()).sum();
        if !self.sizes.allow(held_bytes, needed_bytes) {
            self.replace_active(state, state.active.last_seq(), 0, freezes);
            return Ok(Attempt::NoRoom { flush_through });
        }
        self.replace_active(state, state.active.last_seq(), needed_bytes, freezes);
        Ok(Attempt::Done(freezes))
    }

    fn replace_active(&self, state: &mut State, base: Seq, needed_bytes: usize, keep_old: bool) {
        state.active = MemtableWriter::new(base, needed_bytes.max(self.sizes.each_bytes))
            .sharing_budget_with(&self.cache);
        self.reader.view().update(|view| {
            view.memtables.splice(..usize::from(!keep_old), [state.active.memtable().clone()]);
        });
    }
}
