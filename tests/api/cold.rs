//! Reads of real files that are not in the page cache, which take other calls than those that are.

use std::fs::{self, File};
use std::path::Path;

use chastka::{Database, Durability, Error, Keyspace};
use rustix::fs::{Advice, fadvise};

use crate::support::{Rows, collect, fill, key, shuffled};

const ROWS: usize = 40_000;

fn evict(file: &Path) {
    fadvise(File::open(file).unwrap(), 0, None, Advice::DontNeed).unwrap();
}

/// Several overlapping runs, closed and opened again with none of their pages in memory.
fn cold_database(dir: &Path, mapped: bool) -> (Database, Keyspace, Rows) {
    let builder = || {
        let builder = Database::builder(dir).durability(Durability::Buffered).mapped(mapped);
        builder.background_threads(false)
    };
    let mut expected = Rows::new();
    let db = builder().open().unwrap();
    for numbers in shuffled(ROWS).chunks(ROWS / 4) {
        expected.extend(fill(&db.keyspace("rows").unwrap(), numbers.iter().copied(), 0, 100));
        db.flush().unwrap();
    }
    drop(db);
    fs::read_dir(dir).unwrap().for_each(|entry| evict(&entry.unwrap().path()));
    let db = builder().open().unwrap();
    let rows = db.keyspace("rows").unwrap();
    (db, rows, expected)
}

#[test]
fn gets_and_scans_from_the_disk_give_the_same_rows() {
    for mapped in [true, false] {
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let (_db, rows, expected) = cold_database(dir.path(), mapped);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20 {
            let keys = Vec::from_iter((0..100).map(|_| key(random.usize(..ROWS + ROWS / 4))));
            for (key, value) in keys.iter().zip(rows.get_many(&keys).unwrap()) {
                assert_eq!(value.as_deref(), expected.get(key).map(Vec::as_slice));
            }
            let (from, limit) = (key(random.usize(..ROWS)), random.usize(..300));
            let cloned = |(key, value): (&Vec<u8>, &Vec<u8>)| (key.clone(), value.clone());
            let above = expected.range(from.clone()..).take(limit).map(cloned);
            assert_eq!(collect(rows.range(&from[..]..).take(limit)), above.collect());
            let below = expected.range(..from.clone()).rev().take(limit).map(cloned);
            assert_eq!(collect(rows.range(..&from[..]).rev().take(limit)), below.collect());
        }
        assert_eq!(collect(rows.iter()), expected);
    }
}

#[test]
fn a_cold_scan_outlives_the_names_of_its_tables() {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (db, _, expected) = cold_database(dir.path(), true);
    let follower = Database::builder(dir.path()).read_only(true).open().unwrap();
    let rows = follower.keyspace("rows").unwrap();
    for entry in fs::read_dir(dir.path()).unwrap().map(Result::unwrap) {
        if entry.path().extension().is_some_and(|extension| extension == "qtable") {
            fs::remove_file(entry.path()).unwrap();
        }
    }
    assert_eq!(collect(rows.iter()), expected);
    drop(db);
}

#[test]
fn a_reader_never_takes_another_file_of_the_same_name_for_its_table() {
    // As when an older backup is restored in place and written to: the numbers and the seed recur.
    let dirs = [0, 1].map(|version| {
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let builder = Database::builder(dir.path()).durability(Durability::Buffered).hash_seed(1);
        let db = builder.background_threads(false).open().unwrap();
        let rows = db.keyspace("rows").unwrap();
        // An open reads the list of keyspaces, which must not be in the table of the rows.
        db.flush().unwrap();
        (dir, fill(&rows, 0..ROWS / 4, version, 100))
    });
    let [(dir, expected), (other_dir, _)] = &dirs;
    let follower = Database::builder(dir.path()).read_only(true).open().unwrap();
    for entry in fs::read_dir(other_dir.path()).unwrap().map(Result::unwrap) {
        let name = dir.path().join(entry.file_name());
        evict(&name);
        evict(&entry.path());
        fs::rename(entry.path(), name).unwrap();
    }
    assert!(collect(follower.keyspace("rows").unwrap().iter()) == *expected, "the rows differ");
}

#[test]
fn tables_cut_short_under_cold_reads_and_renewals_are_an_error() {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (_db, rows, _) = cold_database(dir.path(), true);
    let keys = Vec::from_iter((0..ROWS).step_by(97).map(key));
    assert!(rows.get_many(&keys).unwrap().iter().all(Option::is_some));
    for entry in fs::read_dir(dir.path()).unwrap().map(Result::unwrap) {
        if entry.path().extension().is_some_and(|extension| extension == "qtable") {
            File::options().write(true).open(entry.path()).unwrap().set_len(4096).unwrap();
        }
    }
    assert!(matches!(rows.get_many(&keys), Err(Error::Corruption { .. })));
    // Another database's reads from the disk renew the filters of this one.
    let other_dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (_other, other_rows, expected) = cold_database(other_dir.path(), true);
    assert_eq!(collect(other_rows.iter()), expected);
}
