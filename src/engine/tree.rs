//! Installs changes to the set of tables, and lets go of what they replace.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::recovery::open_logs;
use crate::entry::Seq;
use crate::error::{Error, Result};
use crate::fs::{Directory, FileId, FileName};
use crate::memtable::Memtable;
use crate::read::CurrentView;
use crate::sstable::Table;
use crate::sync::Mutex;
use crate::version::{Edit, Manifest, Run, Version};
use crate::wal;

/// Why the tables change.
pub enum Cause {
    Compaction,
    /// The oldest memtable became tables, and a new log takes the place of its log.
    Flush {
        through: Seq,
        spare_log: FileId,
    },
    /// A bulk load with this number, when there is nothing to flush.
    Load(Seq),
}

/// Replaced tables and flushed memtables that readers may still hold. Freeing one takes
/// milliseconds, which would otherwise fall on whichever reader came last.
#[derive(Default)]
struct Retired {
    tables: Vec<Arc<Table>>,
    memtables: Vec<Arc<Memtable>>,
}

/// What readers keep alive although the database no longer needs it.
pub struct Pinned {
    pub table_bytes: u64,
    pub memtable_bytes: u64,
}

pub struct Tree {
    directory: Arc<Directory>,
    /// As it is on disk, or the error since which nobody knows.
    manifest: Mutex<Result<Manifest>>,
    view: Arc<CurrentView>,
    level_0_depth: AtomicUsize,
    retired: Mutex<Retired>,
}

impl Tree {
    pub fn new(directory: Arc<Directory>, manifest: Manifest, view: Arc<CurrentView>) -> Self {
        let level_0_depth = level_0_depth(&view.version()).into();
        Self {
            directory,
            manifest: Mutex::new(Ok(manifest)),
            view,
            level_0_depth,
            retired: Mutex::default(),
        }
    }

    /// The most tables of level 0 that overlap.
    pub fn level_0_depth(&self) -> usize {
        self.level_0_depth.load(Relaxed)
    }

    /// Makes the edit durable, then visible, and then removes the files that it replaced.
    /// `once_visible` runs before that last, slow step.
    pub fn install(&self, edit: Edit, cause: Cause, once_visible: impl FnOnce()) -> Result<()> {
        let mut on_disk = self.manifest.lock();
        let manifest = on_disk.as_mut().map_err(|error| error.clone())?;
        let old = self.view.version();
        let replaced: Vec<_> =
            old.tables().filter(|table| edit.discards(table.id())).cloned().collect();
        let mut unneeded: Vec<_> =
            replaced.iter().map(|table| FileName::Table(table.id())).collect();
        let version = Arc::new(old.edited(edit));
        manifest.set_tables(&version);
        manifest.is_confirmed = false;
        match cause {
            Cause::Compaction => {}
            Cause::Load(seq) => manifest.flushed = seq,
            Cause::Flush { through, spare_log } => {
                manifest.flushed = through;
                manifest.logs.push(spare_log);
                unneeded.push(FileName::Log(manifest.logs.remove(0)));
            }
        }
        manifest.write(&self.directory).inspect_err(|error| *on_disk = Err(error.clone()))?;

        self.level_0_depth.store(level_0_depth(&version), Relaxed);
        let mut flushed = None;
        self.view.update(|view| {
            view.version = version;
            flushed = view.memtables.pop_if(|_| matches!(cause, Cause::Flush { .. }));
        });
        drop(on_disk);
        // The memtable is freed before writers may start another in its place.
        let still_read = flushed.filter(|memtable| Arc::strong_count(memtable) > 1);
        self.retired.lock().memtables.extend(still_read);
        once_visible();
        unneeded.into_iter().for_each(|name| self.directory.discard(name));
        self.retired.lock().tables.extend(replaced);
        Ok(())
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

    /// Checks that the manifest is as it was written, that its tables are there, and that its logs
    /// hold every visible write.
    pub fn verify_files(&self) -> Result<()> {
        let on_disk = self.manifest.lock();
        // After a failed write there is nothing to compare with, and the next open will tell.
        let Ok(manifest) = &*on_disk else { return Ok(()) };
        let damaged = |name, reason| Error::corruption(&self.directory.path_of(name), 0, reason);
        if Manifest::read(&self.directory)?.encode() != manifest.encode() {
            return Err(damaged(
                FileName::Manifest,
                "the manifest was replaced behind the database's back",
            ));
        }
        for table in manifest.levels.iter().flatten() {
            table.open(&self.directory, manifest.hash_seed)?;
        }
        let (mut logs, flushed) = (open_logs(&self.directory, manifest)?, manifest.flushed);
        let visible = self.view.visible();
        drop(on_disk);
        wal::check_holds(&mut logs, flushed, visible)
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

    /// Lets go of every table and memtable.
    pub fn release(&self) {
        self.view.update(|view| *view = Default::default());
        *self.retired.lock() = Retired::default();
    }
}

fn level_0_depth(version: &Version) -> usize {
    Run::layer(&version.levels()[0]).len()
}
