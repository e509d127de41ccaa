//! `load`.

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;

use anyhow::Result;
use chastka::Durability;
use clap::Args;
use serde::Serialize;

use crate::arguments::{KeyspaceSettings, Location, keyspace_name};
use crate::input::Input;
use crate::load::{CheckedInput, Dialect, KeyField};
use crate::output::Format;
use crate::text::counted;

#[derive(Args)]
#[command(after_help = "\
Examples:
  chastka load data backup.jsonl
  chastka dump data | chastka load copy
  chastka load data users.jsonl --key id --keyspace users
  chastka load data mongo-export.json --key '/_id/$oid'
  jq -c '.features[]' quakes.json | chastka load data --key id")]
pub struct Load {
    #[command(flatten)]
    location: Location,
    /// JSON Lines, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Take any records: this field of each is its key, and the whole line its value. A JSON
    /// Pointer, which starts with /, reaches a nested field
    #[arg(long, value_name = "FIELD")]
    key: Option<KeyField>,
    /// Put every row into this keyspace [default: the one that its line names, or "default"]
    #[arg(short, long, value_name = "NAME", value_parser = keyspace_name)]
    keyspace: Option<String>,
    #[command(flatten)]
    settings: KeyspaceSettings,
    #[command(flatten)]
    format: Format,
}

impl Load {
    pub fn run(self) -> Result<()> {
        let dialect = Dialect { key_field: self.key, keyspace: self.keyspace };
        let checked = CheckedInput::read(Input::open(&self.file)?, &dialect, &self.location.dir)?;
        // New keyspaces then need no sync each: the commit makes them durable with the rows.
        let db = self.location.builder().durability(Durability::Buffered).open()?;
        let (keyspaces, lines) = (checked.keyspaces(), checked.rows());
        let rows = checked.apply(&db, &self.settings)?;
        db.close()?;
        self.format.print(&Loaded { rows, keyspaces, repeated_keys: lines - rows })
    }
}

#[derive(Serialize)]
struct Loaded {
    rows: u64,
    keyspaces: u64,
    repeated_keys: u64,
}

impl Display for Loaded {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "loaded {} into {}",
            counted(self.rows, "row"),
            counted(self.keyspaces, "keyspace")
        )?;
        if self.repeated_keys > 0 {
            write!(
                out,
                "; {} gave way to a later one with the same key",
                counted(self.repeated_keys, "line")
            )?;
        }
        writeln!(out)
    }
}
