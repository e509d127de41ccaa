//! Links a key's versions, so that an old reader finds its own in logarithmic time.
//!
//! Each version points to the one before it, and has a *skip* pointer further back. The first
//! version and every sixteenth after it are *express* nodes. Their skips form Myers's skew-binary
//! random-access list. Any other node skips to the last express node, which it learns from its
//! predecessor. So fifteen overwrites in sixteen read no node but the one that they replace.
//!
//! # Invariants
//! - Sequence numbers fall along both kinds of pointer.
//! - A skip leads to an express node. That of an express node of height `h` goes back `2^h - 1` of them.

use super::index::Probe;
use super::{Address, Arena, KeySlot, Node};
use crate::entry::work;

const EXPRESS_INTERVAL: u8 = 16;

#[derive(Clone, Copy)]
pub(super) enum Links {
    /// Only a key's first version needs its slot, to put the key in order.
    First {
        slot: KeySlot,
    },
    Later {
        older: Address,
        skip: Address,
    },
}

/// Below [`EXPRESS_INTERVAL`], how far a node is from the last express node. From there on, an
/// express node's height above that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Grade(u8);

impl Grade {
    const fn express(height: u8) -> Self {
        Self(EXPRESS_INTERVAL + height)
    }

    #[inline]
    fn is_express(self) -> bool {
        self.0 >= EXPRESS_INTERVAL
    }
}

impl Arena {
    /// How a new version joins those that `probe` found.
    #[inline]
    pub(super) fn link(&self, probe: &Probe) -> (Links, Grade) {
        let Some(older) = probe.newest else {
            return (Links::First { slot: probe.slot }, Grade::express(0));
        };
        let header = self.node(older).header();
        let (skip, grade) = match header.links {
            Links::Later { skip, .. } if header.grade.0 == EXPRESS_INTERVAL - 1 => {
                self.express_after(skip)
            }
            Links::Later { skip, .. } if !header.grade.is_express() => {
                (skip, Grade(header.grade.0 + 1))
            }
            _ => (older, Grade(1)),
        };
        (Links::Later { older, skip }, grade)
    }

    /// Two skips of one height in a row make one of the next height.
    fn express_after(&self, last_express: Address) -> (Address, Grade) {
        let near = self.node(last_express).header();
        if let Links::Later { skip, .. } = near.links
            && let far = self.node(skip).header()
            && let Links::Later { skip, .. } = far.links
            && near.grade == far.grade
        {
            return (skip, Grade(near.grade.0 + 1));
        }
        (last_express, Grade::express(1))
    }
}

impl Node<'_> {
    /// The key's slot in the hash index, if this is its first version.
    #[inline]
    pub fn slot_if_first(&self) -> Option<KeySlot> {
        match self.header().links {
            Links::First { slot } => Some(slot),
            Links::Later { .. } => None,
        }
    }

    /// The same key's previous version.
    #[inline]
    pub fn older(&self) -> Option<Self> {
        match self.header().links {
            Links::First { .. } => None,
            Links::Later { older, .. } => Some(self.arena.node(older)),
        }
    }

    /// This version or the first older one whose offset is at most `seq_offset`.
    pub fn newest_through(mut self, seq_offset: u32) -> Option<Self> {
        while self.seq_offset() > seq_offset {
            work::count_step();
            let Links::Later { older, skip } = self.header().links else { return None };
            let skipped_to = self.arena.node(skip);
            let is_too_new = skipped_to.seq_offset() > seq_offset;
            self = if is_too_new { skipped_to } else { self.arena.node(older) };
        }
        Some(self)
    }
}
