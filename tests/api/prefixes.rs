//! Keyspaces with a prefix. `verify` builds each filter of prefixes afresh and compares the bytes.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Included};
use std::time::Duration;

use chastka::prelude::*;
use chastka::sim::Disk;
use chastka::{Builder, Error, MAX_KEY_BYTES, PrefixRange};

use crate::support::{DIR, Rows, destroy, noise, shuffled, tiny};

const OWNER: Prefix = Prefix::Until(b'/');

fn with(prefix: Prefix) -> KeyspaceOptions {
    KeyspaceOptions::new().prefix(prefix)
}

fn open(builder: Builder, prefix: Prefix) -> (Database, Keyspace) {
    let db = builder.durability(Durability::Buffered).open().unwrap();
    (db.clone(), db.create_keyspace("rows", with(prefix)).unwrap())
}

fn roomy(disk: &Disk) -> Builder {
    Database::builder(DIR).simulated(disk)
}

fn owner(number: usize) -> Vec<u8> {
    format!("{number:05}/").into_bytes()
}

fn row(number: usize, item: usize) -> Vec<u8> {
    format!("{number:05}/{item:05}").into_bytes()
}

fn write(rows: &Keyspace, keys: impl IntoIterator<Item = Vec<u8>>, value_bytes: usize) -> Rows {
    let pairs = keys.into_iter().enumerate().map(|(seed, key)| (key, noise(seed, value_bytes)));
    pairs.inspect(|(key, value)| rows.insert(key, value).unwrap()).collect()
}

/// Scans each of `prefixes` from both ends, and from its middle.
#[track_caller]
fn assert_scans(
    view: &impl Readable,
    rows: &Keyspace,
    all: &Rows,
    prefixes: impl IntoIterator<Item = Vec<u8>>,
) {
    let pair =
        |row: chastka::Result<(Slice, Slice)>| row.map(|(k, v)| (k.into(), v.into())).unwrap();
    for prefix in prefixes {
        let within = all.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(&prefix));
        let expected: Vec<(Vec<u8>, Vec<u8>)> =
            within.map(|(k, v)| (k.clone(), v.clone())).collect();
        let name = prefix.escape_ascii();
        assert!(view.prefix(rows, &prefix).map(pair).eq(expected.clone()), "{name} differs");
        let backward = view.prefix(rows, &prefix).rev().map(pair);
        assert!(backward.eq(expected.iter().rev().cloned()), "{name} differs in reverse");
        let Some((middle, _)) = expected.get(expected.len() / 2) else { continue };
        let (before, after) = expected.split_at(expected.len() / 2);
        let bounds = (Included(&prefix), Excluded(middle));
        assert!(view.range(rows, bounds).map(pair).eq(before.to_vec()), "{name} begins wrongly");
        let mut cursor = view.cursor(rows, PrefixRange::new(&prefix));
        for (target, first) in [(middle, &after[0].0), (&prefix, &expected[0].0)] {
            cursor.seek(target);
            assert_eq!(cursor.next_row().unwrap().unwrap().key(), first);
        }
    }
}

fn stored_prefixes(db: &Database) -> u64 {
    db.stats().levels.iter().map(|level| level.prefixes).sum()
}

#[test]
fn a_prefix_is_fixed_at_creation_and_outlives_a_reopen() {
    let disk = Disk::new(1);
    let (db, _) = open(roomy(&disk), OWNER);
    db.keyspace("plain").unwrap();
    db.close().unwrap();
    let refusal = |db: &Database, name, prefix| match db.create_keyspace(name, with(prefix)) {
        Err(error @ Error::InvalidInput { .. }) => error.to_string(),
        other => panic!("{prefix:?} gave {other:?}"),
    };
    for read_only in [true, false] {
        let db = roomy(&disk).read_only(read_only).open().unwrap();
        assert!(refusal(&db, "rows", Prefix::Bytes(6)).contains("Until(47)"));
        assert!(refusal(&db, "plain", OWNER).contains("no prefix"));
        for len in [0, MAX_KEY_BYTES + 1, usize::MAX] {
            assert!(refusal(&db, "new", Prefix::Bytes(len)).contains("from 1 to 65535"));
        }
        assert_eq!(db.keyspace_names(), ["plain", "rows"]);
        db.create_keyspace("rows", with(OWNER)).unwrap();
    }
    let db = roomy(&disk).open().unwrap();
    let raw = KeyspaceOptions::new().compression(chastka::Compression::None);
    write(&db.create_keyspace("rows", raw).unwrap(), [row(1, 1), row(1, 2), row(2, 1)], 1);
    db.flush().unwrap();
    assert_eq!(stored_prefixes(&db), 2);
    db.delete_keyspace("rows").unwrap();
    db.create_keyspace("rows", with(Prefix::Bytes(MAX_KEY_BYTES))).unwrap();
}

