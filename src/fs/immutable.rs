//! The one way to read a file that is never written again.
//!
//! Bytes are copied out of a map where that is safe, and read by `pread` otherwise. A copy that
//! fails is made again by `pread`, which says what is wrong. Nothing here vouches for the bytes:
//! the caller checks its copy, and uses only that.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::cold::is_thread_cold;
use super::descriptors::Slot;
use super::handle::{Handle, NameHold};
use super::{Access, Context, File, FileName, FileStamp, Inode, ReadMap, Resident, os, unopened};
use crate::error::{Error, Result};

/// A finished file. It stays readable after [`Directory::discard`](super::Directory::discard).
pub struct ImmutableFile {
    map: Option<ReadMap>,
    /// That of a mapped file, whose name may come to lead to another.
    inode: Option<Inode>,
    size_bytes: u64,
    is_cold: Option<bool>,
    descriptor: Arc<Slot>,
    /// With neither a map nor a descriptor of its own, the file needs its name to stay.
    _name_hold: Option<NameHold>,
    directory: Arc<Handle>,
    name: FileName,
    path: PathBuf,
}

impl ImmutableFile {
    pub(super) fn open(directory: &Arc<Handle>, name: FileName) -> Result<Self> {
        let path = directory.path_of(name);
        let is_writer = directory.is_locked();
        let file = directory.open(name, Access::Read);
        let file = file.map_err(|error| match os::is_out_of_descriptors(&error) {
            true if !is_writer => Error::io("open", &path, name_the_limit(&error)),
            _ => unopened(&path, error),
        })?;
        let size_bytes = file.size_bytes().context("measure", &path)?;
        let is_cold = file.is_cold();
        let map = directory.may_map.then(|| file.map_to_read(size_bytes)).flatten();
        let inode = map.as_ref().map(|_| file.inode()).transpose().context("identify", &path)?;
        // Another process may remove a name at any time, so only a writer can count on reopening.
        let _name_hold = (map.is_none() && is_writer).then(|| directory.hold_name(name));
        let descriptor = match map.is_none() && !is_writer {
            true => Slot::pinned(file.into()),
            false => Slot::default(),
        };
        let (descriptor, directory) = (Arc::new(descriptor), directory.clone());
        Ok(Self { map, inode, size_bytes, is_cold, descriptor, _name_hold, directory, name, path })
    }

    /// The file's length when it was opened.
    #[inline]
    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `None` if the system does not tell, as for a mapped file that has lost its name.
    pub fn stamp(&self) -> Option<FileStamp> {
        let file = self.descriptor().ok()?;
        Some(FileStamp { inode: file.inode().ok()?, modified: file.modified().ok()? })
    }

    /// Whether its name is known to lead to another file now.
    pub fn is_replaced(&self) -> bool {
        let own = self.inode.or_else(|| self.descriptor().ok()?.inode().ok());
        let named = self.directory.dir().and_then(|dir| dir.inode_of(&self.name.to_string()));
        own.zip(named.ok()).is_some_and(|(own, named)| own != named)
    }

    /// Whether a short read is a copy from memory, and not a system call.
    #[inline]
    pub fn is_mapped(&self) -> bool {
        self.map.is_some()
    }

    /// Whether this thread's reads are likely to wait for the disk.
    #[inline(always)]
    pub fn is_cold(&self) -> bool {
        self.is_cold.unwrap_or_else(is_thread_cold)
    }

