//! Everything that a disk remembers, and the operations on names.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::Path;

use fastrand::Rng;

use super::contents::{Bytes, Contents};
use super::tree::{Aftermath, Crash, Directory, Node, Shared};
use crate::fs::Inode;

pub struct Machine {
    pub root: Node,
    pub rng: Rng,
    pub steps: u64,
    /// Only handles made since the last crash work.
    pub crashes: u64,
    pub capacity_bytes: Option<usize>,
    /// If so, a lock on a directory keeps nobody out.
    pub ignores_directory_locks: bool,
    pub acts_as_windows: bool,
    inodes: u64,
    /// The last file to be removed, whose sectors may be handed out again unwiped.
    stale: Bytes,
}

impl Machine {
    pub fn new(seed: u64) -> Self {
        Self {
            root: Node::directory(Directory::default()),
            rng: Rng::with_seed(seed),
            steps: 0,
            crashes: 0,
            capacity_bytes: None,
            ignores_directory_locks: false,
            acts_as_windows: false,
            inodes: 0,
            stale: Bytes::default(),
        }
    }

    pub fn crash(&mut self, crash: Crash) {
        self.root = Aftermath::of(&self.root, crash, &mut self.rng, &self.stale);
        self.crashes += 1;
    }

    /// Leaves this machine's own future choices as they were.
    pub fn copy_after(&self, crash: Crash, seed: u64) -> Self {
        let mut copy = Self::new(seed);
        copy.root = Aftermath::of(&self.root, crash, &mut copy.rng, &self.stale);
        (copy.stale, copy.inodes) = (self.stale.clone(), self.inodes);
        copy.acts_as_windows = self.acts_as_windows;
        copy
    }

    pub fn file(&self, path: &Path) -> io::Result<Shared<Contents>> {
        self.root.find(path)?.into_file()
    }

    pub fn directory(&self, path: &Path) -> io::Result<Shared<Directory>> {
        self.root.find(path)?.into_directory()
    }

    pub fn list(&self, path: &Path) -> io::Result<Vec<OsString>> {
        Ok(self.directory(path)?.lock().names())
    }

    pub fn new_file(&mut self, bytes: Bytes) -> Node {
        let mut contents = Contents::durable(bytes);
        contents.inode = self.new_inode();
        Node::file(contents)
    }

    fn new_inode(&mut self) -> Inode {
        self.inodes += 1;
        Inode(self.inodes)
    }

    pub fn create_dir(&mut self, path: &Path) -> io::Result<()> {
        if self.root.find(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let directory = Node::directory(Directory::new(self.new_inode()));
        self.root.find_parent(path)?.lock().add(name(path)?, directory)
    }

    pub fn remove_file(&mut self, parent: &mut Directory, name: &OsStr) -> io::Result<()> {
        self.stale = parent.get(name)?.into_file()?.lock().bytes().clone();
        parent.change(Some(name), None);
        Ok(())
    }

    pub fn remove_dir(&self, path: &Path) -> io::Result<()> {
        let (name, parent) = (name(path)?, self.root.find_parent(path)?);
        self.directory(path)?.lock().mark_removed()?;
        parent.lock().change(Some(name), None);
        Ok(())
    }

    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let parent = self.root.find_parent(from)?;
        if !Shared::ptr_eq(&parent, &self.root.find_parent(to)?) {
            return Err(ErrorKind::CrossesDevices.into());
        }
        parent.lock().rename(name(from)?, name(to)?)
    }

    /// Writes as much as there is room for.
    pub fn write(&self, file: &Shared<Contents>, bytes: &[u8], offset: usize) -> io::Result<()> {
        let free_bytes = match self.capacity_bytes {
            Some(capacity) => capacity.saturating_sub(self.root.used_bytes()),
            None => usize::MAX,
        };
        let mut file = file.lock();
        let room = file.bytes().len().saturating_add(free_bytes).saturating_sub(offset);
        file.write(&bytes[..room.min(bytes.len())], offset);
        if room < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }
}

pub fn name(path: &Path) -> io::Result<&OsStr> {
    path.file_name().ok_or(ErrorKind::NotFound.into())
}
