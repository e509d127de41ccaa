//! Counts what reads do, at no cost to gets on any number of threads.
//!
//! A locked addition would cost a twentieth of a missing get. So each thread owns a stripe of the
//! counters for as long as it lives, and adds to it plainly.

use std::array::from_fn;
use std::iter::successors;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crossbeam_utils::CachePadded;

const STRIPES_PER_LINK: usize = u64::BITS as usize;

/// A list that grows by a link for each 64 threads that are alive at once.
#[derive(Default)]
struct Chain<T> {
    link: T,
    rest: OnceLock<Box<Self>>,
}

impl<T: Default> Chain<T> {
    #[inline]
    fn link(&self, index: usize) -> &T {
        &(0..index).fold(self, |chain, _| chain.rest.get_or_init(Box::default)).link
    }
}

/// One bit for each stripe that a thread owns, in all databases alike.
static OWNED: Chain<AtomicU64> = Chain { link: AtomicU64::new(0), rest: OnceLock::new() };

struct Claim {
    link: usize,
    stripe: usize,
}

impl Claim {
    #[cold]
    fn new() -> Self {
        let take_lowest_free = |owned: u64| Some(owned | owned.checked_add(1)?);
        let claim_in = |link| {
            let before = OWNED.link(link).try_update(AcqRel, Acquire, take_lowest_free).ok()?;
            Some(Self { link, stripe: before.trailing_ones() as usize })
        };
        (0..).find_map(claim_in).expect("the chain has no end")
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        OWNED.link(self.link).fetch_and(!(1 << self.stripe), AcqRel);
    }
}

thread_local!(static CLAIM: Claim = Claim::new());

struct Stripes<const N: usize>([CachePadded<[AtomicU64; N]>; STRIPES_PER_LINK]);

impl<const N: usize> Default for Stripes<N> {
    fn default() -> Self {
        Self(from_fn(|_| CachePadded::new(from_fn(|_| AtomicU64::new(0)))))
    }
}

/// `N` sums that any thread may add to.
#[derive(Default)]
pub struct Counters<const N: usize>(Box<Chain<Stripes<N>>>);

impl<const N: usize> Counters<N> {
    #[inline]
    pub fn add(&self, counts: [u64; N]) {
        let add = |claim: &Claim| {
            for (total, count) in self.0.link(claim.link).0[claim.stripe].iter().zip(counts) {
                total.store(total.load(Relaxed) + count, Relaxed);
            }
        };
        // The destructor of another thread-local may read.
        CLAIM.try_with(add).unwrap_or_else(|_| add(&Claim::new()));
    }

    pub fn total(&self) -> [u64; N] {
        let chains = successors(Some(&self.0), |chain| chain.rest.get());
        let stripes = chains.flat_map(|chain| &chain.link.0);
        from_fn(|counter| stripes.clone().map(|stripe| stripe[counter].load(Relaxed)).sum())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn many_threads_share_no_stripe_and_lose_no_count() {
        const THREADS: usize = 2 * STRIPES_PER_LINK + 1;
        let (counters, all_alive) = (Counters::default(), Barrier::new(THREADS));
        let count = || {
            (0..5000).for_each(|_| counters.add([2, 0, 1]));
            all_alive.wait();
            CLAIM.with(|claim| (claim.link, claim.stripe))
        };
        let stripes = std::thread::scope(|scope| {
            let threads = [(); THREADS].map(|()| scope.spawn(count));
            BTreeSet::from(threads.map(|thread| thread.join().unwrap()))
        });
        assert_eq!(stripes.len(), THREADS);
        assert_eq!(counters.total(), [10_000, 0, 5000].map(|each| THREADS as u64 * each));
    }
}
