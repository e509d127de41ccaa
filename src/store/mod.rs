//! An open database: a reader, and either a writer and its upkeep or, if it is read-only, a follower.
//!
//! This module only puts them together, hands them out, and closes them in the right order.

mod follow;
mod stats;

use std::sync::Arc;

pub use stats::{
    BlobStats, FilterStats, KeyspaceStats, LevelStats, PinnedStats, Prometheus, Stats, WrittenStats,
};

use self::follow::FollowSide;
use crate::commit::{Pipeline, Scope, Subscription, Writer};
use crate::compaction::TableFactory;
use crate::error::{Error, Result};
use crate::filter::frozen::KeyHasher;
use crate::memtable::MemtableWriter;
use crate::options::Options;
use crate::read::{Catalog, Clock, KeyspaceOptions, KeyspaceState, Reader, SnapshotGuard};
use crate::recovery::{self, Recovered};
use crate::sync::Mutex;
use crate::upkeep::{Installer, Jobs, Threads, Upkeep};
use crate::version::{Identity, Manifest};

/// The parts that a read-only database lacks.
struct WriteSide {
    writer: Writer,
    pipeline: Arc<Pipeline>,
    upkeep: Arc<Upkeep>,
    /// They hold the parts but not the store, so dropping the store ends them.
    threads: Mutex<Threads>,
}

impl WriteSide {
    fn new(
        reader: &Arc<Reader>,
        factory: &TableFactory,
        manifest: Manifest,
        unflushed: Option<MemtableWriter>,
        options: &Options,
    ) -> Self {
        let sizes = options.memtable_sizes();
        let pipeline =
            Arc::new(Pipeline::new(reader.clone(), unflushed, options.durability, sizes, factory));
        let installer = Installer::new(factory.directory.clone(), manifest, reader.clone());
        let limiter = options.rate_limiter(&factory.directory);
        let jobs = Jobs::new(reader.clone(), pipeline.clone(), factory.clone(), installer, limiter);
        let upkeep =
            Upkeep::new(reader.clone(), pipeline.clone(), jobs, options.background_threads);
        let upkeep = Arc::new(upkeep);
        let writer = Writer::new(
            reader.clone(),
            pipeline.clone(),
            upkeep.clone(),
            factory.settings.clone(),
            options.share_bytes(),
        );
        let threads = Mutex::new(Threads::new(reader.clone(), pipeline.clone(), upkeep.clone()));
        Self { writer, pipeline, upkeep, threads }
    }

    /// Refuses commits, and resolves those in flight. Their wakers may close the database too, so
    /// the caller holds no lock.
    fn stop_commits(&self) {
        self.pipeline.refuse(&Error::Closed);
        self.writer.syncer().stop();
    }

    fn close(&self, reader: &Reader) -> Result<()> {
        reader.close();
        self.threads.lock().join();
        self.upkeep.close()
    }
}

pub struct Store {
    reader: Arc<Reader>,
    write_side: Option<WriteSide>,
    follow_side: Option<FollowSide>,
    options: Options,
    factory: TableFactory,
    identity: Identity,
    /// Held throughout a close, so that a second caller returns only once the directory is free.
    closing: Mutex<()>,
}

impl Store {
    pub fn open(options: Options) -> Result<Self> {
        let Recovered { factory, manifest, view, last_seq, unflushed, added_tables, follower } =
            recovery::recover(&options)?;
        let catalog = Catalog::read(&view, last_seq, factory.directory.path())?;
        factory.settings.follow(&catalog);
        let (hasher, clock) = (
            KeyHasher::new(manifest.hash_seed),
            Clock::new(options.time_source.clone(), options.monotonic_source.clone()),
        );
        let reader = Reader::new(view, last_seq, catalog, hasher, clock);
        let (reader, identity) = (Arc::new(reader.following(options.read_only)), manifest.identity);
        let follow_side =
            follower.map(|it| FollowSide::new(&reader, &factory, it, options.memtable_sizes()));
        let was_left_open = added_tables || !manifest.is_closed;
        let write_side = (!options.read_only)
            .then(|| WriteSide::new(&reader, &factory, manifest, unflushed, &options));
        let store = Self {
            reader,
            write_side,
            follow_side,
            options,
            factory,
            identity,
            closing: Mutex::new(()),
        };
        if let Some(side) = store.write_side.as_ref().filter(|_| was_left_open) {
            side.upkeep.catch_up_after_exit();
        }
        if let Some(side) = store.write_side.as_ref().filter(|_| store.options.background_threads) {
            let started = side.threads.lock().start();
            let started =
                started.and_then(|()| side.writer.syncer().start(store.options.durability));
            started.map_err(|error| Error::io("start a thread for", &store.options.path, error))?;
        }
        Ok(store)
    }

