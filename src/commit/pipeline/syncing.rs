//! Makes ordered commits durable, and under `Sync` publishes them.

use super::Pipeline;
use crate::commit::logs::Unsynced;
use crate::entry::Seq;
use crate::error::{Error, Result};
use crate::wal::SyncMark;

impl Pipeline {
    /// Makes every commit so far durable.
    pub fn sync(&self) -> Result<()> {
        self.sync_through(self.last_applied())
    }

    /// Returns once the writes up to `last` are durable, by this thread's sync or another's.
    pub fn sync_through(&self, last: Seq) -> Result<()> {
        let outcome = self.group.sync_through(last, || {
            let synced = Error::catching(|| self.sync_logs());
            match &synced {
                Ok(last) if self.syncs_each_commit => self.reader.view().publish(*last),
                Ok(_) => {}
                Err(error) => {
                    self.state.lock().logs.fail(error);
                    self.refuse(error);
                }
            }
            synced
        });
        match &outcome {
            // The leader may be hushed, so every member announces. A close ends the feeds itself.
            Ok(()) | Err(Error::Closed) => self.feeds.announce(),
            Err(error) => self.feeds.end(error),
        }
        outcome
    }

    /// Every write up to this one is durable.
    pub fn durable(&self) -> Seq {
        self.group.durable()
    }

    /// Returns once the writes up to `last`, which have been ordered, are visible.
    #[inline]
    pub fn await_ordered(&self, last: Seq) -> Result<()> {
        if self.syncs_each_commit { self.sync_through(last) } else { Ok(()) }
    }

    /// Returns once every commit that has been applied, up to `last`, is visible.
    pub fn await_visible(&self, last: Seq) -> Result<()> {
        if self.is_visible(last) {
            return Ok(());
        }
        // Without syncs, a commit is published before the lock is released.
        self.await_ordered(last.min(self.last_applied()))
    }

    pub fn is_visible(&self, seq: Seq) -> bool {
        self.reader.view().visible() >= seq
    }

    /// Whether ordered commits wait for a sync to publish them, and can still get one.
    pub fn publishes_by_syncing(&self) -> bool {
        self.syncs_each_commit && !self.group.has_failed()
    }

    /// The error of a sync that has failed. Until one has, it takes no lock.
    pub fn check_syncs(&self) -> Result<()> {
        if self.group.has_failed() { self.check_health() } else { Ok(()) }
    }

    /// Syncs all that has been logged, and returns the number of its last write.
    fn sync_logs(&self) -> Result<Seq> {
        let mut state = self.state.lock();
        let (files, last) = (state.logs.take_unsynced()?, state.active.last_seq());
        let log = state.logs.current_id();
        drop(state);
        files.iter().try_for_each(Unsynced::sync)?;
        if let (Some(log), Some(marks)) = (log, &mut *self.sync_marks.lock()) {
            marks.write(SyncMark { log, durable: last });
        }
        Ok(last)
    }
}
