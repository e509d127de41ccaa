//! Limits the rate at which flushes and merges write, all of them together.
//!
//! It is a token bucket. Each job asks for one step of bytes at a time and is served in turn, so jobs
//! share the rate equally. A job waits where it would otherwise wait for the disk, and so holds up
//! only those who need its result. Whoever cannot afford that [lifts](RateLimiter::lifted) the limit.

use std::mem::DropGuard;
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::error::{Error, Result};

/// A write, and what an idle time saves up, are each at most this share of a second's bytes.
const STEPS_PER_SECOND: u64 = 20;
const MIN_STEP_BYTES: u64 = 4 << 10;
const MAX_STEP_BYTES: u64 = 2 << 20;
/// A job that waits looks this often whether writes have been stopped.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);
const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// Bytes a second.
#[derive(Clone, Copy)]
pub struct Rate(NonZeroU64);

impl Rate {
    pub fn new(bytes_per_second: u64) -> Result<Self> {
        NonZeroU64::new(bytes_per_second).map(Self).ok_or_else(|| {
            Error::invalid("a background rate limit of 0 bytes a second would stop all flushes")
        })
    }

    pub fn bytes_per_second(self) -> u64 {
        self.0.get()
    }

    /// A power of two, so that a table's writes stay aligned.
    fn step_bytes(self) -> usize {
        1 << (self.0.get() / STEPS_PER_SECOND).clamp(MIN_STEP_BYTES, MAX_STEP_BYTES).ilog2()
    }

    fn nanobytes_in(self, time: Duration) -> u128 {
        time.as_nanos().saturating_mul(self.0.get().into())
    }
}

/// A place in the queue: all that has been asked for, up to and including one request.
#[derive(Clone, Copy)]
struct Ticket(u128);

/// The arithmetic, without a clock. It counts in billionths of a byte, so that nothing is rounded away.
#[derive(Default)]
struct Bucket {
    requested: u128,
    earned: u128,
    filled_at: Duration,
}

impl Bucket {
    fn fill(&mut self, rate: Rate, now: Duration) {
        let passed = now.saturating_sub(std::mem::replace(&mut self.filled_at, now));
        let most_saved = rate.nanobytes_in(Duration::from_secs(1)) / u128::from(STEPS_PER_SECOND);
        self.earned =
            self.earned.saturating_add(rate.nanobytes_in(passed)).min(self.requested + most_saved);
    }

    fn request(&mut self, size_bytes: usize, rate: Rate, now: Duration) -> Ticket {
        self.fill(rate, now);
        self.requested += size_bytes as u128 * NANOS_PER_SECOND;
        Ticket(self.requested)
    }

    /// Zero once it is the ticket's turn.
    fn time_until(&mut self, ticket: Ticket, rate: Rate, now: Duration) -> Duration {
        self.fill(rate, now);
        let nanos = ticket.0.saturating_sub(self.earned).div_ceil(rate.0.get().into());
        Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
    }
}

/// Where a limiter takes the time from.
#[derive(Clone, Copy)]
pub enum Timing {
    Real,
    /// Time passes only by waiting, and a wait returns at once. So a seeded run repeats exactly.
    Simulated,
}

#[derive(Default)]
struct State {
    bucket: Bucket,
    /// The reasons for which the limit does not hold just now.
    lifts: usize,
    /// Summed over the jobs.
    waited: Duration,
}

/// Its lock is taken last, and is never held while anything else is done.
pub struct RateLimiter {
    /// Zero for no limit. It changes only under the lock.
    bytes_per_second: AtomicU64,
    timing: Timing,
    epoch: Instant,
    state: Mutex<State>,
    changed: Condvar,
}

impl RateLimiter {
    pub fn new(rate: Option<Rate>, timing: Timing) -> Self {
        let bytes_per_second = rate.map_or(0, Rate::bytes_per_second).into();
        let (state, changed) = Default::default();
        Self { bytes_per_second, timing, epoch: Instant::now(), state, changed }
    }

    pub fn rate(&self) -> Option<Rate> {
        NonZeroU64::new(self.bytes_per_second.load(Relaxed)).map(Rate)
    }

    /// It applies at once, also to the jobs that are waiting.
    pub fn set_rate(&self, rate: Option<Rate>) {
        let mut state = self.state.lock();
        let now = self.now(&state);
        match self.rate() {
            Some(old) => state.bucket.fill(old, now),
            None => state.bucket.earned = state.bucket.requested,
        }
        state.bucket.filled_at = now;
        self.bytes_per_second.store(rate.map_or(0, Rate::bytes_per_second), Relaxed);
        self.changed.notify_all();
    }

