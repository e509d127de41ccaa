//! `scan`.

use anyhow::Result;
use chastka::{Cursor, ReverseCursor, Row};
use clap::Args;

use crate::arguments::{Encoding, KeyRange, KeyspaceName, Location};
use crate::output::{Format, Output};
use crate::progress::RowCount;
use crate::text::{JsonLine, push_escaped};

#[derive(Args)]
#[command(after_help = "\
Examples:
  chastka scan data
  chastka scan data --keyspace users --prefix a --keys-only
  chastka scan data --from 2026-01 --to 2026-04 --json
  chastka scan data --reverse --limit 10")]
pub struct Scan {
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    keyspace: KeyspaceName,
    #[command(flatten)]
    keys: KeyRange,
    #[command(flatten)]
    encoding: Encoding,
    /// Start at the greatest key
    #[arg(short, long)]
    reverse: bool,
    /// Stop after this many rows
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<u64>,
    /// Leave the values out
    #[arg(long)]
    keys_only: bool,
    #[command(flatten)]
    format: Format,
}

enum Rows {
    Up(Cursor),
    Down(ReverseCursor),
}

impl Scan {
    pub fn run(self) -> Result<()> {
        let range = self.keys.bounds(self.encoding)?;
        let keyspace = self.keyspace.find_in(&self.location.read()?)?;
        let mut rows = match self.reverse {
            false => Rows::Up(keyspace.cursor(range)),
            true => Rows::Down(keyspace.reverse_cursor(range)),
        };
        let mut output = Output::new()?;
        let mut count = RowCount::new("scanning", output.is_file());
        for _ in 0..self.limit.unwrap_or(u64::MAX) {
            let row = match &mut rows {
                Rows::Up(cursor) => cursor.next_row()?,
                Rows::Down(cursor) => cursor.next_row()?,
            };
            let Some(row) = row else { break };
            output.push(|out| self.push_row(out, &row))?;
            count.add_one();
        }
        output.flush()
    }

    fn push_row(&self, out: &mut Vec<u8>, row: &Row<'_>) {
        if self.format.json {
            let mut line = JsonLine::new(out);
            line.bytes("key", row.key());
            if !self.keys_only {
                line.bytes("value", row.value());
            }
            line.expiry(row.expires_at());
            line.end();
        } else {
            push_escaped(out, row.key());
            if !self.keys_only {
                out.push(b'\t');
                push_escaped(out, row.value());
            }
            out.push(b'\n');
        }
    }
}
