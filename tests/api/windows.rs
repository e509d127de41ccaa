//! What only Windows does: it keeps open directories in place, and lets programs keep files to themselves.

use std::fs::{self, File};
use std::os::windows::fs::OpenOptionsExt;
use std::path::Path;
use std::thread;
use std::time::Duration;

use chastka::prelude::*;

use crate::support::*;

/// Opens a file as an editor or a backup tool may, so that it can be neither removed nor replaced.
fn hold(path: &Path) -> File {
    const FILE_SHARE_READ: u32 = 1;
    File::options().read(true).share_mode(FILE_SHARE_READ).open(path).unwrap()
}

#[test]
fn the_directory_stays_in_place_until_the_database_is_closed() {
    let dir = tempfile::tempdir().unwrap();
    let [path, moved] = ["db", "moved"].map(|name| dir.path().join(name));
    let (db, rows) = open(Database::builder(&path));
    let expected = fill(&rows, 0..10, 0, 10);
    db.flush().unwrap();
    assert!(fs::rename(&path, &moved).is_err());
    db.close().unwrap();
    fs::rename(&path, &moved).unwrap();
    assert!(collect(open(Database::builder(&moved)).1.iter()) == expected);
    fs::remove_dir_all(&moved).unwrap();
}

#[test]
fn a_flush_waits_for_a_program_that_holds_the_manifest() {
    let dir = tempfile::tempdir().unwrap();
    let (db, rows) = open(Database::builder(&dir));
    let expected = fill(&rows, 0..10, 0, 10);
    let manifest = hold(&dir.path().join("chastka.manifest"));
    thread::scope(|scope| {
        scope.spawn(|| {
            eventually(|| dir.path().join("chastka.manifest.next").exists());
            thread::sleep(Duration::from_millis(200));
            drop(manifest);
        });
        db.flush().unwrap();
    });
    db.close().unwrap();
    assert!(collect(open(Database::builder(&dir)).1.iter()) == expected);
}

#[test]
fn a_table_that_another_program_holds_goes_once_that_lets_go() {
    let dir = tempfile::tempdir().unwrap();
    let (db, rows) = open(Database::builder(&dir).background_threads(false));
    let rewrite = |version| {
        fill(&rows, 0..10, version, 10);
        db.compact().unwrap();
    };
    rewrite(0);
    let table = db.tables().unwrap().pop().unwrap().file;
    let held = hold(&table);
    rewrite(1);
    assert!(table.exists());
    drop(held);
    rewrite(2);
    assert!(!table.exists());
}

#[test]
fn a_reader_keeps_its_moment_when_the_writer_removes_its_files_and_reopens() {
    let dir = tempfile::tempdir().unwrap();
    let (db, rows) = open(Database::builder(&dir));
    let mut expected = fill(&rows, 0..10, 0, 20_000);
    db.flush().unwrap();
    expected.extend(fill(&rows, 5..15, 1, 20_000));
    let tables = db.tables().unwrap();
    let (reader, seen) = open(Database::builder(&dir).read_only(true));
    rows.remove_range(..).and_then(|()| db.compact()).and_then(|()| db.close()).unwrap();
    let (db, rows) = open(Database::builder(&dir));
    fill(&rows, 0..3, 2, 10);
    db.compact().and_then(|()| db.verify()).unwrap();
    assert!(collect(seen.iter()) == expected);
    drop((reader, seen));
    assert!(tables.iter().any(|table| !table.file.exists()));
}

#[test]
fn an_old_moment_of_a_backup_stays_while_a_reader_has_it_open() {
    let dir = tempfile::tempdir().unwrap();
    let (db, rows) = open(Database::builder(dir.path().join("db")));
    let (backup, expected) = (dir.path().join("backup"), fill(&rows, 0..10, 0, 10));
    db.backup_keeping(&backup, 1).and_then(|_| db.backup(&backup)).unwrap();
    let moment = Database::builder(&backup).backup_moments().unwrap().pop().unwrap().path;
    let (reader, seen) = open(Database::builder(&moment).read_only(true));
    db.backup_keeping(&backup, 0).unwrap();
    assert!(collect(seen.iter()) == expected);
    drop((reader, seen));
    db.backup(&backup).unwrap();
    assert!(!moment.exists());
}

#[test]
fn every_file_of_an_open_database_can_be_read() {
    let dir = tempfile::tempdir().unwrap();
    fill(&open(Database::builder(&dir)).1, 0..10, 0, 10);
    let _db = Database::builder(&dir).background_threads(false).open().unwrap();
    let files = dir.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    assert!(
        files.inspect(|path| drop(fs::read(path).unwrap())).any(|it| it.ends_with("chastka.lock"))
    );
}

#[test]
fn a_path_need_not_be_ascii() {
    check_works_below(1);
}

#[test]
fn a_path_may_be_longer_than_260_characters() {
    check_works_below(6);
}

fn check_works_below(levels: usize) {
    let dir = tempfile::tempdir().unwrap();
    let name = "частка 🗄".repeat(6);
    let parent = (0..levels).fold(dir.path().to_owned(), |path, _| path.join(&name));
    let (db, rows) = open(Database::builder(parent.join("db")));
    let expected = fill(&rows, 0..10, 0, 10);
    db.flush().and_then(|()| db.checkpoint(parent.join("copy"))).unwrap();
    assert!(collect(open(Database::builder(parent.join("copy"))).1.iter()) == expected);
}
