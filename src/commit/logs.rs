//! The live logs: the one being written, those of memtables that await a flush, and the spares.

use std::collections::VecDeque;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::fs::OpenFile;
use crate::wal::{LogWriter, Position};

pub struct Logs {
    /// The log being written, and then the spares. There are none until they are started. An error
    /// if none may be touched again.
    writers: Result<VecDeque<LogWriter>>,
    /// For each memtable that awaits a flush, oldest first: its log, until that has been synced.
    frozen: VecDeque<Option<Arc<OpenFile>>>,
    appended_bytes: u64,
}

impl Logs {
    pub fn new() -> Self {
        Self { writers: Ok(VecDeque::new()), frozen: VecDeque::new(), appended_bytes: 0 }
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

    /// Moves on to a spare, of which there must be one.
    pub fn rotate(&mut self) -> Result<()> {
        let file = self.with_current(|log| log.write_out().map(|()| log.file().clone()))?;
        self.frozen.push_back(Some(file));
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
    pub fn take_unsynced(&mut self) -> Result<SmallVec<[Arc<OpenFile>; 3]>> {
        if self.are_unstarted() {
            return Ok(SmallVec::new());
        }
        let current = self.with_current(|log| {
            log.write_out_before_sync()?;
            Ok(log.file().clone())
        })?;
        Ok(self.frozen.iter_mut().filter_map(Option::take).chain([current]).collect())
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
