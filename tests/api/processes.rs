//! What takes a second process: the lock, a reader beside a writer, and a limit on descriptors.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Mutex;
use std::thread;

use chastka::prelude::*;
use chastka::{Builder, Error};

use crate::support::*;
use crate::twin::{Twin, child_dir};

#[test]
fn a_second_writer_is_refused_by_name_until_the_owner_dies() {
    let assert_refused = |dir: &Path| {
        let error = Database::open(dir).unwrap_err();
        assert!(matches!(&error, Error::Locked { path } if path == dir), "{error}");
    };
    if let Some(dir) = child_dir() {
        let _db = Database::open(&dir).unwrap();
        assert_refused(&dir);
        println!("ready");
        return thread::sleep(std::time::Duration::from_secs(120));
    }
    let dir = tempfile::tempdir().unwrap();
    let mut owner = Twin::start(dir.path());
    owner.wait_for_word("ready");
    assert_refused(dir.path());
    drop(owner);
    Database::open(&dir).unwrap();
}

#[test]
fn a_reader_beside_a_live_writer_sees_one_moment() {
    const SLOTS: u64 = 200;
    if let Some(dir) = child_dir() {
        let builder = Database::builder(dir).durability(Durability::Buffered);
        let (db, rows) = open(builder.memtable_size(16 << 10));
        for commit in 0..10_000_000_u64 {
            let mut batch = db.batch();
            batch.insert(&rows, key((commit % SLOTS) as usize), commit.to_be_bytes());
            batch.insert(&rows, "last", commit.to_be_bytes());
            batch.commit().unwrap();
            if commit == SLOTS {
                println!("ready");
            }
        }
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    let mut writer = Twin::start(dir.path());
    writer.wait_for_word("ready");
    let view = || open(Database::builder(&dir).read_only(true).memory_budget(1 << 20)).1;
    // One moment holds the latest commit of each slot, and so the last 200 commits.
    let last_commit = |rows: &Keyspace| {
        let last = number(&rows.get("last").unwrap().unwrap());
        let mut commits: Vec<_> = rows.prefix("key").map(|row| number(&row.unwrap().1)).collect();
        commits.sort();
        assert!(commits.into_iter().eq(last + 1 - SLOTS..=last));
        last
    };
    let early = view();
    let (first, mut latest) = (last_commit(&early), 0);
    eventually(|| {
        let earlier = std::mem::replace(&mut latest, last_commit(&view()));
        assert!(earlier <= latest);
        latest > first + 20_000
    });
    assert_eq!(last_commit(&early), first);
}

/// The writers print nothing and sync seldom, so nearly all of their commits go through a map.
#[test]
fn mapped_appends_are_seen_by_readers_and_copies_and_outlive_a_kill() {
    const WRITERS: usize = 3;
    let row_key = |writer: usize, commit: u64| format!("{writer}/{commit:09}");
    let value =
        |commit: u64| noise(commit as usize, [3000, 700, 9, 100][(commit as usize % 31).min(3)]);
    if let Some(dir) = child_dir() {
        let (db, rows) = open(Database::builder(dir.join("db")).durability(Durability::Buffered));
        // However long the copy takes, the log is still short and growing at the kill.
        let gate = Mutex::new(());
        let copying = gate.lock();
        let write = |writer: usize| {
            let mut counts = File::options().write(true).open(dir.join("counts")).unwrap();
            for commit in 0..1_000_000 {
                if commit == 2000 {
                    drop(gate.lock());
                }
                rows.insert(row_key(writer, commit), value(commit)).unwrap();
                counts.seek(SeekFrom::Start(8 * writer as u64)).unwrap();
                counts.write_all(&(commit + 1).to_be_bytes()).unwrap();
            }
        };
        return thread::scope(|scope| {
            for writer in 0..WRITERS {
                scope.spawn(move || write(writer));
            }
            eventually(|| rows.contains_key(row_key(0, 300)).unwrap());
            db.sync().and_then(|()| db.verify()).unwrap();
            db.checkpoint(dir.join("copy")).unwrap();
            drop(copying);
            eventually(|| rows.contains_key(row_key(0, 3000)).unwrap());
            println!("ready");
        });
    }
    let assert_holds = |builder: Builder, counts: [u64; WRITERS]| {
        let (_db, rows) = open(builder);
        for (writer, count) in counts.into_iter().enumerate() {
            let mut found = 0;
            for row in rows.prefix(format!("{writer}/")) {
                let (key, stored) = row.unwrap();
                assert!(*key == *row_key(writer, found).as_bytes() && *stored == *value(found));
                found += 1;
            }
            assert!(found >= count, "writer {writer} has {found} of {count}");
        }
    };
    let dir = tempfile::tempdir().unwrap();
    let builder = |name| Database::builder(dir.path().join(name));
    fs::write(dir.path().join("counts"), [0; 8 * WRITERS]).unwrap();
    let counts = || {
        let bytes = fs::read(dir.path().join("counts")).unwrap();
        std::array::from_fn(|writer| number(&bytes[8 * writer..][..8]))
    };
    let mut writer = Twin::start(dir.path());
    writer.wait_for_word("ready");
    let beside = open(builder("db").read_only(true));
    drop(writer);
    assert!(beside.1.contains_key(row_key(0, 3000)).unwrap());
    assert_holds(builder("copy"), [300, 0, 0]);
    builder("db").repair(dir.path().join("repaired")).unwrap();
    assert_holds(builder("repaired"), counts());
    assert_holds(builder("db"), counts());
}

fn fit_256_descriptors(tables_per_keyspace: usize) {
    let Some(dir) = child_dir() else {
        let dir = tempfile::tempdir().unwrap();
        return Twin::start(dir.path()).wait_for_word("done");
    };
    let builder = Database::builder(dir).durability(Durability::Buffered).table_size(TINY_BYTES);
    let keyspaces =
        |db: &Database| Vec::from_iter((0..1000).map(|n| db.keyspace(&n.to_string()).unwrap()));
    let db = builder.clone().open().unwrap();
    let mut load = db.bulk_load();
    for keyspace in keyspaces(&db) {
        (0..tables_per_keyspace)
            .for_each(|n| load.insert(&keyspace, key(n), noise(n, TINY_BYTES)).unwrap());
    }
    load.commit().unwrap();
    db.close().unwrap();

    let db = builder.open().unwrap();
    assert!(db.tables().unwrap().len() >= 1000 * tables_per_keyspace);
    keyspaces(&db).iter().step_by(50).for_each(|rows| rows.insert(key(0), "new").unwrap());
    db.compact().unwrap();
    let open_scans: Vec<_> = keyspaces(&db).iter().map(Keyspace::iter).collect();
    assert!(open_scans.into_iter().all(|scan| collect(scan).len() == tables_per_keyspace));
    db.verify().unwrap();
    println!("done");
}

#[test]
fn a_thousand_keyspaces_and_tables_fit_256_descriptors() {
    fit_256_descriptors(1);
}

#[test]
#[ignore = "syncs five thousand files"]
fn a_thousand_keyspaces_and_five_thousand_tables_fit_256_descriptors() {
    fit_256_descriptors(5);
}
