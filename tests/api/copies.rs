//! Checkpoints, bulk loads and read-only views.

use chastka::Error;
use chastka::prelude::*;
use chastka::sim::{Disk, Fault, OperationKind};

use crate::support::*;

#[test]
fn a_checkpoint_shares_tables_by_hard_links_and_then_goes_its_own_way() {
    let dir = tempfile::tempdir().unwrap();
    let (db, rows) =
        open(Database::builder(dir.path().join("db")).durability(Durability::Buffered));
    let mut expected = fill(&rows, 0..100, 0, 100);
    db.flush().unwrap();
    expected.extend(fill(&rows, 50..150, 1, 100));
    db.checkpoint(dir.path().join("copy")).unwrap();
    let table = db.tables().unwrap().remove(0).file;
    let link = dir.path().join("copy").join(table.file_name().unwrap());
    assert!(same_file::is_same_file(table, link).unwrap());
    assert!(matches!(db.checkpoint(dir.path().join("copy")), Err(Error::InvalidInput { .. })));
    rows.remove_range(..).unwrap();
    db.compact().unwrap();
    let (copy, rows) = open(Database::builder(dir.path().join("copy")));
    assert_reads(&copy.snapshot(), &rows, &expected, []);
}

#[test]
fn a_checkpoint_copies_where_it_cannot_link() {
    let disk = Disk::new(1);
    let (db, rows) = open(tiny(&disk));
    let expected = fill(&rows, shuffled(500), 0, 100);
    disk.intercept(|_, operation| (operation.kind == OperationKind::Link).then_some(Fault::Fail));
    db.checkpoint("/copy").unwrap();
    disk.lose_power();
    let (copy, rows) = open(Database::builder("/copy").simulated(&disk));
    assert_reads(&copy.snapshot(), &rows, &expected, []);
}

#[test]
fn a_bulk_load_is_one_commit_that_bypasses_the_log() {
    let (db, rows) = open(tiny(&Disk::new(1)));
    let other = db.keyspace("other").unwrap();
    let mut load = db.bulk_load();
    let loaded: Rows = (50..1000).map(|number| (key(number), noise(number, 100))).collect();
    load.insert(&other, "key", "value").unwrap();
    loaded.iter().for_each(|(key, value)| load.insert(&rows, key, value).unwrap());
    let mut expected = fill(&rows, 0..100, 1, 10);
    let (before, logged) = (db.snapshot(), db.stats().written.log_bytes);
    load.commit().unwrap();
    assert_eq!(db.stats().written.log_bytes, logged);
    db.compact().unwrap();
    assert_reads(&before, &rows, &expected, loaded.keys().cloned());
    expected.extend(loaded);
    assert_reads(&db.snapshot(), &rows, &expected, []);
    assert!(other.contains_key("key").unwrap() && !before.contains_key(&other, "key").unwrap());
}

#[test]
fn a_bulk_load_that_is_unsorted_or_dropped_leaves_nothing_behind() {
    let disk = Disk::new(1);
    let (db, rows) = open(tiny(&disk));
    let before = files(&disk);
    for stray in [Some(3), Some(499), None] {
        let mut load = db.bulk_load();
        (0..500).for_each(|number| load.insert(&rows, key(number), noise(number, 100)).unwrap());
        assert!(files(&disk).len() > before.len());
        match stray.map(|number| load.insert(&rows, key(number), "")) {
            Some(refusal) => assert!(refusal.is_err() && load.commit().is_err()),
            None => drop(load),
        }
        assert_eq!(files(&disk), before);
    }
    assert!(rows.first().unwrap().is_none());
}

#[test]
fn a_read_only_database_never_asks_to_change_the_disk() {
    let disk = Disk::new(1);
    let (_db, rows) = open(tiny(&disk));
    let expected = fill(&rows, shuffled(500), 0, 100);
    disk.kill_process();
    disk.intercept(|_, operation| {
        assert!(!operation.kind.changes_disk() && operation.kind != OperationKind::LockDir);
        None
    });
    let (db, rows) = open(threaded(&disk).read_only(true));
    assert_reads(&db.snapshot(), &rows, &expected, []);
    for write in [rows.insert("a", ""), db.flush(), db.compact(), db.delete_keyspace("rows")] {
        assert!(matches!(write, Err(Error::ReadOnly)));
    }
    assert!(matches!(db.keyspace("new"), Err(Error::NoSuchKeyspace { .. })));
    db.verify().unwrap();
    db.close().unwrap();
    let elsewhere = Database::builder("/mistyped").simulated(&disk).read_only(true).open();
    assert!(matches!(elsewhere, Err(Error::NotFound { .. })));
}

#[test]
fn a_bulk_load_during_a_read_only_open_does_not_look_like_a_hole_in_the_log() {
    let disk = Disk::new(1);
    let (db, rows) = open(tiny(&disk));
    db.flush().unwrap();
    let writer = std::sync::Mutex::new(Some((db, rows.clone())));
    disk.intercept(move |_, operation| {
        // By now the reader has read the manifest.
        let opens_log = operation.path.extension().is_some_and(|extension| extension == "qlog");
        let (db, rows) = writer.lock().unwrap().take_if(|_| opens_log)?;
        let mut load = db.bulk_load();
        load.insert(&rows, key(0), "loaded").unwrap();
        load.commit().unwrap();
        fill(&rows, 1..3, 0, 10);
        None
    });
    let (_reader, seen) = open(tiny(&disk).read_only(true));
    assert_eq!(collect(seen.iter()).len(), 3);
}

#[test]
fn a_bulk_load_is_whole_and_durable_at_any_size() {
    for count in [1, 10, 200, 1000] {
        let disk = Disk::new(count as u64);
        let builder =
            Database::builder("/db").durability(Durability::Buffered).memtable_size(1 << 20);
        let (db, rows) = open(builder.clone().simulated(&disk));
        let later = db.keyspace("later").unwrap();
        rows.insert("earlier", "write").unwrap();
        let mut load = db.bulk_load();
        // The second keyspace sorts below the first.
        for keyspace in [&later, &rows] {
            (0..count)
                .for_each(|number| load.insert(keyspace, key(number), noise(number, 120)).unwrap());
        }
        load.commit().unwrap();

        let (db, rows) = open(builder.simulated(&disk.copy_after_power_loss(1)));
        assert_eq!(
            (rows.iter().count(), db.keyspace("later").unwrap().iter().count()),
            (count + 1, count)
        );
        (0..count).for_each(|number| {
            assert_eq!(rows.get(key(number)).unwrap().unwrap(), noise(number, 120))
        });
        db.verify().unwrap();

        let mut unsorted = db.bulk_load();
        (0..count)
            .for_each(|number| unsorted.insert(&rows, key(number), noise(number, 120)).unwrap());
        assert!(unsorted.insert(&rows, key(count - 1), "").is_err());
    }
}

#[test]
fn an_empty_load_makes_earlier_writes_durable_too() {
    let disk = Disk::new(1);
    let builder = Database::builder(DIR).durability(Durability::Buffered);
    let (db, rows) = open(builder.clone().simulated(&disk));
    let expected = fill(&rows, 0..50, 0, 500);
    db.bulk_load().commit().unwrap();
    for seed in 0..10 {
        let (_db, rows) = open(builder.clone().simulated(&disk.copy_after_power_loss(seed)));
        assert!(collect(rows.iter()) == expected);
    }
}
