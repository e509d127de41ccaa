//! The steps that the suites share, and the sheet that they write their figures on.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use chastka_cli::ycsb::{self, CoreWorkload, Records, Requests, Store, Workload};
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::beyond::Trial;
use crate::engines::{Direction, Engine, EngineName, KeyValue, Settings, Unsupported};
use crate::resident::Resident;
use crate::results::Figure;
use crate::rows::is_chosen;
use crate::sets::Set;
use crate::system::{self, Written};

pub const BATCH_ROWS: usize = 1000;
/// A warm row that fetches more pages than this from the disk is marked as disturbed.
const STRAY_PAGES: u64 = 64;

/// What the user asked of every suite.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub records: u64,
    /// The unit in which every timed row counts its length.
    pub window: Duration,
    /// Only rows whose ids start with one of these. None means all.
    pub rows: Vec<String>,
    pub earthquakes: Option<PathBuf>,
    pub sets: Vec<Set>,
    /// Where each of `sets` has its file.
    pub sets_dir: PathBuf,
    /// Where the databases are made.
    pub scratch: PathBuf,
    /// Set in a process that a suite has started to run under a memory cap.
    pub trial: Option<Trial>,
}

impl Plan {
    /// How long a row that writes runs, so that every engine flushes and merges in it.
    pub fn sustained(&self) -> Duration {
        self.window * 10
    }

    pub fn wants(&self, row: &str) -> bool {
        is_chosen(&self.rows, row)
    }
}

pub struct Bench<'a> {
    pub engine: EngineName,
    pub plan: &'a Plan,
    pub figures: Vec<Figure>,
    /// Each workload takes the next seed, and a row starts from its own id. So every row has new
    /// keys, and every engine the same ones, whichever other rows it has run.
    seed: Cell<u64>,
    warm: Cell<Option<Resident>>,
}

/// What a load cost.
pub struct Load {
    pub rate: f64,
    pub longest_hundred_ms: f64,
    written: Written,
}

impl Load {
    /// All but the log, for the first load of `db`. The peers' client threads write only the log.
    /// chastka's also flush and compact, when they stall or wait for it to settle.
    pub fn bytes_written(&self, db: &impl Engine) -> u64 {
        let tables_by_client = db.as_chastka().map_or(0, |chastka| {
            self.written.by_this_thread.saturating_sub(chastka.db.stats().written.log_bytes)
        });
        self.written.by_other_threads + tables_by_client
    }
}

impl<'a> Bench<'a> {
    pub fn new(engine: EngineName, plan: &'a Plan) -> Self {
        Self { engine, plan, figures: Vec::new(), seed: Cell::new(0), warm: Cell::new(None) }
    }

    pub fn settings(&self) -> Settings {
        Settings::new(self.engine)
    }

    /// Holds the database in `dir` in memory for the rows that follow.
    pub fn keep_warm(&self, dir: &Path) -> Result<()> {
        let mut resident = Resident::new(dir);
        resident.refresh()?;
        self.warm.set(Some(resident));
        Ok(())
    }

    pub fn let_cool(&self) {
        self.warm.set(None);
    }

    /// A directory for the next database, deleted when dropped.
    pub fn scratch(&self) -> Result<TempDir> {
        self.let_cool();
        // The file system finishes with the last database first, so that no figure pays for that.
        rustix::fs::syncfs(std::fs::File::open(&self.plan.scratch)?)?;
        Ok(tempfile::Builder::new().prefix("peers-").tempdir_in(&self.plan.scratch)?)
    }

    pub fn note(&mut self, row: &str, value: f64) {
        self.figures.push(Figure {
            engine: self.engine,
            row: row.to_owned(),
            value,
            disturbed: false,
        });
    }

    /// Lets the figure of `measured`, if it has one, stand for `row` too.
    pub fn note_again(&mut self, measured: &str, row: &str) {
        let figure = self.figures.iter().rfind(|figure| figure.row == measured).cloned();
        self.figures.extend(figure.map(|figure| Figure { row: row.to_owned(), ..figure }));
    }

