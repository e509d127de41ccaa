//! The handle through which a test controls a simulated disk.

use std::ffi::OsStr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use parking_lot::{Mutex, MutexGuard};

use super::fault::{Fault, Operation};
use super::machine::{self, Machine};
use super::tree::{Crash, Directory, Node, Shared};

pub(super) type Interceptor = Arc<dyn Fn(&Disk, &Operation) -> Option<Fault> + Send + Sync>;

/// A simulated disk with a file system on it. Clones are handles to the same disk.
///
/// A new disk holds one empty directory, which is both `/` and `.`.
#[derive(Clone)]
pub struct Disk(Arc<Inner>);

struct Inner {
    seed: u64,
    machine: Mutex<Machine>,
    interceptor: Mutex<Option<Interceptor>>,
}

impl Disk {
    /// An empty, healthy disk whose every choice follows from `seed`.
    pub fn new(seed: u64) -> Self {
        Self::with_machine(seed, Machine::new(seed))
    }

    fn with_machine(seed: u64, machine: Machine) -> Self {
        Self(Arc::new(Inner { seed, machine: machine.into(), interceptor: None.into() }))
    }

    /// The seed that the disk was made with.
    pub fn seed(&self) -> u64 {
        self.0.seed
    }

    /// How many operations databases have asked of this disk. Run a job once to count its steps,
    /// then again with a fault at each.
    pub fn steps(&self) -> u64 {
        self.machine().steps
    }

    /// Kills the process that uses the disk. What it wrote stays in the page cache, unsynced, for
    /// a later power loss to take. Its locks are free, and its databases can no longer reach the
    /// disk: drop them, and open new ones from new builders.
    pub fn kill_process(&self) {
        self.machine().crash(Crash::Kill);
    }

    /// Cuts the power and restores it. The process dies, as by
    /// [`kill_process`](Self::kill_process), and unsynced changes meet a seeded fate.
    pub fn lose_power(&self) {
        self.machine().crash(Crash::PowerLoss);
    }

    /// A separate, healthy disk holding what a kill would leave now. This disk is not disturbed.
    pub fn copy_after_kill(&self, seed: u64) -> Disk {
        Self::with_machine(seed, self.machine().copy_after(Crash::Kill, seed))
    }

    /// A separate, healthy disk holding one of the states that a power loss could leave now,
    /// chosen by `seed`. This disk is not disturbed, so one run can yield many crashes.
    pub fn copy_after_power_loss(&self, seed: u64) -> Disk {
        Self::with_machine(seed, self.machine().copy_after(Crash::PowerLoss, seed))
    }

    /// Injects `fault` once, into the operation that has `step` operations before it. Replaces
    /// any earlier injection.
    pub fn fail_at(&self, step: u64, fault: Fault) {
        self.intercept(move |_, operation| (operation.step == step).then_some(fault));
    }

    /// Injects `fault` into every operation from `step` on. Replaces any earlier injection.
    pub fn fail_from(&self, step: u64, fault: Fault) {
        self.intercept(move |_, operation| (operation.step >= step).then_some(fault));
    }

    /// Asks `decide` before each operation what is to go wrong with it. Replaces any earlier
    /// injection.
    ///
    /// It runs on the thread that made the request, with the disk unlocked, so it may also block,
    /// panic or copy the disk.
    pub fn intercept(
        &self,
        decide: impl Fn(&Disk, &Operation) -> Option<Fault> + Send + Sync + 'static,
    ) {
        *self.0.interceptor.lock() = Some(Arc::new(decide));
    }

    /// Makes writes fail where they would take the files past `bytes` in all.
    pub fn set_capacity(&self, bytes: usize) {
        self.machine().capacity_bytes = Some(bytes);
    }

    /// From now on, a lock on a directory keeps nobody out, as between two mounts of one network
    /// file system. Locks on files still work.
    pub fn ignore_directory_locks(&self) {
        self.machine().ignores_directory_locks = true;
    }

