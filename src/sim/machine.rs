//! Everything that a disk remembers, and the operations on names.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::Path;

use fastrand::Rng;

use super::contents::{Bytes, Contents};
use super::tree::{Aftermath, Crash, Directory, Node, Shared};

pub struct Machine {
    pub root: Node,
    pub rng: Rng,
    pub steps: u64,
    /// Only handles made since the last crash work.
    pub crashes: u64,
    pub capacity_bytes: Option<usize>,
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
        copy.stale = self.stale.clone();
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

    pub fn add(&self, path: &Path, node: Node) -> io::Result<()> {
        if self.root.find(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.root.find_parent(path)?.lock().change(None, Some((name(path)?, node)));
        Ok(())
    }

    pub fn remove_file(&mut self, path: &Path) -> io::Result<()> {
        self.stale = self.file(path)?.lock().bytes().clone();
        self.remove_name(path)
    }

    pub fn remove_dir(&self, path: &Path) -> io::Result<()> {
        if !self.list(path)?.is_empty() {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        self.remove_name(path)
    }

    fn remove_name(&self, path: &Path) -> io::Result<()> {
        self.root.find_parent(path)?.lock().change(Some(name(path)?), None);
        Ok(())
    }

    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (node, parent) = (self.root.find(from)?, self.root.find_parent(from)?);
        if !Shared::ptr_eq(&parent, &self.root.find_parent(to)?) {
            return Err(ErrorKind::CrossesDevices.into());
        }
        match (&node, self.root.find(to)) {
            (_, Err(_)) => {}
            (Node::File(_), Ok(target)) => _ = target.into_file()?,
            (Node::Directory(_), Ok(_)) if self.list(to)?.is_empty() => {}
            (Node::Directory(_), Ok(_)) => return Err(ErrorKind::DirectoryNotEmpty.into()),
        }
        parent.lock().change(Some(name(from)?), Some((name(to)?, node)));
        Ok(())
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
