//! With no free space at all, a database opens and reads, and removed and dead rows give their space back.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use chastka::sim::{Disk, Fault, OperationKind};
use chastka::{Builder, Database, Durability, Error, Readable, Result};
use parking_lot::Mutex;

use crate::common::action::Action;
use crate::common::ledger::Loss;
use crate::common::seeds::{OnFailure, for_each_seed};
use crate::cuts::{Cuts, seeded_driver};

const KEPT_ROWS: u32 = 5;
const VALUE_BYTES: usize = 200;
const HOUR: Duration = Duration::from_secs(3600);

fn builder(disk: &Disk) -> Builder {
    let builder = Database::builder("/db").simulated(disk).durability(Durability::Buffered);
    builder.memtable_size(64 << 10).table_size(16 << 10)
}

fn value(number: u32) -> Vec<u8> {
    let mut bytes = vec![0; VALUE_BYTES];
    fastrand::Rng::with_seed(number.into()).fill(&mut bytes);
    bytes
}

/// Keys in no particular order, so that tables overlap.
fn key(number: u32) -> [u8; 4] {
    number.wrapping_mul(0x9e37_79b9).to_be_bytes()
}

/// A database with a few rows in `kept`, and `junk_rows` in `junk`, on a disk with no byte free.
fn full_disk(junk_rows: u32, is_closed: bool) -> Disk {
    let disk = Disk::new(junk_rows.into());
    let db = builder(&disk).open().unwrap();
    for (name, rows) in [("kept", KEPT_ROWS), ("junk", junk_rows)] {
        let keyspace = db.keyspace(name).unwrap();
        (0..rows).for_each(|number| keyspace.insert(key(number), value(number)).unwrap());
    }
    if is_closed { db.close() } else { db.sync() }.unwrap();
    refilled(disk.copy_after_kill(0))
}

fn refilled(disk: Disk) -> Disk {
    disk.set_capacity(disk.used_bytes());
    disk
}

/// Checks that the keyspace's rows are right, and counts them.
fn rows_in(db: &Database, name: &str) -> u32 {
    if !db.contains_keyspace(name) {
        return 0;
    }
    let keyspace = db.keyspace(name).unwrap();
    let count = keyspace.iter().map(Result::unwrap).count() as u32;
    assert!((0..count).all(|number| keyspace.get(key(number)).unwrap().unwrap() == value(number)));
    count
}

/// Collects what a kill or a loss of power would leave, at each change from now on.
fn crash_at_every_step(disk: &Disk) -> Arc<Mutex<Vec<Disk>>> {
    let images = Arc::new(Mutex::new(Vec::new()));
    let taken = images.clone();
    disk.intercept(move |disk, operation| {
        if operation.kind.changes_disk() {
            let seed = operation.step;
            taken.lock().extend([disk.copy_after_kill(seed), disk.copy_after_power_loss(seed)]);
        }
        None
    });
    images
}

#[track_caller]
fn assert_full(outcome: Result<()>) {
    let error = outcome.unwrap_err();
    assert!(matches!(&error, Error::Io { source, .. } if source.kind() == ErrorKind::StorageFull));
}

fn remove_junk(db: &Database, as_keyspace: bool) -> Result<()> {
    if as_keyspace { db.delete_keyspace("junk") } else { db.keyspace("junk")?.remove_range(..) }
}

#[test]
fn the_orphans_of_a_killed_load_are_removed_before_anything_is_written() {
    let disk = full_disk(100, false);
    disk.set_capacity(disk.used_bytes() + (1 << 20));
    let db = builder(&disk).open().unwrap();
    let junk = db.keyspace("junk").unwrap();
    (100..200).for_each(|number| junk.insert(key(number), value(number)).unwrap());
    disk.intercept(|_, operation| (operation.kind == OperationKind::Remove).then_some(Fault::Kill));
    let mut load = db.bulk_load();
    assert_full(
        (0..).try_for_each(|number: u32| load.insert(&junk, number.to_be_bytes(), value(number))),
    );
    drop(load);

    let disk = refilled(disk.copy_after_kill(0));
    assert!(disk.used_bytes() > 1 << 20);
    let db = builder(&disk).open().unwrap();
    assert!(disk.used_bytes() < 100 << 10 && db.stats().memtable_bytes < 1000);
    db.keyspace("junk").unwrap().insert(key(200), value(200)).unwrap();
    assert_eq!((rows_in(&db, "kept"), rows_in(&db, "junk")), (KEPT_ROWS, 201));
}

