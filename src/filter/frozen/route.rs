//! Where a compaction sent each key of one input table.

use std::ops::Range;

use super::fingerprint::Ordinal;
use super::shape::{LOCATOR_BITS, PARTITION_KEYS};

/// A row of one of a job's output partitions, which are numbered across all of its tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Destination(pub(super) u32);

impl Destination {
    /// Nowhere: the key did not survive, or is routed from another input. It is zero, so that a new
    /// route is memory that nobody has had to write.
    pub const DROPPED: Self = Self(0);

    /// Both count from zero.
    #[inline]
    pub fn new(partition: usize, row: usize) -> Self {
        debug_assert!(row < PARTITION_KEYS);
        Self(u32::try_from((partition + 1) << LOCATOR_BITS | row).unwrap_or(u32::MAX))
    }

    /// Past every partition if the key was dropped.
    #[inline]
    pub fn partition(self) -> usize {
        ((self.0 >> LOCATOR_BITS) as usize).wrapping_sub(1)
    }
}

/// One step of a sparse route, which may send an entry to several places.
#[derive(Clone, Copy, Debug)]
pub struct Hop {
    /// The key that the input's entry points at.
    pub from: Ordinal,
    /// In place of a row, it counts the entries of the output.
    pub to: Destination,
}

/// The destination of each key of one input table.
#[derive(Clone, Debug)]
pub struct Route(Vec<u32>);

impl Route {
    /// A route on which every key is dropped.
    pub fn new(input_keys: u32) -> Self {
        Self(vec![Destination::DROPPED.0; input_keys as usize])
    }

    /// Sends the input's key `old` to a place in the output.
    ///
    /// # Panics
    ///
    /// If the input has no such key.
    #[inline]
    pub fn set(&mut self, old: Ordinal, to: Destination) {
        self.0[old as usize] = to.0;
    }

    /// Where the first and the last surviving key among `ordinals` went, if any survived.
    pub fn ends(&self, ordinals: Range<Ordinal>) -> Option<[Destination; 2]> {
        let kept = self.part(ordinals).iter().map(|&to| Destination(to));
        let kept = kept.filter(|&to| to != Destination::DROPPED);
        Some([kept.clone().next()?, kept.clone().next_back()?])
    }

    pub(super) fn part(&self, ordinals: Range<Ordinal>) -> &[u32] {
        self.0.get(ordinals.start as usize..ordinals.end as usize).unwrap_or_default()
    }
}
