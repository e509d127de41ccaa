//! The files that a job has written, until a manifest names them.

use std::sync::Arc;

use crate::blob::BlobFile;
use crate::fs::{Directory, FileName};
use crate::sstable::Table;
use crate::version::NewFiles;

/// Tables that no manifest names yet, with their new blob files. The files that the job made are
/// removed unless [`Self::keep`] is called.
pub struct NewTables {
    directory: Arc<Directory>,
    created: Vec<FileName>,
    files: NewFiles,
}

impl NewTables {
    pub(super) fn new(directory: Arc<Directory>) -> Self {
        Self { directory, created: Vec::new(), files: NewFiles::default() }
    }

    /// What the job has written.
    pub fn size_bytes(&self) -> u64 {
        let is_own = |file: &&Arc<BlobFile>| self.created.contains(&FileName::Blob(file.id()));
        let blobs = self.files.blobs.iter().filter(is_own).map(|file| file.sealed_bytes());
        self.tables().iter().map(|table| table.size_bytes()).chain(blobs).sum()
    }

    pub fn tables(&self) -> &[Arc<Table>] {
        &self.files.tables
    }

    pub fn files(&self) -> &NewFiles {
        &self.files
    }

    /// Call this before a manifest that names the files may reach the disk.
    pub fn keep(mut self) -> NewFiles {
        self.created.clear();
        std::mem::take(&mut self.files)
    }

    pub(super) fn note_created(&mut self, name: FileName) {
        self.created.push(name);
    }

    /// Removes a file that has turned out to be needless.
    pub(super) fn discard(&mut self, name: FileName) {
        self.created.retain(|&other| other != name);
        self.directory.discard(name);
    }

    pub(super) fn add_table(&mut self, table: Table) {
        self.files.tables.push(Arc::new(table));
    }

    pub(super) fn add_blob_file(&mut self, file: Arc<BlobFile>) {
        self.files.blobs.insert(file);
    }
}

impl Drop for NewTables {
    fn drop(&mut self) {
        self.created.iter().for_each(|&name| self.directory.discard(name));
    }
}
