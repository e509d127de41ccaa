//! The state that all reads of one database share.

use std::sync::Arc;

use super::counters::FilterCounters;
use super::snapshots::Snapshots;
use super::{
    Catalog, Clock, CurrentView, Horizon, KeyspaceState, Listing, ProbeCounts, SnapshotGuard, View,
};
use crate::entry::{KeyspaceId, Moment, Seq, Timestamp};
use crate::error::{Error, Result};
use crate::filter::frozen::KeyHasher;
use crate::sync::{AtomicBool, Mutex, Ordering};

/// What a database needs in order to be read. The writer and upkeep publish their results to it.
///
/// No I/O is done, and no lock of another part is taken, while one of its locks is held.
pub struct Reader {
    view: CurrentView,
    hasher: KeyHasher,
    clock: Clock,
    snapshots: Snapshots,
    catalog: Mutex<Catalog>,
    filter_counters: FilterCounters,
    prefix_counters: FilterCounters,
    closed: AtomicBool,
    /// If so, the writer knows nothing of the snapshots, and each must keep its own view.
    is_follower: bool,
}

impl Reader {
    /// `visible` is the last write in `view`.
    pub fn new(
        view: View,
        visible: Seq,
        catalog: Catalog,
        hasher: KeyHasher,
        clock: Clock,
    ) -> Self {
        Self {
            view: CurrentView::new(view, visible),
            hasher,
            clock,
            snapshots: Snapshots::default(),
            catalog: Mutex::new(catalog),
            filter_counters: FilterCounters::default(),
            prefix_counters: FilterCounters::default(),
            closed: AtomicBool::new(false),
            is_follower: false,
        }
    }

    pub fn following(self, is_follower: bool) -> Self {
        Self { is_follower, ..self }
    }

    /// Moves a follower on to `view`, whose last write is `last`, and to its `catalog` if that may have
    /// changed. Returns the keyspaces that have been deleted. Only one thread at a time may call it.
    pub fn advance_to(&self, view: View, last: Seq, catalog: Option<Catalog>) -> Vec<KeyspaceId> {
        // Whoever finds a new keyspace must find its rows, and the other way round.
        let mut current = self.catalog.lock();
        let deleted = catalog.map(|newer| current.replace_with(newer));
        let replaced = self.view.advance_to(view, last);
        drop(current);
        drop(replaced);
        deleted.unwrap_or_default()
    }

    #[inline]
    pub fn view(&self) -> &CurrentView {
        &self.view
    }

    #[inline]
    pub fn hasher(&self) -> KeyHasher {
        self.hasher
    }

    /// The time by which rows expire.
    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    pub fn present(&self) -> Moment {
        Moment { seq: self.view.visible(), now: self.clock.now() }
    }

    pub fn snapshot(&self) -> SnapshotGuard {
        let view = self.is_follower.then(|| self.view.hold());
        self.snapshots.hold(|| self.present()).keeping(view)
    }

    /// Holds the last commit that is in a memtable, although it may not be visible yet.
    pub fn snapshot_of_applied(&self) -> SnapshotGuard {
        self.snapshots.hold(|| {
            let present = self.present();
            let applied = self.view.pin().memtables.first().map(|newest| newest.last_seq());
            Moment { seq: applied.unwrap_or(Seq::ZERO).max(present.seq), ..present }
        })
    }

    /// How many snapshots and transactions are held.
    pub fn snapshot_count(&self) -> usize {
        self.snapshots.count()
    }

    /// The readers that a flush or merge must serve. Take it after choosing the job's inputs.
    pub fn horizon(&self) -> Horizon {
        self.snapshots.horizon(|| self.clock.settled())
    }

    pub fn keyspace(&self, name: &str) -> Option<Listing> {
        self.catalog.lock().get(name).cloned()
    }

    /// Sorted by name.
    pub fn keyspaces(&self) -> Vec<Arc<KeyspaceState>> {
        self.catalog.lock().keyspaces().cloned().collect()
    }

    /// Lends the catalog to the writer, which keeps it in step with the commits.
    pub fn with_catalog<T>(&self, brief_use: impl FnOnce(&mut Catalog) -> T) -> T {
        brief_use(&mut self.catalog.lock())
    }

    #[inline]
    pub(super) fn count_probes(&self, counts: ProbeCounts) {
        self.filter_counters.add(counts);
    }

    /// How the filters have answered all gets so far.
    pub fn probe_counts(&self) -> ProbeCounts {
        self.filter_counters.total()
    }

    #[inline]
    pub(super) fn count_prefix_probes(&self, counts: ProbeCounts) {
        self.prefix_counters.add(counts);
    }

    /// How the filters of prefixes have answered all scans so far. Whatever passed counts as found.
    pub fn prefix_probe_counts(&self) -> ProbeCounts {
        self.prefix_counters.total()
    }

    /// A read calls this after it pins the view, because [`Self::release`] empties the view.
    #[inline]
    pub fn check_open(&self) -> Result<()> {
        if self.closed.load(Ordering::Acquire) { Err(Error::Closed) } else { Ok(()) }
    }

    /// Makes every later read, and every running merge, fail with [`Error::Closed`].
    pub fn close(&self) {
        self.closed.store(true, Ordering::Release);
    }

    /// Lets go of every table and memtable. The reader must be closed.
    pub fn release(&self) {
        self.view.update(|view| *view = View::default());
    }
}
