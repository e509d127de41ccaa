//! Where a compaction sent each key of one input table.

use super::fingerprint::Ordinal;

/// A key's position among all the output keys of a job, in key order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination(u32);

impl Destination {
    /// Nowhere: the key did not survive, or is routed from another input.
    pub const DROPPED: Self = Self(0);

    /// The job's key number `position`, counting from zero across all its outputs.
    #[inline(always)]
    pub const fn new(position: u32) -> Self {
        // Zero means dropped, so that a new route is memory that nobody has had to write.
        Self(position.wrapping_add(1))
    }
}

/// The destination of each key of one input table.
#[derive(Clone, Debug)]
pub struct Route {
    destinations: Vec<u32>,
}

impl Route {
    /// A route on which every key is dropped.
    pub fn new(input_keys: u32) -> Self {
        Self { destinations: vec![Destination::DROPPED.0; input_keys as usize] }
    }

    /// Sends the input's key `old` to a place in the output.
    ///
    /// # Panics
    ///
    /// If the input has no such key.
    #[inline]
    pub fn set(&mut self, old: Ordinal, to: Destination) {
        self.destinations[old as usize] = to.0;
    }

    pub(super) fn keys(&self) -> usize {
        self.destinations.len()
    }

    /// Replaces each item's ordinal by its position in the output, and removes the dropped.
    /// Returns false if the route has no such ordinal.
    #[inline(always)]
    pub(super) fn follow(&self, items: &mut Vec<u64>) -> bool {
        // Nothing in this loop waits for a lookup, so that their cache misses overlap.
        for item in items.iter_mut() {
            let Some(&to) = self.destinations.get(*item as Ordinal as usize) else { return false };
            *item = *item >> Ordinal::BITS << Ordinal::BITS | u64::from(to);
        }
        let mut kept = 0;
        for index in 0..items.len() {
            let item = items[index];
            items[kept] = item.wrapping_sub(1);
            kept += usize::from(item as u32 != Destination::DROPPED.0);
        }
        items.truncate(kept);
        true
    }
}
