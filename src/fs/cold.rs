//! Whether a thread's reads are going to the disk. A hint to the disk is a system call, which costs
//! as much as a get from memory, so it is given only then.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::os::traffic_of_thread;
use super::{Traffic, resident};

/// Asking the system is a call too. An answer is used this often, and longer while it stays "no".
const FIRST_USES: u32 = 32;
const FEWEST_USES: u32 = 256;
const MOST_USES: u32 = 1024;
/// A thread is cold if it has read this much for each use: a page in 64.
const COLD_BYTES_PER_USE: u64 = 64;

#[derive(Clone, Copy)]
struct Sample {
    /// `None` before the first.
    traffic: Option<Traffic>,
    uses: u32,
}

/// What any thread found last, for a new thread to start from. A new process is taken to be cold.
static WAS_COLD: AtomicBool = AtomicBool::new(true);

thread_local! {
    static LAST: Cell<Sample> = const { Cell::new(Sample { traffic: None, uses: 0 }) };
    static USES_LEFT: Cell<u32> = const { Cell::new(0) };
    static IS_COLD: Cell<bool> = const { Cell::new(true) };
}

/// Whether this thread has lately had to go to a disk.
#[inline(always)]
pub fn is_thread_cold() -> bool {
    match USES_LEFT.get().checked_sub(1) {
        Some(left) => USES_LEFT.set(left),
        None => sample(),
    }
    IS_COLD.get()
}

/// Call this after asking the disk for many pages at once, since each has pushed another out.
pub fn note_long_read() {
    sample();
}

#[cold]
fn sample() {
    let (last, mut traffic) = (LAST.get(), traffic_of_thread());
    let new_bytes = last.traffic.map(|before| traffic.read_bytes.saturating_sub(before.read_bytes));
    let was_cold = WAS_COLD.load(Relaxed);
    let is_cold =
        new_bytes.map_or(was_cold, |new| new >= u64::from(last.uses) * COLD_BYTES_PER_USE);
    if is_cold != was_cold {
        WAS_COLD.store(is_cold, Relaxed);
    }
    if let (Some(before), Some(new_bytes @ 1..)) = (last.traffic, new_bytes) {
        resident::renew(new_bytes + traffic.written_bytes.saturating_sub(before.written_bytes));
        // What a renewal reads must not call for another.
        traffic = traffic_of_thread();
    }
    let uses = match new_bytes {
        None => FIRST_USES,
        Some(_) if is_cold => FEWEST_USES,
        Some(_) => MOST_USES.min(2 * last.uses),
    };
    LAST.set(Sample { traffic: Some(traffic), uses });
    USES_LEFT.set(uses);
    IS_COLD.set(is_cold);
}
