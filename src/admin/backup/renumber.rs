//! Writes anew the files whose names a backup's present moment needs for other bytes.
//!
//! A table's checksums depend on its number, and its rows hold the numbers of blob files, so no such
//! file can simply be renamed. The backup after this one finds the names free.

use std::collections::HashSet;
use std::sync::Arc;

use crate::blob::BlobFiles;
use crate::compaction::{MergeJob, Placement, TableFactory};
use crate::entry::{KeyRange, RangeSet};
use crate::error::{Error, Result};
use crate::fs::FileName;
use crate::read::{Horizon, Reader};
use crate::sstable::Table;
use crate::version::{Level, NewFiles, Version};

/// A version with the rows of `version`, and none of the names in `clashes`.
pub fn renumber(
    version: &Version,
    clashes: &HashSet<FileName>,
    backup: &TableFactory,
    reader: &Reader,
) -> Result<Version> {
    let mut blobs: Vec<_> = version.blobs().files().iter().cloned().collect();
    let clashing = blobs.iter().filter(|file| clashes.contains(&FileName::Blob(file.id())));
    let emptied: BlobFiles = clashing.cloned().collect();
    let mut levels = vec![Level::new(); version.levels().len()];
    for (new, old) in levels.iter_mut().zip(version.levels()).rev() {
        for table in old {
            if clashes.contains(&FileName::Table(table.id())) || refers_to(table, &emptied) {
                let files = rewrite(table, &emptied, backup, reader)?;
                blobs.extend(files.blobs.iter().cloned());
                new.extend(files.tables);
            } else {
                new.push(table.clone());
            }
        }
    }
    let version = Version::new(levels).with_blobs(&blobs);
    // A merge leaves a value that it cannot read where it is.
    match emptied.iter().find(|file| version.blobs().files().contains(file.id())) {
        Some(file) => Err(file.damage().unwrap_or_else(|| {
            Error::corruption(file.path(), 0, "some of its values cannot be read")
        })),
        None => Ok(version),
    }
}

pub fn refers_to(table: &Table, files: &BlobFiles) -> bool {
    table.summary().blobs.iter().any(|used| files.contains(used.file))
}

/// The new tables keep each key's newest version, deletes included, so they take the old one's place.
fn rewrite(
    table: &Arc<Table>,
    emptied: &BlobFiles,
    backup: &TableFactory,
    reader: &Reader,
) -> Result<NewFiles> {
    let placement = Placement {
        stacks: Vec::new(),
        beneath: RangeSet::from_iter([KeyRange::everything()]),
        origin: table.summary().origin,
        oldest_write: table.summary().oldest_write,
        emptied: emptied.clone(),
    };
    let job = MergeJob { inputs: vec![table.clone()], output_level: 0, placement };
    Ok(job.run(backup, &Horizon::timeless(), || reader.check_open())?.tables.keep())
}
