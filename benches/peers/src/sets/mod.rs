//! Real data sets, made from what is at hand wherever the project builds. No row is repeated to
//! make a set larger, since that would flatter compression.

mod events;
mod rows;
mod series;
mod sources;

use std::cell::LazyCell;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

pub use self::rows::{RowRef, Rows};
use self::sources::Sources;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
pub enum Set {
    /// A generated time series: region/host/metric/time to a slowly moving float
    Series,
    /// Index entries: a word, a path and a line number to nothing
    Index,
    /// Lines of source: path:number to its text
    Lines,
    /// Identifiers and URLs to a number
    Names,
    /// JSON events of about 250 bytes, from `apt-cache dumpavail`
    Events,
    /// Source files of about 30 KB, by their hash
    Files,
    /// Earthquake reports as they are (needs --earthquakes)
    Quakes,
}

impl Set {
    pub const DEFAULT: [Self; 6] =
        [Self::Series, Self::Index, Self::Lines, Self::Names, Self::Events, Self::Files];

    pub fn id(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Series => "Time series",
            Self::Index => "Index entries",
            Self::Lines => "Lines of source",
            Self::Names => "Names and URLs",
            Self::Events => "JSON events",
            Self::Files => "Source files",
            Self::Quakes => "Earthquake reports",
        }
    }

    pub fn file_in(self, dir: &Path) -> PathBuf {
        dir.join(self.id()).with_extension("rows")
    }
}

/// Writes each of `sets` that `dir` lacks, in random order and with about `limit` rows at most.
pub fn write_missing(
    sets: &[Set],
    dir: &Path,
    limit: usize,
    earthquakes: Option<&Path>,
) -> Result<()> {
    fs::create_dir_all(dir).with_context(|| format!("cannot create {dir:?}"))?;
    let sources = LazyCell::new(Sources::read);
    let sources = || sources.as_ref().map_err(|error| anyhow!("{error:#}"));
    let make = |set| match set {
        Set::Series => Ok(series::rows(limit)),
        Set::Index => Ok(sources()?.index_entries(limit)),
        Set::Lines => Ok(sources()?.lines(limit)),
        Set::Names => Ok(sources()?.names(limit)),
        Set::Events => events::of_packages(limit),
        Set::Files => Ok(sources()?.files(limit)),
        Set::Quakes => events::of_earthquakes(earthquakes.context("it needs --earthquakes")?),
    };
    for &set in sets.iter().filter(|set| !set.file_in(dir).exists()) {
        let rows = make(set).with_context(|| format!("cannot make the set {}", set.id()))?;
        rows.sorted().shuffled(1).write(&set.file_in(dir))?;
    }
    Ok(())
}

fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} ended with {}", output.status);
    Ok(output.stdout)
}
