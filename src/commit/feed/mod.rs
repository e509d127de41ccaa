//! The change feed: the hand-off of each commit from the writer to those who watch.
//!
//! The writer copies a commit's writes to the *topics* that they fall under, one for each watched
//! prefix. Subscribers take them a chunk at a time, and turn them into changes on their own threads.
//! Large values and bulk loads are not copied: the topic holds their files. In a read-only database,
//! a refresh takes the part of the writer.
//!
//! # Invariants
//! - Commits are recorded in their order, under the lock that orders them, and before they are
//!   visible. A subscriber shows one only once it is visible.
//! - A subscriber joins, waits until the commits that it may have missed are visible, and only then
//!   takes its snapshot. It skips what that snapshot has, so there is no gap and no repeat.
//! - The writer never waits for a subscriber. When the backlog is over its limit, the subscribers
//!   that are furthest behind are put out, and get [`Error::Lagged`].
//! - A subscriber reads the visible number and leaves its waker under the lock that an announcement
//!   takes after publishing, so no wake-up is lost.
//! - A task's waker is the user's code, and may use the database or drop its last handle. So it runs
//!   under no lock, and on no thread that flushes or merges in the background: see [`Hush`].

mod backlog;
mod chunk;
mod signal;
mod subscriber;
mod subscription;
mod topic;

use std::sync::Arc;
use std::task::Waker;

pub use chunk::Gap;
pub use subscriber::Scope;
pub use subscription::Subscription;

use self::backlog::Backlog;
use self::chunk::Chunk;
use self::topic::{Due, SubscriberId};
use super::{MEMTABLES, MemtableSizes};
use crate::compaction::TableFactory;
use crate::entry::{KeyRange, Seq, WriteBatch};
use crate::error::{Error, Result};
use crate::fs::Directory;
use crate::memtable::Memtable;
use crate::read::{Reader, View};
use crate::sync::thread::{self, ThreadId};
use crate::sync::{
    AtomicBool, AtomicU64, Mutex, MutexGuard, Ordering, lock_briefly_held, wake_all,
};
use crate::version::{NewFiles, Version};

/// However small the budget, the backlog may reach this.
const MIN_LIMIT_BYTES: usize = 256 << 10;

struct State {
    backlog: Backlog,
    /// How many have joined and not left. One that has lagged may still wait for a commit it holds.
    subscribers: usize,
    last_id: SubscriberId,
    /// Why no more commits are recorded.
    refusal: Option<Error>,
    /// Why no more become visible.
    end: Option<Error>,
    /// The thread of each [`Hush`].
    hushed: Vec<ThreadId>,
}

/// Puts off this thread's announcements until it is dropped. It goes around each lock or claim
/// under which a commit can be published.
#[must_use]
pub struct Hush<'a>(&'a Feeds);

impl Hush<'_> {
    /// Ends just after `guard` does.
    pub fn around<G>(self, guard: G) -> impl Sized {
        (guard, self)
    }

    /// For a thread that a close waits for. If it publishes a commit, the announcement is left to
    /// whoever awaits that commit's sync.
    pub fn forever(self) {
        std::mem::forget(self);
    }
}

impl Drop for Hush<'_> {
    fn drop(&mut self) {
        let (own, mut state) = (thread::current().id(), self.0.state.lock());
        let place = state.hushed.iter().rposition(|thread| *thread == own);
        state.hushed.swap_remove(place.expect("it is dropped on the thread that took it"));
        drop(state);
        self.0.announce();
    }
}

/// The writer's side of all of a database's feeds.
pub struct Feeds {
    /// Spares writers the lock while there is no subscriber.
    is_watched: AtomicBool,
    /// A follower publishes a number just before the view that has its writes, and this just after.
    shown_through: AtomicU64,
    state: Mutex<State>,
    reader: Arc<Reader>,
    directory: Arc<Directory>,
    limit_bytes: usize,
}

impl Feeds {
    /// The backlog gets half of what a memtable may take, which is an eighth of the budget.
    pub fn new(reader: Arc<Reader>, factory: &TableFactory, sizes: MemtableSizes) -> Arc<Self> {
        let limit_bytes = (sizes.total_bytes / MEMTABLES / 2).max(MIN_LIMIT_BYTES);
        let backlog = Backlog::new(limit_bytes, factory.cache.reserve(0));
        let state = Mutex::new(State {
            backlog,
            subscribers: 0,
            last_id: SubscriberId(0),
            refusal: None,
            end: None,
            hushed: Vec::new(),
        });
        let (is_watched, directory) = (AtomicBool::new(false), factory.directory.clone());
        let shown_through = AtomicU64::new(Seq::LATEST.0);
        Arc::new(Self { is_watched, shown_through, state, reader, directory, limit_bytes })
    }

    #[inline]
    pub fn is_watched(&self) -> bool {
        self.is_watched.load(Ordering::Acquire)
    }

    /// Holds back later commits, visible or not, until the next call. Announce afterwards.
    pub fn show_only_through(&self, last: Seq) {
        self.shown_through.store(last.0, Ordering::Release);
    }

    /// The last write that subscribers may show.
    #[inline]
    fn visible(&self) -> Seq {
        self.reader.view().visible().min(Seq(self.shown_through.load(Ordering::Acquire)))
    }

