//! Optimistic transactions, and the loop that retries them.
//!
//! Under `Sync`, that loop's transactions *read ahead*: they see every commit that is ordered, durable
//! or not, so the commits on a hot key need not wait for each other's syncs. It is safe because a
//! commit is durable only if all earlier ones are, and because the loop gives out no result, with or
//! without a commit, until what was read for it is durable.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use super::lease::Lease;
use super::writes::WritesMark;
use super::{Ordered, Writer, Writes, conflict};
use crate::entry::{Seq, Timestamp};
use crate::error::{Error, Result};
use crate::read::{
    KeyspaceState, LiveRow, Query, ReadSet, Reader, SnapshotGuard, Tracking, Uncommitted,
};
use crate::sync::{Mutex, thread};

/// After this many conflicts, a transaction holds off the writers that it conflicts with.
const CONFLICTS_BEFORE_A_LEASE: u32 = 3;

/// A point in a [`Transaction`](crate::Transaction)'s writes, to which it can be rolled back.
#[derive(Clone, Copy)]
pub struct Savepoint {
    /// Unique in the process, so that no other transaction takes this for its own.
    id: u64,
    /// Its index among the transaction's savepoints.
    depth: usize,
    writes: WritesMark,
}

impl fmt::Debug for Savepoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Savepoint").finish_non_exhaustive()
    }
}

/// A snapshot, the writes made on top of it, and a record of what was read from it.
pub struct Transaction {
    snapshot: SnapshotGuard,
    tracking: Tracking,
    writes: Writes,
    /// The ids of those that no rollback has passed, oldest first.
    savepoints: Vec<u64>,
}

impl Transaction {
    pub fn begin(reader: &Reader) -> Self {
        Self::at(reader.snapshot(), reader)
    }

    fn at(snapshot: SnapshotGuard, reader: &Reader) -> Self {
        let (tracking, savepoints) = Default::default();
        Self { snapshot, tracking, writes: Writes::new(reader), savepoints }
    }

    /// Reads the snapshot under the transaction's own writes.
    #[inline]
    pub fn query<'a>(&'a self, reader: &'a Reader) -> Query<'a> {
        let uncommitted = Uncommitted { batch: self.writes.batch(), tracking: &self.tracking };
        Query::at(reader, &self.snapshot).under(uncommitted)
    }

    pub fn writes(&self) -> &Writes {
        &self.writes
    }

    #[inline]
    pub fn writes_mut(&mut self) -> &mut Writes {
        &mut self.writes
    }

    pub fn savepoint(&mut self) -> Savepoint {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let (id, depth) = (IDS.fetch_add(1, Relaxed), self.savepoints.len());
        self.savepoints.push(id);
        Savepoint { id, depth, writes: self.writes.mark() }
    }

    /// Undoes the later writes. The reads stay on record, since they may have led to this rollback.
    pub fn rollback_to(&mut self, savepoint: Savepoint) -> Result<()> {
        if self.savepoints.get(savepoint.depth) != Some(&savepoint.id) {
            return Err(Error::invalid(
                "the savepoint is another transaction's, or a rollback has gone back past it",
            ));
        }
        self.savepoints.truncate(savepoint.depth + 1);
        self.tracking.undo(self.writes.batch(), savepoint.writes.batch);
        self.writes.truncate(savepoint.writes);
        Ok(())
    }

    /// Puts `new` in the place of the row `old`, with the same expiry. `None` stands for no row.
    pub fn replace(
        &mut self,
        keyspace: &Arc<KeyspaceState>,
        key: &[u8],
        old: Option<LiveRow>,
        new: Option<&[u8]>,
    ) {
        let expires_at = old.map_or(Timestamp::NEVER, |old| old.expires_at);
        self.writes.add(keyspace, |batch| match new {
            Some(value) => batch.insert(keyspace.id, key, value, expires_at),
            None => batch.remove(keyspace.id, key),
        });
    }

