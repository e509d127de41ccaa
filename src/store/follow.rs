//! What a read-only database has in place of a writer: it catches up with the one that there is.

use std::sync::Arc;

use crate::commit::{Feeds, Hush, MemtableSizes, Scope, Subscription};
use crate::compaction::TableFactory;
use crate::error::{Error, Result};
use crate::read::{Catalog, Reader, SnapshotGuard};
use crate::recovery::{Follower, Listeners};
use crate::sync::Mutex;

pub struct FollowSide {
    reader: Arc<Reader>,
    factory: TableFactory,
    feeds: Arc<Feeds>,
    /// Held throughout a refresh. An error once there can be no more.
    follower: Mutex<Result<Follower>>,
}

impl FollowSide {
    pub fn new(
        reader: &Arc<Reader>,
        factory: &TableFactory,
        follower: Follower,
        sizes: MemtableSizes,
    ) -> Self {
        let feeds = Feeds::new(reader.clone(), factory, sizes);
        feeds.show_only_through(follower.last());
        let follower = Mutex::new(Ok(follower));
        Self { reader: reader.clone(), factory: factory.clone(), feeds, follower }
    }

    /// Says whether there were new commits.
    pub fn refresh(&self) -> Result<bool> {
        let before = self.reader.view().visible();
        let outcome = self.with_follower(|follower| {
            follower.catch_up(Listeners { reader: &self.reader, feeds: &self.feeds })?;
            self.publish(follower)
        });
        if let Err(error @ Error::Diverged { .. }) = &outcome {
            self.feeds.end(error);
        }
        outcome.map(|()| self.reader.view().visible() > before)
    }

    pub fn watch(&self, scope: Scope) -> Result<(SnapshotGuard, Subscription)> {
        self.with_follower(|follower| {
            // The feed will not be given what a refresh has read before it failed.
            self.publish(follower)?;
            Subscription::start(&self.feeds, scope, || Ok(()))
        })
    }

    pub fn hush_feeds(&self) -> Hush<'_> {
        self.feeds.hush()
    }

    /// Waits for a refresh that is running, lets go of the writer's files, and ends the feeds.
    pub fn close(&self) {
        *self.follower.lock() = Err(Error::Closed);
        self.feeds.end(&Error::Closed);
    }

    fn with_follower<T>(&self, work: impl FnOnce(&mut Follower) -> Result<T>) -> Result<T> {
        let (_hush, mut follower) = (self.feeds.hush(), self.follower.lock());
        let outcome = work(follower.as_mut().map_err(|error| error.clone())?);
        if let Err(error @ Error::Diverged { .. }) = &outcome {
            *follower = Err(error.clone());
        }
        outcome
    }

    /// Lets reads and feeds see all that `follower` has.
    fn publish(&self, follower: &Follower) -> Result<()> {
        let (view, last) = (follower.view(), follower.last());
        let catalog = follower.may_have_changed_catalog_after(self.reader.view().visible());
        let catalog = catalog.then(|| Catalog::read(&view, last, self.factory.directory.path()));
        let catalog = catalog.transpose()?;
        catalog.iter().for_each(|catalog| self.factory.settings.follow(catalog));
        for deleted in self.reader.advance_to(view, last, catalog) {
            self.factory.settings.remove(deleted);
        }
        self.feeds.show_only_through(last);
        Ok(())
    }
}
