//! No writer starves, and none waits for work that it has no conflict with.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use chastka::prelude::*;
use chastka::sim::Disk;

use crate::support::*;

/// Makes syncs take time, so that threads queue up as they do on a real disk.
fn slow_syncs(disk: &Disk) {
    disk.intercept(|_, operation| {
        operation.kind.is_sync().then(|| thread::sleep(Duration::from_micros(200)));
        None
    });
}

#[test]
fn synced_writers_commit_between_the_loads_of_ten_loaders() {
    const LOADS: usize = 100;
    watchdog(|| {
        let disk = Disk::new(1);
        let (db, rows) = open(threaded(&disk).durability(Durability::Sync));
        slow_syncs(&disk);
        let started = AtomicUsize::new(0);
        let load = || {
            while let number @ ..LOADS = started.fetch_add(1, SeqCst) {
                let mut load = db.bulk_load();
                load.insert(&rows, key(number), noise(number, 1000)).unwrap();
                load.commit().unwrap();
            }
        };
        let write = || {
            let rounds = (0..).take_while(|_| started.load(SeqCst) < LOADS);
            rounds.inspect(|_| rows.insert("written", "").unwrap()).count()
        };
        let commits = thread::scope(|scope| {
            let writers = [(); 4].map(|()| scope.spawn(write));
            (0..10).for_each(|_| drop(scope.spawn(load)));
            writers.map(|writer| writer.join().unwrap())
        });
        assert!(commits.iter().all(|&commits| commits >= LOADS / 2), "{commits:?}");
    });
}

#[test]
fn a_huge_commit_and_a_flush_get_through_a_stream_of_small_commits() {
    const BUDGET_BYTES: usize = 256 << 10;
    watchdog(|| {
        let disk = Disk::new(1);
        let builder = threaded(&disk).memtable_size(BUDGET_BYTES).table_size(1 << 20);
        let (db, rows) = open(builder.memory_budget(BUDGET_BYTES));
        slow_syncs(&disk);
        let (is_done, value) = (AtomicBool::new(false), noise(0, BUDGET_BYTES / 2));
        let stalls = thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    while !is_done.load(SeqCst) && db.stats().flushes < 2000 {
                        (0..20).for_each(|_| rows.insert("small", [0; 1000]).unwrap());
                    }
                });
            }
            let flushes_during = |round: usize| {
                let before = db.stats().flushes;
                if round.is_multiple_of(2) { rows.insert("huge", &value) } else { db.flush() }
                    .unwrap();
                db.stats().flushes - before
            };
            let mut flushes = Vec::from_iter((0..20).map(flushes_during));
            is_done.store(true, SeqCst);
            flushes.sort();
            flushes
        });
        // The scheduler may put this thread off now and then.
        assert!(stalls[17] <= 12 && db.stats().flushes < 2000, "{stalls:?}");
    });
}

#[test]
fn a_lease_holds_off_only_the_writers_that_conflict() {
    watchdog(|| {
        let (db, rows) = open(threaded(&Disk::new(1)).memtable_size(1 << 20));
        let mut tries = 0;
        thread::scope(|scope| {
            db.transact(|tx| {
                tries += 1;
                tx.get(&rows, "hot")?;
                tx.prefix(&rows, "scanned").count();
                tx.insert(&rows, "result", "");
                if tries <= 3 {
                    // The lease lasts twice as long as the last try.
                    thread::sleep(Duration::from_millis(if tries == 3 { 700 } else { 0 }));
                    return rows.insert("hot", "");
                }
                let held_off = [
                    scope.spawn(|| rows.insert("hot", "")),
                    scope.spawn(|| rows.remove_range("s".."t")),
                ];
                let unrelated = scope.spawn(|| {
                    (0..100).try_for_each(|number| rows.insert(key(number), ""))?;
                    let mut load = db.bulk_load();
                    load.insert(&rows, "loaded", "")?;
                    load.commit()?;
                    rows.update("counter", |_| Some(vec![1]))
                });
                unrelated.join().unwrap()?;
                assert!(!held_off.iter().any(|writer| writer.is_finished()));
                Ok(())
            })
        })
        .unwrap();
        assert_eq!(tries, 4);
    });
}

#[test]
fn a_transaction_that_reads_other_keys_at_each_try_still_gets_through() {
    watchdog(|| {
        let (db, _rows) = open(threaded(&Disk::new(1)).memtable_size(1 << 20));
        let keyspaces = Vec::from_iter((0..20).map(|n| db.keyspace(&n.to_string()).unwrap()));
        let mut tries = keyspaces.iter();
        thread::scope(|scope| {
            db.transact(|tx| {
                let rows = tries.next().expect("it starves");
                tx.get(rows, "hot")?;
                tx.insert(rows, "result", "");
                let rival = scope.spawn(|| rows.insert("hot", ""));
                let naps = (0..10).take_while(|_| !rival.is_finished());
                naps.for_each(|_| thread::sleep(Duration::from_millis(1)));
                Ok(())
            })
        })
        .unwrap();
    });
}

#[test]
fn others_commit_while_a_huge_transaction_is_validated_and_their_conflicts_count() {
    for (written, conflicts) in [("unrelated".into(), false), (key(500), true)] {
        watchdog(move || {
            let disk = Disk::new(1);
            let (db, rows) = open(tiny(&disk).memtable_size(1 << 20).mapped(false));
            fill(&rows, (0..2000).step_by(2), 0, 10);
            let mut tx = db.transaction();
            tx.get_many(&rows, (0..2000).step_by(2).map(key)).unwrap();
            tx.insert(&rows, "result", "");
            fill(&rows, (1..2000).step_by(2), 0, 10);
            db.flush().unwrap();
            // Validation has to read that table, and cannot go on until another thread has committed.
            let write = std::sync::Mutex::new(Some(move || rows.insert(written, "")));
            let has_written = std::sync::Arc::new(AtomicBool::new(false));
            let flag = has_written.clone();
            disk.intercept(move |_, _| {
                let write = write.lock().unwrap().take()?;
                assert!(!flag.swap(true, SeqCst));
                thread::spawn(write).join().unwrap().unwrap();
                None
            });
            assert_eq!(matches!(tx.commit(), Err(chastka::Error::Conflict)), conflicts);
            assert!(has_written.load(SeqCst));
        });
    }
}

#[cfg(target_os = "linux")]
#[test]
fn background_threads_run_at_the_programs_own_priority() {
    let niceness = || {
        let stat = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
        stat.rsplit_once(") ").unwrap().1.split(' ').nth(16).unwrap().to_owned()
    };
    let (disk, (report, reports)) = (Disk::new(1), std::sync::mpsc::channel());
    let (db, rows) = open(threaded(&disk));
    disk.intercept(move |_, _| {
        let name = thread::current().name()?.strip_prefix("chastka-")?.to_owned();
        report.send((name, niceness())).ok().and(None)
    });
    let mut seen = std::collections::BTreeMap::new();
    while seen.len() < 2 {
        fill(&rows, shuffled(100), 0, 100);
        seen.extend(reports.try_iter());
    }
    db.close().unwrap();
    assert!(seen.values().all(|theirs| *theirs == niceness()), "{seen:?}");
}
