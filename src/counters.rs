//! Counts what reads do, at no cost to gets on any number of threads.
//!
//! A locked addition would cost a twentieth of a missing get. So each thread owns a stripe of the
//! counters for as long as it lives, and adds to it plainly. Threads beyond those share one more.

use std::array::from_fn;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crossbeam_utils::CachePadded;

const OWNED_STRIPES: usize = u64::BITS as usize;
const SHARED_STRIPE: usize = OWNED_STRIPES;

/// One bit for each stripe that a thread owns, in all databases alike.
static OWNED: AtomicU64 = AtomicU64::new(0);

struct Claim(usize);

impl Claim {
    fn new() -> Self {
        let take_lowest_free = |owned: u64| Some(owned | owned.checked_add(1)?);
        let before = OWNED.try_update(AcqRel, Acquire, take_lowest_free);
        Self(before.map_or(SHARED_STRIPE, |owned| owned.trailing_ones() as usize))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.0 != SHARED_STRIPE {
            OWNED.fetch_and(!(1 << self.0), AcqRel);
        }
    }
}

thread_local!(static CLAIM: Claim = Claim::new());

/// `N` sums that any thread may add to.
pub struct Counters<const N: usize>(Box<[CachePadded<[AtomicU64; N]>; OWNED_STRIPES + 1]>);

impl<const N: usize> Default for Counters<N> {
    fn default() -> Self {
        Self(Box::new(from_fn(|_| CachePadded::new(from_fn(|_| AtomicU64::new(0))))))
    }
}

impl<const N: usize> Counters<N> {
    #[inline]
    pub fn add(&self, counts: [u64; N]) {
        let index = CLAIM.try_with(|claim| claim.0).unwrap_or(SHARED_STRIPE);
        for (total, count) in self.0[index].iter().zip(counts) {
            match index {
                SHARED_STRIPE => _ = total.fetch_add(count, Relaxed),
                _ => total.store(total.load(Relaxed) + count, Relaxed),
            }
        }
    }

    pub fn total(&self) -> [u64; N] {
        from_fn(|counter| self.0.iter().map(|stripe| stripe[counter].load(Relaxed)).sum())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn no_count_is_lost_with_more_threads_than_stripes() {
        const THREADS: usize = 2 * OWNED_STRIPES;
        let (counters, all_alive) = (Counters::default(), Barrier::new(THREADS));
        let count = || {
            (0..5000).for_each(|_| counters.add([2, 0, 1]));
            all_alive.wait();
        };
        std::thread::scope(|scope| (0..THREADS).for_each(|_| drop(scope.spawn(count))));
        assert_eq!(counters.total(), [10_000, 0, 5000].map(|each| THREADS as u64 * each));
    }
}
