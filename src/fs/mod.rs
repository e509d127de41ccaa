//! The only door to the disk. The real file system and the simulated one both stand behind it.
//!
//! The rest of the crate uses [`Directory`], [`OpenFile`] and [`ImmutableFile`]. The traits here are
//! what a platform must provide for those. All code for a platform is in `unix` or `windows`, which
//! export the same names; the one in use is called `os`.
//!
//! Nothing is durable until it is synced: a file's bytes and length by [`File::sync`], and its
//! name, or the loss of its name, by [`Dir::sync`]. Each sync tracks its caller, so that the crash
//! tests can leave out one call at a time.

mod cold;
mod descriptors;
mod directory;
mod file;
mod handle;
mod immutable;
mod in_use;
mod lock;
mod name;
mod real;
mod resident;
#[cfg(test)]
mod tests;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::any::Any;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use cold::note_long_read;
pub use directory::Directory;
pub use file::OpenFile;
pub use immutable::ImmutableFile;
pub use in_use::in_use;
pub use name::{FileId, FileName};
pub use real::RealFileSystem;
pub use resident::Resident;
#[cfg(unix)]
use unix as os;
#[cfg(windows)]
use windows as os;

use crate::error::{Error, Result};

/// How to open a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read a file that exists.
    Read,
    /// Read and sync a file that exists. Windows syncs no file that is open only for reading.
    Sync,
    /// Write to a file that exists.
    Write,
    /// Write to a new file. Fails with `AlreadyExists` if the name is taken.
    Create,
}

/// Tells a file or directory from the others that exist on its file system, whatever its name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Inode(pub u64);

/// Changes when a file is written to or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileStamp {
    pub inode: Inode,
    pub modified: SystemTime,
}

/// Holds a lock until it is dropped. A forked child that drops its copy leaves the lock held.
pub type LockGuard = Box<dyn Send + Sync>;

/// Keeps a closed file in the system's memory until it is dropped. See [`File::pin_inode`].
pub type InodePin = Box<dyn Send + Sync>;

