//! A row that has expired is gone at once, and for good.

use std::time::Duration;

use chastka::prelude::*;
use chastka::sim::Disk;

use crate::support::*;

#[test]
fn an_expired_row_vanishes_at_once_and_never_uncovers_an_older_value() {
    let clock = ManualClock::default();
    let (db, rows) = open(tiny(&Disk::new(1)).clock(clock.source()));
    let mut expected = fill(&rows, 0..300, 0, 50);
    db.compact().unwrap();
    rows.insert_with_ttl(key(7), "brief", Duration::from_secs(10)).unwrap();
    clock.set(9);
    assert_eq!(rows.get(key(7)).unwrap().unwrap(), "brief");
    clock.set(10);
    expected.remove(&key(7));
    for step in [Database::sync, Database::flush, Database::wait_idle, Database::compact] {
        step(&db).unwrap();
        assert_reads(&db.snapshot(), &rows, &expected, [key(7)]);
        assert!(!rows.contains_key(key(7)).unwrap());
    }
}

#[test]
fn expiry_is_an_absolute_time_that_can_be_read_back() {
    let (disk, clock) = (Disk::new(1), ManualClock::default());
    let (db, rows) = open(tiny(&disk).clock(clock.source()));
    rows.insert_with_ttl("brief", "", Duration::from_secs(10)).unwrap();
    rows.insert_with_ttl("renewed", "", Duration::from_secs(1)).unwrap();
    rows.insert("renewed", "").unwrap();
    rows.insert_with_ttl("stillborn", "", Duration::ZERO).unwrap();
    db.close().unwrap();
    clock.set(5);
    let (_db, rows) = open(tiny(&disk).clock(clock.source()));
    assert_eq!(rows.expires_at("brief").unwrap(), Some(at_second(10)));
    assert_eq!(rows.cursor(..).next_row().unwrap().unwrap().expires_at(), Some(at_second(10)));
    assert_eq!((rows.expires_at("renewed").unwrap(), rows.iter().count()), (None, 2));
}

#[test]
fn snapshots_iterators_and_transactions_judge_expiry_at_their_own_moment() {
    let clock = ManualClock::default();
    for kind in 0..3 {
        clock.set(0);
        let (db, rows) = open(tiny(&Disk::new(1)).clock(clock.source()));
        rows.insert_until("key", "value", at_second(10)).unwrap();
        let (snapshot, iter) =
            ((kind == 0).then(|| db.snapshot()), (kind == 1).then(|| rows.iter()));
        let tx = (kind == 2).then(|| db.transaction());
        clock.set(20);
        db.compact().unwrap();
        assert_eq!(rows.get("key").unwrap(), None);
        let held = iter.or(snapshot.map(|view| view.iter(&rows))).or(tx.map(|tx| tx.iter(&rows)));
        assert_eq!(collect(held.unwrap()).len(), 1);
    }
}

#[test]
fn a_clock_that_goes_back_a_little_revives_nothing() {
    let clock = ManualClock::default();
    let (_db, rows) = open(tiny(&Disk::new(1)).clock(clock.source()));
    rows.insert_until("key", "value", at_second(10)).unwrap();
    for second in [10, 3] {
        clock.set(second);
        assert_eq!(rows.get("key").unwrap(), None);
    }
}

#[test]
fn the_space_of_expired_rows_comes_back_unasked() {
    let (disk, clock) = (Disk::new(1), ManualClock::default());
    let (db, rows) = open(threaded(&disk).memtable_size(64 << 10).clock(clock.source()));
    (0..1000).for_each(|n| rows.insert_until(key(n), noise(n, 1000), at_second(10)).unwrap());
    db.compact().unwrap();
    db.wait_idle().unwrap();
    assert!(disk.used_bytes() > 1_000_000);
    clock.set(10);
    eventually(|| disk.used_bytes() < 20_000);
}

#[test]
fn once_a_clock_that_leapt_is_right_again_rows_are_back_and_stamps_are_true() {
    let clock = ManualClock::default();
    let (db, rows) = open(tiny(&Disk::new(1)).memtable_size(1 << 20).clock(clock.source()));
    (0..200).for_each(|number| rows.insert_until(key(number), "", at_second(3600)).unwrap());
    clock.set(365 * 24 * 3600);
    // These scans remember that the range is empty.
    assert_eq!(rows.iter().count() + db.snapshot().iter(&rows).rev().count(), 0);
    clock.set(1);
    (0..4).for_each(|number| rows.remove(key(number)).unwrap());
    assert_eq!(rows.iter().count(), 196);
    rows.insert_with_ttl("new", "", Duration::from_secs(60)).unwrap();
    assert_eq!(rows.expires_at("new").unwrap(), Some(at_second(61)));
}

#[test]
fn update_and_compare_and_swap_keep_the_expiry_of_a_live_row_only() {
    let clock = ManualClock::default();
    let (_db, rows) = open(tiny(&Disk::new(1)).clock(clock.source()));
    rows.insert_until("requests", [1], at_second(60)).unwrap();
    rows.update("requests", |old| Some(vec![old.unwrap()[0] + 1])).unwrap();
    assert!(rows.compare_and_swap("requests", Some(&[2]), Some(&[3])).unwrap());
    assert_eq!(rows.expires_at("requests").unwrap(), Some(at_second(60)));
    clock.set(60);
    assert!(!rows.set_expiry("requests", None).unwrap());
    assert!(rows.compare_and_swap("requests", None, Some(&[1])).unwrap());
    assert_eq!(rows.get("requests").unwrap().unwrap(), [1]);
    assert_eq!(rows.expires_at("requests").unwrap(), None);
}
