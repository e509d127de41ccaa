//! `backup` and `moments`.

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;

use anyhow::Result;
use chastka::BackupReport;
use clap::{Args, ValueHint};
use indicatif::HumanBytes;
use jiff::Timestamp;
use serde::Serialize;

use crate::arguments::Location;
use crate::output::Format;
use crate::progress::Job;
use crate::text::{counted, tame};

#[derive(Args)]
#[command(after_help = "\
Examples:
  chastka backup data /mnt/safe/data
  chastka backup data /mnt/safe/data --keep 7
  chastka backup /mnt/safe/data restored")]
pub struct Backup {
    #[command(flatten)]
    location: Location,
    /// Where the backup goes: a new or empty directory, or an earlier backup of this database
    #[arg(value_hint = ValueHint::DirPath)]
    backup_dir: PathBuf,
    /// Keep up to N earlier moments too, and remove older ones [default: as the last time, or 0]
    #[arg(long, value_name = "N")]
    keep: Option<usize>,
    #[command(flatten)]
    format: Format,
}

impl Backup {
    pub fn run(self) -> Result<()> {
        let job = Job::start("backing up");
        let db = job.watch(self.location.reader()).open()?;
        let BackupReport { copied_files, copied_bytes, kept_files, kept_bytes, .. } =
            match self.keep {
                Some(earlier) => db.backup_keeping(&self.backup_dir, earlier),
                None => db.backup(&self.backup_dir),
            }?;
        drop(job);
        self.format.print(&BackedUp { copied_files, copied_bytes, kept_files, kept_bytes })
    }
}

#[derive(Serialize)]
struct BackedUp {
    copied_files: u64,
    copied_bytes: u64,
    kept_files: u64,
    kept_bytes: u64,
}

impl Display for BackedUp {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let files = |count, bytes| format!("{} ({})", counted(count, "file"), HumanBytes(bytes));
        let copied = files(self.copied_files, self.copied_bytes);
        writeln!(out, "copied {copied}, and kept {}", files(self.kept_files, self.kept_bytes))
    }
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  chastka moments /mnt/safe/data
  chastka dump /mnt/safe/data/moment-000012 --keyspace users | chastka load data")]
pub struct Moments {
    /// The backup's directory
    #[arg(value_hint = ValueHint::DirPath)]
    backup_dir: PathBuf,
    #[command(flatten)]
    format: Format,
}

impl Moments {
    pub fn run(self) -> Result<()> {
        let mut listed = Vec::new();
        for moment in (Location { dir: self.backup_dir }).builder().backup_moments()? {
            let made = format!("{:.0}", Timestamp::try_from(moment.made)?);
            listed.push(Moment { made, path: moment.path.to_string_lossy().into_owned() });
        }
        self.format.print(&Listed(listed))
    }
}

#[derive(Serialize)]
struct Moment {
    made: String,
    path: String,
}

#[derive(Serialize)]
struct Listed(Vec<Moment>);

impl Display for Listed {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|it| writeln!(out, "{}  {}", it.made, tame(&it.path)))
    }
}