    /// Fails with [`Error::Conflict`] if a later commit wrote anything that was read.
    pub fn order<'w>(&self, writer: Result<&'w Writer>) -> Result<Option<Ordered<'w>>> {
        let outcome = self.try_to_order(writer.clone());
        if matches!(outcome, Err(Error::Conflict)) {
            // Until the winner is visible, the caller's next try would only lose to it again.
            writer?.syncer().publish_unattended()?;
        }
        outcome
    }

    fn try_to_order<'w>(&self, writer: Result<&'w Writer>) -> Result<Option<Ordered<'w>>> {
        let (reads, began) = (self.tracking.reads().lock(), self.snapshot.moment().seq);
        conflict::order_unless_changed(writer, &self.writes, &reads, began)
    }

    /// Hands `body` new transactions to fill until one is ordered, or anything but a conflict fails.
    /// If there is a commit, the caller must hold the output back until that is visible.
    pub fn retry<'w, T, E: From<Error>>(
        reader: &Reader,
        writer: impl Fn() -> Result<&'w Writer>,
        mut body: impl FnMut(Self) -> Result<(Self, T), E>,
    ) -> Result<(T, Option<Ordered<'w>>), E> {
        let (mut conflicts, mut lease) = (0, None);
        let (outcome, read_ahead) = loop {
            let started = (conflicts + 1 >= CONFLICTS_BEFORE_A_LEASE).then(Instant::now);
            let (transaction, read_ahead) = ReadAhead::begin(reader, writer());
            let (transaction, output) = match catch_unwind(AssertUnwindSafe(|| body(transaction))) {
                Ok(Ok(filled)) => filled,
                Ok(Err(error)) => break (Err(error), read_ahead),
                Err(panic) => {
                    // Whoever catches it may act on what was read. The next write reports a failed sync.
                    drop(lease);
                    drop(read_ahead.map(ReadAhead::await_durable));
                    resume_unwind(panic)
                }
            };
            match transaction.try_to_order(writer()) {
                Err(Error::Conflict) => conflicts += 1,
                Ok(Some(ordered)) => return Ok((output, Some(ordered))),
                Ok(None) => break (Ok((output, None)), read_ahead),
                Err(error) => break (Err(error.into()), read_ahead),
            }
            if let Some(elapsed) = started.map(|started| started.elapsed()) {
                let (pipeline, read) =
                    (writer()?.pipeline(), transaction.tracking.reads().lock().ranges());
                let lease = lease.get_or_insert_with(|| Lease::new(pipeline));
                lease.renew(read, transaction.writes.batch(), elapsed)?;
            } else {
                (0..1 << conflicts).for_each(|_| thread::yield_now());
            }
        };
        drop(lease);
        read_ahead.map_or(Ok(()), ReadAhead::await_durable)?;
        outcome
    }
}

/// What a transaction may have seen of writes that were not durable.
struct ReadAhead<'w> {
    writer: &'w Writer,
    through: Seq,
    reads: Arc<Mutex<ReadSet>>,
}

impl<'w> ReadAhead<'w> {
    /// Begins a transaction, which reads ahead if there can be commits that await their sync.
    fn begin(reader: &Reader, writer: Result<&'w Writer>) -> (Transaction, Option<Self>) {
        let Some(writer) = writer.ok().filter(|it| it.pipeline().publishes_by_syncing()) else {
            return (Transaction::begin(reader), None);
        };
        let transaction = Transaction::at(reader.snapshot_of_applied(), reader);
        let (through, reads) =
            (transaction.snapshot.moment().seq, transaction.tracking.reads().clone());
        (transaction, Some(Self { writer, through, reads }))
    }

    /// Call this after dropping the transaction. It waits for no commit that has only other keys.
    fn await_durable(self) -> Result<()> {
        let Self { writer, through, reads } = self;
        let visible = writer.reader().view().visible();
        // An iterator that outlives the transaction may go on to read more.
        let is_all_read = Arc::strong_count(&reads) == 1;
        if visible >= through
            || is_all_read && conflict::is_unchanged(&reads.lock(), visible, writer.reader())
        {
            return Ok(());
        }
        writer.pipeline().await_visible(through)
    }
}
