//! The heap stays within the budget. This is its own program, because it counts every allocation.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use chastka::Compression;
use chastka::prelude::*;
use chastka::sim::Disk;

const MIB: usize = 1 << 20;

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
static PEAK_BYTES: AtomicUsize = AtomicUsize::new(0);
static TOTAL_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count_growth(bytes: usize) {
    TOTAL_BYTES.fetch_add(bytes, Relaxed);
    PEAK_BYTES.fetch_max(LIVE_BYTES.fetch_add(bytes, Relaxed) + bytes, Relaxed);
}

// SAFETY: every call is passed on unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count_growth(layout.size());
        // SAFETY: the caller's promises are the ones that this needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(start, layout) }
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size_bytes: usize) -> *mut u8 {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        count_growth(size_bytes);
        // SAFETY: as above.
        unsafe { System.realloc(start, layout, size_bytes) }
    }
}

/// What some work did to the heap.
#[derive(Debug)]
struct Heap {
    peak_bytes: usize,
    /// Every allocation together, freed or not.
    total_bytes: usize,
}

fn measure(work: impl FnOnce()) -> Heap {
    let (live, total) = (LIVE_BYTES.load(Relaxed), TOTAL_BYTES.load(Relaxed));
    PEAK_BYTES.store(live, Relaxed);
    work();
    Heap {
        peak_bytes: PEAK_BYTES.load(Relaxed) - live,
        total_bytes: TOTAL_BYTES.load(Relaxed) - total,
    }
}

