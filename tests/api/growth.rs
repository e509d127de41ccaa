//! Logs, dead space and the cost of reads stay bounded, however long the history.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use chastka::prelude::*;
use chastka::sim::{Disk, OperationKind};

use crate::support::*;

const MEMTABLE_BYTES: usize = 64 << 10;

fn log_bytes(disk: &Disk) -> usize {
    let logs = files(disk).into_iter().filter(|(path, _)| path.extension().unwrap() == "qlog");
    logs.map(|(_, bytes)| bytes.len()).sum()
}

#[test]
fn a_keyspace_that_is_written_once_pins_no_log_so_replay_stays_short() {
    let disk = Disk::new(1);
    let (db, busy) = open(tiny(&disk));
    db.keyspace("quiet").unwrap().insert("once", "").unwrap();
    for round in 0..100 {
        fill(&busy, 0..37, round, 100);
        assert!(log_bytes(&disk) <= 4 * TINY_BYTES);
    }
    assert!(db.stats().written.log_bytes > 100 * TINY_BYTES as u64);
    disk.kill_process();
    assert!(tiny(&disk).open().unwrap().keyspace("quiet").unwrap().contains_key("once").unwrap());
}

#[test]
fn after_a_clean_close_open_replays_nothing_and_reads_no_filter() {
    let disk = Disk::new(1);
    let (db, rows) = open(tiny(&disk).durability(Durability::Buffered));
    fill(&rows, 0..2000, 0, 100);
    db.close().unwrap();
    assert_eq!(log_bytes(&disk), 0);

    let tables = tiny(&disk).read_only(true).open().unwrap().tables().unwrap();
    let of_rows: Vec<_> = tables.iter().filter(|table| table.first.keyspace.is_some()).collect();
    assert!(of_rows.len() > 20 && of_rows.len() + 1 == tables.len());
    of_rows.iter().for_each(|table| destroy(&disk, &table.file, 0..table.size_bytes));
    let (_db, rows) = open(tiny(&disk));
    assert!(matches!(rows.get(key(1999)), Err(chastka::Error::Corruption { .. })));
}

/// Keeps `backlog` jobs queued. A read that crossed every removed key would never get through.
fn run_queue(jobs: usize, backlog: usize, memtable_bytes: usize) {
    watchdog(move || {
        let (_db, queue) =
            open(threaded(&Disk::new(1)).memtable_size(memtable_bytes).table_size(8 << 20));
        fill(&queue, 0..backlog, 0, 10);
        for tenth in 0..10 {
            let started = Instant::now();
            for job in tenth * jobs / 10..(tenth + 1) * jobs / 10 {
                queue.insert(key(job + backlog), "job").unwrap();
                assert_eq!(queue.first().unwrap().unwrap().0, key(job));
                queue.remove(key(job)).unwrap();
            }
            println!("tenth {tenth}: {:?} a job", started.elapsed() / (jobs / 10) as u32);
        }
    });
}

#[test]
fn a_queue_does_not_slow_down() {
    run_queue(200_000, 10, 64 << 20);
    run_queue(30_000, 5000, 256 << 10);
}

#[test]
#[ignore = "prints what a job costs as a million go by"]
fn a_queue_of_a_million_does_not_slow_down() {
    run_queue(1_000_000, 10, 64 << 20);
    run_queue(1_000_000, 500_000, 64 << 20);
}

#[test]
fn when_everything_is_deleted_the_space_comes_back_unasked() {
    let removals: [fn(&Database, &Keyspace); 3] = [
        |_, rows| (0..600).for_each(|number| rows.remove(key(number)).unwrap()),
        |_, rows| rows.remove_range(..).unwrap(),
        |db, _| db.delete_keyspace("rows").unwrap(),
    ];
    let idle = removals.map(|remove_all| {
        let disk = Disk::new(1);
        let (db, rows) = open(threaded(&disk).memtable_size(1 << 20).table_size(1 << 20));
        fill(&rows, 0..597, 0, 1000);
        fill(&rows, 597..600, 0, 2 << 20);
        remove_all(&db, &rows);
        (disk, db)
    });
    idle.iter().for_each(|(disk, _)| eventually(|| disk.used_bytes() < 100_000));
}

