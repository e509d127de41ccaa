//! A rollback undoes exactly the writes since its savepoint, and a cleared batch is as new.

use chastka::Error;
use chastka::prelude::*;
use chastka::sim::Disk;

use crate::support::*;

#[test]
fn reads_between_nested_rollbacks_match_a_stack_of_copies() {
    for seed in 0..20 {
        let (db, rows) = open(tiny(&Disk::new(seed)).durability(Durability::Buffered));
        let mut expected = fill(&rows, (0..120).step_by(2), 0, 8);
        let (mut random, mut tx, mut saved) =
            (fastrand::Rng::with_seed(seed), db.transaction(), vec![]);
        let mut held: Option<(Iter, Rows)> = None;
        for step in 0..150 {
            let (first, count) = (random.usize(..120), random.choice([1, 1, 40]).unwrap());
            let keys = (first..first + count).map(key);
            match random.u8(..20) {
                0..4 => saved.push((tx.savepoint(), expected.clone())),
                4..8 if !saved.is_empty() => {
                    saved.truncate(saved.len() - random.usize(..saved.len().min(3)));
                    let (savepoint, then) = saved.last().unwrap().clone();
                    tx.rollback_to(savepoint).unwrap();
                    expected = then;
                }
                8 if seed % 2 == 0 => {
                    tx.remove_range(&rows, key(first)..key(first + count));
                    keys.for_each(|key| _ = expected.remove(&key));
                }
                9 => {
                    if let Some((iter, then)) = held.replace((tx.iter(&rows), expected.clone())) {
                        assert_eq!(collect(iter), then, "an iterator has lost its moment");
                    }
                }
                10..14 => keys.for_each(|key| {
                    tx.remove(&rows, &key);
                    expected.remove(&key);
                }),
                _ => keys.for_each(|key| {
                    tx.insert(&rows, &key, noise(step, 8));
                    expected.insert(key, noise(step, 8));
                }),
            }
            if random.bool() {
                assert_reads(&tx, &rows, &expected, (first..first + count).map(key));
            }
        }
        tx.commit().unwrap();
        assert_eq!(collect(rows.iter()), expected);
    }
}

#[test]
fn an_iterator_keeps_an_undone_row_among_dead_keys_that_a_later_scan_has_crossed() {
    let (db, rows) = open(tiny(&Disk::new(1)).durability(Durability::Buffered));
    let mut tx = db.transaction();
    (0..100).for_each(|number| tx.remove(&rows, key(number)));
    let savepoint = tx.savepoint();
    tx.insert(&rows, key(50), "");
    let before = tx.iter(&rows);
    tx.rollback_to(savepoint).unwrap();
    assert_eq!(tx.iter(&rows).count(), 0);
    assert_eq!(collect(before), Rows::from([(key(50), vec![])]));
}

#[test]
fn a_savepoint_that_was_passed_or_is_anothers_is_refused_and_changes_nothing() {
    let (db, rows) = open(tiny(&Disk::new(1)));
    let (mut tx, anothers) = (db.transaction(), db.transaction().savepoint());
    let (outer, inner) = (tx.savepoint(), tx.savepoint());
    tx.rollback_to(outer).and(tx.rollback_to(outer)).unwrap();
    tx.savepoint();
    tx.insert(&rows, "kept", "");
    for refused in [inner, anothers] {
        assert!(matches!(tx.rollback_to(refused), Err(Error::InvalidInput { .. })));
    }
    tx.commit().unwrap();
    assert!(rows.contains_key("kept").unwrap());
}

#[test]
fn an_undone_read_still_conflicts_and_an_undone_write_does_not() {
    for (changed, conflicts) in [("read", true), ("written", false), ("read again", true)] {
        let (db, rows) = open(tiny(&Disk::new(1)));
        let mut tx = db.transaction();
        tx.insert(&rows, "outcome", "");
        let savepoint = tx.savepoint();
        ["written", "read again"].iter().for_each(|key| tx.insert(&rows, key, ""));
        tx.get_many(&rows, ["read", "written"]).unwrap();
        tx.rollback_to(savepoint).unwrap();
        assert_eq!(tx.get(&rows, "read again").unwrap(), None);
        rows.insert(changed, "").unwrap();
        assert_eq!(matches!(tx.commit(), Err(Error::Conflict)), conflicts, "{changed}");
    }
}

#[test]
fn what_would_fail_the_commit_is_undone_only_if_it_came_after_the_savepoint() {
    type Spoil = fn(&Database, &mut Transaction);
    let too_long: Spoil = |db, tx| tx.insert(&db.keyspace("rows").unwrap(), [0; 70_000], "");
    let deleted: Spoil = |db, tx| {
        tx.insert(&db.keyspace("doomed").unwrap(), "key", "");
        db.delete_keyspace("doomed").unwrap();
    };
    for (spoil, is_undone) in
        [(too_long, true), (too_long, false), (deleted, true), (deleted, false)]
    {
        let (db, rows) = open(tiny(&Disk::new(1)));
        let mut tx = db.transaction();
        let before = tx.savepoint();
        spoil(&db, &mut tx);
        let after = tx.savepoint();
        tx.rollback_to(if is_undone { before } else { after }).unwrap();
        tx.insert(&rows, "key", "");
        assert_eq!(tx.commit().is_ok(), is_undone);
        assert_eq!(rows.contains_key("key").unwrap(), is_undone);
    }
}

#[test]
fn a_cleared_batch_has_no_write_update_or_refusal() {
    let (db, rows) = open(tiny(&Disk::new(1)));
    let mut batch = db.batch();
    batch.update(&rows, "updated", |_| panic!("it was cleared"));
    batch.insert(&db.keyspace("doomed").unwrap(), "key", "");
    batch.insert(&rows, [0; 70_000], "");
    db.delete_keyspace("doomed").unwrap();
    batch.clear();
    assert_eq!((batch.len(), batch.size_bytes()), (0, 0));
    batch.insert(&rows, "kept", "");
    batch.commit().unwrap();
    assert_eq!(collect(rows.iter()), Rows::from([(b"kept".to_vec(), vec![])]));
}
