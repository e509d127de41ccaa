//! Write stalls. Writers are slowed a little at a time, well before they would have to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::pipeline::Receipt;
use crate::entry::{Seq, WriteBatch};
use crate::error::Result;
use crate::sync::Mutex;

/// What writers are held to under the lightest pressure. Full pressure divides it by 16.
const FASTEST_BYTES_PER_SECOND: f32 = 1e9;
/// Under a rate limit it is this many times the limit, at which a flush that shares the limit with
/// a merge still ends before the last memtable is full.
const FASTEST_TIMES_LIMIT: f32 = 2.0;
const LONGEST_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    Ordinary,
    /// The disk is full, and the batch only removes rows, so it may use the space set aside for that.
    OnReserve,
}

/// All that the writer asks of whoever turns its memtables into tables.
pub trait Drain: Send + Sync {
    /// Gets the logs and the disk ready for `batch`. It costs one load unless this is the first
    /// commit, or the disk has been found full.
    fn admit(&self, batch: &WriteBatch) -> Result<Admission>;

    /// As [`Self::admit`], for a batch that has just met a full disk. `None` if it would fail again.
    fn admit_on_full_disk(&self, batch: &WriteBatch) -> Option<Admission>;

    /// Runs the commit of a batch that was admitted [on the reserve](Admission::OnReserve), and gives
    /// back the space of what it removed.
    fn on_reserve(&self, batch: &WriteBatch, commit: &dyn Fn() -> Result<()>) -> Result<()>;

    /// Starts the flush of a memtable that has just been frozen.
    fn start_due_work(&self);

    /// Tells of what has been added to the memtable, and how close writers are to stopping, from 0 to 1.
    fn report(&self, written_bytes: usize, pressure: f32);

    /// Does or awaits the flush of every frozen memtable that holds a write up to `last`.
    fn flush_through(&self, last: Seq) -> Result<()>;

    /// How far compaction is behind: 0 if it keeps up, and 1 when flushes must wait for it.
    fn backlog(&self) -> f32;

    /// The bytes a second that flushes and merges may write, if that is limited.
    fn rate_limit(&self) -> Option<u64>;

    /// Waits until a background job ends, for at most `timeout`. Returns `false` at once if there
    /// are no background threads.
    fn await_progress(&self, timeout: Duration) -> bool;
}

/// How often and how long writers were delayed.
#[derive(Clone, Copy, Default)]
pub struct Stalls {
    pub count: u64,
    pub time: Duration,
    /// Writers that are waiting now.
    pub writers: u64,
}

/// Delays writers while flushes or compactions are behind.
pub struct Throttle {
    drain: Arc<dyn Drain>,
    stalls: Mutex<Stalls>,
    waiting: AtomicU64,
}

impl Throttle {
    pub fn new(drain: Arc<dyn Drain>) -> Self {
        Self { drain, stalls: Mutex::default(), waiting: AtomicU64::new(0) }
    }

    pub fn stalls(&self) -> Stalls {
        Stalls { writers: self.waiting.load(Relaxed), ..*self.stalls.lock() }
    }

    /// Starts the work that a commit made due, and delays the writer if that work is behind.
    #[cold]
    pub fn pace(&self, receipt: &Receipt) {
        if receipt.froze {
            self.drain.start_due_work();
        }
        let pressure = receipt.last_memtable_fill.max(self.drain.backlog()).min(1.0);
        self.drain.report(receipt.paced_bytes, pressure);
        if pressure > 0.0 && receipt.paced_bytes > 0 {
            let delay = delay(receipt.paced_bytes, pressure, self.drain.rate_limit());
            let started = Instant::now();
            if self.wait(|| self.drain.await_progress(delay)) {
                self.count(started);
            }
        }
    }

    /// Stops the writer until the memtables that hold the writes up to `last` are flushed.
    #[cold]
    pub fn make_room(&self, last: Seq) -> Result<()> {
        let started = Instant::now();
        let flushed = self.wait(|| self.drain.flush_through(last));
        self.count(started);
        flushed
    }

    fn wait<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.waiting.fetch_add(1, Relaxed);
        let output = wait();
        self.waiting.fetch_sub(1, Relaxed);
        output
    }

    fn count(&self, started: Instant) {
        let mut stalls = self.stalls.lock();
        stalls.count += 1;
        stalls.time += started.elapsed();
    }
}

fn delay(written_bytes: usize, pressure: f32, rate_limit: Option<u64>) -> Duration {
    let limited = rate_limit.map_or(f32::INFINITY, |limit| FASTEST_TIMES_LIMIT * limit as f32);
    let seconds =
        written_bytes as f32 / limited.min(FASTEST_BYTES_PER_SECOND) * (4.0 * pressure).exp2();
    Duration::from_secs_f32(seconds).min(LONGEST_DELAY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_with_pressure_and_follow_the_rate_limit() {
        let micros = |pressure, limit| (delay(10_000, pressure, limit).as_nanos() + 500) / 1000;
        assert_eq!([0.0, 1.0].map(|pressure| micros(pressure, None)), [10, 160]);
        assert_eq!([0.0, 1.0].map(|pressure| micros(pressure, Some(1_000_000))), [5000, 80_000]);
        assert_eq!([1, u64::MAX].map(|limit| micros(1.0, Some(limit))), [100_000, 160]);
    }
}