    fn lagged(&self) -> Error {
        Error::Lagged { limit_bytes: self.limit_bytes }
    }

    /// Call this under the lock that orders commits. `batch` is as `memtable` has just stored it, and
    /// `last` is the number of its last write. Says whether to [`Self::announce`].
    ///
    /// `publish` runs before any subscriber can find the commit. If it makes that visible, nobody
    /// starts to wait for it later, so most commits need no announcement.
    #[inline]
    pub fn record(
        &self,
        batch: &WriteBatch,
        last: Seq,
        memtable: &Memtable,
        publish: impl FnOnce(),
    ) -> bool {
        if !self.is_watched() {
            publish();
            return false;
        }
        let state = self.lock_and_record(batch, last, memtable);
        publish();
        state.backlog.has_due(self.visible())
    }

    #[inline(never)]
    fn lock_and_record(
        &self,
        batch: &WriteBatch,
        last: Seq,
        memtable: &Memtable,
    ) -> MutexGuard<'_, State> {
        let mut state = lock_briefly_held(&self.state);
        state.backlog.record(batch, last, Some(memtable));
        state
    }

    /// Records a bulk load, under the same lock. Publish it, and then announce it.
    pub fn record_load(&self, files: &NewFiles, seq: Seq) {
        if self.is_watched() {
            let version = Arc::new(Version::default().with_newest(files));
            self.state.lock().backlog.record_load(&Arc::new(View::new(Vec::new(), version)), seq);
        }
    }

    /// Records what a follower has found in tables of the writes up to `last`. It has no references to
    /// large values, and unless there is a `gap` it is one whole commit.
    pub fn record_recovered(&self, batch: &WriteBatch, last: Seq, gap: Option<Gap>) {
        let backlog = &mut self.state.lock().backlog;
        gap.into_iter().for_each(|gap| backlog.record_gap(gap, last));
        backlog.record(batch, last, None);
    }

    /// Wakes those who wait for commits that are now visible. Call it after publishing, outside
    /// the lock that orders commits.
    pub fn announce(&self) {
        if self.is_watched() {
            let mut state = lock_briefly_held(&self.state);
            let visible = self.visible();
            if state.backlog.has_due(visible) && !state.hushed.contains(&thread::current().id()) {
                let wakers = Vec::from_iter(state.backlog.take_due(visible));
                drop(state);
                wake_all(wakers);
            }
        }
    }

    pub fn hush(&self) -> Hush<'_> {
        self.state.lock().hushed.push(thread::current().id());
        Hush(self)
    }

    /// Ends every feed with `reason`, after the commits that have been recorded. Subscribers hear of it
    /// with the next announcement.
    pub fn stop_recording(&self, reason: &Error) {
        let mut state = self.state.lock();
        state.refusal.get_or_insert_with(|| reason.clone());
        state.backlog.make_all_due();
    }

    /// Ends every feed with `reason`, after the commits that are visible. No more may become so.
    pub fn end(&self, reason: &Error) {
        let mut state = self.state.lock();
        state.refusal.get_or_insert_with(|| reason.clone());
        state.end.get_or_insert_with(|| reason.clone());
        state.backlog.make_all_due();
        drop(state);
        self.announce();
    }

    fn join(&self, range: &KeyRange) -> SubscriberId {
        let mut state = self.state.lock();
        state.subscribers += 1;
        state.last_id.0 += 1;
        let id = state.last_id;
        state.backlog.join(range, id);
        self.is_watched.store(true, Ordering::Release);
        id
    }

    /// A forked child has no writer to wait for, and may have inherited the lock held.
    fn lock_for_subscriber(&self) -> Result<MutexGuard<'_, State>> {
        self.directory.check_not_forked().map(|()| lock_briefly_held(&self.state))
    }

    fn leave(&self, prefix: &[u8], id: SubscriberId) {
        let Ok(mut state) = self.lock_for_subscriber() else { return };
        state.backlog.leave(prefix, id);
        state.subscribers -= 1;
        self.is_watched.store(state.subscribers > 0, Ordering::Release);
    }

    /// The subscriber's next chunk. If there is none yet, `waker` will hear of it.
    fn take(
        &self,
        prefix: &[u8],
        id: SubscriberId,
        waker: Option<&Waker>,
    ) -> Result<Option<Arc<Chunk>>> {
        let mut state = self.lock_for_subscriber()?;
        match state.backlog.take(prefix, id, waker) {
            Some(chunk) => Ok(Some(chunk)),
            None if !state.backlog.has_member(prefix, id) => Err(self.lagged()),
            None => state.refusal.clone().map_or(Ok(None), Err),
        }
    }

    /// Whether `commit` is visible. If it is not, `waker` will hear when it is.
    fn has_published(&self, commit: Seq, id: SubscriberId, waker: Option<&Waker>) -> Result<bool> {
        let mut state = self.lock_for_subscriber()?;
        if commit <= self.visible() {
            return Ok(true);
        }
        state.end.clone().map_or(Ok(()), Err)?;
        if let Some(waker) = waker {
            state.backlog.add_due(Due { subscriber: id, commit, waker: waker.clone() });
        }
        Ok(false)
    }
}
