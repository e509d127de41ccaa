//! Installs version edits, and lets go of what they replace.
//!
//! # Invariants
//! - An edit is durable in the manifest before readers see it.
//! - A file is removed only once a durable manifest does without it.
//! - After a failed write of the manifest nobody knows which one is on disk, so none is written again.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::error::Result;
use crate::fs::{Directory, FileName};
use crate::memtable::Memtable;
use crate::read::Reader;
use crate::sstable::Table;
use crate::sync::Mutex;
use crate::version::{Edit, Manifest, Run, Version};

/// Replaced tables and flushed memtables that readers may still hold. Freeing one takes
/// milliseconds, which would otherwise fall on whichever reader came last.
#[derive(Default)]
struct Retired {
    tables: Vec<Arc<Table>>,
    memtables: Vec<Arc<Memtable>>,
}

/// What readers keep alive although the database no longer needs it.
#[derive(Default)]
pub struct Pinned {
    pub table_bytes: u64,
    pub memtable_bytes: u64,
}

/// Owns the manifest. Nothing else changes which tables the reader sees.
pub struct Installer {
    directory: Arc<Directory>,
    /// As it is on disk, or the error since which nobody knows.
    manifest: Mutex<Result<Manifest>>,
    reader: Arc<Reader>,
    level_0_depth: AtomicUsize,
    retired: Mutex<Retired>,
}

impl Installer {
    pub fn new(directory: Arc<Directory>, manifest: Manifest, reader: Arc<Reader>) -> Self {
        let level_0_depth = level_0_depth(&reader.view().version()).into();
        Self {
            directory,
            manifest: Mutex::new(Ok(manifest)),
            reader,
            level_0_depth,
            retired: Mutex::default(),
        }
    }

    /// The most tables of level 0 that overlap.
    pub fn level_0_depth(&self) -> usize {
        self.level_0_depth.load(Relaxed)
    }

    /// Makes the edit durable, and then visible. `new_tables` are those that it adds and the
    /// current version lacks.
    pub fn install(&self, edit: &Edit, new_tables: &[Arc<Table>]) -> Result<Obsolete<'_>> {
        let mut on_disk = self.manifest.lock();
        let manifest = on_disk.as_mut().map_err(|error| error.clone())?;
        let old = self.reader.view().version();
        let tables: Vec<_> =
            old.tables().filter(|table| edit.discards(table.id())).cloned().collect();
        let mut files: Vec<_> = tables.iter().map(|table| FileName::Table(table.id())).collect();
        let version = Arc::new(old.edited(edit, new_tables));
        manifest.set_tables(&version);
        manifest.is_confirmed = false;
        manifest.flushed = edit.flushed.unwrap_or(manifest.flushed);
        if let Some(spare_log) = edit.spare_log {
            manifest.logs.push(spare_log);
            files.push(FileName::Log(manifest.logs.remove(0)));
        }
        manifest.write(&self.directory).inspect_err(|error| *on_disk = Err(error.clone()))?;

        self.level_0_depth.store(level_0_depth(&version), Relaxed);
        let mut flushed = None;
        self.reader.view().update(|view| {
            view.version = version;
            flushed = view.memtables.pop_if(|_| edit.spare_log.is_some());
        });
        drop(on_disk);
        // The memtable is freed before writers may start another in its place.
        let still_read = flushed.filter(|memtable| Arc::strong_count(memtable) > 1);
        self.retired.lock().memtables.extend(still_read);
        Ok(Obsolete { installer: self, files, tables })
    }

    /// Writes the manifest once more, marked so that the next open need not write anything.
    pub fn confirm(&self) -> Result<()> {
        let mut on_disk = self.manifest.lock();
        let manifest = on_disk.as_mut().map_err(|error| error.clone())?;
        if std::mem::replace(&mut manifest.is_confirmed, true) {
            return Ok(());
        }
        manifest.replace_lazily(&self.directory).inspect_err(|error| *on_disk = Err(error.clone()))
    }

    /// Shows `inspect` the manifest that is on disk, and installs nothing meanwhile, so all the
    /// files that it names exist. `None` if a failed write has left that unknown.
    pub fn with_manifest<T>(&self, inspect: impl FnOnce(&Manifest) -> T) -> Option<T> {
        self.manifest.lock().as_ref().ok().map(inspect)
    }

    /// Frees what no reader holds any more.
    pub fn free_retired(&self) {
        // The lock is held throughout, so that the space is free when any caller returns.
        let mut retired = self.retired.lock();
        retired.tables.retain(|table| Arc::strong_count(table) > 1);
        retired.memtables.retain(|memtable| Arc::strong_count(memtable) > 1);
    }

    pub fn pinned(&self) -> Pinned {
        self.free_retired();
        let retired = self.retired.lock();
        Pinned {
            table_bytes: retired.tables.iter().map(|table| table.size_bytes()).sum(),
            memtable_bytes: retired
                .memtables
                .iter()
                .map(|memtable| memtable.size_bytes() as u64)
                .sum(),
        }
    }

    /// Lets go of every retired table and memtable.
    pub fn release(&self) {
        *self.retired.lock() = Retired::default();
    }
}

/// The files that an edit has replaced. Dropping this removes them, which is slow, so a caller first
/// does whatever writers are waiting for.
pub struct Obsolete<'a> {
    installer: &'a Installer,
    files: Vec<FileName>,
    tables: Vec<Arc<Table>>,
}

impl Drop for Obsolete<'_> {
    fn drop(&mut self) {
        self.files.iter().for_each(|&name| self.installer.directory.discard(name));
        self.installer.retired.lock().tables.append(&mut self.tables);
    }
}

fn level_0_depth(version: &Version) -> usize {
    Run::layer(&version.levels()[0]).len()
}