/// Keeps the other cases from allocating meanwhile.
fn alone() -> impl Sized {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

#[track_caller]
fn assert_within_budget(name: &str, budget_bytes: usize, work: impl FnOnce()) {
    let share = measure(work).peak_bytes as f64 / budget_bytes as f64;
    println!("{name}: {share:.2} of the budget");
    assert!(share <= 1.25, "{name} took {share:.2} of the budget");
}

/// Loads, scans, compacts and repairs `data_bytes` of random rows.
fn check_budget(budget_bytes: usize, data_bytes: usize, keyspaces: usize, value_bytes: usize) {
    let _alone = alone();
    let dir = tempfile::tempdir().unwrap();
    let builder = Database::builder(dir.path().join("db")).memory_budget(budget_bytes);
    let builder = builder.compaction_threads(8);
    let rows = data_bytes / (24 + value_bytes);
    let (mut random, mut row) = (fastrand::Rng::with_seed(1), vec![0; 24 + value_bytes]);
    assert_within_budget(&format!("{rows} rows in {keyspaces} keyspaces"), budget_bytes, || {
        let db = builder.clone().durability(Durability::Buffered).open().unwrap();
        let keyspaces =
            Vec::from_iter((0..keyspaces).map(|n| db.keyspace(&n.to_string()).unwrap()));
        for keyspace in keyspaces.iter().cycle().take(rows) {
            random.fill(&mut row);
            keyspace.insert(&row[..24], &row[24..]).unwrap();
        }
        let count = || keyspaces.iter().flat_map(Keyspace::iter).map(Result::unwrap).count();
        assert_eq!(count(), rows);
        db.compact().unwrap();
        assert_eq!(count(), rows);
    });
    assert_within_budget("their repair", budget_bytes, || {
        assert_eq!(builder.repair(dir.path().join("saved")).unwrap().rows, rows as u64);
    });
}

#[test]
fn ten_budgets_of_data_fit_in_one() {
    check_budget(16 * MIB, 160 * MIB, 1, 400);
    check_budget(4 * MIB, 40 * MIB, 1, 100);
}

#[test]
fn values_that_are_large_beside_the_budget_fit_too() {
    check_budget(16 * MIB, 60 * MIB, 1, MIB);
    check_budget(16 * MIB, 60 * MIB, 1, 3 * MIB);
    check_budget(16 * MIB, 60 * MIB, 1, 8 * MIB);
}

#[test]
fn a_thousand_keyspaces_share_one_budget() {
    check_budget(16 * MIB, 40 * MIB, 1000, 100);
}

/// Writes rows by `write`, and compacts them.
fn check_rows(name: &str, budget_bytes: usize, write: impl FnOnce(&Database, &Keyspace)) {
    let _alone = alone();
    let dir = tempfile::tempdir().unwrap();
    let builder = Database::builder(dir.path().join("db")).memory_budget(budget_bytes);
    assert_within_budget(name, budget_bytes, || {
        let db = builder.durability(Durability::Buffered).open().unwrap();
        write(&db, &db.keyspace("rows").unwrap());
        db.compact().unwrap();
    });
}

#[test]
fn the_longest_keys_fit_after_the_shortest() {
    check_rows("long keys after short ones", 8 * MIB, |_, rows| {
        (0..2048_u32).for_each(|key| rows.insert(key.to_be_bytes(), "").unwrap());
        let (mut random, mut key) = (fastrand::Rng::with_seed(1), vec![1; 65_535]);
        for _ in 0..200 {
            random.fill(&mut key[1..]);
            rows.insert(&key, "").unwrap();
        }
    });
}

#[test]
fn a_prefix_for_every_short_key_fits() {
    check_rows("prefixes", 4 * MIB, |db, _| {
        let options = KeyspaceOptions::new().prefix(Prefix::Bytes(8));
        let (rows, mut random) =
            (db.create_keyspace("owners", options).unwrap(), fastrand::Rng::with_seed(1));
        for number in 0..300_000 {
            let key = random.u64(..).to_be_bytes();
            rows.insert(key, "").unwrap();
            assert!(number % 1000 > 0 || rows.prefix(key).count() == 1);
        }
    });
}

#[test]
fn a_scan_of_an_empty_prefix_allocates_nothing() {
    let _alone = alone();
    let dir = tempfile::tempdir().unwrap();
    let builder = Database::builder(&dir).background_threads(false).hash_seed(1);
    let db = builder.durability(Durability::Buffered).open().unwrap();
    let rows = db.create_keyspace("rows", KeyspaceOptions::new().prefix(Prefix::Bytes(1))).unwrap();
    for item in 0..3 {
        db.flush().unwrap();
        (0..100).for_each(|owner| rows.insert([2 * owner, item], "value").unwrap());
    }
    assert_eq!(rows.prefix([100]).count(), 3);
    let scan_all = || assert!((0..99).all(|owner| rows.prefix([2 * owner + 1]).next().is_none()));
    // The test runner's own threads may allocate at any time, but not every time.
    assert_eq!((0..10).map(|_| measure(scan_all).total_bytes).min(), Some(0));
}

#[test]
fn a_merge_of_many_small_partitions_fits() {
    check_rows("keyspaces with mixed codecs", 4 * MIB, |db, _| {
        let names = Vec::from_iter((0..1500).map(|number| number.to_string()));
        names.iter().for_each(|name| db.keyspace(name).unwrap().insert("key", "").unwrap());
        db.flush().unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for name in names.iter().filter(|_| random.bool()) {
            let options = KeyspaceOptions::new().compression(Compression::None);
            db.create_keyspace(name, options).unwrap();
        }
    });
}

#[test]
#[ignore = "needs 5 GiB of disk"]
fn two_gibibytes_in_one_keyspace_fit_in_64_mebibytes() {
    check_budget(64 * MIB, 2048 * MIB, 1, 100);
}

#[test]
#[ignore = "needs 5 GiB of disk"]
fn two_gibibytes_in_a_thousand_keyspaces_fit_in_64_mebibytes() {
    check_budget(64 * MIB, 2048 * MIB, 1000, 1000);
}

#[test]
fn a_bulk_load_and_a_replay_of_a_larger_budgets_log_fit_too() {
    let _alone = alone();
    let dir = tempfile::tempdir().unwrap();
    let (source, killed) = (dir.path().join("db"), dir.path().join("killed"));
    let db = Database::builder(&source).durability(Durability::Buffered).open().unwrap();
    let (rows, mut value) = (db.keyspace("rows").unwrap(), [0; 1000]);
    fastrand::Rng::with_seed(1).fill(&mut value);
    (0..40_000_u32).for_each(|key| rows.insert(key.to_le_bytes(), value).unwrap());
    std::fs::create_dir(&killed).unwrap();
    for file in source.read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), killed.join(file.file_name())).unwrap();
    }
    db.close().unwrap();
    assert_within_budget("replay and load", 16 * MIB, || {
        let db = Database::builder(&killed).memory_budget(16 * MIB).open().unwrap();
        let (rows, mut load) = (db.keyspace("rows").unwrap(), db.bulk_load());
        (0..500_000_u64).for_each(|key| load.insert(&rows, key.to_be_bytes(), [0; 30]).unwrap());
        load.commit().unwrap();
        assert_eq!(rows.iter().count(), 540_000);
    });
}

