//! The change feed.

use std::fmt;
use std::iter::FusedIterator;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::{Database, Keyspace, Snapshot};
use crate::change::Commit;
use crate::commit::{Scope, Subscription};
use crate::entry::check_key;
use crate::error::{Error, Result};
use crate::store::Store;

impl Database {
    /// The present moment, and a feed of exactly the commits after it.
    ///
    /// ```
    /// use chastka::Change;
    /// # let dir = tempfile::tempdir()?;
    /// # let db = chastka::Database::open(&dir)?;
    /// let (_snapshot, mut feed) = db.watch()?;
    /// db.keyspace("users")?.insert("ada", "1815")?;
    /// for change in feed.next().unwrap()?.changes() {
    ///     assert!(matches!(change, Change::Insert { key, .. } if key == "ada"));
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn watch(&self) -> Result<(Snapshot, Feed)> {
        Feed::start(&self.store, Scope::Database)
    }
}

impl Keyspace {
    /// As [`Database::watch`], for the changes to this keyspace. The feed ends with its deletion.
    pub fn watch(&self) -> Result<(Snapshot, Feed)> {
        self.watch_prefix([])
    }

    /// As [`watch`](Self::watch), for the keys that begin with `prefix`. Removed ranges and bulk
    /// loads are cut down to those.
    pub fn watch_prefix(&self, prefix: impl AsRef<[u8]>) -> Result<(Snapshot, Feed)> {
        check_key(prefix.as_ref())?;
        Feed::start(&self.store, Scope::Prefix { keyspace: &self.state, prefix: prefix.as_ref() })
    }
}

/// Every commit after a snapshot, once and in order, each as soon as reads can see it.
///
/// As an iterator it blocks. It does not keep the database open, and when that closes it ends, after
/// the commits that it still has. If an error stops all writes, such as a failed sync, it ends with that.
///
/// Writers never wait for it. A database's feeds together hold up to an eighth of its memory budget
/// in unread commits, not counting the largest. Past that, the one furthest behind gives
/// [`Error::Lagged`] and ends; watch again, and start over from the new snapshot.
///
/// In a read-only database, [`Database::refresh`] fills it. There it also gives [`Error::Lagged`] if
/// commits have gone from the logs unread, unless it is one [`with_summaries`](Self::with_summaries).
#[must_use = "a feed that is not read only takes memory"]
pub struct Feed {
    subscription: Subscription,
    has_ended: bool,
}

impl Feed {
    fn start(store: &Arc<Store>, scope: Scope) -> Result<(Snapshot, Self)> {
        let (guard, subscription) = store.watch(scope)?;
        Ok((Snapshot::holding(guard, store.clone()), Self { subscription, has_ended: false }))
    }

    /// Lets the feed of a read-only database go on past commits that it has missed, with a
    /// [summary](Commit::is_summary) in their place. That keeps a copy right, though not a history.
    /// A gap that would take more than a memtable's size to read still gives [`Error::Lagged`].
    ///
    /// ```
    /// # use chastka::Database;
    /// # let dir = tempfile::tempdir()?;
    /// # Database::open(&dir)?.keyspace("users")?;
    /// let follower = Database::builder(&dir).read_only(true).open()?;
    /// let mut feed = follower.watch()?.1.with_summaries();
    /// let writer = Database::open(&dir)?;
    /// writer.keyspace("users")?.insert("ada", "1851")?;
    /// writer.keyspace("users")?.insert("ada", "1815")?;
    /// writer.close()?; // which deletes the log
    /// follower.refresh()?;
    /// let commit = feed.next().unwrap()?;
    /// assert!(commit.is_summary() && commit.changes().len() == 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn with_summaries(mut self) -> Self {
        self.subscription.take_summaries();
        self
    }

    /// Waits up to `timeout` for the next commit. `None` if there is none by then.
    ///
    /// Once the feed has ended, the error says why: [`Error::Closed`], [`Error::Lagged`],
    /// [`Error::NoSuchKeyspace`] if its keyspace was deleted, or the one that has stopped all writes.
    pub fn next_timeout(&mut self, timeout: Duration) -> Result<Option<Commit>> {
        self.subscription.wait(timeout)
    }

    /// The commits that are there now, without waiting. Every commit that reads could see when this
    /// was called is among them, and it ends however fast more come.
    pub fn try_iter(&mut self) -> impl Iterator<Item = Result<Commit>> {
        let through = self.subscription.visible();
        std::iter::from_fn(move || {
            let next = self.subscription.next_through(through).transpose()?;
            self.item(next)
        })
    }

    /// As [`next`](Self::next), to be awaited on any runtime. Cancelling it loses no commit.
    pub async fn next_async(&mut self) -> Option<Result<Commit>> {
        std::future::poll_fn(|context| self.poll_next(context)).await
    }

    /// As [`next`](Self::next), in the shape that a stream needs:
    /// `futures::stream::poll_fn(move |context| feed.poll_next(context))`.
    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Commit>>> {
        self.subscription.poll(context.waker()).map(|next| self.item(next))
    }

    /// An end that loses nothing is no error, and any other is reported once.
    #[inline]
    fn item(&mut self, next: Result<Commit>) -> Option<Result<Commit>> {
        match next {
            Err(Error::Closed | Error::NoSuchKeyspace { .. }) => None,
            Err(_) if std::mem::replace(&mut self.has_ended, true) => None,
            next => Some(next),
        }
    }
}

impl Iterator for Feed {
    type Item = Result<Commit>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.subscription.wait(Duration::MAX).transpose()?;
        self.item(next)
    }
}

impl FusedIterator for Feed {}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").finish_non_exhaustive()
    }
}
