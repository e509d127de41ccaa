//! Directories: the names that lookups see, those on the medium, and the changes in between.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::{Component, Path};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use super::contents::Contents;
use super::odds::Odds;
use super::windows::OpenNames;
use crate::fs::Inode;

/// A file or directory lives while a name, an unsynced change or a handle refers to it. The locks
/// only give shared mutability: the disk's own lock orders all operations.
pub type Shared<T> = Arc<Mutex<T>>;

#[derive(Clone)]
pub enum Node {
    File(Shared<Contents>),
    Directory(Shared<Directory>),
}

impl Node {
    pub fn file(contents: Contents) -> Self {
        Self::File(Arc::new(Mutex::new(contents)))
    }

    pub fn directory(directory: Directory) -> Self {
        Self::Directory(Arc::new(Mutex::new(directory)))
    }

    fn identity(&self) -> usize {
        match self {
            Self::File(file) => Arc::as_ptr(file).addr(),
            Self::Directory(directory) => Arc::as_ptr(directory).addr(),
        }
    }

    pub fn into_file(self) -> io::Result<Shared<Contents>> {
        match self {
            Self::File(file) => Ok(file),
            Self::Directory(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    pub fn into_directory(self) -> io::Result<Shared<Directory>> {
        match self {
            Self::File(_) => Err(ErrorKind::NotADirectory.into()),
            Self::Directory(directory) => Ok(directory),
        }
    }

    /// The node at `path`, taking `self` as both the root and the current directory.
    pub fn find(&self, path: &Path) -> io::Result<Node> {
        if path.is_empty() {
            return Err(ErrorKind::NotFound.into());
        }
        let (mut node, mut parents) = (self.clone(), Vec::new());
        for component in path.components() {
            match component {
                Component::Normal(name) => {
                    let child = node.clone().into_directory()?.lock().get(name)?;
                    parents.push(std::mem::replace(&mut node, child));
                }
                Component::ParentDir => node = parents.pop().unwrap_or(node),
                Component::RootDir | Component::CurDir | Component::Prefix(_) => {}
            }
        }
        Ok(node)
    }

    /// The directory that holds, or would hold, the last name of `path`.
    pub fn find_parent(&self, path: &Path) -> io::Result<Shared<Directory>> {
        let parent = path.parent().filter(|parent| !parent.is_empty());
        self.find(parent.unwrap_or(Path::new(".")))?.into_directory()
    }

    pub fn inode(&self) -> Inode {
        match self {
            Self::File(file) => file.lock().inode,
            Self::Directory(directory) => directory.lock().inode,
        }
    }

    /// The files below this node, once for each of their names.
    pub fn files(&self) -> Vec<Shared<Contents>> {
        match self {
            Self::File(file) => vec![file.clone()],
            Self::Directory(it) => it.lock().cached.values().flat_map(Self::files).collect(),
        }
    }

    /// The bytes of all files below this node, counting a file with two names once.
    pub fn used_bytes(&self) -> usize {
        let size = |file: Shared<Contents>| (Arc::as_ptr(&file), file.lock().bytes().len());
        self.files().into_iter().map(size).collect::<HashMap<_, _>>().values().sum()
    }
}

type Entries = BTreeMap<Arc<OsStr>, Node>;

/// An atomic change to a directory. A rename both removes and adds.
#[derive(Clone)]
struct Change {
    remove: Option<Arc<OsStr>>,
    add: Option<(Arc<OsStr>, Node)>,
}

impl Change {
    fn apply(&self, entries: &mut Entries) {
        if let Some(name) = &self.remove {
            entries.remove(name);
        }
        entries.extend(self.add.clone());
    }
}

#[derive(Default)]
pub struct Directory {
    cached: Entries,
    durable: Entries,
    unsynced: Vec<Change>,
    pub inode: Inode,
    pub is_locked: bool,
    /// If so, nothing can be added through a handle that is still open.
    pub is_removed: bool,
    pub open_names: OpenNames,
}

impl Directory {
    pub fn new(inode: Inode) -> Self {
        Self { inode, ..Self::default() }
    }

    pub fn add(&mut self, name: &OsStr, node: Node) -> io::Result<()> {
        if self.is_removed {
            return Err(ErrorKind::NotFound.into());
        } else if self.cached.contains_key(name) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.change(None, Some((name, node)));
        Ok(())
    }

    /// A file may replace a file, and a directory an empty directory.
    pub fn rename(&mut self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        let node = self.get(from)?;
        match (&node, self.get(to)) {
            (_, Err(_)) => {}
            (Node::File(_), Ok(target)) => _ = target.into_file()?,
            (Node::Directory(_), Ok(target)) => target.into_directory()?.lock().mark_removed()?,
        }
        self.change(Some(from), Some((to, node)));
        Ok(())
    }

    pub fn mark_removed(&mut self) -> io::Result<()> {
        if !self.cached.is_empty() {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        self.is_removed = true;
        Ok(())
    }

    pub fn get(&self, name: &OsStr) -> io::Result<Node> {
        self.cached.get(name).cloned().ok_or(ErrorKind::NotFound.into())
    }

    pub fn names(&self) -> Vec<OsString> {
        self.cached.keys().map(|name| name.to_os_string()).collect()
    }

    /// Removes one name, points another at a node, or does both at once.
    pub fn change(&mut self, remove: Option<&OsStr>, add: Option<(&OsStr, Node)>) {
        let add = add.map(|(name, node)| (name.into(), node));
        let change = Change { remove: remove.map(Arc::from), add };
        change.apply(&mut self.cached);
        self.unsynced.push(change);
    }

    pub fn sync(&mut self) {
        for change in self.unsynced.drain(..) {
            change.apply(&mut self.durable);
        }
    }
}

/// What befalls the machine.
#[derive(Clone, Copy)]
pub enum Crash {
    Kill,
    PowerLoss,
}

/// Builds the tree that a crash leaves, sharing no node with the original.
pub struct Aftermath<'a> {
    crash: Crash,
    rng: &'a mut Rng,
    stale: &'a [u8],
    /// Keeps the names of one file pointing at one file.
    copies: HashMap<usize, Node>,
}

impl<'a> Aftermath<'a> {
    pub fn of(root: &Node, crash: Crash, rng: &'a mut Rng, stale: &'a [u8]) -> Node {
        Self { crash, rng, stale, copies: HashMap::new() }.node(root)
    }

    fn node(&mut self, node: &Node) -> Node {
        if let Some(copy) = self.copies.get(&node.identity()) {
            return copy.clone();
        }
        let copy = match node {
            Node::File(file) => Node::file(self.file(&file.lock())),
            Node::Directory(directory) => Node::directory(self.directory(&directory.lock())),
        };
        self.copies.insert(node.identity(), copy.clone());
        copy
    }

    fn file(&mut self, file: &Contents) -> Contents {
        let mut odds = Odds::draw(self.rng);
        let mut copy = match self.crash {
            Crash::PowerLoss => file.after_power_loss(&mut odds, self.stale),
            Crash::Kill => {
                let mut copy = file.clone();
                copy.maybe_evict(&mut odds);
                copy
            }
        };
        (copy.inode, copy.changes, copy.is_locked) = (file.inode, file.changes, false);
        copy
    }

    fn directory(&mut self, directory: &Directory) -> Directory {
        match self.crash {
            Crash::PowerLoss => {
                let mut odds = Odds::draw(self.rng);
                let mut left = directory.durable.clone();
                for change in directory.unsynced.iter().filter(|_| odds.survives()) {
                    change.apply(&mut left);
                }
                let durable = self.entries(&left);
                Directory { cached: durable.clone(), durable, ..Directory::new(directory.inode) }
            }
            Crash::Kill => Directory {
                cached: self.entries(&directory.cached),
                durable: self.entries(&directory.durable),
                unsynced: directory.unsynced.iter().map(|change| self.change(change)).collect(),
                ..Directory::new(directory.inode)
            },
        }
    }

    fn entries(&mut self, entries: &Entries) -> Entries {
        entries.iter().map(|(name, node)| (name.clone(), self.node(node))).collect()
    }

    fn change(&mut self, change: &Change) -> Change {
        let add = change.add.as_ref().map(|(name, node)| (name.clone(), self.node(node)));
        Change { remove: change.remove.clone(), add }
    }
}
