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

/// What a read may take that jumps a long run of dead keys.
const FEW_STEPS: usize = 40;

fn remove(db: &Database, rows: &Keyspace, numbers: Range<u32>) {
    let mut batch = db.batch();
    numbers.for_each(|number| batch.remove(rows, key(number)));
    batch.commit().unwrap();
}

/// Rows 20,000 to 219,999, between two runs of tombstones that are too few to be reclaimed soon.
fn with_removed_ends(builder: Builder) -> (Database, Keyspace) {
    let (db, rows) = open(builder);
    load(&db, &rows, 0..240_000);
    let _keeps_the_tombstones = db.snapshot();
    remove(&db, &rows, 0..20_000);
    remove(&db, &rows, 220_000..240_000);
    db.flush().unwrap();
    (db, rows)
}

/// The first call may walk the dead keys, and later ones may not.
#[track_caller]
fn assert_ends_are_remembered(rows: impl Fn() -> crate::Iter, first: u32, last: u32) {
    let read = || {
        assert_row(rows().next().transpose(), first);
        assert_row(rows().next_back().transpose(), last);
    };
    read();
    let steps = steps_of(read);
    assert!(steps < FEW_STEPS, "{steps} steps");
}

#[test]
fn a_queue_stays_cheap_through_flushes_and_loads_of_other_rows() {
    let (db, queue) = with_removed_ends(builder(&Disk::new(1)).memtable_size(256 << 10));
    let (other, _keeps_the_tombstones) = (db.keyspace("other").unwrap(), db.snapshot());
    assert!(steps_of(|| assert_row(queue.pop_first(), 20_000)) > 19_000);
    let flushes = db.stats().flushes;
    for round in 1..20 {
        // Several memtables come and go between two pops.
        (0..6000).for_each(|number| other.insert(key(number), [0; 20]).unwrap());
        if round % 2 == 0 {
            load(&db, &other, 0..10);
        }
        db.flush().unwrap();
        let steps = steps_of(|| assert_row(queue.pop_first(), 20_000 + round));
        assert!(steps < FEW_STEPS, "round {round}: {steps} steps");
    }
    assert!(db.stats().flushes > flushes + 40);
}

#[test]
fn a_reader_that_has_missed_many_writes_still_helps_those_after_it() {
    let (db, queue) = with_removed_ends(builder(&Disk::new(1)));
    let (other, mut slow) = (db.keyspace("other").unwrap(), queue.iter());
    (0..20_000).for_each(|number| other.insert(key(number), "").unwrap());
    assert!(steps_of(|| assert_row(slow.next().transpose(), 20_000)) > 19_000);
    assert!(steps_of(|| assert_row(queue.first(), 20_000)) < FEW_STEPS);
}

#[test]
fn a_queue_that_was_empty_stays_cheap_when_many_jobs_come_at_once() {
    let (db, queue) = open(builder(&Disk::new(1)));
    remove(&db, &queue, 0..20_000);
    assert!(steps_of(|| assert!(queue.first().unwrap().is_none())) > 19_000);
    (20_000..40_000).for_each(|number| queue.insert(key(number), "").unwrap());
    // Each write is checked once, and no tombstone is visited.
    assert!(steps_of(|| assert_row(queue.pop_first(), 20_000)) < 20_000 + FEW_STEPS);
    assert!(steps_of(|| assert_row(queue.pop_first(), 20_001)) < FEW_STEPS);
}

#[test]
fn writes_are_not_checked_for_ever_against_a_range_that_nobody_uses() {
    let (db, rows) = open(builder(&Disk::new(1)).memtable_size(256 << 10));
    remove(&db, &rows, 0..100);
    assert!(rows.first().unwrap().is_none());
    let write = || (100..50_000).for_each(|number| rows.insert(key(number), "").unwrap());
    assert!(steps_of(write) < 6000 && db.stats().flushes > 10);
}

#[test]
fn every_kind_of_reader_remembers_the_tombstones_at_both_ends() {
    let disk = Disk::new(1);
    let (db, rows) = with_removed_ends(builder(&disk));
    let (_reader, read_only) = open(builder(&disk).read_only(true));
    assert!(steps_of(|| assert_row(read_only.first(), 20_000)) > 19_000);
    assert_ends_are_remembered(|| read_only.iter(), 20_000, 219_999);

    // Each of these has writes of its own, and none lives to read twice.
    let in_new_transaction = || {
        let mut transaction = db.transaction();
        [5, 20_000, 239_995].iter().for_each(|&number| transaction.remove(&rows, key(number)));
        transaction.iter(&rows)
    };
    assert_ends_are_remembered(in_new_transaction, 20_001, 219_999);

    let (snapshot, mut transaction) = (db.snapshot(), db.transaction());
    (20_000..21_000).for_each(|number| transaction.remove(&rows, key(number)));
    for number in (1..2000).flat_map(|number| [number * 10, 220_000 + number * 10]) {
        rows.insert(key(number), "").unwrap();
    }
    for _ in 0..2 {
        assert_ends_are_remembered(|| snapshot.iter(&rows), 20_000, 219_999);
        assert_ends_are_remembered(|| transaction.iter(&rows), 21_000, 219_999);
        assert_ends_are_remembered(|| rows.iter(), 10, 239_990);
        db.flush().unwrap();
    }
}

#[test]
fn a_snapshot_does_not_pay_for_later_writes_in_another_keyspace_nor_twice_in_its_own() {
    let (db, before) = open(builder(&Disk::new(1)));
    let [rows, after] = ["middle", "last"].map(|name| db.keyspace(name).unwrap());
    rows.insert(key(10_000), "").unwrap();
    let snapshot = db.snapshot();
    let fill = |rows: &Keyspace| (0..20_000).for_each(|it| rows.insert(key(it), "new").unwrap());
    let scan = || {
        assert_eq!(snapshot.iter(&rows).count(), 1);
        assert_eq!(snapshot.iter(&rows).rev().count(), 1);
    };
    fill(&before);
    fill(&after);
    assert_eq!(steps_of(scan), 0);
    fill(&rows);
    // Until a current reader puts the new keys in order, the snapshot does not even meet them.
    assert_row(rows.first(), 0);
    assert!(steps_of(scan) > 19_000);
    assert!(steps_of(scan) < FEW_STEPS);
    db.flush().unwrap();
    assert!(steps_of(scan) < FEW_STEPS);
}

#[test]
fn a_key_whose_writes_are_all_undone_does_not_cost_a_step_for_each() {
    const ROUNDS: u32 = 3000;
    let (db, rows) = open(builder(&Disk::new(1)));
    let mut tx = db.transaction();
    let steps = steps_of(|| {
        for round in 0..ROUNDS {
            tx.insert(&rows, key(round), "failed");
            let savepoint = tx.savepoint();
            tx.insert(&rows, "balance", "overdrawn");
            assert!(tx.contains_key(&rows, "balance").unwrap());
            tx.rollback_to(savepoint).unwrap();
            assert_eq!(tx.get(&rows, "balance").unwrap(), None);
        }
    });
    assert!(steps < 500 * ROUNDS as usize, "{steps} steps");
}
