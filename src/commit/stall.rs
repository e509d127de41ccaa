//! Write stalls. Writers are slowed a little at a time, well before they would have to stop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::pipeline::Receipt;
use crate::entry::{Seq, WriteBatch};
use crate::error::Result;
use crate::sync::Mutex;

/// What writers are held to under the lightest pressure. Full pressure divides it by 16.
const FASTEST_BYTES_PER_SECOND: f32 = 1e9;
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

    /// Waits until a background job ends, for at most `timeout`. Returns `false` at once if there
    /// are no background threads.
    fn await_progress(&self, timeout: Duration) -> bool;
}

/// How often and how long writers were delayed.
#[derive(Clone, Copy, Default)]
pub struct Stalls {
    pub count: u64,
    pub time: Duration,
}

/// Delays writers while flushes or compactions are behind.
pub struct Throttle {
    drain: Arc<dyn Drain>,
    stalls: Mutex<Stalls>,
}

impl Throttle {
    pub fn new(drain: Arc<dyn Drain>) -> Self {
        Self { drain, stalls: Mutex::default() }
    }

    pub fn stalls(&self) -> Stalls {
        *self.stalls.lock()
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
            let seconds =
                receipt.paced_bytes as f32 / FASTEST_BYTES_PER_SECOND * (4.0 * pressure).exp2();
            let started = Instant::now();
            if self.drain.await_progress(Duration::from_secs_f32(seconds).min(LONGEST_DELAY)) {
                self.count(started);
            }
        }
    }

    /// Stops the writer until the memtables that hold the writes up to `last` are flushed.
    #[cold]
    pub fn make_room(&self, last: Seq) -> Result<()> {
        let started = Instant::now();
        self.drain.flush_through(last)?;
        self.count(started);
        Ok(())
    }

    /// As [`Self::make_room`], but in advance, so it does not count as a stall.
    pub fn flush_through(&self, last: Seq) -> Result<()> {
        self.drain.flush_through(last)
    }

    fn count(&self, started: Instant) {
        let mut stalls = self.stalls.lock();
        stalls.count += 1;
        stalls.time += started.elapsed();
    }
}
