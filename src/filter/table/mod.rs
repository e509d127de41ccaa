//! The rank-select table of slots under the standalone filter, and under those of format 1.
//!
//! - A fingerprint's quotient names its home slot. Its remainder lies there or further right.
//! - The remainders of one quotient form a sorted run. Runs lie in the order of their quotients,
//!   each as far left as it can.
//! - The last cluster does not wrap round: the table has as many extra blocks as it needs.
//! - The nth set bit of `occupieds` and the nth set bit of `runends` belong to the same run.
//!
//! Reading never panics or loops for ever, whatever the bytes hold.

mod append;
mod blocks;
mod edit;
mod geometry;
mod probe;
mod stream;

pub use append::Appender;
pub use blocks::{BLOCK_BYTES, BLOCK_SLOTS};
pub use geometry::{Geometry, Split};
pub use stream::Pieces;

use super::packed;

/// A table, borrowed.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    pub geometry: &'a Geometry,
    /// The metadata of each 64 slots, then one block of zeros.
    pub blocks: &'a [u8],
    /// One packed remainder for each slot; zero in an empty one.
    pub remainders: &'a [u8],
}

impl<'a> Table<'a> {
    /// The size of a table of `slots` slots, remainders and metadata together.
    pub fn size_bytes(geometry: &Geometry, slots: usize) -> usize {
        packed::size_bytes(slots, geometry.remainder_bits()) + blocks::size_bytes(slots)
    }

    /// The slots of a table of `size_bytes` bytes, if there can be such a table.
    pub fn slots_in(geometry: &Geometry, size_bytes: usize) -> Option<usize> {
        let fixed = Self::size_bytes(geometry, 0);
        let per_block = Self::size_bytes(geometry, BLOCK_SLOTS) - fixed;
        let slots = (size_bytes.checked_sub(fixed)? / per_block).checked_mul(BLOCK_SLOTS)?;
        (slots >= geometry.home_slots() && Self::size_bytes(geometry, slots) == size_bytes)
            .then_some(slots)
    }

    /// Reads the remainders of `slots` slots followed by their metadata.
    #[inline(always)]
    pub fn from_bytes(geometry: &'a Geometry, slots: usize, bytes: &'a [u8]) -> Self {
        let split = packed::size_bytes(slots, geometry.remainder_bits());
        let (remainders, blocks) = bytes.split_at(split.min(bytes.len()));
        Self { geometry, blocks, remainders }
    }

    /// The home slots and those after them.
    pub fn slots(&self) -> usize {
        blocks::slots_in(self.blocks)
    }

    #[inline(always)]
    pub fn remainder(&self, slot: usize) -> u64 {
        packed::get(self.remainders, slot, self.geometry.remainder_bits())
    }
}

/// A table that owns its geometry, and by default its bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct TableBuf<B = Vec<u8>> {
    geometry: Geometry,
    blocks: B,
    remainders: B,
}

impl<B: AsRef<[u8]>> TableBuf<B> {
    #[inline(always)]
    pub fn as_table(&self) -> Table<'_> {
        let (blocks, remainders) = (self.blocks.as_ref(), self.remainders.as_ref());
        Table { geometry: &self.geometry, blocks, remainders }
    }
}

impl<'a> TableBuf<&'a [u8]> {
    /// Reads a table in place, if its size goes with the geometry.
    pub fn borrow(geometry: Geometry, bytes: &'a [u8]) -> Option<Self> {
        let slots = Table::slots_in(&geometry, bytes.len())?;
        let remainder_bytes = Table::from_bytes(&geometry, slots, bytes).remainders.len();
        let (remainders, blocks) = bytes.split_at(remainder_bytes);
        Some(Self { geometry, blocks, remainders })
    }
}

impl TableBuf {
    pub fn new(geometry: Geometry) -> Self {
        let slots = geometry.home_slots().next_multiple_of(BLOCK_SLOTS);
        let blocks = vec![0; blocks::size_bytes(slots)];
        let remainders = vec![0; packed::size_bytes(slots, geometry.remainder_bits())];
        Self { geometry, blocks, remainders }
    }

    /// Keeps the fewest blocks that hold the home slots and the first `slots` slots.
    fn resize(&mut self, slots: usize) {
        let slots = slots.max(self.geometry.home_slots()).next_multiple_of(BLOCK_SLOTS);
        blocks::resize(&mut self.blocks, slots);
        packed::resize(&mut self.remainders, slots, self.geometry.remainder_bits());
    }
}
