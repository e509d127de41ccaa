//! Commits batches under back-pressure, and creates and deletes keyspaces.

use std::cell::Cell;
use std::sync::Arc;

use super::pipeline::Receipt;
use super::queue::every_key;
use super::stall::Throttle;
use super::syncer::{Submitted, Syncer};
use super::{Admission, Attempt, Drain, Pipeline, Scope, Stalls, Subscription, WriteSet};
use crate::compaction::KeyspaceSettings;
use crate::entry::{Seq, WriteBatch};
use crate::error::Result;
use crate::read::{KeyspaceOptions, KeyspaceState, Listing, Reader, SnapshotGuard};
use crate::sync::Mutex;

/// A commit that has its place in history. It may be neither durable nor visible yet.
#[must_use]
#[derive(Clone, Copy)]
pub struct Ordered<'w> {
    writer: &'w Writer,
    last: Seq,
}

impl Ordered<'_> {
    /// Returns once the commit is visible, and so as durable as the database's mode says.
    #[inline]
    pub fn await_visible(self) -> Result<()> {
        self.writer.pipeline.await_ordered(self.last)
    }

    /// Asks for the commit to be synced, and does not wait.
    pub fn submit(self) -> Submitted {
        self.writer.syncer.submit(self.last)
    }
}

/// What a database needs in order to take writes.
pub struct Writer {
    reader: Arc<Reader>,
    pipeline: Arc<Pipeline>,
    syncer: Arc<Syncer>,
    drain: Arc<dyn Drain>,
    throttle: Throttle,
    /// Kept in step with the catalog, for those who write tables.
    settings: Arc<KeyspaceSettings>,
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
        settings: Arc<KeyspaceSettings>,
        large_batch_bytes: usize,
    ) -> Self {
        let (throttle, changing_catalog) = (Throttle::new(drain.clone()), Mutex::new(()));
        Self {
            reader,
            syncer: Arc::new(Syncer::new(pipeline.clone())),
            pipeline,
            drain,
            throttle,
            settings,
            large_batch_bytes,
            changing_catalog,
        }
    }

    /// Orders a batch as [`Self::order`] does, and returns once it is visible.
    #[inline]
    pub fn commit(&self, batch: &WriteBatch, validate: impl Fn(Seq) -> Result<()>) -> Result<()> {
        self.order(batch, validate)?.await_visible()
    }

    /// Logs and applies a batch that is not empty, if `validate` accepts the history up to the
    /// number given.
    #[inline]
    pub fn order(
        &self,
        batch: &WriteBatch,
        validate: impl Fn(Seq) -> Result<()>,
    ) -> Result<Ordered<'_>> {
        let outcome = match self.drain.admit(batch) {
            Ok(Admission::Ordinary) => self.order_admitted(batch, &validate, Admission::Ordinary),
            Ok(admission) => return self.order_on_full_disk(batch, &validate, admission),
            Err(error) => Err(error),
        };
        match outcome {
            Err(error) if error.is_disk_full() => match self.drain.admit_on_full_disk(batch) {
                Some(admission) => self.order_on_full_disk(batch, &validate, admission),
                None => Err(error),
            },
            // If writes have stopped for good, subscribers hear of it now.
            outcome => outcome.inspect_err(|_| self.pipeline.feeds().announce()),
        }
    }

    #[cold]
    fn order_on_full_disk(
        &self,
        batch: &WriteBatch,
        validate: &dyn Fn(Seq) -> Result<()>,
        admission: Admission,
    ) -> Result<Ordered<'_>> {
        let order = || self.order_admitted(batch, &validate, admission);
        if admission == Admission::Ordinary {
            return order();
        }
        let last = Cell::new(Seq::ZERO);
        // Space can be freed only under a removal that is visible.
        let commit = || order().inspect(|ordered| last.set(ordered.last))?.await_visible();
        self.drain.on_reserve(batch, &commit)?;
        Ok(Ordered { writer: self, last: last.get() })
    }

    #[inline]
    fn order_admitted(
        &self,
        batch: &WriteBatch,
        validate: &impl Fn(Seq) -> Result<()>,
        admission: Admission,
    ) -> Result<Ordered<'_>> {
        let is_large = batch.footprint_bytes() > self.large_batch_bytes;
        if is_large {
            self.await_frozen_memtables()?;
        }
        let mut receipt = match self.pipeline.commit(batch, admission, validate)? {
            Attempt::Done(receipt) => receipt,
            Attempt::NoRoom { flush_through } => {
                self.order_after_stall(batch, validate, flush_through)?
            }
        };
        // An error here comes after the commit, so the next write reports it.
        receipt.froze |= is_large && self.pipeline.freeze_through(Seq::LATEST).is_ok();
        if receipt.froze || receipt.paced_bytes > 0 {
            self.throttle.pace(&receipt);
        }
        Ok(Ordered { writer: self, last: receipt.last })
    }

    /// It counts as a stall only if there are any. The last flush may still be freeing its memory.
    #[cold]
    fn await_frozen_memtables(&self) -> Result<()> {
        let last = self.pipeline.last_frozen();
        match self.pipeline.oldest_unflushed() <= last {
            true => self.throttle.make_room(last),
            false => self.drain.flush_through(last),
        }
    }

    /// Orders a batch that has found no room. If others take the room that it makes, it holds
    /// later writers off until it is through.
    #[cold]
    fn order_after_stall(
        &self,
        batch: &WriteBatch,
        validate: &dyn Fn(Seq) -> Result<()>,
        mut unflushed: Seq,
    ) -> Result<Receipt> {
        let (_hush, mut claim) = (self.pipeline.hush_feeds(), None);
        loop {
            self.throttle.make_room(unflushed)?;
            match self.pipeline.commit(batch, Admission::Ordinary, validate)? {
                Attempt::Done(receipt) => return Ok(receipt),
                Attempt::NoRoom { flush_through } => unflushed = flush_through,
            }
            if claim.is_none() {
                claim
                    .insert(self.pipeline.join_queue())
                    .hold(every_key(), WriteSet::Batch(batch))?;
            }
        }
    }

    /// Opens a keyspace, creating it or changing its options if need be.
    pub fn create_keyspace(
        &self,
        name: &str,
        options: &KeyspaceOptions,
    ) -> Result<Arc<KeyspaceState>> {
        let _changing = self.lock_catalog();
        let listing = match self.reader.keyspace(name) {
            Some(stored) if stored.satisfies(options)? => return Ok(stored.keyspace),
            Some(stored) => Listing { options: options.or(&stored.options), ..stored },
            None => {
                let id = self.reader.with_catalog(|catalog| catalog.next_id());
                Listing::new(id, name, options.clone())
            }
        };
        let mut batch = WriteBatch::new(self.reader.hasher());
        self.reader.with_catalog(|catalog| catalog.write(&listing, &mut batch))?;
        self.commit(&batch, |_| Ok(()))?;
        self.settings.set(&listing);
        self.reader.with_catalog(|catalog| catalog.insert(listing.clone()));
        Ok(listing.keyspace)
    }

    /// Deleting a keyspace that does not exist does nothing.
    pub fn delete_keyspace(&self, name: &str) -> Result<()> {
        let _changing = self.lock_catalog();
        let Some(Listing { keyspace, .. }) = self.reader.keyspace(name) else { return Ok(()) };
        let mut batch = WriteBatch::new(self.reader.hasher());
        keyspace.write_deletion(&mut batch)?;
        self.commit(&batch, |_| {
            // Set in commit order, so that no write can land after the range delete.
            keyspace.set_deleted(true);
            Ok(())
        })
        .inspect_err(|_| keyspace.set_deleted(false))?;
        self.settings.remove(keyspace.id);
        self.reader.with_catalog(|catalog| catalog.remove(name));
        Ok(())
    }

    fn lock_catalog(&self) -> impl Sized {
        self.pipeline.hush_feeds().around(self.changing_catalog.lock())
    }

    /// Returns a snapshot, and a subscription to exactly the commits after it.
    pub fn watch(&self, scope: Scope) -> Result<(SnapshotGuard, Subscription)> {
        Subscription::start(self.pipeline.feeds(), scope, || {
            self.pipeline.await_visible(Seq::LATEST)
        })
    }

    /// Makes every commit so far durable.
    pub fn sync(&self) -> Result<()> {
        self.pipeline.sync()
    }

    /// Stands for a commit that writes nothing, and comes after all so far.
    pub fn order_nothing(&self) -> Ordered<'_> {
        Ordered { writer: self, last: self.pipeline.last_applied() }
    }

    pub fn syncer(&self) -> &Arc<Syncer> {
        &self.syncer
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
