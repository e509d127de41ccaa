//! Brings a directory up to date with one moment of an open database, copying only what it lacks.
//!
//! A backup is a database with no logs, and a [record](record) that describes its moment.
//!
//! # Invariants
//! - The backup changes its moment by one rename of its manifest. Every file that the new one names
//!   is by then durable and checked, and so is its record.
//! - A file that the present moment needs is never replaced, and no file is ever written twice.
//! - No file is shared with the database.

mod held;
mod moments;
mod record;
mod renumber;
mod target;
mod transfer;

use std::path::Path;
use std::sync::Arc;

pub use moments::{BackupMoment, list as backup_moments};

use self::held::Held;
use self::record::{Contents, Record};
use self::target::Target;
use self::transfer::Transfer;
use super::copy::{Original, sealed_files};
use crate::error::{Error, Result};
use crate::progress::Meter;
use crate::store::Store;

/// What a [backup](crate::Database::backup) did. It counts the tables and blob files of the new moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackupReport {
    /// The files that it wrote.
    pub copied_files: u64,
    /// Their size.
    pub copied_bytes: u64,
    /// The files that the backup had already.
    pub kept_files: u64,
    /// Their size.
    pub kept_bytes: u64,
}

/// `keep` is the number of earlier moments to keep from now on, if that is to change.
pub fn backup(store: &Store, path: &Path, keep: Option<u64>) -> Result<BackupReport> {
    store.reader().check_open()?;
    let (mut target, meter) = (Target::lock(store, path)?, store.options().meter());
    let keep = keep.or(target.held.as_ref().map(|held| held.record.keep)).unwrap_or(0);
    // A lower number is how room is made on a full disk.
    target.prune(keep)?;
    let directory = target.directory.clone();
    let staged = write_moment(store, &target, keep, &meter)
        .and_then(|(mut next, report)| Ok((next.manifest.stage(&directory)?, next, report)));
    let (manifest, next, report) = match staged {
        Ok(staged) => staged,
        // The program is ending, and its next run can use what has been copied.
        Err(Error::Closed) => return Err(Error::Closed),
        Err(error) => {
            if let Err(error) = target.abandon() {
                tracing::warn!(%error, "a failed backup's files stay until the next one");
            }
            return Err(error);
        }
    };
    manifest.install()?;
    target.move_on_to(next)?;
    target.prune(keep)?;
    target.finish()?;
    meter.finish();
    Ok(report)
}

/// Writes all of the database's present moment but its manifest.
fn write_moment(
    store: &Store,
    target: &Target,
    keep: u64,
    meter: &Meter,
) -> Result<(Held, BackupReport)> {
    let (reader, directory) = (store.reader(), &target.directory);
    // Unflushed rows are written anew each time, and a table is copied once. But a database that
    // cannot flush needs its backup most of all.
    if let Ok(Err(error)) = store.upkeep().map(|upkeep| upkeep.flush()) {
        tracing::warn!(%error, "the backup takes the unflushed rows from memory");
    }
    let (original, made) = (Original::of(store)?, (store.options().time_source)());
    let sealed = original.version();
    target.prepare(&store.factory().directory, sealed_files(&sealed).map(|(name, _)| name))?;
    moments::remove_unfinished(directory)?;
    let mut transfer = Transfer::plan(&sealed, target);
    meter.expect(original.memtable_bytes() + transfer.remaining_bytes(&sealed));

    // The memtables come first, so that they are not held for as long as the rest takes.
    let mut draft = original.write_memtables(directory, meter)?;
    transfer.copy(&sealed, target, &draft.factory, reader, meter)?;
    if !transfer.clashes.is_empty() {
        let version =
            renumber::renumber(&draft.version, &transfer.clashes, &draft.factory, reader)?;
        draft.version = Arc::new(version);
    }
    transfer.check_blobs(&draft.version, &draft.factory, reader, meter)?;

    let (mut report, mut stamps) = (BackupReport::default(), Vec::new());
    for (name, file) in sealed_files(&draft.version) {
        let (files, bytes) = match transfer.kept.contains(&name) {
            true => (&mut report.kept_files, &mut report.kept_bytes),
            false => (&mut report.copied_files, &mut report.copied_bytes),
        };
        *files += 1;
        *bytes += file.size_bytes();
        stamps.extend(name.id().and_then(|id| transfer.stamps.remove_entry(&id)));
    }
    if let Some(held) = target.held.as_ref().filter(|_| keep > 0) {
        moments::keep(store.options(), directory, held)?;
    }
    let taken = target.held.iter().map(|held| held.record.number);
    let number = taken.chain(moments::numbers(directory)?).max().unwrap_or(0) + 1;
    let manifest = draft.into_manifest();
    let (contents, stamps) = (Contents::of(&manifest), stamps.into_iter().collect());
    let record = Record { number, contents, made, keep, stamps };
    record.write(directory)?;
    Ok((Held { manifest, record }, report))
}
