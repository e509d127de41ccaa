//! Features that applications ask for, on a small and a large database.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use chastka_cli::ycsb::Records;
use fastrand::Rng;

use super::bench::{BATCH_ROWS, Bench, Until, fill, make_rows, open_and_get, rate, repeat};
use super::counters;
use crate::engines::{Engine, Settings};
use crate::inputs::{Keys, Shape};
use crate::rows::{Row, Unit, spoken};

const INPUT: Shape = Shape::STANDARD;
const SORTED: Shape = Shape { keys: Keys::Sequential, ..INPUT };
const KEYS_A_CALL: usize = 64;
const WINDOWS: u32 = 10;
const OPENS: usize = 3;

/// One of the two sizes.
#[derive(Clone, Copy)]
struct Size {
    name: &'static str,
    /// For the databases that are read, copied or bulk loaded.
    records: u64,
    /// For those that are written a record at a time.
    written: u64,
    window: Duration,
}

impl Size {
    fn both(records: u64, window: Duration) -> [Self; 2] {
        let window = window / WINDOWS;
        [
            Self { name: "small", records: 1000, written: 1000, window },
            Self { name: "large", records: records / 10, written: records / 50, window },
        ]
    }

    fn id(self, feature: &str) -> String {
        format!("feature-{feature}-{}", self.name)
    }
}

pub fn rows(records: u64) -> Vec<Row> {
    let mut rows = Vec::new();
    for size in Size::both(records, Duration::ZERO) {
        let row = |feature, title: &str, count, unit| {
            Row::new(size.id(feature), format!("{title}, {} records", spoken(count)), unit)
        };
        let written = |feature, title| row(feature, title, size.written, Unit::Rate);
        let read = |feature, title| row(feature, title, size.records, Unit::Rate);
        let once = |feature, title| row(feature, title, size.records, Unit::Milliseconds);
        rows.extend([
            written("transfer", "Transactions on two counters"),
            written("update", "Atomic update"),
            written("swap", "Compare-and-swap"),
            written("ttl", "Writes with a time to live"),
            written("queue", "Queue: push and pop"),
            read("batched", "Sorted batches of 1,000, flushed"),
            read("bulk", "Bulk load"),
            read("get-loop", "Loop of gets"),
            read("get-many", "Gets 64 at a time"),
            read("cursor-scan", "Cursor: full scan"),
            read("cursor-seek", "Cursor: seek and read"),
            once("checkpoint", "Checkpoint"),
            once("open", "Open after close, and get"),
            once("read-only", "Read-only open, and get"),
        ]);
    }
    rows
}

pub fn measure<E: Engine>(bench: &mut Bench<'_>) -> Result<()> {
    for size in Size::both(bench.plan.records, bench.plan.window) {
        let ids = ["swap", "update", "transfer"].map(|feature| size.id(feature));
        counters::measure::<E::Counters>(bench, &ids, size.written, size.window)?;
        bench.row(&size.id("ttl"), |bench| expiring_writes::<E>(bench, size))?;
        bench.row(&size.id("queue"), |bench| queue::<E>(bench, size))?;
        sorted_loads::<E>(bench, size)?;

        let dir = bench.scratch()?;
        let db = E::open(dir.path(), bench.settings())?;
        fill(&db, &INPUT, size.records)?;
        bench.keep_warm(dir.path())?;
        reads(bench, &db, size)?;
        bench.let_cool();
        bench.row(&size.id("checkpoint"), |bench| checkpoint(bench, &db, size))?;
        db.close()?;
        for (feature, read_only) in [("open", false), ("read-only", true)] {
            let settings = Settings { read_only, ..bench.settings() };
            bench.row(&size.id(feature), |_| quickest_open::<E>(dir.path(), settings))?;
        }
    }
    Ok(())
}

fn expiring_writes<E: Engine>(bench: &Bench<'_>, size: Size) -> Result<f64> {
    let dir = bench.scratch()?;
    let db = E::open(dir.path(), Settings { expiring: true, ..bench.settings() })?;
    let load = bench.load(&db, &INPUT, size.written, E::settle)?;
    bench.spot_check(&db, &INPUT, size.written)?;
    Ok(load.rate)
}

