//! Commits in flight.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use crate::commit::{Ordered, Submitted};
use crate::error::{Error, Result};
use crate::fs::Directory;
use crate::store::Store;

/// A commit that has been validated and ordered, and awaits its sync. [`wait`](Self::wait) for it, or
/// await it on any runtime.
///
/// It resolves once this commit and all earlier ones survive power loss, whatever the database's
/// [`Durability`](crate::Durability), and even if the commit writes nothing. Readers see the commit
/// when that mode says: under `Sync` once it is durable, and otherwise at once. If the sync fails, every
/// commit that awaited it gets the error.
///
/// Dropping it cancels nothing. It does not keep the database open, and a close resolves it.
///
/// ```
/// use chastka::prelude::*;
/// # let dir = tempfile::tempdir()?;
/// # let db = Database::open(&dir)?;
/// let events = db.keyspace("events")?;
/// let mut in_flight = Vec::new();
/// for number in 0u32..100 {
///     let mut batch = db.batch();
///     batch.insert(&events, number.to_be_bytes(), "rain");
///     in_flight.push(batch.submit()?);
/// }
/// in_flight.into_iter().try_for_each(Pending::wait)?;
/// assert_eq!(events.iter().count(), 100);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # When `submit` blocks
///
/// It does not wait for its own sync, but like any write it waits for room and for its turn:
///
/// - Commits in flight lie in the memtables. If they outrun the disk until the
///   [memory budget](crate::Builder::memory_budget) is used, `submit` waits for a flush.
/// - The first write after an open creates the logs.
/// - A bulk load that is committing holds writers off, as does a transaction that keeps losing and a
///   removal on a full disk.
/// - Updates and a transaction's validation read rows, which may come from the disk.
///
/// # Who syncs
///
/// A background thread does, whether or not anybody waits. With
/// [`background_threads(false)`](crate::Builder::background_threads), the caller of `wait` does, and
/// so does the first poll, which then blocks. A commit that nobody waits for is then left to the next
/// call that syncs, or to the close.
#[must_use = "a commit is not known to be durable until it has been waited for or awaited"]
pub struct Pending(
    /// `None` in a read-only database, which has nothing to sync.
    Option<InFlight>,
);

struct InFlight {
    submitted: Submitted,
    directory: Arc<Directory>,
}

impl InFlight {
    /// A forked child has no thread to wake it, and must not sync its parent's log.
    fn submitted(&self) -> Result<&Submitted> {
        self.directory.check_not_forked().map(|()| &self.submitted)
    }
}

impl Pending {
    /// `ordered` is `None` for a commit that writes nothing.
    pub(super) fn new(store: &Store, ordered: Option<Ordered>) -> Result<Self> {
        let ordered = match ordered.map_or_else(|| Ok(store.writer()?.order_nothing()), Ok) {
            Err(Error::ReadOnly) => return Ok(Self(None)),
            ordered => ordered?,
        };
        let directory = store.factory().directory.clone();
        Ok(Self(Some(InFlight { submitted: ordered.submit(), directory })))
    }

    /// Blocks until the commit is durable.
    pub fn wait(self) -> Result<()> {
        self.0.map_or(Ok(()), |commit| commit.submitted()?.wait())
    }

    /// Whether readers see the commit yet. Only under `Sync` can this be `false`.
    pub fn is_visible(&self) -> bool {
        self.0.as_ref().is_none_or(|commit| commit.submitted.is_visible())
    }
}

impl Future for Pending {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let Some(commit) = &self.0 else { return Poll::Ready(Ok(())) };
        commit.submitted()?.poll(context.waker())
    }
}

impl fmt::Debug for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
