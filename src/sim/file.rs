//! An open file of the simulated disk, and its maps.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::panic::Location;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::contents::Contents;
use super::fault::{Fault, Operation, OperationKind as Kind};
use super::machine::Machine;
use super::mount::{HeldLock, Mount};
use super::tree::Shared;
use super::windows::OpenToken;
use crate::fs::{Access, File, Inode, InodePin, LockGuard, ReadMap};
use crate::fs::{SimulatedReadMap, WriteMap};

/// The disk's clock moves by this much at each step, and at no other time.
const STEP_TIME: Duration = Duration::from_millis(1);

#[derive(Clone)]
pub struct OpenFile {
    pub mount: Mount,
    pub path: PathBuf,
    pub access: Access,
    pub contents: Shared<Contents>,
    /// Only on a disk that acts as Windows does.
    pub token: Option<OpenToken>,
}

impl OpenFile {
    fn is_writable(&self) -> bool {
        matches!(self.access, Access::Write | Access::Create)
    }

    fn is_on_windows(&self) -> bool {
        self.token.is_some()
    }

    fn write(&self, bytes: &[u8], offset: u64, is_mapped: bool) -> io::Result<()> {
        if !self.is_writable() {
            return Err(ErrorKind::PermissionDenied.into());
        }
        let write = |machine: &Machine, len: usize| {
            machine.write(&self.contents, &bytes[..len], offset as usize)
        };
        self.mount.finish(
            self.mount.begin(Operation { is_mapped, ..Operation::new(Kind::Write, &self.path) })?,
            |machine| write(machine, bytes.len()),
            |machine, odds| _ = write(machine, odds.length(0..=bytes.len().saturating_sub(1))),
        )
    }
}

impl File for OpenFile {
    fn size_bytes(&self) -> io::Result<u64> {
        let size = |_: &mut Machine| Ok(self.contents.lock().bytes().len() as u64);
        self.mount.atomic(Kind::Read, &self.path, size)
    }

    fn inode(&self) -> io::Result<Inode> {
        Ok(self.contents.lock().inode)
    }

    /// Each file has a second of its own, in their order of creation, and a write takes 1 µs.
    fn modified(&self) -> io::Result<SystemTime> {
        let contents = self.contents.lock();
        let created = UNIX_EPOCH + Duration::from_secs(contents.inode.0);
        Ok(created + Duration::from_micros(contents.changes))
    }

    /// About half of the files, so that a seed takes both ways of reading, and the same each time.
    fn is_cold(&self) -> Option<bool> {
        Some(self.contents.lock().bytes().len() % 2 == 1)
    }

    fn links(&self) -> io::Result<u64> {
        let files = self.mount.machine()?.root.files();
        Ok(files.iter().filter(|file| Arc::ptr_eq(file, &self.contents)).count() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.mount.atomic(Kind::Read, &self.path, |_| self.contents.lock().read(buffer, offset))
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write(bytes, offset, false)
    }

    fn truncate(&self, size_bytes: u64) -> io::Result<()> {
        if !self.is_writable() {
            return Err(ErrorKind::PermissionDenied.into());
        }
        self.mount.atomic(Kind::Write, &self.path, |_| {
            self.contents.lock().truncate(size_bytes as usize);
            Ok(())
        })
    }

    fn sync(&self) -> io::Result<()> {
        if self.is_on_windows() && self.access == Access::Read {
            return Err(ErrorKind::PermissionDenied.into());
        }
        let caller = Some(Location::caller());
        let fault =
            self.mount.begin(Operation { caller, ..Operation::new(Kind::Sync, &self.path) })?;
        let sync = |_: &mut Machine| {
            if fault != Some(Fault::SkipSync) {
                self.contents.lock().sync();
            }
            Ok(())
        };
        self.mount.finish(fault, sync, |_, odds| {
            // A process's death, unlike a device's error, leaves dirty pages dirty.
            if fault != Some(Fault::Kill) {
                self.contents.lock().fail_sync(odds);
            }
        })
    }

    fn try_lock(&self) -> io::Result<LockGuard> {
        let _machine = self.mount.machine()?;
        let lock = HeldLock::take(&self.contents, |contents| &mut contents.is_locked)?;
        Ok(Box::new((lock, self.token.clone())))
    }

    fn map_to_read(&self, _size_bytes: u64) -> Option<ReadMap> {
        (!self.is_on_windows()).then_some(())?;
        let map = |_: &mut Machine| Ok(Box::new(self.contents.clone()));
        Some(ReadMap::Simulated(self.mount.atomic(Kind::Map, &self.path, map).ok()?))
    }

    fn map_to_write(&self, range: Range<u64>) -> Option<Box<dyn WriteMap>> {
        (!self.is_on_windows()).then_some(())?;
        let map = |_: &mut Machine| Ok(Box::new(WritableMap { file: self.clone(), range }));
        Some(self.mount.atomic(Kind::Map, &self.path, map).ok()?)
    }

    fn coarse_time(&self) -> Duration {
        STEP_TIME * self.mount.machine().map_or(0, |machine| machine.steps as u32)
    }

    fn drop_cache(&self) {
        self.contents.lock().evict();
    }

    /// The simulated disk forgets no failure, so there is nothing to hold.
    fn pin_inode(&self) -> io::Result<InodePin> {
        if self.is_on_windows() { Err(ErrorKind::Unsupported.into()) } else { Ok(Box::new(())) }
    }
}

/// As with a real map, a load is no request to the disk, and so takes no step.
impl SimulatedReadMap for Shared<Contents> {
    fn load(&self, offset: u64, out: &mut [u8]) -> bool {
        self.lock().read(out, offset).is_ok()
    }
}

struct WritableMap {
    file: OpenFile,
    range: Range<u64>,
}

impl WriteMap for WritableMap {
    fn suits_this_thread(&self) -> bool {
        true
    }

    /// A store takes a step, since a crash can come before it or in the middle of it.
    fn store(&mut self, offset: u64, bytes: &[u8]) -> bool {
        let start = self.range.start + offset;
        let size_bytes = self.file.contents.lock().bytes().len() as u64;
        start + bytes.len() as u64 <= self.range.end.min(size_bytes)
            && self.file.write(bytes, start, true).is_ok()
    }
}
