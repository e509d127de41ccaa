//! Whether a thread's reads are going to the disk. A hint to the disk is a system call, which costs
//! as much as a get from memory, so it is given only then.

use std::cell::Cell;

use super::real::disk_reads_of_thread;

/// Asking the system is a call too. An answer is used this often, and longer while it stays "no".
const FEWEST_USES: u32 = 64;
const MOST_USES: u32 = 1024;

#[derive(Clone, Copy)]
struct Sample {
    /// `None` before the first.
    disk_reads: Option<u64>,
    uses: u32,
}

thread_local! {
    static LAST: Cell<Sample> = const { Cell::new(Sample { disk_reads: None, uses: FEWEST_USES }) };
    static USES_LEFT: Cell<u32> = const { Cell::new(0) };
    static IS_COLD: Cell<bool> = const { Cell::new(true) };
}

/// Whether this thread has lately had to go to a disk. A new thread is taken to.
#[inline(always)]
pub fn is_thread_cold() -> bool {
    match USES_LEFT.get().checked_sub(1) {
        Some(left) => USES_LEFT.set(left),
        None => sample(),
    }
    IS_COLD.get()
}

#[cold]
fn sample() {
    let (last, disk_reads) = (LAST.get(), disk_reads_of_thread());
    // A stray read among very many is not worth hints for the rest.
    let is_cold = last.disk_reads.is_none_or(|before| {
        disk_reads.saturating_sub(before) >= u64::from(last.uses / FEWEST_USES)
    });
    let uses = if is_cold { FEWEST_USES } else { MOST_USES.min(2 * last.uses) };
    LAST.set(Sample { disk_reads: Some(disk_reads), uses });
    USES_LEFT.set(uses);
    IS_COLD.set(is_cold);
}
