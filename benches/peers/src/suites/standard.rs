//! The main table's database: loaded once, then read, scanned, mixed and reopened cold.

use std::hint::black_box;

use anyhow::Result;
use chastka_cli::ycsb::{CoreWorkload, Store, Workload, stamp};

use super::bench::{Bench, Until, full_scans, open_and_get};
use super::filter;
use crate::engines::{Direction, Engine, EngineName};
use crate::inputs::{Absent, Shape};
use crate::rows::{Row, Unit};
use crate::system;

const INPUT: Shape = Shape::STANDARD;
const COLD_GETS: u64 = 10_000;

pub fn rows() -> Vec<Row> {
    let mix = |letter: &str| {
        Row::rate(format!("ycsb-{}", letter.to_lowercase()), format!("YCSB {letter}"))
    };
    vec![
        Row::rate("load", "Random load, settled").lsm(3.0).lmdb(1.5),
        Row::new("load-wait", "Longest 100 writes of the load", Unit::Milliseconds).lsm(0.5),
        Row::new("load-written", "Written by the load, log apart", Unit::Bytes),
        Row::new("load-disk", "Disk used after the load", Unit::Bytes),
        Row::rate("get-present", "Uniform get, key present").lsm(4.0).lmdb(2.0),
        Row::rate("get-absent", "Uniform get, key absent").lsm(2.0).lmdb(4.0),
        mix("A").lsm(3.0).lmdb(1.5),
        mix("B").lsm(3.0).lmdb(1.5),
        mix("C").lsm(3.0).lmdb(1.5),
        mix("D").lsm(3.0).lmdb(1.5),
        mix("E").lsm(4.0).lmdb(0.8),
        Row::rate("ycsb-e-steady", "YCSB E, after 10 s of it").lsm(4.0).lmdb(0.8),
        mix("F").lsm(3.0).lmdb(1.5),
        Row::rate("ycsb-two-threads", "YCSB A, two threads").lsm(3.0).lmdb(2.0),
        Row::rate("scan-forward", "Full scan, rows").lsm(2.0),
        Row::rate("scan-reverse", "Full reverse scan, rows"),
        Row::new("cold-open", "Cold cache: open and first get", Unit::Milliseconds).lsm(0.5),
        Row::rate("cold-gets", "Cold cache: first 10,000 gets").lsm(1.0),
    ]
}

pub fn runner_rows() -> Vec<Row> {
    vec![
        Row::rate("runner-load", "Load, on a store that does nothing"),
        Row::rate("runner-get", "Uniform get, on a store that does nothing"),
        Row::rate("runner-ycsb-a", "YCSB A, on a store that does nothing"),
    ]
}

pub fn measure<E: Engine>(bench: &mut Bench<'_>) -> Result<()> {
    let (records, window) = (bench.plan.records, bench.plan.window);
    let dir = bench.scratch()?;
    let db = E::open(dir.path(), bench.settings())?;

    let load = bench.load(&db, &INPUT, records, E::settle)?;
    bench.note("load", load.rate);
    bench.note("load-wait", load.longest_hundred_ms);
    // LMDB writes through a map, which this count does not see.
    if bench.engine != EngineName::Lmdb {
        bench.note("load-written", load.bytes_written(&db) as f64);
    }
    bench.note("load-disk", system::disk_used_bytes(dir.path())? as f64);

    bench.keep_warm(dir.path())?;
    bench.warm_up(&db, &INPUT, records)?;
    bench.row("get-present", |bench| bench.gets(&db, &INPUT, records, Until::Time(window)))?;
    let absent = Absent(INPUT.keys);
    bench.row("get-absent", |bench| bench.gets(&db, &absent, records, Until::Time(window / 2)))?;
    for (row, direction) in
        [("scan-forward", Direction::Forward), ("scan-reverse", Direction::Reverse)]
    {
        bench.row(row, |_| full_scans(&db, &INPUT, records, direction, window / 2))?;
    }
    if let Some(chastka) = db.as_chastka() {
        filter::measure(bench, chastka, "filter", records)?;
    }
    mixes(bench, &db)?;
    bench.let_cool();

    if bench.plan.wants("cold-open") || bench.plan.wants("cold-gets") {
        db.close()?;
        system::evict(dir.path())?;
        let (db, milliseconds) = open_and_get::<E>(dir.path(), bench.settings(), &INPUT)?;
        bench.note("cold-open", milliseconds);
        bench
            .row("cold-gets", |bench| bench.gets(&db, &INPUT, records, Until::Count(COLD_GETS)))?;
    }
    if bench.engine == EngineName::Chastka {
        runner_alone(bench)?;
    }
    Ok(())
}

/// A mix that writes makes the same number of operations on every engine, so that all hold the same
/// data afterwards. Only E is time-boxed: it is slow, writes little, and comes last.
fn mixes(bench: &mut Bench<'_>, db: &impl Engine) -> Result<()> {
    use CoreWorkload::*;
    let records = bench.plan.records;
    let (counted, timed) = (Until::Count(records * 2 / 25), Until::Time(bench.plan.window));
    for (row, core, threads, until) in [
        ("ycsb-c", C, 1, timed),
        ("ycsb-b", B, 1, counted),
        ("ycsb-a", A, 1, counted),
        ("ycsb-f", F, 1, counted),
        ("ycsb-two-threads", A, 2, counted),
        ("ycsb-d", D, 1, counted),
        ("ycsb-e", E, 1, timed),
    ] {
        bench.row(row, |bench| {
            until.run(db, &INPUT, Workload { threads, ..bench.workload(core, records)? })
        })?;
        db.settle()?;
    }
    // An engine may reshape its tree for scans, once it has seen enough of them.
    let short_scans =
        |bench: &Bench<'_>, until: Until| until.run(db, &INPUT, bench.workload(E, records)?);
    if bench.plan.wants("ycsb-e-steady") {
        short_scans(bench, Until::Time(bench.plan.window * 10))?;
        db.settle()?;
    }
    bench.row("ycsb-e-steady", |bench| short_scans(bench, timed))
}

fn runner_alone(bench: &mut Bench<'_>) -> Result<()> {
    let (records, until) = (bench.plan.records, Until::Count(bench.plan.records / 5));
    bench.row("runner-load", |bench| {
        Ok(bench.load(&DoNothing, &INPUT, records / 5, |_| Ok(()))?.rate)
    })?;
    bench.row("runner-get", |bench| bench.gets(&DoNothing, &INPUT, records, until))?;
    bench.row("runner-ycsb-a", |bench| {
        until.run(&DoNothing, &INPUT, bench.workload(CoreWorkload::A, records)?)
    })
}

/// Keeps nothing, and answers a get with a made-up value that passes the check.
struct DoNothing;

impl Store for DoNothing {
    fn get<T>(&self, key: &[u8], look: impl FnOnce(Option<&[u8]>) -> T) -> Result<T> {
        let mut value = [0; INPUT.value_bytes];
        let stamp = stamp(black_box(key));
        value[..8].copy_from_slice(&stamp);
        value[INPUT.value_bytes - 8..].copy_from_slice(&stamp);
        Ok(look(Some(black_box(&value))))
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        black_box((key, value));
        Ok(())
    }

    fn scan(&self, _: &[u8], _: usize, _: impl FnMut(&[u8], &[u8])) -> Result<()> {
        Ok(())
    }
}