#[test]
fn keys_and_scans_shorter_or_longer_than_the_rule_give_the_same_rows() {
    let mut keys = vec![Vec::new()];
    for number in 0..120 {
        keys.push([&keys[number / 3][..], &[[0, b'/', 0xff][number % 3]]].concat());
    }
    for rule in [Prefix::Bytes(1), Prefix::Bytes(3), OWNER, Prefix::Until(0), Prefix::Until(0xff)] {
        let (db, rows) = open(tiny(&Disk::new(1)), rule);
        let written = shuffled(keys.len()).into_iter().filter(|number| number % 5 != 3);
        let all = write(&rows, written.map(|number| keys[number].clone()), 60);
        assert_scans(&db.snapshot(), &rows, &all, keys.clone());
        db.compact().and_then(|()| db.verify()).unwrap();
        assert_scans(&db.snapshot(), &rows, &all, keys.clone());
    }
}

#[test]
fn a_scan_in_either_direction_may_start_at_the_edge_of_a_partition_or_table() {
    // Owners end with a partition, just before or after one, and span a whole one.
    let counts = [4095, 1, 1, 4094, 2, 9000, 3, 3];
    let keys =
        counts.iter().enumerate().flat_map(|(n, &count)| (0..count).map(move |i| row(2 * n, i)));
    let all: Rows = keys.map(|key| (key, Vec::new())).collect();
    for (table_bytes, least_tables) in [(1 << 20, 1), (4 << 10, 4)] {
        let (db, rows) = open(roomy(&Disk::new(1)).table_size(table_bytes), OWNER);
        let mut load = db.bulk_load();
        all.iter().for_each(|(key, value)| load.insert(&rows, key, value).unwrap());
        load.commit().and_then(|()| db.verify()).unwrap();
        assert!(db.tables().unwrap().len() > least_tables);
        assert_scans(&db.snapshot(), &rows, &all, (0..2 * counts.len()).map(owner));
        // Ranges within one table, which may have begun in the middle of the owner.
        for item in (0..9000).step_by(50) {
            let range = || rows.range(row(10, item)..row(10, item + 2)).map(|it| it.unwrap().0);
            assert!(range().eq([row(10, item), row(10, item + 1)]));
            assert!(range().rev().eq([row(10, item + 1), row(10, item)]));
        }
    }
}

#[test]
fn a_range_delete_applies_though_its_source_lacks_the_prefix() {
    let (db, rows) = open(roomy(&Disk::new(1)), OWNER);
    let mut all = write(&rows, (0..90).map(|n| row(n / 3, n % 3)), 10);
    db.flush().unwrap();
    let (before, old) = (db.snapshot(), all.clone());
    all.extend(write(&rows, [row(0, 9), row(40, 9)], 10));
    rows.remove_prefix(owner(5)).unwrap();
    rows.remove_range(row(7, 1)..row(9, 1)).unwrap();
    all.retain(|key, _| !key.starts_with(&owner(5)) && !(row(7, 1)..row(9, 1)).contains(key));
    for step in [|_: &Database| Ok(()), Database::flush, Database::compact] {
        step(&db).unwrap();
        assert_scans(&db.snapshot(), &rows, &all, (0..41).map(owner));
        assert_scans(&before, &rows, &old, (0..41).map(owner));
    }
}

#[test]
fn a_merge_gives_each_table_one_entry_for_each_of_its_prefixes() {
    let (db, rows) = open(tiny(&Disk::new(1)), OWNER);
    // Every input holds owner 7, which fills several outputs. The others lose their first keys.
    let keys =
        shuffled(600).into_iter().map(|n| if n < 300 { row(7, n) } else { row(n / 3, n % 3) });
    let mut all = write(&rows, keys, 50);
    for key in (100..200).map(|n| row(n, 0)).chain([row(7, 0), row(150, 1), row(150, 2)]) {
        rows.remove(&key).unwrap();
        all.remove(&key);
    }
    db.compact().and_then(|()| db.verify()).unwrap();
    let tables = db.tables().unwrap();
    let owners = BTreeSet::from_iter(all.keys().map(|key| &key[..6])).len() as u64;
    // Only a cut between tables repeats an owner.
    let repeats = stored_prefixes(&db) - owners;
    assert!((2..tables.len() as u64).contains(&repeats), "{repeats} in {} tables", tables.len());
    assert_scans(&db.snapshot(), &rows, &all, (0..201).map(owner));
}

