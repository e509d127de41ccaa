//! A read-only database's hold on the files of its writer. Opening it is its first catch-up.
//!
//! It takes no lock. A live writer may delete a file before we have opened it, or skip a bulk load's
//! number in a log, but only after it has replaced the manifest, and then we try again.
//!
//! # Invariants
//! - The memtables over the tables are the state after a whole number of commits, also after an
//!   error. That number never falls.
//! - A memtable holds commits of one log, so it goes when the writer has flushed that log.
//! - Feeds are given each write once and in order, or else word of the gap.

use std::sync::Arc;

use super::missed::Missed;
use super::{LoggedBlobs, Opened, Recovered, Refill, holds_database, open_logs};
use crate::commit::{Feeds, Gap};
use crate::compaction::TableFactory;
use crate::entry::{Seq, WriteBatch};
use crate::error::{Error, Result};
use crate::filter::frozen::KeyHasher;
use crate::fs::{Directory, FileId};
use crate::memtable::Memtable;
use crate::options::Options;
use crate::read::{Catalog, Reader, View};
use crate::version::{Identity, Manifest, ManifestStamp, Version};
use crate::wal::{Apply, CheckValues, Tail};

pub fn open(options: &Options, directory: Arc<Directory>) -> Result<Recovered> {
    check_exists(&directory)?;
    let manifest = Manifest::read(&directory)?;
    let factory = options.table_factory(directory, manifest.hash_seed);
    let mut follower = Follower::new(factory.clone(), manifest.identity, options);
    follower.take_in_commits(None)?;
    let (view, last_seq, follower) = (follower.view(), follower.last(), Some(follower));
    Ok(Recovered {
        factory,
        manifest,
        view,
        last_seq,
        unflushed: None,
        added_tables: false,
        follower,
    })
}

fn check_exists(directory: &Directory) -> Result<()> {
    match holds_database(directory, &directory.list()?)? {
        true => Ok(()),
        false => Err(Error::NotFound { path: directory.path().to_owned() }),
    }
}

/// The parts of an open database that hear of each commit before it is visible.
#[derive(Clone, Copy)]
pub struct Listeners<'a> {
    pub reader: &'a Reader,
    pub feeds: &'a Feeds,
}

/// The commits that no table has.
struct Unflushed {
    /// Newest first.
    memtables: Vec<Arc<Memtable>>,
    /// Fills the newest memtable, from this log.
    refill: Option<(FileId, Refill)>,
    /// The last write that may have changed the catalog.
    catalog_changed_at: Seq,
}

pub struct Follower {
    factory: TableFactory,
    identity: Identity,
    memtable_bytes: usize,
    /// That of the manifest that `version` is from.
    stamp: Option<ManifestStamp>,
    flushed: Seq,
    version: Arc<Version>,
    opened: Opened,
    tail: Tail,
    blobs: LoggedBlobs,
    unflushed: Unflushed,
}

impl Follower {
    fn new(factory: TableFactory, identity: Identity, options: &Options) -> Self {
        Self {
            identity,
            memtable_bytes: options.memtable_bytes(),
            stamp: None,
            flushed: Seq::ZERO,
            version: Arc::default(),
            opened: Opened::default(),
            tail: Tail::default(),
            blobs: LoggedBlobs::new(factory.blob_store()),
            unflushed: Unflushed {
                memtables: Vec::new(),
                refill: None,
                catalog_changed_at: Seq::ZERO,
            },
            factory,
        }
    }

    pub fn view(&self) -> View {
        View::new(self.unflushed.memtables.clone(), self.version.clone())
    }

    /// The last write in [`Self::view`].
    pub fn last(&self) -> Seq {
        self.tail.last()
    }

    pub fn may_have_changed_catalog_after(&self, seq: Seq) -> bool {
        self.unflushed.catalog_changed_at > seq
    }

    /// Takes in every commit that the files had when this was called.
    pub fn catch_up(&mut self, listeners: Listeners) -> Result<()> {
        if self.factory.directory.is_displaced() {
            return Err(self.diverged());
        }
        self.take_in_commits(Some(listeners))
    }

    fn diverged(&self) -> Error {
        Error::Diverged { path: self.factory.directory.path().to_owned() }
    }

    fn take_in_commits(&mut self, listeners: Option<Listeners>) -> Result<()> {
        let mut stamp = self.read_stamp()?;
        loop {
            let outcome = self.attempt(&stamp, listeners);
            // The loss of a log's blob file would otherwise pass for the end of history.
            let is_suspect = self.blobs.take_failure() | outcome.is_err();
            if !is_suspect || matches!(outcome, Err(Error::Diverged { .. })) {
                return outcome;
            }
            match self.read_stamp()? {
                newer if newer != stamp => stamp = newer,
                _ => return outcome,
            }
        }
    }

    fn read_stamp(&self) -> Result<ManifestStamp> {
        let directory = &self.factory.directory;
        ManifestStamp::read(directory).or_else(|error| check_exists(directory).and(Err(error)))
    }