    #[inline]
    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// Fails if the database is closed, read-only, or inherited by a fork.
    #[inline]
    pub fn writer(&self) -> Result<&Writer> {
        Ok(&self.write_side()?.writer)
    }

    /// Fails if the database is closed, read-only, or inherited by a fork.
    pub fn upkeep(&self) -> Result<&Upkeep> {
        Ok(&self.write_side()?.upkeep)
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// The database's directory, and the settings of its new tables.
    pub fn factory(&self) -> &TableFactory {
        &self.factory
    }

    /// Opens a keyspace, creating it or changing its options if need be.
    pub fn keyspace(&self, name: &str, options: &KeyspaceOptions) -> Result<Arc<KeyspaceState>> {
        self.reader.check_open()?;
        Catalog::check_name(name)?;
        options.check()?;
        match self.reader.keyspace(name).filter(|stored| stored.keyspace.check_exists().is_ok()) {
            Some(stored) if stored.satisfies(options)? => Ok(stored.keyspace),
            None if self.write_side.is_none() => {
                Err(Error::NoSuchKeyspace { name: name.to_owned() })
            }
            _ => self.writer()?.create_keyspace(name, options),
        }
    }

    /// Says whether a read-only database has found new commits. Any other has them all.
    pub fn refresh(&self) -> Result<bool> {
        self.reader.check_open()?;
        self.follow_side.as_ref().map_or(Ok(false), FollowSide::refresh)
    }

    /// Returns a snapshot, and a subscription to exactly the commits after it.
    pub fn watch(&self, scope: Scope) -> Result<(SnapshotGuard, Subscription)> {
        match &self.follow_side {
            Some(side) => side.watch(scope),
            None => self.writer()?.watch(scope),
        }
    }

    /// Makes every commit so far durable. A read-only database has none.
    pub fn sync(&self) -> Result<()> {
        self.write_side_if_any()?.map_or(Ok(()), |side| side.writer.sync())
    }

    /// Returns when no upkeep is running or due. A read-only database has none.
    pub fn wait_idle(&self) -> Result<()> {
        self.write_side_if_any()?.map_or(Ok(()), |side| side.upkeep.wait_idle())
    }

    pub fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        let is_own = |_: &&WriteSide| self.factory.directory.check_not_forked().is_ok();
        if let Some(WriteSide { writer, upkeep, .. }) = self.write_side.as_ref().filter(is_own) {
            stats.add_writer(writer);
            stats.add_upkeep(upkeep);
        }
        stats.add_cache(&self.factory.cache);
        stats.add_reader(&self.reader);
        stats
    }

    /// Stops the threads, flushes, and releases the directory.
    pub fn close(&self) -> Result<()> {
        if let Some(side) = &self.write_side {
            // A forked child has none of the threads, and the files are its parent's.
            let directory = &self.factory.directory;
            directory.check_process().inspect_err(|_| directory.unlock())?;
            side.stop_commits();
        }
        let _hush = self.write_side.as_ref().map(|side| side.pipeline.hush_feeds());
        let _hush_follower = self.follow_side.as_ref().map(FollowSide::hush_feeds);
        let _closing = self.closing.lock();
        self.reader.check_open()?;
        self.follow_side.iter().for_each(FollowSide::close);
        let outcome = self.write_side.as_ref().map_or(Ok(()), |side| side.close(&self.reader));
        self.reader.close();
        self.reader.release();
        self.factory.directory.close();
        outcome
    }

    #[inline]
    fn write_side(&self) -> Result<&WriteSide> {
        self.write_side_if_any()?.ok_or(Error::ReadOnly)
    }

    /// A forked child is refused here, before it can wait for a lock that no thread of its own holds.
    #[inline]
    fn write_side_if_any(&self) -> Result<Option<&WriteSide>> {
        self.reader.check_open()?;
        let Some(side) = &self.write_side else { return Ok(None) };
        self.factory.directory.check_not_forked().map(|()| Some(side))
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        match self.close() {
            Ok(()) | Err(Error::Closed) => {}
            // Its threads are not in this process, and may have held any lock at the fork.
            Err(Error::Forked { .. }) => std::mem::forget(self.write_side.take()),
            Err(error) => tracing::error!(%error, "the database did not close cleanly"),
        }
    }
}
