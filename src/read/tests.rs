//! Reads take few steps, whatever was removed, overwritten or held before them.

use std::ops::Range;

use crate::entry::work::steps_of;
use crate::sim::Disk;
use crate::{Builder, Database, Durability, Keyspace, Readable, Result, Slice, Writable};

fn builder(disk: &Disk) -> Builder {
    Database::builder("/db").simulated(disk).durability(Durability::Buffered)
}

fn open(builder: Builder) -> (Database, Keyspace) {
    let db = builder.open().unwrap();
    (db.clone(), db.keyspace("rows").unwrap())
}

fn key(number: u32) -> [u8; 4] {
    number.to_be_bytes()
}

fn load(db: &Database, rows: &Keyspace, numbers: Range<u32>) {
    let mut load = db.bulk_load();
    numbers.for_each(|number| load.insert(rows, key(number), "").unwrap());
    load.commit().unwrap();
}

#[track_caller]
fn assert_row(row: Result<Option<(Slice, Slice)>>, number: u32) {
    assert_eq!(row.unwrap().unwrap().0, key(number));
}

#[test]
fn a_snapshot_finds_its_version_of_a_hot_key_in_logarithmic_steps() {
    let (db, rows) = open(builder(&Disk::new(1)));
    let (before, mut held) = (db.snapshot(), Vec::new());
    for version in 0..100_000 {
        rows.insert(key(0), key(version)).unwrap();
        held.extend((version < 600 || version % 97 == 0).then(|| (version, db.snapshot())));
    }
    assert_eq!(db.stats().flushes, 0);
    assert!(steps_of(|| assert_eq!(before.get(&rows, key(0)).unwrap(), None)) < 50);
    for (version, snapshot) in held {
        let steps = [
            steps_of(|| assert_eq!(snapshot.get(&rows, key(0)).unwrap().unwrap(), key(version))),
            steps_of(|| assert_eq!(snapshot.first(&rows).unwrap().unwrap().1, key(version))),
            steps_of(|| assert_eq!(snapshot.last(&rows).unwrap().unwrap().1, key(version))),
        ];
        assert!(steps.iter().all(|&steps| steps < 70), "version {version}: {steps:?}");
    }
}

#[test]
fn range_deletes_between_snapshots_cost_one_search_and_a_few_for_the_snapshots() {
    let disk = Disk::new(1);
    let (db, rows) = open(builder(&disk));
    load(&db, &rows, 0..30_000);
    let remove_after_snapshot = |number: u32| {
        let snapshot = db.snapshot();
        rows.remove_range(key(10 * number)..key(10 * number + 1)).unwrap();
        snapshot
    };
    let held = Vec::from_iter((0..3000).map(remove_after_snapshot));
    db.flush().unwrap();
    for (number, snapshot) in (1..).zip(&held[1..]) {
        let has = |number: u32| snapshot.contains_key(&rows, key(10 * number)).unwrap();
        assert!(steps_of(|| assert!(has(number) && !has(number - 1))) < 64);
    }
    drop(held);
    db.close().unwrap();

    let (_db, rows) = open(builder(&disk));
    for number in (0..3000).map(|number| 10 * number + 5) {
        assert!(steps_of(|| assert!(rows.contains_key(key(number)).unwrap())) <= 1);
        assert!(steps_of(|| assert_row(rows.range(key(number)..).next().transpose(), number)) <= 1);
    }
}

#[test]
fn scans_and_merges_search_range_deletes_where_one_begins_or_ends_and_not_at_each_row() {
    const ROWS: u32 = 100_000;
    const REMOVALS: u32 = 100;
    const MOST_STEPS: usize = ROWS as usize / 20;
    let (db, rows) = open(builder(&Disk::new(1)));
    load(&db, &rows, 0..ROWS);
    let removed = |offset| (0..REMOVALS).map(move |number| key(number * 1000 + offset));
    let check = |rows_of: &dyn Fn() -> crate::Iter, count: u32| {
        assert!(steps_of(|| assert_eq!(rows_of().count(), count as usize)) < MOST_STEPS);
        assert!(steps_of(|| assert_eq!(rows_of().rev().count(), count as usize)) < MOST_STEPS);
    };
    removed(1).for_each(|key| rows.remove_prefix(key).unwrap());
    check(&|| rows.iter(), ROWS - REMOVALS);
    db.flush().unwrap();
    check(&|| rows.iter(), ROWS - REMOVALS);

    let (snapshot, mut transaction) = (db.snapshot(), db.transaction());
    removed(2).for_each(|key| transaction.remove_prefix(&rows, key));
    // The rows that are written again lie within a range delete that does not hide them.
    rows.remove_range(..).unwrap();
    (0..ROWS / 2).for_each(|number| rows.insert(key(number), "").unwrap());
    check(&|| rows.iter(), ROWS / 2);
    check(&|| snapshot.iter(&rows), ROWS - REMOVALS);
    check(&|| transaction.iter(&rows), ROWS - 2 * REMOVALS);
    assert!(steps_of(|| db.flush().unwrap()) < MOST_STEPS);
    check(&|| snapshot.iter(&rows), ROWS - REMOVALS);
    let steps = steps_of(|| db.compact().unwrap());
    assert!(steps < MOST_STEPS && db.stats().compactions > 0, "{steps}");
}