#[test]
fn an_idle_store_settles_near_its_compacted_size() {
    // Each history makes dead space differently: evenly, in one corner, and in a few large values.
    let histories: [fn(&Keyspace); 4] = [
        |rows| (1..4).for_each(|version| drop(fill(rows, shuffled(4000), version, 200))),
        |rows| (1..9).for_each(|version| drop(fill(rows, shuffled(500), version, 200))),
        |rows| (0..4000).step_by(2).for_each(|number| rows.remove(key(number)).unwrap()),
        |rows| {
            [50_000, 0].into_iter().for_each(|len| drop(fill(rows, (0..4000).step_by(200), 1, len)))
        },
    ];
    for (index, history) in histories.into_iter().enumerate() {
        let disk = Disk::new(1);
        let builder = |disk| tiny(disk).memtable_size(MEMTABLE_BYTES).table_size(MEMTABLE_BYTES);
        let (db, rows) = open(builder(&disk).durability(Durability::Buffered));
        fill(&rows, shuffled(4000), 0, 200);
        history(&rows);
        db.wait_idle().unwrap();
        let settled = disk.used_bytes();
        db.compact().unwrap();
        let least = disk.used_bytes();
        assert!(settled <= least * 13 / 10 + MEMTABLE_BYTES, "history {index}: {settled}, {least}");
    }
}

#[test]
fn tables_that_a_range_delete_covers_are_dropped_unread() {
    let disk = Disk::new(1);
    let (db, rows) = open(tiny(&disk));
    fill(&rows, shuffled(2000), 0, 100);
    db.compact().unwrap();
    let mut covered = db.tables().unwrap();
    covered.retain(|table| table.first.key >= key(100) && table.last.key < key(1900));
    covered.retain(|table| table.first.keyspace.is_some());
    assert!(covered.len() > 10);
    db.close().unwrap();
    covered.iter().for_each(|table| destroy(&disk, &table.file, 0..table.size_bytes));

    let (db, rows) = open(tiny(&disk));
    rows.remove_range(key(100)..key(1900)).unwrap();
    db.flush().unwrap();
    assert!(covered.iter().all(|table| disk.read(&table.file).is_err()));
    db.verify().unwrap();
    assert_eq!(collect(rows.iter()).len(), 200);
}

#[test]
fn stats_show_what_snapshots_and_iterators_pin() {
    let (db, rows) = open(tiny(&Disk::new(1)));
    fill(&rows, shuffled(500), 0, 100);
    let (snapshot, iter, before) = (db.snapshot(), rows.iter(), table_bytes(&db));
    fill(&rows, shuffled(500), 1, 100);
    db.compact().unwrap();
    let pinned = db.stats().pinned;
    assert!(pinned.snapshots == 1 && pinned.old_version_bytes >= 500 * 100, "{pinned:?}");
    assert!(pinned.table_bytes > before / 2 && pinned.memtable_bytes > 0, "{pinned:?}");
    drop((snapshot, iter));
    db.wait_idle().unwrap();
    let pinned = db.stats().pinned;
    assert_eq!(pinned.snapshots + pinned.table_bytes + pinned.memtable_bytes, 0);
    assert!(pinned.old_version_bytes < 500 * 100 / 10, "{pinned:?}");
}

#[test]
fn a_long_log_that_is_replayed_under_tiny_settings_leaves_few_runs() {
    let disk = Disk::new(1);
    let (_db, rows) = open(tiny(&disk).memtable_size(2 << 20));
    let expected = fill(&rows, shuffled(4000), 0, 100);
    disk.kill_process();
    // The open goes on to merge the runs, so look at what the replay alone has left.
    let replayed = Arc::new(OnceLock::new());
    let copy = replayed.clone();
    disk.intercept(move |disk, operation| {
        if operation.kind == OperationKind::Remove && operation.path.extension()? == "qlog" {
            copy.get_or_init(|| disk.copy_after_kill(1));
        }
        None
    });
    let (db, rows) = open(tiny(&disk));
    let levels = tiny(replayed.get().unwrap()).read_only(true).open().unwrap().stats().levels;
    assert!((33..80).contains(&levels[0].runs), "{levels:?}");
    assert_reads(&db.snapshot(), &rows, &expected, []);
}

