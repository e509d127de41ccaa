//! The lock that keeps a directory to one writer.
//!
//! It has two parts. The lock on the directory itself is the one that release 0.1.0 knows, but
//! under FUSE or NFS it is local to one mount. The lock on a regular file reaches every mount.
//!
//! Each holder creates a lock file of its own, and removes it again. So the file is never needed,
//! and copies of a database share one only if they were hard-linked while it was open or after its
//! writer was killed.
//!
//! Invariant: a lock on the file counts only if the name still leads to that file afterwards.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::in_use::patiently;
use super::{Access, Dir, File, Inode, LockGuard, tolerate};

pub const LOCK_FILE: &str = "chastka.lock";

/// An attempt is repeated only after another opener has come or gone, or a leftover was removed.
const ATTEMPTS: usize = 8;

/// What a lock file holds: the inodes as its holder sees them.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Claim {
    directory: U64,
    file: U64,
}

pub struct Lock {
    dir: Arc<dyn Dir>,
    /// The lock file, if this holder has made one.
    own_file: Option<Inode>,
    directory_guard: LockGuard,
    file_guard: Option<LockGuard>,
}

impl Lock {
    /// Fails with `WouldBlock` if there is a writer. A disk may be too full for a lock file, and
    /// then the lock is not [complete](Self::complete).
    pub fn take(dir: Arc<dyn Dir>) -> io::Result<Self> {
        let mut lock = Self::of_directory(dir)?;
        tolerate(lock.complete(), &[ErrorKind::StorageFull, ErrorKind::QuotaExceeded])?;
        Ok(lock)
    }

    /// As [`Self::take`], but changes nothing. A later writer on another mount may get past it.
    pub fn take_without_writing(dir: Arc<dyn Dir>) -> io::Result<Self> {
        let mut lock = Self::of_directory(dir)?;
        if let Some(file) = open_existing(&*lock.dir)? {
            lock.file_guard = lock_unless_foreign(&*lock.dir, &*file)?;
        }
        Ok(lock)
    }

    fn of_directory(dir: Arc<dyn Dir>) -> io::Result<Self> {
        Ok(Self { directory_guard: dir.try_lock()?, file_guard: None, own_file: None, dir })
    }

    pub fn is_complete(&self) -> bool {
        self.own_file.is_some()
    }

    /// Creates and locks the lock file, unless that has been done.
    pub fn complete(&mut self) -> io::Result<()> {
        for _ in 0..ATTEMPTS {
            if self.is_complete() {
                return Ok(());
            }
            match patiently(|| self.dir.open(LOCK_FILE, Access::Create)) {
                Ok(file) => self.claim(&*file)?,
                Err(error) if error.kind() == ErrorKind::AlreadyExists => self.remove_leftover()?,
                Err(error) => return Err(error),
            }
        }
        Err(ErrorKind::WouldBlock.into())
    }

    /// Removes the lock file, and returns the rest of the lock. A mere drop leaves the file.
    pub fn release(self) -> LockGuard {
        // The next holder removes a file that stays.
        self.own_file.into_iter().for_each(|inode| drop(self.remove_if_named(inode)));
        self.directory_guard
    }

    fn claim(&mut self, file: &dyn File) -> io::Result<()> {
        let (guard, inode) = (file.try_lock()?, file.inode()?);
        if self.is_named(inode)? {
            let claim = Claim { directory: self.dir.inode_of(".")?.0.into(), file: inode.0.into() };
            // Without the claim, a hard-linked copy has to wait until this holder is gone.
            let _ = file.write_at(claim.as_bytes(), 0);
            self.file_guard = Some(guard);
            // The first bytes may have given the file another number.
            self.own_file = Some(file.inode()?);
        }
        Ok(())
    }

    fn remove_leftover(&self) -> io::Result<()> {
        let Some(file) = open_existing(&*self.dir)? else { return Ok(()) };
        let _guard = lock_unless_foreign(&*self.dir, &*file)?;
        self.remove_if_named(file.inode()?)
    }

    fn remove_if_named(&self, inode: Inode) -> io::Result<()> {
        if self.is_named(inode)? { patiently(|| self.dir.remove(LOCK_FILE)) } else { Ok(()) }
    }

    fn is_named(&self, inode: Inode) -> io::Result<bool> {
        tolerate(self.dir.inode_of(LOCK_FILE).map(|found| found == inode), &[ErrorKind::NotFound])
    }
}

fn open_existing(dir: &dyn Dir) -> io::Result<Option<Box<dyn File>>> {
    // NFS locks a file only if it is open for writing. Elsewhere, reading will do.
    let file =
        patiently(|| dir.open(LOCK_FILE, Access::Write)).or_else(|error| match error.kind() {
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                dir.open(LOCK_FILE, Access::Read)
            }
            _ => Err(error),
        });
    tolerate(file.map(Some), &[ErrorKind::NotFound])
}

/// Locks a lock file. `None` if it is only a link to that of another directory.
fn lock_unless_foreign(dir: &dyn Dir, file: &dyn File) -> io::Result<Option<LockGuard>> {
    let mut claim = Claim::new_zeroed();
    // Two mounts may number inodes differently. If the file's number agrees, they do not.
    let is_foreign = file.links()? > 1
        && file.read_at(claim.as_mut_bytes(), 0).is_ok()
        && claim.file == file.inode()?.0
        && claim.directory != dir.inode_of(".")?.0;
    if is_foreign { Ok(None) } else { file.try_lock().map(Some) }
}
