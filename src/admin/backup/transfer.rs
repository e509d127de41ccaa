//! Brings a database's sealed files into its backup, and checks the copies.
//!
//! A name says nothing of a file's bytes: a database that was restored numbers its files again from
//! where it was. So a copy is kept only if its stamp and its original's are those that were
//! recorded, or else if their bytes are equal.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::record::Stamps;
use super::renumber::refers_to;
use super::target::Target;
use crate::admin::copy::{copy, have_same_bytes, sealed_files};
use crate::blob::BlobFiles;
use crate::compaction::TableFactory;
use crate::error::{Error, Result};
use crate::fs::{Directory, FileId, FileName, ImmutableFile};
use crate::progress::Meter;
use crate::read::Reader;
use crate::sstable::Table;
use crate::version::Version;

/// What has become of a version's files.
#[derive(Default)]
pub struct Transfer {
    pub stamps: BTreeMap<FileId, Stamps>,
    /// Those that the backup had already.
    pub kept: HashSet<FileName>,
    /// Those whose names the backup's present moment needs for other bytes. They are not copied.
    pub clashes: HashSet<FileName>,
    /// The blob files whose copies are yet to be checked.
    unchecked_blobs: Vec<FileId>,
}

impl Transfer {
    /// Finds the files of `version` of which neither the original nor the copy has changed.
    pub fn plan(version: &Version, target: &Target) -> Self {
        let mut transfer = Self::default();
        let Some(held) = &target.held else { return transfer };
        for (name, file) in sealed_files(version) {
            let Some((id, &recorded)) =
                name.id().and_then(|id| held.record.stamps.get_key_value(&id))
            else {
                continue;
            };
            let copy = target.directory.open_immutable(name).ok();
            let copy = copy.filter(|copy| copy.size_bytes() == file.size_bytes());
            if copy.and_then(|copy| stamps_of(file, &copy)) == Some(recorded) {
                transfer.stamps.insert(*id, recorded);
                transfer.kept.insert(name);
            }
        }
        transfer
    }

    /// What [`Self::copy`] and [`Self::check_blobs`] will go through.
    pub fn remaining_bytes(&self, version: &Version) -> u64 {
        let files = sealed_files(version).filter(|(name, _)| !self.kept.contains(name));
        let blobs = version.blobs().files().iter();
        let blobs = blobs.filter(|file| !self.kept.contains(&FileName::Blob(file.id())));
        let tables = version.tables().filter(|it| !self.kept.contains(&FileName::Table(it.id())));
        (files.map(|(_, file)| file.size_bytes()))
            .chain(blobs.map(|file| version.blobs().live_bytes_of(file)))
            .chain(tables.map(|table| table.size_bytes()))
            .sum()
    }

    /// Copies the other files, unless they clash or are there. Each table is checked at once, while
    /// it is in the page cache.
    pub fn copy(
        &mut self,
        version: &Version,
        target: &Target,
        backup: &TableFactory,
        reader: &Reader,
        meter: &Meter,
    ) -> Result<()> {
        let directory = &*target.directory;
        let present: HashSet<_> = directory.list()?.into_iter().collect();
        let held: HashSet<_> = target.held.iter().flat_map(|held| held.files()).collect();
        let tables: HashMap<_, _> =
            version.tables().map(|table| (FileName::Table(table.id()), table)).collect();
        for (name, file) in sealed_files(version) {
            reader.check_open()?;
            if self.kept.contains(&name) {
                continue;
            }
            let is_present = present.contains(&name);
            if is_present {
                // An attempt that was cut short may have left it only in the page cache.
                let file = directory.open_to_sync(name)?;
                file.sync()?;
                file.drop_cache();
            }
            let check = || tables.get(&name).map_or(Ok(()), |it| check_table(it, backup, meter));
            if is_present && is_copy_of(file, directory, name, meter)? {
                check()?;
                self.kept.insert(name);
            } else if held.contains(&name) && (is_present || !was_copied_from(file, name, target)) {
                self.clashes.insert(name);
                continue;
            } else {
                if is_present {
                    directory.remove(name)?;
                }
                copy(file, name, directory, meter, check)?;
            }
            if let FileName::Blob(id) = name {
                self.unchecked_blobs.push(id);
            }
            self.stamps.extend(name.id().zip(stamps_of(file, &directory.open_immutable(name)?)));
        }
        Ok(())
    }

    /// Reads back the large values that no earlier backup has checked. Their checksums are in the
    /// tables. `version` has no clashes any more.
    pub fn check_blobs(
        &self,
        version: &Version,
        backup: &TableFactory,
        reader: &Reader,
        meter: &Meter,
    ) -> Result<()> {
        let (originals, blobs) = (version.blobs().files(), backup.blob_store());
        let copies = self.unchecked_blobs.iter().map(|&id| blobs.open_sealed(id));
        let copies: BlobFiles = copies.collect::<Result<_>>()?;
        for table in version.tables().filter(|table| refers_to(table, &copies)) {
            open_copy(table, backup)?.verify_blobs(|blob| {
                reader.check_open()?;
                let Some(file) = copies.get(blob.file) else { return Ok(()) };
                let original = || originals.expect(blob.file)?.check(blob);
                file.check(blob).map_err(|error| blame(original(), error))?;
                meter.advance(blob.stored_len.into());
                Ok(())
            })?;
        }
        Ok(())
    }
}

fn open_copy(original: &Table, backup: &TableFactory) -> Result<Table> {
    backup.store().open(original.summary().clone(), original.size_bytes())
}

fn check_table(original: &Table, backup: &TableFactory, meter: &Meter) -> Result<()> {
    let checked = open_copy(original, backup).and_then(|copy| copy.verify());
    checked.map_err(|error| blame(original.verify(), error))?;
    meter.advance(original.size_bytes());
    Ok(())
}

/// A copy fails as its original does, and then the original is the one to name.
fn blame(original: Result<()>, error_of_copy: Error) -> Error {
    original.err().unwrap_or(error_of_copy)
}

fn stamps_of(original: &ImmutableFile, copy: &ImmutableFile) -> Option<Stamps> {
    Some(Stamps { original: original.stamp()?, copy: copy.stamp()? })
}

/// Whether the backup's present moment took `name` from this very file. If that copy has been
/// removed, another can take its place and make the moment whole again.
fn was_copied_from(original: &ImmutableFile, name: FileName, target: &Target) -> bool {
    let recorded = target.held.as_ref().and_then(|held| held.record.stamps.get(&name.id()?));
    recorded.is_some_and(|it| Some(it.original) == original.stamp())
}

/// A file with bad sectors is no copy.
fn is_copy_of(
    original: &ImmutableFile,
    directory: &Directory,
    name: FileName,
    meter: &Meter,
) -> Result<bool> {
    let copy = directory.open_immutable(name)?;
    match have_same_bytes(original, &copy, meter) {
        Err(Error::Io { action: "read", path, .. }) if path == copy.path() => Ok(false),
        outcome => outcome,
    }
}
