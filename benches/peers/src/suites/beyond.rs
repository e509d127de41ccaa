//! Data several times larger than the memory that the process may use.
//!
//! Each engine is loaded once, with no cap. Each trial then gets a copy of that database, settled
//! under the trial's heap and dropped from the page cache, and a new process inside a memory cgroup.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use chastka_cli::ycsb::{CoreWorkload, Records, Requests, Workload};
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::bench::{Bench, Until, fill, repeat};
use super::{Ended, Job, Plan, Suite};
use crate::cgroup::{self, Cgroup};
use crate::engines::{Engine, Settings};
use crate::inputs::{Absent, Shape};
use crate::rows::{Row, Unit};
use crate::system;

const INPUT: Shape = Shape::STANDARD;
/// The database has this many times the records of the main one.
const FACTOR: u64 = 4;
const CAPS_MIB: [usize; 2] = [400, 128];
const MANY_KEYS: usize = 64;
const SHORT_SCAN_ROWS: usize = 50;
const LONG_SCAN_ROWS: usize = 1_000_000;
const SIGKILL: i32 = 9;

/// The part of the suite that one capped process does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    cap_mib: usize,
    /// Writes have a process of their own, so that an engine that they push over the cap keeps its
    /// other figures.
    writes: bool,
    dir: PathBuf,
    cgroup: PathBuf,
}

fn id(cap_mib: usize, work: &str) -> String {
    format!("beyond-{cap_mib}-{work}")
}

pub fn rows() -> Vec<Row> {
    let works = [
        ("get", "uniform get"),
        ("threads", "uniform get, 16 threads"),
        ("zipf", "Zipf get"),
        ("misses", "nine misses to a hit"),
        ("many", "gets 64 at a time"),
        ("short-scan", "scan of 50 rows"),
        ("long-scan", "long scan, rows"),
        ("after-scan", "uniform get, just after that scan"),
        ("ycsb-a", "YCSB A"),
    ];
    let mut rows = Vec::new();
    for cap in CAPS_MIB {
        rows.extend(
            works.map(|(work, title)| Row::rate(id(cap, work), format!("{cap} MiB: {title}"))),
        );
        let title = format!("{cap} MiB: pages read for each uniform get");
        rows.push(Row::new(id(cap, "get-pages"), title, Unit::Number));
    }
    rows
}

