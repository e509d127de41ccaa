//! Which tables and blob files exist. A version never changes: it derives its successor.
//!
//! Tables have one order of age: a higher level is newer than a lower one, and within a level a
//! later table is newer than an earlier one. Of two tables that hold a key, the newer has the
//! newer versions. Tables of one level may overlap.

mod blobs;
mod edit;
mod locator;
mod manifest;
mod manifest_file;
mod run;

use std::collections::HashMap;
use std::sync::Arc;

pub use blobs::{ReferencedBlobs, referenced_bytes};
pub use edit::{Edit, NewFiles, Resize};
pub use manifest::{Identity, Manifest, TableListing};
pub use manifest_file::ManifestStamp;
pub use run::Run;

use self::locator::TableLocator;
use crate::blob::BlobFile;
use crate::entry::KeyRange;
use crate::sstable::Table;

/// Tables in order of age, oldest first.
pub type Level = Vec<Arc<Table>>;

pub struct Version {
    levels: Vec<Level>,
    runs: Vec<Run>,
    locator: TableLocator,
    blobs: ReferencedBlobs,
}

impl Default for Version {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

impl Version {
    /// `levels` starts with level 0. Their large values can be read only after [`Self::with_blobs`].
    pub fn new(mut levels: Vec<Level>) -> Self {
        levels.resize_with(levels.len().max(2), Level::new);
        let runs = Run::layer(levels.iter().rev().flatten());
        Self { locator: TableLocator::new(&runs), levels, runs, blobs: ReferencedBlobs::default() }
    }

    /// Takes those of `files` that the tables refer to.
    pub fn with_blobs<'a>(self, files: impl IntoIterator<Item = &'a Arc<BlobFile>>) -> Self {
        let blobs = ReferencedBlobs::new(self.tables(), files);
        Self { blobs, ..self }
    }

    #[inline]
    pub fn blobs(&self) -> &ReferencedBlobs {
        &self.blobs
    }

    /// The size of all tables and blob files.
    pub fn size_bytes(&self) -> u64 {
        self.table_bytes() + self.blobs.files().sealed_bytes()
    }

    /// The size of all tables.
    pub fn table_bytes(&self) -> u64 {
        self.tables().map(|table| table.size_bytes()).sum()
    }

    /// Level 0 first. There are at least two.
    pub fn levels(&self) -> &[Level] {
        &self.levels
    }

    pub fn last_level(&self) -> usize {
        self.levels.len() - 1
    }

    /// Newest first.
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// Oldest first.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> + Clone {
        self.levels.iter().rev().flatten()
    }

    /// Oldest first.
    pub fn tables_overlapping(&self, range: &KeyRange) -> impl Iterator<Item = &Arc<Table>> {
        self.tables().filter(|table| table.summary().range.overlaps(range))
    }

    /// The blob files that those tables refer to.
    pub fn blob_files_of(&self, range: &KeyRange) -> impl Iterator<Item = &Arc<BlobFile>> {
        let ids = referenced_bytes(self.tables_overlapping(range)).into_keys();
        ids.filter_map(|id| self.blobs().files().get(id))
    }

    /// The tables whose range holds `key`, newest first.
    #[inline]
    pub fn tables_over(&self, key: &[u8]) -> &[Arc<Table>] {
        self.locator.tables_over(key)
    }

    /// The tables whose range holds all of `range`, newest first. `None` if any holds only a part.
    #[inline]
    pub fn tables_throughout(&self, range: &KeyRange) -> Option<&[Arc<Table>]> {
        self.locator.tables_throughout(range)
    }

    /// The successor under `edit`.
    pub fn edited(&self, edit: &Edit, new: &NewFiles) -> Self {
        let is_removed = |table: &Arc<Table>| edit.removed.contains(&table.id());
        let moved = self.tables().filter(|table| is_removed(table));
        let by_id: HashMap<_, _> =
            moved.chain(&new.tables).map(|table| (table.id(), table)).collect();
        let mut levels = self.levels.clone();
        let newer = levels[edit.level].iter().rev().position(is_removed).unwrap_or(0);
        levels.iter_mut().for_each(|level| level.retain(|table| !is_removed(table)));
        let place = levels[edit.level].len() - newer;
        levels[edit.level].splice(place..place, edit.added.iter().map(|id| by_id[id].clone()));
        match edit.resize {
            Some(Resize::AddLevel) => levels.insert(1, Level::new()),
            Some(Resize::RemoveLevel) => assert!(levels.remove(1).is_empty()),
            None => {}
        }
        Self::new(levels).with_blobs(self.blobs.files().iter().chain(new.blobs.iter()))
    }

    /// The successor that has the tables of `new` as the newest of all.
    pub fn with_newest(&self, new: &NewFiles) -> Self {
        self.edited(&Edit::add_newest(&new.tables), new)
    }
}
