//! Programs that `.ci/real-disks` runs, on file systems that it has made.

use std::io::{ErrorKind, Write};
use std::iter::repeat_with;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use chastka::{Database, Durability, Error};

use crate::real::{builder, given_directory};

#[test]
#[ignore = "a program for .ci/real-disks: fills the file system that CHASTKA_DIR is on"]
fn filler() {
    check_is_scratch();
    fill_up(Durability::Sync, 50_000, 1 << 20);
    // Short unsynced writes go through a map where they can, and here the log meets the end first.
    fill_up(Durability::Buffered, 1000, 16 << 20);
    fill_up(Durability::Interval(Duration::from_millis(5)), 1000, 1 << 20);
}

#[test]
#[ignore = "a program for .ci/real-disks: fills the file system that CHASTKA_DIR is on"]
fn remover() {
    check_is_scratch();
    for (is_closed, as_keyspace) in [(false, true), (false, false), (true, true), (true, false)] {
        free_by_removal(is_closed, as_keyspace);
    }
}

/// Refuses to fill anything but a small file system that is mounted right there.
fn check_is_scratch() {
    let device = |path: PathBuf| path.metadata().unwrap().dev();
    let is_mount = device(given_directory()) != device(given_directory().join(".."));
    let total = rustix::fs::statvfs(given_directory()).unwrap();
    assert!(
        is_mount && total.f_blocks * total.f_frsize < 1 << 30,
        "this is no scratch file system"
    );
}

/// Some file systems hand out freed space only once its release is durable.
fn release_freed_space() {
    fs::File::open(given_directory()).unwrap().sync_all().unwrap();
}

/// Takes every block that is left.
fn fill_with_ballast(ballast: &Path) {
    let (mut file, mut noise) = (fs::File::create(ballast).unwrap(), vec![0; 1 << 20]);
    fastrand::Rng::with_seed(1).fill(&mut noise);
    for piece_bytes in [1 << 20, 64 << 10, 4 << 10, 4 << 10] {
        let error = repeat_with(|| file.write_all(&noise[..piece_bytes])).find_map(Result::err);
        assert_eq!(error.unwrap().kind(), ErrorKind::StorageFull);
        file.sync_all().unwrap();
        release_freed_space();
    }
}

/// With default settings and no block free, a database opens, reads, and gives space back.
fn free_by_removal(is_closed: bool, as_keyspace: bool) {
    let path = |name| given_directory().join(name);
    let value = |number: u32| {
        let mut bytes = vec![0; 1000];
        fastrand::Rng::with_seed(number.into()).fill(&mut bytes);
        bytes
    };
    let db = Database::builder(path("first")).durability(Durability::Buffered).open().unwrap();
    for (name, count) in [("kept", 20), ("junk", 20_000)] {
        let rows = db.keyspace(name).unwrap();
        (0..count).for_each(|it: u32| rows.insert(it.to_be_bytes(), value(it)).unwrap());
        db.sync().unwrap();
    }
    if is_closed {
        db.close().unwrap();
    }
    // A copy of an open database is what a kill would have left.
    fs::create_dir(path("db")).unwrap();
    for file in path("first").read_dir().unwrap().map(Result::unwrap) {
        fs::copy(file.path(), path("db").join(file.file_name())).unwrap();
    }
    drop(db);
    fs::remove_dir_all(path("first")).unwrap();
    release_freed_space();
    fill_with_ballast(&path("ballast"));

    let db = Database::open(path("db")).unwrap();
    let (kept, junk) = (db.keyspace("kept").unwrap(), db.keyspace("junk").unwrap());
    assert!(junk.get(7u32.to_be_bytes()).unwrap().unwrap() == value(7));
    if as_keyspace { db.delete_keyspace("junk") } else { junk.remove_range(..) }.unwrap();
    (20..2000).for_each(|it: u32| kept.insert(it.to_be_bytes(), value(it)).unwrap());
    db.verify().and_then(|()| db.close()).unwrap();
    let db = Database::open(path("db")).unwrap();
    let rows = |name| db.keyspace(name).unwrap().iter().map(|row| row.unwrap().1.to_vec());
    assert!(rows("kept").eq((0..2000).map(value)) && rows("junk").count() == 0);
    println!("a removal freed a full disk (closed: {is_closed}, keyspace: {as_keyspace})");
    drop(db);
    fs::remove_dir_all(path("db")).and_then(|()| fs::remove_file(path("ballast"))).unwrap();
    release_freed_space();
}

