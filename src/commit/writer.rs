//! Commits batches under back-pressure, and creates and deletes keyspaces.

use std::sync::Arc;

use super::stall::Throttle;
use super::{Admission, Attempt, Drain, Pipeline, Stalls};
use crate::entry::{Seq, WriteBatch};
use crate::error::Result;
use crate::read::{KeyspaceState, Reader};
use crate::sync::Mutex;

/// What a database needs in order to take writes.
pub struct Writer {
    reader: Arc<Reader>,
    pipeline: Arc<Pipeline>,
    drain: Arc<dyn Drain>,
    throttle: Throttle,
    /// A batch larger than this is flushed at once, and one at a time.
    large_batch_bytes: usize,
    /// Held from reading the catalog until a change to it has been committed and published.
    changing_catalog: Mutex<()>,
}

impl Writer {
    pub fn new(
        reader: Arc<Reader>,
        pipeline: Arc<Pipeline>,
        drain: Arc<dyn Drain>,
        large_batch_bytes: usize,
    ) -> Self {
        let (throttle, changing_catalog) = (Throttle::new(drain.clone()), Mutex::new(()));
        Self { reader, pipeline, drain, throttle, large_batch_bytes, changing_catalog }
    }

    /// Commits a batch, if `validate` accepts the history up to the number given.
    #[inline]
    pub fn commit(&self, batch: &WriteBatch, validate: impl Fn(Seq) -> Result<()>) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let admission = self.drain.admit(batch)?;
        let is_large = batch.footprint_bytes() > self.large_batch_bytes;
        if is_large {
            self.throttle.flush_through(self.pipeline.last_frozen())?;
        }
        loop {
            match self.pipeline.commit(batch, &validate)? {
                Attempt::Done(mut receipt) => {
                    // An error here comes after the commit, so the next write reports it.
                    receipt.froze |= is_large && self.pipeline.freeze().is_ok();
                    if receipt.froze || receipt.paced_bytes > 0 {
                        self.throttle.pace(&receipt);
                    }
                    if admission == Admission::OnReserve {
                        self.drain.free_removed();
                    }
                    return Ok(());
                }
                Attempt::NoRoom { flush_through } => self.throttle.make_room(flush_through)?,
            }
        }
    }

    /// Opens a keyspace, creating it if need be.
    pub fn create_keyspace(&self, name: &str) -> Result<Arc<KeyspaceState>> {
        let _changing = self.changing_catalog.lock();
        if let Some(keyspace) = self.reader.keyspace(name) {
            return Ok(keyspace);
        }
        let mut batch = WriteBatch::new(self.reader.hasher());
        let keyspace = self
            .reader
            .with_catalog(|catalog| catalog.write_creation(name, catalog.next_id(), &mut batch))?;
        self.commit(&batch, |_| Ok(()))?;
        self.reader.with_catalog(|catalog| catalog.insert(keyspace.clone()));
        Ok(keyspace)
    }

    /// Deleting a keyspace that does not exist does nothing.
    pub fn delete_keyspace(&self, name: &str) -> Result<()> {
        let _changing = self.changing_catalog.lock();
        let Some(keyspace) = self.reader.keyspace(name) else { return Ok(()) };
        let mut batch = WriteBatch::new(self.reader.hasher());
        keyspace.write_deletion(&mut batch)?;
        self.commit(&batch, |_| {
            // Set in commit order, so that no write can land after the range delete.
            keyspace.set_deleted(true);
            Ok(())
        })
        .inspect_err(|_| keyspace.set_deleted(false))?;
        self.reader.with_catalog(|catalog| catalog.remove(name));
        Ok(())
    }

    /// Makes every commit so far durable.
    pub fn sync(&self) -> Result<()> {
        self.pipeline.sync()
    }

    pub fn logged_bytes(&self) -> u64 {
        self.pipeline.logged_bytes()
    }

    pub fn stalls(&self) -> Stalls {
        self.throttle.stalls()
    }

    pub(super) fn reader(&self) -> &Reader {
        &self.reader
    }

    pub(super) fn pipeline(&self) -> &Pipeline {
        &self.pipeline
    }
}
