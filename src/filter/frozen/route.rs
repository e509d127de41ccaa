//! Where a compaction sent each key of one input table.

use super::fingerprint::Ordinal;
use super::relocate::Relocate;
use crate::prefetch::prefetch;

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
}

/// Gives each entry its position plus one. A locator past the table's end leads past every output.
impl Relocate for &Route {
    #[inline(always)]
    fn relocate(&self, ordinal: Ordinal) -> u32 {
        self.destinations.get(ordinal as usize).copied().unwrap_or(u32::MAX)
    }

    #[inline(always)]
    fn prefetch(&self, ordinal: Ordinal) {
        prefetch(self.destinations.as_ptr().wrapping_add(ordinal as usize));
    }

    #[inline(always)]
    fn keeps(relocated: u32) -> bool {
        relocated != Destination::DROPPED.0
    }
}
