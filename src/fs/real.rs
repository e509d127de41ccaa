//! The operating system's file system.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Dir, FileSystem, os};

/// The operating system's file system.
pub struct RealFileSystem;

impl FileSystem for RealFileSystem {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        os::create_dir(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        os::remove_dir(path)
    }

    fn rename_dir(&self, from: &Path, to: &Path) -> io::Result<()> {
        os::rename(from, to)
    }

    fn open_dir(&self, path: &Path) -> io::Result<Arc<dyn Dir>> {
        Ok(Arc::new(os::RealDir::at(path)?))
    }

    fn follow_links(&self, path: &Path) -> io::Result<PathBuf> {
        os::canonicalize(path)
    }

    fn random(&self) -> u64 {
        // A forked child inherits its parent's keys.
        RandomState::new().hash_one(std::process::id())
    }

    fn is_simulated(&self) -> bool {
        false
    }
}
