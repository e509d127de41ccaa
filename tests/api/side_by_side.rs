//! Several merges at once.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use chastka::prelude::*;
use chastka::sim::{Disk, OperationKind};
use chastka::{Builder, Error};

use crate::support::*;

/// Leaves a last level of many stacks that each need a merge, and nothing above it.
fn layered(disk: &Disk, keys: usize) -> Rows {
    let (db, rows) = open(tiny(disk).durability(Durability::Buffered));
    let mut expected = fill(&rows, shuffled(keys), 0, 100);
    db.compact().unwrap();
    let held = db.snapshot();
    expected.extend(fill(&rows, shuffled(keys).into_iter().take(keys / 10), 1, 100));
    db.compact().unwrap();
    drop(held);
    expected
}

fn most_at_once(settings: impl Fn(Builder) -> Builder) -> u64 {
    let disk = Disk::new(1);
    let expected = layered(&disk, 600);
    let (db, rows) = open(settings(tiny(&disk)));
    db.compact().unwrap();
    assert_reads(&db.snapshot(), &rows, &expected, []);
    db.stats().most_compactions_at_once
}

#[test]
fn as_many_merges_run_at_once_as_the_setting_and_the_memory_allow() {
    assert_eq!(most_at_once(|builder| builder), 1);
    assert_eq!(most_at_once(|builder| builder.compaction_threads(3)), 3);
    // A quarter of this holds two of these merges, at 256 KiB and a little each.
    assert_eq!(most_at_once(|it| it.compaction_threads(8).memory_budget(4 * (600 << 10))), 2);
}

#[test]
fn threads_write_the_tables_of_separate_stacks_at_the_same_time() {
    watchdog(|| {
        let disk = Disk::new(1);
        let expected = layered(&disk, 600);
        let (db, rows) = open(threaded(&disk).compaction_threads(3));
        let writing = Arc::new(Mutex::new(HashSet::new()));
        disk.intercept(move |_, operation| {
            let is_table = operation.path.extension().is_some_and(|it| it == "qtable");
            if operation.kind == OperationKind::Create && is_table {
                writing.lock().unwrap().insert(thread::current().id());
                eventually(|| writing.lock().unwrap().len() >= 3);
            }
            None
        });
        db.compact().unwrap();
        assert_eq!(db.stats().most_compactions_at_once, 3);
        assert_reads(&db.snapshot(), &rows, &expected, []);
    });
}

#[test]
fn a_merge_that_falls_due_does_not_wait_for_all_of_a_manual_compaction() {
    const THREADS: usize = 3;
    watchdog(|| {
        let disk = Disk::new(1);
        // So few that level 0 is pushed straight onto them.
        let mut expected = layered(&disk, 400);
        let (db, rows) = open(threaded(&disk).compaction_threads(THREADS));
        let (held, is_released) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
        let later = Arc::new(Mutex::new(Vec::new()));
        let shared = (held.clone(), is_released.clone(), later.clone());
        disk.intercept(move |_, operation| {
            let (held, is_released, later) = &shared;
            let is_table = operation.path.extension().is_some_and(|it| it == "qtable");
            let starts_table = operation.kind == OperationKind::Create && is_table;
            if is_released.load(SeqCst) {
                later.lock().unwrap().push((operation.kind, operation.path.to_owned()));
                // Long enough that the merges keep overlapping.
                thread::sleep(Duration::from_millis(3 * u64::from(starts_table)));
            } else if starts_table && held.fetch_add(1, SeqCst) < THREADS {
                eventually(|| is_released.load(SeqCst));
            }
            None
        });
        let level_0 = || db.tables().unwrap().into_iter().filter(|table| table.level == 0);
        let oldest = thread::scope(|scope| {
            scope.spawn(|| db.compact().unwrap());
            eventually(|| held.load(SeqCst) >= THREADS);
            // These tables span all the others, so their merge can run beside no job of the compaction.
            for numbers in shuffled(400).chunks(10).take(10) {
                expected.extend(fill(&rows, [0, 399].iter().chain(numbers).copied(), 2, 100));
                db.flush().unwrap();
            }
            let oldest = level_0().map(|table| table.file).min().unwrap();
            is_released.store(true, SeqCst);
            oldest
        });
        db.wait_idle().unwrap();
        let later = std::mem::take(&mut *later.lock().unwrap());
        let merged = later.iter().position(|it| *it == (OperationKind::Remove, oldest.clone()));
        let installs = later[..merged.unwrap()].iter().filter(|it| it.0 == OperationKind::Rename);
        // Those that were held, one that the caller was waiting to start, and its own.
        assert!(installs.clone().count() <= THREADS + 2, "it was merge {}", installs.count());
        assert_reads(&db.snapshot(), &rows, &expected, []);
    });
}

#[test]
fn a_compaction_needs_room_for_only_one_merge_at_a_time() {
    let disk = Disk::new(1);
    let expected = layered(&disk, 600);
    for (seed, threads) in [1, 4, 4, 4, 4].into_iter().enumerate() {
        let disk = disk.copy_after_kill(seed as u64);
        let (db, rows) = open(tiny(&disk).compaction_threads(threads));
        disk.set_capacity(disk.used_bytes() + 2 * TINY_BYTES);
        db.compact().unwrap_or_else(|error| panic!("with {threads} threads: {error}"));
        assert_eq!(db.stats().pinned.old_version_bytes, 0);
        assert_reads(&db.snapshot(), &rows, &expected, []);
    }
}

#[test]
fn a_senseless_number_of_threads_is_refused() {
    for threads in [0, 257, usize::MAX] {
        let error = tiny(&Disk::new(1)).compaction_threads(threads).open().unwrap_err();
        assert!(matches!(error, Error::InvalidInput { .. }), "{error}");
        assert!(error.to_string().contains("1 to 256 compaction threads"), "{error}");
    }
}
