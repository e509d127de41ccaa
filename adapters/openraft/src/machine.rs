//! The state machine: applies entries, and builds and installs Raft snapshots.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, iter};

use chastka::{Database, Error, Keyspace, Pending, Readable, Snapshot, Transaction};
use futures_util::{Stream, TryStreamExt};
use openraft::alias::{EntryOf, LogIdOf, ROf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::entry::RaftEntry;
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use openraft::{OptionalSend, RaftTypeConfig, StoredMembership};
use tokio::task::spawn_blocking;

use crate::snapshot::SnapshotRows;
use crate::state::{State, View};
use crate::submit::{durably, visible};

/// Your application: what a committed entry does to the rows of the keyspace, and its response.
///
/// It is called for every entry, blank and membership ones too, and sees the writes of all earlier
/// ones. It must give the same result on every node, so it must not depend on a clock, nor on
/// whether a row has expired. Refuse a request through its response, since an error stops the node.
/// It runs on the runtime's own threads, so it should be brief.
///
/// The exception is [`Error::InvalidInput`], as for a key that is too long, whether this function
/// returns it or the commit meets it. That entry then fails alone, on every node: none of its writes
/// take effect, and it counts as applied. See [`StateMachine::on_refusal`] for its response.
pub type Apply<C> = fn(&EntryOf<C>, &mut Transaction, &Keyspace) -> io::Result<ROf<C>>;

/// The response to an entry that the database has refused as invalid.
pub type Refuse<C> = fn(&EntryOf<C>, &Error) -> ROf<C>;

/// One node's application state, in the keyspaces whose names begin with `raft/state`.
///
/// An entry's rows and the position in the log change in one transaction, which is synced before
/// the response is sent. Keep a clone to read from.
#[derive(Clone, Debug)]
pub struct StateMachine<C: RaftTypeConfig> {
    state: State,
    apply: Apply<C>,
    refuse: Option<Refuse<C>>,
    /// Raft's current snapshot. It is only a held moment, so a restart forgets it, and openraft
    /// then asks for another.
    current: Arc<Mutex<Option<View<C>>>>,
}

impl<C: RaftTypeConfig> StateMachine<C> {
    /// Opens the state machine of `db`, creating it if need be.
    pub fn open(db: &Database, apply: Apply<C>) -> chastka::Result<Self> {
        Ok(Self { state: State::open(db)?, apply, refuse: None, current: Arc::default() })
    }

    /// Gives the response to an entry that the database refuses as invalid.
    ///
    /// Without this there is no true response to send, so none is. openraft then fails that client's
    /// write with `Fatal::Stopped`, after a second, though the node goes on.
    #[must_use]
    pub fn on_refusal(self, refuse: Refuse<C>) -> Self {
        Self { refuse: Some(refuse), ..self }
    }

    /// What this node has applied so far. For a read that is never stale, first await
    /// [`Raft::ensure_linearizable`](openraft::Raft::ensure_linearizable).
    pub fn view(&self) -> io::Result<View<C>> {
        self.state.view(self.state.db.snapshot())
    }

    /// Each entry has its own transaction, so that its fate does not depend on which others a node
    /// happens to apply with it.
    fn submit_entry(
        &self,
        entry: &C::Entry,
        rows: &Keyspace,
        applied: &mut SnapshotMetaOf<C>,
    ) -> io::Result<(Option<C::R>, Pending)> {
        applied.last_log_id = Some(entry.log_id());
        if let Some(membership) = entry.get_membership() {
            applied.last_membership = StoredMembership::new(Some(entry.log_id()), membership);
        }
        self.submit(applied, |tx| (self.apply)(entry, tx, rows).map(Some)).or_else(|error| {
            let Some(refusal) = refusal_in(&error) else { return Err(error) };
            self.submit(applied, |_| Ok(self.refuse.map(|refuse| refuse(entry, refusal))))
        })
    }

    /// Submits what `write` writes, with the position in the log.
    fn submit<T>(
        &self,
        applied: &SnapshotMetaOf<C>,
        write: impl FnOnce(&mut Transaction) -> io::Result<T>,
    ) -> io::Result<(T, Pending)> {
        let mut tx = self.state.db.transaction();
        let output = write(&mut tx)?;
        self.state.mark_applied::<C>(&mut tx, applied)?;
        Ok((output, tx.submit()?))
    }

    fn current(&self) -> MutexGuard<'_, Option<View<C>>> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A builder may finish after a later snapshot has been installed, and must not displace it.
    fn keep_if_newest(&self, view: View<C>) {
        let mut current = self.current();
        if current.as_ref().is_none_or(|old| old.applied.last_log_id <= view.applied.last_log_id) {
            *current = Some(view);
        }
    }
}

impl<C: RaftTypeConfig> RaftStateMachine<C> for StateMachine<C> {
    type SnapshotData = SnapshotRows;
    type SnapshotBuilder = SnapshotBuilder<C>;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<C>>, StoredMembershipOf<C>)> {
        let applied = self.view()?.applied;
        Ok((applied.last_log_id, applied.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<C>>> + Unpin + OptionalSend,
    {
        let View { rows, mut applied, .. } = self.view()?;
        let mut in_flight = Vec::new();
        while let Some((entry, responder)) = entries.try_next().await? {
            let (response, pending) = self.submit_entry(&entry, &rows, &mut applied)?;
            // The next entry must see this one's writes.
            in_flight.push((visible(pending).await?, responder.zip(response)));
        }
        for (pending, reply) in in_flight {
            pending.await?;
            if let Some((responder, response)) = reply {
                responder.send(response);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder<C> {
        SnapshotBuilder { machine: self.clone(), moment: self.state.db.snapshot() }
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<C>,
        rows: SnapshotRows,
    ) -> io::Result<()> {
        let (state, meta) = (self.state.clone(), meta.clone());
        // A bulk load takes long, and openraft's own `spawn_blocking` would start a thread.
        durably(spawn_blocking(move || state.prepare_swap::<C>(&meta, rows)).await??).await?;
        self.keep_if_newest(self.view()?);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<C, SnapshotRows>>> {
        Ok(self.current().as_ref().map(raft_snapshot))
    }
}

/// Makes a Raft snapshot of the moment at which openraft asked for it. It copies no row.
#[derive(Debug)]
pub struct SnapshotBuilder<C: RaftTypeConfig> {
    machine: StateMachine<C>,
    moment: Snapshot,
}

impl<C: RaftTypeConfig> RaftSnapshotBuilder<C> for SnapshotBuilder<C> {
    type SnapshotData = SnapshotRows;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<C, SnapshotRows>> {
        let view = self.machine.state.view(self.moment.clone())?;
        let snapshot = raft_snapshot(&view);
        self.machine.keep_if_newest(view);
        Ok(snapshot)
    }
}

/// The database's refusal that `error` carries, if it does. Only that is the same on every node.
fn refusal_in(error: &io::Error) -> Option<&Error> {
    let outermost = error.get_ref().map(|inner| inner as &dyn std::error::Error);
    let mut causes = iter::successors(outermost, |cause| cause.source());
    causes
        .find_map(|cause| cause.downcast_ref())
        .filter(|cause| matches!(cause, Error::InvalidInput { .. }))
}

fn raft_snapshot<C: RaftTypeConfig>(view: &View<C>) -> SnapshotOf<C, SnapshotRows> {
    let rows = SnapshotRows::read_from(view.snapshot.cursor(&view.rows, ..));
    openraft::Snapshot { meta: view.applied.clone(), snapshot: rows }
}
