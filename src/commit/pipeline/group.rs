//! Group commit: one thread syncs for all that are waiting.
//!
//! A *group* is the threads that share one sync. The first to join is its leader, and syncs once the
//! group before has dispersed. That short wait lets threads that commit in a loop all join again; without
//! it they split into two groups that take turns, and each sync serves only half of them.
//!
//! # Invariants
//! - One sync runs at a time, and it begins after its group has stopped taking members that need more.
//! - A leader waits for the group before to disperse for at most as long as that one's sync took.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::entry::Seq;
use crate::error::Result;
use crate::sync::{AtomicBool, AtomicU64, Condvar, Mutex, OnceLock, Ordering};

/// What came of a group's sync.
struct Outcome {
    synced: Result<()>,
    elapsed: Duration,
}

#[derive(Default)]
struct Group {
    /// Setting it wakes every member with one system call, and they need no lock to go on.
    outcome: OnceLock<Outcome>,
    /// Those that have not left yet, the leader among them.
    members: AtomicU64,
}

/// A group, and the last write that a member has asked for.
#[derive(Clone)]
struct Request {
    group: Arc<Group>,
    through: Seq,
}

#[derive(Default)]
struct Groups {
    /// The one that is syncing, or was the last to.
    current: Option<Request>,
    /// The one that takes new members.
    next: Option<Request>,
}

pub struct SyncGroup {
    /// Every write up to this one is durable.
    durable: AtomicU64,
    has_failed: AtomicBool,
    groups: Mutex<Groups>,
    dispersed: Condvar,
}

impl SyncGroup {
    pub fn new(durable: Seq) -> Self {
        Self {
            durable: AtomicU64::new(durable.0),
            has_failed: AtomicBool::new(false),
            groups: Mutex::default(),
            dispersed: Condvar::new(),
        }
    }

    #[inline]
    pub fn durable(&self) -> Seq {
        Seq(self.durable.load(Ordering::Acquire))
    }

    pub fn advance(&self, durable: Seq) {
        self.durable.fetch_max(durable.0, Ordering::AcqRel);
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Acquire)
    }

    /// Returns once `last`, which has been logged, is durable, or for [`Seq::LATEST`] after a new sync.
    /// `sync` must make all writes so far durable and return the last of them; once it has failed, it
    /// must keep failing.
    pub fn sync_through(&self, last: Seq, sync: impl FnOnce() -> Result<Seq>) -> Result<()> {
        if self.durable() >= last {
            return Ok(());
        }
        let mut groups = self.groups.lock();
        let Groups { current, next } = &mut *groups;
        let (group, leads) = match (current, next) {
            (Some(Request { group, through }), _) if (last..Seq::LATEST).contains(through) => {
                (group.clone(), false)
            }
            (_, Some(Request { group, through })) => {
                *through = last.max(*through);
                (group.clone(), false)
            }
            (_, next) => {
                (next.insert(Request { group: Arc::default(), through: last }).group.clone(), true)
            }
        };
        group.members.fetch_add(1, Ordering::AcqRel);
        let previous = groups.current.as_ref().filter(|_| leads).map(|it| it.group.clone());
        drop(groups);
        if leads {
            drop(group.outcome.set(self.lead(previous.as_deref(), sync)));
        }
        let Outcome { synced, .. } = group.outcome.wait();
        if group.members.fetch_sub(1, Ordering::AcqRel) == 1 {
            // The next leader holds the lock from its look at the count until it waits.
            drop(self.groups.lock());
            self.dispersed.notify_one();
        }
        // Even if the sync failed, an earlier one or a close may have made these writes durable.
        if self.durable() >= last { Ok(()) } else { synced.clone() }
    }

    fn lead(&self, previous: Option<&Group>, sync: impl FnOnce() -> Result<Seq>) -> Outcome {
        let patience = previous.map(|previous| previous.outcome.wait().elapsed);
        let mut groups = self.groups.lock();
        if let Some((previous, patience)) = previous.zip(patience)
            && previous.members.load(Ordering::Acquire) > 0
        {
            self.dispersed.wait_for(&mut groups, patience);
        }
        groups.current = groups.next.take();
        let is_needed = groups.current.as_ref().is_some_and(|it| it.through > self.durable());
        drop(groups);
        let started = Instant::now();
        let synced = if is_needed { sync().map(|durable| self.advance(durable)) } else { Ok(()) };
        if synced.is_err() {
            self.has_failed.store(true, Ordering::Release);
        }
        Outcome { synced, elapsed: started.elapsed() }
    }
}
