//! The only door to the disk. The real file system and the simulated one both stand behind it.
//!
//! Nothing is durable until it is synced: a file's bytes and length by [`File::sync`], and its
//! name, or the loss of its name, by [`FileSystem::sync_dir`] on its directory. Each sync tracks
//! its caller, so that the crash tests can leave out one call at a time.

#[cfg(target_os = "linux")]
mod burst;
mod descriptors;
mod directory;
#[allow(dead_code)]
mod immutable;
mod map;
mod real;
mod sigbus;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use directory::{Directory, FileId, FileName, OpenFile};
#[allow(unused_imports)]
pub use immutable::ImmutableFile;
pub use map::{ReadMap, SimulatedReadMap};
pub use real::RealFileSystem;

/// How to open a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read a file that exists.
    Read,
    /// Write to a file that exists.
    Write,
    /// Write to a new file. Fails with `AlreadyExists` if the name is taken.
    Create,
}

/// Holds a directory's lock until it is dropped.
pub type DirLock = Box<dyn Send + Sync>;

/// What [`File::keep_in_mind`] returns. It works until it is dropped.
pub type Reminder = Box<dyn Send + Sync>;

/// The operations on names.
pub trait FileSystem: Send + Sync {
    /// Creates one directory. Fails with `AlreadyExists`, or `NotFound` if its parent is missing.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// Removes an empty directory.
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
    /// The names in a directory, in no particular order.
    fn list_dir(&self, path: &Path) -> io::Result<Vec<OsString>>;
    /// Makes the directory's entries durable.
    #[track_caller]
    fn sync_dir(&self, path: &Path) -> io::Result<()>;
    /// Locks a directory against other writers. Fails with `WouldBlock` if it is locked.
    fn lock_dir(&self, path: &Path) -> io::Result<DirLock>;
    /// Opens a file.
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>>;
    /// Atomically renames a file or directory within its directory, replacing any file at `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Gives a file a second name.
    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a name. Open handles and mappings of the file stay valid.
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    /// Where `path` leads, past any symbolic links. It may fail with `NotFound`.
    fn follow_links(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.to_owned())
    }
    /// Gives `to` the permissions of `from`, where there are such things. It may fail with `NotFound`.
    fn copy_permissions(&self, _from: &Path, _to: &Path) -> io::Result<()> {
        Ok(())
    }
}

/// An open file. Closing it syncs nothing.
pub trait File: Send + Sync {
    /// The file's length.
    fn size_bytes(&self) -> io::Result<u64>;
    /// Fills `buffer` from `offset`. Fails with `UnexpectedEof` if the file is too short.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Writes all of `bytes` at `offset`. After a failure, any prefix may have been written.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// As [`Self::write_at`], where only zeros follow `offset`. It may leave more zeros after `bytes`.
    fn append_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_at(bytes, offset)
    }
    /// Makes the file's bytes and length durable.
    #[track_caller]
    fn sync(&self) -> io::Result<()>;
    /// A hint that `range` will be synced later, so the disk may start on it now.
    fn start_writeback(&self, _range: Range<u64>) {}
    /// Keeps the file known to the system after it is closed, without holding a descriptor, so
    /// that a sync through another descriptor still learns of a failure to write it back.
    fn keep_in_mind(&self) -> io::Result<Reminder> {
        Ok(Box::new(()))
    }
    /// Maps the first `size_bytes` of a file that is never written again, if that can be done.
    fn map_to_read(&self, size_bytes: u64) -> Option<ReadMap>;
    /// A hint that `range` is about to be read.
    fn read_ahead(&self, _range: Range<u64>) {}
    /// Maps the whole file, which must never be written again.
    fn map(&self) -> io::Result<Arc<dyn Mapping>>;
}

/// A file's bytes in memory. They neither move nor change while the mapping lives.
pub trait Mapping: Send + Sync {
    /// The whole file.
    fn bytes(&self) -> &[u8];
    /// A hint that `range` is about to be read. Without it, a fault reads one page.
    fn read_ahead(&self, _range: Range<usize>) {}
    /// As [`Self::read_ahead`], but nearly free while this thread's reads find their pages cached.
    fn read_ahead_if_cold(&self, _range: Range<usize>) {}
    /// A hint that most reads will be long, so that every fault should read many pages.
    fn expect_long_reads(&self) {}
}
