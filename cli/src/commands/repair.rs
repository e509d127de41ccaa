//! `repair`.

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;

use anyhow::Result;
use chastka::SuspectRange;
use clap::{Args, ValueHint};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::arguments::Location;
use crate::output::Format;
use crate::progress::Job;
use crate::text::{Escaped, Field, counted, tame};

#[derive(Args)]
#[command(after_help = "\
Examples:
  chastka repair data mended
  chastka repair data mended --json | jq .suspect_ranges")]
pub struct Repair {
    #[command(flatten)]
    location: Location,
    /// Where the new database goes: a new or empty directory. DIR is not changed
    #[arg(value_hint = ValueHint::DirPath)]
    new_dir: PathBuf,
    #[command(flatten)]
    format: Format,
}

impl Repair {
    pub fn run(self) -> Result<()> {
        let job = Job::start("repairing");
        let report = job.watch(self.location.builder()).repair(&self.new_dir)?;
        drop(job);
        self.format.print(&Repaired {
            rows: report.rows,
            damage: report.damage.iter().map(ToString::to_string).collect(),
            suspect_ranges: report.suspect_ranges.into_iter().map(Suspect).collect(),
            keyspace_list_is_suspect: report.keyspace_list_is_suspect,
            made_up_names: report.made_up_names,
        })
    }
}

#[derive(Serialize)]
struct Repaired {
    rows: u64,
    damage: Vec<String>,
    suspect_ranges: Vec<Suspect>,
    keyspace_list_is_suspect: bool,
    made_up_names: Vec<String>,
}

impl Display for Repaired {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "copied {}", counted(self.rows, "row"))?;
        for damage in &self.damage {
            writeln!(out, "{}", tame(damage))?;
        }
        for name in &self.made_up_names {
            writeln!(out, "a keyspace lost its name, and is now {name:?}")?;
        }
        if self.keyspace_list_is_suspect {
            writeln!(out, "a keyspace may be missing, or back after its deletion")?;
        }
        if !self.suspect_ranges.is_empty() {
            writeln!(out, "rows may be missing, out of date or back after their removal in:")?;
        } else if !self.keyspace_list_is_suspect {
            writeln!(out, "no row was lost")?;
        }
        self.suspect_ranges.iter().try_for_each(|range| writeln!(out, "  {range}"))
    }
}

struct Suspect(SuspectRange);

impl Display for Suspect {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let SuspectRange { keyspace, start, end, .. } = &self.0;
        write!(out, "keyspace {keyspace:?}, from \"{}\" to ", Escaped(start))?;
        match end {
            Some(end) => write!(out, "\"{}\"", Escaped(end)),
            None => write!(out, "its end"),
        }
    }
}

impl Serialize for Suspect {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("keyspace", &self.0.keyspace)?;
        Field::of(&self.0.start).add_to(&mut map, "from")?;
        if let Some(end) = &self.0.end {
            Field::of(end).add_to(&mut map, "to")?;
        }
        map.end()
    }
}
