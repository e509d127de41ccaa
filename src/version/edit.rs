//! A change to the database's files, as plain data.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::blob::BlobFiles;
use crate::entry::Seq;
use crate::fs::{FileId, FileName};
use crate::sstable::Table;

/// A change to the number of levels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resize {
    /// Inserts an empty level below level 0.
    AddLevel,
    /// Removes level 1, which must be empty and not the last.
    RemoveLevel,
}

/// What an edit adds that the version lacks.
#[derive(Default)]
pub struct NewFiles {
    /// Oldest first.
    pub tables: Vec<Arc<Table>>,
    /// Sealed, and each referred to by one of the tables.
    pub blobs: BlobFiles,
}

impl NewFiles {
    pub fn names(&self) -> impl Iterator<Item = FileName> {
        let tables = self.tables.iter().map(|table| FileName::Table(table.id()));
        tables.chain(self.blobs.iter().map(|file| FileName::Blob(file.id())))
    }
}

/// All that one write of the manifest changes. It names files by id, and holds none open.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Edit {
    /// Tables that leave their level. Those that are also in `added` only move.
    pub removed: BTreeSet<FileId>,
    /// Tables that join `level`, oldest first. They take the place of the newest table that is
    /// removed from that level, or else become its newest.
    pub added: Vec<FileId>,
    pub level: usize,
    /// Applied after the tables have moved.
    pub resize: Option<Resize>,
    /// The tables now hold every write up to this one.
    pub flushed: Option<Seq>,
    /// The oldest memtable has become tables, and this empty log takes the place of its log.
    pub spare_log: Option<FileId>,
}

impl Edit {
    pub fn replace(removed: &[Arc<Table>], added: &[Arc<Table>], level: usize) -> Self {
        Self {
            removed: removed.iter().map(|table| table.id()).collect(),
            added: added.iter().map(|table| table.id()).collect(),
            level,
            ..Self::default()
        }
    }

    /// Adds tables as the newest of all.
    pub fn add_newest(added: &[Arc<Table>]) -> Self {
        Self::replace(&[], added, 0)
    }

    /// Whether the table leaves the tree, and does not just move.
    pub fn discards(&self, id: FileId) -> bool {
        self.removed.contains(&id) && !self.added.contains(&id)
    }
}
