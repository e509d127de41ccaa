//! Raw figures, as saved in JSON.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::engines::EngineName;

/// What one engine did in one row, in one round.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Figure {
    pub engine: EngineName,
    pub row: String,
    pub value: f64,
    /// The row should have been served from memory, but read the disk.
    #[serde(default)]
    pub disturbed: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Results {
    pub machine: String,
    /// The size of the main database. The others' sizes follow from it.
    pub records: u64,
    pub figures: Vec<Figure>,
    /// The engines for which some figures were taken from another run.
    pub borrowed: Vec<EngineName>,
}

impl Results {
    pub fn new(machine: String, records: u64) -> Self {
        Self { machine, records, figures: Vec::new(), borrowed: Vec::new() }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
        read().with_context(|| format!("cannot read {path:?}"))
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        fs::write(path, serde_json::to_vec_pretty(self)?)
            .with_context(|| format!("cannot write {path:?}"))
    }

    /// Takes the figures of `other` for each engine and row that has none here.
    pub fn borrow_from(&mut self, mut other: Self) {
        other.figures.retain(|figure| self.values(figure.engine, &figure.row).is_empty());
        for figure in other.figures {
            if !self.borrowed.contains(&figure.engine) {
                self.borrowed.push(figure.engine);
            }
            self.figures.push(figure);
        }
    }

    fn rounds(&self, engine: EngineName, row: &str) -> impl Iterator<Item = &Figure> {
        self.figures.iter().filter(move |figure| figure.engine == engine && figure.row == row)
    }

    /// Whether every round was disturbed.
    pub fn is_disturbed(&self, engine: EngineName, row: &str) -> bool {
        self.rounds(engine, row).map(|figure| figure.disturbed).min() == Some(true)
    }

    /// One value a round, ascending. Disturbed rounds count only if there is no other.
    pub fn values(&self, engine: EngineName, row: &str) -> Vec<f64> {
        let disturbed = self.is_disturbed(engine, row);
        let counted = self.rounds(engine, row).filter(|figure| figure.disturbed == disturbed);
        let mut values: Vec<f64> = counted.map(|figure| figure.value).collect();
        values.sort_by(f64::total_cmp);
        values
    }

    pub fn median(&self, engine: EngineName, row: &str) -> Option<f64> {
        let values = self.values(engine, row);
        Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
    }
}
