//! Holding a database's files in memory. Some virtual machines page out file cache even with
//! memory free, which would turn a warm row into a test of the disk.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use memmap2::{Advice, Mmap, MmapOptions};

use crate::system::{DataFile, data_files};

/// The locked files of one database. Dropping it unlocks them.
pub struct Resident {
    dir: PathBuf,
    locked: HashMap<DataFile, Mmap>,
}

impl Resident {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), locked: HashMap::new() }
    }

    /// Locks the files that are new, and lets go of those that are gone. A file that the process
    /// may not lock is only read in.
    pub fn refresh(&mut self) -> Result<()> {
        let mut before = std::mem::take(&mut self.locked);
        for file in data_files(&self.dir)?.into_iter().filter(|file| file.used_bytes > 0) {
            if let Some(map) = before.remove(&file) {
                self.locked.insert(file, map);
                continue;
            }
            // The engine may have deleted it since the listing.
            let Ok(opened) = File::open(&file.path) else { continue };
            // SAFETY: nothing reads through this map, so it does not matter if the file changes.
            let map = unsafe { MmapOptions::new().len(file.used_bytes as usize).map(&opened)? };
            if map.lock().is_ok() {
                self.locked.insert(file, map);
            } else {
                // Only a hint: a row that still reads the disk is marked as disturbed.
                let _ = map.advise(Advice::PopulateRead);
            }
        }
        Ok(())
    }
}
