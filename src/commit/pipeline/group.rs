//! Group commit: one thread syncs for all that are waiting.
//!
//! A *group* is the threads that share one sync. It takes members until the group before has
//! *dispersed*: its sync has ended, and all its threads have woken. So threads that commit in a loop all
//! join again. Otherwise they would form two groups that take turns, and a sync would serve only half.
//!
//! The *leader* syncs. That is the first member to find the group before dispersed, which is often a
//! newcomer, and so needs no waking. Only the group's founder watches for that moment, and it gives up on
//! stragglers after as long as their sync took. Nobody yields or spins, which busy cores would punish.
//!
//! # Invariants
//! - One sync runs at a time.
//! - A sync begins after every member has joined, but for those that an earlier member's request covers.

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
#[derive(Default)]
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

impl Groups {
    /// The group that will make `last` durable, and whether this thread has founded it.
    fn join(&mut self, last: Seq) -> (Arc<Group>, bool) {
        let (request, is_founder) = match (&mut self.current, &mut self.next) {
            (Some(current), _) if (last..Seq::LATEST).contains(&current.through) => {
                (current, false)
            }
            (_, Some(next)) => (next, false),
            (_, next) => (next.insert(Request::default()), true),
        };
        request.through = request.through.max(last);
        request.group.members.fetch_add(1, Ordering::AcqRel);
        (request.group.clone(), is_founder)
    }

    /// The current group, unless it has dispersed.
    fn lingering(&self) -> Option<&Arc<Group>> {
        let current = self.current.as_ref().map(|current| &current.group);
        current.filter(|group| group.members.load(Ordering::Acquire) > 0)
    }

    fn is_next(&self, group: &Arc<Group>) -> bool {
        self.next.as_ref().is_some_and(|next| Arc::ptr_eq(&next.group, group))
    }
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
        let (group, is_founder) = groups.join(last);
        if is_founder && let Some(previous) = groups.lingering().cloned() {
            drop(groups);
            let patience = previous.outcome.wait().elapsed;
            groups = self.groups.lock();
            if groups.is_next(&group) && groups.lingering().is_some() {
                self.dispersed.wait_for(&mut groups, patience);
            }
        }
        let leads = groups.is_next(&group) && (is_founder || groups.lingering().is_none());
        if let Some(request) = groups.next.take_if(|_| leads) {
            let through = groups.current.insert(request).through;
            drop(groups);
            drop(group.outcome.set(self.lead(through, sync)));
        } else {
            drop(groups);
        }
        let Outcome { synced, .. } = group.outcome.wait();
        if group.members.fetch_sub(1, Ordering::AcqRel) == 1 {
            // The next founder holds the lock from its look at the count until it waits.
            drop(self.groups.lock());
            self.dispersed.notify_all();
        }
        // Even if the sync failed, an earlier one or a close may have made these writes durable.
        if self.durable() >= last { Ok(()) } else { synced.clone() }
    }

    fn lead(&self, through: Seq, sync: impl FnOnce() -> Result<Seq>) -> Outcome {
        let is_needed = through > self.durable();
        let started = Instant::now();
        let synced = if is_needed { sync().map(|durable| self.advance(durable)) } else { Ok(()) };
        if synced.is_err() {
            self.has_failed.store(true, Ordering::Release);
        }
        Outcome { synced, elapsed: started.elapsed() }
    }
}
