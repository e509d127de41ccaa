//! The time by which rows expire, and the more cautious time by which they are deleted from disk.
//!
//! # Invariants
//! - A step back of up to a minute is never shown: time stands still until the source has caught up,
//!   so no expired row returns. A larger step is a correction, and is followed at once.
//! - A leap forward hides rows at once. If the monotonic clock does not share it, it may be a
//!   mistake, so [`Clock::settled`] follows it only once it has lasted ten minutes.
//! - The reading at open is believed, and so is every leap of a clock that has no monotonic source.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use crate::entry::Timestamp;
use crate::sync::Mutex;

const LONGEST_IGNORED_STEP_BACK: Duration = Duration::from_secs(60);
const LEAP_PROBATION: Duration = Duration::from_secs(600);
/// The two sources are not read at the same instant, so a smaller difference is not a leap.
const SMALLEST_LEAP: Duration = Duration::from_secs(1);

/// Tells the time of day, perhaps wrongly.
pub type TimeSource = Arc<dyn Fn() -> SystemTime + Send + Sync>;
/// Tells how much time has passed, against which the leaps of a [`TimeSource`] show.
pub type MonotonicSource = Arc<dyn Fn() -> Instant + Send + Sync>;

/// Both sources, read together.
#[derive(Clone, Copy)]
struct Reading {
    time: Timestamp,
    instant: Instant,
}

impl Reading {
    /// What the time would be at `instant`, had it not leapt since this reading.
    fn projected_to(self, instant: Instant) -> Timestamp {
        self.time.plus(instant.saturating_duration_since(self.instant))
    }
}

/// A leap forward that is not believed yet.
#[derive(Clone, Copy)]
struct Leap {
    first_seen: Instant,
    /// The reading since then that was least far ahead.
    least: Reading,
}

/// What is known about the source's irregularities.
struct History {
    /// The time that was shown before the last large move forward.
    before_leap: Option<Timestamp>,
    /// While time stands still: the time shown, and the source's last reading.
    standstill: Option<(Timestamp, Timestamp)>,
    /// `None` if there is no monotonic source.
    believed: Option<Reading>,
    leap: Option<Leap>,
}

pub struct Clock {
    source: TimeSource,
    monotonic: Option<MonotonicSource>,
    /// The time that was last shown. While the source advances normally, nothing else is touched.
    shown: AtomicU64,
    history: Mutex<History>,
}

impl Clock {
    pub fn new(source: TimeSource, monotonic: Option<MonotonicSource>) -> Self {
        let time = read(&source);
        let believed = monotonic.as_ref().map(|monotonic| Reading { time, instant: monotonic() });
        let history = History { before_leap: None, standstill: None, believed, leap: None };
        Self { source, monotonic, shown: AtomicU64::new(time.0), history: Mutex::new(history) }
    }

    /// The time by which reads judge expiry, and from which a time to live counts.
    pub fn now(&self) -> Timestamp {
        // Loaded first, so that a reading below it is a step back and not a thread that was delayed.
        let shown = Timestamp(self.shown.load(Ordering::Acquire));
        let time = read(&self.source);
        if (shown..=shown.plus(LONGEST_IGNORED_STEP_BACK)).contains(&time) {
            self.advance_to(time)
        } else {
            self.follow_step(shown, time)
        }
    }

    /// The time up to which expired rows may be deleted from disk. It is never past [`Self::now`].
    pub fn settled(&self) -> Timestamp {
        let time = self.now();
        let Some(monotonic) = &self.monotonic else { return time };
        self.history.lock().settle(Reading { time, instant: monotonic() })
    }

    fn advance_to(&self, time: Timestamp) -> Timestamp {
        Timestamp(self.shown.fetch_max(time.0, Ordering::AcqRel)).max(time)
    }

    #[cold]
    fn follow_step(&self, shown: Timestamp, time: Timestamp) -> Timestamp {
        let mut history = self.history.lock();
        if time > shown {
            history.before_leap = Some(shown);
            return self.advance_to(time);
        }
        let is_small_step = |from: Timestamp| from <= time.plus(LONGEST_IGNORED_STEP_BACK);
        let standstill = history.standstill.filter(|&(at, _)| at == shown);
        let resumed = if is_small_step(standstill.map_or(shown, |(_, reading)| reading)) {
            shown
        } else {
            history.leap = None;
            // The correction of a leap may itself land a little before where the leap began.
            history
                .before_leap
                .take()
                .filter(|&before| is_small_step(before))
                .unwrap_or(time)
                .max(time)
        };
        history.standstill = Some((resumed, time));
        // This fails if another thread has already followed the step.
        _ = self.shown.compare_exchange(shown.0, resumed.0, Ordering::AcqRel, Ordering::Acquire);
        resumed
    }
}

impl History {
    fn settle(&mut self, now: Reading) -> Timestamp {
        let Some(believed) = &mut self.believed else { return now.time };
        let least_ahead = |reading: Reading| {
            if now.time < reading.projected_to(now.instant) { now } else { reading }
        };
        if let Some(Leap { first_seen, least }) = self.leap
            && now.instant.saturating_duration_since(first_seen) >= LEAP_PROBATION
        {
            (*believed, self.leap) = (least_ahead(least), None);
        }
        let expected = believed.projected_to(now.instant);
        if now.time > expected.plus(SMALLEST_LEAP) {
            let leap = self.leap.get_or_insert(Leap { first_seen: now.instant, least: now });
            leap.least = least_ahead(leap.least);
            return expected;
        }
        if now.time.plus(SMALLEST_LEAP) < expected {
            *believed = now;
        }
        self.leap = None;
        now.time
    }
}

fn read(source: &TimeSource) -> Timestamp {
    // Stopping short of `NEVER` keeps rows without expiry alive whatever the source says.
    Timestamp::from(source()).min(Timestamp(Timestamp::NEVER.0 - 1))
}

#[cfg(all(test, not(feature = "shuttle")))]
mod tests;
