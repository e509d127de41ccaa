//! `compact`, `verify` and `checkpoint`.

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueHint};
use serde::Serialize;

use super::stats::Files;
use crate::arguments::{CompressionSetting, Location, existing_keyspace, keyspace_name};
use crate::output::Format;
use crate::progress::Job;

#[derive(Args)]
#[command(after_help = "\
Examples:
  chastka compact data
  chastka compact data --compression zstd
  chastka compact data --compression none --keyspace photos
  chastka compact data --rate-limit 50")]
pub struct Compact {
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    compression: CompressionSetting,
    /// Set the compression of this keyspace only [default: of all]
    #[arg(short, long, value_name = "NAME", value_parser = keyspace_name, requires = "compression")]
    keyspace: Option<String>,
    /// Write no more than this many MiB a second [default: no limit]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(1..))]
    rate_limit: Option<u32>,
    #[command(flatten)]
    format: Format,
}

impl Compact {
    pub fn run(self) -> Result<()> {
        let job = Job::start("compacting");
        let db = job.watch(self.location.changer()).open()?;
        db.set_background_rate_limit(self.rate_limit.map(|mib| u64::from(mib) << 20))?;
        let before = Files::of(&db);
        for name in self.keyspace.map_or_else(|| db.keyspace_names(), |name| vec![name]) {
            existing_keyspace(&db, &name)?;
            db.create_keyspace(&name, self.compression.options())?;
        }
        db.compact()?;
        let after = Files::of(&db);
        db.close()?;
        drop(job);
        self.format.print(&Compacted { before, after })
    }
}

#[derive(Serialize)]
struct Compacted {
    before: Files,
    after: Files,
}

impl Display for Compacted {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "compacted {} to {}", self.before, self.after)
    }
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  chastka verify data
  chastka verify data || chastka repair data mended")]
pub struct Verify {
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    format: Format,
}

impl Verify {
    pub fn run(self) -> Result<()> {
        let job = Job::start("verifying");
        let db = job.watch(self.location.reader()).open()?;
        db.verify()?;
        drop(job);
        self.format.print(&Verified(Files::of(&db)))
    }
}

#[derive(Serialize)]
struct Verified(Files);

impl Display for Verified {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "ok: checked the manifest, the logs and {}", self.0)
    }
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  chastka checkpoint data backups/monday")]
pub struct Checkpoint {
    #[command(flatten)]
    location: Location,
    /// Where the copy goes: a new or empty directory
    #[arg(value_hint = ValueHint::DirPath)]
    new_dir: PathBuf,
}

impl Checkpoint {
    pub fn run(self) -> Result<()> {
        let job = Job::start("copying");
        Ok(job.watch(self.location.reader()).open()?.checkpoint(&self.new_dir)?)
    }
}
