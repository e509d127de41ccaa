//! What a row of a table is, and what is asked of chastka in it.

use crate::engines::EngineName;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Operations or rows a second. Only here is more better.
    Rate,
    Milliseconds,
    Microseconds,
    Bytes,
    /// Disk used, as a share of the keys and values.
    Percent,
    /// A count or a ratio, which the row's title explains.
    Number,
}

/// What chastka's figure is divided by.
#[derive(Clone, Debug, PartialEq)]
pub enum Baseline {
    /// The best of fjall and of RocksDB in each mode.
    BestLsm,
    BestRocksdb,
    LeveledRocksdb,
    Lmdb,
    /// chastka's own figure in another row.
    OwnRow {
        id: String,
        title: &'static str,
    },
    /// Nothing: the bound is on the figure itself.
    Absolute,
}

impl Baseline {
    pub fn engines(&self) -> &'static [EngineName] {
        use EngineName::*;
        match self {
            Self::BestLsm => &[Rocksdb, RocksdbMmap, RocksdbUniversal, Fjall],
            Self::BestRocksdb => &[Rocksdb, RocksdbMmap, RocksdbUniversal],
            Self::LeveledRocksdb => &[Rocksdb],
            Self::Lmdb => &[Lmdb],
            Self::OwnRow { .. } | Self::Absolute => &[],
        }
    }

    pub fn title(&self) -> &'static str {
        match self {
            Self::BestLsm => "best LSM",
            Self::BestRocksdb => "best RocksDB",
            Self::LeveledRocksdb => "leveled RocksDB",
            Self::Lmdb => "LMDB",
            Self::OwnRow { title, .. } => title,
            Self::Absolute => "",
        }
    }
}

/// chastka's figure over the baseline's must be at least `bound` for a rate, and otherwise at most.
#[derive(Clone, Debug)]
pub struct Target {
    pub baseline: Baseline,
    pub bound: f64,
}

#[derive(Clone, Debug)]
pub struct Row {
    /// Names the row in saved results and in `--rows`.
    pub id: String,
    pub title: String,
    pub unit: Unit,
    pub targets: Vec<Target>,
}

impl Row {
    pub fn new(id: impl Into<String>, title: impl Into<String>, unit: Unit) -> Self {
        Self { id: id.into(), title: title.into(), unit, targets: Vec::new() }
    }

    pub fn rate(id: impl Into<String>, title: impl Into<String>) -> Self {
        Self::new(id, title, Unit::Rate)
    }

    pub fn against(mut self, baseline: Baseline, bound: f64) -> Self {
        self.targets.push(Target { baseline, bound });
        self
    }

    pub fn lsm(self, bound: f64) -> Self {
        self.against(Baseline::BestLsm, bound)
    }

    pub fn lmdb(self, bound: f64) -> Self {
        self.against(Baseline::Lmdb, bound)
    }
}

/// A count as people say it: 5M, 200k, 1,000.
pub fn spoken(count: u64) -> String {
    match count {
        1000 => "1,000".to_owned(),
        _ if count.is_multiple_of(1_000_000) => format!("{}M", count / 1_000_000),
        _ if count.is_multiple_of(1000) => format!("{}k", count / 1000),
        _ => count.to_string(),
    }
}

/// Whether `id` starts with one of `choices`. No choices means every row.
pub fn is_chosen(choices: &[String], id: &str) -> bool {
    choices.is_empty() || choices.iter().any(|start| id.starts_with(start))
}
