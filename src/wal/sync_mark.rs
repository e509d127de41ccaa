//! A note of how far the logs have been synced, so that recovery misses the last commits too.
//!
//! A record vouches only for those before it, and is lost with them if the log is cut short. So each
//! sync is noted in a file of its own. That file is never synced: it outlives a kill in the page
//! cache, and after a power cut it may be old, torn or absent.
//!
//! Invariant: a mark is written only after its sync has succeeded, so a sound one is never ahead.

use std::sync::Arc;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::codec::checksum;
use crate::entry::Seq;
use crate::error::Result;
use crate::fs::{Directory, FileId, FileName, OpenFile};

/// Says that every write up to `durable` has been synced, when `log` was being written.
#[derive(Clone, Copy)]
pub struct SyncMark {
    pub log: FileId,
    pub durable: Seq,
}

/// A mark as it lies in the file.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Stored {
    crc: U32,
    log: U64,
    durable: U64,
}

impl SyncMark {
    /// `None` unless there is a sound mark of this database. Beside a live writer, read it before
    /// the logs.
    pub fn read(directory: &Directory, hash_seed: u64) -> Option<Self> {
        let mut stored = Stored::new_zeroed();
        directory.open(FileName::SyncMark).ok()?.read_at(stored.as_mut_bytes(), 0).ok()?;
        let mark = Self { log: FileId(stored.log.get()), durable: Seq(stored.durable.get()) };
        (mark.stored(hash_seed).crc == stored.crc).then_some(mark)
    }

    fn stored(self, hash_seed: u64) -> Stored {
        let fields = [U64::new(self.log.0), U64::new(self.durable.0)];
        let crc = checksum(self.log.salt(hash_seed), fields.as_bytes()).into();
        Stored { crc, log: fields[0], durable: fields[1] }
    }
}

pub struct SyncMarkWriter {
    directory: Arc<Directory>,
    hash_seed: u64,
    /// Made anew for the first mark, since a hard-linked copy may share the one that was there.
    file: Option<OpenFile>,
}

impl SyncMarkWriter {
    pub fn new(directory: Arc<Directory>, hash_seed: u64) -> Self {
        Self { directory, hash_seed, file: None }
    }

    /// A failure takes nothing from the sync, so it is no error.
    pub fn write(&mut self, mark: SyncMark) {
        if let Err(error) = self.try_write(mark.stored(self.hash_seed).as_bytes()) {
            tracing::debug!(%error, "a sync of the log has left no mark");
        }
    }

    /// For when the tables hold every write.
    pub fn discard(mut self) {
        if self.file.take().is_some() {
            self.directory.discard(FileName::SyncMark);
        }
    }

    fn try_write(&mut self, bytes: &[u8]) -> Result<()> {
        match &self.file {
            Some(file) => file.write_at(bytes, 0)?,
            None => self.file = Some(self.directory.create_with(FileName::SyncMark, bytes)?),
        }
        Ok(())
    }
}
