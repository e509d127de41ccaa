//! The queue in which writers wait for those who have claimed keys.
//!
//! A *claim* holds off the commits that write its keys. A transaction that keeps losing claims what
//! it reads, for a limited time (a *lease*), because it runs the user's code, which may itself wait
//! for another writer. A bulk load, a removal on a full disk, and a batch that keeps finding no room
//! claim every key.
//!
//! # Invariants
//! - A thread waits only for places ahead of its first one, so waits cannot form a cycle, and a
//!   stream of later claims cannot starve it.
//! - Only an exclusive claim goes to the front. A claimant first lets the threads go that are free
//!   to, so at least one commit of each waiting writer comes between two loads.
//! - The queue is empty unless someone holds a claim or waits, and a commit then pays one branch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::entry::{Change, KeyRange, Mark, RangeSet, WriteBatch};
use crate::sync::Condvar;
use crate::sync::thread::{self, ThreadId};

/// The keys that a thread wants to write.
#[derive(Clone, Copy)]
pub enum WriteSet<'a> {
    Batch(&'a WriteBatch),
    Ranges(&'a RangeSet),
}

impl WriteSet<'_> {
    fn touches(self, keys: &RangeSet) -> bool {
        match self {
            Self::Ranges(ranges) => ranges.ranges().iter().any(|range| keys.overlaps(range)),
            Self::Batch(batch) => {
                batch.writes_from(Mark::default()).any(|(write, _)| match write.change {
                    Change::Set { .. } => keys.contains(write.key),
                    Change::RemoveUpTo { end } => {
                        keys.overlaps(&KeyRange { start: write.key.into(), end: end.into() })
                    }
                })
            }
        }
    }
}

pub fn every_key() -> Arc<RangeSet> {
    Arc::new(RangeSet::from_iter([KeyRange::everything()]))
}

/// Names one place in the queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ticket(u64);

/// What a thread will do once nothing holds it off.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Commit,
    Claim,
}

/// How to wait before asking again.
pub struct Wait {
    pub woken: Arc<Condvar>,
    pub timeout: Duration,
}

struct Place {
    ticket: Ticket,
    thread: ThreadId,
    claimed: Option<Arc<RangeSet>>,
    /// When the claim runs out, if it does.
    deadline: Option<Instant>,
    /// The place that this one is waiting for. Once that has left, this one is free to go.
    behind: Option<Ticket>,
    woken: Arc<Condvar>,
}

impl Place {
    fn holds_off(&self, writes: WriteSet, now: Instant) -> bool {
        self.deadline.is_none_or(|deadline| now < deadline)
            && self.claimed.as_deref().is_some_and(|keys| writes.touches(keys))
    }
}

#[derive(Default)]
pub struct WaitQueue {
    places: Vec<Place>,
    tickets: u64,
}

impl WaitQueue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// Gives this thread the last place. It claims nothing yet.
    pub fn join(&mut self) -> Ticket {
        self.tickets += 1;
        let (ticket, thread) = (Ticket(self.tickets), thread::current().id());
        let woken = Arc::default();
        self.places.push(Place {
            ticket,
            thread,
            claimed: None,
            deadline: None,
            behind: None,
            woken,
        });
        ticket
    }

    pub fn leave(&mut self, ticket: Ticket) {
        self.places.remove(self.index_of(ticket));
        self.wake_those_behind(ticket);
    }

    /// Holds off later writers of `keys`, with no deadline.
    pub fn claim(&mut self, ticket: Ticket, keys: Arc<RangeSet>) {
        let place = self.place_mut(ticket);
        (place.claimed, place.deadline) = (Some(keys), None);
    }

    pub fn set_deadline(&mut self, ticket: Ticket, deadline: Instant) {
        self.place_mut(ticket).deadline = Some(deadline);
        self.wake_those_behind(ticket);
    }

    /// Holds off all other writers, earlier ones too. Nothing may be holding this thread off.
    pub fn claim_exclusively(&mut self, ticket: Ticket) {
        self.claim(ticket, every_key());
        let index = self.index_of(ticket);
        self.places[..=index].rotate_right(1);
    }

    /// `None` if the holder of `ticket` may go on now.
    pub fn wait(&mut self, ticket: Ticket, writes: WriteSet, purpose: Purpose) -> Option<Wait> {
        let own = &self.places[self.index_of(ticket)];
        let (now, was_free_to_go) = (Instant::now(), self.is_free_to_go(own));
        let ahead = self.places.split(|place| place.thread == own.thread).next()?;
        // Waiting for the nearest makes a chain, in which each thread wakes only the next.
        let claim = ahead.iter().rfind(|place| place.holds_off(writes, now));
        let deadline = claim.and_then(|claim| claim.deadline);
        let free_to_go = || ahead.iter().rfind(|place| self.is_free_to_go(place));
        let obstacle = claim.or_else(|| (purpose == Purpose::Claim).then(free_to_go)?);
        let behind = obstacle.map(|place| place.ticket);
        if was_free_to_go {
            self.wake_those_behind(ticket);
        }
        let own = self.place_mut(ticket);
        own.behind = behind;
        let timeout = deadline.map_or(Duration::MAX, |deadline| deadline - now);
        behind.map(|_| Wait { woken: own.woken.clone(), timeout })
    }

    pub fn wake_all(&self) {
        self.places.iter().for_each(|place| _ = place.woken.notify_one());
    }

    fn wake_those_behind(&self, ticket: Ticket) {
        let behind = self.places.iter().filter(|place| place.behind == Some(ticket));
        behind.for_each(|place| _ = place.woken.notify_one());
    }

    fn is_free_to_go(&self, place: &Place) -> bool {
        place.behind.is_some_and(|behind| self.places.iter().all(|other| other.ticket != behind))
    }

    fn index_of(&self, ticket: Ticket) -> usize {
        self.places.iter().position(|place| place.ticket == ticket).expect("it has not left")
    }

    fn place_mut(&mut self, ticket: Ticket) -> &mut Place {
        let index = self.index_of(ticket);
        &mut self.places[index]
    }
}
