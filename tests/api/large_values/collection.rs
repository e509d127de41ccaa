//! Dead large values give their space back, and live ones stay.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use chastka::Error;
use chastka::sim::{Disk, OperationKind};

use super::*;
use crate::support::{
    ManualClock, assert_reads, at_second, collect, destroy, eventually, noise, open, shuffled,
};

#[test]
fn overwrites_cost_little_more_than_their_size_and_leave_little_dead() {
    const ROWS: usize = 300;
    let disk = Disk::new(1);
    let (db, rows) = open(builder(&disk).memtable_size(2 * FILE_BYTES));
    let (mut expected, mut random) =
        (fill(&rows, shuffled(ROWS), 0, VALUE_BYTES), fastrand::Rng::with_seed(1));
    for version in 1..=2 * ROWS {
        expected.extend(fill(&rows, [random.usize(..ROWS)], version, VALUE_BYTES));
    }
    db.wait_idle().unwrap();
    let live_bytes = ROWS * VALUE_BYTES;
    assert!(written_bytes(&db) < 3 * live_bytes * 14 / 10, "{:?}", db.stats());
    assert!(blob_bytes(&disk) < live_bytes * 14 / 10, "{:?}", db.stats());
    assert_reads(&db, &rows, &expected, []);
    db.compact().unwrap();
    assert_eq!(blob_bytes(&disk), live_bytes);
    let before_bytes = written_bytes(&db);
    db.compact().unwrap();
    assert_eq!(written_bytes(&db), before_bytes);
}

#[test]
fn when_everything_is_deleted_and_the_store_idles_the_space_comes_back() {
    // Four values lie only in the blob file of a log.
    std::thread::scope(|scope| {
        for (count, by_range) in [(4, false), (4, true), (50, false), (50, true)] {
            scope.spawn(move || {
                let disk = Disk::new(1);
                let (_db, rows) = open(builder(&disk).background_threads(true));
                let written = fill(&rows, shuffled(count), 0, VALUE_BYTES);
                match by_range {
                    true => rows.remove_range(..).unwrap(),
                    false => written.keys().for_each(|key| rows.remove(key).unwrap()),
                }
                eventually(|| blob_files(&disk).is_empty());
            });
        }
    });
}

#[test]
fn a_few_dead_values_among_many_small_rows_are_found() {
    let disk = Disk::new(1);
    let (db, rows) = open(builder(&disk));
    let mut expected = fill(&rows, (0..3000).filter(|number| number % 300 != 0), 0, 20);
    let large = fill(&rows, (0..3000).step_by(300), 0, 4 * VALUE_BYTES);
    db.compact().unwrap();
    large.keys().skip(2).for_each(|key| rows.remove(key).unwrap());
    expected.extend(large.into_iter().take(2));
    db.wait_idle().unwrap();
    assert_eq!(blob_bytes(&disk), 2 * 4 * VALUE_BYTES);
    assert_reads(&db, &rows, &expected, []);
}

#[test]
fn a_close_samples_the_large_values_without_reading_all_the_rows_around_them() {
    const ROWS: usize = 100_000;
    let reads_at_close = |large_values: usize| {
        let disk = Disk::new(1);
        let (db, rows) = open(builder(&disk).memtable_size(1 << 20).mapped(false));
        let mut load = db.bulk_load();
        for number in 0..ROWS {
            let is_large = number % 1000 == 0 && number / 1000 < large_values;
            let value = noise(number, if is_large { 4 * VALUE_BYTES } else { 50 });
            load.insert(&rows, key(number), value).unwrap();
        }
        load.commit().unwrap();
        rows.remove(key(1)).unwrap();
        let reads = Arc::new(AtomicUsize::new(0));
        let counted = reads.clone();
        disk.intercept(move |_, operation| {
            counted.fetch_add(usize::from(operation.kind == OperationKind::Read), SeqCst);
            None
        });
        db.close().unwrap();
        reads.load(SeqCst)
    };
    let (without, with) = (reads_at_close(0), reads_at_close(100));
    assert!(with < without, "{with} reads, against {without}");
}

#[test]
fn compacting_a_small_range_of_a_table_leaves_its_other_values_where_they_are() {
    const ROWS: usize = 256;
    let disk = Disk::new(1);
    let (db, rows) = open(builder(&disk).memtable_size(4 * FILE_BYTES));
    let mut expected = fill(&rows, 0..ROWS, 0, VALUE_BYTES);
    db.compact().unwrap();
    assert_eq!(db.tables().unwrap().len(), 1);
    // Each file gets one dead value, and only the first has any in the range.
    expected.extend(fill(&rows, (0..ROWS).step_by(4 * VALUES_PER_FILE), 1, VALUE_BYTES));
    let (before_bytes, first_file) = (written_bytes(&db), blob_files(&disk).remove(0));
    rows.compact_range(..key(VALUES_PER_FILE)).unwrap();
    assert!(written_bytes(&db) - before_bytes < ROWS * VALUE_BYTES / 2);
    assert!(!blob_files(&disk).contains(&first_file));
    assert_reads(&db, &rows, &expected, []);
}

