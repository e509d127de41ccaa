//! Writes go on, or resume by themselves, after trouble that has changed nothing.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use chastka::prelude::*;
use chastka::sim::{Disk, Fault, Operation, OperationKind};
use chastka::{Builder, Error};

use crate::support::*;

fn has_extension(operation: &Operation, extension: &str) -> bool {
    operation.path.extension().is_some_and(|found| found == extension)
}

/// Inserts rows into `expected` as well, up to the first that fails, and returns its error.
fn fill_until_error(rows: &Keyspace, expected: &mut Rows, value_bytes: usize) -> Error {
    let insert = |number| {
        let (key, value) = (key(number * 7919 % 100_003), noise(number, value_bytes));
        rows.insert(&key, &value).map(|()| expected.insert(key, value)).err()
    };
    (0..100_000).find_map(insert).expect("a write fails")
}

#[track_caller]
fn assert_resumes(disk: &Disk, db: &Database, rows: &Keyspace, mut expected: Rows) {
    disk.heal();
    expected.extend(fill(rows, shuffled(100), 1, 100));
    db.sync().unwrap();
    assert_reads(&db.snapshot(), rows, &expected, []);
    let (_db, rows) = open(tiny(&disk.copy_after_power_loss(disk.seed())));
    assert!(collect(rows.iter()) == expected);
    db.compact().and_then(|()| db.verify()).unwrap();
    let is_table = |path: &&PathBuf| path.extension().unwrap() == "qtable";
    let on_disk = disk.list(DIR).unwrap().iter().filter(is_table).count();
    assert_eq!(on_disk, db.tables().unwrap().len(), "a failed job has left a table behind");
}

#[test]
fn writes_resume_once_files_can_be_opened_and_written_again() {
    type Fails = fn(&Operation) -> bool;
    let troubles: [Fails; 4] = [
        |operation| matches!(operation.kind, OperationKind::Create | OperationKind::Open),
        |operation| operation.kind == OperationKind::Write && has_extension(operation, "qtable"),
        |operation| operation.kind == OperationKind::Write && has_extension(operation, "next"),
        |operation| operation.kind == OperationKind::Create && has_extension(operation, "qlog"),
    ];
    for (fails, seed) in troubles.into_iter().flat_map(|it| (0..12).map(move |seed| (it, seed))) {
        let (disk, mut expected) = (Disk::new(seed), Rows::new());
        let (db, rows) = open(tiny(&disk).durability(Durability::Buffered));
        let from = disk.steps() + 37 * seed;
        disk.intercept(move |_, operation| {
            (operation.step >= from && fails(operation)).then_some(Fault::FailPartway)
        });
        assert!(matches!(fill_until_error(&rows, &mut expected, 100), Error::Io { .. }));
        assert_resumes(&disk, &db, &rows, expected);
    }
}

#[test]
fn writes_resume_once_a_full_disk_has_room_again() {
    for seed in 0..90 {
        let (disk, mut expected) = (Disk::new(seed), Rows::new());
        let durability = [Durability::Sync, Durability::Buffered][seed as usize % 2];
        let (memtable_bytes, value_bytes) =
            [(TINY_BYTES, 100), (1 << 20, 100), (1 << 20, 70_000)][seed as usize % 3];
        let (db, rows) = open(tiny(&disk).memtable_size(memtable_bytes).durability(durability));
        disk.set_capacity(disk.used_bytes() + seed as usize * (value_bytes + 111) / 8);
        for _ in 0..2 {
            let error = std::io::Error::from(fill_until_error(&rows, &mut expected, value_bytes));
            assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
        }
        assert_resumes(&disk, &db, &rows, expected);
    }
}

/// A database with 200 kB in the keyspace `old`, on a disk that has a few kB free.
fn nearly_full(builder: Builder, disk: &Disk) -> (Database, Keyspace) {
    let (db, rows) = open(builder.memtable_size(1 << 20).table_size(16 << 10));
    fill(&db.keyspace("old").unwrap(), 0..200, 0, 1000);
    db.compact().unwrap();
    disk.set_capacity(disk.used_bytes() + 5500);
    (db, rows)
}

