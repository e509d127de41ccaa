//! A set of open blob files, by id.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::BlobFile;
use crate::error::{Error, Result};
use crate::fs::{FileId, FileName};

#[derive(Clone, Default)]
pub struct BlobFiles(BTreeMap<FileId, Arc<BlobFile>>);

impl BlobFiles {
    pub fn get(&self, id: FileId) -> Option<&Arc<BlobFile>> {
        self.0.get(&id)
    }

    /// The file that a reference leads to, whose absence is damage.
    pub fn expect(&self, id: FileId) -> Result<&Arc<BlobFile>> {
        self.get(id).ok_or_else(|| {
            let reason = "a row refers to this file, which the database does not have";
            Error::corruption(Path::new(&FileName::Blob(id).to_string()), 0, reason)
        })
    }

    pub fn contains(&self, id: FileId) -> bool {
        self.0.contains_key(&id)
    }

    /// Oldest first.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<BlobFile>> + Clone {
        self.0.values()
    }

    pub fn insert(&mut self, file: Arc<BlobFile>) {
        self.0.insert(file.id(), file);
    }

    pub fn sealed_bytes(&self) -> u64 {
        self.iter().map(|file| file.sealed_bytes()).sum()
    }
}

impl FromIterator<Arc<BlobFile>> for BlobFiles {
    fn from_iter<I: IntoIterator<Item = Arc<BlobFile>>>(files: I) -> Self {
        Self(files.into_iter().map(|file| (file.id(), file)).collect())
    }
}

impl std::fmt::Debug for BlobFiles {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
