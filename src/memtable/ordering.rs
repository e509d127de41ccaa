//! Puts a memtable's keys in order, in steps so small that no scan waits long.
//!
//! A write leaves its key unordered. A few such keys go straight into the skiplist when a scan needs
//! them. Many are sorted into runs: by a background thread as the memtable fills, or else by whoever
//! needs them. Each seek then moves some of the runs' keys into the skiplist, until none is left.
//!
//! Invariant: each key written up to `through` is in the skiplist or in a run. It joins the skiplist
//! before it leaves its run, so a reader looks at the runs first.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use arc_swap::ArcSwap;

use super::Memtable;
use super::order::{self, Order, OrderedKey};
use super::runs::{self, MergedKeys, Run};
use crate::entry::{Direction, Seq};
use crate::pause;
use crate::sync::Mutex;

/// A scan inserts at most about this many keys at a time.
const STEP_KEYS: usize = 512;
/// A run holds up to this share of the keys that the memtable has room for.
const RUN_SHARE: usize = 64;

pub(super) struct Ordering {
    pub list: Order,
    has_runs: AtomicBool,
    runs: ArcSwap<Vec<Run>>,
    run_keys: usize,
    through: AtomicU64,
    changing: Mutex<()>,
}

impl Ordering {
    pub fn new(base: Seq, max_keys: usize) -> Self {
        Self {
            list: Order::new(),
            has_runs: false.into(),
            runs: ArcSwap::default(),
            run_keys: (max_keys / RUN_SHARE).max(STEP_KEYS),
            through: base.0.into(),
            changing: Mutex::new(()),
        }
    }

    /// Whether the skiplist alone lacks some keys.
    #[inline]
    pub fn has_runs(&self) -> bool {
        self.has_runs.load(Acquire)
    }

    pub fn seek_merged(&self, boundary: &[u8], direction: Direction) -> MergedKeys<'_> {
        MergedKeys::seek(&self.list, &self.runs.load_full(), boundary, direction)
    }

    /// Moves some keys from the runs into the skiplist, unless another thread is at work here.
    ///
    /// They go from the greatest to the least over all steps, as [`Order::extend`] does within one.
    #[cold]
    pub fn insert_some(&self) {
        let Some(_changing) = self.changing.try_lock() else { return };
        let (mut runs, mut batch, mut inserted) = (Vec::clone(&self.runs.load()), Vec::new(), 0);
        while inserted < STEP_KEYS / 2 && !runs.is_empty() {
            let depth = STEP_KEYS.div_ceil(runs.len());
            runs::take_batch(&mut runs, Direction::Backward, depth, &mut batch);
            self.list.extend(&batch);
            inserted += batch.len();
            runs.retain(|run| !run.keys().is_empty());
        }
        self.set_runs(runs);
    }

    fn through(&self) -> Seq {
        Seq(self.through.load(Acquire))
    }

    /// The present runs and those of `keys`. Short runs are joined, so that there are never many.
    fn runs_with(&self, keys: &mut [OrderedKey], pause: fn()) -> Vec<Run> {
        let mut runs = Vec::clone(&self.runs.load());
        for keys in keys.chunks_mut(self.run_keys) {
            pause();
            order::sort(keys);
            let run = match runs.pop_if(|last| last.keys().len() + keys.len() <= self.run_keys) {
                Some(last) => {
                    let mut joined = [last.keys(), keys].concat();
                    // This sort finds the two halves in order, and only merges them.
                    joined.sort();
                    Run::new(&joined)
                }
                None => Run::new(keys),
            };
            runs.push(run);
        }
        runs
    }

    fn set_runs(&self, runs: Vec<Run>) {
        let has_runs = !runs.is_empty();
        self.runs.store(Arc::new(runs));
        self.has_runs.store(has_runs, Release);
    }
}

impl Memtable {
    /// Sorts the keys that nobody has yet, so that the next scan or the flush need not. It holds no
    /// lock meanwhile, so a scan never waits for a background thread.
    pub fn sort_new_keys(&self) {
        let ordering = &self.ordering;
        let (done, target) = (ordering.through(), self.last_seq());
        if done == target {
            return;
        }
        let mut keys = self.keys_new_since(done, target, pause::point);
        let runs = ordering.runs_with(&mut keys, pause::point);
        let _changing = ordering.changing.lock();
        // Keys that were moved into the skiplist meanwhile come back to a run, which does no harm.
        if ordering.through() == done {
            ordering.set_runs(runs);
            ordering.through.store(target.0, Release);
        }
    }

    /// Puts in order the keys that a reader at `at` may see.
    #[inline]
    pub(super) fn order_through(&self, at: Seq) {
        if self.ordering.through() < at.min(self.last_seq()) {
            self.order_new_keys();
        }
    }

    fn order_new_keys(&self) {
        let ordering = &self.ordering;
        let _changing = ordering.changing.lock();
        let target = self.last_seq();
        let mut keys = self.keys_new_since(ordering.through(), target, || ());
        if keys.len() <= STEP_KEYS {
            order::sort(&mut keys);
            ordering.list.extend(&keys);
        } else {
            ordering.set_runs(ordering.runs_with(&mut keys, || ()));
        }
        ordering.through.store(target.0, Release);
    }

    /// The keys that were first written after `after`, and no later than `through`.
    fn keys_new_since(&self, after: Seq, through: Seq, pause: fn()) -> Vec<OrderedKey> {
        let writes = self.writes_after(after).filter(|entry| entry.stamp().seq <= through);
        let new_keys = writes.filter_map(|entry| {
            if entry.stamp().seq.0.is_multiple_of(4 * STEP_KEYS as u64) {
                pause();
            }
            let slot = entry.node.slot_if_first()?;
            // SAFETY: the key is in the arena, which lives as long as the list and the runs.
            Some(unsafe { OrderedKey::new(entry.key(), slot) })
        });
        let mut keys =
            Vec::with_capacity(self.ordering.run_keys.min((through.0 - after.0) as usize));
        keys.extend(new_keys);
        keys
    }
}
