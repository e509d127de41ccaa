//! Builds a table from ascending fingerprints, a block at a time. Nothing is ever shifted.

use std::hint::select_unpredictable;
use std::mem::take;

use super::TableBuf;
use super::blocks::{self, BLOCK_BYTES, BLOCK_SLOTS, OCCUPIEDS_AT, RUNENDS_AT};
use super::geometry::Split;
use crate::filter::cpu::with_cpu_features;
use crate::filter::packed::{self, Block};

/// A table being filled from left to right.
pub struct Appender {
    table: TableBuf,
    remainders: Block,
    tip: Tip,
}

/// The latest entry, and the metadata of the blocks where it lies and is at home.
#[derive(Clone, Copy, Default)]
struct Tip {
    quotient: usize,
    slot: usize,
    /// The slot's bit in its block's words, or zero before the first entry.
    slot_bit: u64,
    next_slot: usize,
    /// Only the next entry shows whether this one ends a run, so its bit is still clear.
    runends: u64,
    occupieds: u64,
}

impl Appender {
    pub fn new(table: TableBuf) -> Self {
        Self { table, remainders: [0; _], tip: Tip::default() }
    }

    /// Appends fingerprints that ascend, and follow all earlier ones.
    pub fn append(&mut self, fingerprints: &[u64]) {
        with_cpu_features(
            #[inline(always)]
            |_| {
                let (geometry, mut tip) = (self.table.geometry, self.tip);
                for &fingerprint in fingerprints {
                    let Split { quotient, remainder } = geometry.split(fingerprint);
                    let slot = tip.next_slot.max(quotient);
                    tip.runends |= select_unpredictable(quotient == tip.quotient, 0, tip.slot_bit);
                    if quotient ^ tip.quotient >= BLOCK_SLOTS {
                        self.store_word(OCCUPIEDS_AT, tip.quotient, take(&mut tip.occupieds));
                    }
                    if slot ^ tip.slot >= BLOCK_SLOTS {
                        self.end_block(tip.slot, take(&mut tip.runends));
                    }
                    self.remainders[slot % BLOCK_SLOTS] = remainder;
                    tip.occupieds |= 1 << (quotient % BLOCK_SLOTS);
                    tip.slot_bit = 1 << (slot % BLOCK_SLOTS);
                    (tip.quotient, tip.slot, tip.next_slot) = (quotient, slot, slot + 1);
                }
                self.tip = tip;
            },
        );
    }

    pub fn finish(mut self) -> TableBuf {
        let tip = self.tip;
        self.store_word(OCCUPIEDS_AT, tip.quotient, tip.occupieds);
        self.end_block(tip.slot, tip.runends | tip.slot_bit);
        let last_block = self.table.as_table().slots() / BLOCK_SLOTS - 1;
        with_cpu_features(
            #[inline(always)]
            |_| blocks::recount(&mut self.table.blocks, 0, last_block),
        );
        self.table
    }

    #[cold]
    #[inline(never)]
    fn end_block(&mut self, slot: usize, runends: u64) {
        if slot >= self.table.geometry.home_slots() {
            self.table.resize(slot + 1);
        }
        self.store_word(RUNENDS_AT, slot, runends);
        let (block, width) = (slot / BLOCK_SLOTS, self.table.geometry.remainder_bits());
        packed::pack(&mut self.table.remainders, block, width, &self.remainders);
        self.remainders.fill(0);
    }

    #[inline(always)]
    fn store_word(&mut self, word_at: usize, slot: usize, word: u64) {
        packed::store(&mut self.table.blocks, slot / BLOCK_SLOTS * BLOCK_BYTES + word_at, word);
    }
}
