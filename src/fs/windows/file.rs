//! An open file. Each read and write gives its offset, so it does not matter that they move the cursor.

use std::fs;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::windows::fs::FileExt;
use std::os::windows::io::AsRawHandle;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, GetFileInformationByHandle,
};

use super::check;
use super::lock::lock_file;
use crate::fs::{File, Inode, InodePin, LockGuard, ReadMap, WriteMap};

pub struct RealFile(pub fs::File);

impl File for RealFile {
    fn size_bytes(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn inode(&self) -> io::Result<Inode> {
        inode_of(&self.0)
    }

    fn modified(&self) -> io::Result<SystemTime> {
        self.0.metadata()?.modified()
    }

    fn links(&self) -> io::Result<u64> {
        Ok(information_on(&self.0)?.nNumberOfLinks.into())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        in_pieces(buffer.len(), ErrorKind::UnexpectedEof, |done| {
            self.0.seek_read(&mut buffer[done..], offset + done as u64)
        })
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        in_pieces(bytes.len(), ErrorKind::WriteZero, |done| {
            self.0.seek_write(&bytes[done..], offset + done as u64)
        })
    }

    fn truncate(&self, size_bytes: u64) -> io::Result<()> {
        self.0.set_len(size_bytes)
    }

    /// This is `FlushFileBuffers`, which also flushes the drive's cache.
    fn sync(&self) -> io::Result<()> {
        self.0.sync_all()
    }

    fn try_lock(&self) -> io::Result<LockGuard> {
        lock_file(self.0.try_clone()?)
    }

    fn map_to_read(&self, _size_bytes: u64) -> Option<ReadMap> {
        None
    }

    fn map_to_write(&self, _range: Range<u64>) -> Option<Box<dyn WriteMap>> {
        None
    }

    fn coarse_time(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }

    /// Windows has no call for it.
    fn drop_cache(&self) {}

    fn pin_inode(&self) -> io::Result<InodePin> {
        Err(ErrorKind::Unsupported.into())
    }
}

/// Calls `transfer` with the count of bytes that are done, until all `len` are.
fn in_pieces(
    len: usize,
    if_stuck: ErrorKind,
    mut transfer: impl FnMut(usize) -> io::Result<usize>,
) -> io::Result<()> {
    let mut done = 0;
    while done < len {
        match transfer(done)? {
            0 => return Err(if_stuck.into()),
            more => done += more,
        }
    }
    Ok(())
}

pub fn inode_of(file: &fs::File) -> io::Result<Inode> {
    let information = information_on(file)?;
    Ok(Inode(u64::from(information.nFileIndexHigh) << 32 | u64::from(information.nFileIndexLow)))
}

fn information_on(file: &fs::File) -> io::Result<BY_HANDLE_FILE_INFORMATION> {
    let mut information = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: the handle is open, and the call only fills the structure.
    check(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &mut information) })?;
    Ok(information)
}
