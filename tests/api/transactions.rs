//! Transactions are serializable, see their own writes, and all get their turn.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use chastka::Error;
use chastka::prelude::*;
use chastka::sim::Disk;

use crate::support::*;

#[test]
fn of_two_that_each_scan_what_the_other_inserts_into_one_conflicts() {
    let (db, rows) = open(tiny(&Disk::new(1)));
    let (mut first, mut second) = (db.transaction(), db.transaction());
    assert_eq!(first.prefix(&rows, "a").count() + second.prefix(&rows, "b").count(), 0);
    first.insert(&rows, "b1", "");
    second.insert(&rows, "a1", "");
    first.commit().unwrap();
    assert!(matches!(second.commit(), Err(Error::Conflict)));
    assert!(!rows.contains_key("a1").unwrap());
}

#[test]
fn a_commit_conflicts_exactly_if_what_it_read_has_changed_wherever_the_change_now_lies() {
    type Read = fn(&Transaction, &Keyspace);
    type Write = fn(&Database, &Keyspace) -> chastka::Result<()>;
    let load: Write = |db, rows| {
        let mut load = db.bulk_load();
        load.insert(rows, "c", "")?;
        load.commit()
    };
    let down_from_c: Read = |tx, rows| {
        let mut cursor = tx.reverse_cursor(rows, ..);
        cursor.seek("c");
        assert_eq!(cursor.next_row().unwrap().unwrap().key(), b"b");
    };
    let cases: [(Read, Write, bool); 15] = [
        (down_from_c, |_, rows| rows.insert("c", ""), true),
        (down_from_c, |_, rows| rows.insert("c\0", ""), false),
        (down_from_c, |_, rows| rows.insert("a", ""), false),
        (|tx, rows| drop(tx.get(rows, "b")), |_, rows| rows.insert("b", ""), true),
        (|tx, rows| drop(tx.get(rows, "b")), |_, rows| rows.remove("b"), true),
        (|tx, rows| drop(tx.get(rows, "b")), |_, rows| rows.remove_range(..), true),
        (|tx, rows| drop(tx.get(rows, "b")), |_, rows| rows.insert("d", ""), false),
        (|tx, rows| drop(tx.get_many(rows, ["c"])), |_, rows| rows.insert("c", ""), true),
        (|tx, rows| drop(tx.contains_key(rows, "c")), load, true),
        (|tx, rows| drop(collect(tx.iter(rows))), load, true),
        (|tx, rows| drop(collect(tx.iter(rows))), |db, _| db.delete_keyspace("rows"), true),
        (|tx, rows| drop(tx.first(rows)), |_, rows| rows.insert("a", ""), true),
        (|tx, rows| drop(tx.first(rows)), |_, rows| rows.insert("c", ""), false),
        (|tx, rows| drop(tx.last(rows)), |_, rows| rows.remove("d"), true),
        (|tx, rows| drop(tx.last(rows)), |_, rows| rows.remove_range(.."d"), false),
    ];
    for (index, (read, write, conflicts)) in cases.into_iter().enumerate() {
        for settle in [Database::sync, Database::flush, Database::compact] {
            let (db, rows) = open(tiny(&Disk::new(1)));
            let other = db.keyspace("other").unwrap();
            ["b", "d"].iter().for_each(|key| rows.insert(key, "old").unwrap());
            let mut tx = db.transaction();
            read(&tx, &rows);
            tx.insert(&other, "outcome", "");
            write(&db, &rows).unwrap();
            settle(&db).unwrap();
            assert_eq!(matches!(tx.commit(), Err(Error::Conflict)), conflicts, "case {index}");
            assert_eq!(other.contains_key("outcome").unwrap(), !conflicts);
        }
    }
}