    /// How long the jobs have been held back, added together.
    pub fn waited(&self) -> Duration {
        self.state.lock().waited
    }

    /// Runs `work`, and lets every job write freely meanwhile, since `work` may wait for any of them.
    pub fn lifted<T>(&self, work: impl FnOnce() -> T) -> T {
        self.lift_for_good();
        let _lift = DropGuard::new((), |()| self.state.lock().lifts -= 1);
        work()
    }

    pub fn lift_for_good(&self) {
        self.state.lock().lifts += 1;
        self.changed.notify_all();
    }

    /// Waits until some of `wanted_bytes` may be written, and says how many. `None` if no limit holds.
    /// It waits only while `is_healthy`.
    pub fn grant(&self, wanted_bytes: usize, is_healthy: impl Fn() -> bool) -> Option<usize> {
        let mut request = None;
        while self.rate().is_some() && is_healthy() {
            let mut state = self.state.lock();
            let (rate, now) = (self.rate().filter(|_| state.lifts == 0)?, self.now(&state));
            let (size_bytes, ticket) = *request.get_or_insert_with(|| {
                let size_bytes = wanted_bytes.min(rate.step_bytes());
                (size_bytes, state.bucket.request(size_bytes, rate, now))
            });
            let left = state.bucket.time_until(ticket, rate, now);
            if left.is_zero() {
                return Some(size_bytes);
            }
            let slept = match self.timing {
                Timing::Simulated => left,
                Timing::Real => {
                    self.changed.wait_for(&mut state, left.min(LONGEST_SLEEP));
                    self.now(&state).saturating_sub(now)
                }
            };
            state.waited = state.waited.saturating_add(slept);
        }
        None
    }

    fn now(&self, state: &State) -> Duration {
        match self.timing {
            Timing::Real => self.epoch.elapsed(),
            Timing::Simulated => state.waited,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rate(bytes_per_second: u64) -> Rate {
        Rate::new(bytes_per_second).unwrap()
    }

    fn millis(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    #[test]
    fn requests_are_served_in_turn_and_an_idle_hour_saves_a_twentieth_of_a_second() {
        let (mut bucket, rate, hour) = (Bucket::default(), rate(100_000), millis(3_600_000));
        let tickets = [5000, 1000, 3000].map(|size_bytes| bucket.request(size_bytes, rate, hour));
        assert_eq!(tickets.map(|it| bucket.time_until(it, rate, hour)), [0, 10, 40].map(millis));
        let later = hour + millis(25);
        assert_eq!(tickets.map(|it| bucket.time_until(it, rate, later)), [0, 0, 15].map(millis));
    }

    #[test]
    fn no_time_is_lost_to_rounding_or_to_sleeping_a_little_too_long() {
        let (mut bucket, rate, mut now) = (Bucket::default(), rate(7000), Duration::ZERO);
        for _ in 0..70_000 {
            let ticket = bucket.request(1, rate, now);
            let left = bucket.time_until(ticket, rate, now);
            now += if left.is_zero() { left } else { left + millis(1) };
        }
        assert!((millis(10_000)..=millis(10_002)).contains(&now), "{now:?}");
    }

    #[test]
    fn any_rate_grants_small_steps_and_takes_the_time_that_it_says() {
        for (bytes_per_second, step_bytes) in
            [(1, 4 << 10), (1 << 20, 32 << 10), (100 << 20, 2 << 20), (u64::MAX, 2 << 20)]
        {
            let limiter = RateLimiter::new(Some(rate(bytes_per_second)), Timing::Simulated);
            assert!((0..100).all(|_| limiter.grant(usize::MAX, || true) == Some(step_bytes)));
            assert_eq!(limiter.grant(10, || true), Some(10));
            let seconds = (100 * step_bytes + 10) as f64 / bytes_per_second as f64;
            assert!((limiter.waited().as_secs_f64() - seconds).abs() < 1e-6, "{bytes_per_second}");
        }
    }

    #[test]
    fn nothing_waits_without_a_limit_while_it_is_lifted_or_after_a_failure() {
        let limiter = RateLimiter::new(None, Timing::Simulated);
        assert_eq!(limiter.grant(1000, || true), None);
        limiter.set_rate(Some(rate(1000)));
        assert_eq!(limiter.lifted(|| limiter.grant(1000, || true)), None);
        assert_eq!(limiter.grant(1000, || false), None);
        assert_eq!(limiter.waited(), Duration::ZERO);
        assert_eq!((limiter.grant(1000, || true), limiter.waited()), (Some(1000), millis(1000)));
        limiter.set_rate(Some(rate(4000)));
        assert_eq!((limiter.grant(1000, || true), limiter.waited()), (Some(1000), millis(1250)));
    }
}
