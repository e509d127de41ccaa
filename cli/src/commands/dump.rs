//! `dump`.

use anyhow::Result;
use chastka::Readable;
use clap::Args;

use crate::arguments::{Location, Selection, existing_keyspace};
use crate::output::{Output, print_json};
use crate::progress::RowCount;
use crate::text::{DumpMark, JsonLine};

#[derive(Args)]
#[command(after_help = "\
Examples:
  chastka dump data > backup.jsonl
  chastka dump data --keyspace events --from 2026-01 --to 2026-04 | chastka load archive
  chastka dump data --keyspace users | jq -r '.key // empty'")]
pub struct Dump {
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    selection: Selection,
    /// Changes nothing: a dump is always JSON Lines.
    #[arg(long, hide = true)]
    json: bool,
}

impl Dump {
    pub fn run(self) -> Result<()> {
        let range = self.selection.bounds()?;
        let db = self.location.read()?;
        let moment = db.snapshot();
        let mut output = Output::new()?;
        let names = self.selection.keyspace.map_or_else(|| db.keyspace_names(), |name| vec![name]);
        let keyspaces: Vec<_> =
            names.iter().map(|name| existing_keyspace(&db, name)).collect::<Result<_>>()?;
        // This is not held back, so that a dump that fails early does not look like an empty file.
        print_json(&DumpMark::Begin {})?;
        let (mut count, mut empty_keyspaces) = (RowCount::new("dumping", output.is_file()), 0);
        for keyspace in keyspaces {
            let mut cursor = moment.cursor(&keyspace, range.clone());
            let mut opening = Vec::new();
            JsonLine::new(&mut opening).text("keyspace", keyspace.name());
            let mut is_empty = true;
            while let Some(row) = cursor.next_row()? {
                output.push(|out| {
                    let mut line = JsonLine::continuing(out, &opening);
                    line.bytes("key", row.key());
                    line.bytes("value", row.value());
                    line.expiry(row.expires_at());
                    line.end();
                })?;
                count.add_one();
                is_empty = false;
            }
            if is_empty {
                output.push(|out| JsonLine::continuing(out, &opening).end())?;
                empty_keyspaces += 1;
            }
        }
        output.flush()?;
        print_json(&DumpMark::End { lines: count.finish() + empty_keyspaces })
    }
}
