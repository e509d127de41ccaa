//! Installs version edits, and lets go of what they replace.
//!
//! # Invariants
//! - An edit is durable in the manifest before readers see it.
//! - A file is removed only once a durable manifest does without it.
//! - If the next manifest cannot be staged, nothing has changed. After any later failure nobody
//!   knows which one is on disk, so none is written again.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::reserve::{Footprint, Reserve};
use crate::blob::BlobFile;
use crate::commit::MEMTABLES;
use crate::error::Result;
use crate::fs::{Directory, FileId, FileName};
use crate::memtable::Memtable;
use crate::read::Reader;
use crate::sstable::Table;
use crate::sync::Mutex;
use crate::version::{Edit, Manifest, NewFiles, Run, Version};

/// Replaced files and flushed memtables that readers may still hold. Freeing one takes
/// milliseconds, which would otherwise fall on whichever reader came last.
#[derive(Default)]
struct Retired {
    tables: Vec<Arc<Table>>,
    blobs: Vec<Arc<BlobFile>>,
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
    reserve: Mutex<Reserve>,
    reader: Arc<Reader>,
    level_0_depth: AtomicUsize,
    retired: Mutex<Retired>,
}

impl Installer {
    pub fn new(directory: Arc<Directory>, manifest: Manifest, reader: Arc<Reader>) -> Self {
        let level_0_depth = level_0_depth(&reader.view().version()).into();
        Self {
            reserve: Mutex::new(Reserve::new(directory.clone())),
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

    /// Makes the edit durable, and then visible. If it fails with nothing changed, the files that
    /// were made for it are removed.
    pub fn install(&self, edit: &Edit, new: &NewFiles) -> Result<Obsolete<'_>> {
        let mut on_disk = self.manifest.lock();
        let mut manifest = on_disk.clone()?;
        let old = self.reader.view().version();
        let tables: Vec<_> =
            old.tables().filter(|table| edit.discards(table.id())).cloned().collect();
        let mut files: Vec<_> = tables.iter().map(|table| FileName::Table(table.id())).collect();
        let version = Arc::new(old.edited(edit, new));
        let is_unused = |file: &&Arc<BlobFile>| !version.blobs().files().contains(file.id());
        let mut blobs: Vec<_> = old.blobs().files().iter().filter(is_unused).cloned().collect();
        // A flush seals the blob files of its logs, which the old manifest still needs.
        let logged: Vec<_> = manifest.unsealed_blob_files().collect();
        manifest.set_tables(&version);
        manifest.is_closed = false;
        manifest.flushed = edit.flushed.unwrap_or(manifest.flushed);
        if let Some(spare_log) = edit.spare_log {
            manifest.logs.push(spare_log);
            // A memtable that was replayed on a full disk has the older logs as well as its own.
            files.extend(manifest.logs.drain(..manifest.logs.len() - MEMTABLES).map(FileName::Log));
            let unsealed = self.reader.view().pin().memtables.last().map(|it| it.blob_files());
            blobs.extend(unsealed.unwrap_or_default().iter().filter(is_unused).cloned());
        }
        files.extend(blobs.iter().map(|file| FileName::Blob(file.id())));
        let new_files = new.names().filter(|name| !logged.contains(name));
        self.replace(&mut on_disk, manifest, new_files.chain(edit.spare_log.map(FileName::Log)))?;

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
        Ok(Obsolete { installer: self, files, tables, blobs })
    }

    /// Names the logs that the next commits go to. If it fails with nothing changed, they are removed.
    pub fn add_logs(&self, logs: &[FileId]) -> Result<()> {
        let mut on_disk = self.manifest.lock();
        let mut manifest = Manifest { is_closed: false, ..on_disk.clone()? };
        // Older logs remain only on a full disk, where each open would add more.
        let size = |id| self.directory.open(FileName::Log(id)).and_then(|log| log.size_bytes());
        let empty: Vec<_> = manifest.logs.extract_if(.., |id| matches!(size(*id), Ok(0))).collect();
        manifest.logs.extend(logs);
        self.replace(&mut on_disk, manifest, logs.iter().copied().map(FileName::Log))?;
        empty.into_iter().for_each(|id| self.directory.discard(FileName::Log(id)));
        Ok(())
    }

    /// Marks the manifest so that the next open need not write anything, and removes the logs. Every
    /// write must be in a table.
    pub fn close(&self) -> Result<()> {
        let mut on_disk = self.manifest.lock();
        let mut manifest = on_disk.clone()?;
        if std::mem::replace(&mut manifest.is_closed, true) {
            return Ok(());
        }
        let logs = std::mem::take(&mut manifest.logs);
        self.replace(&mut on_disk, manifest, [])?;
        logs.into_iter().for_each(|id| self.directory.discard(FileName::Log(id)));
        Ok(())
    }

    /// Whether the disk has room for a removal without the reserve.
    pub fn has_room_for_removal(&self) -> bool {
        let _on_disk = self.manifest.lock();
        self.reserve.lock().is_needless()
    }

    pub fn is_reserve_spent(&self) -> bool {
        self.reserve.lock().is_spent()
    }

    pub fn spend_reserve(&self) -> Result<()> {
        self.reserve.lock().spend()
    }

    pub fn restore_reserve(&self) -> Result<()> {
        let on_disk = self.manifest.lock();
        let manifest = on_disk.as_ref().map_err(|error| error.clone())?;
        self.reserve.lock().restore(footprint(manifest, manifest.encode().len() as u64))
    }

    /// Writes `next`, which is the first manifest to name `new_files`.
    fn replace(
        &self,
        on_disk: &mut Result<Manifest>,
        mut next: Manifest,
        new_files: impl IntoIterator<Item = FileName>,
    ) -> Result<()> {
        let discard = |name| self.directory.discard(name);
        let staged = next.stage(&self.directory);
        let staged = staged.inspect_err(|_| new_files.into_iter().for_each(discard))?;
        let footprint = footprint(&next, staged.size_bytes());
        staged.install().inspect_err(|error| *on_disk = Err(error.clone()))?;
        *on_disk = Ok(next);
        self.reserve.lock().adjust(footprint);
        Ok(())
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
        retired.blobs.retain(|file| Arc::strong_count(file) > 1);
        retired.memtables.retain(|memtable| Arc::strong_count(memtable) > 1);
    }

    pub fn pinned(&self) -> Pinned {
        self.free_retired();
        let retired = self.retired.lock();
        let blobs = retired.blobs.iter().map(|file| file.sealed_bytes());
        Pinned {
            table_bytes: retired.tables.iter().map(|table| table.size_bytes()).chain(blobs).sum(),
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
    blobs: Vec<Arc<BlobFile>>,
}

impl Drop for Obsolete<'_> {
    fn drop(&mut self) {
        self.files.iter().for_each(|&name| self.installer.directory.discard(name));
        let mut retired = self.installer.retired.lock();
        retired.tables.append(&mut self.tables);
        retired.blobs.append(&mut self.blobs);
    }
}

fn footprint(manifest: &Manifest, manifest_bytes: u64) -> Footprint {
    let table_bytes = manifest.levels.iter().flatten().map(|table| table.size_bytes).sum();
    let blobs = manifest.blobs.iter().map(|blob| blob.size_bytes);
    let (blob_bytes, largest_blob_file_bytes) = (blobs.clone().sum(), blobs.max().unwrap_or(0));
    Footprint { manifest_bytes, table_bytes, blob_bytes, largest_blob_file_bytes }
}

fn level_0_depth(version: &Version) -> usize {
    Run::layer(&version.levels()[0]).len()
}
