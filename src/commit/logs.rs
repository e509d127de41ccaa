//! The live logs: the one being written, those of memtables that await a flush, and the spares.
//!
//! A log gets a blob file with its first large value. Values are written before their commit's record,
//! and a sync covers both, so a commit that has been synced is whole.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use super::separate::Separated;
use crate::blob::{BlobFile, BlobWriter};
use crate::error::{Error, Result};
use crate::fs::{Directory, FileId, FileName, OpenFile};
use crate::memtable::Memtable;
use crate::wal::{LogWriter, Position};

/// Something that a sync of the logs must cover.
pub enum Unsynced {
    /// Only a hint, so that the disk writes this much of a blob file while the logs are synced.
    Writeback(Arc<BlobFile>, u64),
    Log(Arc<OpenFile>),
    Values(Arc<BlobFile>),
    /// The name of a new blob file.
    Name(Arc<Directory>),
}

impl Unsynced {
    pub fn sync(&self) -> Result<()> {
        match self {
            Self::Writeback(values, size_bytes) => {
                values.unsealed().inspect(|file| file.start_writeback(0..*size_bytes));
                Ok(())
            }
            Self::Log(file) => file.sync(),
            Self::Values(values) => values.make_durable(),
            Self::Name(directory) => directory.sync(),
        }
    }
}

pub struct Logs {
    /// The log being written, and then the spares. There are none until they are started. An error
    /// if none may be touched again.
    writers: Result<VecDeque<LogWriter>>,
    /// For each memtable that awaits a flush, oldest first: its log, until that has been synced.
    frozen: VecDeque<Option<Arc<OpenFile>>>,
    /// That of the log being written, once a commit refers to it.
    blob_writer: Option<BlobWriter>,
    /// The blob files with values that await a sync. One that is gone has been flushed.
    unsynced_blobs: Vec<Weak<BlobFile>>,
    unsynced_name: Option<Arc<Directory>>,
    /// Records and large values.
    appended_bytes: u64,
}

impl Logs {
    pub fn new() -> Self {
        Self {
            writers: Ok(VecDeque::new()),
            frozen: VecDeque::new(),
            blob_writer: None,
            unsynced_blobs: Vec::new(),
            unsynced_name: None,
            appended_bytes: 0,
        }
    }

    pub fn are_unstarted(&self) -> bool {
        self.writers.as_ref().is_ok_and(VecDeque::is_empty)
    }

    /// The first of `logs` is used first.
    pub fn start(&mut self, logs: Vec<LogWriter>) {
        if let Ok(writers) = &mut self.writers {
            writers.extend(logs);
        }
    }

    pub fn appended_bytes(&self) -> u64 {
        self.appended_bytes
    }

    /// The log that is being written.
    pub fn current_id(&self) -> Option<FileId> {
        self.writers.as_ref().ok()?.front().map(LogWriter::id)
    }

    pub fn has_spare(&self) -> bool {
        self.writers.as_ref().is_ok_and(|writers| writers.len() > 1)
    }

    pub fn check_health(&self) -> Result<()> {
        self.writers.as_ref().map(|_| ()).map_err(Error::clone)
    }

    /// If this fails and the logs are still healthy, the disk was full and the record has been erased.
    /// They must then be synced before the next append.
    #[inline]
    pub fn append(&mut self, position: Position, payload: &[u8], write_now: bool) -> Result<()> {
        let size_bytes = self.with_current(|log| {
            let offset = log.size_bytes();
            match log.append(position, payload, write_now) {
                Err(error) if error.is_disk_full() => log.erase_from(offset).map(|()| Err(error)),
                appended => appended.map(Ok),
            }
        })??;
        self.appended_bytes += size_bytes as u64;
        Ok(())
    }

    /// Whether the blob file stays within `most_bytes`. One that is new takes any commit.
    pub fn has_room_for(&self, separated: &Separated, most_bytes: usize) -> bool {
        let fits = |size_bytes| size_bytes + separated.stored_bytes() <= most_bytes as u64;
        self.blob_writer.as_ref().is_none_or(|writer| fits(writer.size_bytes()))
    }