#[test]
fn overlapping_range_deletes_with_reads_between_cost_near_linear_memory() {
    let _alone = alone();
    let run = |deletes: u32| {
        let builder = Database::builder("/db").simulated(&Disk::new(1));
        let rows =
            builder.durability(Durability::Buffered).open().unwrap().keyspace("rows").unwrap();
        let (mut random, started) = (fastrand::Rng::with_seed(1), std::time::Instant::now());
        let heap = measure(|| {
            for _ in 0..deletes {
                let start = random.u32(..1 << 30);
                let (key, end) =
                    (start.to_be_bytes(), (start + random.u32(1..1 << 28)).to_be_bytes());
                rows.insert(key, "").unwrap();
                rows.remove_range(key..end).unwrap();
                assert!(!rows.contains_key(key).unwrap());
                assert!(rows.range(key..=key).next().is_none());
            }
        });
        println!("{deletes} range deletes: {:?}, {heap:?}", started.elapsed());
        heap
    };
    let (few, many) = (run(10_000), run(100_000));
    assert!(many.total_bytes < 20 * few.total_bytes && many.peak_bytes < 256 * MIB);
}

#[test]
fn a_cursor_and_a_short_get_allocate_nothing_for_each_row() {
    let _alone = alone();
    let db = Database::builder("/db").simulated(&Disk::new(1)).open().unwrap();
    let rows = db.keyspace("rows").unwrap();
    (0..10_000_u32).for_each(|key| rows.insert(key.to_be_bytes(), [7; 20]).unwrap());
    db.flush().unwrap();
    let read_all = || {
        let (mut cursor, mut count) = (rows.cursor(..), 0);
        while let Some(row) = cursor.next_row().unwrap() {
            assert_eq!(rows.get(row.key()).unwrap().unwrap(), row.value());
            count += 1;
        }
        assert_eq!(count, 10_000);
    };
    // The first reads load the table's index, and grow the thread's buffers.
    (0..2).for_each(|_| read_all());
    let heap = measure(read_all);
    assert!(heap.total_bytes < 10_000, "{heap:?}");
}

#[test]
fn feeds_that_are_not_read_fit_beside_full_memtables() {
    for value_bytes in [10, 1000, MIB] {
        check_rows(&format!("unread feeds of {value_bytes}-byte values"), 8 * MIB, |db, rows| {
            let whole = [db.watch(), rows.watch()].into_iter();
            let feeds = whole.chain((0..=255).map(|byte| rows.watch_prefix([byte])));
            let mut feeds = Vec::from_iter(feeds.map(|watched| watched.unwrap().1));
            let (mut random, mut row) = (fastrand::Rng::with_seed(1), vec![0; 8 + value_bytes]);
            for _ in 0..20 * MIB / (value_bytes + 128) {
                random.fill(&mut row);
                rows.insert(&row[..8], &row[8..]).unwrap();
            }
            assert!(matches!(feeds[0].next(), Some(Err(chastka::Error::Lagged { .. }))));
        });
    }
}

#[test]
fn a_rollback_in_a_large_transaction_copies_none_of_it() {
    let _alone = alone();
    let db = Database::builder("/db").simulated(&Disk::new(1)).open().unwrap();
    let (rows, mut tx) = (db.keyspace("rows").unwrap(), db.transaction());
    (0..20_000_u32).for_each(|key| tx.insert(&rows, key.to_be_bytes(), [7; 500]));
    let mut try_and_undo = |key: u32| {
        let (savepoint, key) = (tx.savepoint(), key.to_be_bytes());
        tx.insert(&rows, key, "");
        tx.remove_prefix(&rows, key);
        assert!(!tx.contains_key(&rows, key).unwrap());
        tx.rollback_to(savepoint).unwrap();
        assert_eq!(tx.range(&rows, key..).next().unwrap().unwrap().1, [7; 500]);
    };
    // The first read indexes the transaction's writes.
    try_and_undo(0);
    let heap = measure(|| (1..100).for_each(try_and_undo));
    assert!(heap.total_bytes < 5 * MIB, "{heap:?}");
}
