//! Keys that have been sorted and are not yet in the skiplist, and reading them in one order with it.
//!
//! Sorting a few thousand keys into an array costs a fraction of inserting them, and a flush needs no
//! more. Runs are merged a batch at a time: the next few keys of each are gathered and sorted, which
//! is quicker than a heap, and lets the batch's memory be requested ahead.

use std::ops::Range;
use std::sync::Arc;

use super::order::{self, Order, OrderedKey, Place};
use crate::entry::Direction;
use crate::pause;

/// A batch takes at most this many keys of each run: few after a seek, and more as a scan goes on.
const FIRST_DEPTH: usize = 4;
const LAST_DEPTH: usize = 64;

/// Part of a sorted array of keys.
#[derive(Clone, Default)]
pub struct Run {
    keys: Arc<[OrderedKey]>,
    left: Range<usize>,
}

impl Run {
    pub fn new(sorted: &[OrderedKey]) -> Self {
        Self { keys: sorted.into(), left: 0..sorted.len() }
    }

    pub fn keys(&self) -> &[OrderedKey] {
        &self.keys[self.left.clone()]
    }

    /// The keys that a walk in `direction` meets first.
    fn first(&self, count: usize, direction: Direction) -> &[OrderedKey] {
        let (keys, count) = (self.keys(), count.min(self.left.len()));
        match direction {
            Direction::Forward => &keys[..count],
            Direction::Backward => &keys[keys.len() - count..],
        }
    }

    fn pass(&mut self, count: usize, direction: Direction) {
        match direction {
            Direction::Forward => self.left.start += count,
            Direction::Backward => self.left.end -= count,
        }
    }
}

/// Replaces `batch` with the keys that come first in all of `runs`, in ascending order, and takes
/// them off the runs. It takes at most `depth` of any one, and none only if all are empty.
pub fn take_batch(
    runs: &mut [Run],
    direction: Direction,
    depth: usize,
    batch: &mut Vec<OrderedKey>,
) {
    let deep = runs.iter().map(|run| run.first(depth, direction)).filter(|it| it.len() == depth);
    let limit = match direction {
        Direction::Forward => deep.map(|keys| keys[depth - 1]).min(),
        Direction::Backward => deep.map(|keys| keys[0]).max(),
    };
    batch.clear();
    let mut sources = 0;
    for run in runs {
        let keys = run.first(depth, direction);
        let keys = limit.map_or(keys, |limit| match direction {
            Direction::Forward => &keys[..keys.partition_point(|key| *key <= limit)],
            Direction::Backward => &keys[keys.partition_point(|key| *key < limit)..],
        });
        batch.extend_from_slice(keys);
        sources += usize::from(!keys.is_empty());
        run.pass(keys.len(), direction);
    }
    if sources > 1 {
        order::sort(batch);
    }
}

/// Walks the skiplist and some runs together.
pub struct MergedKeys<'a> {
    direction: Direction,
    /// The first holds keys that have been read from the skiplist.
    runs: Vec<Run>,
    /// The skiplist's next key after those.
    place: Option<Place<'a>>,
    depth: usize,
    /// The next key is the last.
    batch: Vec<OrderedKey>,
}

impl<'a> MergedKeys<'a> {
    /// Starts where [`Order::seek`] does.
    pub fn seek(list: &'a Order, runs: &[Run], boundary: &[u8], direction: Direction) -> Self {
        // SAFETY: the result lives only for this call.
        let bound = unsafe { OrderedKey::new(boundary, Default::default()) };
        let from_boundary = |run: &Run| {
            let at = run.left.start + run.keys().partition_point(|key| *key < bound);
            let left = match direction {
                Direction::Forward => at..run.left.end,
                Direction::Backward => run.left.start..at,
            };
            Run { keys: run.keys.clone(), left }
        };
        Self {
            direction,
            runs: [Run::default()].into_iter().chain(runs.iter().map(from_boundary)).collect(),
            place: list.seek(boundary, direction),
            depth: FIRST_DEPTH,
            batch: Vec::new(),
        }
    }

    /// `prefetch` is shown each key `distance` steps before it is returned, or as early as can be.
    #[inline]
    pub fn next(&mut self, distance: usize, prefetch: impl Fn(&OrderedKey)) -> Option<OrderedKey> {
        if self.batch.is_empty() {
            self.refill();
            self.batch.iter().rev().take(distance).for_each(&prefetch);
        }
        self.batch.iter().nth_back(distance).inspect(|key| prefetch(key));
        self.batch.pop()
    }

    #[inline(never)]
    fn refill(&mut self) {
        pause::point();
        self.read_list();
        take_batch(&mut self.runs, self.direction, self.depth, &mut self.batch);
        // A key is in a run and in the list if it has been moved since the seek.
        self.batch.dedup_by_key(|key| key.slot);
        if self.direction == Direction::Forward {
            self.batch.reverse();
        }
        self.depth = LAST_DEPTH.min(2 * self.depth);
    }

    /// Reads so far ahead in the skiplist that the next batch ends before any key that is unread.
    fn read_list(&mut self) {
        if self.place.is_none() || self.runs[0].left.len() >= self.depth {
            return;
        }
        let mut keys = self.runs[0].keys().to_vec();
        while keys.len() < self.depth
            && let Some(place) = self.place.take()
        {
            keys.push(*place.key());
            self.place = place.step(self.direction);
        }
        keys.sort();
        self.runs[0] = Run::new(&keys);
    }
}
