//! The Raft log and the vote.
//!
//! Raft needs its writes to reach the disk in order. A database gives that by itself: what a crash
//! leaves is always a prefix of its commits.

use std::io;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use chastka::{Batch, Database, Keyspace, Readable, Writable};
use openraft::alias::{LogIdOf, VoteOf};
use openraft::entry::RaftEntry;
use openraft::storage::{IOFlushed, LogState, RaftLogReader, RaftLogStorage};
use openraft::{LogIdOptionExt, OptionalSend, RaftTypeConfig};

use crate::blocking::{commit, durably};
use crate::codec::{decode, decode_or_default, encode};

const VOTE: &str = "vote";
const COMMITTED: &str = "committed";
const PURGED: &str = "purged";

/// One node's log and vote, in the keyspaces `raft/log` and `raft/log marks`.
#[derive(Clone, Debug)]
pub struct LogStore<C> {
    db: Database,
    /// By index, big-endian, so that key order is log order.
    entries: Keyspace,
    marks: Keyspace,
    config: PhantomData<C>,
}

impl<C: RaftTypeConfig> LogStore<C> {
    /// Opens the log of `db`, creating it if need be.
    pub fn open(db: &Database) -> chastka::Result<Self> {
        let (entries, marks) = (db.keyspace("raft/log")?, db.keyspace("raft/log marks")?);
        Ok(Self { db: db.clone(), entries, marks, config: PhantomData })
    }

    async fn commit_durably(&self, batch: Batch) -> io::Result<()> {
        durably(self.db.clone(), || Ok(batch.commit()?)).await
    }

    fn batch_with_mark(&self, name: &str, value: &impl serde::Serialize) -> io::Result<Batch> {
        let mut batch = self.db.batch();
        batch.insert(&self.marks, name, encode(value)?);
        Ok(batch)
    }
}

impl<C: RaftTypeConfig> RaftLogReader<C> for LogStore<C> {
    async fn try_get_log_entries<R: RangeBounds<u64>>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<C::Entry>> {
        let key = |index: &u64| index.to_be_bytes();
        let mut rows =
            self.entries.cursor((range.start_bound().map(key), range.end_bound().map(key)));
        let mut entries: Vec<C::Entry> = Vec::new();
        while let Some(row) = rows.next_row()? {
            let entry: C::Entry = decode(row.value())?;
            if let Some(before) = entries.last().filter(|last| last.index() + 1 != entry.index()) {
                let reason = format!("the log has a hole after entry {}", before.index());
                return Err(io::Error::new(io::ErrorKind::InvalidData, reason));
            }
            entries.push(entry);
        }
        Ok(entries)
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<C>>> {
        decode_or_default(self.marks.get(VOTE)?)
    }
}

impl<C: RaftTypeConfig> RaftLogStorage<C> for LogStore<C> {
    type LogReader = Self;

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn get_log_state(&mut self) -> io::Result<LogState<C>> {
        let now = self.db.snapshot();
        let purged: Option<LogIdOf<C>> = decode_or_default(now.get(&self.marks, PURGED)?)?;
        let last_log_id = match now.last(&self.entries)? {
            Some((_, entry)) => Some(decode::<C::Entry>(&entry)?.log_id()),
            None => purged.clone(),
        };
        Ok(LogState { last_purged_log_id: purged, last_log_id })
    }

    async fn save_vote(&mut self, vote: &VoteOf<C>) -> io::Result<()> {
        self.commit_durably(self.batch_with_mark(VOTE, &Some(vote))?).await
    }

    /// Needs no sync: a node that forgets how much was committed is told again.
    async fn save_committed(&mut self, committed: Option<LogIdOf<C>>) -> io::Result<()> {
        commit(self.batch_with_mark(COMMITTED, &committed)?).await
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<C>>> {
        decode_or_default(self.marks.get(COMMITTED)?)
    }

    /// Returns once the entries can be read. The sync runs behind, and overlapping ones are shared.
    async fn append<I>(&mut self, entries: I, callback: IOFlushed<C>) -> io::Result<()>
    where
        I: IntoIterator<Item = C::Entry> + OptionalSend,
    {
        let mut batch = self.db.batch();
        for entry in entries {
            batch.insert(&self.entries, entry.index().to_be_bytes(), encode(&entry)?);
        }
        commit(batch).await?;
        let synced = durably(self.db.clone(), || Ok(()));
        tokio::spawn(async { callback.io_completed(synced.await) });
        Ok(())
    }

    async fn truncate_after(&mut self, last_kept: Option<LogIdOf<C>>) -> io::Result<()> {
        let mut batch = self.db.batch();
        batch.remove_range(&self.entries, last_kept.next_index().to_be_bytes()..);
        self.commit_durably(batch).await
    }

    async fn purge(&mut self, last_purged: LogIdOf<C>) -> io::Result<()> {
        let mut batch = self.batch_with_mark(PURGED, &Some(&last_purged))?;
        batch.remove_range(&self.entries, ..=last_purged.index.to_be_bytes());
        self.commit_durably(batch).await
    }
}