/// The operations on directories, by path.
pub trait FileSystem: Send + Sync {
    /// Creates one directory. Fails with `AlreadyExists`, or `NotFound` if its parent is missing.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// Removes an empty directory. Windows says that it is [`in_use`] while it is open.
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
    /// Atomically renames a directory within its parent. Windows says that it is [`in_use`] while
    /// it, or any file in it, is open.
    fn rename_dir(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Opens a directory.
    fn open_dir(&self, path: &Path) -> io::Result<Arc<dyn Dir>>;
    /// Where `path` leads, past any symbolic links. It may fail with `NotFound`.
    fn follow_links(&self, path: &Path) -> io::Result<PathBuf>;
    /// A number that no other call is likely to return, in any process.
    fn random(&self) -> u64;
    /// If so, fixed sizes are scaled down, so that short histories reach every case.
    fn is_simulated(&self) -> bool;
}

/// An open directory. It stays the same one, whatever happens to its path.
pub trait Dir: Any + Send + Sync {
    /// The names in it, in no particular order.
    fn list(&self) -> io::Result<Vec<OsString>>;
    /// Makes its entries durable.
    #[track_caller]
    fn sync(&self) -> io::Result<()>;
    /// Fails with `WouldBlock` if it is locked. The lock may be unknown to other mounts.
    fn try_lock(&self) -> io::Result<LockGuard>;
    /// Opens a file. One that a superuser creates gets the directory's owner.
    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>>;
    /// Atomically renames a file, replacing any at `to`. If that one is open, Windows may say that
    /// it is [`in_use`].
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Whether an open that races with such a rename may find no file at `to`, or be denied it.
    fn hides_names_being_replaced(&self) -> bool {
        false
    }
    /// Gives a file of `source` the same name here too.
    fn link_from(&self, source: &dyn Dir, name: &str) -> io::Result<()>;
    /// Removes a name. Open handles and maps of the file stay valid. Until they are closed, Windows
    /// may go on listing the name, and say that it is [`in_use`].
    fn remove(&self, name: &str) -> io::Result<()>;
    /// What `name` leads to now. The name `.` leads to the directory itself.
    fn inode_of(&self, name: &str) -> io::Result<Inode>;
    /// The free space without which a few small files may not fit.
    fn working_room_bytes(&self) -> u64;
    /// Lets in nobody but its owner and those whom `model` lets in.
    fn copy_permissions(&self, model: &dyn Dir) -> io::Result<()>;
}

/// An open file. Closing it syncs nothing.
pub trait File: Send + Sync {
    /// The file's length.
    fn size_bytes(&self) -> io::Result<u64>;
    /// Which file this is. On FAT and exFAT, macOS numbers a file anew when it stops being empty.
    fn inode(&self) -> io::Result<Inode>;
    /// When it was last written to, by the file system's clock.
    fn modified(&self) -> io::Result<SystemTime>;
    /// How many names it has.
    fn links(&self) -> io::Result<u64>;
    /// Fills `buffer` from `offset`. Fails with `UnexpectedEof` if the file is too short.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Writes all of `bytes` at `offset`. After a failure, any prefix may have been written.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Gives back the space from `size_bytes` on, which is not past the end.
    fn truncate(&self, size_bytes: u64) -> io::Result<()>;
    /// Makes the file's bytes and length durable.
    #[track_caller]
    fn sync(&self) -> io::Result<()>;
    /// Fails with `WouldBlock` if it is locked, by any name or mount. The guard may outlive `self`.
    fn try_lock(&self) -> io::Result<LockGuard>;
    /// Maps the first `size_bytes` of a file that is never written again, if that can be done.
    fn map_to_read(&self, size_bytes: u64) -> Option<ReadMap>;
    /// Maps a range that starts at a multiple of the page size, and may reach past the end of the
    /// file. `None` unless bytes that have been written once can be stored to with no new space.
    fn map_to_write(&self, range: Range<u64>) -> Option<Box<dyn WriteMap>>;
    /// The time since some fixed moment, by the clock that is cheapest to read.
    fn coarse_time(&self) -> Duration;
    /// A hint that `range` is about to be read.
    fn read_ahead(&self, _range: Range<u64>) {}
    /// Whether reads of the file wait for the disk, if that is known.
    fn is_cold(&self) -> Option<bool> {
        None
    }
    /// A hint that reads come in no order, so that the system reads ahead only when it is asked.
    fn expect_random_reads(&self) {}
    /// A hint that `range` will be synced later, so the disk may start on it now.
    fn start_writeback(&self, _range: Range<u64>) {}
    /// Drops the cached pages that count as written, so that later reads show what the disk has.
    fn drop_cache(&self);
    /// Keeps the file known to the system after it is closed, without holding a descriptor, so
    /// that a sync through another descriptor still learns of a failure to write it back.
    fn pin_inode(&self) -> io::Result<InodePin>;
}

/// A map for reading. It is an enum so that the real kind can be inlined.
pub enum ReadMap {
    #[cfg_attr(windows, expect(dead_code, reason = "Windows maps nothing"))]
    Memory(os::MemoryMap),
    Simulated(Box<dyn SimulatedReadMap>),
}

/// What stands in for a [`os::MemoryMap`] on a simulated disk.
pub trait SimulatedReadMap: Send + Sync {
    /// As [`os::MemoryMap::load`].
    fn load(&self, offset: u64, out: &mut [u8]) -> bool;
}

/// Part of a file that can be written without a system call.
pub trait WriteMap: Send + Sync {
    /// Asks anew whether this thread may store. That costs system calls, so a store goes by an
    /// earlier answer.
    fn suits_this_thread(&self) -> bool;
    /// Copies bytes to `offset` in the map, and says whether they reached the file. If not, some
    /// may have, and the map is of no further use.
    #[must_use]
    fn store(&mut self, offset: u64, bytes: &[u8]) -> bool;
}

/// What one thread has added to the page cache.
#[derive(Clone, Copy)]
struct Traffic {
    /// From disks, or to be read ahead.
    read_bytes: u64,
    written_bytes: u64,
}

trait Context<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|error| Error::io(action, path, error))
    }
}

/// Why a file that the database needs could not be opened. Its absence is damage.
fn unopened(path: &Path, error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => Error::corruption(path, 0, "the file is missing"),
        _ => Error::io("open", path, error),
    }
}

/// Takes an error of one of `kinds` for success.
fn tolerate<T: Default>(outcome: io::Result<T>, kinds: &[ErrorKind]) -> io::Result<T> {
    outcome
        .or_else(|error| if kinds.contains(&error.kind()) { Ok(T::default()) } else { Err(error) })
}
