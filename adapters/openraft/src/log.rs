//! The Raft log and the vote.
//!
//! Raft needs its writes to reach the disk in order. A database gives that by itself: what a crash
//! leaves is always a prefix of its commits.

use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::{io, mem};

use chastka::{Batch, Database, Keyspace, Pending, Readable, Writable};
use openraft::alias::{LogIdOf, VoteOf};
use openraft::entry::RaftEntry;
use openraft::storage::{IOFlushed, LogState, RaftLogReader, RaftLogStorage};
use openraft::{LogIdOptionExt, OptionalSend, RaftTypeConfig};

use crate::codec::{decode_or_default, encode};
use crate::log_rows;
use crate::submit::{durably, visible};

const VOTE: &str = "vote";
const COMMITTED: &str = "committed";
const PURGED: &str = "purged";
/// An append is cut into commits of about this size, since a batch has a limit and openraft has none.
const COMMIT_BYTES: usize = 16 << 20;

/// One node's log and vote, in the keyspaces `raft/log` and `raft/log marks`.
#[derive(Clone, Debug)]
pub struct LogStore<C> {
    db: Database,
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

    /// Returns the last of the commits, which stands for the earlier ones too.
    fn submit(&self, entries: impl IntoIterator<Item = C::Entry>) -> io::Result<Pending> {
        let (mut entries, mut batch) = (entries.into_iter().peekable(), self.db.batch());
        if let Some(first) = entries.peek() {
            log_rows::remove_unfinished(&mut batch, &self.entries, first.index())?;
        }
        for entry in entries {
            for (key, value) in log_rows::split(entry.index(), &encode(&entry)?) {
                if !batch.is_empty() && batch.size_bytes() + value.len() > COMMIT_BYTES {
                    drop(mem::replace(&mut batch, self.db.batch()).submit()?);
                }
                batch.insert(&self.entries, key, value);
            }
        }
        Ok(batch.submit()?)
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
        let entries: Vec<C::Entry> = log_rows::read(self.entries.cursor(log_rows::keys(range)))?;
        if let Some(pair) = entries.windows(2).find(|pair| pair[0].index() + 1 != pair[1].index()) {
            let reason = format!("the log has a hole after entry {}", pair[0].index());
            return Err(io::Error::new(io::ErrorKind::InvalidData, reason));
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
        let last_log_id = match log_rows::last_index(&now, &self.entries)? {
            Some(index) => {
                let rows = now.cursor(&self.entries, log_rows::keys(index..=index));
                log_rows::read::<C::Entry>(rows)?.last().map(RaftEntry::log_id)
            }
            None => purged.clone(),
        };
        Ok(LogState { last_purged_log_id: purged, last_log_id })
    }

    async fn save_vote(&mut self, vote: &VoteOf<C>) -> io::Result<()> {
        durably(self.batch_with_mark(VOTE, &Some(vote))?).await
    }

    /// Need not wait for its sync: a node that forgets how much was committed is told again.
    async fn save_committed(&mut self, committed: Option<LogIdOf<C>>) -> io::Result<()> {
        visible(self.batch_with_mark(COMMITTED, &committed)?.submit()?).await.map(drop)
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<C>>> {
        decode_or_default(self.marks.get(COMMITTED)?)
    }

    /// Returns once the entries can be read. The sync runs behind, and overlapping ones are shared.
    async fn append<I>(&mut self, entries: I, callback: IOFlushed<C>) -> io::Result<()>
    where
        I: IntoIterator<Item = C::Entry> + OptionalSend,
    {
        let synced = visible(self.submit(entries)?).await?;
        tokio::spawn(async { callback.io_completed(synced.await.map_err(Into::into)) });
        Ok(())
    }

    async fn truncate_after(&mut self, last_kept: Option<LogIdOf<C>>) -> io::Result<()> {
        let mut batch = self.db.batch();
        batch.remove_range(&self.entries, log_rows::keys(last_kept.next_index()..));
        durably(batch).await
    }

    async fn purge(&mut self, last_purged: LogIdOf<C>) -> io::Result<()> {
        let mut batch = self.batch_with_mark(PURGED, &Some(&last_purged))?;
        batch.remove_range(&self.entries, log_rows::keys(..=last_purged.index));
        durably(batch).await
    }
}
