//! Says when the flush thread should sort the active memtable's new keys. It does so as they come, so
//! that the first scan does not find them all unsorted.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The keys are sorted this many times as a memtable fills.
const STEPS: usize = 32;
/// Less than this is sorted in no time by whoever needs it.
const MIN_STEP_BYTES: usize = 512 << 10;

pub struct Presorter {
    step_bytes: usize,
    unsorted_bytes: AtomicUsize,
}

impl Presorter {
    pub fn new(memtable_bytes: usize) -> Self {
        Self { step_bytes: (memtable_bytes / STEPS).max(MIN_STEP_BYTES), unsorted_bytes: 0.into() }
    }

    /// Says whether these bytes make a step due.
    pub fn count(&self, written_bytes: usize) -> bool {
        let before = self.unsorted_bytes.fetch_add(written_bytes, Relaxed);
        before < self.step_bytes && before + written_bytes >= self.step_bytes
    }

    /// Says whether a step is due, which the caller must then take.
    pub fn take_due_step(&self) -> bool {
        let is_due = self.unsorted_bytes.load(Relaxed) >= self.step_bytes;
        is_due && self.unsorted_bytes.swap(0, Relaxed) > 0
    }
}