    /// From now on, the disk and its copies refuse what Windows may. Call it before any open.
    ///
    /// - A file that is open cannot be replaced. If it is removed, its name stays listed, and cannot
    ///   be used again, until it is closed.
    /// - A directory cannot be renamed or removed while it, or a file in it, is open.
    /// - A file that is open only for reading cannot be synced, and no file is mapped.
    ///
    /// [`Fault::InUse`] adds the refusals that other programs cause.
    ///
    /// ```
    /// let disk = chastka::sim::Disk::new(0);
    /// disk.act_as_windows();
    /// let db = chastka::Database::builder("db").simulated(&disk).open()?;
    /// db.checkpoint("copy")?;
    /// # Ok::<(), chastka::Error>(())
    /// ```
    pub fn act_as_windows(&self) {
        self.machine().acts_as_windows = true;
    }

    /// Ends any injection, and lifts any limit on capacity.
    pub fn heal(&self) {
        *self.0.interceptor.lock() = None;
        self.machine().capacity_bytes = None;
    }

    /// The total length of all files.
    pub fn used_bytes(&self) -> usize {
        self.machine().root.used_bytes()
    }

    /// The paths in a directory, sorted.
    ///
    /// This and the methods below reach the files from outside: they take no step and meet
    /// no fault.
    pub fn list(&self, directory: impl AsRef<Path>) -> io::Result<Vec<PathBuf>> {
        let names = self.machine().list(directory.as_ref())?;
        Ok(names.iter().map(|name| directory.as_ref().join(name)).collect())
    }

    /// A file's bytes.
    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        Ok(self.machine().file(path.as_ref())?.lock().bytes().to_vec())
    }

    /// Puts a new file at `path`, in place of any other, and syncs it and its directory.
    pub fn write(&self, path: impl AsRef<Path>, bytes: impl Into<Vec<u8>>) -> io::Result<()> {
        self.change_durably(path.as_ref(), |machine, parent, name| {
            let file = machine.new_file(bytes.into().into());
            parent.lock().change(None, Some((name, file)));
            Ok(())
        })
    }

    /// Replaces a file's bytes in place, and syncs them. Unlike after [`write`](Self::write), a
    /// database that has the file open sees the change, and so do the file's other names.
    pub fn overwrite(&self, path: impl AsRef<Path>, bytes: impl Into<Vec<u8>>) -> io::Result<()> {
        self.machine().file(path.as_ref())?.lock().overwrite(bytes.into().into());
        Ok(())
    }

    /// Makes every read that touches `range` of a file fail, as bad sectors do. It replaces the
    /// file's earlier range, so an empty one mends the file.
    pub fn set_unreadable(&self, path: impl AsRef<Path>, range: Range<u64>) -> io::Result<()> {
        self.machine().file(path.as_ref())?.lock().unreadable = range;
        Ok(())
    }

    /// Removes a file or an empty directory, and syncs its parent.
    pub fn remove(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let path = path.as_ref();
        self.change_durably(path, |machine, parent, name| match machine.root.find(path)? {
            Node::File(_) => machine.remove_file(&mut parent.lock(), name),
            Node::Directory(_) => machine.remove_dir(path),
        })
    }

    /// Creates a directory, and syncs its parent.
    pub fn create_dir(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.change_durably(path.as_ref(), |machine, _, _| machine.create_dir(path.as_ref()))
    }

    /// Renames a file or directory within its parent, and syncs that.
    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
        self.change_durably(to.as_ref(), |machine, _, _| machine.rename(from.as_ref(), to.as_ref()))
    }

    /// Gives a file a second name, and syncs the directory of that.
    pub fn hard_link(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
        self.change_durably(to.as_ref(), |machine, parent, name| {
            let file = Node::File(machine.file(from.as_ref())?);
            parent.lock().add(name, file)
        })
    }

    /// Calls `change` with the parent and last name of `path`, and then syncs the parent.
    fn change_durably(
        &self,
        path: &Path,
        change: impl FnOnce(&mut Machine, &Shared<Directory>, &OsStr) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut machine = self.machine();
        let parent = machine.root.find_parent(path)?;
        change(&mut machine, &parent, machine::name(path)?)?;
        parent.lock().sync();
        Ok(())
    }

    pub(super) fn machine(&self) -> MutexGuard<'_, Machine> {
        self.0.machine.lock()
    }

    pub(super) fn interceptor(&self) -> Option<Interceptor> {
        self.0.interceptor.lock().clone()
    }
}

impl fmt::Debug for Disk {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Disk").field("seed", &self.seed()).finish_non_exhaustive()
    }
}