    /// As [`Self::append`], for a commit with large values, which will be applied to `memtable`.
    pub fn append_separated(
        &mut self,
        position: Position,
        separated: &mut Separated,
        write_now: bool,
        memtable: &Memtable,
    ) -> Result<()> {
        let (id, is_new) = (self.with_current(|log| Ok(log.id()))?, self.blob_writer.is_none());
        let mut writer = match self.blob_writer.take() {
            Some(writer) => writer,
            None => BlobWriter::create(separated.store(), id)?,
        };
        let offset = writer.size_bytes();
        let appended = match separated.write_values(&mut writer) {
            Ok(()) => self.append(position, separated.batch().encoded(), write_now),
            Err(error) if error.is_disk_full() => Err(error),
            Err(error) => Err(error).inspect_err(|error| self.fail(error)),
        };
        if appended.is_err() {
            writer.rewind_to(offset);
            match is_new {
                // A value that is too large for the disk must not leave it full.
                true => separated.store().directory.discard(FileName::Blob(id)),
                false => self.blob_writer = Some(writer),
            }
            return appended;
        }
        if is_new {
            memtable.add_blob_file(writer.file());
            self.unsynced_name = Some(separated.store().directory.clone());
            self.unsynced_blobs.retain(|file| file.strong_count() > 0);
        }
        if self.unsynced_blobs.last().is_none_or(|last| last.as_ptr() != Arc::as_ptr(writer.file()))
        {
            self.unsynced_blobs.push(Arc::downgrade(writer.file()));
        }
        self.appended_bytes += writer.size_bytes() - offset;
        self.blob_writer = Some(writer);
        Ok(())
    }

    /// Moves on to a spare, of which there must be one.
    pub fn rotate(&mut self) -> Result<()> {
        let file = self.with_current(|log| log.write_out().map(|()| log.file().clone()))?;
        self.frozen.push_back(Some(file));
        self.blob_writer = None;
        self.writers.iter_mut().for_each(|writers| drop(writers.pop_front()));
        Ok(())
    }

    /// Forgets the oldest frozen log, and gains a spare. Returns the old file, to be closed.
    pub fn recycle(&mut self, spare: LogWriter) -> Option<Arc<OpenFile>> {
        if let Ok(writers) = &mut self.writers {
            writers.push_back(spare);
        }
        self.frozen.pop_front().flatten()
    }

    /// Writes out what is buffered, and returns the files to sync, oldest first. The caller must
    /// sync them all, or else call [`Self::fail`].
    pub fn take_unsynced(&mut self) -> Result<SmallVec<Unsynced, 3>> {
        if self.are_unstarted() {
            return Ok(SmallVec::new());
        }
        let current = self.with_current(|log| {
            log.write_out_before_sync()?;
            Ok(log.file().clone())
        })?;
        let writer = self.blob_writer.as_ref().filter(|_| !self.unsynced_blobs.is_empty());
        let hint = writer.map(|it| Unsynced::Writeback(it.file().clone(), it.size_bytes()));
        let values = self.unsynced_blobs.drain(..).filter_map(|file| file.upgrade());
        let blobs =
            values.map(Unsynced::Values).chain(self.unsynced_name.take().map(Unsynced::Name));
        let logs = self.frozen.iter_mut().filter_map(Option::take).chain([current]);
        Ok(hint.into_iter().chain(logs.map(Unsynced::Log)).chain(blobs).collect())
    }

    /// A second try could report success for data that the first one lost, so there is none.
    pub fn fail(&mut self, error: &Error) {
        if self.writers.is_ok() {
            self.writers = Err(error.clone());
        }
    }

    pub fn close(&mut self) {
        self.fail(&Error::Closed);
        self.frozen.clear();
        (self.blob_writer, self.unsynced_name) = (None, None);
    }

    #[inline]
    fn with_current<T>(
        &mut self,
        operation: impl FnOnce(&mut LogWriter) -> Result<T>,
    ) -> Result<T> {
        let writers = self.writers.as_mut().map_err(|error| error.clone())?;
        operation(&mut writers[0]).inspect_err(|error| self.fail(error))
    }
}