#[test]
fn a_removal_frees_a_full_disk_wherever_the_rows_lie() {
    // The rows are only in a log, in one table, or in a log above many tables.
    for junk_rows in [150, 300, 3000] {
        for (is_closed, as_keyspace) in [(false, false), (false, true), (true, false), (true, true)]
        {
            let _context =
                OnFailure(|| format!("with {junk_rows} rows, {is_closed}, {as_keyspace}"));
            let disk = full_disk(junk_rows, is_closed);
            // Other uses, however many, neither fail to open nor take the reserve.
            let files = disk.list("/db").unwrap().len();
            for _ in 0..5 {
                let db = builder(&disk).open().unwrap();
                assert_eq!((rows_in(&db, "kept"), rows_in(&db, "junk")), (KEPT_ROWS, junk_rows));
                assert_full(db.keyspace("junk").unwrap().insert("more", value(0).repeat(20)));
                db.verify().unwrap();
                db.close().unwrap();
            }
            assert!(disk.list("/db").unwrap().len() <= files + 3);

            let db = builder(&disk).open().unwrap();
            remove_junk(&db, as_keyspace).unwrap();
            assert!(disk.used_bytes() < 12 << 10, "{} bytes are used", disk.used_bytes());
            db.keyspace("kept").unwrap().insert(key(KEPT_ROWS), value(KEPT_ROWS)).unwrap();
            db.close().unwrap();
            let db = builder(&disk).open().unwrap();
            assert_eq!((rows_in(&db, "kept"), rows_in(&db, "junk")), (KEPT_ROWS + 1, 0));
            assert!(disk.read("/db/chastka.reserve").is_ok());
        }
    }
}

#[test]
fn a_write_that_meets_a_full_disk_frees_the_rows_that_have_expired() {
    for (is_reopened, value_bytes) in [(false, VALUE_BYTES), (true, VALUE_BYTES), (false, 10_000)] {
        let _context = OnFailure(|| format!("with {is_reopened}, {value_bytes}"));
        let (disk, now) = (full_disk(0, true), Arc::new(Mutex::new(SystemTime::UNIX_EPOCH)));
        let open = || {
            let now = now.clone();
            builder(&disk).clock(move || *now.lock()).open().unwrap()
        };
        disk.set_capacity(600 << 10);
        let mut db = open();
        // A cache that outgrows its disk again and again.
        for round in 0..3 {
            let cache = db.keyspace("junk").unwrap();
            let mut noise = vec![0; value_bytes];
            let mut insert = |number| {
                fastrand::Rng::with_seed(u64::from(number)).fill(&mut noise);
                cache.insert_with_ttl(key(number), &noise, HOUR)
            };
            let numbers = round << 20..;
            let stored = numbers.take_while(|&number| insert(number).is_ok()).count();
            assert!(stored * value_bytes > 250 << 10, "{stored} rows fit in round {round}");
            assert_eq!(cache.iter().count(), stored);
            if is_reopened {
                drop((cache, db));
                disk.set_capacity(disk.used_bytes());
                db = open();
            }
            *now.lock() += 2 * HOUR;
        }
        assert_eq!((rows_in(&db, "kept"), rows_in(&db, "junk")), (KEPT_ROWS, 0));
    }
}

#[test]
fn expired_tables_are_freed_under_newer_rows_that_do_not_fit_in_the_reserve() {
    let (disk, now) = (full_disk(0, true), Arc::new(Mutex::new(SystemTime::UNIX_EPOCH)));
    disk.set_capacity(usize::MAX);
    let time = now.clone();
    let db = builder(&disk).clock(move || *time.lock()).open().unwrap();
    let junk = db.keyspace("junk").unwrap();
    (5000..5200).for_each(|n| junk.insert_with_ttl(key(n), value(n), HOUR).unwrap());
    db.compact().unwrap();
    (0..700).for_each(|n| junk.insert(key(n), value(n)).unwrap());
    disk.set_capacity(disk.used_bytes());
    let insert = |number| junk.insert(key(number), value(number));
    let rows = (700..).find(|&number| insert(number).is_err()).unwrap();
    let snapshot = db.snapshot();
    *now.lock() += 2 * HOUR;
    assert_full(insert(rows));
    assert_eq!(snapshot.iter(&junk).count() as u32, rows + 200);
    drop(snapshot);
    (rows..rows + 100).try_for_each(insert).unwrap();
    assert_eq!(rows_in(&db, "junk"), rows + 100);
}

