//! `delete` and `delete-keyspace`.

use std::ffi::OsString;
use std::io::ErrorKind::{QuotaExceeded, StorageFull};
use std::ops::Bound::Unbounded;

use anyhow::Result;
use chastka::{Database, Error};
use clap::{ArgGroup, Args};

use crate::arguments::{Encoding, KeyRange, KeyspaceName, Location, existing_keyspace};
use crate::exit::{Status, say};
use crate::progress;

#[derive(Args)]
#[command(
    group = ArgGroup::new("rows").required(true).multiple(true).args(["key", "prefix", "from", "to", "all"]),
    override_usage = "chastka delete [OPTIONS] <DIR> <KEY|--prefix <PREFIX>|--from <KEY>|--to <KEY>|--all>",
    after_help = "\
Examples:
  chastka delete data ada
  chastka delete data --keyspace users --hex 00ff
  chastka delete data --prefix session/
  chastka delete data --keyspace events --from 2025-01 --to 2026-01"
)]
pub struct Delete {
    #[command(flatten)]
    location: Location,
    /// The key
    #[arg(allow_negative_numbers = true, conflicts_with_all = ["KeyRange", "all"])]
    key: Option<OsString>,
    #[command(flatten)]
    keys: KeyRange,
    /// Every key. The keyspace itself stays
    #[arg(long, conflicts_with = "KeyRange")]
    all: bool,
    #[command(flatten)]
    keyspace: KeyspaceName,
    #[command(flatten)]
    encoding: Encoding,
}

impl Delete {
    pub fn run(self) -> Result<()> {
        if let Some(key) = &self.key {
            let key = self.encoding.key(key)?;
            let db = self.location.change()?;
            self.keyspace.find_in(&db)?.remove(key)?;
            return Ok(db.close()?);
        }
        let range = self.keys.bounds(self.encoding)?;
        // That is what a script passes when a variable is not set.
        if range == (Unbounded, Unbounded) && !self.all {
            let reason =
                "an empty --prefix or --from means every key; if that is meant, give --all";
            return Err(Status::BadInput.because(reason));
        }
        let db = self.location.change()?;
        self.keyspace.find_in(&db)?.remove_range(range)?;
        free_space_and_close(&db)
    }
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  chastka delete-keyspace data sessions")]
pub struct DeleteKeyspace {
    #[command(flatten)]
    location: Location,
    /// The keyspace
    name: String,
}

impl DeleteKeyspace {
    pub fn run(self) -> Result<()> {
        let db = self.location.change()?;
        existing_keyspace(&db, &self.name)?;
        db.delete_keyspace(&self.name)?;
        free_space_and_close(&db)
    }
}

/// Whoever removes many rows may well need their space at once.
fn free_space_and_close(db: &Database) -> Result<()> {
    match progress::during("freeing space", || db.wait_idle()).and(db.close()) {
        // The removal is on disk already, so the command has not failed.
        Err(Error::Io { source, .. }) if matches!(source.kind(), StorageFull | QuotaExceeded) => {
            say(
                "warning: the rows are gone, but the disk is too full to rewrite their tables; delete more, or make room and run `chastka compact`",
            );
            Ok(())
        }
        outcome => Ok(outcome?),
    }
}
