//! The whole engine under shuttle, which chooses the order of every lock, atomic and disk operation.
//!
//! A failure prints a schedule that `shuttle::replay` runs again.

mod feed;

use std::sync::Arc;

use shuttle::future::block_on;
use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, FailurePersistence, Runner};

use crate::sim::{Disk, Fault, OperationKind};
use crate::sync::{AtomicBool, Ordering, WAKES_ONLY_ONE, thread};
use crate::{Builder, Database, Durability, Error, Keyspace, Pending, Readable, Result, Writable};

const SEED: u64 = 1;
const WRITERS: u8 = 3;
/// Three of these fill a memtable.
const VALUE: [u8; 1000] = [7; 1000];

/// Runs `scenario` under random schedules, and under ones with a few well-placed preemptions.
fn explore(scenario: fn()) {
    let schedules = std::env::var("CHASTKA_SCHEDULES").map_or(500, |count| count.parse().unwrap());
    let mut config = Config::new();
    config.stack_size = 1 << 20;
    config.failure_persistence = FailurePersistence::Print;
    config.silence_warnings = true;
    Runner::new(RandomScheduler::new_from_seed(SEED, schedules), config.clone()).run(scenario);
    Runner::new(PctScheduler::new_from_seed(SEED, 4, schedules), config).run(scenario);
}

fn builder(disk: &Disk) -> Builder {
    Database::builder("/db").simulated(disk).memtable_size(4 << 10)
}

