//! Opening a directory: what both ways of doing so need from its files.

mod follower;
mod logged_blobs;
mod missed;
mod refill;
mod writable;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub use follower::{Follower, Listeners};
pub use logged_blobs::LoggedBlobs;
pub use refill::Refill;

use crate::blob::BlobFiles;
use crate::compaction::TableFactory;
use crate::entry::Seq;
use crate::error::{Error, Result};
use crate::filter::frozen::KeyHasher;
use crate::fs::{Directory, FileId, FileName, ImmutableFile};
use crate::memtable::MemtableWriter;
use crate::options::Options;
use crate::read::View;
use crate::sstable::Table;
use crate::version::{Manifest, TableListing, Version};
use crate::wal::{LogReader, SyncMark};

pub struct Recovered {
    pub factory: TableFactory,
    pub manifest: Manifest,
    pub view: View,
    pub last_seq: Seq,
    /// The view's one memtable, if the disk was too full to turn a writer's logs into tables.
    pub unflushed: Option<MemtableWriter>,
    /// Whether the logs of a writer that did not close have become tables.
    pub added_tables: bool,
    /// That of a read-only database.
    pub follower: Option<Follower>,
}

pub fn recover(options: &Options) -> Result<Recovered> {
    options.check()?;
    let directory = Arc::new(options.directory(options.path.clone())?);
    if options.read_only {
        follower::open(options, directory)
    } else {
        writable::open(options, directory)
    }
}

/// Whether a database has ever finished opening here.
fn holds_database(directory: &Directory, found: &[FileName]) -> Result<bool> {
    if FileName::is_unfinished_backup(found) {
        return Err(Error::NotFound { path: directory.path().to_owned() });
    }
    for &name in found {
        let holds_data = match name {
            FileName::Manifest | FileName::Table(_) | FileName::Blob(_) | FileName::Backup(_) => {
                true
            }
            FileName::Log(_) => directory.open(name)?.size_bytes()? > 0,
            FileName::NextManifest
            | FileName::SpareManifest
            | FileName::Reserve
            | FileName::SyncMark => false,
        };
        if holds_data {
            return Ok(true);
        }
    }
    Ok(false)
}

pub fn open_logs(directory: &Directory, manifest: &Manifest) -> Result<Vec<LogReader>> {
    let hasher = KeyHasher::new(manifest.hash_seed);
    let mark = manifest.logs.first().and_then(|_| SyncMark::read(directory, manifest.hash_seed));
    let open = |&id| {
        let mut log = LogReader::open(directory, id, hasher)?;
        // The mark of any other log is about commits that are in tables, or about a copy's.
        mark.iter().filter(|it| it.log == id).for_each(|it| log.mark_durable(it.durable));
        Ok(log)
    };
    manifest.logs.iter().map(open).collect()
}

/// The sealed files that are open so far.
#[derive(Default)]
struct Opened {
    tables: HashMap<FileId, Arc<Table>>,
    blobs: BlobFiles,
}

impl Opened {
    /// Whether the name of some file has gone to another, which no writer of this history would do.
    fn has_replaced_file(&self) -> bool {
        let tables = self.tables.values().map(|table| table.file());
        tables.chain(self.blobs.iter().filter_map(|it| it.sealed())).any(ImmutableFile::is_replaced)
    }

    /// Opens every table and blob file of the manifest that is not open already, and lets go of
    /// all others.
    fn version_of(&mut self, factory: &TableFactory, manifest: &Manifest) -> Result<Version> {
        let (tables, blobs) = (factory.store(), factory.blob_store());
        let listed = HashSet::<_>::from_iter(manifest.files());
        self.tables.retain(|&id, _| listed.contains(&FileName::Table(id)));
        let kept = self.blobs.iter().filter(|file| listed.contains(&FileName::Blob(file.id())));
        self.blobs = kept.cloned().collect();
        let mut open = |listing: &TableListing| {
            if let Some(table) =
                self.tables.get(&listing.summary.id).filter(|it| *it.summary() == listing.summary)
            {
                return Ok(table.clone());
            }
            let table = Arc::new(listing.open(&tables)?);
            self.tables.insert(table.id(), table.clone());
            Ok(table)
        };
        let levels = manifest.levels.iter().map(|level| level.iter().map(&mut open).collect());
        // The tables come first, since maps may run out and theirs matter more.
        let version = Version::new(levels.collect::<Result<_>>()?);
        for listing in &manifest.blobs {
            if !self.blobs.contains(listing.id) {
                self.blobs.insert(listing.open(&blobs)?);
            }
        }
        Ok(version.with_blobs(self.blobs.iter()))
    }
}