#[test]
fn a_removal_frees_a_disk_that_the_log_has_filled_whether_or_not_it_fits_in_the_log() {
    for value_bytes in [0, 1000] {
        let disk = Disk::new(1);
        let (db, rows) = nearly_full(tiny(&disk), &disk);
        let mut expected = Rows::new();
        fill_until_error(&rows, &mut expected, value_bytes);
        db.delete_keyspace("old").unwrap();
        assert!(table_bytes(&db) < 20_000, "with values of {value_bytes} bytes");
        expected.extend(fill(&rows, 0..100, 1, 1000));
        assert_reads(&db.snapshot(), &rows, &expected, []);
    }
}

#[test]
fn a_removal_frees_a_disk_that_filled_while_every_memtable_awaited_its_flush() {
    let (disk, mut expected) = (Disk::new(1), Rows::new());
    let (db, rows) = open(tiny(&disk).memtable_size(256 << 10).durability(Durability::Buffered));
    fill(&db.keyspace("old").unwrap(), 0..1000, 0, 1000);
    db.compact().unwrap();
    disk.intercept(|_, operation| has_extension(operation, "qtable").then_some(Fault::Fail));
    fill_until_error(&rows, &mut expected, 500);
    disk.heal();
    disk.set_capacity(disk.used_bytes());
    db.delete_keyspace("old").unwrap();
    expected.extend(fill(&rows, 0..100, 1, 1000));
    assert_reads(&db.snapshot(), &rows, &expected, []);
}

#[test]
fn a_write_that_meets_a_full_disk_gets_the_space_of_an_earlier_removal() {
    for is_flushed in [false, true] {
        let (disk, mut expected) = (Disk::new(1), Rows::new());
        let (db, rows) = nearly_full(tiny(&disk), &disk);
        let snapshot = db.snapshot();
        db.delete_keyspace("old").unwrap();
        if is_flushed {
            db.flush().unwrap();
        }
        fill_until_error(&rows, &mut expected, 1000);
        drop(snapshot);
        expected.extend(fill(&rows, 0..50, 1, 1000));
        assert_reads(&db.snapshot(), &rows, &expected, []);
    }
}

#[test]
fn writers_that_keep_trying_do_not_take_the_room_of_a_removal() {
    for seed in 0..10 {
        watchdog(move || {
            let disk = Disk::new(seed);
            let (db, rows) = nearly_full(threaded(&disk), &disk);
            fill_until_error(&rows, &mut Rows::new(), 0);
            // Gives the other writers a turn after each step of the removal.
            let remover = std::thread::current().id();
            disk.intercept(move |_, _| {
                if std::thread::current().id() == remover {
                    std::thread::sleep(std::time::Duration::from_micros(200));
                }
                None
            });
            let is_over = AtomicBool::new(false);
            std::thread::scope(|scope| {
                for _ in 0..2 {
                    scope.spawn(|| {
                        while !is_over.load(SeqCst) {
                            _ = rows.insert("key", noise(0, 2000));
                        }
                    });
                }
                let outcome = db.delete_keyspace("old");
                is_over.store(true, SeqCst);
                outcome.unwrap();
            });
            assert!(table_bytes(&db) < 20_000);
        });
    }
}