#[test]
#[ignore = "a program for .ci/real-disks: needs root"]
fn writer_as_root() {
    let dir = tempfile::tempdir().unwrap();
    let [path, copy] = ["db", "copy"].map(|name| dir.path().join(name));
    fs::create_dir(&path).and_then(|()| chown(&path, Some(1234), Some(5678))).unwrap();
    let db = Database::open(&path).unwrap();
    db.keyspace("rows").unwrap().insert("key", "value").unwrap();
    db.checkpoint(&copy).and_then(|()| db.flush()).unwrap();
    let files = [&path, &copy].into_iter().flat_map(|dir| dir.read_dir().unwrap());
    for path in files.map(|file| file.unwrap().path()).chain([copy.clone()]) {
        let found = path.metadata().unwrap();
        assert_eq!((found.uid(), found.gid()), (1234, 5678), "{path:?}");
    }
}

#[test]
#[ignore = "a program for .ci/real-disks: CHASTKA_DIR and CHASTKA_OTHER_DIR mount one directory"]
fn second_mount() {
    let other = PathBuf::from(env::var_os("CHASTKA_OTHER_DIR").expect("CHASTKA_OTHER_DIR is set"));
    let db = Database::open(given_directory()).unwrap();
    db.keyspace("rows").unwrap().insert("key", "value").unwrap();
    assert!(fs::File::open(&other).unwrap().try_lock().is_ok(), "the mounts share directory locks");
    assert!(matches!(Database::open(&other), Err(Error::Locked { .. })));
    db.close().unwrap();
    assert!(Database::open(&other).unwrap().keyspace("rows").unwrap().contains_key("key").unwrap());
}

fn fill_up(durability: Durability, value_bytes: usize, memtable_bytes: usize) {
    let (directory, ballast) = (given_directory().join("db"), given_directory().join("ballast"));
    let mut noise = vec![0; (8 << 20) + 2 * memtable_bytes.max(8 << 20)];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    fs::write(&ballast, &noise).unwrap();
    fs::File::open(&ballast).unwrap().sync_all().unwrap();
    let value = |number: u32| &noise[number as usize * value_bytes % (8 << 20)..][..value_bytes];
    let settings = builder(&directory).durability(durability).memtable_size(memtable_bytes);
    let open = || settings.clone().table_size(1 << 20).open().unwrap();
    let check = |db: &Database, count: u32| {
        let rows = db.keyspace("rows").unwrap();
        for number in 0..count {
            assert!(rows.get(number.to_be_bytes()).unwrap().as_deref() == Some(value(number)));
        }
    };

    let db = open();
    let rows = db.keyspace("rows").unwrap();
    let insert = |number: u32| rows.insert(number.to_be_bytes(), value(number));
    let failure = (0..(1 << 30) / value_bytes as u32)
        .find_map(|number| Some((number, insert(number).err()?)));
    let (count, error) = failure.expect("a gigabyte fitted, so this is no small file system");
    let is_full =
        matches!(&error, Error::Io { source, .. } if source.kind() == ErrorKind::StorageFull);
    assert!(is_full, "{error}");
    check(&db, count);
    drop((rows, db));

    fs::remove_file(&ballast).unwrap();
    release_freed_space();
    let db = open();
    check(&db, count);
    db.keyspace("rows").unwrap().insert("with room", "again").unwrap();
    db.verify().unwrap();
    println!("{durability:?}: {count} rows, then: {error}");
    drop(db);
    fs::remove_dir_all(&directory).unwrap();
    release_freed_space();
}
