//! Counts the seeks in a table, so that compaction knows where scans would gain from a merge.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// One seek in this many is counted, so that scanning threads seldom write to shared memory.
const SAMPLING: u32 = 32;
/// A seek that waits for the disk counts as this many. It takes longer still, but so does the merge.
const COLD_WEIGHT: u64 = 4;

thread_local!(static PHASE: Cell<u32> = const { Cell::new(0) });

#[derive(Default)]
pub struct SeekCounter(AtomicU64);

impl SeekCounter {
    #[inline]
    pub fn count(&self, is_cold: bool) {
        // Steps of the golden ratio fall evenly on each table, however many a scan seeks in.
        PHASE.set(PHASE.get().wrapping_add(0x9e37_79b9));
        if PHASE.get() < u32::MAX / SAMPLING {
            self.0.fetch_add(u64::from(SAMPLING) * if is_cold { COLD_WEIGHT } else { 1 }, Relaxed);
        }
    }

    pub fn estimate(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