#[test]
fn a_key_that_is_deleted_while_its_value_moves_stays_deleted() {
    let disk = Disk::new(1);
    let (db, rows) = open(builder(&disk));
    let mut expected = fill_half_dead(&db, &rows, 4 * VALUES_PER_FILE);
    let (has_deleted, handle) = (Arc::new(AtomicBool::new(false)), rows.clone());
    let flag = has_deleted.clone();
    // No commit writes a large value from here on, so a new blob file is a collection's.
    disk.intercept(move |_, operation| {
        let is_blob = operation.path.extension().is_some_and(|it| it == "qblob");
        if is_blob && operation.kind == OperationKind::Write && !flag.swap(true, SeqCst) {
            (0..4).for_each(|number| handle.remove(key(2 * number)).unwrap());
        }
        None
    });
    db.compact().unwrap();
    disk.heal();
    assert!(has_deleted.load(SeqCst));
    let deleted = Vec::from_iter((0..4).map(|_| expected.pop_first().unwrap().0));
    for _ in 0..2 {
        assert_reads(&db, &rows, &expected, deleted.clone());
        db.compact().unwrap();
    }
    assert_eq!(blob_bytes(&disk), expected.len() * VALUE_BYTES);
}

#[test]
fn a_file_under_a_range_delete_stays_while_a_snapshot_or_an_iterator_reads_it() {
    for mapped in [true, false] {
        let disk = Disk::new(1);
        let (db, rows) = open(builder(&disk).mapped(mapped));
        let expected = fill(&rows, 0..20, 0, VALUE_BYTES);
        let (snapshot, iterator) = (db.snapshot(), rows.iter());
        rows.remove_range(..).unwrap();
        db.compact().unwrap();
        assert_eq!(db.stats().blobs.live_bytes as usize, 20 * VALUE_BYTES);
        assert_reads(&snapshot, &rows, &expected, []);

        drop(snapshot);
        db.compact().unwrap();
        let stats = db.stats();
        assert!(stats.blobs.files == 0 && stats.pinned.table_bytes as usize >= 2 * FILE_BYTES);
        assert!(collect(iterator) == expected);
        assert!(db.stats().pinned.table_bytes == 0 && blob_files(&disk).is_empty());
    }
}

#[test]
fn a_snapshot_reads_its_old_values_after_they_have_moved() {
    let disk = Disk::new(1);
    let (db, rows) = open(builder(&disk));
    let old = fill_half_dead(&db, &rows, 20);
    let (snapshot, files) = (db.snapshot(), blob_files(&disk));
    let new = fill(&rows, 0..20, 1, VALUE_BYTES);
    db.compact().unwrap();
    assert!(blob_files(&disk).iter().all(|file| !files.contains(file)));
    assert_reads(&snapshot, &rows, &old, new.keys().cloned());
    assert_reads(&db, &rows, &new, []);
}

#[test]
fn tables_that_are_dropped_unread_or_expire_take_their_blob_files_along() {
    let (disk, clock) = (Disk::new(1), ManualClock::default());
    let (db, rows) = open(builder(&disk).clock(clock.source()));
    let mut load = db.bulk_load();
    (0..30).for_each(|number| load.insert(&rows, key(number), noise(number, VALUE_BYTES)).unwrap());
    load.commit().unwrap();
    assert_eq!(blob_bytes(&disk), 30 * VALUE_BYTES);
    rows.remove_range(..).unwrap();
    db.flush().unwrap();
    assert!(blob_files(&disk).is_empty() && db.stats().compactions == 0);

    for number in 0..30 {
        rows.insert_until(key(number), noise(number, VALUE_BYTES), at_second(10)).unwrap();
    }
    db.compact().unwrap();
    assert_eq!(rows.expires_at(key(0)).unwrap(), Some(at_second(10)));
    clock.set(10);
    assert_eq!((rows.get(key(0)).unwrap(), rows.size_of(key(0)).unwrap()), (None, None));
    db.wait_idle().unwrap();
    assert!(blob_files(&disk).is_empty());
}

#[test]
fn a_program_that_is_always_short_lived_keeps_its_blob_files_bounded() {
    const ROWS: usize = 40;
    let (disk, mut random, mut expected) = (Disk::new(1), fastrand::Rng::with_seed(1), Rows::new());
    for run in 0..60 {
        let (db, rows) = open(builder(&disk));
        expected.extend(fill(
            &rows,
            (0..VALUES_PER_FILE).map(|_| random.usize(..ROWS)),
            run,
            VALUE_BYTES,
        ));
        db.close().unwrap();
        assert!(blob_bytes(&disk) < 3 * ROWS * VALUE_BYTES, "after run {run}");
    }
    let (db, rows) = open(builder(&disk));
    assert_reads(&db, &rows, &expected, []);
}

#[test]
fn a_damaged_value_stays_where_it_is_and_holds_nothing_else_up() {
    let disk = Disk::new(1);
    let (db, rows) = open(builder(&disk));
    let mut expected = fill_half_dead(&db, &rows, 4 * VALUES_PER_FILE);
    db.flush().unwrap();
    let damaged = blob_files(&disk).remove(0);
    db.close().unwrap();
    destroy(&disk, &damaged, 100..101);
    let (db, rows) = open(builder(&disk));
    let names_it = |error: &Error| matches!(error, Error::Corruption { path, offset: 0, .. } if *path == damaged);

    db.wait_idle().unwrap();
    assert!(matches!(&db.stats().damage[..], [error] if names_it(error)));
    let before_bytes = written_bytes(&db);
    db.wait_idle().unwrap();
    assert_eq!(written_bytes(&db), before_bytes);
    assert!(names_it(&db.compact().unwrap_err()) && names_it(&rows.get(key(0)).unwrap_err()));

    rows.remove(expected.pop_first().unwrap().0).unwrap();
    db.compact().unwrap();
    assert!(db.stats().damage.is_empty() && !blob_files(&disk).contains(&damaged));
    assert_reads(&db, &rows, &expected, []);
}