#[test]
fn a_write_that_meets_a_full_disk_frees_overwritten_and_singly_removed_rows() {
    // The dead rows are in the log, in tables, in the log's blob file, or in sealed blob files.
    for (rows, value_bytes) in [(150, 200), (120, 1000), (5, 10_000), (20, 10_000)] {
        for removes in [false, true] {
            let _context = OnFailure(|| format!("with {rows} of {value_bytes}, {removes}"));
            let disk = full_disk(0, true);
            disk.set_capacity(usize::MAX);
            let db = builder(&disk).open().unwrap();
            let junk = db.keyspace("junk").unwrap();
            let mut noise = vec![0; value_bytes];
            fastrand::Rng::with_seed(1).fill(&mut noise);
            (0..rows).for_each(|n| junk.insert(key(n), &noise).unwrap());
            if rows as usize * value_bytes > 64 << 10 {
                db.flush().unwrap();
            }
            let kill = |n| if removes { junk.remove(key(n)) } else { junk.insert(key(n), "") };
            (0..rows).try_for_each(kill).unwrap();
            disk.set_capacity(disk.used_bytes());

            let kept = db.keyspace("kept").unwrap();
            (KEPT_ROWS..80).for_each(|n| kept.insert(key(n), value(n)).unwrap());
            assert_eq!(rows_in(&db, "kept"), 80);
            let left = junk.iter().map(Result::unwrap).inspect(|row| assert!(row.1.is_empty()));
            assert_eq!(left.count() as u32, if removes { 0 } else { rows });
        }
    }
}

#[test]
fn dead_rows_that_cannot_be_freed_cost_one_attempt_and_none_of_the_reserve() {
    let disk = full_disk(1000, true);
    disk.set_capacity(usize::MAX);
    let db = builder(&disk).open().unwrap();
    let junk = db.keyspace("junk").unwrap();
    (0..400).for_each(|n| junk.insert(key(n), value(n)).unwrap());
    db.flush().unwrap();
    let reserve_bytes = || disk.read("/db/chastka.reserve").unwrap().len();
    let before_bytes = reserve_bytes();
    disk.set_capacity(disk.used_bytes());
    assert_full(junk.insert(key(0), value(0)));
    assert!(db.stats().failed_jobs > 0 && reserve_bytes() == before_bytes);

    assert_full(junk.insert(key(0), value(0)));
    let failed_jobs = db.stats().failed_jobs;
    disk.intercept(|_, operation| {
        let is_for_the_log =
            operation.path.extension().is_some_and(|it| it == "qlog" || it == "synced");
        assert!(is_for_the_log, "{:?} is used", operation.path);
        None
    });
    (0..10).for_each(|n| assert_full(junk.insert(key(n), value(n))));
    disk.heal();
    assert_eq!((db.stats().failed_jobs, rows_in(&db, "junk")), (failed_jobs, 1000));
}

