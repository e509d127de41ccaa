//! Incremental backups, on a healthy disk. `tests/crash/backups.rs` has the faults.

mod copying;
mod directories;
mod moments;
mod progress;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use chastka::prelude::*;
use chastka::sim::Disk;

use crate::support::*;

const BACKUP: &str = "/backup";
/// Long enough for a blob file, beside the smallest memtables.
const LARGE_BYTES: usize = 700;

/// A database with tables, blob files, and both sizes of value in its memtable.
fn filled(disk: &Disk) -> (Database, Keyspace, Rows) {
    let (db, rows) = open(tiny(disk));
    let mut expected = fill(&rows, shuffled(200), 0, 100);
    expected.extend(fill(&rows, 200..220, 0, LARGE_BYTES));
    db.flush().unwrap();
    expected.extend(fill(&rows, [0], 1, LARGE_BYTES));
    expected.extend(fill(&rows, [1], 1, 10));
    (db, rows, expected)
}

fn at(disk: &Disk, path: impl AsRef<Path>) -> chastka::Builder {
    Database::builder(path).simulated(disk).memtable_size(TINY_BYTES).table_size(TINY_BYTES)
}

#[track_caller]
fn assert_holds(disk: &Disk, path: impl AsRef<Path>, expected: &Rows) {
    let (db, rows) = open(at(disk, path).read_only(true));
    db.verify().unwrap();
    assert_reads(&db.snapshot(), &rows, expected, []);
}

/// The files directly in a directory, with their bytes.
fn files_in(disk: &Disk, path: impl AsRef<Path>) -> BTreeMap<PathBuf, Vec<u8>> {
    let read = |path: PathBuf| Some((path.clone(), disk.read(path).ok()?));
    disk.list(path).unwrap().into_iter().filter_map(read).collect()
}

/// Copies a directory as `cp -r` does.
fn copy_files(disk: &Disk, from: &str, to: &str) {
    disk.create_dir(to).unwrap();
    for (path, bytes) in files_in(disk, from) {
        disk.write(Path::new(to).join(path.file_name().unwrap()), bytes).unwrap();
    }
}
