//! Everything that the command found, which each output format draws on.

use chastka::{LevelStats, Stats};
use chastka_cli::ycsb::Measurements;
use indicatif::HumanCount;
use serde::Serialize;

use crate::text::counted;

#[derive(Serialize)]
pub(super) struct Report {
    pub(super) workload: String,
    pub(super) table: String,
    pub(super) records: u64,
    pub(super) threads: usize,
    pub(super) durability: String,
    pub(super) phases: Vec<PhaseReport>,
    /// The tree after the last phase.
    pub(super) levels: Vec<Level>,
}

#[derive(Serialize)]
pub(super) struct PhaseReport {
    pub(super) name: String,
    #[serde(flatten)]
    pub(super) measurements: Measurements,
    /// How long background work went on after the last operation. No throughput includes it.
    pub(super) settle_seconds: f64,
    pub(super) filter: FilterSavings,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct FilterSavings {
    pub(super) probes: u64,
    /// Each is a table that did not have to be read.
    pub(super) rejected: u64,
    pub(super) false_positives: u64,
}

#[derive(Serialize)]
pub(super) struct Level {
    pub(super) level: usize,
    pub(super) runs: u64,
    pub(super) tables: u64,
    pub(super) keys: u64,
    pub(super) size_bytes: u64,
}

impl Report {
    fn total(&self, of: impl Fn(&PhaseReport) -> u64) -> u64 {
        self.phases.iter().map(of).sum()
    }

    /// The conditions of the run, as a phrase.
    pub(super) fn conditions(&self) -> String {
        let Self { records, threads, durability, .. } = self;
        let (records, threads) = (counted(*records, "record"), counted(*threads as u64, "thread"));
        format!("{records}, {threads}, durability {durability}")
    }

    /// What was checked and what the filters did, in sentences.
    pub(super) fn findings(&self) -> [String; 2] {
        let total = |of: fn(&PhaseReport) -> u64| HumanCount(self.total(of));
        [
            format!(
                "Checked {} values read: none was wrong.",
                total(|phase| phase.measurements.values_checked)
            ),
            format!(
                "The filters saved {} table reads in {} probes, with {} false positives.",
                total(|phase| phase.filter.rejected),
                total(|phase| phase.filter.probes),
                total(|phase| phase.filter.false_positives),
            ),
        ]
    }
}

impl FilterSavings {
    pub(super) fn between(before: &Stats, after: &Stats) -> Self {
        let (before, after) = (&before.filter, &after.filter);
        Self {
            probes: after.probes - before.probes,
            rejected: after.rejected - before.rejected,
            false_positives: after.false_positives - before.false_positives,
        }
    }
}

impl Level {
    pub(super) fn new((level, stats): (usize, &LevelStats)) -> Self {
        let LevelStats { runs, tables, keys, size_bytes, .. } = *stats;
        Self { level, runs, tables, keys, size_bytes }
    }
}