    /// Replaces the figures of `row` by what `combine` makes of their values. As between rounds,
    /// disturbed ones count only if there is no other.
    pub fn combine(&mut self, row: &str, combine: fn(&[f64]) -> f64) {
        let parts: Vec<_> = self.figures.extract_if(.., |figure| figure.row == row).collect();
        let Some(best) = parts.iter().min_by_key(|part| part.disturbed) else { return };
        let counted = parts.iter().filter(|part| part.disturbed == best.disturbed);
        let values: Vec<_> = counted.map(|part| part.value).collect();
        self.figures.push(Figure { value: combine(&values), ..best.clone() });
    }

    /// Measures a row, if it is wanted and the engine has what it takes.
    pub fn row(&mut self, row: &str, measure: impl FnOnce(&Self) -> Result<f64>) -> Result<()> {
        if !self.plan.wants(row) {
            return Ok(());
        }
        let repeats = self.figures.iter().filter(|figure| figure.row == row).count() as u64;
        self.seed.set((u64::from_le_bytes(ycsb::stamp(row.as_bytes())) >> 2) + (repeats << 32));
        let is_warm = self.warm.get_mut().as_mut().map(Resident::refresh).transpose()?.is_some();
        let pages_before = system::pages_read()?;
        let value = match measure(self) {
            Err(error) if error.is::<Unsupported>() => return Ok(()),
            outcome => outcome.with_context(|| format!("row {row}"))?,
        };
        let pages = system::pages_read()? - pages_before;
        let disturbed = is_warm && pages > STRAY_PAGES;
        if disturbed {
            eprint!(" ({row} was disturbed: it read {pages} pages from the disk)");
        }
        self.figures.push(Figure { engine: self.engine, row: row.to_owned(), value, disturbed });
        Ok(())
    }

    /// A YCSB workload over `records`, with no end set.
    pub fn workload(&self, core: CoreWorkload, records: u64) -> Result<Workload> {
        let mut properties = core.properties();
        properties.set("recordcount", records);
        properties.set("seed", self.seed.replace(self.seed.get() + 1));
        Workload::from_properties(&mut properties)
    }

    /// Inserts records one by one, and waits for `finish`.
    pub fn load<S: Store>(
        &self,
        db: &S,
        input: &impl Records,
        records: u64,
        finish: impl FnOnce(&S) -> Result<()>,
    ) -> Result<Load> {
        let workload = self.workload(CoreWorkload::C, records)?;
        let written_before = Written::so_far()?;
        let began = Instant::now();
        let inserts = ycsb::load(db, input, &workload, &|_| {})?;
        finish(db)?;
        Ok(Load {
            rate: records as f64 / began.elapsed().as_secs_f64(),
            longest_hundred_ms: inserts.longest_hundred_ms,
            written: Written::so_far()?.since(written_before),
        })
    }

    /// The rate of uniform gets.
    pub fn gets(
        &self,
        db: &impl Store,
        input: &impl Records,
        records: u64,
        until: Until,
    ) -> Result<f64> {
        let workload = self.workload(CoreWorkload::C, records)?;
        until.run(db, input, Workload { requests: Requests::Uniform, ..workload })
    }

    /// Shows that writes whose speed was measured did take place.
    pub fn spot_check(&self, db: &impl Store, input: &impl Records, records: u64) -> Result<()> {
        self.gets(db, input, records, Until::Count(1000)).map(drop)
    }

    /// Reads every row and then some at random, which fills the caches of every engine alike.
    /// It also proves that all the records are there, in order.
    pub fn warm_up(&self, db: &impl Engine, input: &impl Records, records: u64) -> Result<()> {
        let (mut previous, mut ordered) = (Vec::new(), true);
        let rows = checked_walk(db, input, &[], Direction::Forward, |key| {
            ordered &= key > &previous[..];
            key.clone_into(&mut previous);
        })?;
        ensure!(
            ordered && rows == records,
            "a scan gave {rows} of {records} rows, or a wrong order"
        );
        self.gets(db, input, records, Until::Count(records.min(100_000)))?;
        db.settle()
    }
}

