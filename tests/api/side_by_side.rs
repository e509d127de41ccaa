//! Several merges at once.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::thread;

use chastka::prelude::*;
use chastka::sim::{Disk, OperationKind};
use chastka::{Builder, Error};

use crate::support::*;

/// Leaves a last level of many stacks that each need a merge, and nothing above it.
fn layered(disk: &Disk) -> Rows {
    let (db, rows) = open(tiny(disk).durability(Durability::Buffered));
    let mut expected = fill(&rows, shuffled(600), 0, 100);
    db.compact().unwrap();
    let held = db.snapshot();
    expected.extend(fill(&rows, shuffled(600).into_iter().take(60), 1, 100));
    db.compact().unwrap();
    drop(held);
    expected
}

fn most_at_once(settings: impl Fn(Builder) -> Builder) -> u64 {
    let disk = Disk::new(1);
    let expected = layered(&disk);
    let (db, rows) = open(settings(tiny(&disk)));
    db.compact().unwrap();
    assert_reads(&db.snapshot(), &rows, &expected, []);
    db.stats().most_compactions_at_once
}

#[test]
fn as_many_merges_run_at_once_as_the_setting_and_the_memory_allow() {
    assert_eq!(most_at_once(|builder| builder), 1);
    assert_eq!(most_at_once(|builder| builder.compaction_threads(3)), 3);
    // Each takes a little over 20 KiB for its buffers.
    assert_eq!(most_at_once(|it| it.compaction_threads(8).memory_budget(4 * (50 << 10))), 2);
}

#[test]
fn threads_write_the_tables_of_separate_stacks_at_the_same_time() {
    watchdog(|| {
        let disk = Disk::new(1);
        let expected = layered(&disk);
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
fn a_senseless_number_of_threads_is_refused() {
    for threads in [0, 257, usize::MAX] {
        let error = tiny(&Disk::new(1)).compaction_threads(threads).open().unwrap_err();
        assert!(matches!(error, Error::InvalidInput { .. }), "{error}");
        assert!(error.to_string().contains("1 to 256 compaction threads"), "{error}");
    }
}
