//! One process's way to the disk and its directories, with faults injected.

use std::any::Any;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::contents::device_error;
use super::disk::Disk;
use super::fault::{Fault, Operation, OperationKind as Kind};
use super::file::OpenFile;
use super::machine::Machine;
use super::odds::Odds;
use super::tree::{Crash, Directory, Node, Shared};
use super::windows::{OpenToken, refusal};
use crate::fs::{Access, Dir, File, FileSystem, Inode, LockGuard};

impl Disk {
    /// The disk as the current process sees it. It stops working at the next crash.
    pub(crate) fn file_system(&self) -> Arc<dyn FileSystem> {
        Arc::new(Mount { disk: self.clone(), earlier_crashes: self.machine().crashes })
    }
}

#[derive(Clone)]
pub struct Mount {
    disk: Disk,
    earlier_crashes: u64,
}

impl Mount {
    pub fn machine(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.disk.machine();
        if machine.crashes == self.earlier_crashes { Ok(machine) } else { Err(died()) }
    }

    /// Counts a step, and asks what is to go wrong with it.
    pub fn begin(&self, operation: Operation) -> io::Result<Option<Fault>> {
        let mut machine = self.machine()?;
        let operation = Operation { step: machine.steps, ..operation };
        machine.steps += 1;
        drop(machine);
        Ok(self.disk.interceptor().and_then(|decide| decide(&self.disk, &operation)))
    }

    /// Gives a step its effect, or as much of it as the fault allows.
    pub fn finish<T>(
        &self,
        fault: Option<Fault>,
        effect: impl FnOnce(&mut Machine) -> io::Result<T>,
        partial_effect: impl FnOnce(&Machine, &mut Odds),
    ) -> io::Result<T> {
        let mut machine = self.machine()?;
        let partway = |machine: &mut Machine| {
            let mut odds = Odds::draw(&mut machine.rng);
            partial_effect(machine, &mut odds);
        };
        match fault {
            None | Some(Fault::SkipSync) => return effect(&mut machine),
            Some(Fault::Fail) => {}
            Some(Fault::InUse) => return Err(refusal()),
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
    pub fn atomic<T>(
        &self,
        kind: Kind,
        path: &Path,
        effect: impl FnOnce(&mut Machine) -> io::Result<T>,
    ) -> io::Result<T> {
        self.finish(self.begin(Operation::new(kind, path))?, effect, |_, _| {})
    }
}

fn died() -> io::Error {
    io::Error::other("the simulated process has died")
}

impl FileSystem for Mount {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.atomic(Kind::CreateDir, path, |machine| machine.create_dir(path))
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.atomic(Kind::RemoveDir, path, |machine| {
            machine.directory(path)?.lock().open_names.check_all_closed()?;
            machine.remove_dir(path)
        })
    }

    fn rename_dir(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.atomic(Kind::Rename, to, |machine| {
            machine.directory(from)?.lock().open_names.check_all_closed()?;
            machine.rename(from, to)
        })
    }

    fn open_dir(&self, path: &Path) -> io::Result<Arc<dyn Dir>> {
        let machine = self.machine()?;
        let directory = machine.directory(path)?;
        let token = machine.acts_as_windows.then(|| directory.lock().open_names.open(".".as_ref()));
        Ok(Arc::new(OpenDir { mount: self.clone(), path: path.to_owned(), directory, token }))
    }

    fn follow_links(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.to_owned())
    }

    fn random(&self) -> u64 {
        self.disk.machine().rng.u64(..)
    }

    fn is_simulated(&self) -> bool {
        true
    }
}

struct OpenDir {
    mount: Mount,
    /// The path that it was opened by, which may no longer lead to it.
    path: PathBuf,
    directory: Shared<Directory>,
    /// Only on a disk that acts as Windows does.
    token: Option<OpenToken>,
}

impl OpenDir {
    fn atomic<T>(
        &self,
        kind: Kind,
        name: &str,
        effect: impl FnOnce(&mut Machine, &OsStr) -> io::Result<T>,
    ) -> io::Result<T> {
        self.mount.atomic(kind, &self.path.join(name), |machine| effect(machine, name.as_ref()))
    }
}

