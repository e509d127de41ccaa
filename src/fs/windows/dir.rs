//! An open directory.
//!
//! Files are reached by the directory's canonical path. While it is open, Windows lets nobody rename
//! or remove it, or rename a directory above it, so that path keeps leading to it.

use std::any::Any;
use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::windows::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_INVALID_FUNCTION, ERROR_NOT_SUPPORTED, NTSTATUS,
    STATUS_DELETE_PENDING,
};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_ADD_FILE, FILE_FLAG_BACKUP_SEMANTICS, FILE_READ_ATTRIBUTES, FILE_SHARE_READ,
    FILE_SHARE_WRITE,
};

use super::file::{RealFile, inode_of};
use super::lock::lock_directory;
use super::{blame_any_file_in, is_one_of, permissions, refused, rename, unshared};
use crate::fs::in_use::patiently;
use crate::fs::{Access, Dir, File, Inode, LockGuard, in_use};

pub struct RealDir {
    path: PathBuf,
    handle: fs::File,
}

impl RealDir {
    pub fn at(path: &Path) -> io::Result<Self> {
        let path = fs::canonicalize(path).map_err(|error| blame_any_file_in(path, error))?;
        let mut options = for_directories();
        options.read(true).share_mode(FILE_SHARE_READ | FILE_SHARE_WRITE);
        let handle = options.open(&path).map_err(unshared)?;
        if !handle.metadata()?.is_dir() {
            return Err(ErrorKind::NotADirectory.into());
        }
        Ok(Self { path, handle })
    }

    fn of(dir: &dyn Dir) -> io::Result<&Self> {
        (dir as &dyn Any).downcast_ref().ok_or(ErrorKind::CrossesDevices.into())
    }
}

impl Dir for RealDir {
    fn list(&self) -> io::Result<Vec<OsString>> {
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    /// `FlushFileBuffers` takes a directory too, if that is open for writing.
    fn sync(&self) -> io::Result<()> {
        let open = || for_directories().access_mode(FILE_ADD_FILE).open(&self.path);
        match patiently(|| open().map_err(unshared))?.sync_all() {
            // Some network file systems have no such call, and leave names to their server.
            Err(error) if is_one_of(&error, &[ERROR_INVALID_FUNCTION, ERROR_NOT_SUPPORTED]) => {
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn try_lock(&self) -> io::Result<LockGuard> {
        lock_directory(&self.path, inode_of(&self.handle)?)
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        let mut options = OpenOptions::new();
        options.read(true).write(access != Access::Read).create_new(access == Access::Create);
        match options.open(self.path.join(name)).map_err(unless_removed) {
            Ok(file) => Ok(Box::new(RealFile(file))),
            Err(None) if access == Access::Create => Err(in_use(ErrorKind::ResourceBusy.into())),
            Err(error) => Err(error.map_or(ErrorKind::NotFound.into(), unshared)),
        }
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        rename(&self.path.join(from), &self.path.join(to))
    }

    fn hides_names_being_replaced(&self) -> bool {
        true
    }

    fn link_from(&self, source: &dyn Dir, name: &str) -> io::Result<()> {
        fs::hard_link(Self::of(source)?.path.join(name), self.path.join(name))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
            .map_err(|error| unless_removed(error).map_or(ErrorKind::NotFound.into(), refused))
    }

    fn inode_of(&self, name: &str) -> io::Result<Inode> {
        if name == "." {
            return inode_of(&self.handle);
        }
        let file = for_directories().access_mode(FILE_READ_ATTRIBUTES).open(self.path.join(name));
        inode_of(
            &file.map_err(|error| unless_removed(error).unwrap_or(ErrorKind::NotFound.into()))?,
        )
    }

    fn working_room_bytes(&self) -> u64 {
        // Sixteen of NTFS's usual clusters.
        64 << 10
    }

    fn copy_permissions(&self, model: &dyn Dir) -> io::Result<()> {
        permissions::copy(&Self::of(model)?.path, &self.path)
    }
}

/// Options that open a directory as well as a file.
fn for_directories() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.custom_flags(FILE_FLAG_BACKUP_SEMANTICS);
    options
}

/// The error of the call that has just failed, or `None` if the file has been removed. Except on the
/// NTFS of recent Windows, a removed file keeps its name until it is closed, and denies all access.
fn unless_removed(error: io::Error) -> Option<io::Error> {
    windows_link::link!("ntdll.dll" "system" fn RtlGetLastNtStatus() -> NTSTATUS);
    // SAFETY: the call only reads this thread's last status.
    let is_removed = unsafe { RtlGetLastNtStatus() } == STATUS_DELETE_PENDING;
    (!(is_removed && is_one_of(&error, &[ERROR_ACCESS_DENIED]))).then_some(error)
}