    /// Fills `out` from `offset`. A range past the end of the file is damage.
    #[inline(always)]
    pub fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        match &self.map {
            Some(ReadMap::Memory(map)) if map.load(offset, out) => Ok(()),
            _ => self.read_slowly(offset, out),
        }
    }

    /// As [`Self::read`], for bytes that are probably on the disk. A system call costs less than
    /// mapping their pages and unmapping them at eviction, and is noted as a use of them.
    pub fn read_cold(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.read_slowly(offset, out)
    }

    #[cold]
    #[inline(never)]
    fn read_slowly(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        if offset.checked_add(out.len() as u64).is_none_or(|end| end > self.size_bytes) {
            let reason = format!("{} bytes at {offset} lie past the end of the file", out.len());
            return Err(Error::corruption(&self.path, offset.min(self.size_bytes), reason));
        }
        if matches!(&self.map, Some(ReadMap::Simulated(map)) if map.load(offset, out)) {
            return Ok(());
        }
        let file = match (self.descriptor(), &self.map) {
            (Ok(file), _) => file,
            // A mapped file may have lost its name, and then the map is the only way to it.
            (Err(_), Some(ReadMap::Memory(map))) if map.load_unblocked(offset, out) => {
                return Ok(());
            }
            (Err(error), _) => return Err(unopened(&self.path, error)),
        };
        file.read_at(out, offset).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => {
                Error::corruption(&self.path, offset, "the file has been cut short")
            }
            _ => Error::io("read", &self.path, error),
        })
    }

    fn descriptor(&self) -> io::Result<Arc<dyn File>> {
        self.directory.descriptors.get(&self.descriptor, || {
            let file = self.directory.open(self.name, Access::Read)?;
            // A table of a restored backup can have the same name, and pass the same checksums.
            if self.inode.is_some() && self.inode != Some(file.inode()?) {
                return Err(ErrorKind::NotFound.into());
            }
            file.expect_random_reads();
            Ok(file)
        })
    }

    /// A hint to the processor's cache. Any range will do.
    #[inline(always)]
    pub fn prefetch(&self, offset: u64, len: usize) {
        if let Some(ReadMap::Memory(map)) = &self.map {
            map.prefetch(offset, len);
        }
    }

    /// As [`Self::prefetch`], for a few bytes that are unlikely to be wanted again.
    #[inline(always)]
    pub fn prefetch_fleeting(&self, offset: u64, len: usize) {
        if let Some(ReadMap::Memory(map)) = &self.map {
            map.prefetch_fleeting(offset, len);
        }
    }

    /// A hint to the disk that `range` is about to be read. Without it, a fault reads one page.
    pub fn read_ahead(&self, range: Range<u64>) {
        // Linux cuts each request down to the device's read-ahead size.
        const REQUEST_BYTES: u64 = 512 << 10;
        let end = range.end.min(self.size_bytes);
        for start in (range.start..end).step_by(REQUEST_BYTES as usize) {
            let request = start..end.min(start + REQUEST_BYTES);
            match &self.map {
                Some(ReadMap::Simulated(_)) => return,
                Some(ReadMap::Memory(map)) if map.read_ahead(request.clone()) => {}
                _ => match self.descriptor() {
                    Ok(file) => file.read_ahead(request),
                    Err(_) => return,
                },
            }
        }
    }

    /// Requests `range`, and keeps it in the page cache before pages that are read only once.
    /// `None` without a map.
    pub fn keep_resident(&self, range: Range<u64>) -> Option<Resident> {
        self.read_ahead(range.clone());
        let Some(ReadMap::Memory(map)) = &self.map else { return None };
        (!range.is_empty()).then(|| Resident::new(map.pages(), range))
    }

    /// As [`Self::read_ahead`], but nearly free while this thread's reads find their pages cached.
    #[inline]
    pub fn read_ahead_if_cold(&self, range: Range<u64>) {
        // Beside copying this much, a needless hint costs little.
        const LONG_READ_BYTES: u64 = 128 << 10;
        if range.end.saturating_sub(range.start) >= LONG_READ_BYTES || self.is_cold() {
            self.read_ahead(range);
        }
    }
}

fn name_the_limit(error: &io::Error) -> io::Error {
    let limit = os::descriptor_limit();
    let message = format!(
        "{error}: a read-only database holds a descriptor for each file that is not mapped, and \
         the limit on open files is {limit}"
    );
    io::Error::new(error.kind(), message)
}