impl Dir for OpenDir {
    fn list(&self) -> io::Result<Vec<OsString>> {
        self.mount.atomic(Kind::ListDir, &self.path, |machine| {
            let directory = self.directory.lock();
            let mut names = BTreeSet::from_iter(directory.names());
            names.extend(directory.open_names.files().map(OsStr::to_owned));
            let mut names = Vec::from_iter(names);
            machine.rng.shuffle(&mut names);
            Ok(names)
        })
    }

    fn sync(&self) -> io::Result<()> {
        let caller = Some(Location::caller());
        let fault =
            self.mount.begin(Operation { caller, ..Operation::new(Kind::SyncDir, &self.path) })?;
        let sync = |_: &mut Machine| {
            if fault != Some(Fault::SkipSync) {
                self.directory.lock().sync();
            }
            Ok(())
        };
        self.mount.finish(fault, sync, |_, _| {})
    }

    fn try_lock(&self) -> io::Result<LockGuard> {
        self.mount.atomic(Kind::LockDir, &self.path, |machine| {
            match machine.ignores_directory_locks {
                true => Ok(Box::new(()) as LockGuard),
                false => HeldLock::take(&self.directory, |directory| &mut directory.is_locked),
            }
        })
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        let kind = if access == Access::Create { Kind::Create } else { Kind::Open };
        let (contents, token) = self.atomic(kind, name, |machine, name| {
            let mut directory = self.directory.lock();
            if access == Access::Create {
                if directory.get(name).is_err() {
                    directory.open_names.check_closed(name)?;
                }
                directory.add(name, machine.new_file(Arc::default()))?;
            }
            let contents = directory.get(name)?.into_file()?;
            Ok((contents, machine.acts_as_windows.then(|| directory.open_names.open(name))))
        })?;
        let (mount, path) = (self.mount.clone(), self.path.join(name));
        Ok(Box::new(OpenFile { mount, path, access, contents, token }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.atomic(Kind::Rename, to, |_, to| {
            let mut directory = self.directory.lock();
            directory.open_names.check_closed(to)?;
            directory.rename(from.as_ref(), to)?;
            directory.open_names.rename(from.as_ref(), to);
            Ok(())
        })
    }

    fn hides_names_being_replaced(&self) -> bool {
        self.token.is_some()
    }

    fn link_from(&self, source: &dyn Dir, name: &str) -> io::Result<()> {
        let source: &Self = (source as &dyn Any).downcast_ref().ok_or(ErrorKind::CrossesDevices)?;
        self.atomic(Kind::Link, name, |_, name| {
            let file = source.directory.lock().get(name)?.into_file()?;
            let mut directory = self.directory.lock();
            directory.open_names.check_closed(name)?;
            directory.add(name, Node::File(file))
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.atomic(Kind::Remove, name, |machine, name| {
            machine.remove_file(&mut self.directory.lock(), name)
        })
    }

    fn inode_of(&self, name: &str) -> io::Result<Inode> {
        let (_machine, directory) = (self.mount.machine()?, self.directory.lock());
        if name == "." { Ok(directory.inode) } else { Ok(directory.get(name.as_ref())?.inode()) }
    }

    fn working_room_bytes(&self) -> u64 {
        4 << 10
    }

    /// The simulated disk has one user.
    fn copy_permissions(&self, _model: &dyn Dir) -> io::Result<()> {
        Ok(())
    }
}

/// A crash replaces every file and directory, so a dead process's lock releases nobody else's.
pub struct HeldLock<T> {
    node: Shared<T>,
    flag: fn(&mut T) -> &mut bool,
}

impl<T: Send + 'static> HeldLock<T> {
    pub fn take(node: &Shared<T>, flag: fn(&mut T) -> &mut bool) -> io::Result<LockGuard> {
        if std::mem::replace(flag(&mut node.lock()), true) {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(Self { node: node.clone(), flag }))
    }
}

impl<T> Drop for HeldLock<T> {
    fn drop(&mut self) {
        *(self.flag)(&mut self.node.lock()) = false;
    }
}
