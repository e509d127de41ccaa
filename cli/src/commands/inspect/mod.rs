//! `inspect`.

mod lookup;
mod tree;

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use clap::Args;

use self::lookup::Lookup;
use self::tree::Tree;
use crate::arguments::{Encoding, KeyspaceName, Location};
use crate::output::Format;
use crate::progress;

#[derive(Args)]
#[command(
    mut_arg("keyspace", |keyspace| keyspace.requires("key")),
    after_help = "\
Examples:
  chastka inspect data
  chastka inspect data --json | jq '.tables[].filter.load'
  chastka inspect data --keyspace users ada"
)]
pub struct Inspect {
    #[command(flatten)]
    location: Location,
    /// Show where a lookup of this key goes
    #[arg(allow_negative_numbers = true)]
    key: Option<OsString>,
    #[command(flatten)]
    keyspace: KeyspaceName,
    #[command(flatten)]
    encoding: Encoding,
    #[command(flatten)]
    format: Format,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        let key = self.key.map(|key| self.encoding.key(&key)).transpose()?;
        let db = self.location.read()?;
        match key {
            Some(key) => {
                self.format.print(&Lookup::new(&self.keyspace.find_in(&db)?.explain(key)?))
            }
            None => {
                self.format.print(&Tree::new(progress::during("reading filters", || db.tables())?))
            }
        }
    }
}

fn file_name(table: &Path) -> String {
    table.file_name().unwrap_or_default().display().to_string()
}
