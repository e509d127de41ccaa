//! A backup's earlier moments. Each is a database in a directory of its own, inside the backup's,
//! that appears and goes by a rename. They share files by hard links.

use std::path::PathBuf;
use std::time::SystemTime;

use super::held::{Held, check_names, earlier_name, earlier_number, is_unfinished_moment};
use crate::admin::copy::link_or_copy;
use crate::admin::staging::{self, Staging};
use crate::error::{Error, Result};
use crate::fs::{Directory, FileName};
use crate::options::Options;
use crate::progress::Meter;
use crate::version::Manifest;

/// One moment that a backup holds. See [`Builder::backup_moments`](crate::Builder::backup_moments).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackupMoment {
    /// A directory that opens as the database was at that moment.
    pub path: PathBuf,
    /// When the moment was, by the database's clock.
    pub made: SystemTime,
}

/// The moments of the backup at the options' path, newest first. It takes no lock.
pub fn list(options: &Options) -> Result<Vec<BackupMoment>> {
    let backup = options.directory(options.path.clone())?;
    if !backup.list()?.iter().any(|name| matches!(name, FileName::Backup(_))) {
        return Err(Error::invalid(format!("{:?} is not a backup", backup.path())));
    }
    let (mut moments, mut oldest, mut first_error) = (Vec::new(), u64::MAX, None);
    let earlier = numbers(&backup)?.into_iter().map(|it| options.path.join(earlier_name(it)));
    for path in [options.path.clone()].into_iter().chain(earlier) {
        match read_unlocked(&options.directory(path.clone())?) {
            // An update that was cut short leaves the newest moment in both places.
            Ok(Some(Held { record, .. })) if record.number < oldest => {
                oldest = record.number;
                moments.push(BackupMoment { path, made: record.made });
            }
            Ok(_) | Err(Error::NotFound { .. }) => {}
            Err(error) if is_changed(&error) => {
                tracing::warn!(%error, "a moment is no longer as it was backed up");
                first_error.get_or_insert(error);
            }
            Err(error) => return Err(error),
        }
    }
    first_error.filter(|_| moments.is_empty()).map_or(Ok(moments), Err)
}

/// An update removes a record only after it has replaced the manifest, and then we start again.
fn read_unlocked(directory: &Directory) -> Result<Option<Held>> {
    loop {
        let before = Manifest::read(directory).ok();
        let outcome = directory.list().and_then(|files| Held::read(directory, &files));
        if outcome.is_ok() || before == Manifest::read(directory).ok() {
            return outcome;
        }
    }
}

/// Whether an error shows that a moment has been written to, added to or damaged.
fn is_changed(error: &Error) -> bool {
    matches!(error, Error::InvalidInput { .. } | Error::Corruption { .. })
}

/// Those of the earlier moments, newest first.
pub fn numbers(backup: &Directory) -> Result<Vec<u64>> {
    let mut numbers: Vec<_> =
        backup.list_all()?.iter().filter_map(|it| earlier_number(it)).collect();
    numbers.sort_unstable_by(|one, other| other.cmp(one));
    Ok(numbers)
}

/// Gives the moment that `backup` holds a directory of its own, unless it has one.
pub fn keep(options: &Options, backup: &Directory, held: &Held) -> Result<()> {
    if numbers(backup)?.contains(&held.record.number) {
        return Ok(());
    }
    let path = backup.path().join(earlier_name(held.record.number));
    let staging = Staging::begin(options, backup, &path)?;
    staging.directory.skip_ids_to(held.manifest.next_id);
    let present = backup.list()?;
    // A moment that has lost a file is still worth a repair.
    for name in held.files().filter(|name| present.binary_search(name).is_ok()) {
        if !matches!(name, FileName::Manifest | FileName::Log(_)) {
            let file = backup.open_immutable(name)?;
            link_or_copy(backup, name, &file, &staging.directory, &Meter::new(None))?;
        }
    }
    staging.finish(Manifest { logs: Vec::new(), is_closed: false, ..held.manifest.clone() })
}

/// Removes what was left of moments that were being made or removed.
pub fn remove_unfinished(backup: &Directory) -> Result<()> {
    for name in backup.list_all()?.into_iter().filter(|name| is_unfinished_moment(name)) {
        staging::discard(&backup.at(backup.path().join(name)));
    }
    Ok(())
}

/// Removes all but the newest `keep` of the moments before `held`. One that someone has changed, or
/// has open for writing, stays. On Windows, so does one that is open in any way.
pub fn prune(backup: &Directory, held: &Held, keep: u64) -> Result<()> {
    let earlier = numbers(backup)?.into_iter().filter(|&number| number < held.record.number);
    for number in earlier.skip(keep.try_into().unwrap_or(usize::MAX)) {
        let moment = backup.at(backup.path().join(earlier_name(number)));
        let locked = moment.lock_without_writing();
        let checked = locked.and_then(|()| Held::read(&moment, &check_names(&moment)?));
        let is_open = |error: &Error| matches!(error, Error::Locked { .. }) || error.is_in_use();
        match checked.and_then(|_| staging::demolish(moment)) {
            Err(error) if is_changed(&error) || is_open(&error) => {
                tracing::warn!(%error, "an old moment of the backup is left alone");
            }
            outcome => outcome?,
        }
    }
    Ok(())
}
