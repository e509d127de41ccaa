//! Wakes a background thread.
//!
//! A thread that sleeps on a `parking_lot` condition variable is listed in a table of the whole
//! process. A forked child inherits the entry without the thread, and its own threads then trip over
//! it. An idle database's threads are always asleep, so they park instead.

use std::mem;
use std::time::Duration;

use smallvec::SmallVec;

use super::Mutex;
use super::thread::{self, Thread};

/// A flag that threads sleep on. Raising it while they are awake is not lost.
#[derive(Default)]
pub struct Signal(Mutex<State>);

#[derive(Default)]
struct State {
    is_raised: bool,
    sleepers: SmallVec<Thread, 1>,
}

impl Signal {
    pub fn raise(&self) {
        self.wake(true);
    }

    /// Ends the waits that are going on now, and no later one.
    pub fn notify_all(&self) {
        self.wake(false);
    }

    fn wake(&self, raises: bool) {
        let mut state = self.0.lock();
        state.is_raised |= raises;
        let sleepers = mem::take(&mut state.sleepers);
        drop(state);
        sleepers.iter().for_each(Thread::unpark);
    }

    /// Says whether the signal was raised. It may return early.
    pub fn wait_for(&self, timeout: Duration) -> bool {
        let mut state = self.0.lock();
        if !state.is_raised {
            let current = thread::current();
            state.sleepers.push(current.clone());
            drop(state);
            thread::park_timeout(timeout);
            state = self.0.lock();
            state.sleepers.retain(|sleeper| sleeper.id() != current.id());
        }
        mem::take(&mut state.is_raised)
    }
}
