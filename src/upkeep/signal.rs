//! Wakes a background thread.

use std::time::Duration;

use crate::sync::{Condvar, Mutex};

/// A flag that one thread sleeps on. Raising it while that thread is awake is not lost.
#[derive(Default)]
pub struct Signal {
    raised: Mutex<bool>,
    changed: Condvar,
}

impl Signal {
    pub fn raise(&self) {
        *self.raised.lock() = true;
        self.changed.notify_all();
    }

    /// Ends the waits that are going on now, and no later one.
    pub fn notify_all(&self) {
        self.changed.notify_all();
    }

    /// Says whether the signal was raised.
    pub fn wait_for(&self, timeout: Duration) -> bool {
        let mut raised = self.raised.lock();
        if !*raised {
            self.changed.wait_for(&mut raised, timeout);
        }
        std::mem::take(&mut *raised)
    }
}

/// What the scheduler and the background threads tell each other.
#[derive(Default)]
pub struct Signals {
    pub flush: Signal,
    pub compaction: Signal,
    pub sync: Signal,
    /// Tells delayed writers that a job has ended.
    pub progress: Signal,
}

impl Signals {
    pub fn raise_all(&self) {
        let Self { flush, compaction, sync, progress } = self;
        [flush, compaction, sync, progress].into_iter().for_each(Signal::raise);
    }
}
