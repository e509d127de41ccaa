//! Keys, values, batches and directories at their limits.

use std::ops::Bound::Excluded;

use chastka::prelude::*;
use chastka::sim::{Disk, Fault};
use chastka::{Error, MAX_KEY_BYTES, MAX_VALUE_BYTES, PrefixRange};

use crate::support::*;

/// Runs `check` on the live database, after a kill, after a compaction, and after a reopen.
fn in_every_state(disk: &Disk, db: Database, check: impl Fn(&Database, &Keyspace)) {
    let check = |db: &Database| check(db, &db.keyspace("rows").unwrap());
    check(&db);
    check(&tiny(&disk.copy_after_kill(1)).open().unwrap());
    db.compact().unwrap();
    check(&db);
    db.verify().unwrap();
    db.close().unwrap();
    check(&tiny(disk).open().unwrap());
}

#[test]
fn the_empty_key_is_a_key_like_any_other() {
    type Write = fn(&Keyspace) -> chastka::Result<()>;
    let cases: [(Write, &[&str]); 5] = [
        (|rows| rows.insert("", ""), &["", "a"]),
        (|rows| rows.remove(""), &["a"]),
        (|rows| rows.remove_range("".."a"), &["a"]),
        (|rows| rows.remove_range(..=""), &["a"]),
        (|rows| rows.remove_range(..""), &["", "a"]),
    ];
    for (write, left) in cases {
        let disk = Disk::new(1);
        let (db, rows) = open(tiny(&disk));
        ["", "a"].iter().for_each(|key| rows.insert(key, "").unwrap());
        db.flush().unwrap();
        write(&rows).unwrap();
        let expected = left.iter().map(|key| (key.as_bytes().to_vec(), Vec::new())).collect();
        in_every_state(&disk, db, |db, rows| {
            assert_reads(&db.snapshot(), rows, &expected, [Vec::new()]);
            assert_eq!(collect(rows.range(""..)), expected);
        });
    }
}

#[test]
fn a_prefix_of_0xff_bytes_gives_all_its_rows_in_reverse() {
    let disk = Disk::new(1);
    let (db, rows) = open(tiny(&disk));
    db.keyspace("next").unwrap().insert("", "not ours").unwrap();
    let longer = |key: &Vec<u8>| [0, 0xfe, 0xff].map(|byte| [&key[..], &[byte]].concat());
    let by_len = std::iter::successors(Some(vec![vec![]]), |keys: &Vec<Vec<u8>>| {
        Some(keys.iter().flat_map(longer).collect())
    });
    let mut keys: Vec<_> = by_len.take(4).flatten().chain([vec![0xff; 40]]).collect();
    keys.sort();
    keys.iter().for_each(|key| rows.insert(key, "").unwrap());
    in_every_state(&disk, db, |_, rows| {
        for prefix in &keys {
            let found = rows.prefix(prefix).rev().map(|row| row.unwrap().0);
            assert!(
                found.eq(keys.iter().rev().filter(|key| key.starts_with(prefix))),
                "{prefix:?}"
            );
            assert_eq!(collect(rows.range(PrefixRange::new(prefix))), collect(rows.prefix(prefix)));
        }
    });
}

#[test]
fn empty_and_reversed_ranges_are_empty() {
    let (_db, rows) = open(tiny(&Disk::new(1)));
    ["a", "b", "c"].iter().for_each(|key| rows.insert(key, "").unwrap());
    let empty =
        || [rows.range("c".."a"), rows.range("b".."b"), rows.range((Excluded("b"), Excluded("b")))];
    assert_eq!(empty().into_iter().flatten().count(), 0);
    assert_eq!(empty().into_iter().flat_map(Iter::rev).count(), 0);
    let mut cursor = rows.cursor("c".."a");
    cursor.seek("b");
    assert!(cursor.next_row().unwrap().is_none());
    rows.remove_range("c".."a").unwrap();
    assert_eq!(rows.iter().count(), 3);
}

#[test]
fn keys_and_values_around_each_length_boundary_come_back_exactly() {
    let around = |powers: &[u32]| -> Vec<usize> {
        powers.iter().flat_map(|&power| (1_usize << power) - 2..=(1 << power) + 1).collect()
    };
    let disk = Disk::new(1);
    let (db, rows) = open(tiny(&disk).memtable_size(1 << 20));
    let mut expected = Rows::new();
    for len in around(&[1, 3, 4, 7, 8, 14]).into_iter().chain([MAX_KEY_BYTES - 1, MAX_KEY_BYTES]) {
        expected.insert(vec![b'k'; len], noise(len, 10));
    }
    for len in around(&[1, 5, 7, 8, 12, 13, 14, 16, 21]) {
        expected.insert(key(2 * len), noise(len, len));
        expected.insert(key(2 * len + 1), vec![7; len]);
    }
    expected.iter().for_each(|(key, value)| rows.insert(key, value).unwrap());
    in_every_state(&disk, db, |db, rows| assert_reads(&db.snapshot(), rows, &expected, []));
}

#[test]
fn what_is_past_a_limit_is_refused_before_anything_is_logged() {
    let (db, rows) = open(tiny(&Disk::new(1)));
    // Zeroed memory that nobody reads is never really allocated.
    let (long_key, long_value) = (vec![0; MAX_KEY_BYTES + 1], vec![0; MAX_VALUE_BYTES + 1]);
    let logged = db.stats().written.log_bytes;
    let mut batch = db.batch();
    batch.insert(&rows, "fine", "");
    batch.insert(&rows, &long_key, "");
    let refusals = [
        rows.insert(&long_key, ""),
        rows.insert("key", &long_value),
        rows.remove(&long_key),
        rows.get(&long_key).map(drop),
        batch.commit(),
        db.bulk_load().insert(&rows, "key", &long_value),
        db.keyspace(&"é".repeat(128)).map(drop),
    ];
    for refusal in refusals {
        assert!(
            matches!(&refusal, Err(Error::InvalidInput { reason }) if reason.contains("limit"))
        );
    }
    assert_eq!(db.stats().written.log_bytes, logged);
    rows.insert("key", "value").unwrap();
    assert_eq!(collect(rows.iter()).len(), 1);
    for name in [String::new(), "x".repeat(255), "../\0".to_owned()] {
        assert_eq!(db.keyspace(&name).unwrap().name(), name);
    }
}

