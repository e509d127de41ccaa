//! Real threads at the hand-offs between writers, readers, flushes and compactions.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread;

use chastka::Error;
use chastka::prelude::*;
use chastka::sim::{Disk, Fault, OperationKind};

use crate::support::*;

/// Runs each of `loops` over and over on its own thread, and `main` beside them until it returns.
fn beside(loops: &[&(dyn Fn() + Sync)], main: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        for step in loops {
            scope.spawn(|| {
                step();
                while !is_over.load(SeqCst) {
                    thread::yield_now();
                    step();
                }
            });
        }
        let _stop = Stop(&is_over);
        main();
    });
}

/// Counts to `least`, and on until compactions have had their share of the race.
fn steps(db: &Database, least: u64) -> impl Iterator<Item = u64> {
    (0..).take_while(move |&step| step < least || db.stats().compactions < 30)
}

fn transfer_under_compaction(transfers: u64, durability: Durability) {
    const ACCOUNTS: usize = 100;
    let disk = Disk::new(1);
    let (db, checking) = open(threaded(&disk).durability(durability));
    let books = [checking, db.keyspace("savings").unwrap()];
    let account = |index: usize| (&books[index % 2], key(index));
    (0..ACCOUNTS)
        .map(account)
        .for_each(|(book, key)| book.insert(key, 100_u64.to_be_bytes()).unwrap());
    let assert_total = |view: &Snapshot, books: &[Keyspace; 2]| {
        let rows = view.iter(&books[0]).chain(view.iter(&books[1]).rev());
        assert_eq!(rows.map(|row| number(&row.unwrap().1)).sum::<u64>(), 100 * ACCOUNTS as u64);
    };
    let audit = || {
        let snapshot = db.snapshot();
        let balance = |(book, key)| number(&snapshot.get(book, key).unwrap().unwrap());
        assert_eq!((0..ACCOUNTS).map(account).map(balance).sum::<u64>(), 100 * ACCOUNTS as u64);
        assert_total(&snapshot, &books);
    };
    let transfer = |from: usize, to: usize| {
        db.transact(|tx| {
            let [(from_book, from), (to_book, to)] = [from, to].map(account);
            let balance = number(&tx.get(from_book, &from)?.unwrap());
            tx.insert(from_book, from, (balance - balance / 3).to_be_bytes());
            let other = number(&tx.get(to_book, &to)?.unwrap());
            tx.insert(to_book, to, (other + balance / 3).to_be_bytes());
            Ok(())
        })
    };
    let teller = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in steps(&db, transfers / 4) {
            transfer(random.usize(..ACCOUNTS), random.usize(..ACCOUNTS)).unwrap();
        }
    };
    let copies = AtomicU64::new(0);
    let back_up = || {
        let path = format!("/copy{}", copies.fetch_add(1, SeqCst));
        db.compact().unwrap();
        db.checkpoint(&path).unwrap();
        let (copy, checking) = open(Database::builder(&path).simulated(&disk).read_only(true));
        assert_total(&copy.snapshot(), &[checking, copy.keyspace("savings").unwrap()]);
        disk.list(&path).unwrap().into_iter().for_each(|file| disk.remove(file).unwrap());
    };
    beside(&[&audit, &back_up], || {
        thread::scope(|scope| (0..4).for_each(|seed| drop(scope.spawn(move || teller(seed)))));
    });
    audit();
    db.verify().unwrap();
}

#[test]
fn bank_transfers_keep_their_total_in_every_snapshot_and_checkpoint() {
    watchdog(|| transfer_under_compaction(4000, Durability::Buffered));
    watchdog(|| transfer_under_compaction(2000, Durability::Sync));
}

fn overwrite_under_readers(writes: u64, durability: Durability) {
    const SLOTS: u64 = 16;
    let (db, rows) = open(threaded(&Disk::new(1)).durability(durability));
    let slot = |write: u64| key((write % SLOTS) as usize);
    (0..SLOTS).for_each(|write| rows.insert(slot(write), write.to_be_bytes()).unwrap());
    let acknowledged = AtomicU64::new(SLOTS - 1);
    // Whatever the reader, it finds the last acknowledged write or a later one.
    let check = |read: &dyn Fn(Vec<u8>) -> chastka::Result<Option<Slice>>| {
        let write = acknowledged.load(SeqCst);
        assert!(number(&read(slot(write)).unwrap().expect("the key is absent")) >= write);
    };
    let read_in_turn = || {
        check(&|key| rows.get(key));
        check(&|key| Ok(rows.get_many([key])?.remove(0)));
        check(&|key| Ok(rows.prefix(key).next().transpose()?.map(|(_, value)| value)));
    };
    let hold_a_snapshot = || {
        check(&|key| {
            let snapshot = db.snapshot();
            let first = snapshot.get(&rows, &key)?;
            thread::yield_now();
            assert_eq!(snapshot.get(&rows, &key)?, first);
            assert_eq!(snapshot.iter(&rows).count() as u64, SLOTS);
            Ok(first)
        });
    };
    let maintain = || db.compact().and_then(|()| db.verify()).unwrap();
    beside(&[&read_in_turn, &hold_a_snapshot, &maintain], || {
        for write in steps(&db, writes).map(|step| SLOTS + step) {
            match write % 500 {
                0 => {
                    let mut load = db.bulk_load();
                    load.insert(&rows, slot(write), write.to_be_bytes())
                        .and_then(|()| load.commit())
                }
                _ => rows.insert(slot(write), write.to_be_bytes()),
            }
            .unwrap();
            acknowledged.store(write, SeqCst);
        }
    });
}

