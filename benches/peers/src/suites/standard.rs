//! The main table's database: loaded, read as it grows, mixed, reopened cold and overwritten.

use std::hint::black_box;
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use chastka_cli::ycsb::{self, CoreWorkload, Store, Workload, stamp};

use super::bench::{Bench, Until, full_scans, open_and_get, rate};
use super::filter;
use crate::engines::{Direction, Engine, EngineName};
use crate::inputs::{Absent, Shape};
use crate::rows::{Row, Unit};
use crate::system;

const INPUT: Shape = Shape::STANDARD;
const COLD_GETS: u64 = 10_000;
/// After its load, the database grows by a tenth of that in each of this many steps.
const STEPS: u64 = 8;
const STEPPED_RATES: [&str; 3] = ["get-present", "get-absent", "scan-forward"];
const STEPPED_SIZES: [&str; 2] = ["memory", "runs"];

pub fn rows() -> Vec<Row> {
    let mix = |letter: &str| {
        Row::rate(format!("ycsb-{}", letter.to_lowercase()), format!("YCSB {letter}"))
    };
    vec![
        Row::rate("load", "Random load, settled"),
        Row::new("load-wait", "Longest 100 writes of the load", Unit::Milliseconds),
        Row::new("load-written", "Written by the load, log apart", Unit::Bytes),
        Row::new("load-disk", "Disk used after the load", Unit::Bytes),
        Row::rate("overwrite", "Random overwrites, settled"),
        Row::new("overwrite-disk-busy", "Disk used straight after the overwrites", Unit::Percent),
        Row::new("overwrite-disk", "Disk used once they have settled", Unit::Percent),
        Row::new("memory", "Memory used, page cache apart", Unit::Bytes),
        Row::new("runs", "Sorted runs that the reads met", Unit::Number),
        Row::rate("get-present", "Uniform get, key present"),
        Row::rate("get-absent", "Uniform get, key absent"),
        mix("A"),
        mix("B"),
        mix("C"),
        mix("D"),
        mix("E"),
        mix("F"),
        Row::rate("ycsb-two-threads", "YCSB A, two threads"),
        Row::rate("scan-forward", "Full scan, rows"),
        Row::rate("scan-reverse", "Full reverse scan, rows"),
        Row::new("cold-open", "Cold cache: open and first get", Unit::Milliseconds),
        Row::rate("cold-gets", "Cold cache: first 10,000 gets"),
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
    let records = bench.plan.records;
    let dir = bench.scratch()?;
    let db = E::open(dir.path(), bench.settings())?;

    let load = bench.load(&db, &INPUT, records, E::settle)?;
    bench.note("load", load.rate);
    bench.note("load-wait", load.longest_hundred_ms);
    // LMDB writes through a map, which this count does not see.
    if bench.engine != EngineName::Lmdb {
        bench.note("load-written", load.bytes_written(&db) as f64);
    }
    bench.note("load-disk", db.disk_used_bytes(dir.path())? as f64);

    bench.keep_warm(dir.path())?;
    bench.warm_up(&db, &INPUT, records)?;
    if let Some(chastka) = db.as_chastka() {
        filter::measure(bench, chastka, "filter", records)?;
    }
    let records = read_while_growing(bench, &db)?;
    bench.row("scan-reverse", |bench| {
        full_scans(&db, &INPUT, records, Direction::Reverse, bench.plan.window)
    })?;
    mixes(bench, &db, records)?;
    bench.let_cool();

    db.close()?;
    system::evict(dir.path())?;
    let (db, milliseconds) = open_and_get::<E>(dir.path(), bench.settings(), &INPUT)?;
    bench.note("cold-open", milliseconds);
    bench.row("cold-gets", |bench| bench.gets(&db, &INPUT, records, Until::Count(COLD_GETS)))?;
    if bench.plan.wants("overwrite") {
        overwrite(bench, &db, dir.path())?;
    }
    if bench.engine == EngineName::Chastka {
        runner_alone(bench)?;
    }
    Ok(())
}

fn insert(bench: &Bench<'_>, db: &impl Engine, loaded: Range<u64>) -> Result<()> {
    let workload = bench.workload(CoreWorkload::C, loaded.end)?;
    ycsb::load(db, &INPUT, &Workload { loaded, ..workload }, &|_| {}).map(drop)
}

/// A tree's shape goes round in a cycle, and a load may end anywhere in that. So reads are averaged
/// over the shapes that growing takes it through. Gives the number of records at the end.
fn read_while_growing(bench: &mut Bench<'_>, db: &impl Engine) -> Result<u64> {
    let (mut records, brief) = (bench.plan.records, bench.plan.window / 4);
    for _ in 0..STEPS {
        let added = records..records + bench.plan.records / 10;
        records = added.end;
        insert(bench, db, added)?;
        db.settle()?;
        bench.warm_up(db, &INPUT, records)?;
        bench.row("get-present", |it| it.gets(db, &INPUT, records, Until::Time(2 * brief)))?;
        let absent = Absent(INPUT.keys);
        bench.row("get-absent", |it| it.gets(db, &absent, records, Until::Time(brief)))?;
        bench
            .row("scan-forward", |_| full_scans(db, &INPUT, records, Direction::Forward, brief))?;
        bench.note("memory", system::anonymous_bytes()? as f64);
        if let Some(chastka) = db.as_chastka() {
            bench.note("runs", chastka.runs() as f64);
        }
    }
    // The rate of doing equally much in each step.
    let harmonic_mean =
        |rates: &[f64]| rates.len() as f64 / rates.iter().map(|rate| rate.recip()).sum::<f64>();
    let mean = |sizes: &[f64]| sizes.iter().sum::<f64>() / sizes.len() as f64;
    STEPPED_RATES.iter().for_each(|row| bench.combine(row, harmonic_mean));
    STEPPED_SIZES.iter().for_each(|row| bench.combine(row, mean));
    Ok(records)
}

/// Writes the records of the first load again.
fn overwrite(bench: &mut Bench<'_>, db: &impl Engine, dir: &Path) -> Result<()> {
    bench.keep_warm(dir)?;
    let mut raw_bytes = 0;
    db.walk(&[], Direction::Forward, |key, value| {
        raw_bytes += key.len() + value.len();
        true
    })?;
    bench.let_cool();
    let percent = || anyhow::Ok(100.0 * db.disk_used_bytes(dir)? as f64 / raw_bytes as f64);
    let records = bench.plan.records;
    let overwritten = rate(records, || {
        insert(bench, db, 0..records)?;
        bench.note("overwrite-disk-busy", percent()?);
        db.settle()
    })?;
    bench.note("overwrite", overwritten);
    bench.note("overwrite-disk", percent()?);
    bench.spot_check(db, &INPUT, records)
}

/// Those that write least come first, since they leave the tree in the shape that they found.
fn mixes(bench: &mut Bench<'_>, db: &impl Engine, records: u64) -> Result<()> {
    use CoreWorkload::*;
    let sustained = bench.plan.sustained();
    for (row, core, threads, length) in [
        ("ycsb-c", C, 1, sustained / 4),
        ("ycsb-b", B, 1, sustained),
        ("ycsb-d", D, 1, sustained),
        ("ycsb-e", E, 1, sustained),
        ("ycsb-a", A, 1, sustained),
        ("ycsb-f", F, 1, sustained),
        ("ycsb-two-threads", A, 2, sustained),
    ] {
        bench.row(row, |bench| {
            let workload = Workload { threads, ..bench.workload(core, records)? };
            Until::Time(length).run(db, &INPUT, workload)
        })?;
        db.settle()?;
    }
    Ok(())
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