#[test]
fn bulk_loads_wait_for_a_compaction_that_is_far_behind() {
    let disk = Disk::new(1);
    let (db, rows) = open(threaded(&disk));
    let far_behind = std::sync::Arc::new(std::sync::OnceLock::new());
    let gate = far_behind.clone();
    disk.intercept(move |_, _| {
        if std::thread::current().name() == Some("chastka-compact") {
            gate.wait();
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        None
    });
    for _ in 0..100 {
        let mut load = db.bulk_load();
        (0..10).for_each(|number| load.insert(&rows, key(number), "").unwrap());
        load.commit().unwrap();
        let runs = db.stats().levels[0].runs;
        if runs >= 30 {
            far_behind.get_or_init(|| ());
        }
        assert!(runs <= 33, "{:?}", db.stats().levels);
    }
    assert!(far_behind.set(()).is_err(), "compaction was never far behind");
}

#[test]
fn a_program_that_only_opens_writes_and_closes_does_not_pile_up_tables() {
    let overlapping: fn(usize) -> [usize; 2] = |run| [run, 1000 + run];
    let appended: fn(usize) -> [usize; 2] = |run| [2 * run, 2 * run + 1];
    for keys_of in [overlapping, appended] {
        let disk = Disk::new(1);
        for run in 0..150 {
            let (db, rows) = open(Database::builder(DIR).simulated(&disk));
            let level_0 = &db.stats().levels[0];
            assert!(level_0.runs <= 17 && level_0.tables <= 65, "{level_0:?}");
            assert_eq!(rows.iter().count(), 2 * run);
            fill(&rows, keys_of(run), 0, 10);
        }
    }
}

#[test]
fn large_batches_neither_pile_up_in_memory_nor_stay_there() {
    const BUDGET_BYTES: usize = 1 << 20;
    let (db, rows) = open(threaded(&Disk::new(1)).table_size(1 << 20).memory_budget(BUDGET_BYTES));
    let value = noise(0, 1000);
    for round in 0..10 {
        let mut batch = db.batch();
        (0..600).for_each(|number| batch.insert(&rows, key(600 * round + number), &value));
        batch.commit().unwrap();
        assert!(db.stats().memtable_bytes < BUDGET_BYTES as u64);
    }
    eventually(|| db.stats().memtable_bytes == 0);
}

#[test]
fn snapshots_of_a_queue_see_their_own_first_job_without_crossing_all_the_removed_ones() {
    watchdog(|| {
        let (db, queue) = open(threaded(&Disk::new(1)).memtable_size(64 << 20));
        let mut random = fastrand::Rng::with_seed(1);
        let mut jobs = std::collections::BTreeSet::new();
        let mut held = std::collections::VecDeque::new();
        for step in 0..100_000 {
            // Now and then a job that was done comes again, in the middle of the dead keys.
            let job = key(if random.u32(..5000) == 0 { random.usize(..=step) } else { step });
            queue.insert(&job, "").unwrap();
            jobs.insert(job);
            held.push_back((db.snapshot(), jobs.first().cloned()));
            while jobs.len() > step / 10_000 % 2 * 20 {
                assert_eq!(queue.pop_first().unwrap().unwrap().0, jobs.pop_first().unwrap());
            }
            if held.len() > 30 {
                let (snapshot, first) = held.pop_front().unwrap();
                assert_eq!(snapshot.first(&queue).unwrap().map(|(key, _)| key.to_vec()), first);
            }
        }
    });
}

#[test]
fn versions_that_snapshots_hold_are_not_rewritten_at_every_merge() {
    // A 32nd of 100 versions of 2 MiB under a budget of 4 MiB.
    const VALUE_BYTES: usize = 64 << 10;
    let builder = Database::builder(DIR).simulated(&Disk::new(1)).durability(Durability::Buffered);
    let (db, rows) = open(builder.memory_budget(2 * VALUE_BYTES));
    let write = |version| rows.insert("key", noise(version, VALUE_BYTES)).map(|()| db.snapshot());
    let snapshots: Vec<_> = (0..100).map(write).collect::<Result<_, _>>().unwrap();
    db.wait_idle().unwrap();
    let merged_bytes = db.stats().written.compaction_bytes;
    assert!(merged_bytes <= 4 * 100 * VALUE_BYTES as u64, "{merged_bytes} bytes");
    for (version, snapshot) in snapshots.iter().enumerate() {
        assert!(snapshot.get(&rows, "key").unwrap().unwrap() == noise(version, VALUE_BYTES));
    }
}

#[test]
fn wait_idle_outlasts_a_background_thread_that_has_begun_to_reclaim_space() {
    let (disk, clock) = (Disk::new(1), ManualClock::default());
    let (db, rows) = open(threaded(&disk).clock(clock.source()));
    for number in 0..3000 {
        let until = at_second(if number % 2 == 0 { 10 } else { 1000 });
        rows.insert_until(key(number), noise(number, 100), until).unwrap();
    }
    db.compact().unwrap();
    let (before, has_begun) = (table_bytes(&db), Arc::new(OnceLock::new()));
    let begun = has_begun.clone();
    disk.intercept(move |_, operation| {
        if operation.kind == OperationKind::Create {
            begun.get_or_init(|| ());
            // The waiter gets its turn before the job has ended.
            thread::sleep(Duration::from_millis(2));
        }
        None
    });
    clock.set(20);
    eventually(|| has_begun.get().is_some());
    db.wait_idle().unwrap();
    assert!(table_bytes(&db) < before * 2 / 3, "{} of {before} bytes", table_bytes(&db));
}
