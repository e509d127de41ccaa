//! `keyspaces` and `stats`.

use std::fmt::{self, Display, Formatter};

use anyhow::Result;
use chastka::{Database, KeyspaceStats, LevelStats, Prometheus};
use clap::Args;
use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;

use crate::arguments::Location;
use crate::output::{Format, print};
use crate::text::{Columns, Escaped, counted};

#[derive(Args)]
#[command(after_help = "\
Examples:
  chastka keyspaces data
  chastka keyspaces data --json")]
pub struct Keyspaces {
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    format: Format,
}

impl Keyspaces {
    pub fn run(self) -> Result<()> {
        self.format.print(&Names(self.location.read()?.keyspace_names()))
    }
}

#[derive(Serialize)]
struct Names(Vec<String>);

impl Display for Names {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|name| writeln!(out, "{}", Escaped(name)))
    }
}

#[derive(Args)]
#[command(after_help = "\
It shows what the files tell, also beside a running program. That program's cache, stalls and
background errors are known only to itself, through `Database::stats`.

Examples:
  chastka stats data
  chastka stats data --json | jq .size_bytes
  chastka stats data --prometheus")]
pub struct Stats {
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    format: Format,
    /// Print Prometheus's text format, with the directory as the label `database`
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

impl Stats {
    pub fn run(self) -> Result<()> {
        let stats = self.location.read()?.stats();
        if self.prometheus {
            let dir = self.location.dir.to_string_lossy();
            let page = Prometheus::labelled([(&*dir, &stats)]).files_only();
            return print(page.to_string().as_bytes());
        }
        let levels = stats.levels.iter().enumerate().filter(|(_, level)| level.tables > 0);
        self.format.print(&Summary {
            keyspaces: stats.keyspaces.len(),
            total: Files::in_stats(&stats),
            memtable_bytes: stats.memtable_bytes,
            old_version_bytes: stats.pinned.old_version_bytes,
            levels: levels
                .map(|(level, stats)| Level { level, tables: Tables::default().plus(stats) })
                .collect(),
            by_keyspace: stats.keyspaces.iter().map(Keyspace::of).collect(),
        })
    }
}

/// Some tables together.
#[derive(Default, Serialize)]
struct Tables {
    tables: u64,
    runs: u64,
    keys: u64,
    prefixes: u64,
    size_bytes: u64,
    data_bytes: u64,
    filter_bytes: u64,
    raw_key_bytes: u64,
    raw_value_bytes: u64,
}

impl Tables {
    fn plus(self, level: &LevelStats) -> Self {
        Self {
            tables: self.tables + level.tables,
            runs: self.runs + level.runs,
            keys: self.keys + level.keys,
            prefixes: self.prefixes + level.prefixes,
            size_bytes: self.size_bytes + level.size_bytes,
            data_bytes: self.data_bytes + level.data_bytes,
            filter_bytes: self.filter_bytes + level.filter_bytes,
            raw_key_bytes: self.raw_key_bytes + level.raw_key_bytes,
            raw_value_bytes: self.raw_value_bytes + level.raw_value_bytes,
        }
    }
}

/// All tables and blob files.
#[derive(Serialize)]
pub struct Files {
    #[serde(flatten)]
    tables: Tables,
    blob_files: u64,
    blob_bytes: u64,
    live_blob_bytes: u64,
}

impl Files {
    pub fn of(db: &Database) -> Self {
        Self::in_stats(&db.stats())
    }

    fn in_stats(chastka::Stats { levels, blobs, .. }: &chastka::Stats) -> Self {
        Self {
            tables: levels.iter().fold(Tables::default(), Tables::plus),
            blob_files: blobs.files,
            blob_bytes: blobs.size_bytes,
            live_blob_bytes: blobs.live_bytes,
        }
    }
}

impl Display for Files {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let size_bytes = HumanBytes(self.tables.size_bytes + self.blob_bytes);
        write!(out, "{size_bytes} in {}", counted(self.tables.tables, "table"))?;
        if self.blob_files > 0 {
            write!(out, " and {}", counted(self.blob_files, "blob file"))?;
        }
        Ok(())
    }
}

/// Leaves out the library's counters of work done, which start at zero in each process.
#[derive(Serialize)]
struct Summary {
    keyspaces: usize,
    #[serde(flatten)]
    total: Files,
    memtable_bytes: u64,
    old_version_bytes: u64,
    levels: Vec<Level>,
    by_keyspace: Vec<Keyspace>,
}

#[derive(Serialize)]
struct Keyspace {
    name: String,
    keys: u64,
    disk_bytes: u64,
    tables: u64,
    unreadable_tables: u64,
}

impl Keyspace {
    fn of(stats: &KeyspaceStats) -> Self {
        let KeyspaceStats { name, keys, disk_bytes, tables, unreadable_tables, .. } = stats.clone();
        Self { name, keys, disk_bytes, tables, unreadable_tables }
    }
}

#[derive(Serialize)]
struct Level {
    level: usize,
    #[serde(flatten)]
    tables: Tables,
}

impl Display for Summary {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let mut columns = Columns::new(["level", "tables", "runs", "keys", "size"]);
        let mut add = |name: &dyn Display, sum: &Tables| {
            columns.add([
                name,
                &sum.tables,
                &sum.runs,
                &HumanCount(sum.keys),
                &HumanBytes(sum.size_bytes),
            ]);
        };
        self.levels.iter().for_each(|level| add(&level.level, &level.tables));
        add(&"all", &self.total.tables);
        writeln!(out, "{columns}")?;
        let Tables { size_bytes, data_bytes, filter_bytes, raw_key_bytes, raw_value_bytes, .. } =
            self.total.tables;
        let rest_bytes = size_bytes.saturating_sub(data_bytes + filter_bytes);
        writeln!(out, "raw keys:            {}", HumanBytes(raw_key_bytes))?;
        writeln!(out, "raw values:          {}", HumanBytes(raw_value_bytes))?;
        writeln!(out, "both, as stored:     {}", HumanBytes(data_bytes))?;
        writeln!(out, "filters:             {}", HumanBytes(filter_bytes))?;
        writeln!(out, "indexes and footers: {}\n", HumanBytes(rest_bytes))?;
        let Files { blob_files, blob_bytes, live_blob_bytes, .. } = self.total;
        if blob_files > 0 {
            let (files, live) = (counted(blob_files, "blob file"), HumanBytes(live_blob_bytes));
            writeln!(
                out,
                "large values:        {} in {files}, {live} live",
                HumanBytes(blob_bytes)
            )?;
        }
        writeln!(out, "keyspaces:           {}", self.keyspaces)?;
        writeln!(out, "not yet in tables:   {}", HumanBytes(self.memtable_bytes))?;
        writeln!(out, "kept for snapshots:  {}\n", HumanBytes(self.old_version_bytes))?;
        let mut columns = Columns::new(["tables", "keys", "size", "keyspace"]).ending_in_text();
        for Keyspace { name, keys, disk_bytes, tables, unreadable_tables } in &self.by_keyspace {
            let tables = match unreadable_tables {
                0 => tables.to_string(),
                _ => format!("{tables} and {unreadable_tables} unreadable"),
            };
            columns.add([&tables, &HumanCount(*keys), &HumanBytes(*disk_bytes), &Escaped(name)]);
        }
        writeln!(out, "{columns}")?;
        writeln!(out, "The cache, stalls and background errors are known only to the writer.")
    }
}
