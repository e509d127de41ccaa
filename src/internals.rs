//! What the fuzz targets need besides the public interface. No promise covers it.

use std::path::Path;
use std::sync::Arc;

use crate::error::Result;
use crate::fs::{Directory, FileName};
use crate::sim::Disk;
use crate::sstable::Table;
use crate::version::{Manifest, Version};

/// Writes a manifest that agrees with whatever the tables in `path` say of themselves, so that a
/// forged table gets as far as being read.
pub fn list_tables(disk: &Disk, path: impl AsRef<Path>) -> Result<()> {
    let directory = Directory::new(disk.file_system(), path.as_ref().to_owned());
    directory.lock()?;
    let (mut manifest, mut tables) = (Manifest::new(disk.seed()), Vec::new());
    for name in directory.list()? {
        if let FileName::Table(id) = name {
            let table = Table::open_unlisted(&directory, id)?;
            manifest.flushed = manifest.flushed.max(table.newest_seq());
            tables.push(Arc::new(table));
        }
    }
    manifest.set_tables(&Version::new(vec![tables]));
    manifest.write(&directory)
}
