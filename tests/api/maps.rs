//! Mapped or not, a file that fails is an error that names it, and any number of tables can be read.
//!
//! A case that could end in a signal, or that changes its process, runs in a child.

use std::fs::File;
use std::path::Path;

use chastka::prelude::*;
use chastka::sim::Disk;
use chastka::{Builder, Error, Result};
#[cfg(unix)]
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::support::*;
use crate::twin::in_child;

fn load(db: &Database, rows: &Keyspace, count: usize, value_bytes: usize) {
    let mut load = db.bulk_load();
    (0..count).for_each(|it| load.insert(rows, key(it), noise(it, value_bytes)).unwrap());
    load.commit().unwrap();
}

#[cfg(unix)]
fn limit(resource: Resource, amount: u64) {
    setrlimit(resource, Rlimit { current: Some(amount), maximum: Some(amount) }).unwrap();
}

#[cfg(unix)]
fn block_signals() {
    // SAFETY: the calls only fill and read the set.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
    }
}

/// Windows has no signals to block.
#[cfg(windows)]
fn block_signals() {}

#[track_caller]
fn assert_names<T>(outcome: Result<T>, file: &Path) {
    let error = outcome.err().expect("the damage went unnoticed");
    let (Error::Corruption { path, .. } | Error::Io { path, .. }) = &error else {
        panic!("{error}")
    };
    assert_eq!(path, file, "{error}");
}

/// Reads a table, lets `damage` loose on its second half, and reads it in every way.
fn check_damage_while_open(builder: Builder, saved: &Path, damage: impl FnOnce(&Path, u64)) {
    const ROWS: usize = 2000;
    let (db, rows) = open(builder.clone());
    load(&db, &rows, ROWS, 100);
    let (_reader, seen) = open(builder.clone().read_only(true));
    db.wait_idle().and_then(|()| db.verify()).unwrap();
    let table = db.tables().unwrap().into_iter().max_by_key(|table| table.size_bytes).unwrap();
    damage(&table.file, table.size_bytes / 2);

    for rows in [&rows, &seen] {
        assert_names(rows.get(key(ROWS - 1)), &table.file);
        assert_names(rows.get_many((0..ROWS).map(key)), &table.file);
        assert_names(rows.iter().collect::<Result<Vec<_>>>(), &table.file);
        assert_names(rows.iter().rev().collect::<Result<Vec<_>>>(), &table.file);
    }
    assert_names(db.verify(), &table.file);
    rows.insert(key(5), noise(5, 100)).unwrap();
    assert_names(db.compact(), &table.file);
    drop((db, rows));

    let report = builder.repair(saved).unwrap();
    assert_names::<()>(Err(report.damage[0].clone()), &table.file);
    assert!(report.suspect_ranges.iter().any(|range| range.contains(key(ROWS - 1))));
    assert!((ROWS as u64 / 4..ROWS as u64).contains(&report.rows), "{report:?}");
}

#[test]
fn a_table_that_is_cut_short_while_open_is_an_error_and_no_signal() {
    in_child(|dir| {
        for (mapped, blocks) in [(true, false), (true, true), (false, false)] {
            let [path, saved] =
                ["db", "saved"].map(|it| dir.join(format!("{it}-{mapped}-{blocks}")));
            let cut = |file: &Path, size_bytes| {
                File::options().write(true).open(file).unwrap().set_len(size_bytes).unwrap();
            };
            let work = move || {
                blocks.then(block_signals);
                check_damage_while_open(Database::builder(path).mapped(mapped), &saved, cut);
            };
            std::thread::spawn(work).join().unwrap();
        }
    });
}

