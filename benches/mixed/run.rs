//! What a scenario is given, and how it times its work and reports.

use std::path::PathBuf;
use std::str::FromStr;
use std::thread;
use std::time::{Duration, Instant};

use chastka::Builder;
use chastka::prelude::*;

pub type Error = Box<dyn std::error::Error + Send + Sync>;
pub type Result<T = ()> = std::result::Result<T, Error>;

pub const MIB: f64 = (1 << 20) as f64;
const ALONE: Duration = Duration::from_millis(200);
/// Long enough for several flushes and merges.
const TOGETHER: Duration = Duration::from_millis(1500);

pub struct Scenario {
    pub name: &'static str,
    /// The smaller of the two.
    pub size: u64,
    /// What the size counts.
    pub unit: &'static str,
    pub run: fn(&Run) -> Result,
}

/// One scenario at one size.
pub struct Run {
    pub size: u64,
    /// Empty at first.
    pub dir: PathBuf,
}

impl Run {
    pub fn path(&self) -> PathBuf {
        self.dir.join("db")
    }

    pub fn builder(&self) -> Builder {
        Database::builder(self.path()).durability(Durability::Buffered)
    }

    /// A database, and a keyspace in it.
    pub fn open(&self) -> Result<(Database, Keyspace)> {
        open(self.builder())
    }
}

pub fn open(builder: Builder) -> Result<(Database, Keyspace)> {
    let db = builder.open()?;
    let rows = db.keyspace("rows")?;
    Ok((db, rows))
}

/// A cost, as it passes from a scenario's process to the report.
pub struct Figure {
    pub what: String,
    pub unit: String,
    pub value: f64,
}

/// Passes a figure on at once, so that it outlives a scenario that is then stopped.
pub fn report(what: &str, value: f64, unit: &str) {
    println!("{what}\t{value}\t{unit}");
}

impl FromStr for Figure {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self> {
        let [what, value, unit] = line.split('\t').collect::<Vec<_>>()[..] else {
            return Err(format!("{line:?} is not a figure").into());
        };
        Ok(Self { what: what.to_owned(), unit: unit.to_owned(), value: value.parse()? })
    }
}

/// How long the calls of one operation took.
#[derive(Clone, Copy, Default)]
pub struct Timing {
    pub calls: u64,
    total: Duration,
    longest: Duration,
}

impl Timing {
    pub fn add(&mut self, operation: impl FnOnce() -> Result) -> Result {
        let began = Instant::now();
        operation()?;
        let taken = began.elapsed();
        (self.calls, self.total) = (self.calls + 1, self.total + taken);
        self.longest = self.longest.max(taken);
        Ok(())
    }

    /// Calls `operation` with each number below `calls`.
    pub fn of(calls: u64, mut operation: impl FnMut(u64) -> Result) -> Result<Self> {
        let mut timing = Self::default();
        (0..calls).try_for_each(|call| timing.add(|| operation(call))).map(|()| timing)
    }

    /// Calls `operation` with 0, 1, 2 and so on for a short while.
    pub fn repeat(operation: impl FnMut(u64) -> Result) -> Result<Self> {
        Self::until(Instant::now() + ALONE, operation)
    }

    fn until(end: Instant, mut operation: impl FnMut(u64) -> Result) -> Result<Self> {
        let mut timing = Self::default();
        while timing.calls == 0 || Instant::now() < end {
            let call = timing.calls;
            timing.add(|| operation(call))?;
        }
        Ok(timing)
    }

    pub fn report(self, what: &str) {
        self.report_each(what, 1);
    }

    /// Reports the time for one of the `things` that each call dealt with.
    pub fn report_each(self, what: &str, things: u64) {
        report(what, self.total.as_secs_f64() * 1e6 / (self.calls * things) as f64, "µs");
    }

    pub fn report_with_longest(self, what: &str) {
        self.report(what);
        report(&format!("{what}, longest"), self.longest.as_secs_f64() * 1e3, "ms");
    }
}

/// What one thread does again and again, given the number of its earlier calls.
pub type Operation<'a> = &'a (dyn Fn(u64) -> Result + Sync);

/// Repeats each operation on a thread of its own. All stop at one time, which frees any that starved.
pub fn together(operations: &[Operation<'_>]) -> Result<Vec<Timing>> {
    let end = Instant::now() + TOGETHER;
    thread::scope(|scope| {
        let start = |&operation| scope.spawn(move || Timing::until(end, operation));
        let threads: Vec<_> = operations.iter().map(start).collect();
        threads.into_iter().map(|thread| thread.join().map_err(|_| "a check failed")?).collect()
    })
}