#[test]
fn threads_that_meet_a_full_disk_together_go_on_once_their_rows_expire() {
    let (disk, now) = (full_disk(0, true), Arc::new(Mutex::new(SystemTime::UNIX_EPOCH)));
    // It is full before the writers would wait for a flush that the limit holds back.
    disk.set_capacity(100 << 10);
    let time = now.clone();
    let builder = builder(&disk).background_threads(true).background_rate_limit(1);
    let db = builder.clock(move || *time.lock()).open().unwrap();
    let junk = db.keyspace("junk").unwrap();
    for round in 0..3 {
        let fill = |thread: u32| {
            let fits = |&n: &u32| junk.insert_with_ttl(key(n), value(n), HOUR).is_ok();
            (round << 20 | thread << 16..).take_while(fits).count()
        };
        let stored: usize = std::thread::scope(|scope| {
            let threads = [0, 1, 2, 3].map(|thread| scope.spawn(move || fill(thread)));
            threads.into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        assert!(stored > 200 && junk.iter().count() == stored, "{stored} in round {round}");
        *now.lock() += 2 * HOUR;
    }
}

/// Background merges wait for as long as the reserve is gone.
#[test]
fn a_flush_that_borrows_the_reserve_puts_it_back_with_no_further_write() {
    let disk = full_disk(3000, true);
    disk.set_capacity(usize::MAX);
    let db = builder(&disk).open().unwrap();
    remove_junk(&db, false).unwrap();
    disk.set_capacity(disk.used_bytes());
    db.flush().unwrap();
    assert!(disk.read("/db/chastka.reserve").is_ok());
    assert_eq!((rows_in(&db, "kept"), rows_in(&db, "junk")), (KEPT_ROWS, 0));
}

#[test]
fn a_removal_on_a_full_disk_is_whole_or_absent_after_a_crash_at_any_step() {
    for (junk_rows, is_closed) in [(150, false), (700, false), (700, true)] {
        let disk = full_disk(junk_rows, is_closed);
        let capacity_bytes = disk.used_bytes();
        let images = crash_at_every_step(&disk);
        remove_junk(&builder(&disk).open().unwrap(), true).unwrap();
        let mut outcomes = [0, 0];
        for image in images.lock().drain(..) {
            image.set_capacity(capacity_bytes);
            let db = builder(&image).open().unwrap();
            let junk = rows_in(&db, "junk");
            assert!(rows_in(&db, "kept") == KEPT_ROWS && [0, junk_rows].contains(&junk));
            outcomes[usize::from(junk == 0)] += 1;
            remove_junk(&db, true).and_then(|()| db.compact()).unwrap();
            assert!(image.used_bytes() < 12 << 10);
        }
        assert!(outcomes.iter().all(|&count| count > 10), "{outcomes:?}");
    }
}

#[test]
fn freeing_expired_rows_uncovers_no_older_value_after_a_crash_at_any_step() {
    let disk = full_disk(20, true);
    disk.set_capacity(usize::MAX);
    let open =
        |disk: &Disk, time| builder(disk).clock(move || SystemTime::UNIX_EPOCH + time).open();
    let db = open(&disk, Duration::ZERO).unwrap();
    let junk = db.keyspace("junk").unwrap();
    (0..150).for_each(|n| junk.insert_with_ttl(key(n), value(n + 1), HOUR).unwrap());
    db.flush().unwrap();
    (0..10).for_each(|n| junk.insert(key(n), value(n)).unwrap());
    db.close().unwrap();

    let disk = refilled(disk.copy_after_kill(0));
    let images = crash_at_every_step(&disk);
    let write = |db: &Database| db.keyspace("kept")?.insert(key(0), value(0));
    write(&open(&disk, HOUR).unwrap()).unwrap();
    disk.heal();
    assert!(images.lock().len() > 40);
    for image in images.lock().drain(..) {
        let db = open(&refilled(image), HOUR).unwrap();
        assert_eq!((rows_in(&db, "kept"), rows_in(&db, "junk")), (KEPT_ROWS, 10));
    }
}

#[test]
fn a_history_goes_on_above_logs_that_a_full_disk_kept() {
    use Action::{Batch, BulkLoad, Checkpoint, Flush, Sync, Verify, Write};
    for_each_seed(0..6, |seed| {
        let mut cuts = Cuts::new(seeded_driver(seed));
        cuts.open();
        for first in [Write, Flush, BulkLoad, Checkpoint, Verify] {
            cuts.perform([Batch, Write, Write]);
            cuts.driver.disk.set_capacity(0);
            cuts.kill_and_reopen();
            cuts.driver.disk.set_capacity(usize::MAX);
            cuts.perform([first, Write, Sync, Verify]);
        }
        cuts.finish();
    });
}

#[test]
fn pages_that_a_failed_sync_dropped_are_not_built_upon_on_a_full_disk() {
    for_each_seed(0..40, |seed| {
        let mut driver = seeded_driver(seed);
        driver.settings.durability = Durability::Buffered;
        driver.open(Loss::Unacknowledged).unwrap();
        (0..5).for_each(|_| driver.perform(Action::Write).unwrap());
        driver
            .disk
            .intercept(|_, it| (it.kind == OperationKind::Sync).then_some(Fault::FailPartway));
        let _ = driver.perform(Action::Sync);
        driver.abandon();
        driver.disk.heal();
        driver.disk.set_capacity(0);
        driver.open(Loss::Unsynced).unwrap();
        driver.disk.lose_power();
        driver.abandon();
        driver.open(Loss::Unacknowledged).unwrap();
    });
}
