//! Repair saves what is readable, and is honest about the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use chastka::prelude::*;
use chastka::sim::{Disk, Fault};
use chastka::{Error, RepairReport, TableInfo};

use crate::support::{DIR, Rows, collect, files, holds_data, key, noise, tiny};

const SAVED: &str = "/saved";
const MANIFEST: &str = "/db/chastka.manifest";

type Contents = BTreeMap<String, Rows>;

fn contents(db: &Database) -> Contents {
    let rows = |name: String| (name.clone(), collect(db.keyspace(&name).unwrap().iter()));
    db.keyspace_names().into_iter().map(rows).collect()
}

/// Raw, compressed and long values, by turns.
fn value(number: usize) -> Vec<u8> {
    match number % 100 {
        0 => noise(number, 5000),
        1..50 => noise(number, number % 30),
        _ => format!(r#"{{"id":{number},"status":"active","roles":["reader","writer"]}}"#).into(),
    }
}

/// A killed database with every kind of write, in several levels and in its log.
fn history(seed: u64, steps: usize) -> (Disk, Contents) {
    let (disk, mut random) = (Disk::new(seed), fastrand::Rng::with_seed(seed));
    let db = tiny(&disk).open().unwrap();
    let keyspaces = ["a", "b"].map(|name| db.keyspace(name).unwrap());
    db.keyspace("gone").unwrap().insert("k", "v").unwrap();
    let mut snapshot = db.snapshot();
    for step in 1..steps {
        let (keyspace, number) = (&keyspaces[step % 2], random.usize(..steps / 4));
        match random.u8(..40) {
            0 => keyspace.remove_range(key(number)..key(number + 5)).unwrap(),
            1 => snapshot = db.snapshot(),
            2..8 => keyspace.remove(key(number)).unwrap(),
            _ => keyspace.insert(key(number), value(random.usize(..1000))).unwrap(),
        }
    }
    db.delete_keyspace("gone").unwrap();
    drop(snapshot);
    (disk.copy_after_kill(seed), contents(&db))
}

/// A closed database whose one table holds `rows`.
fn one_table() -> (Disk, TableInfo, Contents) {
    let disk = Disk::new(1);
    let db = Database::builder(DIR).simulated(&disk).memory_budget(1 << 20).open().unwrap();
    let rows = db.keyspace("rows").unwrap();
    (0..120).for_each(|number| rows.insert(key(number), value(number)).unwrap());
    let expected = contents(&db);
    db.flush().unwrap();
    let [table] = db.tables().unwrap().try_into().unwrap();
    db.close().unwrap();
    (disk, table, expected)
}

/// Repairs a copy of `disk` in which `path` has been changed, or removed if `change` gives `None`.
fn repair_after(
    disk: &Disk,
    path: impl AsRef<Path>,
    change: impl FnOnce(Vec<u8>) -> Option<Vec<u8>>,
) -> (RepairReport, Contents) {
    // Another seed, so that repair cannot lean on the builder's.
    let disk = disk.copy_after_kill(disk.seed() + 1);
    match change(disk.read(&path).unwrap()) {
        Some(bytes) => disk.write(path, bytes).unwrap(),
        None => disk.remove(path).unwrap(),
    }
    let before = files(&disk);
    let report = tiny(&disk).memtable_size(64 << 10).table_size(64 << 10).repair(SAVED).unwrap();
    assert_eq!(files(&disk), before, "the source was changed");
    disk.lose_power();
    let saved = Database::builder(SAVED).simulated(&disk).memory_budget(64 << 10).open().unwrap();
    saved.verify().unwrap();
    let found = contents(&saved);
    assert_eq!(report.rows as usize, found.values().map(Rows::len).sum());
    assert_eq!(saved.keyspace("new").unwrap().iter().count(), 0, "an id was used twice");
    (report, found)
}

fn flip(at: usize) -> impl FnOnce(Vec<u8>) -> Option<Vec<u8>> {
    move |mut bytes| {
        bytes[at] ^= 1 << (at % 8);
        Some(bytes)
    }
}

/// Every row that differs must have been reported.
fn assert_honest(report: &RepairReport, found: &Contents, expected: &Contents) {
    assert!(report.keyspace_list_is_suspect || found.keys().eq(expected.keys()), "{report:?}");
    for (name, rows) in found {
        let Some(expected) = expected.get(name) else { continue };
        let ranges = || report.suspect_ranges.iter().filter(|range| range.keyspace == *name);
        for key in rows.keys().chain(expected.keys()) {
            let is_reported = || ranges().any(|range| range.contains(key));
            assert!(rows.get(key) == expected.get(key) || is_reported(), "{key:?}: {report:?}");
        }
    }
}

fn damaged_files(report: &RepairReport) -> Vec<PathBuf> {
    let path = |error: &Error| match error {
        Error::Corruption { path, .. } => path.clone(),
        other => panic!("{other}"),
    };
    report.damage.iter().map(path).collect()
}

#[test]
fn a_sound_database_is_copied_exactly() {
    for seed in 0..5 {
        let (disk, expected) = history(seed, 2000);
        let (report, found) = repair_after(&disk, MANIFEST, Some);
        assert_eq!(found, expected);
        assert!(report.damage.is_empty() && report.suspect_ranges.is_empty(), "{report:?}");
        assert!(!report.keyspace_list_is_suspect && report.made_up_names.is_empty());
    }
}

#[test]
fn without_a_manifest_every_row_is_saved_but_none_is_vouched_for() {
    // The short history never flushes, so no table records the seed that salts its log.
    for (seed, steps) in [(0, 8), (1, 300), (2, 2000), (3, 2000), (4, 6000)] {
        let (disk, expected) = history(seed, steps);
        let (_, by_spare) = repair_after(&disk, MANIFEST, |_| None);
        disk.remove("/db/chastka.spare").unwrap();
        let (report, found) = repair_after(&disk, MANIFEST, |_| None);
        assert!(by_spare == expected && found == expected, "seed {seed}");
        assert_eq!(damaged_files(&report), [Path::new(MANIFEST)]);
        let whole = report.suspect_ranges.iter().filter(|r| r.start.is_empty() && r.end.is_none());
        assert_eq!(whole.count(), 2);
    }
}

#[test]
fn whatever_is_damaged_each_wrong_row_is_reported() {
    let (disk, expected) = history(7, 400);
    for (path, bytes) in files(&disk).into_iter().filter(|(path, _)| holds_data(path)) {
        let (report, found) = repair_after(&disk, &path, |_| None);
        assert_honest(&report, &found, &expected);
        assert_eq!(damaged_files(&report)[0], path);
        for at in (0..bytes.len()).step_by(bytes.len() / 40 + 1) {
            let (report, found) = repair_after(&disk, &path, flip(at));
            assert_honest(&report, &found, &expected);
            // A log that is cut between two commits is a log of fewer commits.
            if path.extension().unwrap() != "qlog" {
                let (report, found) = repair_after(&disk, &path, |b| Some(b[..at].to_vec()));
                assert_honest(&report, &found, &expected);
                assert_eq!(damaged_files(&report), std::slice::from_ref(&path));
            }
        }
    }
}

#[test]
fn a_damaged_block_or_value_costs_only_its_own_rows() {
    let (disk, table, expected) = one_table();
    let mut losses = BTreeSet::new();
    for at in (0..table.data_bytes as usize - 8).step_by(47) {
        let (report, found) = repair_after(&disk, &table.file, flip(at));
        assert_honest(&report, &found, &expected);
        if let [range] = &report.suspect_ranges[..]
            && !report.keyspace_list_is_suspect
        {
            let suspects = expected["rows"].keys().filter(|key| range.contains(key)).count();
            assert_eq!(report.rows as usize + suspects, 120);
        }
        losses.insert(120 - report.rows);
    }
    assert!(losses.first() == Some(&1) && losses.last() <= Some(&32), "{losses:?}");
}

#[test]
fn damaged_indexes_filters_and_footers_cost_no_row() {
    let (disk, table, expected) = one_table();
    for at in table.data_bytes..table.size_bytes {
        let (report, found) = repair_after(&disk, &table.file, flip(at as usize));
        assert!(found == expected && report.suspect_ranges.is_empty(), "{at}: {report:?}");
        assert_eq!(damaged_files(&report), std::slice::from_ref(&table.file));
    }
}

#[test]
fn a_damaged_footer_does_not_bring_back_the_rows_of_a_range_delete() {
    // Rows of one size have no offsets, and rows that do not compress have no dictionary.
    for (count, is_even) in [(0, true), (40, true), (500, true), (500, false)] {
        let disk = Disk::new(1);
        let db = Database::builder(DIR).simulated(&disk).memory_budget(4 << 20).open().unwrap();
        let rows = db.keyspace("rows").unwrap();
        // The second row keeps the older table from being dropped whole.
        ["deleted", "kept"].iter().for_each(|key| rows.insert(key, "old").unwrap());
        db.flush().unwrap();
        rows.remove_range("d".."e").unwrap();
        for number in 0..count {
            let len = if is_even { 8 } else { number % 9 };
            rows.insert(key(number), noise(number, len)).unwrap();
        }
        db.flush().unwrap();
        let table =
            db.tables().unwrap().into_iter().max_by_key(|table| table.file.clone()).unwrap();
        let (expected, end) = (contents(&db), table.size_bytes as usize);
        db.close().unwrap();

        for at in (end - 100).max(table.data_bytes as usize)..end {
            let (report, found) = repair_after(&disk, &table.file, flip(at));
            assert!(found == expected, "{at} with {count} rows: {report:?}");
        }
    }
}

#[test]
fn no_other_part_is_taken_for_a_lost_dictionary() {
    for count in (100..700).step_by(40) {
        let disk = Disk::new(1);
        let db = Database::builder(DIR).simulated(&disk).memory_budget(4 << 20).open().unwrap();
        let rows = db.keyspace("rows").unwrap();
        // The rest compress against the first, so the dictionary stays short.
        (0..count).for_each(|number| rows.insert(key(number), noise(number % 3, 100)).unwrap());
        db.flush().unwrap();
        let [table] = db.tables().unwrap().try_into().unwrap();
        let (expected, end) = (contents(&db), table.size_bytes as usize);
        db.close().unwrap();
        for at in (end - 80..end - 40).step_by(4) {
            let (report, found) = repair_after(&disk, &table.file, flip(at));
            assert_honest(&report, &found, &expected);
        }
    }
}

#[test]
fn a_damaged_record_and_footer_together_spare_the_compressed_rows_before_it() {
    let (disk, table, expected) = one_table();
    let both =
        |bytes| flip(table.data_bytes as usize - 1)(flip(table.size_bytes as usize - 20)(bytes)?);
    let (report, found) = repair_after(&disk, &table.file, both);
    assert_honest(&report, &found, &expected);
    assert!(report.rows >= 118, "{report:?}");
}

#[test]
fn a_table_that_is_cut_short_gives_its_first_records() {
    let (disk, table, expected) = one_table();
    let (report, found) = repair_after(&disk, &table.file, |bytes| Some(bytes[..6500].to_vec()));
    assert_honest(&report, &found, &expected);
    assert!((0..40).all(|number| found["rows"][&key(number)] == value(number)));
}

#[test]
fn rows_whose_keyspace_lost_its_name_get_one() {
    let (disk, table, expected) = one_table();
    let (report, found) = repair_after(&disk, &table.file, |bytes| {
        flip(bytes.windows(4).position(|window| window == b"rows").unwrap())(bytes)
    });
    assert!(report.keyspace_list_is_suspect);
    assert_eq!(report.made_up_names, ["recovered-1"]);
    // The first rows share their block with the name.
    let saved = &found["recovered-1"];
    assert!(
        saved.len() > 100 && saved.iter().rev().eq(expected["rows"].iter().rev().take(saved.len()))
    );
}

#[test]
fn the_commits_after_a_damaged_one_are_saved_with_their_expiry() {
    let disk = Disk::new(1);
    let db = tiny(&disk).open().unwrap();
    let (rows, expiry) =
        (db.keyspace("rows").unwrap(), SystemTime::now() + Duration::from_secs(999));
    ["first", "second", "third"].iter().for_each(|k| rows.insert_until(k, "v", expiry).unwrap());
    disk.kill_process();
    let (log, mut bytes) = files(&disk).pop_first().unwrap();
    let at = bytes.windows(6).position(|window| window == b"second").unwrap();
    bytes[at] ^= 1;
    disk.write(&log, bytes).unwrap();

    let report = tiny(&disk).repair(SAVED).unwrap();
    assert_eq!((report.rows, damaged_files(&report)), (2, vec![log]));
    assert!(report.suspect_ranges[0].contains("second"));
    let saved = Database::builder(SAVED).simulated(&disk).open().unwrap();
    assert_eq!(saved.keyspace("rows").unwrap().expires_at("third").unwrap(), Some(expiry));
}

#[test]
fn it_refuses_no_database_an_open_one_and_a_target_in_use() {
    let disk = Disk::new(1);
    assert!(matches!(tiny(&disk).repair(SAVED), Err(Error::NotFound { .. })));
    let db = tiny(&disk).open().unwrap();
    assert!(matches!(tiny(&disk).repair(SAVED), Err(Error::Locked { .. })));
    db.close().unwrap();
    assert!(matches!(tiny(&disk).repair(DIR), Err(Error::InvalidInput { .. })));
    assert_eq!(disk.list("/").unwrap(), [Path::new(DIR)]);
}

#[test]
fn an_error_at_any_step_leaves_an_honest_copy_or_none() {
    let (original, expected) = history(3, 100);
    for step in 0.. {
        let disk = original.copy_after_kill(step);
        disk.fail_at(step, Fault::Fail);
        let outcome = tiny(&disk).repair(SAVED);
        let met_the_fault = disk.steps() > step;
        disk.heal();
        assert_eq!(files(&disk), files(&original));
        match (outcome, Database::builder(SAVED).simulated(&disk).read_only(true).open()) {
            (Ok(report), saved) => assert_honest(&report, &contents(&saved.unwrap()), &expected),
            (Err(_), Ok(saved)) => assert_eq!(contents(&saved), expected),
            (Err(_), Err(error)) => assert!(matches!(error, Error::NotFound { .. }), "{error}"),
        }
        if !met_the_fault {
            break;
        }
    }
}
