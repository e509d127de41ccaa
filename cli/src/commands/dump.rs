//! `dump`.

use anyhow::Result;
use chastka::Readable;
use clap::Args;
use indicatif::ProgressBar;

use crate::arguments::{Location, existing_keyspace};
use crate::output::{Output, print_json};
use crate::progress::{self, Unit};
use crate::text::{DumpMark, JsonLine};

const ROWS_PER_TICK: u64 = 4096;

#[derive(Args)]
#[command(after_help = "\
Examples:
  chastka dump data > backup.jsonl
  chastka dump data --keyspace users | jq -r '.key // empty'")]
pub struct Dump {
    #[command(flatten)]
    location: Location,
    /// Only this keyspace [default: all of them]
    #[arg(short, long, value_name = "NAME")]
    keyspace: Option<String>,
    /// Changes nothing: a dump is always JSON Lines.
    #[arg(long, hide = true)]
    json: bool,
}

impl Dump {
    pub fn run(self) -> Result<()> {
        let db = self.location.read()?;
        let moment = db.snapshot();
        let mut output = Output::new()?;
        // Whatever reads a pipe may be drawing on the same terminal.
        let bar = match output.is_file() {
            true => progress::bar("dumping", Unit::Items, None),
            false => ProgressBar::hidden(),
        };
        let names = self.keyspace.map_or_else(|| db.keyspace_names(), |name| vec![name]);
        let keyspaces: Vec<_> =
            names.iter().map(|name| existing_keyspace(&db, name)).collect::<Result<_>>()?;
        // This is not held back, so that a dump that fails early does not look like an empty file.
        print_json(&DumpMark::Begin {})?;
        let (mut rows, mut empty_keyspaces) = (0, 0);
        for keyspace in keyspaces {
            let mut cursor = moment.cursor(&keyspace, ..);
            let mut opening = Vec::new();
            JsonLine::new(&mut opening).text("keyspace", keyspace.name());
            let rows_before = rows;
            while let Some(row) = cursor.next_row()? {
                output.push(|out| {
                    let mut line = JsonLine::continuing(out, &opening);
                    line.bytes("key", row.key());
                    line.bytes("value", row.value());
                    line.expiry(row.expires_at());
                    line.end();
                })?;
                rows += 1;
                if rows % ROWS_PER_TICK == 0 {
                    bar.set_position(rows);
                }
            }
            if rows == rows_before {
                output.push(|out| JsonLine::continuing(out, &opening).end())?;
                empty_keyspaces += 1;
            }
        }
        output.flush()?;
        print_json(&DumpMark::End { lines: rows + empty_keyspaces })
    }
}
