//! The blob files of a version, and how much of each its tables refer to.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::blob::{BlobFile, BlobFiles};
use crate::fs::FileId;
use crate::sstable::Table;

/// For each blob file that some of `tables` refer to, the bytes that they do.
pub fn referenced_bytes<'a>(
    tables: impl IntoIterator<Item = &'a Arc<Table>>,
) -> BTreeMap<FileId, u64> {
    let mut by_file = BTreeMap::<_, u64>::new();
    for used in tables.into_iter().flat_map(|table| table.summary().blobs.iter()) {
        let sum = by_file.entry(used.file).or_default();
        *sum = sum.saturating_add(used.size_bytes);
    }
    by_file
}

/// A file is here for exactly as long as a table refers to it.
#[derive(Default)]
pub struct ReferencedBlobs {
    files: BlobFiles,
    referenced_bytes: BTreeMap<FileId, u64>,
}

impl ReferencedBlobs {
    pub(super) fn new<'t, 'a>(
        tables: impl IntoIterator<Item = &'t Arc<Table>>,
        files: impl IntoIterator<Item = &'a Arc<BlobFile>>,
    ) -> Self {
        let referenced_bytes = referenced_bytes(tables);
        let files = files.into_iter().filter(|file| referenced_bytes.contains_key(&file.id()));
        Self { files: files.cloned().collect(), referenced_bytes }
    }

    pub fn files(&self) -> &BlobFiles {
        &self.files
    }

    /// What tables refer to in `file`. Overwritten values count until a merge drops their references.
    pub fn live_bytes_of(&self, file: &BlobFile) -> u64 {
        self.referenced_bytes.get(&file.id()).map_or(0, |&bytes| bytes.min(file.sealed_bytes()))
    }

    pub fn live_bytes(&self) -> u64 {
        self.files.iter().map(|file| self.live_bytes_of(file)).sum()
    }
}
