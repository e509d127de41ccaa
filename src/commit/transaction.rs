//! Optimistic transactions, and the loop that retries them.

use std::time::{Duration, Instant};

use super::{Writer, Writes, conflict};
use crate::entry::Seq;
use crate::error::{Error, Result};
use crate::read::{Query, Reader, SnapshotGuard, Tracking, Uncommitted};
use crate::sync::thread;

/// After this many conflicts, a transaction holds other writers off while it tries again.
const CONFLICTS_BEFORE_A_LEASE: u32 = 3;
const SHORTEST_LEASE: Duration = Duration::from_millis(20);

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
    pub fn commit(self, writer: Result<&Writer>) -> Result<()> {
        let began = self.snapshot.moment().seq;
        self.writes.commit(writer, |reader, last| {
            let changed = last > began
                && conflict::changed_since(
                    &self.tracking.reads().lock(),
                    began,
                    &reader.view().pin(),
                )?;
            if changed { Err(Error::Conflict) } else { Ok(()) }
        })
    }

    /// Hands `body` new transactions to fill until one commits, or anything but a conflict fails.
    pub fn retry<'w, T, E: From<Error>>(
        reader: &Reader,
        writer: impl Fn() -> Result<&'w Writer>,
        mut body: impl FnMut(Self) -> Result<(Self, T), E>,
    ) -> Result<T, E> {
        let (mut conflicts, mut lease) = (0, Duration::ZERO);
        loop {
            let wants_lease = conflicts >= CONFLICTS_BEFORE_A_LEASE;
            let _exclusive =
                wants_lease.then(|| writer()?.pipeline().exclusive(Some(lease))).transpose()?;
            let started = (conflicts > 0).then(Instant::now);
            let (transaction, output) = body(Self::begin(reader))?;
            match transaction.commit(writer()) {
                Err(Error::Conflict) => conflicts += 1,
                outcome => return Ok(outcome.map(|()| output)?),
            }
            lease =
                2 * started.map_or(Duration::ZERO, |started| started.elapsed()) + SHORTEST_LEASE;
            // Until the winner's commit is visible, another try would only lose to it again.
            writer()?.pipeline().await_visible(Seq::LATEST)?;
            (0..1 << conflicts.min(CONFLICTS_BEFORE_A_LEASE)).for_each(|_| thread::yield_now());
        }
    }
}
