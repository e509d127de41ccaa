//! How long single operations wait: at a steady rate, in the first scan after many writes, and beside
//! a huge commit.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use chastka_cli::ycsb::Records;
use fastrand::Rng;
use hdrhistogram::Histogram;

use super::bench::{Bench, Until, fill, make_rows};
use crate::engines::{Engine, Settings};
use crate::inputs::Shape;
use crate::rows::{Row, Unit, spoken};

const INPUT: Shape = Shape::STANDARD;
/// Operations a second. Every third is a get, and the others insert new records.
const RATE: u32 = 120_000;
const PRELOADED_SHARE: u64 = 5;
/// At the usual size, these nearly fill the smallest of the engines' memtables.
const UNSCANNED_SHARE: u64 = 25;
const SCANNED_ROWS: usize = 50;
/// A huge commit has a value of 1 MiB for each this many records.
const HUGE_SHARE: u64 = 50_000;
const HUGE_COMMITS: usize = 3;

const OPERATIONS: [&str; 2] = ["write", "get"];
const QUANTILES: [(&str, f64); 3] = [("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];

fn id(operation: &str, quantile: &str) -> String {
    format!("latency-{operation}-{quantile}")
}

pub fn rows(records: u64) -> Vec<Row> {
    let mut rows = Vec::new();
    for operation in OPERATIONS {
        for (name, _) in QUANTILES {
            let title =
                format!("At {} operations a second: {operation}, {name}", spoken(RATE.into()));
            rows.push(Row::new(id(operation, name), title, Unit::Microseconds));
        }
    }
    let title = format!("First scan after {} writes", spoken(records / UNSCANNED_SHARE));
    rows.push(Row::new("latency-first-scan", title, Unit::Microseconds));
    let mebibytes = records.div_ceil(HUGE_SHARE);
    let title = format!("Longest small synced write beside commits of {mebibytes} MiB");
    rows.push(Row::new("latency-beside-huge", title, Unit::Milliseconds));
    rows
}

pub fn measure<E: Engine>(bench: &mut Bench<'_>) -> Result<()> {
    bench.row("latency-first-scan", first_scan::<E>)?;
    bench.row("latency-beside-huge", beside_huge_commits::<E>)?;
    if !OPERATIONS
        .iter()
        .any(|it| QUANTILES.iter().any(|(name, _)| bench.plan.wants(&id(it, name))))
    {
        return Ok(());
    }
    let nanoseconds = at_a_steady_rate::<E>(bench)?;
    for (operation, nanoseconds) in OPERATIONS.into_iter().zip(nanoseconds) {
        for (name, quantile) in QUANTILES {
            bench.note(&id(operation, name), nanoseconds.value_at_quantile(quantile) as f64 / 1e3);
        }
    }
    Ok(())
}

/// The scan comes straight after the last write.
fn first_scan<E: Engine>(bench: &Bench<'_>) -> Result<f64> {
    let dir = bench.scratch()?;
    let db = E::open(dir.path(), bench.settings())?;
    let (records, mut client) = (bench.plan.records / UNSCANNED_SHARE, Client::new());
    (0..records).try_for_each(|number| client.insert(&db, number))?;
    let (began, mut right) = (Instant::now(), 0);
    db.scan(&[], SCANNED_ROWS, |key, value| right += u64::from(INPUT.accepts(key, Some(value))))?;
    let microseconds = began.elapsed().as_secs_f64() * 1e6;
    ensure!(right == records.min(SCANNED_ROWS as u64), "the scan gave {right} right rows");
    Ok(microseconds)
}

fn beside_huge_commits<E: Engine>(bench: &Bench<'_>) -> Result<f64> {
    let dir = bench.scratch()?;
    let db = E::open(dir.path(), Settings { sync: true, ..bench.settings() })?;
    let (huge, count) =
        (Shape { value_bytes: 1 << 20, ..INPUT }, bench.plan.records.div_ceil(HUGE_SHARE));
    let rows = make_rows(&huge, 0..count);
    let (mut client, mut longest) = (Client::new(), Duration::ZERO);
    thread::scope(|scope| {
        let commits = scope.spawn(|| (0..HUGE_COMMITS).try_for_each(|_| db.put_batch(&rows)));
        for number in (count..).take_while(|_| !commits.is_finished()) {
            let began = Instant::now();
            client.insert(&db, number)?;
            longest = longest.max(began.elapsed());
        }
        commits.join().expect("the commits do not panic")
    })?;
    bench.gets(&db, &huge, count, Until::Count(count))?;
    Ok(longest.as_secs_f64() * 1e3)
}

/// Times each operation from when it was due, so that one long wait counts against all that it delays.
fn at_a_steady_rate<E: Engine>(bench: &Bench<'_>) -> Result<[Histogram<u64>; 2]> {
    let dir = bench.scratch()?;
    let db = E::open(dir.path(), bench.settings())?;
    let mut records = bench.plan.records.div_ceil(PRELOADED_SHARE);
    fill(&db, &INPUT, records)?;
    bench.warm_up(&db, &INPUT, records)?;

    let histogram = || Histogram::new_with_max(Duration::from_secs(3600).as_nanos() as u64, 3);
    let (mut writes, mut gets, mut client) = (histogram()?, histogram()?, Client::new());
    let operations = (RATE * bench.plan.sustained()).as_secs();
    let began = Instant::now();
    for operation in 0..operations {
        let due = began + Duration::from_secs(operation) / RATE;
        // A sleep would overshoot by many operations.
        while Instant::now() < due {
            std::hint::spin_loop();
        }
        let waits = if operation % 3 == 2 {
            client.get_any(&db, records)?;
            &mut gets
        } else {
            client.insert(&db, records)?;
            records += 1;
            &mut writes
        };
        waits.record(due.elapsed().as_nanos() as u64)?;
    }
    let held = bench.plan.sustained().div_duration_f64(began.elapsed());
    if held < 0.98 {
        eprint!(" (it held only {:.0}% of the rate)", 100.0 * held);
    }
    Ok([writes, gets])
}

struct Client {
    rng: Rng,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Client {
    fn new() -> Self {
        Self { rng: Rng::with_seed(1), key: Vec::new(), value: Vec::new() }
    }

    fn insert(&mut self, db: &impl Engine, number: u64) -> Result<()> {
        INPUT.key(number, &mut self.key);
        INPUT.value(&self.key, &mut self.rng, &mut self.value);
        db.put(&self.key, &self.value)
    }

    fn get_any(&mut self, db: &impl Engine, records: u64) -> Result<()> {
        INPUT.key(self.rng.u64(..records), &mut self.key);
        ensure!(db.get(&self.key, |found| INPUT.accepts(&self.key, found))?, "a wrong read");
        Ok(())
    }
}
