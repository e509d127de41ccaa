//! Reads that other stores have got wrong, and the reads that come in bulk.

use chastka::prelude::*;
use chastka::sim::Disk;

use crate::support::*;

#[test]
fn every_snapshot_reads_its_version_of_a_key_whose_versions_outgrow_a_table() {
    let (db, rows) = open(tiny(&Disk::new(1)));
    let mut state = fill(&rows, 0..60, 0, 100);
    let mut views = Vec::new();
    for version in 1..40 {
        state.extend(fill(&rows, [30], version, 1000));
        views.push((db.snapshot(), state.clone()));
    }
    db.compact().unwrap();
    assert!(db.stats().pinned.old_version_bytes > 8 * TINY_BYTES as u64);
    while let Some((snapshot, expected)) = views.pop() {
        assert_reads(&snapshot, &rows, &expected, []);
        db.compact().unwrap();
    }
}

#[test]
fn a_snapshot_reads_what_was_deleted_and_fully_compacted_under_it() {
    let (db, rows) = open(tiny(&Disk::new(1)));
    let before = fill(&rows, 0..300, 0, 100);
    let snapshot = db.snapshot();
    (0..100).for_each(|number| rows.remove(key(number)).unwrap());
    rows.remove_range(key(100)..key(200)).unwrap();
    db.compact().unwrap();
    assert_reads(&db.snapshot(), &rows, &before.clone().split_off(&key(200)), (0..200).map(key));
    db.delete_keyspace("rows").unwrap();
    db.compact().unwrap();
    assert_reads(&snapshot, &rows, &before, []);
}

#[test]
fn a_range_delete_across_tables_leaves_only_what_was_written_again() {
    let disk = Disk::new(1);
    let (db, rows) = open(tiny(&disk));
    let mut expected = fill(&rows, shuffled(1000), 0, 100);
    db.compact().unwrap();
    assert!(db.tables().unwrap().len() > 10);
    rows.remove_range(key(100)..key(900)).unwrap();
    expected.retain(|found, _| !(key(100)..key(900)).contains(found));
    expected.extend(fill(&rows, [100, 101, 500, 899], 1, 10));
    let (replayed, replayed_rows) = open(tiny(&disk.copy_after_kill(1)));
    assert_reads(&replayed.snapshot(), &replayed_rows, &expected, (0..1000).map(key));
    for step in [Database::sync, Database::flush, Database::wait_idle, Database::compact] {
        step(&db).unwrap();
        assert_reads(&db.snapshot(), &rows, &expected, (0..1000).map(key));
    }
}

#[test]
fn expired_and_cleared_rows_stay_gone_when_the_log_is_replayed() {
    let (disk, clock) = (Disk::new(1), ManualClock::default());
    let builder = || tiny(&disk).memtable_size(64 << 10).clock(clock.source());
    let (db, rows) = open(builder());
    fill(&rows, 0..20, 0, 10);
    db.flush().unwrap();
    fill(&rows, 0..20, 1, 10);
    (0..10).for_each(|number| rows.insert_until(key(number), "brief", at_second(5)).unwrap());
    rows.remove_range(key(10)..).unwrap();
    clock.set(5);
    for _ in 0..2 {
        disk.kill_process();
        let (db, rows) = open(builder());
        assert_reads(&db.snapshot(), &rows, &Rows::new(), (0..20).map(key));
    }
}

#[test]
fn an_iterator_sees_one_moment_and_its_ends_meet() {
    let (db, rows) = open(tiny(&Disk::new(1)));
    let mut expected = fill(&rows, shuffled(301), 0, 50);
    let mut iter = rows.iter();
    rows.remove_range(..).unwrap();
    db.compact().unwrap();
    while let Some((key, value)) = expected.pop_first() {
        assert_eq!(iter.next().unwrap().unwrap(), (key.into(), value.into()));
        let last = expected.pop_last().map(|(key, value)| (key.into(), value.into()));
        assert_eq!(iter.next_back().transpose().unwrap(), last);
    }
    assert!(iter.next().is_none());
}

#[test]
fn get_many_answers_in_order_at_one_moment() {
    let (db, rows) = open(tiny(&Disk::new(1)));
    let expected = fill(&rows, (0..200).step_by(2), 0, 50);
    let wanted = || shuffled(200).into_iter().chain([4, 4]).map(key);
    // The keys are drawn while the call runs, so this rewrites the rows under it.
    let meddling = wanted().inspect(|key| {
        rows.insert(key, "later").unwrap();
        db.compact().unwrap();
    });
    let found = rows.get_many(meddling).unwrap();
    let found = found.into_iter().map(|value| value.map(Vec::from));
    assert!(found.eq(wanted().map(|key| expected.get(&key).cloned())));
}

#[test]
fn a_cursor_seeks_both_ways_within_its_range_and_moment() {
    let (_db, rows) = open(tiny(&Disk::new(1)));
    let expected = fill(&rows, (0..200).step_by(2), 0, 50);
    let mut cursor = rows.cursor(key(20)..key(100));
    rows.remove_range(..).unwrap();
    for (target, lands) in [(51, Some(52)), (0, Some(20)), (99, None), (98, Some(98)), (150, None)]
    {
        cursor.seek(key(target));
        let row = cursor.next_row().unwrap().map(|row| (row.key().to_vec(), row.value().to_vec()));
        assert_eq!(row, lands.map(|number| (key(number), expected[&key(number)].clone())));
    }
}