/// When a run ends.
#[derive(Clone, Copy)]
pub enum Until {
    Count(u64),
    Time(Duration),
}

impl Until {
    pub fn run(self, db: &impl Store, input: &impl Records, mut workload: Workload) -> Result<f64> {
        match self {
            Self::Count(count) => workload.operation_count = Some(count),
            Self::Time(window) => workload.time_limit = Some(window),
        }
        Ok(ycsb::run(db, input, &workload, &|_| {})?.operations_per_second)
    }
}

/// Repeats `step`, which says how many things it did, for `window`. Gives things a second.
pub fn repeat(window: Duration, mut step: impl FnMut(&mut Rng) -> Result<u64>) -> Result<f64> {
    let (mut rng, mut done, began) = (Rng::with_seed(1), 0, Instant::now());
    loop {
        // Quick steps come in groups, so that the clock is no part of their cost.
        let next_look = done + 32;
        while done < next_look {
            done += step(&mut rng)?;
        }
        let elapsed = began.elapsed();
        if elapsed >= window {
            return Ok(done as f64 / elapsed.as_secs_f64());
        }
    }
}

/// The rate at which `work` does its `count` things.
pub fn rate(count: u64, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let began = Instant::now();
    work()?;
    Ok(count as f64 / began.elapsed().as_secs_f64())
}

/// Walks the rows under `prefix`, checks their values, and counts them.
#[inline]
pub fn checked_walk(
    db: &impl Engine,
    input: &impl Records,
    prefix: &[u8],
    direction: Direction,
    mut visit: impl FnMut(&[u8]),
) -> Result<u64> {
    let (mut rows, mut right) = (0, true);
    db.walk(prefix, direction, |key, value| {
        visit(key);
        rows += 1;
        right = input.accepts(key, Some(value));
        right
    })?;
    ensure!(right, "a scan gave a wrong value");
    Ok(rows)
}

/// Rows a second of whole scans.
pub fn full_scans(
    db: &impl Engine,
    input: &impl Records,
    records: u64,
    direction: Direction,
    window: Duration,
) -> Result<f64> {
    repeat(window, |_| {
        let rows = checked_walk(db, input, &[], direction, |_| {})?;
        ensure!(rows == records, "a scan gave {rows} of {records} rows");
        Ok(rows)
    })
}

/// Opens a database and reads its first record. Gives it and the milliseconds that this took.
pub fn open_and_get<E: Engine>(
    dir: &Path,
    settings: Settings,
    input: &impl Records,
) -> Result<(E, f64)> {
    let mut key = Vec::new();
    input.key(0, &mut key);
    let began = Instant::now();
    let db = E::open(dir, settings)?;
    ensure!(db.get(&key, |found| input.accepts(&key, found))?, "the first get was wrong");
    Ok((db, began.elapsed().as_secs_f64() * 1e3))
}

pub fn make_rows(input: &impl Records, numbers: std::ops::Range<u64>) -> Vec<KeyValue> {
    let mut rng = Rng::with_seed(ycsb::scramble(numbers.start));
    let make = |number| {
        let mut row = KeyValue { key: Vec::new(), value: Vec::new() };
        input.key(number, &mut row.key);
        input.value(&row.key, &mut rng, &mut row.value);
        row
    };
    numbers.map(make).collect()
}

/// Loads and flushes a database whose load is not itself measured.
pub fn fill(db: &impl Engine, input: &impl Records, records: u64) -> Result<()> {
    for start in (0..records).step_by(BATCH_ROWS) {
        db.put_batch(&make_rows(input, start..records.min(start + BATCH_ROWS as u64)))?;
    }
    db.flush()
}
