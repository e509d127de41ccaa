//! Optimistic transactions, and the loop that retries them.

use std::time::Instant;

use super::lease::Lease;
use super::{Writer, Writes, conflict};
use crate::entry::Seq;
use crate::error::{Error, Result};
use crate::read::{Query, Reader, SnapshotGuard, Tracking, Uncommitted};
use crate::sync::thread;

/// After this many conflicts, a transaction holds off the writers that it conflicts with.
const CONFLICTS_BEFORE_A_LEASE: u32 = 3;

/// A snapshot, the writes made on top of it, and a record of what was read from it.
pub struct Transaction {
    snapshot: SnapshotGuard,
    tracking: Tracking,
    writes: Writes,
}

impl Transaction {
    pub fn begin(reader: &Reader) -> Self {
        Self {
            snapshot: reader.snapshot(),
            tracking: Tracking::default(),
            writes: Writes::new(reader),
        }
    }

    /// Reads the snapshot under the transaction's own writes.
    #[inline]
    pub fn query<'a>(&'a self, reader: &'a Reader) -> Query<'a> {
        let uncommitted = Uncommitted { batch: self.writes.batch(), tracking: &self.tracking };
        Query::at(reader, self.snapshot.moment()).under(uncommitted)
    }

    pub fn writes(&self) -> &Writes {
        &self.writes
    }

    #[inline]
    pub fn writes_mut(&mut self) -> &mut Writes {
        &mut self.writes
    }

    /// Fails with [`Error::Conflict`] if a later commit wrote anything that was read.
    pub fn commit(&self, writer: Result<&Writer>) -> Result<()> {
        let (reads, began) = (self.tracking.reads().lock(), self.snapshot.moment().seq);
        conflict::commit_unless_changed(writer, &self.writes, &reads, began)
    }

    /// Hands `body` new transactions to fill until one commits, or anything but a conflict fails.
    pub fn retry<'w, T, E: From<Error>>(
        reader: &Reader,
        writer: impl Fn() -> Result<&'w Writer>,
        mut body: impl FnMut(Self) -> Result<(Self, T), E>,
    ) -> Result<T, E> {
        let (mut conflicts, mut lease) = (0, None);
        loop {
            let started = (conflicts + 1 >= CONFLICTS_BEFORE_A_LEASE).then(Instant::now);
            let (transaction, output) = body(Self::begin(reader))?;
            match transaction.commit(writer()) {
                Err(Error::Conflict) => conflicts += 1,
                outcome => return Ok(outcome.map(|()| output)?),
            }
            let pipeline = writer()?.pipeline();
            if let Some(elapsed) = started.map(|started| started.elapsed()) {
                let read = transaction.tracking.reads().lock().ranges();
                let lease = lease.get_or_insert_with(|| Lease::new(pipeline));
                lease.renew(read, transaction.writes.batch(), elapsed)?;
            } else {
                // Until the winner's commit is visible, another try would only lose to it again.
                pipeline.await_visible(Seq::LATEST)?;
                (0..1 << conflicts).for_each(|_| thread::yield_now());
            }
        }
    }
}
