//! A database's directory: the names of its files, its lock, and errors that name the file.

use std::collections::btree_map::{BTreeMap, Entry};
use std::ffi::OsStr;
use std::fmt;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::descriptors::DescriptorCache;
use super::immutable::ImmutableFile;
use super::{Access, DirLock, File, FileSystem, Mapping, RealFileSystem, Reminder};
use crate::error::{Error, Result};
use crate::sync::RwLock;

/// Numbers a log or a table. A number that a manifest has named is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub u64);

impl FileId {
    /// Ids read from disk are refused past this, so that counting on from them cannot overflow.
    pub const LIMIT: u64 = 1 << 62;

    /// A checksum salt that differs from file to file and from database to database.
    pub fn salt(self, hash_seed: u64) -> u32 {
        ((self.0 ^ hash_seed).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
    }
}

/// The names that belong to a database. Any other file in its directory is left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FileName {
    Manifest,
    NextManifest,
    Log(FileId),
    Table(FileId),
}

impl FileName {
    pub fn id(self) -> Option<FileId> {
        match self {
            Self::Log(id) | Self::Table(id) => Some(id),
            Self::Manifest | Self::NextManifest => None,
        }
    }

    fn parse(name: &OsStr) -> Option<Self> {
        let name = name.to_str()?;
        let number = name.split_once('.')?.0.parse().ok().filter(|&id| id < FileId::LIMIT);
        let id = FileId(number.unwrap_or(0));
        let ours = [Self::Table(id), Self::Log(id), Self::Manifest, Self::NextManifest];
        ours.into_iter().find(|candidate| candidate.to_string() == name)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Manifest => f.write_str("chastka.manifest"),
            Self::NextManifest => f.write_str("chastka.manifest.next"),
            Self::Log(id) => write!(f, "{:06}.qlog", id.0),
            Self::Table(id) => write!(f, "{:06}.qtable", id.0),
        }
    }
}

/// A database's directory. It can be changed only while its lock is held, so a straggler from a
/// closed database cannot touch the files of the next one.
pub struct Directory {
    shared: Arc<Shared>,
    next_id: AtomicU64,
}

/// What a directory shares with its [`ImmutableFile`]s.
pub(super) struct Shared {
    fs: Arc<dyn FileSystem>,
    path: PathBuf,
    lock: RwLock<Option<DirLock>>,
    pub may_map: bool,
    pub descriptors: DescriptorCache,
    held_names: parking_lot::Mutex<BTreeMap<FileName, NameHolders>>,
}

/// The open files that need a name in order to be read.
#[derive(Default)]
struct NameHolders {
    count: usize,
    /// If so, the last of them removes the file.
    is_discarded: bool,
}

impl Shared {
    pub fn path_of(&self, name: FileName) -> PathBuf {
        self.path.join(name.to_string())
    }

    pub fn is_locked(&self) -> bool {
        self.lock.read().is_some()
    }

    pub fn open_to_read(&self, name: FileName) -> io::Result<Box<dyn File>> {
        self.fs.open(&self.path_of(name), Access::Read)
    }

    pub fn hold_name(&self, name: FileName) {
        self.held_names.lock().entry(name).or_default().count += 1;
    }

    pub fn release_name(&self, name: FileName) {
        let mut held_names = self.held_names.lock();
        let Entry::Occupied(mut holders) = held_names.entry(name) else { return };
        holders.get_mut().count -= 1;
        if holders.get().count == 0 && holders.remove().is_discarded {
            drop(held_names);
            self.remove_unneeded(name);
        }
    }

    fn remove(&self, name: FileName) -> Result<()> {
        self.change("remove", name, |path| self.fs.remove_file(path))
    }

    fn remove_unneeded(&self, name: FileName) {
        if let Err(error) = self.remove(name) {
            tracing::warn!(%error, "an unneeded file stays until the next open");
        }
    }

    fn change<T>(
        &self,
        action: &'static str,
        name: FileName,
        operation: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Result<T> {
        let lock = self.lock.read();
        lock.as_ref().ok_or(Error::Closed)?;
        let path = self.path_of(name);
        operation(&path).context(action, &path)
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        self.unlock();
    }
}

impl Directory {
    /// Touches nothing on disk.
    pub fn new(fs: Arc<dyn FileSystem>, path: PathBuf) -> Self {
        Self::with_settings(fs, path, true)
    }

