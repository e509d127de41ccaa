//! Which operations a run makes, on which records, and for how long.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::choose::{Lengths, Requests};
use super::properties::Properties;

/// Far more than any disk holds, and small enough that no sum of counts overflows.
const MAX_COUNT: u64 = 1_000_000_000_000_000;
const MAX_THREADS: usize = 1024;
const MAX_SCAN_LENGTH: usize = i32::MAX as usize;

/// The weight of each kind of operation. Only their ratios matter.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mix {
    /// Reads of one record.
    pub read: f64,
    /// Updates of one record.
    pub update: f64,
    /// Inserts of a new record.
    pub insert: f64,
    /// Short scans.
    pub scan: f64,
    /// Reads, each followed by an update of the same record.
    pub read_modify_write: f64,
}

impl Mix {
    pub(super) fn total(&self) -> f64 {
        self.read + self.update + self.insert + self.scan + self.read_modify_write
    }
}

/// The plan of a load and a run.
#[derive(Clone, Debug)]
pub struct Workload {
    /// The number of the first record that the run inserts.
    pub record_count: u64,
    /// The records that the load inserts. Not empty, and below `record_count`.
    pub loaded: Range<u64>,
    /// How many operations the run makes. Without it, only `time_limit` ends the run.
    pub operation_count: Option<u64>,
    /// Ends the load, or the run, early.
    pub time_limit: Option<Duration>,
    /// The kinds of operation.
    pub mix: Mix,
    /// The records that they go to.
    pub requests: Requests,
    /// How many rows a scan asks for.
    pub scan_lengths: Lengths,
    /// Client threads: at least one.
    pub threads: usize,
    /// The most operations a second, of all threads together.
    pub target: Option<u64>,
    /// The same seed gives each thread the same choices and values.
    pub seed: u64,
}

impl Workload {
    /// Reads a workload with YCSB's names and defaults. An error names the property at fault.
    pub fn from_properties(properties: &mut Properties) -> Result<Self> {
        // Its names in YCSB, in older releases of that, and in go-ycsb.
        let classes =
            ["site.ycsb.workloads.CoreWorkload", "com.yahoo.ycsb.workloads.CoreWorkload", "core"];
        properties.choice("workload", &classes.map(|class| (class, ())))?;
        let record_count = properties.number("recordcount", 0, 1..=MAX_COUNT)?;
        let start = properties.number("insertstart", 0, 0..=record_count - 1)?;
        let rest = record_count - start;
        let mut limit = |name| {
            properties.number(name, 0, 0..=MAX_COUNT).map(|limit| (limit > 0).then_some(limit))
        };
        Ok(Self {
            record_count,
            operation_count: limit("operationcount")?,
            time_limit: limit("maxexecutiontime")?.map(Duration::from_secs),
            target: limit("target")?,
            loaded: start..start + properties.number("insertcount", rest, 1..=rest)?,
            mix: mix(properties)?,
            requests: requests(properties, record_count)?,
            scan_lengths: scan_lengths(properties)?,
            threads: properties.number("threadcount", 1, 1..=MAX_THREADS)?,
            seed: properties.number("seed", 0, 0..=u64::MAX)?,
        })
    }

    /// How many numbers past the loaded ones `zipfian` spreads its ranks over.
    pub(super) fn room_for_inserts(&self) -> u64 {
        (2.0 * self.operation_count.unwrap_or(0) as f64 * self.mix.insert.min(1.0)) as u64
    }
}

fn mix(properties: &mut Properties) -> Result<Mix> {
    let mut weight = |name, default| properties.number(name, default, 0.0..=1e9);
    let mix = Mix {
        read: weight("readproportion", 0.95)?,
        update: weight("updateproportion", 0.05)?,
        insert: weight("insertproportion", 0.0)?,
        scan: weight("scanproportion", 0.0)?,
        read_modify_write: weight("readmodifywriteproportion", 0.0)?,
    };
    ensure!(mix.total() > 0.0, "property readproportion and the other proportions are all 0");
    Ok(mix)
}

fn requests(properties: &mut Properties, record_count: u64) -> Result<Requests> {
    let hotspot = Requests::Hotspot {
        data_fraction: properties.number("hotspotdatafraction", 0.2, 0.0..=1.0)?,
        operation_fraction: properties.number("hotspotopnfraction", 0.8, 0.0..=1.0)?,
    };
    let percentile: f64 = properties.number("exponential.percentile", 95.0, 0.001..=99.999_999)?;
    let fraction = properties.number("exponential.frac", 0.857_142_857_1, 1e-9..=1e9)?;
    let mean_age = record_count as f64 * fraction / -(-percentile / 100.0).ln_1p();
    let distributions = [
        ("uniform", Requests::Uniform),
        ("zipfian", Requests::Zipfian),
        ("latest", Requests::Latest),
        ("sequential", Requests::Sequential),
        ("hotspot", hotspot),
        ("exponential", Requests::Exponential { mean_age }),
    ];
    properties.choice("requestdistribution", &distributions)
}

fn scan_lengths(properties: &mut Properties) -> Result<Lengths> {
    let longest = properties.number("maxscanlength", 1000, 1..=MAX_SCAN_LENGTH)?;
    let range = properties.number("minscanlength", 1, 1..=longest)?..=longest;
    let skewed =
        properties.choice("scanlengthdistribution", &[("uniform", false), ("zipfian", true)])?;
    Ok(if skewed { Lengths::zipfian(range) } else { Lengths::uniform(range) })
}

/// One of YCSB's six standard workloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CoreWorkload {
    /// Half reads, half updates.
    A,
    /// 95% reads, 5% updates.
    B,
    /// Only reads.
    C,
    /// 95% reads of the latest records, 5% inserts.
    D,
    /// 95% scans of 1 to 100 rows, 5% inserts.
    E,
    /// Half reads, half read-modify-writes.
    F,
}

impl CoreWorkload {
    /// All six, in order.
    pub const ALL: [Self; 6] = [Self::A, Self::B, Self::C, Self::D, Self::E, Self::F];

    /// Its mix and distribution. The counts are left to the caller.
    pub fn properties(self) -> Properties {
        let mut properties = Properties::default();
        properties.set("updateproportion", 0);
        properties.set("requestdistribution", if self == Self::D { "latest" } else { "zipfian" });
        properties.set("maxscanlength", 100);
        let shares: &[(&str, f64)] = match self {
            Self::A => &[("read", 0.5), ("update", 0.5)],
            Self::B => &[("read", 0.95), ("update", 0.05)],
            Self::C => &[("read", 1.0)],
            Self::D => &[("read", 0.95), ("insert", 0.05)],
            Self::E => &[("read", 0.0), ("scan", 0.95), ("insert", 0.05)],
            Self::F => &[("read", 0.5), ("readmodifywrite", 0.5)],
        };
        for (operation, share) in shares {
            properties.set(&format!("{operation}proportion"), share);
        }
        properties
    }
}
