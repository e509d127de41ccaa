//! Writes a filter's bytes.

use super::fingerprint::{Fingerprint, Located};
use super::shape::{MAX_KEYS, Shape};
use crate::filter::packed::{self, Block};
use crate::filter::sort::Sorter;
use crate::filter::table::{Appender, BLOCK_SLOTS, Sink, TableBuf};

/// A finished filter, in its portable form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilterBytes {
    /// The remainders and their metadata.
    pub gate: Vec<u8>,
    /// The ordinal in each slot.
    pub locators: Vec<u8>,
}

/// Builds the filter of a table whose key with ordinal `i` has `fingerprints[i]`.
///
/// # Panics
///
/// If there are more than [`MAX_KEYS`].
pub fn build(fingerprints: &[Fingerprint]) -> FilterBytes {
    assert!(fingerprints.len() <= MAX_KEYS as usize, "too many keys for one filter");
    let entries = fingerprints.iter().zip(0..);
    let mut items: Vec<u64> =
        entries.map(|(&fingerprint, ordinal)| Located { fingerprint, ordinal }.to_item()).collect();
    Sorter::default().sort(&mut items, u64::BITS);
    let mut builder = Builder::new(items.len() as u32);
    builder.append(&items);
    builder.finish()
}

/// A filter being filled in ascending order.
pub(super) struct Builder(Appender<Locators>);

impl Builder {
    pub fn new(keys: u32) -> Self {
        let Shape { geometry, stored_slots, locator_bits: width, .. } = Shape::without_spill(keys);
        let bytes = vec![0; packed::size_bytes(stored_slots, width)];
        Self(Appender::new(TableBuf::new(geometry), Locators { bytes, width, block: [0; _] }))
    }

    /// Appends ascending entries, as [`Located::to_item`] gives them.
    pub fn append(&mut self, items: &[u64]) {
        self.0.append(items);
    }

    pub fn finish(self) -> FilterBytes {
        let (gate, locators) = self.0.finish();
        FilterBytes { gate: gate.into_bytes(), locators: locators.bytes }
    }
}

struct Locators {
    bytes: Vec<u8>,
    width: u32,
    /// The current block's items. Packing keeps their low bits, which are the ordinals.
    block: Block,
}

impl Sink for Locators {
    #[inline(always)]
    fn hash(&self, item: u64) -> u64 {
        Fingerprint::from_hash(item).to_hash()
    }

    #[inline(always)]
    fn place(&mut self, index: usize, item: u64) {
        self.block[index] = item;
    }

    fn end_block(&mut self, block: usize) {
        let slots = (block + 1) * BLOCK_SLOTS;
        if self.bytes.len() < packed::size_bytes(slots, self.width) {
            packed::resize(&mut self.bytes, slots, self.width);
        }
        packed::pack(&mut self.bytes, block, self.width, &self.block);
        self.block.fill(0);
    }
}
