//! The suites. Each lists its rows, and measures them for one engine.

mod bench;
mod beyond;
mod blobs;
mod counters;
mod features;
mod filter;
mod huge;
mod json;
mod kilobyte;
mod latency;
mod prefix;
pub mod real;
mod standard;
mod synced;
mod wide;

use std::process::{Command, ExitStatus, Stdio};
use std::{env, fmt};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use self::bench::Bench;
pub use self::bench::Plan;
use crate::engines::{self, Engine, EngineName};
use crate::results::Figure;
use crate::rows::{Row, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
pub enum Suite {
    /// Load, overwrites, gets, scans, YCSB and cold reads, on one database
    Standard,
    /// A load of 1,000-byte values
    Kilobyte,
    /// Synced writes
    Sync,
    /// Compressed JSON records (needs --earthquakes)
    Json,
    /// Real rows of several kinds: disk used, loads, gets and scans, with LZ4 and with zstd
    Real,
    /// Waits at a steady rate, and in the first scan after many writes
    Latency,
    /// Scans of one owner's rows, with prefix filters
    Prefix,
    /// Other keys, values and operations
    Wide,
    /// Transactions, expiry, queues, checkpoints, bulk load and more
    Features,
    /// Four times the records, under a memory cap (needs the right to make a cgroup)
    Beyond,
    /// Values of 16 KiB and 1 MiB, loaded and overwritten: speed, bytes written and disk used
    Blobs,
    /// Ten times the records, once
    Huge,
}

impl Suite {
    /// Those that the summary draws on.
    pub const DEFAULT: [Self; 8] = [
        Self::Standard,
        Self::Real,
        Self::Beyond,
        Self::Sync,
        Self::Latency,
        Self::Kilobyte,
        Self::Blobs,
        Self::Prefix,
    ];

    /// Whether the suite runs `engine` when no engines are named.
    pub fn usually_runs(self, engine: EngineName) -> bool {
        use EngineName::*;
        match self {
            Self::Kilobyte | Self::Json => engine != Lmdb,
            Self::Prefix => matches!(engine, Chastka | Rocksdb | RocksdbMmap),
            Self::Real | Self::Beyond | Self::Blobs => matches!(engine, Chastka | Rocksdb | Fjall),
            Self::Huge => matches!(engine, Chastka | Rocksdb | RocksdbUniversal),
            _ => true,
        }
    }

    /// The rows that compare engines.
    pub fn rows(self, records: u64) -> Vec<Row> {
        match self {
            Self::Standard => standard::rows(),
            Self::Kilobyte => kilobyte::rows(records),
            Self::Sync => synced::rows(),
            Self::Json => json::rows(records),
            Self::Real => real::tables().into_iter().flat_map(|table| table.rows).collect(),
            Self::Latency => latency::rows(records),
            Self::Wide => wide::rows(records),
            Self::Features => features::rows(records),
            Self::Prefix => prefix::rows(records),
            Self::Beyond => beyond::rows(),
            Self::Blobs => blobs::rows(),
            Self::Huge => huge::rows(records),
        }
    }

    fn measure<E: Engine>(self, bench: &mut Bench<'_>) -> Result<()> {
        match self {
            Self::Standard => standard::measure::<E>(bench),
            Self::Kilobyte => kilobyte::measure::<E>(bench),
            Self::Sync => synced::measure::<E>(bench),
            Self::Json => json::measure::<E>(bench),
            Self::Real => real::measure::<E>(bench),
            Self::Latency => latency::measure::<E>(bench),
            Self::Wide => wide::measure::<E>(bench),
            Self::Features => features::measure::<E>(bench),
            Self::Prefix => prefix::measure::<E>(bench),
            Self::Beyond => beyond::measure::<E>(bench),
            Self::Blobs => blobs::measure::<E>(bench),
            Self::Huge => huge::measure::<E>(bench),
        }
    }
}

/// Every row, in the tables of the full report.
pub fn tables(records: u64) -> Vec<Table> {
    use Suite::*;
    let table = |title: &str, suites: &[Suite]| Table {
        title: title.to_owned(),
        rows: suites.iter().flat_map(|suite| suite.rows(records)).collect(),
    };
    let mut tables = vec![
        table("Main comparison", &[Standard, Kilobyte, Sync, Json, Huge]),
        Table { title: "What the filter buys and costs".to_owned(), rows: filter::rows(records) },
        Table { title: "The runner alone".to_owned(), rows: standard::runner_rows() },
        table("Latency", &[Latency]),
        table("Other inputs and operations", &[Wide]),
        table("Features", &[Features]),
        table("Prefix scans", &[Prefix]),
        table("Beyond memory", &[Beyond]),
        table("Large values", &[Blobs]),
    ];
    tables.extend(real::tables());
    tables
}

/// One suite on one engine: the work of one process.
#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    pub suite: Suite,
    pub engine: EngineName,
    pub plan: Plan,
}

/// The error of a job whose process failed.
#[derive(Debug)]
struct Ended(ExitStatus);

impl fmt::Display for Ended {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "its process ended with {}", self.0)
    }
}

impl Job {
    pub fn measure_in_child(&self) -> Result<Vec<Figure>> {
        let mut child = Command::new(env::current_exe()?);
        child.arg("--job").arg(serde_json::to_string(self)?).stderr(Stdio::inherit());
        let output = child.output()?;
        ensure!(output.status.success(), Ended(output.status));
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    pub fn measure(&self) -> Result<Vec<Figure>> {
        let Self { suite, engine, plan } = self;
        let mut bench = Bench::new(*engine, plan);
        match engine {
            EngineName::Chastka => suite.measure::<engines::chastka::Chastka>(&mut bench)?,
            #[cfg(feature = "rocksdb")]
            EngineName::Rocksdb | EngineName::RocksdbMmap | EngineName::RocksdbUniversal => {
                suite.measure::<engines::rocksdb::Rocksdb>(&mut bench)?;
            }
            #[cfg(feature = "fjall")]
            EngineName::Fjall => suite.measure::<engines::fjall::Fjall>(&mut bench)?,
            #[cfg(feature = "lmdb")]
            EngineName::Lmdb => suite.measure::<engines::lmdb::Lmdb>(&mut bench)?,
            #[cfg(not(all(feature = "rocksdb", feature = "fjall", feature = "lmdb")))]
            other => anyhow::bail!("this build leaves out {}", other.title()),
        }
        Ok(bench.figures)
    }
}
