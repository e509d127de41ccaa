//! The temporary directory of a run. A run that is killed cannot remove its own, so the next one does.
//!
//! Invariant: a run locks its owner file before it signs it, and holds the lock for as long as it
//! lives. So a file that is signed and can be locked was left by a dead run.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

const PREFIX: &str = "chastka-ycsb-";
const OWNER_FILE: &str = "owner";
const SIGNATURE: &[u8] = b"A run of `chastka ycsb` holds a lock on this file.\n";

pub(super) struct Scratch {
    /// It is closed first, since Windows may not remove an open file.
    _owner: File,
    dir: TempDir,
}

impl Scratch {
    pub(super) fn new() -> Result<Self> {
        let parent = std::env::temp_dir();
        remove_abandoned(&parent);
        Self::create_in(&parent)
            .with_context(|| format!("cannot make a directory in {parent:?}: give --dir"))
    }

    pub(super) fn database(&self) -> PathBuf {
        self.dir.path().join("database")
    }

    fn create_in(parent: &Path) -> io::Result<Self> {
        let dir = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
        let mut owner = File::create_new(dir.path().join(OWNER_FILE))?;
        owner.lock()?;
        owner.write_all(SIGNATURE)?;
        Ok(Self { _owner: owner, dir })
    }
}

/// What cannot be read or removed, such as another user's, is no reason not to run.
fn remove_abandoned(parent: &Path) {
    for entry in parent.read_dir().into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && is_abandoned(&entry.path())
        {
            _ = fs::remove_dir_all(entry.path());
        }
    }
}

fn is_abandoned(dir: &Path) -> bool {
    let (path, mut text) = (dir.join(OWNER_FILE), [0; SIGNATURE.len()]);
    // Opening a pipe would wait for ever.
    path.is_file()
        && File::open(path).is_ok_and(|mut owner| {
            owner.try_lock_shared().is_ok()
                && owner.read_exact(&mut text).is_ok()
                && text == SIGNATURE
        })
}