pub fn measure<E: Engine>(bench: &mut Bench<'_>) -> Result<()> {
    if let Some(trial) = &bench.plan.trial {
        return run_trial::<E>(bench, trial);
    }
    let loaded = load::<E>(bench)?;
    let reads = rows().into_iter().map(|row| row.id).filter(|row| !row.ends_with("ycsb-a"));
    let wanted_reads: Vec<_> = reads.filter(|row| bench.plan.wants(row)).collect();
    for cap_mib in CAPS_MIB {
        let wants_reads = wanted_reads.iter().any(|row| row.starts_with(&id(cap_mib, "")));
        let wants_writes = bench.plan.wants(&id(cap_mib, "ycsb-a"));
        if !wants_reads && !wants_writes {
            continue;
        }
        let dir = bench.scratch()?;
        copy(&loaded, dir.path())?;
        E::open(dir.path(), settings(bench, cap_mib))?.close()?;
        for writes in wants_reads.then_some(false).into_iter().chain(wants_writes.then_some(true)) {
            system::evict(dir.path())?;
            let group = Cgroup::create(cap_mib << 20)?;
            let trial =
                Trial { cap_mib, writes, dir: dir.path().into(), cgroup: group.path().into() };
            let plan = Plan { trial: Some(trial), ..bench.plan.clone() };
            match (Job { suite: Suite::Beyond, engine: bench.engine, plan }).measure_in_child() {
                Ok(figures) => bench.figures.extend(figures),
                Err(error) if was_killed(&error) => eprint!(" (killed at {cap_mib} MiB)"),
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}

fn was_killed(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|Ended(status)| status.signal() == Some(SIGKILL))
}

/// The engine's loaded database, which is kept beside the real sets and never opened again.
fn load<E: Engine>(bench: &Bench<'_>) -> Result<PathBuf> {
    let records = bench.plan.records * FACTOR;
    let kept = bench.plan.sets_dir.join(format!("beyond-{:?}-{records}", bench.engine));
    if !kept.exists() {
        let dir = tempfile::tempdir_in(&bench.plan.sets_dir)?;
        let db = E::open(dir.path(), bench.settings())?;
        fill(&db, &INPUT, records)?;
        db.close()?;
        fs::rename(dir.keep(), &kept)?;
    }
    Ok(kept)
}

/// Tables never change, so the copy shares them.
fn copy(from: &Path, to: &Path) -> Result<()> {
    let is_table = |file: &Path| {
        file.extension().is_some_and(|extension| extension == "qtable" || extension == "sst")
            || file.parent().is_some_and(|parent| parent.ends_with("tables"))
    };
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        if source.is_dir() {
            fs::create_dir(&target)?;
            copy(&source, &target)?;
        } else if is_table(&source) {
            fs::hard_link(source, target)?;
        } else {
            fs::copy(source, target)?;
        }
    }
    Ok(())
}

/// A quarter of the cap. The peers keep their filters and indexes in memory on top of that.
fn settings(bench: &Bench<'_>, cap_mib: usize) -> Settings {
    let heap_bytes = (cap_mib << 20) / 4;
    Settings {
        cache_bytes: heap_bytes / 2,
        write_buffer_bytes: heap_bytes / 8,
        budget_bytes: Some(heap_bytes),
        ..bench.settings()
    }
}

fn run_trial<E: Engine>(bench: &mut Bench<'_>, trial: &Trial) -> Result<()> {
    cgroup::join(&trial.cgroup)?;
    let (records, window) = (bench.plan.records * FACTOR, bench.plan.window * 2);
    let db = E::open(&trial.dir, settings(bench, trial.cap_mib))?;
    let id = |work| id(trial.cap_mib, work);
    let ycsb = |bench: &Bench<'_>, core, requests, threads, until: Until| {
        until.run(&db, &INPUT, Workload { requests, threads, ..bench.workload(core, records)? })
    };
    let (timed, uniform) = (Until::Time(window), Requests::Uniform);
    // Reads until the cap has been reached, so that every row meets a full page cache.
    ycsb(bench, CoreWorkload::C, uniform, 16, Until::Count(trial.cap_mib as u64 * 256))?;
    if trial.writes {
        let sustained = Until::Time(bench.plan.sustained());
        return bench
            .row(&id("ycsb-a"), |it| ycsb(it, CoreWorkload::A, Requests::Zipfian, 1, sustained));
    }

    let (pages_before, began) = (system::pages_read()?, Instant::now());
    bench.row(&id("get"), |bench| ycsb(bench, CoreWorkload::C, uniform, 1, timed))?;
    if let Some(rate) = bench.figures.last().map(|figure| figure.value) {
        let pages = (system::pages_read()? - pages_before) as f64;
        bench.note(&id("get-pages"), pages / (rate * began.elapsed().as_secs_f64()));
    }
    bench.row(&id("threads"), |bench| ycsb(bench, CoreWorkload::C, uniform, 16, timed))?;
    bench.row(&id("zipf"), |bench| ycsb(bench, CoreWorkload::C, Requests::Zipfian, 1, timed))?;
    let mut reads = Reads { db: &db, records, window, rng: Rng::with_seed(1) };
    bench.row(&id("misses"), |_| reads.mostly_misses())?;
    bench.row(&id("many"), |_| reads.many())?;
    bench.row(&id("short-scan"), |_| Ok(reads.scans(SHORT_SCAN_ROWS)? / SHORT_SCAN_ROWS as f64))?;
    db.settle()?;
    bench.row(&id("long-scan"), |_| reads.scans(LONG_SCAN_ROWS))?;
    let briefly = Until::Time(window / 4);
    bench.row(&id("after-scan"), |bench| ycsb(bench, CoreWorkload::C, uniform, 1, briefly))
}

/// The reads that YCSB lacks. They share one sequence of keys, so none repeats another's.
struct Reads<'a, E> {
    db: &'a E,
    records: u64,
    window: Duration,
    rng: Rng,
}

impl<E: Engine> Reads<'_, E> {
    fn key(&mut self, input: &impl Records) -> Vec<u8> {
        let mut key = Vec::new();
        input.key(self.rng.u64(..self.records), &mut key);
        key
    }

    fn get(&mut self, input: &impl Records) -> Result<()> {
        let key = self.key(input);
        ensure!(self.db.get(&key, |found| input.accepts(&key, found))?, "a get was wrong");
        Ok(())
    }

    fn mostly_misses(&mut self) -> Result<f64> {
        repeat(self.window, |_| {
            (0..9).try_for_each(|_| self.get(&Absent(INPUT.keys)))?;
            self.get(&INPUT).map(|()| 10)
        })
    }

    fn many(&mut self) -> Result<f64> {
        repeat(self.window, |_| {
            let (keys, mut right) = (Vec::from_iter((0..MANY_KEYS).map(|_| self.key(&INPUT))), 0);
            self.db
                .get_many(&keys, |key, found| right += usize::from(INPUT.accepts(key, found)))?;
            ensure!(right == MANY_KEYS, "{right} of {MANY_KEYS} values were right");
            Ok(MANY_KEYS as u64)
        })
    }

    /// Rows a second.
    fn scans(&mut self, limit: usize) -> Result<f64> {
        repeat(self.window, |_| {
            let (from, mut rows, mut right) = (self.key(&INPUT), 0, 0);
            self.db.scan(&from, limit, |key, value| {
                rows += 1;
                right += u64::from(INPUT.accepts(key, Some(value)));
            })?;
            ensure!(rows > 0 && right == rows, "{right} of a scan's {rows} rows were right");
            Ok(rows)
        })
    }
}