#[test]
fn a_transaction_sees_its_own_writes_and_nobody_else_does() {
    let (db, rows) = open(tiny(&Disk::new(1)));
    let before = fill(&rows, 0..100, 0, 20);
    let (mut tx, mut expected, mut random) =
        (db.transaction(), before.clone(), fastrand::Rng::with_seed(1));
    for step in 0..200 {
        let number = random.usize(..120);
        match step % 10 {
            0 => {
                tx.remove_range(&rows, key(number)..key(number + 25));
                expected.retain(|found, _| !(key(number)..key(number + 25)).contains(found));
            }
            1..4 => {
                tx.remove(&rows, key(number));
                expected.remove(&key(number));
            }
            _ => {
                tx.insert(&rows, key(number), noise(step, 20));
                expected.insert(key(number), noise(step, 20));
            }
        }
        assert_reads(&tx, &rows, &expected, [key(number)]);
    }
    assert_reads(&db.snapshot(), &rows, &before, []);
    tx.commit().unwrap();
    assert_reads(&db.snapshot(), &rows, &expected, []);
}

#[test]
fn a_body_that_fails_with_its_own_error_writes_nothing() {
    let (db, rows) = open(tiny(&Disk::new(1)));
    let outcome = db.transact_with(|tx| -> Result<(), Box<dyn std::error::Error>> {
        tx.insert(&rows, "key", "value");
        Err("sold out".into())
    });
    assert_eq!(outcome.unwrap_err().to_string(), "sold out");
    assert!(rows.first().unwrap().is_none());
}

#[test]
fn a_slow_transaction_gets_through_a_storm_of_quick_writes() {
    watchdog(|| {
        let (db, rows) = open(threaded(&Disk::new(1)).memtable_size(1 << 20));
        let is_done = AtomicBool::new(false);
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    while !is_done.load(SeqCst) {
                        rows.update("hot", |_| Some(Vec::new())).unwrap();
                        thread::yield_now();
                    }
                });
            }
            let mut tries = 0;
            let outcome = db.transact(|tx| {
                tries += 1;
                tx.get(&rows, "hot")?;
                // This try lasts until it has lost, unless the other writers are being held off.
                let logged = db.stats().written.log_bytes;
                let naps = 0..if tries <= 3 { u32::MAX } else { 100 };
                let naps = naps.take_while(|_| db.stats().written.log_bytes == logged);
                naps.for_each(|_| thread::sleep(std::time::Duration::from_millis(1)));
                tx.insert(&rows, "slow", "");
                Ok(())
            });
            is_done.store(true, SeqCst);
            outcome.unwrap();
            assert!((4..20).contains(&tries), "{tries} tries");
        });
    });
}

#[test]
fn counters_lose_no_increment_and_a_queue_hands_out_each_job_once() {
    watchdog(|| {
        let (db, counters) = open(threaded(&Disk::new(1)).memtable_size(32 << 10));
        let queue = db.keyspace("queue").unwrap();
        let jobs = fill(&queue, 0..1200, 0, 10);
        let next = |old: Option<&[u8]>| (old.map_or(0, number) + 1).to_be_bytes().to_vec();
        let work = || {
            let mut taken = Vec::new();
            while let Some((job, _)) = queue.pop_first().unwrap() {
                taken.push(job.to_vec());
                counters.update("updated", |old| Some(next(old))).unwrap();
                let swap = || {
                    let old = counters.get("swapped")?;
                    counters.compare_and_swap(
                        "swapped",
                        old.as_deref(),
                        Some(&next(old.as_deref())),
                    )
                };
                while !swap().unwrap() {}
            }
            taken
        };
        let mut taken = thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(work)).map(|worker| worker.join().unwrap()).concat()
        });
        taken.sort();
        assert!(taken.iter().eq(jobs.keys()));
        assert!(counters.iter().map(|row| number(&row.unwrap().1)).eq([1200, 1200]));
    });
}

#[test]
fn a_transaction_that_only_reads_works_on_a_read_only_database() -> chastka::Result<()> {
    let builder = Database::builder("/db").simulated(&chastka::sim::Disk::new(1));
    builder.clone().open()?.keyspace("rows")?.insert("key", "value")?;
    let db = builder.read_only(true).open()?;
    let rows = db.keyspace("rows")?;
    assert!(db.transact(|tx| tx.contains_key(&rows, "key"))?);
    assert!(matches!(rows.pop_first(), Err(chastka::Error::ReadOnly)));
    Ok(())
}
