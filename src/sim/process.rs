//! One process's way to the disk: the file-system traits, with faults injected.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::contents::{Contents, device_error};
use super::disk::Disk;
use super::fault::{Fault, Operation, OperationKind as Kind};
use super::luck::Luck;
use super::machine::Machine;
use super::tree::{Crash, Directory, Node, Shared};
use crate::fs::{Access, DirLock, File, FileSystem, Mapping, ReadMap, SimulatedReadMap};

impl Disk {
    /// The disk as the current process sees it. It stops working at the next crash.
    pub(crate) fn file_system(&self) -> Arc<dyn FileSystem> {
        Arc::new(Process { disk: self.clone(), earlier_crashes: self.machine().crashes })
    }
}

#[derive(Clone)]
struct Process {
    disk: Disk,
    earlier_crashes: u64,
}

impl Process {
    fn machine(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.disk.machine();
        if machine.crashes == self.earlier_crashes { Ok(machine) } else { Err(died()) }
    }

    /// Counts a step, and asks what is to go wrong with it.
    fn begin(
        &self,
        kind: Kind,
        path: &Path,
        caller: Option<&'static Location<'static>>,
    ) -> io::Result<Option<Fault>> {
        let mut machine = self.machine()?;
        let operation = Operation { step: machine.steps, kind, path, caller };
        machine.steps += 1;
        drop(machine);
        Ok(self.disk.interceptor().and_then(|decide| decide(&self.disk, &operation)))
    }

    /// Gives a step its effect, or as much of it as the fault allows.
    fn finish<T>(
        &self,
        fault: Option<Fault>,
        effect: impl FnOnce(&mut Machine) -> io::Result<T>,
        partial_effect: impl FnOnce(&Machine, &mut Luck),
    ) -> io::Result<T> {
        let mut machine = self.machine()?;
        let partway = |machine: &mut Machine| {
            let mut luck = Luck::draw(&mut machine.rng);
            partial_effect(machine, &mut luck);
        };
        match fault {
            None | Some(Fault::SkipSync) => return effect(&mut machine),
            Some(Fault::Fail) => {}
            Some(Fault::FailAfterEffect) => _ = effect(&mut machine)?,
            Some(Fault::FailPartway) => partway(&mut machine),
            Some(Fault::Full) => {
                partway(&mut machine);
                return Err(ErrorKind::StorageFull.into());
            }
            Some(fault @ (Fault::Kill | Fault::PowerLoss)) => {
                partway(&mut machine);
                machine.crash(if fault == Fault::Kill { Crash::Kill } else { Crash::PowerLoss });
                return Err(died());
            }
        }
        Err(device_error())
    }

    /// Performs an operation that happens wholly or not at all.
    fn atomic<T>(
        &self,
        kind: Kind,
        path: &Path,
        effect: impl FnOnce(&mut Machine) -> io::Result<T>,
    ) -> io::Result<T> {
        self.finish(self.begin(kind, path, None)?, effect, |_, _| {})
    }
}

fn died() -> io::Error {
    io::Error::other("the simulated process has died")
}

impl FileSystem for Process {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let directory = Node::directory(Directory::default());
        self.atomic(Kind::CreateDir, path, |machine| machine.add(path, directory))
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.atomic(Kind::RemoveDir, path, |machine| machine.remove_dir(path))
    }

    fn list_dir(&self, path: &Path) -> io::Result<Vec<OsString>> {
        self.atomic(Kind::ListDir, path, |machine| {
            let mut names = machine.list(path)?;
            machine.rng.shuffle(&mut names);
            Ok(names)
        })
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let sync = |machine: &mut Machine| machine.directory(path).map(|it| it.lock().sync());
        match self.begin(Kind::SyncDir, path, Some(Location::caller()))? {
            Some(Fault::SkipSync) => Ok(()),
            fault => self.finish(fault, sync, |_, _| {}),
        }
    }

    fn lock_dir(&self, path: &Path) -> io::Result<DirLock> {
        self.atomic(Kind::LockDir, path, |machine| {
            let directory = machine.directory(path)?;
            if std::mem::replace(&mut directory.lock().is_locked, true) {
                return Err(ErrorKind::WouldBlock.into());
            }
            Ok(Box::new(HeldLock(directory)) as DirLock)
        })
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        let kind = if access == Access::Create { Kind::Create } else { Kind::Open };
        let contents = self.atomic(kind, path, |machine| {
            if access == Access::Create {
                machine.add(path, Node::file(Contents::default()))?;
            }
            machine.file(path)
        })?;
        Ok(Box::new(OpenFile { process: self.clone(), path: path.to_owned(), access, contents }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.atomic(Kind::Rename, to, |machine| machine.rename(from, to))
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.atomic(Kind::Link, to, |machine| machine.add(to, Node::File(machine.file(from)?)))
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.atomic(Kind::Remove, path, |machine| machine.remove_file(path))
    }
}

/// A crash replaces every directory, so a dead process's lock releases nobody else's.
struct HeldLock(Shared<Directory>);

impl Drop for HeldLock {
    fn drop(&mut self) {
        self.0.lock().is_locked = false;
    }
}

struct OpenFile {
    process: Process,
    path: PathBuf,
    access: Access,
    contents: Shared<Contents>,
}

impl File for OpenFile {
    fn size_bytes(&self) -> io::Result<u64> {
        let size = |_: &mut Machine| Ok(self.contents.lock().bytes().len() as u64);
        self.process.atomic(Kind::Read, &self.path, size)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.process.atomic(Kind::Read, &self.path, |_| self.contents.lock().read(buffer, offset))
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        if self.access == Access::Read {
            return Err(ErrorKind::PermissionDenied.into());
        }
        let write = |machine: &Machine, len: usize| {
            machine.write(&self.contents, &bytes[..len], offset as usize)
        };
        self.process.finish(
            self.process.begin(Kind::Write, &self.path, None)?,
            |machine| write(machine, bytes.len()),
            |machine, luck| _ = write(machine, luck.length(0..=bytes.len().saturating_sub(1))),
        )
    }

    fn sync(&self) -> io::Result<()> {
        let fault = self.process.begin(Kind::Sync, &self.path, Some(Location::caller()))?;
        let sync = |_: &mut Machine| {
            if fault != Some(Fault::SkipSync) {
                self.contents.lock().sync();
            }
            Ok(())
        };
        self.process.finish(fault, sync, |_, luck| {
            // A process's death, unlike a device's error, leaves dirty pages dirty.
            if fault != Some(Fault::Kill) {
                self.contents.lock().botch_sync(luck);
            }
        })
    }

    fn map_to_read(&self, _size_bytes: u64) -> Option<ReadMap> {
        let map = |_: &mut Machine| Ok(Box::new(self.contents.clone()));
        Some(ReadMap::Simulated(self.process.atomic(Kind::Map, &self.path, map).ok()?))
    }

    fn map(&self) -> io::Result<Arc<dyn Mapping>> {
        let map = |_: &mut Machine| Ok(self.contents.lock().bytes().clone() as Arc<dyn Mapping>);
        self.process.atomic(Kind::Map, &self.path, map)
    }
}

/// As with a real map, a load is no request to the disk, and so takes no step.
impl SimulatedReadMap for Shared<Contents> {
    fn load(&self, offset: u64, out: &mut [u8]) -> bool {
        self.lock().read(out, offset).is_ok()
    }
}

impl Mapping for Vec<u8> {
    fn bytes(&self) -> &[u8] {
        self
    }
}
