//! A bulk load has one meaning whatever its size, and few tables whatever its keyspaces' order.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use chastka::prelude::*;
use chastka::sim::{Disk, Fault, OperationKind};

use crate::support::*;

#[test]
fn a_small_load_that_fails_at_any_step_is_not_visible() {
    for step in 0.. {
        let disk = Disk::new(1);
        let (db, rows) = open(tiny(&disk).memtable_size(1 << 20).durability(Durability::Buffered));
        let mut load = db.bulk_load();
        load.insert(&rows, "loaded", "").unwrap();
        disk.fail_from(disk.steps() + step, Fault::Fail);
        let is_committed = load.commit().is_ok();
        disk.heal();
        assert_eq!(rows.contains_key("loaded").unwrap(), is_committed, "step {step}");
        if is_committed {
            return assert!(step > 0);
        }
    }
}

#[test]
fn a_load_that_a_close_overtakes_at_any_step_says_whether_it_was_committed() {
    for step in 0.. {
        let disk = Disk::new(1);
        let (db, rows) = open(tiny(&disk).durability(Durability::Buffered));
        let mut load = db.bulk_load();
        load.insert(&rows, "loaded", "").unwrap();
        let (due, was_overtaken) = (disk.steps() + step, Arc::new(AtomicBool::new(false)));
        let (closing, overtakes) = (db.clone(), was_overtaken.clone());
        disk.intercept(move |_, operation| {
            if operation.step == due {
                let db = closing.clone();
                std::thread::spawn(move || db.close());
                eventually(|| closing.keyspace("rows").is_err());
                overtakes.store(true, SeqCst);
            }
            None
        });
        let is_committed = load.commit().is_ok();
        disk.heal();
        drop(db.close());
        let (_db, rows) = open(tiny(&disk.copy_after_power_loss(1)));
        assert_eq!(rows.contains_key("loaded").unwrap(), is_committed, "step {step}");
        if !was_overtaken.load(SeqCst) {
            return assert!(is_committed && step > 0);
        }
    }
}

/// Loads `rows_of(number)` rows into each keyspace in `order`, and returns the tables that it made.
fn load_keyspaces(memtable_bytes: usize, order: &[usize], rows_of: fn(usize) -> usize) -> usize {
    let disk = Disk::new(1);
    let builder = Database::builder(DIR).simulated(&disk).durability(Durability::Buffered);
    let db = builder.memtable_size(memtable_bytes).open().unwrap();
    let keyspaces = Vec::from_iter((0..order.len()).map(|n| db.keyspace(&n.to_string()).unwrap()));
    db.flush().unwrap();
    let (tables, is_installed) = (Arc::new(AtomicUsize::new(0)), AtomicBool::new(false));
    let created = tables.clone();
    disk.intercept(move |_, operation| {
        is_installed.fetch_or(operation.kind == OperationKind::Rename, SeqCst);
        let is_table = operation.path.extension() == Some("qtable".as_ref());
        if operation.kind == OperationKind::Create && is_table && !is_installed.load(SeqCst) {
            created.fetch_add(1, SeqCst);
        }
        None
    });
    let mut load = db.bulk_load();
    for &number in order {
        for row in 0..rows_of(number) {
            load.insert(&keyspaces[number], key(row), noise(number, 10)).unwrap();
        }
    }
    load.commit().unwrap();
    for (number, keyspace) in keyspaces.iter().enumerate() {
        let expected = (0..rows_of(number)).map(|row| (key(row), noise(number, 10)));
        assert_eq!(collect(keyspace.iter()), Rows::from_iter(expected));
    }
    db.verify().unwrap();
    tables.load(SeqCst)
}

#[test]
fn a_load_over_thousands_of_keyspaces_makes_a_few_tables_in_any_order() {
    let mut by_name = Vec::from_iter(0..5000);
    by_name.sort_by_key(usize::to_string);
    for order in [by_name, shuffled(5000), (0..5000).rev().collect()] {
        let tables = load_keyspaces(64 << 20, &order, |_| 10);
        assert!((1..=3).contains(&tables), "{tables} tables");
    }
}

#[test]
fn a_load_that_overflows_its_buffer_keeps_every_row_of_large_and_small_keyspaces() {
    let tables =
        load_keyspaces(256 << 10, &shuffled(1000), |n| if n % 200 == 0 { 3000 } else { 10 });
    assert!(tables <= 30, "{tables} tables");
}

#[test]
fn a_key_out_of_order_is_refused_before_and_after_the_buffer_overflows() {
    let (db, rows) = open(tiny(&Disk::new(1)));
    for count in 1..100 {
        let mut load = db.bulk_load();
        (0..count).for_each(|number| load.insert(&rows, key(number), "value").unwrap());
        let refusal = load.insert(&rows, key(count - 1), "again");
        assert!(matches!(refusal, Err(chastka::Error::InvalidInput { .. })), "after {count} rows");
    }
}

#[test]
fn a_load_of_removes_hides_rows_from_later_readers_only_and_gives_their_space_back() {
    let disk = Disk::new(1);
    let (db, rows) = open(tiny(&disk).durability(Durability::Buffered));
    let mut load = db.bulk_load();
    // These keys get their rows only after the load has written their removes to tables.
    (0..4000).for_each(|number| load.remove(&rows, key(number)).unwrap());
    let written = fill(&rows, 0..2000, 0, 100);
    let before = db.snapshot();
    load.commit().unwrap();
    assert_reads(&db, &rows, &Rows::new(), written.keys().cloned());
    db.wait_idle().unwrap();
    assert_reads(&before, &rows, &written, []);
    drop(before);
    db.wait_idle().unwrap();
    assert!(table_bytes(&db) < 1000, "{} bytes are left", table_bytes(&db));
    db.close().unwrap();
    let (db, rows) = open(tiny(&disk));
    assert_reads(&db, &rows, &Rows::new(), written.into_keys());
}
