//! The operating system's file system.

use std::any::Any;
use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fs, io};

use memmap2::MmapOptions;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::time::{ClockId, clock_gettime};

use super::map::{MemoryMap, WritableMemoryMap};
use super::process::Process;
use super::{Access, Dir, File, FileSystem, Inode, InodePin, LockGuard, ReadMap, WriteMap};

/// The operating system's file system.
pub struct RealFileSystem;

impl FileSystem for RealFileSystem {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }

    fn rename_dir(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn open_dir(&self, path: &Path) -> io::Result<Arc<dyn Dir>> {
        Ok(Arc::new(RealDir(open_at(CWD, path, OFlags::DIRECTORY)?)))
    }

    fn follow_links(&self, path: &Path) -> io::Result<PathBuf> {
        fs::canonicalize(path)
    }

    fn random(&self) -> u64 {
        // A forked child inherits its parent's keys.
        RandomState::new().hash_one(std::process::id())
    }

    fn is_simulated(&self) -> bool {
        false
    }
}

fn open_at(
    dir: impl rustix::fd::AsFd,
    path: impl AsRef<Path>,
    flags: OFlags,
) -> io::Result<fs::File> {
    let (flags, mode) = (flags | OFlags::CLOEXEC, Mode::from_raw_mode(0o666));
    Ok(rustix::io::retry_on_intr(|| rustix::fs::openat(&dir, path.as_ref(), flags, mode))?.into())
}

struct RealDir(fs::File);

impl RealDir {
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
        self.0.sync_all()
    }

    fn try_lock(&self) -> io::Result<LockGuard> {
        // A descriptor of its own, so that a forked child can close that alone.
        HeldLock::take(open_at(&self.0, ".", OFlags::DIRECTORY)?)
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        let flags = match access {
            Access::Read => OFlags::RDONLY,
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
        Ok(Box::new(RealFile { file, inode: OnceLock::new() }))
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

struct HeldLock {
    file: fs::File,
    holder: Process,
}

impl HeldLock {
    fn take(file: fs::File) -> io::Result<LockGuard> {
        file.try_lock()?;
        Ok(Box::new(Self { file, holder: Process::current() }))
    }
}

impl Drop for HeldLock {
    fn drop(&mut self) {
        // A forked child shares the lock. Closing would not release it, and unlocking does for both.
        if self.holder.is_current() {
            let _ = self.file.unlock();
        }
    }
}

struct RealFile {
    file: fs::File,
    inode: OnceLock<Inode>,
}

impl File for RealFile {
    fn size_bytes(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn inode(&self) -> io::Result<Inode> {
        if let Some(&inode) = self.inode.get() {
            return Ok(inode);
        }
        let inode = Inode(self.file.metadata()?.ino());
        Ok(*self.inode.get_or_init(|| inode))
    }

    fn links(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.nlink())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_exact_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)
    }

    fn truncate(&self, size_bytes: u64) -> io::Result<()> {
        self.file.set_len(size_bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn try_lock(&self) -> io::Result<LockGuard> {
        HeldLock::take(self.file.try_clone()?)
    }

    fn map_to_read(&self, size_bytes: u64) -> Option<ReadMap> {
        MemoryMap::for_reading(&self.file, size_bytes).map(ReadMap::Memory)
    }

    fn map_to_write(&self, range: Range<u64>) -> Option<Box<dyn WriteMap>> {
        // These overwrite in place. The others may need new space for each store.
        matches!(kind_of(&self.file)?, EXT4 | XFS | TMPFS).then_some(())?;
        Some(Box::new(WritableMemoryMap::new(&self.file, range)?))
    }

    fn coarse_time(&self) -> Duration {
        #[cfg(not(target_os = "linux"))]
        use ClockId::Monotonic as CLOCK;
        #[cfg(target_os = "linux")]
        use ClockId::MonotonicCoarse as CLOCK;
        let time = clock_gettime(CLOCK);
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    #[cfg(target_os = "linux")]
    fn read_ahead(&self, range: Range<u64>) {
        let len = std::num::NonZero::new(range.end - range.start);
        let _ = rustix::fs::fadvise(&self.file, range.start, len, rustix::fs::Advice::WillNeed);
    }

    #[cfg(target_os = "linux")]
    fn expect_random_reads(&self) {
        let _ = rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::Random);
    }

    #[cfg(target_os = "linux")]
    fn start_writeback(&self, range: Range<u64>) {
        use std::os::fd::AsRawFd;
        let (offset, length) = (range.start as _, (range.end - range.start) as _);
        // SAFETY: the descriptor is open, and the call touches none of our memory. It does not
        // wait, so it consumes no write error: the later sync reports those.
        unsafe {
            libc::sync_file_range(
                self.file.as_raw_fd(),
                offset,
                length,
                libc::SYNC_FILE_RANGE_WRITE,
            )
        };
    }

    fn drop_cache(&self) {
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed);
    }

    fn pin_inode(&self) -> io::Result<InodePin> {
        // A map, even one that is never read, holds the inode in memory.
        Ok(Box::new(MmapOptions::new().len(1).map_raw_read_only(&self.file)?))
    }
}

const EXT4: u32 = 0xef53;
const XFS: u32 = 0x5846_5342;
const TMPFS: u32 = 0x0102_1994;

/// Linux's number for the kind of file system that a file is on.
fn kind_of(file: &fs::File) -> Option<u32> {
    cfg!(target_os = "linux").then(|| Some(rustix::fs::fstatfs(file).ok()?.f_type as u32))?
}

/// What one thread has added to the page cache.
#[derive(Clone, Copy)]
pub struct Traffic {
    /// From disks, or to be read ahead.
    pub read_bytes: u64,
    pub written_bytes: u64,
}

pub fn traffic_of_thread() -> Traffic {
    #[cfg(not(target_os = "linux"))]
    use libc::RUSAGE_SELF as WHO;
    #[cfg(target_os = "linux")]
    use libc::RUSAGE_THREAD as WHO;
    // SAFETY: zeros are a valid `rusage`, and the call only fills it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(WHO, &mut usage);
        usage
    };
    // Linux counts sectors, those of faults among them. Elsewhere only the faults may be counted.
    let read_bytes = (usage.ru_inblock as u64 * 512).max(usage.ru_majflt as u64 * 4096);
    Traffic { read_bytes, written_bytes: usage.ru_oublock as u64 * 512 }
}
