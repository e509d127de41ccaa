//! The operating system's file system.

use std::cell::Cell;
use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use memmap2::{Advice, Mmap, MmapOptions};

use super::map::MemoryMap;
use super::{Access, DirLock, File, FileSystem, Mapping, ReadMap, Reminder};

/// The operating system's file system.
pub struct RealFileSystem;

impl FileSystem for RealFileSystem {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }

    fn list_dir(&self, path: &Path) -> io::Result<Vec<OsString>> {
        fs::read_dir(path)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        fs::File::open(path)?.sync_all()
    }

    fn lock_dir(&self, path: &Path) -> io::Result<DirLock> {
        let directory = fs::File::open(path)?;
        directory.try_lock()?;
        Ok(Box::new(HeldLock(directory)))
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        let file = fs::File::options()
            .read(true)
            .write(access != Access::Read)
            .create_new(access == Access::Create)
            .open(path)?;
        Ok(Box::new(RealFile {
            file,
            #[cfg(target_os = "linux")]
            burst: Default::default(),
        }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn follow_links(&self, path: &Path) -> io::Result<PathBuf> {
        fs::canonicalize(path)
    }

    fn copy_permissions(&self, from: &Path, to: &Path) -> io::Result<()> {
        // Some file systems give every directory one mode, and refuse to set even that.
        let wanted = fs::metadata(from)?.permissions();
        if fs::metadata(to)?.permissions() == wanted {
            Ok(())
        } else {
            fs::set_permissions(to, wanted)
        }
    }
}

struct HeldLock(fs::File);

impl Drop for HeldLock {
    fn drop(&mut self) {
        // A forked child shares the descriptor, so closing ours would not release the lock.
        let _ = self.0.unlock();
    }
}

struct RealFile {
    file: fs::File,
    #[cfg(target_os = "linux")]
    burst: parking_lot::Mutex<super::burst::Burst>,
}

impl File for RealFile {
    fn size_bytes(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_exact_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)
    }

    #[cfg(target_os = "linux")]
    fn append_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut burst = self.burst.lock();
        if !burst.store(bytes, offset) {
            self.write_at(bytes, offset)?;
            burst.note_written(&self.file, bytes.len(), offset + bytes.len() as u64);
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        self.burst.lock().end();
        self.file.sync_data()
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

    fn keep_in_mind(&self) -> io::Result<Reminder> {
        // A mapping, even one that is never read, holds the inode in memory.
        Ok(Box::new(MmapOptions::new().len(1).map_raw_read_only(&self.file)?))
    }

    fn map_to_read(&self, size_bytes: u64) -> Option<ReadMap> {
        MemoryMap::for_reading(&self.file, size_bytes).map(ReadMap::Memory)
    }

    #[cfg(target_os = "linux")]
    fn read_ahead(&self, range: Range<u64>) {
        let len = std::num::NonZero::new(range.end - range.start);
        let _ = rustix::fs::fadvise(&self.file, range.start, len, rustix::fs::Advice::WillNeed);
    }

    fn map(&self) -> io::Result<Arc<dyn Mapping>> {
        // SAFETY: only finished tables are mapped, and nothing writes to or truncates those.
        let map = unsafe { Mmap::map(&self.file)? };
        // Advice is only a hint, here and below.
        let _ = map.advise(Advice::Random);
        Ok(Arc::new(map))
    }
}

/// A count that grows whenever this thread reads from a disk, or asks one to read ahead.
pub fn disk_reads_of_thread() -> u64 {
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
    usage.ru_majflt as u64 + usage.ru_inblock as u64
}

impl Mapping for Mmap {
    fn bytes(&self) -> &[u8] {
        self
    }

    fn expect_long_reads(&self) {
        let _ = self.advise(Advice::Normal);
    }

    fn read_ahead_if_cold(&self, range: Range<usize>) {
        // Asking is a system call, so after a run of cached pages it is done only now and then.
        const WARM_RUN: u32 = 16;
        const WARM_INTERVAL: u32 = 64;
        thread_local!(static SINCE_COLD: Cell<u32> = const { Cell::new(0) });
        let calls = SINCE_COLD.replace(SINCE_COLD.get().wrapping_add(1));
        if (calls < WARM_RUN || calls.is_multiple_of(WARM_INTERVAL))
            && self.get(range.end.wrapping_sub(1)).is_some_and(|last| !is_cached(last))
        {
            SINCE_COLD.set(0);
            self.read_ahead(range);
        }
    }

    fn read_ahead(&self, range: Range<usize>) {
        // Linux cuts each request down to the device's read-ahead size.
        const REQUEST_BYTES: usize = 512 << 10;
        let end = range.end.min(self.len());
        for start in (range.start..end).step_by(REQUEST_BYTES) {
            let _ = self.advise_range(Advice::WillNeed, start, REQUEST_BYTES.min(end - start));
        }
    }
}

/// Whether a mapped byte can be read without the disk.
fn is_cached(byte: &u8) -> bool {
    let page = std::ptr::from_ref(byte).map_addr(|at| at - at % rustix::param::page_size());
    let mut answer = 1u8;
    // SAFETY: the call writes one byte, for the one page that is asked about.
    unsafe { libc::mincore(page.cast_mut().cast(), 1, (&raw mut answer).cast()) };
    answer & 1 == 1
}
