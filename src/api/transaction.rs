//! Serializable optimistic transactions, and the loop that retries them.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::readable::HasReader;
use super::reader::{Reader, Uncommitted};
use super::tracking::Tracking;
use super::writable::HasWrites;
use super::writes::Writes;
use super::{Readable, Writable};
use crate::engine::Handle;
use crate::entry::Seq;
use crate::error::{Error, Result};
use crate::read::SnapshotGuard;
use crate::sync::thread;

/// After this many conflicts, a transaction holds other writers off while it tries again.
const CONFLICTS_BEFORE_A_TURN: u32 = 3;
const SHORTEST_LEASE: Duration = Duration::from_millis(20);

/// Reads and writes across keyspaces that commit as if nothing else ran meanwhile.
///
/// It reads the moment at which it began, under its own writes; [`Readable`] and [`Writable`] have
/// the methods. It takes no lock. Its commit fails with [`Error::Conflict`] if another commit has
/// since written a key that it read, or into a range that it scanned. Dropping it writes nothing.
/// [`Database::transact`](crate::Database::transact) retries for you.
///
/// ```
/// use chastka::prelude::*;
/// # let dir = tempfile::tempdir()?;
/// # let db = Database::open(&dir)?;
/// let seats = db.keyspace("seats")?;
/// let mut tx = db.transaction();
/// if tx.prefix(&seats, "row 1/").count() == 0 {
///     tx.insert(&seats, "row 1/a", "ada");
/// }
/// seats.insert("row 1/b", "grace")?;
/// assert!(matches!(tx.commit(), Err(chastka::Error::Conflict)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a transaction writes nothing until it is committed"]
pub struct Transaction {
    snapshot: SnapshotGuard,
    tracking: Tracking,
    writes: Writes,
}

impl Transaction {
    pub(super) fn new(handle: Arc<Handle>) -> Self {
        Self {
            snapshot: handle.snapshot(),
            tracking: Tracking::default(),
            writes: Writes::new(handle),
        }
    }

    /// Applies every write, or none. A transaction that only read never conflicts.
    pub fn commit(self) -> Result<()> {
        let (handle, began) = (&self.writes.handle, self.snapshot.moment().seq);
        self.writes.commit(|last| {
            let changed = last > began
                && self.tracking.reads.lock().changed_since(began, &handle.view.pin())?;
            if changed { Err(Error::Conflict) } else { Ok(()) }
        })
    }

    /// Runs `body` in new transactions until one commits, or until anything but a conflict fails.
    pub(super) fn retry<T, E: From<Error>>(
        handle: &Arc<Handle>,
        mut body: impl FnMut(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let (mut conflicts, mut lease) = (0, Duration::ZERO);
        loop {
            let wants_turn = conflicts >= CONFLICTS_BEFORE_A_TURN;
            let _turn =
                wants_turn.then(|| handle.committer()?.take_turn(Some(lease))).transpose()?;
            let started = (conflicts > 0).then(Instant::now);
            let mut transaction = Self::new(handle.clone());
            let output = body(&mut transaction)?;
            match transaction.commit() {
                Err(Error::Conflict) => conflicts += 1,
                outcome => return Ok(outcome.map(|()| output)?),
            }
            lease =
                2 * started.map_or(Duration::ZERO, |started| started.elapsed()) + SHORTEST_LEASE;
            // Until the winner's commit is visible, another try would only lose to it again.
            handle.committer()?.await_visible(Seq::LATEST)?;
            (0..1 << conflicts.min(CONFLICTS_BEFORE_A_TURN)).for_each(|_| thread::yield_now());
        }
    }
}

impl HasReader for Transaction {
    fn reader(&self) -> Reader<'_> {
        let uncommitted = Some(Uncommitted { batch: &self.writes.batch, tracking: &self.tracking });
        Reader { handle: &self.writes.handle, moment: Some(self.snapshot.moment()), uncommitted }
    }
}

impl HasWrites for Transaction {
    #[inline]
    fn writes(&mut self) -> &mut Writes {
        &mut self.writes
    }
}

impl Readable for Transaction {}

impl Writable for Transaction {}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction")
            .field("writes", &self.writes.batch.len())
            .finish_non_exhaustive()
    }
}