    fn attempt(&mut self, stamp: &ManifestStamp, listeners: Option<Listeners>) -> Result<()> {
        if self.stamp.as_ref() != Some(stamp) {
            self.adopt(&Manifest::read(&self.factory.directory)?, listeners)?;
            self.stamp = Some(stamp.clone());
        }
        self.read_logs(Tail::read, listeners)
    }

    /// Moves to the tables and logs of a newer manifest. If it fails, it has changed nothing.
    fn adopt(&mut self, manifest: &Manifest, listeners: Option<Listeners>) -> Result<()> {
        let (directory, flushed) = (self.factory.directory.clone(), manifest.flushed);
        // A log that has been replaced need not be readable any more.
        let is_erased = matches!(self.tail.check_not_erased(), Err(Error::Diverged { .. }));
        if is_erased
            || manifest.identity != self.identity
            || flushed < self.flushed
            || !self.tail.is_within(flushed, &manifest.logs)
            || self.opened.has_replaced_file()
        {
            return Err(self.diverged());
        }
        let logs = open_logs(&directory, manifest)?;
        let version = Arc::new(self.opened.version_of(&self.factory, manifest)?);

        if self.last() < flushed {
            if let Some(listeners) = listeners.filter(|it| it.feeds.is_watched()) {
                self.report_flushed(&version, flushed, listeners);
            }
            self.unflushed.catalog_changed_at = self.last().max(flushed);
        }
        self.unflushed.memtables.retain(|memtable| memtable.last_seq() > flushed);
        self.unflushed.refill.take_if(|(log, _)| !manifest.logs.contains(log));
        self.blobs.keep_only(&manifest.logs);
        self.tail.move_to(flushed, logs);
        (self.version, self.flushed) = (version, flushed);
        directory.skip_ids_to(manifest.next_id);
        Ok(())
    }

    /// Gives the feeds the writes up to `flushed`, which have become the tables of `version` before
    /// we could read them.
    fn report_flushed(&mut self, version: &Arc<Version>, flushed: Seq, listeners: Listeners) {
        let (old_version, most_bytes) = (self.version.clone(), self.memtable_bytes);
        let hasher = KeyHasher::new(self.factory.hash_seed);
        let (Listeners { reader, feeds }, mut has_passed_load) = (listeners, false);
        let missed =
            Missed { old_version: &old_version, version, hasher, now: reader.now(), most_bytes };
        loop {
            // The logs that are open outlive their names.
            if let Err(error) = self.read_logs(Tail::drain, Some(listeners)) {
                tracing::debug!(%error, "the rest of a flushed log cannot be read");
            }
            // A bulk load is in no log. Our view will lack it, so it is passed only to read on.
            let next = self.last().plus(1);
            let load = missed.whole_load(next).filter(|_| self.tail.has_later_log());
            let Some(load) = load else { break };
            feeds.record_load(&load, next);
            self.tail.skip_to(next);
            has_passed_load = true;
        }
        if self.last() >= flushed {
            return;
        }
        let view = (!has_passed_load).then(|| self.view());
        match missed.recover(view.as_ref(), self.last(), flushed) {
            Ok(Some(parts)) => parts.iter().for_each(|part| part.report_to(feeds)),
            outcome => {
                tracing::debug!(error = ?outcome.err(), "the feeds have missed commits");
                feeds.record_recovered(&WriteBatch::new(hasher), flushed, Some(Gap::Lost));
            }
        }
    }

    fn read_logs(
        &mut self,
        read: fn(&mut Tail, CheckValues, Apply) -> Result<()>,
        listeners: Option<Listeners>,
    ) -> Result<()> {
        let Self { tail, blobs, unflushed, factory, memtable_bytes, .. } = self;
        let Unflushed { memtables, refill, catalog_changed_at } = unflushed;
        read(tail, &|batch| blobs.check(batch), &mut |log, previous, batch| {
            let last = previous.plus(batch.len());
            if let Some(listeners) = listeners.filter(|_| Catalog::is_changed_by(batch)) {
                // A scan may look at a keyspace's first rows as soon as they are in a memtable.
                listeners.reader.with_catalog(|catalog| catalog.learn_prefixes(batch));
                *catalog_changed_at = last;
            }
            refill.take_if(|(filled_from, _)| *filled_from != log);
            let new = || (log, Refill::new(*memtable_bytes).sharing_budget_with(&factory.cache));
            let memtable = refill.get_or_insert_with(new).1.add(previous, batch, |_| Ok(()))?;
            if memtables.first().is_none_or(|newest| !Arc::ptr_eq(newest, memtable)) {
                memtables.insert(0, memtable.clone());
            }
            if batch.blobs().next().is_some() {
                blobs.share_with(memtable);
            }
            if let Some(listeners) = listeners {
                listeners.feeds.record(batch, last, memtable, || ());
            }
            Ok(())
        })
    }
}
