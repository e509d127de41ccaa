//! `scan`.

use std::ffi::OsString;
use std::ops::Bound;

use anyhow::Result;
use chastka::{Cursor, PrefixRange, ReverseCursor, Row};
use clap::Args;

use crate::arguments::{Encoding, KeyspaceName, Location};
use crate::output::{Format, Output};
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
    /// Only keys that begin with this
    #[arg(long, allow_negative_numbers = true)]
    prefix: Option<OsString>,
    /// Only this key and those above it
    #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
    from: Option<OsString>,
    /// Only keys below this one
    #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
    to: Option<OsString>,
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
        let decode =
            |key: &Option<OsString>| key.as_ref().map(|key| self.encoding.key(key)).transpose();
        let prefix = decode(&self.prefix)?.unwrap_or_default();
        let past_prefix = PrefixRange::new(&prefix).end().map(<[u8]>::to_vec);
        let end = [decode(&self.to)?, past_prefix].into_iter().flatten().min();
        let start = decode(&self.from)?.unwrap_or_default().max(prefix);
        let range = (Bound::Included(start), end.map_or(Bound::Unbounded, Bound::Excluded));

        let keyspace = self.keyspace.find_in(&self.location.read()?)?;
        let mut rows = match self.reverse {
            false => Rows::Up(keyspace.cursor(range)),
            true => Rows::Down(keyspace.reverse_cursor(range)),
        };
        let mut output = Output::new()?;
        for _ in 0..self.limit.unwrap_or(u64::MAX) {
            let row = match &mut rows {
                Rows::Up(cursor) => cursor.next_row()?,
                Rows::Down(cursor) => cursor.next_row()?,
            };
            let Some(row) = row else { break };
            output.push(|out| self.push_row(out, &row))?;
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
