//! Keeps background work from holding up the program's own threads.
//!
//! Where threads outnumber cores, the system lets one that has a core keep it until the next tick, 1
//! to 10 ms away. So background threads offer theirs between small units of work, and a merge that
//! would take the last core lets a flush go first. Both cost them much of their share of a busy
//! machine, so they do neither while anybody needs their work soon.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::pause::Stride;

/// How long a background thread works before it offers its core.
const TURN: Duration = Duration::from_micros(200);
/// Two offers this far apart suggest that the core is shared, and the next few assume that it is.
const LONG_GAP: Duration = Duration::from_millis(1);
const OFFERS_AFTER_LONG_GAP: u32 = 16;
/// A flush that has not paused for this long has ended, or waits for the disk.
const FLUSH_SILENCE: Duration = Duration::from_millis(5);
/// What writers have said of the pressure on them holds for this long.
const PRESSURE_LIFE: Duration = Duration::from_millis(200);
/// From this pressure on, writers are close to having to stop.
const HIGH_PRESSURE: f32 = 0.5;

pub static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

/// What a background thread does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Flush,
    /// Counted from 0.
    Merge(usize),
}

/// A time that any thread may move.
#[derive(Default)]
struct Deadline(AtomicU64);

/// What the background threads know of the demand for their work, and for their cores.
pub struct Courtesy {
    epoch: Instant,
    /// Threads that are waiting for background work.
    waiting: AtomicUsize,
    writers_delayed: Deadline,
    writers_nearly_stopped: Deadline,
    flush_running: Deadline,
}

impl Default for Courtesy {
    fn default() -> Self {
        let (waiting, writers_delayed, writers_nearly_stopped, flush_running) = Default::default();
        Self {
            epoch: Instant::now(),
            waiting,
            writers_delayed,
            writers_nearly_stopped,
            flush_running,
        }
    }
}

impl Courtesy {
    /// Runs `wait`, which waits for background threads. They work flat out meanwhile.
    pub fn hurrying<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.waiting.fetch_add(1, Relaxed);
        let output = wait();
        self.waiting.fetch_sub(1, Relaxed);
        output
    }

    /// `pressure` runs from 0, at which writers are not delayed, to 1, at which they stop.
    pub fn note_pressure(&self, pressure: f32) {
        for (deadline, from) in
            [(&self.writers_delayed, 0.0), (&self.writers_nearly_stopped, HIGH_PRESSURE)]
        {
            if pressure > from {
                self.extend(deadline, PRESSURE_LIFE);
            } else {
                deadline.0.store(0, Relaxed);
            }
        }
    }

    fn is_hurried(&self, now: Instant) -> bool {
        self.waiting.load(Relaxed) > 0 || self.holds(&self.writers_nearly_stopped, now)
    }

    /// Whether a thread should leave its core to the program, because the flush has the only other.
    /// Writers that are delayed leave theirs free, and need the merges.
    fn must_stand_aside(&self, role: Role, cores: usize, now: Instant) -> bool {
        matches!(role, Role::Merge(index) if index + 2 >= cores)
            && self.holds(&self.flush_running, now)
            && !self.holds(&self.writers_delayed, now)
            && !self.is_hurried(now)
    }

    /// Delayed writers sleep and wake all the time, each time on a core that a job may have taken.
    fn stride(&self, now: Instant) -> Stride {
        if self.holds(&self.writers_delayed, now) { Stride::Short } else { Stride::Usual }
    }

    fn extend(&self, deadline: &Deadline, time: Duration) {
        deadline.0.store((self.epoch.elapsed() + time).as_micros() as u64, Relaxed);
    }

    fn holds(&self, deadline: &Deadline, now: Instant) -> bool {
        now < self.epoch + Duration::from_micros(deadline.0.load(Relaxed))
    }
}

/// One background thread's turns on its core.
pub struct Turns {
    role: Role,
    began: Instant,
    last_offer: Instant,
    offers_as_if_shared: u32,
}

impl Turns {
    pub fn new(role: Role) -> Self {
        Self { role, began: Instant::now(), last_offer: Instant::now(), offers_as_if_shared: 0 }
    }

    /// Ends the turn if its time is up.
    pub fn pause(&mut self, courtesy: &Courtesy) -> Stride {
        let now = Instant::now();
        if now >= self.began + TURN {
            if self.role == Role::Flush {
                courtesy.extend(&courtesy.flush_running, FLUSH_SILENCE);
            }
            while courtesy.must_stand_aside(self.role, *CORES, Instant::now()) {
                thread::sleep(FLUSH_SILENCE / 2);
            }
            if !courtesy.is_hurried(now) {
                // A flush that writers are waiting for cannot spare the time to sleep.
                let is_bottleneck =
                    self.role == Role::Flush && courtesy.holds(&courtesy.writers_delayed, now);
                if is_bottleneck { thread::yield_now() } else { self.offer_core(now) }
            }
            self.began = Instant::now();
        }
        courtesy.stride(now)
    }

    /// A yield is free, but the system ignores it if the other thread has had more than its share.
    /// The shortest sleep always works, and leaves a core that nobody wants idle for some 50 µs.
    fn offer_core(&mut self, now: Instant) {
        if now >= std::mem::replace(&mut self.last_offer, now) + LONG_GAP {
            self.offers_as_if_shared = OFFERS_AFTER_LONG_GAP;
        }
        match self.offers_as_if_shared.checked_sub(1) {
            Some(left) => {
                self.offers_as_if_shared = left;
                thread::sleep(Duration::from_micros(1));
            }
            None => thread::yield_now(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merge_leaves_the_last_core_only_while_a_flush_runs_and_nobody_waits() {
        let courtesy = Courtesy::default();
        let start = courtesy.epoch;
        let stands_aside = |role, cores| courtesy.must_stand_aside(role, cores, start);
        assert!(!stands_aside(Role::Merge(0), 2));
        courtesy.extend(&courtesy.flush_running, FLUSH_SILENCE);
        assert!(stands_aside(Role::Merge(0), 2) && stands_aside(Role::Merge(2), 4));
        assert!(!stands_aside(Role::Merge(1), 4) && !stands_aside(Role::Flush, 1));
        assert!(!courtesy.must_stand_aside(Role::Merge(0), 2, Instant::now() + FLUSH_SILENCE));
        assert!(!courtesy.hurrying(|| stands_aside(Role::Merge(0), 2)));
        courtesy.note_pressure(0.1);
        assert!(!stands_aside(Role::Merge(0), 2));
        courtesy.note_pressure(0.0);
        assert!(stands_aside(Role::Merge(0), 2));
    }

    #[test]
    fn pressure_shortens_strides_and_then_ends_offers_until_writers_fall_silent() {
        let courtesy = Courtesy::default();
        let state = |now| (courtesy.stride(now), courtesy.is_hurried(now));
        assert_eq!(state(courtesy.epoch), (Stride::Usual, false));
        courtesy.note_pressure(0.1);
        assert_eq!(state(courtesy.epoch), (Stride::Short, false));
        courtesy.note_pressure(0.9);
        assert_eq!(state(courtesy.epoch), (Stride::Short, true));
        assert_eq!(state(Instant::now() + PRESSURE_LIFE), (Stride::Usual, false));
    }
}
