//! Owns an open database: its directory, its view, its commit path and its background work.
//!
//! Locks are taken in this order: catalog, commit turn, flush, compaction, manifest, commit state.

mod background;
mod catalog;
mod checkpoint;
mod load;
mod maintenance;
mod options;
mod reclaim;
mod recovery;
mod repair;
mod staging;
mod stats;
mod throttle;
mod tree;

use std::sync::Arc;

pub use background::Handle;
pub use catalog::{KeyspaceState, MAX_KEYSPACE_NAME_BYTES};
pub use load::Loader;
pub use options::Options;
pub use repair::{RepairReport, SuspectRange, repair};
pub use stats::{FilterStats, LevelStats, PinnedStats, Stats, WrittenStats};

use self::background::Signals;
use self::catalog::Catalog;
use self::reclaim::Reclaimer;
use self::recovery::Recovered;
use self::stats::WorkCounters;
use self::tree::Tree;
use crate::commit::{Attempt, Committer};
use crate::compaction::TableFactory;
use crate::entry::{Moment, Seq, WriteBatch};
use crate::error::{Error, Result};
use crate::filter::frozen::KeyHasher;
use crate::read::{Clock, CurrentView, FilterCounters, Horizon, SnapshotGuard, Snapshots};
use crate::sync::{AtomicBool, FairMutex, Mutex, Ordering};

pub struct Engine {
    pub view: Arc<CurrentView>,
    pub hasher: KeyHasher,
    pub clock: Clock,
    pub filter_counters: FilterCounters,
    closed: AtomicBool,
    options: Options,
    factory: TableFactory,
    snapshots: Snapshots,
    catalog: Mutex<Catalog>,
    /// `None` if the database is read-only.
    committer: Option<Committer>,
    tree: Tree,
    /// Held for one flush, by a background thread or by a caller that needs the flush done.
    flushing: FairMutex<()>,
    /// Held likewise for one compaction job.
    compacting: FairMutex<Reclaimer>,
    signals: Signals,
    work: Mutex<WorkCounters>,
}

impl Engine {
    fn open(options: Options) -> Result<Self> {
        let Recovered { factory, manifest, view, last_seq, logs } = recovery::recover(&options)?;
        let catalog = Catalog::read(&view, last_seq, factory.directory.path())?;
        let view = Arc::new(CurrentView::new(view, last_seq));
        let committer = (!options.read_only).then(|| {
            Committer::new(view.clone(), logs, options.durability, options.memtable_sizes())
        });
        Ok(Self {
            hasher: KeyHasher::new(manifest.hash_seed),
            clock: Clock::new(options.time_source.clone()),
            filter_counters: FilterCounters::default(),
            closed: AtomicBool::new(false),
            snapshots: Snapshots::default(),
            catalog: Mutex::new(catalog),
            committer,
            tree: Tree::new(factory.directory.clone(), manifest, view.clone()),
            flushing: FairMutex::new(()),
            compacting: FairMutex::new(Reclaimer::default()),
            signals: Signals::default(),
            work: Mutex::default(),
            view,
            factory,
            options,
        })
    }

    /// A reader calls this after it pins the view, because closing empties the view.
    #[inline]
    pub fn check_open(&self) -> Result<()> {
        if self.closed.load(Ordering::Acquire) { Err(Error::Closed) } else { Ok(()) }
    }

    #[inline]
    pub fn committer(&self) -> Result<&Committer> {
        self.check_open()?;
        self.committer.as_ref().ok_or(Error::ReadOnly)
    }

    /// Commits a batch, if `validate` accepts the history up to the number given.
    ///
    /// A batch that is larger than a memtable's share of the budget waits for the flush of any
    /// such batch before it, and its own flush starts at once.
    #[inline]
    pub fn commit(&self, batch: &WriteBatch, validate: impl Fn(Seq) -> Result<()>) -> Result<()> {
        if batch.is_empty() {
            return self.check_open();
        }
        let committer = self.committer()?;
        let is_outsize = batch.footprint_bytes() > self.options.share_bytes();
        if is_outsize {
            self.flush_frozen(committer)?;
        }
        loop {
            match committer.commit(batch, &validate)? {
                Attempt::Done(mut receipt) => {
                    // An error here comes after the commit, so the next write reports it.
                    receipt.froze |= is_outsize && committer.freeze().is_ok();
                    if receipt.froze || receipt.paced_bytes > 0 {
                        self.keep_pace(&receipt);
                    }
                    return Ok(());
                }
                Attempt::NoRoom { oldest_base } => self.stall_for_room(committer, oldest_base)?,
            }
        }
    }

    pub fn snapshot(&self) -> SnapshotGuard {
        self.snapshots.hold(|| self.present())
    }

    pub fn sync(&self) -> Result<()> {
        self.check_open()?;
        self.committer.as_ref().map_or(Ok(()), Committer::sync)
    }

    pub fn present(&self) -> Moment {
        Moment { seq: self.view.visible(), now: self.clock.now() }
    }

    fn horizon(&self) -> Horizon {
        self.snapshots.horizon(|| self.clock.now())
    }
}
