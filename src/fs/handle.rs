//! What a directory shares with the files that are open in it: its handle, and its lock.
//!
//! Invariants:
//! - The path is resolved once. After that, every operation goes through the handle.
//! - Names change only while the lock is held, and only in the process that took it. So neither a
//!   straggler from a closed database nor a forked child can touch the files of the next one.

use std::collections::BTreeSet;
use std::collections::btree_map::{BTreeMap, Entry};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use super::descriptors::DescriptorCache;
use super::in_use::{is_in_use, past_replacement, patiently};
use super::lock::Lock;
use super::os::Process;
use super::{Access, Context, Dir, File, FileName, FileSystem, Inode, LockGuard};
use crate::error::{Error, Result};
use crate::sync::RwLock;

pub struct Handle {
    pub fs: Arc<dyn FileSystem>,
    pub path: PathBuf,
    pub may_map: bool,
    pub descriptors: DescriptorCache,
    pub opener: Process,
    dir: parking_lot::RwLock<State>,
    lock: RwLock<Option<Lock>>,
    held_names: parking_lot::Mutex<BTreeMap<FileName, Holders>>,
    /// Discarded files that another program had open. Each later discard tries them again.
    in_use: parking_lot::Mutex<BTreeSet<FileName>>,
}

enum State {
    Unopened,
    Open(Arc<dyn Dir>),
    Closed,
}

#[derive(Default)]
struct Holders {
    count: usize,
    /// If so, the last of them removes the file.
    is_discarded: bool,
}

/// While this lives, a file that is discarded keeps its name.
pub struct NameHold {
    handle: Arc<Handle>,
    name: FileName,
}

impl Handle {
    pub fn new(fs: Arc<dyn FileSystem>, path: PathBuf, may_map: bool) -> Self {
        Self {
            fs,
            path,
            may_map,
            descriptors: DescriptorCache::default(),
            opener: Process::current(),
            dir: State::Unopened.into(),
            lock: RwLock::new(None),
            held_names: Default::default(),
            in_use: Default::default(),
        }
    }

    pub fn path_of(&self, name: FileName) -> PathBuf {
        self.path.join(name.to_string())
    }

    /// The directory that the path led to when this first succeeded.
    pub fn dir(&self) -> io::Result<Arc<dyn Dir>> {
        match &*self.dir.read() {
            State::Open(dir) => return Ok(dir.clone()),
            State::Closed => return Err(io::Error::other(Error::Closed)),
            State::Unopened => {}
        }
        let dir = patiently(|| self.fs.open_dir(&self.path))?;
        let mut state = self.dir.write();
        if matches!(*state, State::Unopened) {
            *state = State::Open(dir);
        }
        drop(state);
        self.dir()
    }

    pub fn open(&self, name: FileName, access: Access) -> io::Result<Box<dyn File>> {
        let (dir, text) = (self.dir()?, name.to_string());
        let open = || self.descriptors.open_making_room(|| patiently(|| dir.open(&text, access)));
        // Only the manifest is ever replaced, and only by the holder of the lock.
        let may_be_hidden = (name, access) == (FileName::Manifest, Access::Read)
            && dir.hides_names_being_replaced()
            && !self.is_locked();
        if may_be_hidden { past_replacement(open) } else { open() }
    }

    pub fn lock(&self, take: fn(Arc<dyn Dir>) -> io::Result<Lock>) -> Result<()> {
        let lock = self.dir().and_then(take).map_err(|error| self.failure("lock", error))?;
        *self.lock.write() = Some(lock);
        Ok(())
    }

    pub fn is_locked(&self) -> bool {
        self.lock.read().is_some()
    }

    /// Makes up for a lock that was taken on a full disk.
    pub fn complete_lock(&self) -> Result<()> {
        self.check_process()?;
        if self.lock.read().as_ref().is_none_or(Lock::is_complete) {
            return Ok(());
        }
        let completed = self.lock.write().as_mut().map_or(Ok(()), Lock::complete);
        completed.map_err(|error| self.failure("lock", error))
    }

    /// Discarded files that are still held go now, while that is allowed. A forked child only
    /// closes its copies of the descriptors, so that it does not keep a dead parent's lock alive.
    pub fn unlock(&self) {
        if !self.opener.is_current() {
            // A thread that held this at the fork will never release it.
            return drop(self.lock.try_write().and_then(|mut lock| lock.take()));
        }
        drop(self.release_lock_file());
    }

    /// Ends all changes. Returns the lock on the directory itself, which keeps nothing open in it.
    fn release_lock_file(&self) -> Option<LockGuard> {
        let lock = self.lock.write().take()?;
        let held_names = std::mem::take(&mut *self.held_names.lock());
        let discarded = held_names.into_iter().filter(|(_, holders)| holders.is_discarded);
        let in_use = std::mem::take(&mut *self.in_use.lock());
        for name in discarded.map(|(name, _)| name).chain(in_use) {
            let removed = self.dir().and_then(|dir| dir.remove(&name.to_string()));
            note_leftover(removed.context("remove", &self.path_of(name)));
        }
        Some(lock.release())
    }