#[test]
fn a_key_is_never_absent_or_stale_while_flushes_and_compactions_start() {
    watchdog(|| overwrite_under_readers(10_000, Durability::Buffered));
    watchdog(|| overwrite_under_readers(5000, Durability::Sync));
}

#[test]
#[ignore = "the two cases above, for much longer"]
fn the_hand_offs_hold_under_long_stress() {
    for durability in [Durability::Buffered, Durability::Sync] {
        watchdog(move || transfer_under_compaction(200_000, durability));
        watchdog(move || overwrite_under_readers(500_000, durability));
    }
}

/// Sixteen threads write until `interrupt` makes them fail. Returns each one's error, and how many
/// of its writes had been acknowledged.
fn burst(rows: &Keyspace, interrupt: impl FnOnce()) -> Vec<(Error, usize)> {
    let started = Barrier::new(17);
    let write = |writer: u8| {
        let insert = |count| rows.insert([&[writer][..], &key(count)].concat(), [0; 50]);
        insert(0).unwrap();
        started.wait();
        (1..).find_map(|count| Some((insert(count).err()?, count))).unwrap()
    };
    thread::scope(|scope| {
        let writers = Vec::from_iter((0..16).map(|writer| scope.spawn(move || write(writer))));
        started.wait();
        interrupt();
        writers.into_iter().map(|writer| writer.join().unwrap()).collect()
    })
}

fn assert_acknowledged_writes_survive(disk: &Disk, writers: &[(Error, usize)]) {
    let (_db, rows) = open(tiny(disk));
    for (writer, &(_, acknowledged)) in writers.iter().enumerate() {
        let found = collect(rows.prefix([writer as u8])).len();
        assert!((acknowledged..=acknowledged + 1).contains(&found), "{found} of {acknowledged}");
    }
}

#[test]
fn close_in_a_burst_from_sixteen_threads_returns_every_time() {
    watchdog(|| {
        for round in 0..30 {
            let disk = Disk::new(round);
            let durability = [Durability::Sync, Durability::Buffered][round as usize % 2];
            let (db, rows) = open(threaded(&disk).durability(durability));
            let writers = burst(&rows, || {
                eventually(|| db.stats().flushes >= round);
                db.close().unwrap();
            });
            assert!(writers.iter().all(|(error, _)| matches!(error, Error::Closed)), "{writers:?}");
            disk.lose_power();
            assert_acknowledged_writes_survive(&disk, &writers);
        }
    });
}

#[test]
fn when_background_work_fails_to_sync_or_panics_the_waiting_writers_get_the_error() {
    for (thread_name, panics) in ["chastka-flush", "chastka-compact"]
        .into_iter()
        .flat_map(|name| [(name, true), (name, false)])
    {
        watchdog(move || {
            let disk = Disk::new(1);
            let (db, rows) = open(threaded(&disk));
            let (is_held, is_released) =
                (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
            let (holds, released) = (is_held.clone(), is_released.clone());
            let writers = burst(&rows, || {
                disk.intercept(move |_, operation| {
                    let is_target = thread::current().name() == Some(thread_name);
                    // Any other error would pass, since a waiting writer would do the job itself.
                    (is_target && operation.kind == OperationKind::Sync).then(|| {
                        holds.store(true, SeqCst);
                        eventually(|| released.load(SeqCst));
                        if panics {
                            std::panic::resume_unwind(Box::new("planted"));
                        }
                        Fault::Full
                    })
                });
                // With the job held up, the writers come to a stop.
                let mut logged = 0;
                eventually(|| {
                    let earlier = std::mem::replace(&mut logged, db.stats().written.log_bytes);
                    is_held.load(SeqCst) && earlier == logged
                });
                is_released.store(true, SeqCst);
            });
            for (error, _) in &writers {
                match error {
                    Error::Panicked { message } => assert!(panics && message == "planted"),
                    other => assert!(!panics && matches!(other, Error::Io { .. }), "{other}"),
                }
            }
            assert!(rows.first().unwrap().is_some() && db.close().is_err());
            disk.heal();
            assert_acknowledged_writes_survive(&disk, &writers);
        });
    }
}

#[test]
fn writes_that_race_the_deletion_of_their_keyspace_fail_alone_and_leave_nothing() {
    watchdog(|| {
        let (db, bystander) = open(threaded(&Disk::new(1)));
        beside(&[&|| bystander.insert("key", "value").unwrap()], || {
            for _ in 0..10 {
                let doomed = db.keyspace("doomed").unwrap();
                let writers = burst(&doomed, || db.delete_keyspace("doomed").unwrap());
                assert!(
                    writers.iter().all(|(error, _)| matches!(error, Error::NoSuchKeyspace { .. }))
                );
            }
        });
        db.compact().unwrap();
        // What is left is the bystander's row, its name, and the count of keyspaces.
        assert_eq!(db.stats().levels.iter().map(|level| level.keys).sum::<u64>(), 3);
    });
}
