//! The limit on the rate of background writes.

use std::thread;
use std::time::{Duration, Instant};

use chastka::prelude::*;
use chastka::sim::{Disk, Fault};
use chastka::{Builder, Error, Stats};

use crate::support::*;

/// At this rate no flush would end while the tests run.
const CRAWL: u64 = 1;

fn background_bytes(stats: &Stats) -> u64 {
    stats.written.flush_bytes + stats.written.compaction_bytes
}

/// A database whose first flush is waiting for the limit, and the rows in it.
fn held_back(builder: Builder) -> (Database, Keyspace, Rows) {
    let (db, rows) = open(builder.background_rate_limit(CRAWL));
    let written = fill(&rows, 0..30, 0, 100);
    eventually(|| db.stats().rate_limit_time > Duration::ZERO);
    (db, rows, written)
}

/// Starts a writer, and returns once it has filled the last memtable.
fn stall(db: &Database, rows: &Keyspace) -> thread::JoinHandle<chastka::Result<()>> {
    let rows = rows.clone();
    let writer = thread::spawn(move || (100..400).try_for_each(|n| rows.insert(key(n), [1; 100])));
    eventually(|| db.stats().stalled_writers == 1);
    writer
}

#[test]
fn zero_is_refused_before_anything_is_created() {
    let disk = Disk::new(1);
    let error = tiny(&disk).background_rate_limit(0).open().unwrap_err();
    assert!(matches!(error, Error::InvalidInput { .. }) && disk.list(DIR).is_err(), "{error}");
    let db = tiny(&disk).background_rate_limit(9).open().unwrap();
    assert!(matches!(db.set_background_rate_limit(Some(0)), Err(Error::InvalidInput { .. })));
    assert_eq!(db.stats().rate_limit, Some(9));
}

#[test]
fn every_byte_of_flushes_and_merges_is_paid_for_and_no_other() {
    let (db, rows) = open(tiny(&Disk::new(1)).compaction_threads(4).background_rate_limit(1000));
    db.flush().unwrap();
    let flushed_bytes = background_bytes(&db.stats());
    let mut load = db.bulk_load();
    (0..100).for_each(|n| load.insert(&rows, key(n), noise(n, 100)).unwrap());
    load.commit().unwrap();
    let loaded_bytes = background_bytes(&db.stats()) - flushed_bytes;
    let written = fill(&rows, shuffled(600), 1, 100);
    db.compact().unwrap();
    assert_reads(&db.snapshot(), &rows, &written, []);
    let stats = db.stats();
    assert!(loaded_bytes > 10_000 && stats.compactions > 0);
    let paid_bytes = background_bytes(&stats) - loaded_bytes;
    assert_eq!(stats.rate_limit_time, Duration::from_millis(paid_bytes));
}

#[test]
fn moving_large_values_is_paid_for_and_committing_them_is_not() {
    let builder = tiny(&Disk::new(1)).memtable_size(1 << 20).background_rate_limit(1000);
    let (db, rows) = open(builder);
    let mut written = fill(&rows, 0..8, 0, 100_000);
    db.flush().unwrap();
    let before = db.stats();
    assert!(before.blobs.size_bytes >= 800_000 && before.rate_limit_time.as_millis() < 10_000);
    written.extend(fill(&rows, 0..6, 1, 10));
    db.compact().unwrap();
    assert_reads(&db.snapshot(), &rows, &written, []);
    let after = db.stats();
    let moved_bytes = background_bytes(&after) - background_bytes(&before);
    assert!(moved_bytes >= 200_000, "{moved_bytes}");
    assert_eq!(after.rate_limit_time - before.rate_limit_time, Duration::from_millis(moved_bytes));
}

#[test]
fn threads_share_one_limit_in_real_time() {
    const RATE: u64 = 1 << 20;
    let started = Instant::now();
    let builder = threaded(&Disk::new(1)).compaction_threads(4).background_rate_limit(RATE);
    let (db, rows) = open(builder);
    fill(&rows, shuffled(1000), 0, 100);
    db.compact().unwrap();
    let written_bytes = background_bytes(&db.stats());
    assert!(started.elapsed().as_secs_f64() >= written_bytes as f64 / RATE as f64);
}

#[test]
fn commits_syncs_reads_and_a_close_do_not_wait_for_it() {
    watchdog(|| {
        let disk = Disk::new(1);
        let (db, rows, mut written) = held_back(threaded(&disk));
        written.extend(fill(&rows, 30..35, 0, 100));
        db.sync().unwrap();
        assert_reads(&db.snapshot(), &rows, &written, []);
        db.verify().unwrap();
        db.checkpoint("/copy").unwrap();
        assert_eq!(db.stats().flushes, 0);
        db.close().unwrap();
        let (db, rows) = open(tiny(&disk));
        assert_reads(&db.snapshot(), &rows, &written, []);
    });
}

#[test]
fn an_open_after_a_crash_does_not_wait_for_it() {
    watchdog(|| {
        let disk = Disk::new(1);
        for version in 0..40 {
            let (_db, rows) = open(threaded(&disk).background_rate_limit(CRAWL));
            fill(&rows, 0..10, version, 100);
            disk.kill_process();
        }
        let stats = tiny(&disk).open().unwrap().stats();
        assert!(stats.levels[0].tables < 40, "no open has merged");
    });
}

#[test]
fn writers_that_outrun_it_wait_until_it_is_raised_or_removed() {
    watchdog(|| {
        for limit in [Some(1 << 30), None] {
            let (db, rows, _) = held_back(threaded(&Disk::new(1)));
            let writer = stall(&db, &rows);
            db.set_background_rate_limit(limit).unwrap();
            writer.join().unwrap().unwrap();
            let stats = db.stats();
            assert!(stats.stalls > 0 && stats.stall_time > Duration::ZERO);
            assert_eq!((stats.stalled_writers, stats.rate_limit), (0, limit));
        }
    });
}

#[test]
fn a_stalled_writer_learns_of_a_failure_or_a_close() {
    watchdog(|| {
        let disk = Disk::new(1);
        let (db, rows, _) = held_back(threaded(&disk));
        let writer = stall(&db, &rows);
        disk.intercept(|_, operation| operation.kind.is_sync().then_some(Fault::Fail));
        db.sync().unwrap_err();
        assert!(matches!(writer.join().unwrap(), Err(Error::Io { .. })));

        let (db, rows, _) = held_back(threaded(&Disk::new(2)));
        let writer = stall(&db, &rows);
        db.close().unwrap();
        assert!(matches!(writer.join().unwrap(), Err(Error::Closed)));
    });
}

#[test]
fn a_removal_on_a_full_disk_does_not_wait_for_it() {
    watchdog(|| {
        let disk = Disk::new(1);
        let (db, rows) = open(threaded(&disk).memtable_size(1 << 20));
        fill(&rows, 0..1000, 0, 100);
        db.compact().unwrap();
        db.set_background_rate_limit(Some(CRAWL)).unwrap();
        disk.set_capacity(disk.used_bytes());
        while rows.insert("more", [0; 500]).is_ok() {}
        rows.remove_range(..).unwrap();
        assert!(table_bytes(&db) < 10_000);
        rows.insert("more", [0; 500]).unwrap();
    });
}
