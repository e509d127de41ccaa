//! A database's directory: its files, by name, and errors that name the file.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::handle::Handle;
use super::in_use::patiently;
use super::lock::{LOCK_FILE, Lock};
use super::{Access, Context, Dir, FileId, FileName, FileSystem, ImmutableFile, OpenFile};
use super::{RealFileSystem, tolerate};
use crate::error::{Error, Result};

/// The directory that a path led to when it was first used, whatever happens to the path later. It
/// can be changed only while it is locked.
pub struct Directory {
    handle: Arc<Handle>,
    next_id: AtomicU64,
}

impl Directory {
    /// Touches nothing on disk.
    pub fn new(fs: Arc<dyn FileSystem>, path: PathBuf) -> Self {
        Self::of(Handle::new(fs, path, true))
    }

    /// A directory of the operating system. Errors give its absolute path.
    pub fn real(path: &Path) -> Result<Self> {
        Ok(Self::new(Arc::new(RealFileSystem), std::path::absolute(path).context("resolve", path)?))
    }

    /// Sets whether files may be mapped, before the directory is first used. By default they may.
    pub fn mapped(self, may_map: bool) -> Self {
        Self::of(Handle::new(self.handle.fs.clone(), self.handle.path.clone(), may_map))
    }

    /// Another directory, with the same file system and settings.
    pub fn at(&self, path: PathBuf) -> Self {
        Self::of(Handle::new(self.handle.fs.clone(), path, self.handle.may_map))
    }

    fn of(handle: Handle) -> Self {
        Self { handle: Arc::new(handle), next_id: AtomicU64::new(1) }
    }

    pub fn path(&self) -> &Path {
        &self.handle.path
    }

    pub fn path_of(&self, name: FileName) -> PathBuf {
        self.handle.path_of(name)
    }

    /// See [`FileSystem::is_simulated`].
    pub fn is_simulated(&self) -> bool {
        self.handle.fs.is_simulated()
    }

    /// See [`Dir::working_room_bytes`].
    pub fn working_room_bytes(&self) -> Result<u64> {
        Ok(self.handle.dir().context("open", self.path())?.working_room_bytes())
    }

    /// See [`FileSystem::random`].
    pub fn random(&self) -> u64 {
        self.handle.fs.random()
    }

    pub fn new_id(&self) -> FileId {
        FileId(self.next_id.fetch_add(1, Ordering::Relaxed))
    }

    /// The id that [`Self::new_id`] would return now.
    pub fn next_id(&self) -> FileId {
        FileId(self.next_id.load(Ordering::Relaxed))
    }

    /// Keeps new ids at or above `first_free`.
    pub fn skip_ids_to(&self, first_free: FileId) {
        self.next_id.fetch_max(first_free.0, Ordering::Relaxed);
    }

    /// Keeps new ids above `used`.
    pub fn skip_ids_past(&self, used: FileId) {
        self.skip_ids_to(FileId(used.0 + 1));
    }

    /// Keeps other writers out, in any process and on any mount, and allows changes.
    pub fn lock(&self) -> Result<()> {
        self.handle.lock(Lock::take)
    }

    /// As [`Self::lock`], for a directory that must stay exactly as it is.
    pub fn lock_without_writing(&self) -> Result<()> {
        self.handle.lock(Lock::take_without_writing)
    }

    /// Whether the path is known to lead to another directory now, which has a manifest.
    pub fn is_displaced(&self) -> bool {
        let look = || {
            let found = self.handle.fs.open_dir(self.path()).ok()?;
            (found.inode_of(".").ok()? != self.handle.dir().ok()?.inode_of(".").ok()?)
                .then(|| found.inode_of(&FileName::Manifest.to_string()).ok())?
        };
        look().is_some()
    }

    /// Whether a writer has the directory locked, or was killed while it did.
    pub fn has_lock_file(&self) -> bool {
        self.handle.dir().and_then(|dir| dir.inode_of(LOCK_FILE)).is_ok()
    }

    /// In a forked child, this touches neither the files nor the parent's lock.
    pub fn unlock(&self) {
        self.handle.unlock();
    }

    /// Unlocks the directory, and ends all use of it.
    pub fn close(&self) {
        self.handle.close();
    }

    /// Fails in a child that has inherited the directory by `fork`. It costs one load.
    #[inline]
    pub fn check_not_forked(&self) -> Result<()> {
        if self.handle.opener.seems_current() { Ok(()) } else { Err(self.handle.forked()) }
    }

    /// As [`Self::check_not_forked`], but at the cost of a system call it knows every kind of fork.
    pub fn check_process(&self) -> Result<()> {
        self.handle.check_process()
    }

    /// The database's own files, sorted.
    pub fn list(&self) -> Result<Vec<FileName>> {
        let mut ours: Vec<_> =
            self.list_all()?.iter().filter_map(|name| FileName::parse(name)).collect();
        ours.sort_unstable();
        Ok(ours)
    }

    /// The names that no database makes, in no particular order.
    pub fn list_foreign(&self) -> Result<Vec<OsString>> {
        let mut names = self.list_all()?;
        names.retain(|name| name != LOCK_FILE && FileName::parse(name).is_none());
        Ok(names)
    }

    /// Every name in the directory, in no particular order.
    pub fn list_all(&self) -> Result<Vec<OsString>> {
        let names = self.handle.dir().and_then(|dir| dir.list());
        names.map_err(|error| self.handle.failure("list", error))
    }

    /// Opens a file that the database needs, so its absence is damage.
    pub fn open(&self, name: FileName) -> Result<OpenFile> {
        OpenFile::open(&self.handle, name, Access::Read)
    }

