//! Everything that a read needs, pinned as one bundle.

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use crossbeam_utils::CachePadded;

use super::EmptyRanges;
use crate::entry::Seq;
use crate::memtable::Memtable;
use crate::sync::{AtomicU64, Mutex, Ordering};
use crate::version::Version;

/// The memtables and tables that together hold the database.
#[derive(Clone, Default)]
pub struct View {
    /// Newest first. Only the first may still be written to.
    pub memtables: Vec<Arc<Memtable>>,
    pub version: Arc<Version>,
    /// Shared by all the views of an open database, or in a follower by those with the same tables.
    /// `None` in any other.
    empty_ranges: Option<Arc<EmptyRanges>>,
}

impl View {
    pub fn new(memtables: Vec<Arc<Memtable>>, version: Arc<Version>) -> Self {
        Self { memtables, version, empty_ranges: None }
    }

    pub(super) fn empty_ranges(&self) -> Option<&EmptyRanges> {
        self.empty_ranges.as_deref()
    }

    /// Tells the empty ranges of the writes that `next` will have only in tables, where they could
    /// not find them: those of a flushed memtable, and a bulk load that is not `visible` yet.
    fn report_unlisted_writes(&self, next: &Self, visible: Seq) {
        let Some(ranges) = next.empty_ranges() else { return };
        if Arc::ptr_eq(&self.version, &next.version) {
            return;
        }
        if next.memtables.len() < self.memtables.len() {
            ranges.catch_up(&self.memtables);
        }
        for table in next.version.tables() {
            if let Some(seq) = table.loaded_at().filter(|&seq| seq > visible) {
                ranges.cut_load(&table.summary().range, seq);
            }
        }
    }
}

/// The newest view, and the last write that readers may see. Readers take no lock for either.
///
/// A reader without a snapshot pins the view first and reads the number second. The other order
/// could pin tables that have already dropped what that number should see.
pub struct CurrentView {
    view: ArcSwap<View>,
    updating: Mutex<()>,
    /// Padded, because it changes at every commit.
    visible: CachePadded<AtomicU64>,
}

impl CurrentView {
    pub fn new(view: View, visible: Seq) -> Self {
        let empty_ranges = Some(Arc::new(EmptyRanges::new(visible)));
        Self {
            view: ArcSwap::from_pointee(View { empty_ranges, ..view }),
            updating: Mutex::new(()),
            visible: CachePadded::new(AtomicU64::new(visible.0)),
        }
    }

    /// Pins the view for a short read.
    #[inline]
    pub fn pin(&self) -> Guard<Arc<View>> {
        self.view.load()
    }

    /// Where a read finds the view.
    #[inline]
    pub(super) fn cell(&self) -> &ArcSwap<View> {
        &self.view
    }

    /// Pins the view for any length of time.
    pub fn hold(&self) -> Arc<View> {
        self.view.load_full()
    }

    pub fn version(&self) -> Arc<Version> {
        self.pin().version.clone()
    }

    #[inline]
    pub fn visible(&self) -> Seq {
        Seq(self.visible.load(Ordering::Acquire))
    }

    /// Makes every write up to `last` visible.
    #[inline]
    pub fn publish(&self, last: Seq) {
        self.visible.fetch_max(last.0, Ordering::AcqRel);
    }

    /// As [`Self::publish`], but cheaper. The caller must hold the lock that orders commits.
    #[inline]
    pub fn publish_under_lock(&self, last: Seq) {
        self.visible.store(last.0, Ordering::Release);
    }

    /// Moves a follower on to `next`, whose last write is `last`. Returns the view that it had.
    ///
    /// The writer's tables keep nothing for our readers, so they must not be read at an earlier
    /// number. The old view is a whole number of commits at any, so the number goes first.
    pub(super) fn advance_to(&self, next: View, last: Seq) -> Arc<View> {
        let current = self.hold();
        // Only memtables tell the empty ranges of later writes.
        let has_only_grown =
            Arc::ptr_eq(&current.version, &next.version) && !current.memtables.is_empty();
        let empty_ranges = match has_only_grown {
            true => current.empty_ranges.clone(),
            false => Some(Arc::new(EmptyRanges::new(last))),
        };
        self.publish(last);
        let is_same = Arc::ptr_eq(&current.version, &next.version)
            && current.memtables.len() == next.memtables.len();
        if !is_same {
            self.view.store(Arc::new(View { empty_ranges, ..next }));
        }
        current
    }

    pub fn update(&self, change: impl FnOnce(&mut View)) {
        let _updating = self.updating.lock();
        let current = self.view.load_full();
        let mut next = View::clone(&current);
        change(&mut next);
        current.report_unlisted_writes(&next, self.visible());
        self.view.store(Arc::new(next));
    }
}
