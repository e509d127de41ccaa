//! The directory that a backup goes to, locked.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use super::held::{Held, check_names, refusal};
use super::moments;
use crate::admin::staging;
use crate::error::Result;
use crate::fs::{Directory, FileId, FileName};
use crate::store::Store;

/// A first backup into a directory that does not exist is made under its name and this.
const UNFINISHED_SUFFIX: &str = ".partial-backup";
/// More files than one backup writes.
const ID_ROOM: u64 = 1 << 24;

pub struct Target {
    pub directory: Arc<Directory>,
    /// `None` until a first backup has been finished.
    pub held: Option<Held>,
    /// Where the directory belongs, if it is not there yet.
    destination: Option<Directory>,
}

impl Target {
    /// Refuses, with nothing changed, all but an empty directory and a backup of this database.
    pub fn lock(store: &Store, path: &Path) -> Result<Self> {
        let source = &store.factory().directory;
        let named = store.options().directory(path.to_owned())?.past_links()?;
        if named.path() == source.at(source.path().to_owned()).past_links()?.path() {
            return Err(refusal(&named, "is the database itself"));
        }
        let (directory, destination) = if staging::exists(&named)? {
            (named, None)
        } else {
            let sibling = staging::sibling(&named, UNFINISHED_SUFFIX)?;
            sibling.create_all()?;
            (sibling, Some(named))
        };
        // Another database is refused as such, even while it is open.
        check_names(&directory)?;
        let inspect = || match Held::read(&directory, &check_names(&directory)?)? {
            Some(held) if held.manifest.identity != store.identity() => {
                Err(refusal(&directory, "is a backup of another database"))
            }
            held => Ok(held),
        };
        // The full lock makes a file, so it is taken only in a directory that has passed.
        directory.lock_without_writing()?;
        inspect()?;
        directory.unlock();
        directory.lock()?;
        let held = inspect()?;
        if destination.is_some() {
            // Before any row is here: the source may be private.
            directory.adopt_permissions(source)?;
        }
        Ok(Self { directory: Arc::new(directory), held, destination })
    }

    /// Removes all but the newest `keep` of the moments before the one that is held.
    pub fn prune(&self, keep: u64) -> Result<()> {
        let Some(held) = &self.held else { return Ok(()) };
        moments::prune(&self.directory, held, keep)
    }

    /// Gets ready for new files. Of what an earlier attempt left, only the `wanted` names stay.
    pub fn prepare(
        &self,
        source: &Directory,
        wanted: impl Iterator<Item = FileName>,
    ) -> Result<()> {
        let files = self.directory.list()?;
        if self.held.is_none() && !files.contains(&FileName::UNFINISHED_BACKUP) {
            self.directory.create(FileName::UNFINISHED_BACKUP)?;
        }
        // An attempt may have died between renaming the manifest and syncing its name.
        self.make_names_durable()?;
        self.discard_unneeded(wanted)?;
        staging::draw_ids(&self.directory, source);
        let mut taken: Vec<_> = files.iter().filter_map(|name| name.id()).collect();
        taken.sort_unstable();
        for id in taken {
            if id < FileId(self.directory.next_id().0 + ID_ROOM) {
                self.directory.skip_ids_past(id);
            }
        }
        Ok(())
    }

    /// Takes back an attempt that failed before it replaced the manifest.
    pub fn abandon(self) -> Result<()> {
        self.make_names_durable()?;
        self.discard_unneeded([].into_iter())?;
        if self.held.is_none() {
            self.make_names_durable()?;
            self.directory.remove_if_present(FileName::UNFINISHED_BACKUP)?;
        }
        self.destination.map_or(Ok(()), |_| self.directory.remove_if_empty())
    }

    /// Removes what the moment before `held`, whose manifest is durable, alone needed.
    pub fn move_on_to(&mut self, held: Held) -> Result<()> {
        self.held = Some(held);
        self.discard_unneeded([].into_iter())?;
        self.make_names_durable()
    }

    /// Makes the path that the user gave lead to the backup, durably.
    pub fn finish(self) -> Result<()> {
        match &self.destination {
            Some(destination) => staging::rename_durably(&self.directory, destination),
            // Whoever made the directory, or was killed after renaming it, may not have synced it.
            None => self.directory.sync_ancestors(),
        }
    }

    fn discard_unneeded(&self, wanted: impl Iterator<Item = FileName>) -> Result<()> {
        let mut needed: HashSet<_> = wanted.chain([FileName::SpareManifest]).collect();
        match &self.held {
            Some(held) => needed.extend(held.files()),
            None => needed.extend([FileName::UNFINISHED_BACKUP]),
        }
        let unneeded = self.directory.list()?.into_iter().filter(|name| !needed.contains(name));
        for name in unneeded {
            match name {
                // A reader may keep a table from being removed, and the next backup tries again.
                FileName::Table(_) | FileName::Blob(_) if self.held.is_some() => {
                    self.directory.discard(name);
                }
                _ => self.directory.remove_if_present(name)?,
            }
        }
        Ok(())
    }

    fn make_names_durable(&self) -> Result<()> {
        self.directory.sync()
    }
}
