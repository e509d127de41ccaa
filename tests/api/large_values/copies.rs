//! Checkpoints, bulk loads, repairs and read-only opens have every large value.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use chastka::Error;
use chastka::prelude::*;
use chastka::sim::{Disk, Fault, OperationKind};

use super::*;
use crate::support::{assert_reads, destroy, noise, open};

fn assert_holds(disk: &Disk, path: &str, expected: &Rows) {
    // The second open shows that the first took no file for an orphan.
    for _ in 0..2 {
        let (db, rows) = open(Database::builder(path).simulated(disk));
        assert_reads(&db, &rows, expected, []);
        db.verify().unwrap();
    }
}

/// Two sealed files, and one that commits are still writing.
fn partly_flushed(disk: &Disk) -> (Database, Keyspace, Rows) {
    let (db, rows) = open(builder(disk));
    let expected = fill(&rows, 0..2 * VALUES_PER_FILE + 3, 0, VALUE_BYTES);
    assert!(db.stats().blobs.files == 2 && blob_files(disk).len() == 3);
    (db, rows, expected)
}

#[test]
fn a_checkpoint_has_every_value_and_shares_no_file_that_grows() {
    for may_link in [true, false] {
        let disk = Disk::new(1);
        let (db, rows, expected) = partly_flushed(&disk);
        disk.intercept(move |_, it| {
            (it.kind == OperationKind::Link && !may_link).then_some(Fault::Fail)
        });
        db.checkpoint("/copy").unwrap();
        let copied =
            || disk.list("/copy").unwrap().into_iter().map(|path| disk.read(path).unwrap());
        let before = Vec::from_iter(copied());
        fill(&rows, 0..30, 1, VALUE_BYTES);
        db.compact().unwrap();
        assert!(copied().eq(before));
        disk.lose_power();
        assert_holds(&disk, "/copy", &expected);
    }
}

#[test]
fn a_bulk_load_keeps_its_values_apart_and_one_that_is_dropped_leaves_no_file() {
    let disk = Disk::new(1);
    let (db, rows) = open(builder(&disk));
    let expected: Rows = (0..30).map(|it| (key(it), noise(it, VALUE_BYTES - it % 2))).collect();
    let load = || {
        let mut load = db.bulk_load();
        expected.iter().for_each(|(key, value)| load.insert(&rows, key, value).unwrap());
        load
    };
    drop(load());
    assert!(blob_files(&disk).is_empty());
    let load = load();
    db.compact().unwrap();
    load.commit().unwrap();
    assert_eq!(blob_bytes(&disk), 15 * VALUE_BYTES);
    disk.lose_power();
    assert_holds(&disk, DIR, &expected);
}

#[test]
fn a_repair_saves_every_value_even_without_a_manifest() {
    let disk = Disk::new(1);
    let (_db, _, expected) = partly_flushed(&disk);
    for lost in [&[][..], &["chastka.manifest"], &["chastka.manifest", "chastka.spare"]] {
        let disk = disk.copy_after_kill(0);
        lost.iter().for_each(|name| disk.remove(Path::new(DIR).join(name)).unwrap());
        let report = builder(&disk).repair("/saved").unwrap();
        assert_eq!(
            (report.rows as usize, report.damage.len()),
            (expected.len(), lost.len().min(1))
        );
        assert_holds(&disk, "/saved", &expected);
    }
}

#[test]
fn a_repair_loses_only_the_damaged_values_and_says_which() {
    let disk = Disk::new(1);
    let (_db, _, mut expected) = partly_flushed(&disk);
    let (disk, files) = (disk.copy_after_kill(0), blob_files(&disk));
    let at = |value: usize| (value * VALUE_BYTES) as u64;
    destroy(&disk, &files[0], at(2)..at(2) + 1);
    disk.write(&files[1], &disk.read(&files[1]).unwrap()[..FILE_BYTES - 1]).unwrap();
    destroy(&disk, &files[2], at(1)..at(1) + 1);
    let lost = [2, 2 * VALUES_PER_FILE - 1, 2 * VALUES_PER_FILE + 1].map(key);

    let report = builder(&disk).repair("/saved").unwrap();
    let is_suspect = |key: &&Vec<u8>| report.suspect_ranges.iter().any(|it| it.contains(key));
    assert!(expected.keys().filter(is_suspect).eq(&lost));
    let named = report.damage.iter().map(|error| match error {
        Error::Corruption { path, .. } => path,
        other => panic!("{other}"),
    });
    assert!(named.eq(&files));
    expected.retain(|key, _| !lost.contains(key));
    assert_holds(&disk, "/saved", &expected);
}

#[test]
fn verify_finds_damage_to_a_value_that_the_cache_holds() {
    for damaged in 0..3 {
        let disk = Disk::new(1);
        let (db, rows, expected) = partly_flushed(&disk);
        assert_reads(&db, &rows, &expected, []);
        let file = blob_files(&disk).remove(damaged);
        let mut bytes = disk.read(&file).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        disk.overwrite(&file, bytes).unwrap();
        assert!(matches!(db.verify(), Err(Error::Corruption { path, .. }) if path == file));
    }
}

#[test]
fn a_read_only_database_keeps_its_values_after_the_writer_has_removed_their_files() {
    for mapped in [true, false] {
        let disk = Disk::new(1);
        let (db, rows, expected) = partly_flushed(&disk);
        let (reader, read_rows) = open(builder(&disk).read_only(true).mapped(mapped));
        rows.remove_range(..).unwrap();
        db.compact().unwrap();
        assert!(blob_files(&disk).is_empty());
        assert_reads(&reader, &read_rows, &expected, []);
        reader.verify().unwrap();
    }
}

#[test]
fn a_read_only_open_starts_again_if_the_writer_removes_a_logs_blob_file_first() {
    let disk = Disk::new(1);
    let (db, rows, mut expected) = partly_flushed(&disk);
    let (unsealed, is_done) = (blob_files(&disk).pop().unwrap(), AtomicBool::new(false));
    let (removed, watched) = (expected.pop_last().unwrap().0, unsealed.clone());
    let writer = db.clone();
    disk.intercept(move |_, operation| {
        if operation.kind == OperationKind::Open
            && operation.path == watched
            && !is_done.swap(true, SeqCst)
        {
            rows.remove(&removed).unwrap();
            writer.compact().unwrap();
        }
        None
    });
    let (reader, read_rows) = open(builder(&disk).read_only(true));
    assert!(!blob_files(&disk).contains(&unsealed));
    assert_reads(&reader, &read_rows, &expected, []);
    disk.heal();
}
