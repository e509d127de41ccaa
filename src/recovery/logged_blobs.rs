//! The blob files of the logs that are being replayed.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use crate::blob::{BlobFiles, BlobStore};
use crate::entry::WriteBatch;
use crate::error::Result;
use crate::fs::FileId;
use crate::memtable::Memtable;

/// Opens each file when a commit first refers to it, since a live writer may have just made it.
pub struct LoggedBlobs {
    store: BlobStore,
    files: RefCell<BlobFiles>,
    has_failed: Cell<bool>,
}

impl LoggedBlobs {
    pub fn new(store: BlobStore) -> Self {
        Self { store, files: RefCell::default(), has_failed: Cell::new(false) }
    }

    /// Opens the files of an open database's memtables now, before a flush can remove them.
    pub fn open_those_of(&self, memtables: &[Arc<Memtable>]) -> Result<()> {
        for memtable in memtables {
            for file in memtable.blob_files().iter() {
                self.files.borrow_mut().insert(self.store.open_unsealed(file.id())?);
            }
        }
        Ok(())
    }

    /// Checks every large value of a logged commit.
    pub fn check(&self, batch: &WriteBatch) -> Result<()> {
        let mut files = self.files.borrow_mut();
        let checked = batch.blobs().try_for_each(|blob| {
            if !files.contains(blob.file) {
                files.insert(self.store.open_unsealed(blob.file)?);
            }
            files.expect(blob.file)?.check(&blob)
        });
        checked.inspect_err(|_| self.has_failed.set(true))
    }

    /// Whether some commit's value was missing or broken, since this was last asked.
    pub fn take_failure(&self) -> bool {
        self.has_failed.take()
    }

    /// Lets go of the files of all other logs.
    pub fn keep_only(&self, logs: &[FileId]) {
        let mut files = self.files.borrow_mut();
        *files = files.iter().filter(|file| logs.contains(&file.id())).cloned().collect();
    }

    /// Lets a memtable that has been refilled find its values.
    pub fn share_with(&self, memtable: &Memtable) {
        self.files.borrow().iter().for_each(|file| memtable.add_blob_file(file));
    }
}