#[test]
fn a_device_that_fails_under_a_table_is_an_error_and_repair_saves_the_rest() {
    for mapped in [true, false] {
        let disk = Disk::new(1);
        let builder = Database::builder(DIR).simulated(&disk).mapped(mapped);
        let fail = |file: &Path, from| disk.set_unreadable(file, from..u64::MAX).unwrap();
        check_damage_while_open(builder, Path::new("/saved"), fail);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn an_unmapped_database_maps_nothing_and_installs_no_handler() {
    in_child(|dir| {
        let handler = || {
            // SAFETY: zeros are a valid `sigaction`, and the call only fills it.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(libc::SIGBUS, std::ptr::null(), &mut action);
                action.sa_sigaction
            }
        };
        let maps_a_file =
            || std::fs::read_to_string("/proc/self/maps").unwrap().contains(dir.to_str().unwrap());
        let before = handler();
        let builder = Database::builder(dir.join("db"))
            .durability(Durability::Buffered)
            .table_size(TINY_BYTES);
        let (db, rows) = open(builder.clone().mapped(false));
        let mut unfinished = db.bulk_load();
        (0..200).for_each(|it| unfinished.insert(&rows, key(it), noise(it, 100)).unwrap());
        let expected = fill(&rows, shuffled(500), 0, 100);
        assert!(!maps_a_file());
        drop(unfinished);
        db.compact()
            .and_then(|()| db.verify())
            .and_then(|()| db.checkpoint(dir.join("copy")))
            .unwrap();
        assert_reads(&db.snapshot(), &rows, &expected, []);
        assert!(!maps_a_file());
        db.close().and_then(|()| builder.clone().mapped(false).repair(dir.join("saved"))).unwrap();
        assert_eq!(handler(), before);

        let _mapped = open(builder);
        assert!(maps_a_file() && handler() != before);
    });
}

#[cfg(unix)]
fn check_unmapped_with_few_descriptors(tables: usize, descriptors: u64) {
    in_child(|dir| {
        limit(Resource::Nofile, descriptors);
        let builder = Database::builder(dir.join("db")).mapped(false).table_size(TINY_BYTES);
        let (db, rows) = open(builder.clone());
        load(&db, &rows, tables, TINY_BYTES);
        assert!(db.tables().unwrap().len() >= tables);
        db.verify().and_then(|()| db.checkpoint(dir.join("copy"))).unwrap();
        let error = builder.clone().read_only(true).open().unwrap_err().to_string();
        assert!(error.contains(&format!("the limit on open files is {descriptors}")), "{error}");

        // The iterator reads on in tables that have all been replaced.
        let mut held = rows.iter();
        held.next().unwrap().unwrap();
        rows.remove_range(..).and_then(|()| db.compact()).unwrap();
        assert!(held.map(|row| row.unwrap().1).eq((1..tables).map(|it| noise(it, TINY_BYTES))));
        db.wait_idle().unwrap();
        assert!(dir.join("db").read_dir().unwrap().count() < 12);

        let copy = Database::builder(dir.join("copy")).mapped(false);
        assert_eq!(copy.repair(dir.join("saved")).unwrap().rows, tables as u64);
    });
}

#[test]
#[cfg(unix)]
fn an_unmapped_writer_needs_far_fewer_descriptors_than_tables() {
    check_unmapped_with_few_descriptors(100, 48);
}

#[test]
#[ignore = "syncs ten thousand files"]
#[cfg(unix)]
fn an_unmapped_writer_fits_five_thousand_tables_in_256_descriptors() {
    check_unmapped_with_few_descriptors(5000, 256);
}

#[cfg(unix)]
fn check_limited_addresses(limit_bytes: u64, data_bytes: usize, budget_bytes: usize) {
    const VALUE_BYTES: usize = 1000;
    in_child(|dir| {
        limit(Resource::As, limit_bytes);
        let builder = Database::builder(dir).durability(Durability::Buffered);
        let builder = builder.memory_budget(budget_bytes);
        let (db, rows) = open(builder.clone());
        let count = data_bytes / VALUE_BYTES;
        shuffled(count)
            .into_iter()
            .for_each(|it| rows.insert(key(it), noise(it, VALUE_BYTES)).unwrap());
        db.compact().and_then(|()| db.verify()).unwrap();
        let (_reader, seen) = open(builder.read_only(true));
        assert!(
            seen.iter().map(|row| row.unwrap().1).eq((0..count).map(|it| noise(it, VALUE_BYTES)))
        );
        assert!((0..count).step_by(97).all(|it| rows.contains_key(key(it)).unwrap()));
        #[cfg(target_os = "linux")]
        assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains(".qtable"));
    });
}

#[test]
#[cfg(unix)]
fn under_a_low_limit_on_addresses_the_heap_gets_them_all() {
    check_limited_addresses(512 << 20, 4 << 20, 4 << 20);
}

#[test]
#[ignore = "writes 700 MB several times"]
#[cfg(unix)]
fn seven_hundred_megabytes_are_written_and_read_in_512_mebibytes_of_addresses() {
    check_limited_addresses(512 << 20, 700_000_000, 256 << 20);
}
