//! What the scheduler and the background threads tell each other.

use super::courtesy::Courtesy;
use crate::sync::Signal;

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
