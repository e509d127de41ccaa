//! Syncs that no caller waits in: those of submitted commits, and the periodic ones of `Interval`.
//!
//! # Invariants
//! - A waker is stored only while the thread runs, and only for a write that it has been asked to
//!   sync. The thread wakes every one before it ends. Without it, a poll syncs for itself.
//! - Wakers are the user's code, and may even drop the database. So only that thread calls them, and
//!   none is called or dropped under a lock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};
use std::{io, mem};

use super::{Durability, Pipeline};
use crate::entry::Seq;
use crate::error::Result;
use crate::sync::thread::{self, JoinHandle};
use crate::sync::{Mutex, Signal, wake_all};

const SHORTEST_PERIOD: Duration = Duration::from_millis(1);

/// Names a submitted commit. Those that write nothing may share a number with another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Submission {
    last: Seq,
    id: u64,
}

#[derive(Default)]
struct State {
    /// The last write that has been submitted.
    wanted: Seq,
    submissions: u64,
    wakers: BTreeMap<Submission, Waker>,
    /// Whether the thread takes requests.
    is_running: bool,
}

pub struct Syncer {
    pipeline: Arc<Pipeline>,
    state: Mutex<State>,
    requested: Signal,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Syncer {
    /// Starts no thread yet.
    pub fn new(pipeline: Arc<Pipeline>) -> Self {
        let (state, thread) = Default::default();
        Self { pipeline, state, requested: Signal::default(), thread }
    }

    /// Call this before any commit.
    pub fn start(self: &Arc<Self>, durability: Durability) -> io::Result<()> {
        let period = match durability {
            Durability::Interval(period) => Some(period.max(SHORTEST_PERIOD)),
            Durability::Sync | Durability::Buffered => None,
        };
        let (syncer, mut state) = (self.clone(), self.state.lock());
        let builder = thread::Builder::new().name("chastka-sync".to_owned());
        *self.thread.lock() = Some(builder.spawn(move || syncer.run(period))?);
        state.is_running = true;
        Ok(())
    }

    /// Returns once the thread has synced what was submitted, and has ended.
    pub fn stop(&self) {
        self.state.lock().is_running = false;
        self.requested.raise();
        let running = self.thread.lock().take();
        // A waker may have held the database's last handle.
        if let Some(running) = running.filter(|it| it.thread().id() != thread::current().id()) {
            drop(running.join());
        }
    }

    /// Asks for the writes up to `last`, which have been ordered, to be synced.
    pub fn submit(self: &Arc<Self>, last: Seq) -> Submitted {
        let mut state = self.state.lock();
        (state.wanted, state.submissions) = (state.wanted.max(last), state.submissions + 1);
        let submission = Submission { last, id: state.submissions };
        drop(state);
        self.requested.raise();
        Submitted { syncer: self.clone(), submission }
    }

    /// Publishes what has been submitted, if there is no thread that will.
    pub fn publish_unattended(&self) -> Result<()> {
        let state = self.state.lock();
        let unattended = if state.is_running { Seq::ZERO } else { state.wanted };
        drop(state);
        self.pipeline.await_visible(unattended)
    }

    fn run(&self, period: Option<Duration>) {
        let next_tick = || Instant::now().checked_add(period?);
        let (mut tick, mut served) = (next_tick(), Seq::ZERO);
        while let Some(mut wanted) = self.await_work(served, tick) {
            if tick.is_some_and(|tick| tick <= Instant::now()) {
                (tick, wanted) = (next_tick(), self.pipeline.last_applied());
            }
            if let Err(error) = self.pipeline.sync_through(wanted) {
                tracing::error!(%error, "a background sync failed");
                break;
            }
            // Later commits may be durable too, but each still needs its announcement.
            served = wanted;
            let mut state = self.state.lock();
            let later = state.wakers.split_off(&Submission { last: served.plus(1), id: 0 });
            let due = mem::replace(&mut state.wakers, later);
            drop(state);
            wake_all(due.into_values());
        }
        let mut state = self.state.lock();
        state.is_running = false;
        let all = mem::take(&mut state.wakers);
        drop(state);
        wake_all(all.into_values());
    }

    /// Waits for a request past `served`, or for `tick`. `None` if the thread should end.
    fn await_work(&self, served: Seq, tick: Option<Instant>) -> Option<Seq> {
        loop {
            let State { wanted, is_running, .. } = *self.state.lock();
            if wanted > served {
                return Some(wanted);
            }
            is_running.then_some(())?;
            let now = Instant::now();
            match tick.map_or(Duration::MAX, |tick| tick.saturating_duration_since(now)) {
                Duration::ZERO => return Some(wanted),
                timeout => _ = self.requested.wait_for(timeout),
            }
        }
    }
}

/// A commit that has been ordered, and is on its way to the disk.
pub struct Submitted {
    syncer: Arc<Syncer>,
    submission: Submission,
}

impl Submitted {
    /// Returns once the commit is durable.
    pub fn wait(&self) -> Result<()> {
        self.syncer.pipeline.sync_through(self.submission.last)
    }

    /// As [`Self::wait`], but if the thread will sync, it is left to call `waker`.
    pub fn poll(&self, waker: &Waker) -> Poll<Result<()>> {
        let (waker, mut state) = (waker.clone(), self.syncer.state.lock());
        if self.syncer.pipeline.durable() >= self.submission.last || !state.is_running {
            drop(state);
            return Poll::Ready(self.wait());
        }
        let replaced = state.wakers.insert(self.submission, waker);
        drop(state);
        drop(replaced);
        Poll::Pending
    }

    pub fn is_visible(&self) -> bool {
        self.syncer.pipeline.is_visible(self.submission.last)
    }
}