    /// As [`Self::open`], for a file that is to be synced.
    pub fn open_to_sync(&self, name: FileName) -> Result<OpenFile> {
        OpenFile::open(&self.handle, name, Access::Sync)
    }

    /// As [`Self::open`], for a file that is never written again.
    pub fn open_immutable(&self, name: FileName) -> Result<ImmutableFile> {
        ImmutableFile::open(&self.handle, name)
    }

    pub fn create(&self, name: FileName) -> Result<OpenFile> {
        self.handle.complete_lock()?;
        OpenFile::open(&self.handle, name, Access::Create)
    }

    /// Creates a file with these bytes, unsynced, in place of any leftover. If that fails, there is
    /// no file.
    pub fn create_with(&self, name: FileName, bytes: &[u8]) -> Result<OpenFile> {
        let file = match self.create(name) {
            Err(Error::Io { source, .. }) if source.kind() == ErrorKind::AlreadyExists => {
                self.remove(name).and_then(|()| self.create(name))
            }
            created => created,
        }?;
        file.write_at(bytes, 0).inspect_err(|_| self.discard(name))?;
        Ok(file)
    }

    /// Only for a file that was created since the lock was taken. An older one may be shared with a
    /// hard-linked copy of the database.
    pub fn reopen_for_writing(&self, name: FileName) -> Result<OpenFile> {
        OpenFile::open(&self.handle, name, Access::Write)
    }

    pub fn rename(&self, from: FileName, to: FileName) -> Result<()> {
        self.check_not_forked()?;
        self.handle.keep(to);
        self.handle
            .change("rename", from, |dir, from| patiently(|| dir.rename(from, &to.to_string())))
    }

    /// Links `source`'s file into this directory under the same name.
    pub fn link_from(&self, source: &Self, name: FileName) -> Result<()> {
        self.handle.change("link", name, |dir, name| dir.link_from(&*source.handle.dir()?, name))
    }

    pub fn remove(&self, name: FileName) -> Result<()> {
        self.handle.remove(name)
    }

    pub fn remove_if_present(&self, name: FileName) -> Result<()> {
        let remove = |dir: &dyn Dir, name: &str| {
            tolerate(patiently(|| dir.remove(name)), &[ErrorKind::NotFound])
        };
        self.handle.change("remove", name, remove)
    }

    /// Removes a file that the database no longer needs, as soon as no open file needs its name. If
    /// another program has it open, later discards try again, and after any failure the next open does.
    pub fn discard(&self, name: FileName) {
        self.handle.discard(name);
    }

    /// Makes the names in the directory durable.
    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        self.handle.dir().context("sync", self.path())?.sync().context("sync", self.path())
    }

    /// Creates the directory and any missing parents. [`Self::sync_ancestors`] makes them durable.
    pub fn create_all(&self) -> Result<()> {
        fn create(fs: &dyn FileSystem, path: &Path) -> Result<()> {
            let mut outcome = fs.create_dir(path);
            if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
                && let Some(parent) = path.parent()
            {
                create(fs, parent)?;
                outcome = fs.create_dir(path);
            }
            tolerate(outcome, &[ErrorKind::AlreadyExists]).context("create", path)
        }
        create(&*self.handle.fs, self.path())
    }

    /// Makes the path to the directory durable, whichever process created it.
    #[track_caller]
    pub fn sync_ancestors(&self) -> Result<()> {
        // A directory that we may not open, or that cannot be synced, is not one that we made.
        use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
        let real_path = self.handle.fs.follow_links(self.path()).context("resolve", self.path())?;
        let behind_links = real_path.ancestors().skip(1).filter(|it| !self.path().starts_with(it));
        for ancestor in self.path().ancestors().skip(1).chain(behind_links) {
            let ancestor = if ancestor.is_empty() { Path::new(".") } else { ancestor };
            let outcome = match patiently(|| self.handle.fs.open_dir(ancestor)) {
                Ok(dir) => dir.sync(),
                Err(error) => Err(error),
            };
            tolerate(outcome, &[PermissionDenied, InvalidInput, ReadOnlyFilesystem, Unsupported])
                .context("sync", ancestor)?;
        }
        Ok(())
    }

    /// The directory under its own name, if it exists and this path is a symbolic link to it.
    pub fn past_links(self) -> Result<Self> {
        match self.handle.fs.follow_links(self.path()) {
            Ok(path) => Ok(self.at(path)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(self),
            Err(error) => Err(Error::io("resolve", self.path(), error)),
        }
    }

    /// Takes on the permissions of `model`, unless that is gone.
    pub fn adopt_permissions(&self, model: &Self) -> Result<()> {
        let adopt = || self.handle.dir()?.copy_permissions(&*model.handle.dir()?);
        tolerate(adopt(), &[ErrorKind::NotFound]).context("set the permissions of", self.path())
    }

    /// Gives the whole directory the name of `target`, an absent or empty sibling. Only
    /// [`ImmutableFile`]s may be open in it, and afterwards it is fit only to be unlocked.
    pub fn rename_to(&self, target: &Self) -> Result<()> {
        self.handle.check_process()?;
        target.remove_if_empty()?;
        self.handle
            .move_away(|| self.handle.fs.rename_dir(self.path(), target.path()))
            .context("rename", self.path())
    }

    /// Unlocks and removes the directory itself. It is an error if anything is in it.
    pub fn remove_if_empty(&self) -> Result<()> {
        self.handle.check_process()?;
        self.unlock();
        let removed = self.handle.move_away(|| self.handle.fs.remove_dir(self.path()));
        tolerate(removed, &[ErrorKind::NotFound]).context("remove", self.path())
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        self.unlock();
    }
}
