//! A filter's dimensions, which follow from its key count and its size.

use super::fingerprint::Fingerprint;
use crate::filter::packed;
use crate::filter::table::{BLOCK_SLOTS, Geometry, Table};

/// The most keys in one filter. It holds the false-positive rate under 0.05%.
pub const MAX_KEYS: u32 = 1 << 20;

/// Sizes that no filter has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FilterDamage {
    /// The key count is past [`MAX_KEYS`].
    #[error("the filter claims {0} keys, but the limit is {MAX_KEYS}")]
    TooManyKeys(u32),
    /// The gate's size in bytes does not go with the key count.
    #[error("the filter's gate cannot be {0} bytes long")]
    GateSize(usize),
    /// The locators' size in bytes does not go with the gate's.
    #[error("the filter's locators cannot be {0} bytes long")]
    LocatorSize(usize),
}

/// All that is needed to read a filter's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub(super) geometry: Geometry,
    /// The home slots, and the blocks that the last cluster spills into.
    pub(super) stored_slots: usize,
    pub(super) locator_bits: u32,
    keys: u32,
}

impl Shape {
    /// Checks that a filter of `keys` keys can have these sizes.
    pub fn new(keys: u32, gate_bytes: usize, locator_bytes: usize) -> Result<Self, FilterDamage> {
        if keys > MAX_KEYS {
            return Err(FilterDamage::TooManyKeys(keys));
        }
        let shape = Self::without_spill(keys);
        let stored_slots = Table::slots_in(&shape.geometry, gate_bytes)
            .filter(|&slots| slots < shape.slots() + keys as usize + BLOCK_SLOTS)
            .ok_or(FilterDamage::GateSize(gate_bytes))?;
        if locator_bytes != packed::size_bytes(stored_slots, shape.locator_bits) {
            return Err(FilterDamage::LocatorSize(locator_bytes));
        }
        Ok(Self { stored_slots, ..shape })
    }

    pub(super) fn without_spill(keys: u32) -> Self {
        let slots = (keys as usize * 10).div_ceil(9).max(1).next_multiple_of(BLOCK_SLOTS);
        Self {
            geometry: Geometry::new(slots, Fingerprint::BITS),
            stored_slots: slots,
            locator_bits: keys.max(2).next_power_of_two().ilog2(),
            keys,
        }
    }

    /// The number of entries.
    pub fn keys(&self) -> u32 {
        self.keys
    }

    /// The number of home slots. The keys fill up to 90% of them.
    pub fn slots(&self) -> usize {
        self.geometry.home_slots()
    }

    /// The chance that an absent key passes: 1 - e^(-keys / 2^31).
    pub fn false_positive_rate(&self) -> f64 {
        self.geometry.false_positive_rate(self.keys as usize)
    }
}
