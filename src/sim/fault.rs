//! The operations that a disk performs, and the ways in which one can go wrong.

use std::panic::Location;
use std::path::Path;

/// One request that the disk is about to carry out.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Operation<'a> {
    /// How many operations came before this one. See [`Disk::steps`](super::Disk::steps).
    pub step: u64,
    /// What is asked for.
    pub kind: OperationKind,
    /// The file or directory. For a rename or a link, the new name; for an open file, the name
    /// that it was opened by.
    pub path: &'a Path,
    /// Whether a write is a store through a map. If that fails, the database tries a plain write.
    pub is_mapped: bool,
    /// For a sync, the line of code that asked for it.
    pub caller: Option<&'static Location<'static>>,
}

impl<'a> Operation<'a> {
    /// One that has yet to be given its step.
    pub(super) fn new(kind: OperationKind, path: &'a Path) -> Self {
        Self { step: 0, kind, path, is_mapped: false, caller: None }
    }
}

/// What an [`Operation`] asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OperationKind {
    /// Create a directory.
    CreateDir,
    /// Remove a directory.
    RemoveDir,
    /// List a directory.
    ListDir,
    /// Make a directory's entries durable.
    SyncDir,
    /// Lock a directory.
    LockDir,
    /// Create a file.
    Create,
    /// Open a file that exists.
    Open,
    /// Rename a file or directory.
    Rename,
    /// Give a file a second name.
    Link,
    /// Remove a file's name.
    Remove,
    /// Read a file's bytes or its length.
    Read,
    /// Map a file into memory. Reads through the map are not operations. To have each read be one,
    /// open the database unmapped.
    Map,
    /// Write to a file, or shorten it.
    Write,
    /// Make a file's bytes and length durable.
    Sync,
}

impl OperationKind {
    /// Whether the operation changes the disk, or what a power loss would leave of it.
    pub fn changes_disk(self) -> bool {
        !matches!(self, Self::ListDir | Self::LockDir | Self::Open | Self::Read | Self::Map)
    }

    /// Whether the operation syncs a file or a directory.
    pub fn is_sync(self) -> bool {
        matches!(self, Self::Sync | Self::SyncDir)
    }
}

/// What goes wrong with an [`Operation`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// It fails, and has no effect.
    Fail,
    /// It takes full effect, and then reports failure.
    FailAfterEffect,
    /// It fails half way. A write is short. A file's sync loses some of the unsynced data for
    /// good: reads may go on seeing it, but no later sync writes it, as on Linux. Any other
    /// operation has no effect.
    FailPartway,
    /// As [`FailPartway`](Self::FailPartway), but the error says that the disk is full.
    Full,
    /// It has no effect, because another program has the file open, as a virus scanner may on
    /// Windows. The database tries an open, a rename or a removal again.
    InUse,
    /// The process dies, as by [`Disk::kill_process`](super::Disk::kill_process), before the
    /// operation or in the middle of a write.
    Kill,
    /// The power goes, as by [`Disk::lose_power`](super::Disk::lose_power), before the operation
    /// or in the middle of a write.
    PowerLoss,
    /// A sync reports success and does nothing. Other operations are unharmed. No store survives
    /// this; it shows that a crash test can fail.
    SkipSync,
}
