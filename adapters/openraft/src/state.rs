//! Where the application's rows lie, and how far into the log they reach.
//!
//! The rows are in one of two keyspaces. A snapshot from the leader is bulk-loaded into the other,
//! and one commit then swaps them, so readers and crashes see the old state or the new one whole.

use std::io;

use chastka::{Batch, Database, Keyspace, Readable, Snapshot, Writable};
use openraft::RaftTypeConfig;
use openraft::alias::SnapshotMetaOf;

use crate::codec::{decode_or_default, encode};
use crate::snapshot::{SnapshotRow, SnapshotRows};

const APPLIED: &str = "applied";
const SWAPPED: &str = "swapped";

/// The application's state at one moment. Read it with `view.snapshot.get(&view.rows, key)`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct View<C: RaftTypeConfig> {
    /// The moment.
    pub snapshot: Snapshot,
    /// The keyspace that holds the rows at that moment. A later view may name another.
    pub rows: Keyspace,
    /// The last log entry and membership that had been applied.
    pub applied: SnapshotMetaOf<C>,
}

#[derive(Clone, Debug)]
pub struct State {
    pub db: Database,
    rows: [Keyspace; 2],
    marks: Keyspace,
}

impl State {
    pub fn open(db: &Database) -> chastka::Result<Self> {
        let rows = [db.keyspace("raft/state a")?, db.keyspace("raft/state b")?];
        Ok(Self { db: db.clone(), rows, marks: db.keyspace("raft/state marks")? })
    }

    pub fn view<C: RaftTypeConfig>(&self, snapshot: Snapshot) -> io::Result<View<C>> {
        let rows = self.rows[usize::from(self.is_swapped(&snapshot)?)].clone();
        let applied = decode_or_default(snapshot.get(&self.marks, APPLIED)?)?;
        Ok(View { snapshot, rows, applied })
    }

    pub fn mark_applied<C: RaftTypeConfig>(
        &self,
        writes: &mut impl Writable,
        applied: &SnapshotMetaOf<C>,
    ) -> io::Result<()> {
        writes.insert(&self.marks, APPLIED, encode(applied)?);
        Ok(())
    }

    /// Loads `rows` into the spare keyspace, and returns the batch that swaps the two.
    pub fn prepare_swap<C: RaftTypeConfig>(
        &self,
        applied: &SnapshotMetaOf<C>,
        rows: SnapshotRows,
    ) -> io::Result<Batch> {
        let swapped = self.is_swapped(&self.db.snapshot())?;
        let (live, spare) = (&self.rows[usize::from(swapped)], &self.rows[usize::from(!swapped)]);
        // A crash between an earlier load and its swap leaves rows here.
        spare.remove_range(..)?;
        let mut load = self.db.bulk_load();
        for row in rows {
            let SnapshotRow { key, value, expires_at } = row?;
            match expires_at {
                Some(time) => load.insert_until(spare, key, value, time)?,
                None => load.insert(spare, key, value)?,
            }
        }
        load.commit()?;

        let mut swap = self.db.batch();
        swap.insert(&self.marks, SWAPPED, encode(&!swapped)?);
        swap.remove_range(live, ..);
        self.mark_applied::<C>(&mut swap, applied)?;
        Ok(swap)
    }

    fn is_swapped(&self, snapshot: &Snapshot) -> io::Result<bool> {
        decode_or_default(snapshot.get(&self.marks, SWAPPED)?)
    }
}