    fn with_settings(fs: Arc<dyn FileSystem>, path: PathBuf, may_map: bool) -> Self {
        let (lock, descriptors, held_names) =
            (RwLock::new(None), Default::default(), Default::default());
        let shared = Arc::new(Shared { fs, path, lock, may_map, descriptors, held_names });
        Self { shared, next_id: AtomicU64::new(1) }
    }

    /// A directory of the operating system. It stays the same if the working directory changes.
    pub fn real(path: &Path) -> Result<Self> {
        Ok(Self::new(Arc::new(RealFileSystem), std::path::absolute(path).context("resolve", path)?))
    }

    /// Sets whether files may be mapped, before the directory is first used. By default they may.
    #[allow(dead_code)]
    pub fn mapped(self, may_map: bool) -> Self {
        Self::with_settings(self.shared.fs.clone(), self.shared.path.clone(), may_map)
    }

    pub fn path(&self) -> &Path {
        &self.shared.path
    }

    pub fn path_of(&self, name: FileName) -> PathBuf {
        self.shared.path_of(name)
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
        create(&*self.shared.fs, &self.shared.path)
    }

    /// Makes the path to the directory durable, whichever process created it.
    #[track_caller]
    pub fn sync_ancestors(&self) -> Result<()> {
        // A directory that we may not open, or that cannot be synced, is not one that we made.
        use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
        for ancestor in self.shared.path.ancestors().skip(1) {
            let ancestor = if ancestor.as_os_str().is_empty() { Path::new(".") } else { ancestor };
            let outcome = self.shared.fs.sync_dir(ancestor);
            tolerate(outcome, &[PermissionDenied, InvalidInput, ReadOnlyFilesystem])
                .context("sync", ancestor)?;
        }
        Ok(())
    }

    pub fn lock(&self) -> Result<()> {
        let lock =
            self.shared.fs.lock_dir(&self.shared.path).map_err(|error| match error.kind() {
                ErrorKind::WouldBlock => Error::Locked { path: self.shared.path.clone() },
                _ => self.unreachable("lock", error),
            })?;
        *self.shared.lock.write() = Some(lock);
        Ok(())
    }

    /// Discarded files that are still being read go now, while that is allowed.
    pub fn unlock(&self) {
        let held_names = std::mem::take(&mut *self.shared.held_names.lock());
        for (name, _) in held_names.into_iter().filter(|(_, holders)| holders.is_discarded) {
            self.shared.remove_unneeded(name);
        }
        *self.shared.lock.write() = None;
    }

    /// The database's own files, sorted.
    pub fn list(&self) -> Result<Vec<FileName>> {
        let all = self
            .shared
            .fs
            .list_dir(&self.shared.path)
            .map_err(|error| self.unreachable("list", error))?;
        let mut ours: Vec<_> = all.iter().filter_map(|name| FileName::parse(name)).collect();
        ours.sort_unstable();
        Ok(ours)
    }

    /// Whether the directory exists and holds a file of any kind.
    pub fn is_occupied(&self) -> Result<bool> {
        let outcome = self.shared.fs.list_dir(&self.shared.path).map(|names| !names.is_empty());
        tolerate(outcome, &[ErrorKind::NotFound]).context("list", &self.shared.path)
    }

    /// Opens a file that the database needs, so its absence is damage.
    pub fn open(&self, name: FileName) -> Result<OpenFile> {
        let path = self.path_of(name);
        let file = self.shared.open_to_read(name).map_err(|error| unopened(&path, error))?;
        Ok(self.named(file, name))
    }

    /// As [`Self::open`], for a file that is never written again.
    #[allow(dead_code)]
    pub fn open_immutable(&self, name: FileName) -> Result<ImmutableFile> {
        ImmutableFile::open(&self.shared, name)
    }

    fn named(&self, file: Box<dyn File>, name: FileName) -> OpenFile {
        OpenFile { file, path: self.path_of(name), may_map: self.shared.may_map }
    }

    pub fn create(&self, name: FileName) -> Result<OpenFile> {
        let file =
            self.shared.change("create", name, |path| self.shared.fs.open(path, Access::Create))?;
        Ok(self.named(file, name))
    }

    pub fn reopen_for_writing(&self, name: FileName) -> Result<OpenFile> {
        let file =
            self.shared.change("open", name, |path| self.shared.fs.open(path, Access::Write))?;
        Ok(self.named(file, name))
    }