#[test]
fn a_scan_asks_only_the_tables_that_have_its_prefix() {
    const TABLES: usize = 5;
    let (db, rows) = open(roomy(&Disk::new(1)), OWNER);
    for table in 0..TABLES {
        let owners = (0..40).map(|n| 1 + 2 * (n * TABLES + table)).chain([0, 999]);
        write(&rows, owners.flat_map(|n| [row(n, 0), row(n, 1)]), 10);
        db.flush().unwrap();
    }
    let asked = |scan: &dyn Fn() -> usize| {
        let (before, found, after) = (db.stats().filter, scan(), db.stats().filter);
        let probes = after.prefix_probes - before.prefix_probes;
        (found, probes, probes - (after.prefixes_rejected - before.prefixes_rejected))
    };
    let all = TABLES as u64;
    assert_eq!(asked(&|| rows.prefix(owner(20)).count()), (0, all, 0));
    assert_eq!(asked(&|| rows.prefix(owner(21)).count()), (2, all, 1));
    assert_eq!(asked(&|| rows.prefix(owner(21)).rev().count()), (2, all, 1));
    assert_eq!(asked(&|| rows.range(row(21, 1)..row(21, 5)).count()), (1, all, 1));
    assert_eq!(asked(&|| rows.prefix("0002").count()), (10, 0, 0));
}

#[test]
fn prefixes_that_share_a_fingerprint_keep_their_own_rows() {
    // A full partition of the last level has about eight such pairs, and passes 0.39% of the rest.
    let (db, rows) = open(roomy(&Disk::new(1)), OWNER);
    let mut load = db.bulk_load();
    (0..4096).for_each(|n| load.insert(&rows, row(2 * n, 0), "").unwrap());
    load.commit().unwrap();
    for (first, rows_each) in [(1, 0), (0, 1)] {
        for number in (first..8191).step_by(2) {
            let keys = || rows.prefix(owner(number)).map(|row| row.unwrap().0);
            let expected = vec![row(number, 0); rows_each];
            assert!(keys().eq(&expected) && keys().rev().eq(&expected), "owner {number}");
        }
        let filter = db.stats().filter;
        let passed = filter.prefix_probes - filter.prefixes_rejected;
        assert!(rows_each > 0 || (2..80).contains(&passed), "{passed} absent prefixes passed");
    }
}

#[test]
fn memtables_answer_for_writes_that_come_between_scans() {
    let disk = Disk::new(1);
    let (db, rows) = open(roomy(&disk), OWNER);
    let (other, plain) =
        (db.create_keyspace("other", with(Prefix::Bytes(2))), db.keyspace("plain"));
    let keyspaces = [rows, other.unwrap(), plain.unwrap()];
    for number in 0..50 {
        let before = db.snapshot();
        assert_eq!(keyspaces[0].prefix(owner(number)).count(), 0);
        keyspaces.iter().for_each(|keyspace| drop(write(keyspace, [row(number, 0)], 1)));
        for keyspace in &keyspaces {
            assert_eq!(keyspace.prefix(owner(number)).count(), 1);
            assert_eq!(before.prefix(keyspace, owner(number)).count(), 0);
        }
    }
    // One reads the log into a memtable, and the other writes it as tables.
    for read_only in [true, false] {
        let db = roomy(&disk.copy_after_kill(1)).read_only(read_only).open().unwrap();
        let rows = db.keyspace("rows").unwrap();
        assert!((0..60).all(|n| rows.prefix(owner(n)).count() == usize::from(n < 50)));
        assert_eq!(stored_prefixes(&db), if read_only { 0 } else { 51 });
    }
}

#[test]
fn a_snapshot_reads_a_deleted_keyspace_by_prefix() {
    let (db, rows) = open(tiny(&Disk::new(1)), OWNER);
    let all = write(&rows, shuffled(200).into_iter().map(|n| row(n / 2, n % 2)), 20);
    let before = db.snapshot();
    db.delete_keyspace("rows").unwrap();
    let again = db.create_keyspace("rows", with(Prefix::Bytes(3))).unwrap();
    write(&again, [row(1, 7)], 1);
    for step in [|_: &Database| Ok(()), Database::flush, Database::compact, Database::verify] {
        step(&db).unwrap();
        assert_eq!((again.prefix("000").count(), rows.prefix(owner(1)).count()), (1, 0));
        assert_scans(&before, &rows, &all, (0..101).map(owner));
    }
}

