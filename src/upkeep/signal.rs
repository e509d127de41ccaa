//! Wakes a background thread.

use std::time::Duration;

use super::courtesy::Courtesy;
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
pub struct Signals {
    pub flush: Signal,
    /// One for each thread that compacts.
    pub compaction: Vec<Signal>,
    /// Tells delayed writers that a job has ended.
    pub progress: Signal,
    pub courtesy: Courtesy,
}

impl Signals {
    pub fn new(compaction_threads: usize) -> Self {
        let (flush, progress, courtesy) = Default::default();
        let compaction = (0..compaction_threads).map(|_| Signal::default()).collect();
        Self { flush, compaction, progress, courtesy }
    }

    pub fn raise_compaction(&self) {
        self.compaction.iter().for_each(Signal::raise);
    }

    pub fn raise_all(&self) {
        let Self { flush, compaction, progress, .. } = self;
        [flush, progress].into_iter().chain(compaction).for_each(Signal::raise);
    }
}