    pub fn rename(&self, from: FileName, to: FileName) -> Result<()> {
        self.shared.change("rename", from, |path| self.shared.fs.rename(path, &self.path_of(to)))
    }

    /// Links `source`'s file into this directory under the same name.
    pub fn link_from(&self, source: &Self, name: FileName) -> Result<()> {
        self.shared
            .change("link", name, |path| self.shared.fs.hard_link(&source.path_of(name), path))
    }

    pub fn remove(&self, name: FileName) -> Result<()> {
        self.shared.remove(name)
    }

    /// Removes a file that the database no longer needs, as soon as no [`ImmutableFile`] needs its
    /// name. If that fails, the next open tries again.
    pub fn discard(&self, name: FileName) {
        if let Some(holders) = self.shared.held_names.lock().get_mut(&name) {
            holders.is_discarded = true;
            return;
        }
        self.shared.remove_unneeded(name);
    }

    /// Makes the names in the directory durable.
    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        self.shared.fs.sync_dir(&self.shared.path).context("sync", &self.shared.path)
    }

    /// The directory under its own name, if it exists and this path is a symbolic link to it.
    pub fn past_links(self) -> Result<Self> {
        match self.shared.fs.follow_links(&self.shared.path) {
            Ok(path) => Ok(Self::with_settings(self.shared.fs.clone(), path, self.shared.may_map)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(self),
            Err(error) => Err(Error::io("resolve", &self.shared.path, error)),
        }
    }

    /// Takes on the permissions of `other`, if that exists.
    pub fn adopt_permissions(&self, other: &Self) -> Result<()> {
        tolerate(
            self.shared.fs.copy_permissions(&other.shared.path, &self.shared.path),
            &[ErrorKind::NotFound],
        )
        .context("set the permissions of", &self.shared.path)
    }

    /// Gives the whole directory the name of `target`, an absent or empty sibling.
    pub fn rename_to(&self, target: &Self) -> Result<()> {
        target.remove_if_empty()?;
        self.shared
            .fs
            .rename(&self.shared.path, &target.shared.path)
            .context("rename", &self.shared.path)
    }

    /// Removes the directory itself. It is an error if anything is in it.
    pub fn remove_if_empty(&self) -> Result<()> {
        tolerate(self.shared.fs.remove_dir(&self.shared.path), &[ErrorKind::NotFound])
            .context("remove", &self.shared.path)
    }

    fn unreachable(&self, action: &'static str, error: io::Error) -> Error {
        match error.kind() {
            ErrorKind::NotFound => Error::NotFound { path: self.shared.path.clone() },
            _ => Error::io(action, &self.shared.path, error),
        }
    }
}

/// A [`File`] whose errors name it.
pub struct OpenFile {
    file: Box<dyn File>,
    path: PathBuf,
    may_map: bool,
}

impl OpenFile {
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn size_bytes(&self) -> Result<u64> {
        self.file.size_bytes().context("measure", &self.path)
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.file.read_at(buffer, offset).context("read", &self.path)
    }

    #[inline]
    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.file.write_at(bytes, offset).context("write", &self.path)
    }

    #[inline]
    pub fn append_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        if !self.may_map {
            return self.write_at(bytes, offset);
        }
        self.file.append_at(bytes, offset).context("write", &self.path)
    }

    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        self.file.sync().context("sync", &self.path)
    }

    pub fn start_writeback(&self, range: Range<u64>) {
        self.file.start_writeback(range);
    }

    /// Closes a file that will be reopened and synced, in such a way that the sync covers it all.
    pub fn close_for_now(self) -> Result<Reminder> {
        match self.may_map.then(|| self.file.keep_in_mind()) {
            Some(Ok(reminder)) => Ok(reminder),
            _ => self.sync().map(|()| Box::new(()) as Reminder),
        }
    }

    pub fn map(&self) -> Result<Arc<dyn Mapping>> {
        self.file.map().context("map", &self.path)
    }
}

/// Why a file that the database needs could not be opened. Its absence is damage.
pub(super) fn unopened(path: &Path, error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => Error::corruption(path, 0, "the file is missing"),
        _ => Error::io("open", path, error),
    }
}

trait Context<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|error| Error::io(action, path, error))
    }
}

fn tolerate<T: Default>(outcome: io::Result<T>, kinds: &[ErrorKind]) -> io::Result<T> {
    outcome
        .or_else(|error| if kinds.contains(&error.kind()) { Ok(T::default()) } else { Err(error) })
}
