//! `count`.

use std::fmt::{self, Display, Formatter};

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use crate::arguments::{Encoding, KeyRange, KeyspaceName, Location};
use crate::output::Format;
use crate::progress::RowCount;

#[derive(Args)]
#[command(after_help = "\
Examples:
  chastka count data
  chastka count data --keyspace users --prefix a
  chastka count data --from 2026-01 --to 2026-04 --json")]
pub struct Count {
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    keyspace: KeyspaceName,
    #[command(flatten)]
    keys: KeyRange,
    #[command(flatten)]
    encoding: Encoding,
    #[command(flatten)]
    format: Format,
}

impl Count {
    pub fn run(self) -> Result<()> {
        let range = self.keys.bounds(self.encoding)?;
        let keyspace = self.keyspace.find_in(&self.location.read()?)?;
        let mut count = RowCount::new("counting", true);
        keyspace.range(range).keys().try_for_each(|key| key.map(|_| count.add_one()))?;
        self.format.print(&Counted { rows: count.finish() })
    }
}

#[derive(Serialize)]
struct Counted {
    rows: u64,
}

impl Display for Counted {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}", self.rows)
    }
}
