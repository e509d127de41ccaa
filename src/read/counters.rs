//! Counts how the filters answered, at no cost to gets on any number of threads.
//!
//! A locked addition would cost a twentieth of a missing get. So each thread owns a stripe of the
//! counters for as long as it lives, and adds to it plainly. Threads beyond those share one more.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crossbeam_utils::CachePadded;

use super::ProbeCounts;

const OWNED_STRIPES: usize = u64::BITS as usize;
const SHARED_STRIPE: usize = OWNED_STRIPES;

/// One bit for each stripe that a thread owns, in all databases alike.
static OWNED: AtomicU64 = AtomicU64::new(0);

struct Claim(usize);

impl Claim {
    fn new() -> Self {
        let take_lowest_free = |owned: u64| Some(owned | owned.checked_add(1)?);
        let before = OWNED.fetch_update(AcqRel, Acquire, take_lowest_free);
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

#[derive(Default)]
struct Stripe {
    rejected: AtomicU64,
    false_positives: AtomicU64,
    found: AtomicU64,
}

/// The sum of all [`ProbeCounts`].
pub struct FilterCounters(Box<[CachePadded<Stripe>; OWNED_STRIPES + 1]>);

impl Default for FilterCounters {
    fn default() -> Self {
        Self(Box::new(std::array::from_fn(|_| CachePadded::default())))
    }
}

impl FilterCounters {
    #[inline]
    pub fn add(&self, counts: ProbeCounts) {
        let index = CLAIM.try_with(|claim| claim.0).unwrap_or(SHARED_STRIPE);
        let add = |total: &AtomicU64, count: u64| match index {
            SHARED_STRIPE => _ = total.fetch_add(count, Relaxed),
            _ => total.store(total.load(Relaxed) + count, Relaxed),
        };
        let stripe = &self.0[index];
        add(&stripe.rejected, counts.rejected);
        add(&stripe.false_positives, counts.false_positives);
        add(&stripe.found, counts.found);
    }

    pub fn total(&self) -> ProbeCounts {
        let sum = |counter: fn(&Stripe) -> &AtomicU64| {
            self.0.iter().map(|s| counter(s).load(Relaxed)).sum()
        };
        ProbeCounts {
            rejected: sum(|stripe| &stripe.rejected),
            false_positives: sum(|stripe| &stripe.false_positives),
            found: sum(|stripe| &stripe.found),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn no_count_is_lost_with_more_threads_than_stripes() {
        const THREADS: usize = 2 * OWNED_STRIPES;
        let (counters, all_alive) = (FilterCounters::default(), Barrier::new(THREADS));
        let count = || {
            (0..5000).for_each(|_| {
                counters.add(ProbeCounts { rejected: 2, false_positives: 0, found: 1 })
            });
            all_alive.wait();
        };
        std::thread::scope(|scope| (0..THREADS).for_each(|_| drop(scope.spawn(count))));
        let total = counters.total();
        assert_eq!((total.rejected, total.found), (THREADS as u64 * 10_000, THREADS as u64 * 5000));
    }
}
