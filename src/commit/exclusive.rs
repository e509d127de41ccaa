//! The queue for exclusive sections, in which only one thread may commit.
//!
//! A bulk load takes one to install its tables. A transaction that keeps losing takes one so that it
//! cannot starve, but only as a lease that runs out: it runs the user's code, which may itself wait
//! for another writer.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::sync::thread::{self, ThreadId};

/// How often a thread that waits for a section with no lease looks again without being woken.
const UNENDING_PATIENCE: Duration = Duration::from_secs(60);

/// Names one place in the queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ticket(u64);

struct Waiter {
    ticket: Ticket,
    thread: ThreadId,
    /// `None` for a section that does not run out.
    lease: Option<Duration>,
    /// When it was first seen at the front.
    began: Option<Instant>,
}

#[derive(Default)]
pub struct ExclusiveQueue {
    queue: VecDeque<Waiter>,
    tickets: u64,
}

impl ExclusiveQueue {
    pub fn enqueue(&mut self, lease: Option<Duration>) -> Ticket {
        self.tickets += 1;
        let ticket = Ticket(self.tickets);
        // A thread that is queued already gives up that place, or it would enter the new section early.
        let thread = thread::current().id();
        self.queue.retain(|waiter| waiter.thread != thread);
        self.queue.push_back(Waiter { ticket, thread, lease, began: None });
        ticket
    }

    pub fn leave(&mut self, ticket: Ticket) {
        self.queue.retain(|waiter| waiter.ticket != ticket);
    }

    /// How long this thread should wait before it asks again, or `None` if it may commit.
    #[inline]
    pub fn wait_for_others(&mut self) -> Option<Duration> {
        loop {
            let front = self.queue.front_mut()?;
            if front.thread == thread::current().id() {
                return None;
            }
            let Some(lease) = front.lease else { return Some(UNENDING_PATIENCE) };
            match lease.checked_sub(front.began.get_or_insert_with(Instant::now).elapsed()) {
                Some(left) => return Some(left),
                None => self.queue.pop_front(),
            };
        }
    }
}
