//! Writes a filter's bytes.

use super::fingerprint::{Fingerprint, Located};
use super::shape::{MAX_KEYS, Shape};
use crate::filter::cpu::with_cpu_features;
use crate::filter::packed;
use crate::filter::sort::Sorter;
use crate::filter::table::{Appender, BLOCK_SLOTS, TableBuf};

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
pub(super) struct Builder {
    gate: Appender,
    locators: Vec<u8>,
    locator_bits: u32,
    locator_writer: packed::Writer,
}

impl Builder {
    pub fn new(keys: u32) -> Self {
        let Shape { geometry, stored_slots, locator_bits, .. } = Shape::without_spill(keys);
        let spare_slots = Appender::BATCH.min(keys as usize).next_multiple_of(BLOCK_SLOTS);
        Self {
            gate: Appender::new(TableBuf::new(geometry, spare_slots)),
            locators: vec![0; packed::size_bytes(stored_slots + spare_slots, locator_bits)],
            locator_bits,
            locator_writer: packed::Writer::default(),
        }
    }

    /// Appends ascending entries, as [`Located::to_item`] gives them.
    pub fn append(&mut self, items: &[u64]) {
        with_cpu_features(
            #[inline(always)]
            |_| {
                let mut slots = [0; Appender::BATCH];
                for batch in items.chunks(Appender::BATCH) {
                    let hash = |item| Fingerprint::from_hash(item).to_hash();
                    self.gate.append(batch, hash, &mut slots);
                    self.append_locators(batch, &slots);
                }
            },
        );
    }

    #[inline(always)]
    fn append_locators(&mut self, items: &[u64], slots: &[usize]) {
        let width = self.locator_bits;
        if self.locators.len() < packed::size_bytes(self.gate.slots(), width) {
            packed::resize(&mut self.locators, self.gate.slots(), width);
        }
        let (mut writer, locators) = (self.locator_writer, &mut self.locators[..]);
        for (&item, &slot) in items.iter().zip(slots) {
            writer.put(locators, slot, width, Located::from_item(item).ordinal.into());
        }
        self.locator_writer = writer;
    }

    pub fn finish(mut self) -> FilterBytes {
        let gate = self.gate.finish();
        packed::resize(&mut self.locators, gate.as_table().slots(), self.locator_bits);
        FilterBytes { gate: gate.into_bytes(), locators: self.locators }
    }
}
