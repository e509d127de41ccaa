//! Locks on directories and files. The system releases both when their process dies.

use std::io::{self, ErrorKind};
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::path::Path;
use std::{fs, ptr};

use twox_hash::XxHash3_64;
use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_ALREADY_EXISTS, ERROR_LOCK_VIOLATION, ERROR_SUCCESS, SetLastError,
};
use windows_sys::Win32::Storage::FileSystem::{
    LOCKFILE_EXCLUSIVE_LOCK, LOCKFILE_FAIL_IMMEDIATELY, LockFileEx, UnlockFile,
};
use windows_sys::Win32::System::IO::OVERLAPPED;
use windows_sys::Win32::System::Threading::CreateEventW;
use zerocopy::IntoBytes;

use super::{check, is_one_of, nul_terminated};
use crate::fs::{Inode, LockGuard};

/// Windows cannot lock a directory. Its lock is an event that is named after it, and that exists on
/// this machine for as long as the guard does. That takes no space, and keeps no file open.
pub fn lock_directory(canonical_path: &Path, inode: Inode) -> io::Result<LockGuard> {
    let path = Vec::from_iter(canonical_path.as_os_str().encode_wide());
    let hash = XxHash3_64::oneshot_with_seed(inode.0, path.as_bytes());
    let name = nul_terminated(format!(r"Global\chastka-{hash:016x}").encode_utf16());
    // SAFETY: the name ends in a nul, and the call returns null or a handle that nothing else owns.
    let (event, error) = unsafe {
        SetLastError(ERROR_SUCCESS);
        let event = CreateEventW(ptr::null(), 0, 0, name.as_ptr());
        (HandleOrNull::from_raw_handle(event), io::Error::last_os_error())
    };
    // Access is denied to the event of another user.
    if is_one_of(&error, &[ERROR_ALREADY_EXISTS, ERROR_ACCESS_DENIED]) {
        return Err(ErrorKind::WouldBlock.into());
    }
    Ok(Box::new(OwnedHandle::try_from(event).map_err(|_| error)?))
}

/// Nobody else can read a byte that is locked, not even to copy the file. So the lock is on one
/// byte, this many times 4 GiB past the start.
const LOCKED_OFFSET_HIGH: u32 = 1 << 30;

pub fn lock_file(file: fs::File) -> io::Result<LockGuard> {
    let flags = LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY;
    let mut place = OVERLAPPED::default();
    place.Anonymous.Anonymous.OffsetHigh = LOCKED_OFFSET_HIGH;
    // SAFETY: the handle is open and synchronous, so the call is done with `place` when it returns.
    match check(unsafe { LockFileEx(file.as_raw_handle(), flags, 0, 1, 0, &mut place) }) {
        Ok(()) => Ok(Box::new(LockedFile(file))),
        Err(error) if is_one_of(&error, &[ERROR_LOCK_VIOLATION]) => {
            Err(ErrorKind::WouldBlock.into())
        }
        Err(error) => Err(error),
    }
}

struct LockedFile(fs::File);

impl Drop for LockedFile {
    fn drop(&mut self) {
        // Closing the file would release the lock too, but not at once.
        // SAFETY: the handle is open, and the call touches none of our memory.
        unsafe { UnlockFile(self.0.as_raw_handle(), 0, LOCKED_OFFSET_HIGH, 1, 0) };
    }
}