    /// Renames or removes the directory itself. If that is refused because it is open, this unlocks
    /// it and closes what can be opened again, and keeps other writers out only until it returns.
    pub fn move_away(&self, operation: impl Fn() -> io::Result<()>) -> io::Result<()> {
        match operation() {
            Err(error) if is_in_use(&error) => {}
            outcome => return outcome,
        }
        let _guard = self.release_lock_file();
        self.descriptors.clear();
        if let state @ State::Open(_) = &mut *self.dir.write() {
            *state = State::Unopened;
        }
        patiently(operation)
    }

    /// Lets go of every descriptor, so that the file system can be unmounted.
    pub fn close(&self) {
        self.unlock();
        if self.opener.is_current() {
            *self.dir.write() = State::Closed;
            self.descriptors.clear();
        }
    }

    pub fn check_process(&self) -> Result<()> {
        if self.opener.is_current() { Ok(()) } else { Err(self.forked()) }
    }

    #[cold]
    pub fn forked(&self) -> Error {
        Error::Forked { path: self.path.clone(), opened_by: self.opener.id() }
    }

    /// Runs an operation that changes `name`, if this may change anything.
    pub fn change<T>(
        &self,
        action: &'static str,
        name: FileName,
        operation: impl FnOnce(&dyn Dir, &str) -> io::Result<T>,
    ) -> Result<T> {
        self.check_process()?;
        self.keep(name);
        self.while_locked(action, name, operation)
    }

    /// Ends the attempts to remove `name`, which is about to stand for another file.
    pub fn keep(&self, name: FileName) {
        self.in_use.lock().remove(&name);
    }

    fn while_locked<T>(
        &self,
        action: &'static str,
        name: FileName,
        operation: impl FnOnce(&dyn Dir, &str) -> io::Result<T>,
    ) -> Result<T> {
        let lock = self.lock.read();
        lock.as_ref().ok_or(Error::Closed)?;
        let outcome = self.dir().and_then(|dir| operation(&*dir, &name.to_string()));
        outcome.map_err(|error| Error::io(action, &self.path_of(name), error))
    }

    pub fn remove(&self, name: FileName) -> Result<()> {
        self.change("remove", name, |dir, name| patiently(|| dir.remove(name)))
    }

    pub fn discard(&self, name: FileName) {
        if let Some(holders) = self.held_names.lock().get_mut(&name) {
            holders.is_discarded = true;
            return;
        }
        self.remove_unneeded(name);
    }

    /// Does not wait for a file that is in use, since any thread may come here from a drop.
    fn remove_unneeded(&self, name: FileName) {
        if let Err(forked) = self.check_process() {
            return note_leftover(Err(forked));
        }
        let is_refused = |name: &FileName| {
            match self.while_locked("remove", *name, |dir, name| dir.remove(name)) {
                Err(error) if error.is_in_use() => return true,
                outcome => note_leftover(outcome),
            }
            false
        };
        self.in_use.lock().retain(is_refused);
        if is_refused(&name) {
            self.in_use.lock().insert(name);
        }
    }

    pub fn hold_name(self: &Arc<Self>, name: FileName) -> NameHold {
        self.held_names.lock().entry(name).or_default().count += 1;
        NameHold { handle: self.clone(), name }
    }

    /// An error about the directory itself.
    pub fn failure(&self, action: &'static str, error: io::Error) -> Error {
        match error.kind() {
            ErrorKind::NotFound => Error::NotFound { path: self.path.clone() },
            ErrorKind::WouldBlock => Error::Locked { path: self.path.clone() },
            _ => Error::io(action, &self.path, error),
        }
    }
}

impl NameHold {
    /// Fails if something outside has taken the name from the file `inode`, as `rm -r` does.
    pub fn check_leads_to(&self, inode: Inode) -> Result<()> {
        let Self { handle, name } = self;
        handle.check_process()?;
        let found = handle.dir().and_then(|dir| dir.inode_of(&name.to_string()));
        let error = match found {
            Ok(found) if found == inode => return Ok(()),
            // A close has ended the hold, after it made the file's contents durable elsewhere.
            _ if !handle.is_locked() => return Ok(()),
            Err(error) if error.kind() != ErrorKind::NotFound => error,
            _ => io::Error::new(ErrorKind::NotFound, "the file has been removed or replaced"),
        };
        Err(Error::io("sync", &handle.path_of(*name), error))
    }
}

impl Drop for NameHold {
    fn drop(&mut self) {
        if !self.handle.opener.seems_current() {
            return;
        }
        let mut held_names = self.handle.held_names.lock();
        let Entry::Occupied(mut holders) = held_names.entry(self.name) else { return };
        holders.get_mut().count -= 1;
        if holders.get().count == 0 && holders.remove().is_discarded {
            drop(held_names);
            self.handle.remove_unneeded(self.name);
        }
    }
}

fn note_leftover(removal: Result<()>) {
    if let Err(error) = removal {
        tracing::warn!(%error, "an unneeded file stays until the next open");
    }
}