/// Pushes a job and pops the oldest, on a queue of steady length. An engine that slows as removals
/// pile up gets through fewer of them in the time, which flatters it.
fn queue<E: Engine>(bench: &Bench<'_>, size: Size) -> Result<f64> {
    let dir = bench.scratch()?;
    let db = E::open(dir.path(), bench.settings())?;
    fill(&db, &SORTED, size.written)?;
    let (mut oldest, mut key, mut value) = (0, Vec::new(), Vec::new());
    repeat(size.window * 2, |rng| {
        SORTED.key(oldest + size.written, &mut key);
        SORTED.value(&key, rng, &mut value);
        db.put(&key, &value)?;
        SORTED.key(oldest, &mut key);
        ensure!(db.pop_first()?.as_ref() == Some(&key), "job {oldest} did not come in its turn");
        oldest += 1;
        Ok(1)
    })
}

fn sorted_loads<E: Engine>(bench: &mut Bench<'_>, size: Size) -> Result<()> {
    let rows = make_rows(&SORTED, 0..size.records);
    let timed = |bench: &Bench<'_>, load: &dyn Fn(&E) -> Result<()>| {
        let dir = bench.scratch()?;
        let db = E::open(dir.path(), bench.settings())?;
        let rate = rate(size.records, || load(&db))?;
        bench.spot_check(&db, &SORTED, size.records).map(|()| rate)
    };
    // Both ways end with the rows in synced tables.
    let in_batches = |db: &E| {
        rows.chunks(BATCH_ROWS).try_for_each(|batch| db.put_batch(batch))?;
        db.flush()
    };
    bench.row(&size.id("batched"), |bench| timed(bench, &in_batches))?;
    bench.row(&size.id("bulk"), |bench| timed(bench, &|db| db.ingest(&rows)))
}

fn reads(bench: &mut Bench<'_>, db: &impl Engine, size: Size) -> Result<()> {
    let Size { records, window, .. } = size;
    bench.warm_up(db, &INPUT, records)?;
    bench
        .row(&size.id("get-loop"), |bench| bench.gets(db, &INPUT, records, Until::Time(window)))?;

    // `read` says for how many of the keys it was given a right value.
    let in_groups = |seed, read: &dyn Fn(&[Vec<u8>]) -> Result<usize>| {
        let (mut keys, mut rng) = (vec![Vec::new(); KEYS_A_CALL], Rng::with_seed(seed));
        repeat(window, |_| {
            keys.iter_mut().for_each(|key| INPUT.key(rng.u64(..records), key));
            ensure!(read(&keys)? == keys.len(), "a wrong read");
            Ok(keys.len() as u64)
        })
    };
    let is_right = |key: &[u8], found: Option<&[u8]>| usize::from(INPUT.accepts(key, found));
    bench.row(&size.id("get-many"), |_| {
        in_groups(1, &|keys| {
            let mut right = 0;
            db.get_many(keys, |key, found| right += is_right(key, found)).map(|()| right)
        })
    })?;
    bench.row(&size.id("cursor-seek"), |_| {
        in_groups(2, &|keys| {
            let mut right = 0;
            db.seek_each(keys, |key, value| right += is_right(key, Some(value))).map(|()| right)
        })
    })?;
    bench.row(&size.id("cursor-scan"), |_| {
        repeat(window, |_| {
            let mut right = 0;
            db.cursor_scan(|key, value| right += is_right(key, Some(value)))?;
            ensure!(right as u64 == records, "a scan gave {right} of {records} rows");
            Ok(records)
        })
    })
}

/// Milliseconds for a checkpoint, with some writes not yet flushed.
fn checkpoint<E: Engine>(bench: &Bench<'_>, db: &E, size: Size) -> Result<f64> {
    let records = size.records + 100;
    db.put_batch(&make_rows(&INPUT, size.records..records))?;
    let parent = bench.scratch()?;
    let copy = parent.path().join("copy");
    let began = Instant::now();
    db.checkpoint(&copy)?;
    let elapsed = began.elapsed();
    bench.spot_check(&E::open(&copy, bench.settings())?, &INPUT, records)?;
    Ok(elapsed.as_secs_f64() * 1e3)
}

/// One open is too short to time steadily.
fn quickest_open<E: Engine>(dir: &Path, settings: Settings) -> Result<f64> {
    (0..OPENS).try_fold(f64::INFINITY, |least, _| {
        Ok(least.min(open_and_get::<E>(dir, settings, &INPUT)?.1))
    })
}