#[test]
#[ignore = "needs about 4 GiB of memory"]
fn the_largest_value_comes_back_exactly() {
    let dir = tempfile::tempdir().unwrap();
    let value = noise(1, MAX_VALUE_BYTES);
    let (db, rows) = open(Database::builder(&dir));
    rows.insert("largest", &value).unwrap();
    assert!(rows.get("largest").unwrap().unwrap() == value);
    db.close().unwrap();
    let (db, rows) = open(Database::builder(&dir));
    fill(&rows, [1], 0, 10);
    rows.insert("more", "").unwrap();
    db.compact().unwrap();
    assert!(rows.get("largest").unwrap().unwrap() == value);
}

#[test]
fn a_batch_of_ten_memtables_is_all_or_nothing_wherever_the_process_dies() {
    let mut outcomes = Vec::new();
    while outcomes.len() < 2 || outcomes.last() != Some(&(400, false)) {
        let disk = Disk::new(1);
        let (db, rows) = open(tiny(&disk));
        let mut batch = db.batch();
        (0..400).for_each(|number| batch.insert(&rows, key(number), noise(number, 100)));
        let step = disk.steps() + outcomes.len() as u64;
        disk.fail_at(step, Fault::Kill);
        let is_acknowledged = batch.commit().is_ok();
        let was_killed = db.flush().is_err() || disk.steps() > step;
        disk.heal();
        disk.kill_process();
        let count = open(tiny(&disk)).1.iter().map(Result::unwrap).count();
        assert!(count == 400 || (count == 0 && !is_acknowledged), "{count} rows");
        outcomes.push((count, was_killed));
    }
    assert!(outcomes.contains(&(0, true)) && outcomes.contains(&(400, true)));
}

#[test]
fn a_killed_database_reopens_with_smaller_settings_and_takes_writes() {
    let disk = Disk::new(1);
    let (_db, rows) = open(tiny(&disk).memtable_size(1 << 20).table_size(1 << 20));
    let mut expected = fill(&rows, shuffled(6000), 0, 100);
    disk.kill_process();
    watchdog(move || {
        let (db, rows) = open(threaded(&disk).memory_budget(4 * TINY_BYTES));
        expected.extend(fill(&rows, shuffled(1000), 1, 100));
        db.wait_idle().unwrap();
        assert_reads(&db.snapshot(), &rows, &expected, []);
    });
}

#[test]
fn files_of_other_programs_are_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    let names = ["LOCK", "000001.sst", "000002.log", "1.qtable", "000001.qtable.bak", ".qlog"];
    names.iter().for_each(|name| std::fs::write(dir.path().join(name), name).unwrap());
    std::fs::create_dir(dir.path().join("nested")).unwrap();
    for version in 0..2 {
        let (db, rows) = open(Database::builder(&dir));
        assert_eq!(rows.iter().count(), 3 * version);
        fill(&rows, 0..3, version, 10);
        db.compact().unwrap();
    }
    assert!(
        names.iter().all(|name| std::fs::read(dir.path().join(name)).unwrap() == name.as_bytes())
    );
    assert!(dir.path().join("nested").is_dir());
}

#[test]
fn a_write_to_a_deleted_keyspace_fails_alone() {
    let (db, rows) = open(tiny(&Disk::new(1)));
    let doomed = db.keyspace("doomed").unwrap();
    let mut batch = db.batch();
    batch.insert(&rows, "half", "");
    batch.insert(&doomed, "half", "");
    db.delete_keyspace("doomed").unwrap();
    let reborn = db.keyspace("doomed").unwrap();
    for outcome in [batch.commit(), doomed.insert("late", "")] {
        assert!(matches!(outcome, Err(Error::NoSuchKeyspace { name }) if name == "doomed"));
    }
    rows.insert("whole", "").unwrap();
    assert_eq!((rows.iter().count(), reborn.iter().count()), (1, 0));
}

#[test]
fn a_keyspace_of_another_database_is_refused() {
    let ((db, _), (_, foreign)) = (open(tiny(&Disk::new(1))), open(tiny(&Disk::new(1))));
    let mut batch = db.batch();
    batch.insert(&foreign, "key", "");
    let snapshot = db.snapshot();
    let reads = [snapshot.get(&foreign, "key").map(drop), snapshot.first(&foreign).map(drop)];
    for outcome in reads.into_iter().chain([batch.commit()]) {
        assert!(matches!(outcome, Err(Error::InvalidInput { .. })));
    }
}

#[test]
fn a_cursor_on_another_databases_keyspace_fails_after_every_seek() {
    let (db, rows) = open(tiny(&Disk::new(1)));
    let (_other, foreign) = open(tiny(&Disk::new(2)));
    rows.insert("key", "not the foreign keyspace's").unwrap();
    let mut cursor = db.snapshot().cursor(&foreign, ..);
    for _ in 0..3 {
        assert!(matches!(cursor.next_row(), Err(chastka::Error::InvalidInput { .. })));
        assert!(cursor.next_row().unwrap().is_none());
        cursor.seek("");
    }
}