/// A database on a disk before each of whose operations any other thread may run.
fn open(durability: Durability, background_threads: bool) -> (Disk, Database, Keyspace) {
    let disk = Disk::new(thread_rng().r#gen());
    let builder = builder(&disk).durability(durability).background_threads(background_threads);
    let db = builder.open().unwrap();
    let rows = db.keyspace("rows").unwrap();
    db.sync().unwrap();
    disk.intercept(|_, _| {
        thread::sleep(Default::default());
        None
    });
    (disk, db, rows)
}

fn either_durability() -> Durability {
    if thread_rng().r#gen() { Durability::Sync } else { Durability::Buffered }
}

fn on_threads<T: Send>(count: u8, work: impl Fn(u8) -> T + Sync) -> Vec<T> {
    let work = &work;
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..count).map(|index| scope.spawn(move || work(index))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Keys that must be on a disk whose power was cut as soon as they were known.
struct Promise {
    disk: Disk,
    keys: Vec<Vec<u8>>,
}

impl Promise {
    fn new(disk: &Disk, keys: Vec<Vec<u8>>) -> Self {
        Self { disk: disk.copy_after_power_loss(disk.seed()), keys }
    }

    fn check(self) {
        let rows = builder(&self.disk).read_only(true).open().unwrap().keyspace("rows").unwrap();
        for key in self.keys {
            assert!(rows.contains_key(&key).unwrap(), "{key:?} was promised, but lost");
        }
    }
}

fn keys_of(rows: &Keyspace) -> Vec<Vec<u8>> {
    rows.iter().map(|row| row.unwrap().0.to_vec()).collect()
}

fn fail_a_sync_soon(disk: &Disk) {
    let (has_failed, first_step) = (Arc::new(AtomicBool::new(false)), disk.steps());
    let due = first_step + thread_rng().gen_range(0..4);
    disk.intercept(move |_, operation| {
        let is_due = operation.kind == OperationKind::Sync && operation.step >= due;
        (is_due && !has_failed.swap(true, Ordering::SeqCst)).then_some(Fault::Fail)
    });
}

/// Either awaits the commit, with a waker that the checker sees, or waits for it.
fn resolve(pending: Pending) -> Result<()> {
    if thread_rng().r#gen() { block_on(pending) } else { pending.wait() }
}

fn submit(db: &Database, rows: &Keyspace, key: &[u8]) -> Result<Pending> {
    let mut batch = db.batch();
    batch.insert(rows, key, VALUE);
    batch.submit()
}

fn synced_commits() {
    let (disk, db, rows) = open(Durability::Sync, false);
    let promises = on_threads(WRITERS + 1, |writer| {
        [0, 2].map(|round| {
            if writer == WRITERS {
                let seen = keys_of(&rows);
                assert!(seen.len().is_multiple_of(2), "half a batch is visible");
                return Promise::new(&disk, seen);
            }
            let mut batch = db.batch();
            batch.insert(&rows, [writer, round], VALUE);
            batch.insert(&rows, [writer, round + 1], "");
            batch.commit().unwrap();
            let promise = Promise::new(&disk, vec![vec![writer, round]]);
            assert!(rows.contains_key([writer, round]).unwrap(), "a commit is not visible");
            promise
        })
    });
    promises.into_iter().flatten().for_each(Promise::check);
}

#[test]
fn a_synced_commit_is_whole_and_durable_before_it_returns_or_is_seen() {
    explore(synced_commits);
}

#[test]
#[should_panic = "deadlock"]
fn the_checker_finds_a_group_commit_that_wakes_only_one_follower() {
    WAKES_ONLY_ONE.set(true);
    explore(synced_commits);
}

#[test]
fn sync_covers_every_buffered_write_before_it_across_a_change_of_log() {
    explore(|| {
        let (disk, db, rows) = open(Durability::Buffered, true);
        let promises = on_threads(WRITERS, |writer| {
            (0..2).for_each(|round| rows.insert([writer, round], VALUE).unwrap());
            let seen = keys_of(&rows);
            db.sync().unwrap();
            Promise::new(&disk, seen)
        });
        promises.into_iter().for_each(Promise::check);
    });
}

#[test]
fn after_a_failed_sync_nobody_hangs_and_nobody_is_told_of_success() {
    explore(|| {
        let (disk, db, rows) = open(Durability::Sync, false);
        fail_a_sync_soon(&disk);
        let outcomes = on_threads(WRITERS, |writer| {
            let insert = |round| rows.insert([writer, round], "").map(|()| vec![writer, round]);
            (0..3).map(insert).collect::<Vec<_>>()
        });
        let acknowledged = Vec::from_iter(outcomes.into_iter().flatten().flatten());
        assert!(acknowledged.len() < 9 && db.sync().is_err());
        assert_eq!(keys_of(&rows), acknowledged);
        Promise::new(&disk, acknowledged).check();
    });
}

#[test]
fn transactions_lose_no_update_to_each_other_or_to_a_bulk_load() {
    explore(|| {
        let (_disk, db, rows) = open(either_durability(), false);
        on_threads(WRITERS + 1, |writer| {
            if writer == WRITERS {
                let mut load = db.bulk_load();
                load.insert(&rows, "loaded", "").unwrap();
                return load.commit().unwrap();
            }
            for _ in 0..2 {
                let append =
                    |old: Option<&[u8]>| Some([old.unwrap_or_default(), &[writer]].concat());
                rows.update("tally", append).unwrap();
            }
        });
        assert_eq!(rows.get("tally").unwrap().unwrap().len(), 2 * usize::from(WRITERS));
        assert!(rows.contains_key("loaded").unwrap());
    });
}

/// Counts the rows in a transaction, which if it `adds` puts one more after them. Returns the keys
/// that it has thereby shown to exist.
fn count_rows(db: &Database, rows: &Keyspace, adds: bool) -> Result<Vec<Vec<u8>>> {
    db.transact(|tx| {
        let count = tx.iter(rows).count() as u8;
        if adds {
            tx.insert(rows, [count], VALUE);
        }
        Ok(Vec::from_iter((0..count + u8::from(adds)).map(|number| vec![number])))
    })
}

#[test]
fn what_a_transaction_read_ahead_is_durable_when_it_returns_even_if_a_sync_fails() {
    explore(|| {
        let (disk, db, rows) = open(Durability::Sync, false);
        let fails = thread_rng().r#gen();
        if fails {
            fail_a_sync_soon(&disk);
        }
        let promises = on_threads(WRITERS + 1, |writer| {
            let shown = (0..2).filter_map(|_| count_rows(&db, &rows, writer < WRITERS).ok());
            Vec::from_iter(shown.map(|keys| Promise::new(&disk, keys)))
        });
        let added = promises[..WRITERS.into()].iter().flatten().count();
        assert!(fails || added == 2 * usize::from(WRITERS));
        assert_eq!(keys_of(&rows).len(), added);
        promises.into_iter().flatten().for_each(Promise::check);
    });
}

#[test]
fn commits_in_flight_lose_no_update_and_each_resolves_once_it_is_durable() {
    explore(|| {
        let (disk, db, rows) = open(either_durability(), thread_rng().r#gen());
        let promises = on_threads(WRITERS, |writer| {
            let in_flight = [0, 1].map(|round| {
                let mut batch = db.batch();
                batch.insert(&rows, [writer, round], VALUE);
                batch.update(&rows, "tally", |old| Some(vec![old.map_or(0, |old| old[0]) + 1]));
                (batch.submit().unwrap(), vec![writer, round])
            });
            in_flight.map(|(pending, key)| {
                resolve(pending).unwrap();
                assert!(rows.contains_key(&key).unwrap(), "a commit is not visible");
                Promise::new(&disk, vec![key])
            })
        });
        assert_eq!(rows.get("tally").unwrap().unwrap(), [2 * WRITERS]);
        promises.into_iter().flatten().for_each(Promise::check);
    });
}

#[test]
fn a_failed_sync_resolves_every_commit_in_flight_and_none_falsely() {
    explore(|| {
        let (disk, db, rows) = open(Durability::Sync, true);
        fail_a_sync_soon(&disk);
        let acknowledged = on_threads(WRITERS, |writer| {
            let keys = (0..2).map(|round| vec![writer, round]);
            Vec::from_iter(keys.filter(|key| submit(&db, &rows, key).and_then(resolve).is_ok()))
        });
        assert_eq!(keys_of(&rows), acknowledged.concat());
        Promise::new(&disk, acknowledged.concat()).check();
    });
}

#[test]
fn a_reader_keeps_its_row_through_flushes_and_compactions() {
    explore(|| {
        let (_disk, db, rows) = open(either_durability(), true);
        rows.insert("key", [0]).unwrap();
        on_threads(3, |role| {
            for version in 1..3 {
                match role {
                    0 => rows.insert("key", [version]).and_then(|()| db.flush()).unwrap(),
                    1 => db.compact().unwrap(),
                    _ => {
                        let before = rows.get("key").unwrap().expect("the key is absent");
                        let snapshot = db.snapshot();
                        let held = snapshot.get(&rows, "key").unwrap().expect("the key is absent");
                        db.compact().unwrap();
                        assert!(before <= held, "time went back");
                        assert_eq!(snapshot.last(&rows).unwrap().unwrap().1, held);
                    }
                }
            }
        });
    });
}

#[test]
fn close_returns_and_keeps_exactly_what_was_acknowledged() {
    explore(|| {
        let (disk, db, rows) = open(either_durability(), true);
        let acknowledged = on_threads(WRITERS + 1, |writer| {
            let mut keys = Vec::new();
            for key in (0..4).map(|round| vec![writer, round]) {
                // What has been submitted must resolve, whenever the close comes.
                let outcome = match writer % 2 {
                    0 => submit(&db, &rows, &key).map(|pending| resolve(pending).unwrap()),
                    _ => rows.insert(&key, VALUE),
                };
                match outcome {
                    Ok(()) => keys.push(key),
                    Err(error) => assert!(matches!(error, Error::Closed), "{error}"),
                }
                if writer == WRITERS && keys.len() == 2 {
                    db.close().unwrap();
                    break;
                }
            }
            keys
        });
        let disk = disk.copy_after_power_loss(SEED);
        let rows = builder(&disk).read_only(true).open().unwrap().keyspace("rows").unwrap();
        assert_eq!(keys_of(&rows), acknowledged.concat());
    });
}
