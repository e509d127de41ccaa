//! An open directory. Every operation goes through its descriptor.

use std::any::Any;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};

use super::file::{HeldLock, RealFile, XFS, kind_of, sync};
use crate::fs::{Access, Dir, File, Inode, LockGuard};

fn open_at(
    dir: impl rustix::fd::AsFd,
    path: impl AsRef<Path>,
    flags: OFlags,
) -> io::Result<fs::File> {
    let (flags, mode) = (flags | OFlags::CLOEXEC, Mode::from_raw_mode(0o666));
    Ok(rustix::io::retry_on_intr(|| rustix::fs::openat(&dir, path.as_ref(), flags, mode))?.into())
}

pub struct RealDir(fs::File);

impl RealDir {
    pub fn at(path: &Path) -> io::Result<Self> {
        open_at(CWD, path, OFlags::DIRECTORY).map(Self)
    }

    fn of(dir: &dyn Dir) -> io::Result<&Self> {
        (dir as &dyn Any).downcast_ref().ok_or(io::ErrorKind::CrossesDevices.into())
    }
}

impl Dir for RealDir {
    fn list(&self) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in rustix::fs::Dir::read_from(&self.0)? {
            names.push(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned());
        }
        names.retain(|name| name != "." && name != "..");
        Ok(names)
    }

    fn sync(&self) -> io::Result<()> {
        sync(&self.0, fs::File::sync_all)
    }

    fn try_lock(&self) -> io::Result<LockGuard> {
        // A descriptor of its own, so that a forked child can close that alone.
        HeldLock::take(open_at(&self.0, ".", OFlags::DIRECTORY)?)
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        let flags = match access {
            Access::Read | Access::Sync => OFlags::RDONLY,
            Access::Write => OFlags::RDWR | OFlags::NOFOLLOW,
            Access::Create => OFlags::RDWR | OFlags::CREATE | OFlags::EXCL,
        };
        let file = open_at(&self.0, name, flags)?;
        if access == Access::Create && rustix::process::geteuid().is_root() {
            let dir = self.0.metadata()?;
            if dir.uid() != 0 {
                // Where this is refused, the file system has its own idea of owners.
                let _ = fchown(&file, Some(dir.uid()), Some(dir.gid()));
            }
        }
        Ok(Box::new(RealFile::new(file)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.0, from, &self.0, to)?)
    }

    fn link_from(&self, source: &dyn Dir, name: &str) -> io::Result<()> {
        Ok(rustix::fs::linkat(&Self::of(source)?.0, name, &self.0, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(&self.0, name, AtFlags::empty())?)
    }

    fn inode_of(&self, name: &str) -> io::Result<Inode> {
        // Asking for the times as well would make the kernel update them at the next write.
        #[cfg(target_os = "linux")]
        match rustix::fs::statx(&self.0, name, AtFlags::empty(), rustix::fs::StatxFlags::INO) {
            Err(rustix::io::Errno::NOSYS) => {}
            found => return Ok(Inode(found?.stx_ino)),
        }
        Ok(Inode(rustix::fs::statat(&self.0, name, AtFlags::empty())?.st_ino))
    }

    fn working_room_bytes(&self) -> u64 {
        const BLOCKS: u64 = 16;
        // XFS creates no file unless a whole new cluster of inodes, and its indexes, would fit.
        const XFS_BLOCKS: u64 = 128;
        let blocks = if kind_of(&self.0) == Some(XFS) { XFS_BLOCKS } else { BLOCKS };
        blocks * rustix::param::page_size() as u64
    }

    fn copy_permissions(&self, model: &dyn Dir) -> io::Result<()> {
        const OWNER_BITS: u32 = 0o700;
        const GROUP_BITS: u32 = 0o070;
        let (model, own) = (Self::of(model)?.0.metadata()?, self.0.metadata()?);
        if rustix::process::geteuid().is_root() && own.uid() != model.uid() {
            let _ = fchown(&self.0, Some(model.uid()), None);
        }
        let mut mode = model.mode() | OWNER_BITS;
        if own.gid() != model.gid() && fchown(&self.0, None, Some(model.gid())).is_err() {
            // To the model, the members of this other group are strangers.
            mode &= !GROUP_BITS | mode << 3;
        }
        // Some file systems give every directory one mode, and refuse to set even that.
        match self.0.set_permissions(fs::Permissions::from_mode(mode)) {
            Err(_) if own.mode() == mode => Ok(()),
            outcome => outcome,
        }
    }
}