#[test]
fn a_transaction_sees_its_own_rows_and_conflicts_on_an_empty_prefix() {
    let (db, rows) = open(roomy(&Disk::new(1)), OWNER);
    let mut all = write(&rows, [row(1, 0), row(3, 0), row(3, 1), row(9, 0)], 1);
    db.flush().unwrap();
    let mut tx = db.transaction();
    tx.insert(&rows, row(2, 0), "own");
    tx.remove(&rows, row(3, 0));
    all.insert(row(2, 0), b"own".to_vec());
    all.remove(&row(3, 0));
    assert_scans(&tx, &rows, &all, (0..5).map(owner));
    tx.commit().unwrap();

    let mut tx = db.transaction();
    assert!(tx.prefix(&rows, owner(5)).next().is_none());
    tx.insert(&rows, row(5, 0), "the only one");
    rows.insert(row(5, 1), "the other").unwrap();
    assert!(matches!(tx.commit(), Err(Error::Conflict)));
}

#[test]
fn a_scan_that_no_source_passes_still_reports_a_closed_or_foreign_database() {
    let [(db, rows), (other, own)] =
        [OWNER, Prefix::Bytes(2)].map(|rule| open(roomy(&Disk::new(1)), rule));
    write(&own, [row(1, 0)], 1);
    let foreign = other.snapshot().prefix(&rows, owner(1)).next();
    assert!(matches!(foreign, Some(Err(Error::InvalidInput { .. }))));
    assert_eq!(own.prefix("00").count(), 1, "a foreign rule was applied to the memtable");
    let mut early = rows.prefix(owner(1));
    db.close().unwrap();
    assert!(matches!(early.next(), Some(Err(Error::Closed))));
    assert!(matches!(rows.prefix(owner(1)).next(), Some(Err(Error::Closed))));
}

#[test]
fn expired_rows_take_their_prefix_with_them() {
    let (db, rows) = open(roomy(&Disk::new(1)), OWNER);
    let all = write(&rows, [row(1, 1), row(3, 1)], 1);
    for key in [row(1, 0), row(2, 0)] {
        rows.insert_with_ttl(key, "gone", Duration::ZERO).unwrap();
    }
    db.compact().and_then(|()| db.verify()).unwrap();
    assert_eq!(stored_prefixes(&db), 2);
    assert_scans(&db.snapshot(), &rows, &all, (0..5).map(owner));
}

#[test]
fn a_checkpoint_and_a_repair_keep_the_filters() {
    let disk = Disk::new(1);
    let (db, rows) = open(tiny(&disk), OWNER);
    let all = write(&rows, shuffled(300).into_iter().map(|n| row(n / 3 * 2, n % 3)), 20);
    db.checkpoint("/copy").unwrap();
    db.compact().unwrap();
    let tables = db.tables().unwrap();
    db.close().unwrap();
    // With their footers gone, only a salvage can read the list of keyspaces.
    for table in tables {
        destroy(&disk, &table.file, table.data_bytes..table.size_bytes);
    }
    tiny(&disk).repair("/repaired").unwrap();
    for dir in ["/copy", "/repaired"] {
        let db = Database::builder(dir).simulated(&disk).open().unwrap();
        db.compact().and_then(|()| db.verify()).unwrap();
        assert_eq!(stored_prefixes(&db), 100, "{dir}");
        assert_scans(&db.snapshot(), &db.keyspace("rows").unwrap(), &all, (0..200).map(owner));
    }
}

#[test]
fn tables_that_were_repaired_without_the_rule_are_read_and_merged() {
    let disk = Disk::new(1);
    let (db, rows) = open(roomy(&disk), OWNER);
    db.flush().unwrap();
    let catalog = db.tables().unwrap().remove(0);
    let mut all = write(&rows, (0..100).map(|n| row(n / 2 * 2, n % 2)), 20);
    db.flush().unwrap();
    // The keyspace is now listed only in a log, which a repair comes to after the tables.
    let raw = KeyspaceOptions::new().compression(chastka::Compression::None);
    db.create_keyspace("rows", raw).unwrap();
    let disk = disk.copy_after_kill(1);
    destroy(&disk, &catalog.file, 0..catalog.size_bytes);
    roomy(&disk).repair("/repaired").unwrap();

    let (db, rows) = open(Database::builder("/repaired").simulated(&disk), OWNER);
    assert_eq!(stored_prefixes(&db), 0);
    all.extend(write(&rows, (0..30).map(|n| row(3 * n, 5)), 20));
    for step in [Database::flush, Database::compact, Database::verify] {
        step(&db).unwrap();
        assert_scans(&db.snapshot(), &rows, &all, (0..101).map(owner));
    }
}
