//! A system clock that leaps, against a monotonic clock that does not.

use std::sync::atomic::AtomicI64;
use std::time::UNIX_EPOCH;

use super::*;
use crate::sim::Disk;
use crate::{Database, Keyspace, Readable};

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const YEAR: i64 = 365 * 24 * HOUR;

/// Both clocks, in seconds.
#[derive(Default)]
struct Machine {
    uptime: AtomicI64,
    /// How far the system clock is ahead.
    error: AtomicI64,
}

fn at(second: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs((50 * YEAR + second) as u64)
}

impl Machine {
    fn pass(&self, seconds: i64) {
        self.uptime.fetch_add(seconds, Ordering::SeqCst);
    }

    fn set_error(&self, seconds: i64) {
        self.error.store(seconds, Ordering::SeqCst);
    }

    fn sources(self: &Arc<Self>) -> (TimeSource, MonotonicSource) {
        let (system, monotonic, boot) = (self.clone(), self.clone(), Instant::now());
        let uptime = |machine: &Self| machine.uptime.load(Ordering::SeqCst);
        (
            Arc::new(move || at(uptime(&system) + system.error.load(Ordering::SeqCst))),
            Arc::new(move || boot + Duration::from_secs(uptime(&monotonic) as u64)),
        )
    }

    fn clock(self: &Arc<Self>) -> Clock {
        let (system, monotonic) = self.sources();
        Clock::new(system, Some(monotonic))
    }

    /// A database with a row that lasts an hour, in a table.
    fn database(self: &Arc<Self>) -> (Database, Keyspace) {
        let (system, monotonic) = self.sources();
        let builder = Database::builder("/db").simulated(&Disk::new(1));
        let db = builder.system_clock(system, monotonic).open().unwrap();
        let rows = db.keyspace("rows").unwrap();
        rows.insert_until("hour", "value", at(HOUR)).unwrap();
        db.flush().unwrap();
        (db, rows)
    }
}

#[test]
fn a_leap_deletes_rows_only_once_it_has_lasted_ten_minutes() {
    for (lasts, survives) in [(0, true), (10 * MINUTE - 1, true), (10 * MINUTE, false)] {
        let machine = Arc::new(Machine::default());
        let (db, rows) = machine.database();
        machine.pass(20 * MINUTE);
        machine.set_error(YEAR);
        assert_eq!(rows.get("hour").unwrap(), None);
        db.compact().unwrap();
        machine.pass(lasts);
        db.compact().unwrap();
        machine.set_error(0);
        assert_eq!(rows.contains_key("hour").unwrap(), survives, "after {lasts} s");
    }
}

#[test]
fn a_snapshot_from_during_a_leap_keeps_its_view_and_costs_later_readers_nothing() {
    let machine = Arc::new(Machine::default());
    let (db, rows) = machine.database();
    machine.set_error(YEAR);
    let during = db.snapshot();
    db.compact().unwrap();
    machine.set_error(0);
    rows.insert("later", "").unwrap();
    let after = db.snapshot();
    machine.pass(2 * HOUR);
    db.compact().unwrap();
    assert!(!during.contains_key(&rows, "hour").unwrap());
    assert!(after.contains_key(&rows, "hour").unwrap());
}

#[test]
fn an_idle_database_reclaims_what_a_lasting_leap_expired() {
    let machine = Arc::new(Machine::default());
    let (db, rows) = machine.database();
    let mut random = fastrand::Rng::with_seed(1);
    for key in 0..100 {
        let value = Vec::from_iter((0..2000).map(|_| random.u8(..)));
        rows.insert_until([key], value, at(HOUR)).unwrap();
    }
    db.flush().unwrap();
    machine.set_error(YEAR);
    for is_kept in [true, false] {
        db.wait_idle().unwrap();
        let size_bytes: u64 = db.stats().levels.iter().map(|level| level.size_bytes).sum();
        assert_eq!(size_bytes > 100_000, is_kept);
        machine.pass(10 * MINUTE);
    }
}

#[test]
fn each_leap_must_last_by_itself() {
    let machine = Arc::new(Machine::default());
    let clock = machine.clock();
    let settled_error = |error, wait| {
        machine.pass(wait);
        machine.set_error(error);
        let true_time = at(machine.uptime.load(Ordering::SeqCst));
        clock.settled().to_system_time().unwrap().duration_since(true_time).unwrap().as_secs()
    };
    assert_eq!(settled_error(HOUR, 0), 0);
    assert_eq!(settled_error(YEAR, 9 * MINUTE), 0);
    assert_eq!(settled_error(YEAR, MINUTE), HOUR as u64);
    // Only a read sees this correction.
    machine.set_error(HOUR);
    clock.now();
    assert_eq!(settled_error(YEAR, 11 * MINUTE), HOUR as u64);
    assert_eq!(settled_error(YEAR, 10 * MINUTE), YEAR as u64);
}

#[test]
fn the_reading_at_open_and_time_that_really_passes_are_believed() {
    let machine = Arc::new(Machine::default());
    machine.set_error(YEAR);
    let clock = machine.clock();
    assert_eq!(clock.settled(), at(YEAR).into());
    machine.pass(YEAR);
    assert_eq!(clock.settled(), at(2 * YEAR).into());
}

#[test]
fn time_stands_still_through_small_steps_back_and_follows_large_ones() {
    let machine = Arc::new(Machine::default());
    let clock = machine.clock();
    let steps = [(-60, 0), (-110, 0), (1, 1), (YEAR, YEAR), (-30, 1), (5, 5), (-56, -56), (0, 0)];
    for (error, shown) in steps {
        machine.set_error(error);
        assert_eq!(clock.now(), at(shown).into(), "with an error of {error} s");
    }
}
