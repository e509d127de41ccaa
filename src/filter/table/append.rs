//! Builds a table from ascending fingerprints. Nothing is ever shifted.

use super::TableBuf;
use super::blocks::{self, BLOCK_BYTES, BLOCK_SLOTS, OCCUPIEDS_AT, RUNENDS_AT};
use super::geometry::Split;
use crate::filter::cpu::with_cpu_features;
use crate::filter::packed;

/// A table being filled from left to right.
pub struct Appender {
    table: TableBuf,
    next_slot: usize,
    last_quotient: usize,
    remainders: packed::Writer,
}

impl Appender {
    /// The most items that one call appends.
    pub const BATCH: usize = 256;

    pub fn new(table: TableBuf) -> Self {
        Self { table, next_slot: 0, last_quotient: usize::MAX, remainders: Default::default() }
    }

    /// Appends ascending items, and returns the slot of each in `slots`. `hash` gives an item's
    /// fingerprint in the top bits of a word.
    #[inline(always)]
    pub fn append(&mut self, items: &[u64], hash: impl Fn(u64) -> u64, slots: &mut [usize]) {
        let Some(&last) = items.last() else { return };
        let geometry = self.table.geometry;
        let reach = self.next_slot.max(geometry.split_hash(hash(last)).quotient) + items.len();
        if reach > self.slots() {
            self.table.resize(reach);
        }
        let (blocks, remainders) = (&mut self.table.blocks[..], &mut self.table.remainders[..]);
        let (mut next_slot, mut last_quotient) = (self.next_slot, self.last_quotient);
        let mut writer = self.remainders;
        for (&item, placed) in items.iter().zip(&mut slots[..items.len()]) {
            let Split { quotient, remainder } = geometry.split_hash(hash(item));
            let slot = next_slot.max(quotient);
            writer.put(remainders, slot, geometry.remainder_bits(), remainder);
            set_bit(blocks, OCCUPIEDS_AT, quotient, true);
            // Only now is it known whether the entry before ended its run.
            let ends_run = quotient > last_quotient;
            set_bit(blocks, RUNENDS_AT, next_slot.saturating_sub(1), ends_run);
            (next_slot, last_quotient, *placed) = (slot + 1, quotient, slot);
        }
        (self.next_slot, self.last_quotient, self.remainders) = (next_slot, last_quotient, writer);
    }

    /// The slots that the table has at present.
    pub fn slots(&self) -> usize {
        self.table.as_table().slots()
    }

    pub fn finish(mut self) -> TableBuf {
        self.table.resize(self.next_slot);
        let last_block = self.slots() / BLOCK_SLOTS - 1;
        if let Some(last_slot) = self.next_slot.checked_sub(1) {
            set_bit(&mut self.table.blocks, RUNENDS_AT, last_slot, true);
        }
        with_cpu_features(
            #[inline(always)]
            |_| blocks::recount(&mut self.table.blocks, 0, last_block),
        );
        self.table
    }
}

#[inline(always)]
fn set_bit(blocks: &mut [u8], word_at: usize, slot: usize, bit: bool) {
    let at = slot / BLOCK_SLOTS * BLOCK_BYTES + word_at;
    packed::store(blocks, at, packed::load(blocks, at) | u64::from(bit) << (slot % BLOCK_SLOTS));
}
