//! The moments that snapshots and transactions hold, which compaction must preserve.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::View;
use crate::entry::{Moment, Seq, Timestamp};
use crate::sync::Mutex;

/// The held moments, each with the number of its holders.
#[derive(Clone, Default)]
pub struct Snapshots(Arc<Mutex<BTreeMap<Moment, usize>>>);

impl Snapshots {
    /// Holds the present. It is read under the lock, so a [`Horizon`] either includes this
    /// snapshot or was taken before its moment.
    pub fn hold(&self, present: impl FnOnce() -> Moment) -> SnapshotGuard {
        let mut held = self.0.lock();
        let moment = present();
        *held.entry(moment).or_default() += 1;
        SnapshotGuard { snapshots: self.clone(), moment, view: None }
    }

    /// What a job must preserve. Take it after choosing the job's inputs.
    pub fn horizon(&self, now: impl FnOnce() -> Timestamp) -> Horizon {
        let held = self.0.lock();
        let mut readers: Vec<Moment> = held.keys().copied().collect();
        readers.push(Moment { seq: Seq::LATEST, now: now() });
        // Of the moments with one number, the earliest sees the most rows.
        readers.dedup_by_key(|moment| moment.seq);
        // After the clock was set back, a later reader can see rows that an earlier one cannot.
        let mut earliest = Timestamp::NEVER;
        for reader in readers.iter_mut().rev() {
            earliest = earliest.min(reader.now);
            reader.now = earliest;
        }
        Horizon { readers }
    }

    pub fn count(&self) -> usize {
        self.0.lock().values().sum()
    }
}

/// Keeps one moment readable until it is dropped.
pub struct SnapshotGuard {
    snapshots: Snapshots,
    moment: Moment,
    /// Only in a follower. It never changes, but this way a read pins it as it pins the newest.
    view: Option<Box<ArcSwap<View>>>,
}

impl SnapshotGuard {
    /// Makes its reads use `view`, which was pinned before the moment was read.
    pub(super) fn keeping(mut self, view: Option<Arc<View>>) -> Self {
        self.view = view.map(|view| Box::new(ArcSwap::new(view)));
        self
    }

    #[inline]
    pub(super) fn view(&self) -> Option<&ArcSwap<View>> {
        self.view.as_deref()
    }

    pub fn moment(&self) -> Moment {
        self.moment
    }
}

impl Drop for SnapshotGuard {
    fn drop(&mut self) {
        if let Entry::Occupied(mut holders) = self.snapshots.0.lock().entry(self.moment) {
            *holders.get_mut() -= 1;
            if *holders.get() == 0 {
                holders.remove();
            }
        }
    }
}

/// Every reader that a job's outputs may have: the snapshots, and then all who come later.
#[derive(Clone, Debug)]
pub struct Horizon {
    /// Ascending in number, and the last is at [`Seq::LATEST`]. Each time is the earliest by which
    /// that reader or any after it judges expiry.
    readers: Vec<Moment>,
}

impl Horizon {
    /// No snapshots, and nothing counts as expired.
    pub fn timeless() -> Self {
        Self { readers: vec![Moment { seq: Seq::LATEST, now: Timestamp::EPOCH }] }
    }

    /// The earliest reader that can see a write.
    #[inline]
    pub fn first_reader_of(&self, seq: Seq) -> Moment {
        self.readers[self.readers.partition_point(|reader| reader.seq < seq)]
    }

    #[inline]
    pub fn oldest(&self) -> Moment {
        self.readers[0]
    }

    /// Rows that had expired by this time are hidden from all readers that are still to come.
    pub fn expired_through(&self) -> Timestamp {
        self.first_reader_of(Seq::LATEST).now
    }

    /// The number to store for a write: zero, if no reader can tell the difference.
    #[inline]
    pub fn stored_seq(&self, seq: Seq) -> Seq {
        if seq <= self.oldest().seq { Seq::ZERO } else { seq }
    }

    /// Whether both have snapshots at the same places in history.
    pub fn has_same_snapshots(&self, other: &Self) -> bool {
        self.readers
            .iter()
            .map(|reader| reader.seq)
            .eq(other.readers.iter().map(|reader| reader.seq))
    }
}
