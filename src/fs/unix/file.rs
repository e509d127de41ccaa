//! An open file.

use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use memmap2::MmapOptions;
use rustix::time::{ClockId, clock_gettime};

use super::map::{MemoryMap, WritableMemoryMap};
use super::process::Process;
use crate::fs::{File, Inode, InodePin, LockGuard, ReadMap, WriteMap};

pub struct HeldLock {
    file: fs::File,
    holder: Process,
}

impl HeldLock {
    pub fn take(file: fs::File) -> io::Result<LockGuard> {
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

pub struct RealFile {
    file: fs::File,
    /// Kept only on Linux, where it cannot change.
    inode: OnceLock<Inode>,
}

impl RealFile {
    pub fn new(file: fs::File) -> Self {
        Self { file, inode: OnceLock::new() }
    }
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
        if cfg!(target_os = "linux") {
            let _ = self.inode.set(inode);
        }
        Ok(inode)
    }

    fn modified(&self) -> io::Result<SystemTime> {
        self.file.metadata()?.modified()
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
        sync(&self.file, fs::File::sync_data)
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
pub const XFS: u32 = 0x5846_5342;
const TMPFS: u32 = 0x0102_1994;

/// Linux's number for the kind of file system that a file is on.
pub fn kind_of(file: &fs::File) -> Option<u32> {
    cfg!(target_os = "linux").then(|| Some(rustix::fs::fstatfs(file).ok()?.f_type as u32))?
}

/// Runs one of the standard library's syncs. On Apple's systems those are `F_FULLFSYNC`, since
/// `fsync` leaves the data in the drive's cache.
pub fn sync(file: &fs::File, how: fn(&fs::File) -> io::Result<()>) -> io::Result<()> {
    match how(file) {
        // A network share has no such call. After any other failure, `fsync` would only hide it.
        #[cfg(target_vendor = "apple")]
        Err(error)
            if matches!(
                error.raw_os_error(),
                Some(libc::ENOTSUP | libc::EOPNOTSUPP | libc::ENOTTY | libc::EINVAL)
            ) =>
        {
            Ok(rustix::io::retry_on_intr(|| rustix::fs::fsync(file))?)
        }
        outcome => outcome,
    }
}
