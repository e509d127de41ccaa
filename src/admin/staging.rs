//! Builds a new database beside its destination, so that it appears there whole or not at all.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;

use crate::entry::Seq;
use crate::error::{Error, Result};
use crate::fs::Directory;
use crate::options::Options;
use crate::version::{Manifest, Version};

/// A directory under construction. It is removed if it is dropped unfinished.
pub struct Staging {
    pub directory: Arc<Directory>,
    target: Directory,
    finished: bool,
}

impl Staging {
    /// `target` must be absent or an empty directory.
    pub fn begin(options: &Options, target: &Path) -> Result<Self> {
        let target = options.directory(target.to_owned())?.past_links()?;
        let Some(name) = target.path().file_name() else {
            return Err(Error::invalid(format!(
                "{:?} does not end in a directory's name",
                target.path()
            )));
        };
        if target.is_occupied()? {
            return Err(Error::invalid(format!("{:?} exists and is not empty", target.path())));
        }
        let mut name = name.to_owned();
        name.push(format!(".partial-{:08x}", RandomState::new().hash_one(()) as u32));
        let directory = Arc::new(options.directory(target.path().with_file_name(name))?);
        directory.create_all()?;
        let staging = Self { directory, target, finished: false };
        // Before any row is here: the target may be private.
        staging.directory.adopt_permissions(&staging.target)?;
        staging.directory.lock()?;
        Ok(staging)
    }

    /// Writes a manifest for `version`, whose tables are here and synced, and moves into place.
    pub fn finish(mut self, version: &Version, last_seq: Seq, hash_seed: u64) -> Result<()> {
        let mut manifest = Manifest { flushed: last_seq, ..Manifest::new(hash_seed) };
        manifest.set_tables(version);
        manifest.write(&self.directory)?;
        self.directory.rename_to(&self.target)?;
        self.finished = true;
        self.directory.unlock();
        self.target.sync_ancestors()
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if !self.finished {
            self.directory
                .list()
                .into_iter()
                .flatten()
                .for_each(|name| self.directory.discard(name));
            if let Err(error) = self.directory.remove_if_empty() {
                tracing::warn!(%error, "an unfinished copy was left behind");
            }
        }
    }
}
