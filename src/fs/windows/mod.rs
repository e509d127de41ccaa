//! Windows. Every file is opened so that others may read, write, rename and remove it.

mod dir;
mod file;
mod lock;
mod map;
mod permissions;

use std::io::{self, ErrorKind};
use std::path::Path;
use std::{fs, iter};

pub use dir::RealDir;
pub use dunce::canonicalize;
pub use map::{MemoryMap, Pages};
use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION, ERROR_TOO_MANY_OPEN_FILES, WIN32_ERROR,
};
use windows_sys::core::BOOL;

use super::{Traffic, in_use};

pub fn create_dir(path: &Path) -> io::Result<()> {
    match fs::create_dir(path) {
        // For the root of a drive, the answer is that access is denied.
        Err(_) if path.is_dir() => Err(ErrorKind::AlreadyExists.into()),
        outcome => outcome.map_err(|error| blame_any_file_in(path, error)),
    }
}

/// To Windows, a path that leads through a file is merely not found.
fn blame_any_file_in(path: &Path, error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::NotFound if path.ancestors().any(Path::is_file) => {
            ErrorKind::NotADirectory.into()
        }
        _ => error,
    }
}

pub fn remove_dir(path: &Path) -> io::Result<()> {
    fs::remove_dir(path).map_err(unshared)
}

/// Where the file system can, the standard library replaces even a file that is open.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to).map_err(refused)
}

/// Marks the error for a file whose holder does not share it.
fn unshared(error: io::Error) -> io::Error {
    if is_one_of(&error, &[ERROR_SHARING_VIOLATION]) { in_use(error) } else { error }
}

/// As [`unshared`], for a change of names. An open file can deny that, just as permissions do.
fn refused(error: io::Error) -> io::Error {
    if is_one_of(&error, &[ERROR_ACCESS_DENIED]) { in_use(error) } else { unshared(error) }
}

fn is_one_of(error: &io::Error, codes: &[WIN32_ERROR]) -> bool {
    error.raw_os_error().is_some_and(|code| codes.contains(&code.cast_unsigned()))
}

/// The outcome of a call that has just returned `succeeded`.
fn check(succeeded: BOOL) -> io::Result<()> {
    if succeeded != 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn nul_terminated(text: impl Iterator<Item = u16>) -> Vec<u16> {
    text.chain(iter::once(0)).collect()
}

/// How many handles the process may have.
pub fn descriptor_limit() -> u64 {
    1 << 24
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    is_one_of(error, &[ERROR_TOO_MANY_OPEN_FILES])
}

/// Windows does not count this for a thread. It only times hints, and none are given here.
pub(super) fn traffic_of_thread() -> Traffic {
    Traffic { read_bytes: 0, written_bytes: 0 }
}

/// There is no `fork`, so whatever this process has, it has opened itself.
#[derive(Clone, Copy)]
pub struct Process;

impl Process {
    pub fn current() -> Self {
        Self
    }

    pub fn id(self) -> u32 {
        std::process::id()
    }

    #[inline]
    pub fn seems_current(self) -> bool {
        true
    }

    pub fn is_current(self) -> bool {
        true
    }
}
