//! A program that never lives long enough for background work keeps its database in shape.
//!
//! Sizes are a 256th of those of an hourly job that adds 20 MB under default settings.

use chastka::prelude::*;
use chastka::sim::Disk;

use crate::support::*;

const MEMTABLE_BYTES: usize = 256 << 10;
const ROWS_PER_RUN: usize = 80;
const VALUE_BYTES: usize = 1000;
const RUN_BYTES: usize = ROWS_PER_RUN * VALUE_BYTES;
const HOUR: u64 = 3600;

type Job = fn(&Database, &Keyspace, usize);

fn numbers_of(run: usize) -> std::ops::Range<usize> {
    run * ROWS_PER_RUN..(run + 1) * ROWS_PER_RUN
}

fn scattered(number: usize) -> usize {
    number * 7919 % 100_003
}

fn insert_for_two_hours(rows: &Keyspace, run: usize, place: fn(usize) -> usize) {
    let until = at_second((run as u64 + 2) * HOUR);
    for number in numbers_of(run) {
        rows.insert_until(key(place(number)), noise(number, VALUE_BYTES), until).unwrap();
    }
}

/// Each leaves the rows of the last two runs alive.
const JOBS: [(&str, Job); 6] = [
    ("expiry", |_, rows, run| insert_for_two_hours(rows, run, |number| number)),
    ("scattered expiry", |_, rows, run| insert_for_two_hours(rows, run, scattered)),
    ("overwrites", |_, rows, run| drop(fill(rows, numbers_of(run % 2), run, VALUE_BYTES))),
    ("removes", |_, rows, run| {
        fill(rows, numbers_of(run + 2), 0, VALUE_BYTES);
        numbers_of(run).for_each(|number| rows.remove(key(number)).unwrap());
    }),
    ("range removes", |_, rows, run| {
        fill(rows, numbers_of(run + 2), 0, VALUE_BYTES);
        rows.remove_range(key(numbers_of(run).start)..key(numbers_of(run).end)).unwrap();
    }),
    ("deleted keyspaces", |db, _, run| {
        fill(&db.keyspace(&(run + 2).to_string()).unwrap(), numbers_of(0), run, VALUE_BYTES);
        db.delete_keyspace(&run.to_string()).unwrap();
    }),
];

/// Runs `job` every hour. Passes `check` the run's number, and the bytes that its merges wrote.
fn run_hourly(runs: usize, job: Job, closes: bool, mut check: impl FnMut(&Disk, usize, usize)) {
    let (disk, clock) = (Disk::new(1), ManualClock::default());
    for run in 0..runs {
        clock.set(run as u64 * HOUR);
        let builder = Database::builder(DIR).simulated(&disk).durability(Durability::Buffered);
        let (db, rows) = open(builder.memtable_size(MEMTABLE_BYTES).clock(clock.source()));
        job(&db, &rows, run);
        if closes {
            db.close().unwrap()
        } else {
            disk.kill_process()
        }
        check(&disk, run, db.stats().written.compaction_bytes as usize);
    }
}

#[test]
fn the_disk_stays_within_three_times_the_live_rows_however_they_die() {
    for ((name, job), closes) in JOBS.into_iter().flat_map(|job| [(job, true), (job, false)]) {
        run_hourly(30, job, closes, |disk, run, merged_bytes| {
            let used_bytes = disk.used_bytes();
            let most_bytes = 3 * 2 * RUN_BYTES + MEMTABLE_BYTES;
            assert!(used_bytes <= most_bytes, "{name}, {closes}, run {run}: {used_bytes} bytes");
            assert!(merged_bytes <= 6 * RUN_BYTES, "{name}, run {run}: merged {merged_bytes}");
        });
    }
}

#[test]
fn no_run_pays_for_the_merges_of_all_the_others() {
    let grow: Job = |_, rows, run| drop(fill(rows, numbers_of(run).map(scattered), 0, VALUE_BYTES));
    run_hourly(120, grow, true, |disk, run, merged_bytes| {
        assert!(merged_bytes <= 10 * RUN_BYTES, "run {run}: merged {merged_bytes}");
        let levels = tiny(disk).read_only(true).open().unwrap().stats().levels;
        assert!(levels.iter().all(|level| level.runs <= 16), "run {run}: {levels:?}");
    });
}

#[test]
fn runs_that_write_almost_nothing_give_back_the_space_of_what_has_died() {
    let expire: Job = |_, rows, run| {
        if run == 0 {
            let insert =
                |number| rows.insert_until(key(number), noise(number, 10_000), at_second(1));
            (0..300).try_for_each(insert).unwrap();
        }
    };
    let remove: Job = |_, rows, run| match run {
        0 => drop(fill(rows, 0..12, 0, 250_000)),
        _ => rows.remove(key(run * 5 % 12)).unwrap(),
    };
    for job in [expire, remove] {
        let mut used_bytes = 0;
        run_hourly(12, job, true, |disk, _, _| used_bytes = disk.used_bytes());
        assert!(used_bytes <= 3 * 250_000 + MEMTABLE_BYTES, "{used_bytes} bytes");
    }
}