#[test]
fn background_work_that_failed_is_tried_again_unasked() {
    let disk = Disk::new(1);
    let (db, rows) = open(threaded(&disk));
    let (failures, failed) = std::sync::mpsc::channel();
    for thread in ["chastka-flush", "chastka-compact"] {
        let failures = failures.clone();
        disk.intercept(move |_, operation| {
            let is_ours = std::thread::current().name() == Some(thread);
            let fails = is_ours && operation.kind == OperationKind::Create;
            fails.then(|| failures.send(())).map(|_| Fault::Fail)
        });
        while failed.try_recv().is_err() {
            fill(&rows, shuffled(20), 0, 100);
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        let work = |stats: chastka::Stats| [stats.flushes, stats.compactions];
        let before = work(db.stats());
        disk.heal();
        let index = usize::from(thread == "chastka-compact");
        eventually(|| work(db.stats())[index] > before[index]);
        failed.try_iter().for_each(drop);
    }
}

#[test]
fn a_failed_sync_of_any_file_stops_writes_for_good() {
    for extension in ["qlog", "qtable", "next"] {
        let disk = Disk::new(1);
        let (db, rows) = open(tiny(&disk));
        disk.intercept(move |_, operation| {
            (operation.kind == OperationKind::Sync && has_extension(operation, extension))
                .then_some(Fault::Full)
        });
        let error = fill_until_error(&rows, &mut Rows::new(), 100).to_string();
        disk.heal();
        for outcome in [rows.insert("key", ""), rows.remove_range(..), db.flush()] {
            assert_eq!(outcome.unwrap_err().to_string(), error);
        }
    }
}

/// Spoils the middle of a table of `rows` in the first or the last level, or makes it unreadable.
/// Then it writes far more than level 0 can hold, over the same keys and to another keyspace.
fn write_around_damage(is_in_level_0: bool, is_unreadable: bool) {
    let disk = Disk::new(1);
    let builder = || tiny(&disk).memtable_size(16 << 10).durability(Durability::Buffered);
    let (db, rows) = open(builder().table_size(64 << 10));
    fill(&rows, shuffled(1000), 0, 100);
    db.compact().unwrap();
    fill(&rows, (0..1000).step_by(20), 1, 100);
    db.flush().unwrap();
    let mut tables = db.tables().unwrap();
    tables.retain(|table| (table.level == 0) == is_in_level_0 && table.first.keyspace.is_some());
    let (victim, middle) = (tables[0].file.clone(), tables[0].data_bytes / 2);
    db.close().unwrap();
    match is_unreadable {
        true => disk.set_unreadable(&victim, middle..middle + 1).unwrap(),
        false => destroy(&disk, &victim, middle..middle + 1),
    }

    let (db, rows) = open(builder());
    let other = db.keyspace("other").unwrap();
    let (mut expected, mut elsewhere) = (Rows::new(), Rows::new());
    for version in 2..6 {
        expected = fill(&rows, shuffled(1000), version, 100);
        elsewhere = fill(&other, shuffled(1000), version, 100);
        db.wait_idle().unwrap();
    }
    let removed = (0..1000).step_by(3).map(key);
    removed.for_each(|key| rows.remove(&key).map(|()| drop(expected.remove(&key))).unwrap());
    let names_victim = |error: &Error| error.to_string().contains(&format!("{victim:?}"));
    assert!(names_victim(&db.compact().unwrap_err()));
    let stats = db.stats();
    assert!(matches!(&stats.damage[..], [error] if names_victim(error)), "{:?}", stats.damage);
    assert!(stats.levels.iter().map(|level| level.runs).sum::<u64>() <= 4, "{:?}", stats.levels);
    assert_reads(&db.snapshot(), &other, &elsewhere, []);
    for key in (0..1000).map(key) {
        assert_eq!(rows.get(&key).unwrap().map(Vec::from).as_ref(), expected.get(&key));
    }

    db.delete_keyspace("rows").unwrap();
    db.compact().and_then(|()| db.verify()).unwrap();
    assert!(db.stats().damage.is_empty());
    db.close().unwrap();
}

#[test]
fn a_damaged_table_is_reported_and_set_aside_in_any_level() {
    for (is_in_level_0, is_unreadable) in [(true, false), (false, false), (true, true)] {
        write_around_damage(is_in_level_0, is_unreadable);
    }
}
