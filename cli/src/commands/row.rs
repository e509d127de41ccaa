//! `get` and `put`.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use chastka::Readable;
use clap::Args;
use jiff::{Span, SpanRelativeTo};

use crate::arguments::{Encoding, KeyspaceName, KeyspaceSettings, Limit, Location};
use crate::exit::Status;
use crate::input::Input;
use crate::output::{self, Format};
use crate::text::{Escaped, JsonLine, push_escaped};

#[derive(Args)]
struct Address {
    #[command(flatten)]
    location: Location,
    /// The key
    #[arg(allow_negative_numbers = true)]
    key: OsString,
    #[command(flatten)]
    keyspace: KeyspaceName,
    #[command(flatten)]
    encoding: Encoding,
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  chastka get data ada
  chastka get data --keyspace users --hex 00ff --json
  chastka get data logo --raw > logo.png")]
pub struct Get {
    #[command(flatten)]
    address: Address,
    /// Print the value's exact bytes: nothing escaped, and no newline
    #[arg(long, conflicts_with = "json")]
    raw: bool,
    #[command(flatten)]
    format: Format,
}

impl Get {
    pub fn run(self) -> Result<()> {
        let Address { location, key, keyspace, encoding } = self.address;
        let key = encoding.key(&key)?;
        let db = location.read()?;
        let (keyspace, moment) = (keyspace.find_in(&db)?, db.snapshot());
        let Some(value) = moment.get(&keyspace, &key)? else {
            let (key, name) = (Escaped(key), keyspace.name());
            return Err(Status::NoRow.because(format!("keyspace {name:?} has no key \"{key}\"")));
        };
        if self.raw {
            return output::print(&value);
        }
        let mut out = Vec::new();
        if self.format.json {
            let mut line = JsonLine::new(&mut out);
            line.bytes("key", &key);
            line.bytes("value", &value);
            line.expiry(moment.expires_at(&keyspace, &key)?);
            line.end();
        } else {
            push_escaped(&mut out, &value);
            out.push(b'\n');
        }
        output::print(&out)
    }
}

#[derive(Args)]
#[command(
    override_usage = "chastka put [OPTIONS] <DIR> <KEY> <VALUE|--file <FILE>>",
    after_help = "\
Examples:
  chastka put data ada 1815
  chastka put data --keyspace sessions c41f ada --ttl 30m
  chastka put data --hex 00ff deadbeef
  chastka put data logo --file logo.png"
)]
pub struct Put {
    #[command(flatten)]
    address: Address,
    /// The value
    #[arg(allow_negative_numbers = true, required_unless_present = "file")]
    value: Option<OsString>,
    /// Take the value's exact bytes from this file, or - for standard input
    #[arg(long, conflicts_with = "value")]
    file: Option<PathBuf>,
    /// Let the row expire after this long, such as 90s, 15m, 12h or 7d
    #[arg(long, value_name = "DURATION", value_parser = parse_ttl)]
    ttl: Option<Duration>,
    #[command(flatten)]
    settings: KeyspaceSettings,
}

impl Put {
    pub fn run(self) -> Result<()> {
        let Address { location, key, keyspace, encoding } = self.address;
        let key = encoding.key(&key)?;
        let value = match self.file {
            Some(path) => read_value(&path)?,
            None => encoding.bytes(&self.value.unwrap_or_default())?,
        };
        let db = location.builder().open()?;
        let keyspace = self.settings.apply_to(&db, &keyspace.name)?;
        match self.ttl {
            Some(ttl) => keyspace.insert_with_ttl(key, value, ttl)?,
            None => keyspace.insert(key, value)?,
        }
        Ok(db.close()?)
    }
}

fn parse_ttl(text: &str) -> Result<Duration, &'static str> {
    text.parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .and_then(Duration::try_from)
        .map_err(|_| "expected a number and a unit from ms to weeks, such as 90s, 1h30m or 7d")
}

fn read_value(path: &Path) -> Result<Vec<u8>> {
    let Input { file, name, .. } = Input::open(path)?;
    let mut value = Vec::new();
    file.take(Limit::VALUE.most_bytes as u64 + 1)
        .read_to_end(&mut value)
        .with_context(|| format!("cannot read {name}"))?;
    Limit::VALUE.check(&value).map_err(|reason| Status::BadInput.because(reason))?;
    Ok(value)
}
