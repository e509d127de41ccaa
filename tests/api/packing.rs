//! Each keyspace is compressed as it asks, and an idle database packs its rows well.

use chastka::prelude::*;
use chastka::sim::Disk;
use chastka::{Builder, Compression, Error, KeyspaceOptions};

use crate::support::*;

const ROWS: usize = 1000;
const RAW_BYTES: u64 = 200 * ROWS as u64;

fn builder(disk: &Disk) -> Builder {
    tiny(disk).memtable_size(1 << 20).table_size(1 << 20).durability(Durability::Buffered)
}

fn text(number: usize) -> String {
    format!("{:<200}", format!(r#"{{"id":{number},"kind":"customer","active":true}}"#))
}

fn write_text(rows: &Keyspace, numbers: impl IntoIterator<Item = usize>) {
    numbers.into_iter().for_each(|number| rows.insert(key(number), text(number)).unwrap());
}

fn uncompressed() -> KeyspaceOptions {
    KeyspaceOptions::new().compression(Compression::None)
}

/// How many of the keyspaces, which each hold `RAW_BYTES` of text, are stored as they are.
fn uncompressed_keyspaces(db: &Database) -> u64 {
    for name in db.keyspace_names() {
        let expected = (0..ROWS).map(|number| (key(number), text(number).into_bytes()));
        assert!(collect(db.keyspace(&name).unwrap().iter()) == Rows::from_iter(expected));
    }
    db.stats().levels.iter().map(|level| level.data_bytes).sum::<u64>() / RAW_BYTES
}

#[test]
fn a_keyspaces_compression_holds_in_every_table_that_is_written_for_it() {
    let disk = Disk::new(1);
    let (db, rows) = open(builder(&disk));
    let plain = db.create_keyspace("plain", uncompressed()).unwrap();
    write_text(&rows, 0..ROWS);
    write_text(&plain, 0..ROWS);
    let at = |path: &str| Database::builder(path).simulated(&disk);

    builder(&disk).read_only(true).open().unwrap().checkpoint("/copy").unwrap();
    assert_eq!(uncompressed_keyspaces(&at("/copy").open().unwrap()), 1, "in a checkpoint");
    disk.kill_process();
    builder(&disk).repair("/from-logs").unwrap();
    assert_eq!(uncompressed_keyspaces(&at("/from-logs").open().unwrap()), 1, "repaired from logs");
    let (db, _) = open(builder(&disk));
    assert_eq!(uncompressed_keyspaces(&db), 1, "after recovery");
    assert_eq!(db.tables().unwrap().len(), 1, "small keyspaces share a table");

    write_text(&db.create_keyspace("plain", KeyspaceOptions::new()).unwrap(), 0..ROWS);
    db.compact().unwrap();
    assert_eq!(uncompressed_keyspaces(&db), 1, "after a merge");
    db.close().unwrap();
    builder(&disk).repair("/from-tables").unwrap();
    assert_eq!(uncompressed_keyspaces(&at("/from-tables").open().unwrap()), 1, "repaired");
}

#[test]
fn compact_applies_a_change_of_compression_once_and_the_default_undoes_none() {
    let disk = Disk::new(1);
    let (db, rows) = open(builder(&disk).table_size(64 << 10).compression(Compression::None));
    write_text(&rows, 0..ROWS);
    db.close().unwrap();
    let (db, _) = open(builder(&disk).table_size(64 << 10));
    let changes = [(KeyspaceOptions::new(), 1), (uncompressed().compression(Compression::Lz4), 0)];
    for (options, expected) in changes.into_iter().chain([(uncompressed(), 1)]) {
        db.create_keyspace("rows", options).unwrap();
        db.compact().unwrap();
        assert_eq!(uncompressed_keyspaces(&db), expected);
    }
    let written = db.stats().written.compaction_bytes;
    db.compact().unwrap();
    assert!(db.stats().written.compaction_bytes - written < RAW_BYTES / 2);
}

#[test]
fn compact_applies_the_builders_choice_even_if_that_is_the_default() {
    let disk = Disk::new(1);
    for (compression, expected) in [(Compression::None, 1), (Compression::Lz4, 0)] {
        let (db, rows) = open(builder(&disk).table_size(64 << 10).compression(compression));
        if compression == Compression::None {
            write_text(&rows, 0..ROWS);
        }
        db.compact().unwrap();
        assert_eq!(uncompressed_keyspaces(&db), expected);
        db.close().unwrap();
    }
}

#[test]
fn options_end_with_their_keyspace_and_a_read_only_database_cannot_change_them() {
    let disk = Disk::new(1);
    let db = builder(&disk).open().unwrap();
    db.create_keyspace("rows", uncompressed()).unwrap();
    let reader = builder(&disk).read_only(true).open().unwrap();
    reader.create_keyspace("rows", uncompressed()).unwrap();
    let changed = reader.create_keyspace("rows", uncompressed().compression(Compression::Lz4));
    assert!(matches!(changed, Err(Error::ReadOnly)));

    db.delete_keyspace("rows").unwrap();
    write_text(&db.keyspace("rows").unwrap(), 0..ROWS);
    db.flush().unwrap();
    assert_eq!(uncompressed_keyspaces(&db), 0);
}

#[test]
fn an_idle_database_merges_overlapping_runs_only_if_their_rows_compress() {
    for compresses in [true, false] {
        let (db, rows) = open(builder(&Disk::new(1)).table_size(256 << 10));
        for run in 0..4 {
            let numbers = (run..4000).step_by(4);
            if compresses {
                write_text(&rows, numbers)
            } else {
                drop(fill(&rows, numbers, 0, 50))
            }
            db.flush().unwrap();
        }
        let runs = || db.stats().levels.iter().map(|level| level.runs).sum::<u64>();
        assert_eq!(runs(), 4);
        db.wait_idle().unwrap();
        assert_eq!(runs(), if compresses { 1 } else { 4 });

        let merges = db.stats().compactions;
        write_text(&rows, (0..4000).step_by(100));
        db.flush().and_then(|()| db.wait_idle()).unwrap();
        assert_eq!(db.stats().compactions, merges, "a few more rows are not worth a rewrite");
    }
}

#[test]
fn stats_say_where_the_bytes_go() {
    let (db, rows) = open(builder(&Disk::new(1)));
    db.flush().unwrap();
    let before = db.stats().levels[0].clone();
    write_text(&rows, 0..ROWS);
    db.flush().unwrap();
    let level = &db.stats().levels[0];
    // A stored key begins with its keyspace's id.
    assert_eq!(level.raw_key_bytes - before.raw_key_bytes, (ROWS * (1 + key(0).len())) as u64);
    assert_eq!(level.raw_value_bytes - before.raw_value_bytes, RAW_BYTES);
    assert!(level.data_bytes < RAW_BYTES / 4 && level.filter_bytes > 2 * ROWS as u64);
    assert!(level.data_bytes + level.filter_bytes < level.size_bytes);

    let cached = db.stats().cache_bytes;
    rows.get(key(1)).unwrap();
    assert!(db.stats().cache_bytes > cached);
}
