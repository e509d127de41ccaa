//! Inserts and removes entries by shifting the rest of their cluster.

use std::ops::Range;

use super::blocks::{self, BLOCK_BYTES, BLOCK_SLOTS, OCCUPIEDS_AT, RUNENDS_AT};
use super::geometry::Split;
use super::{Table, TableBuf};
use crate::filter::cpu::Cpu;
use crate::filter::packed::{self, load, low_bits, store};

impl TableBuf {
    #[inline(always)]
    pub fn insert(&mut self, cpu: Cpu, Split { quotient, remainder }: Split) {
        let table = self.as_table();
        table.prefetch_remainders(quotient);
        let run = table.run(cpu, quotient);
        let slot = table.first_at_least(run.clone(), remainder + 1);
        let empty = table.next_empty(run.end);
        if empty >= table.slots() {
            self.resize(empty + 1);
        }
        self.remainder_fields().insert(slot..empty + 1, remainder);
        // A run's end bits are zeros and then a one, so it grows at the front.
        self.runend_fields().insert(run.start..empty + 1, u64::from(run.is_empty()));
        blocks::assign_bit(&mut self.blocks, OCCUPIEDS_AT, quotient, true);
        blocks::recount(&mut self.blocks, quotient / BLOCK_SLOTS, empty / BLOCK_SLOTS);
    }

    /// Removes one copy, if there is one.
    #[inline(always)]
    pub fn remove(&mut self, cpu: Cpu, split: Split) -> bool {
        let table = self.as_table();
        let Some(slot) = table.find(cpu, split).next_back() else { return false };
        let run = table.run(cpu, split.quotient);
        let end = table.cluster_end(run.end);
        self.remainder_fields().remove(slot..end);
        packed::clear(&mut self.remainders, end - 1, self.geometry.remainder_bits());
        self.runend_fields().remove(run.start..end);
        blocks::assign_bit(&mut self.blocks, RUNENDS_AT, end - 1, false);
        blocks::assign_bit(&mut self.blocks, OCCUPIEDS_AT, split.quotient, run.len() > 1);
        blocks::recount(&mut self.blocks, split.quotient / BLOCK_SLOTS, (end - 1) / BLOCK_SLOTS);
        if end > self.geometry.home_slots() {
            // No run is at home out here, so this was the last cluster.
            self.resize(end - 1);
        }
        true
    }

    #[inline(always)]
    fn remainder_fields(&mut self) -> Fields<'_, 8> {
        Fields { width: self.geometry.remainder_bits(), bytes: &mut self.remainders }
    }

    #[inline(always)]
    fn runend_fields(&mut self) -> Fields<'_, BLOCK_BYTES> {
        Fields { width: 1, bytes: &mut self.blocks[RUNENDS_AT..] }
    }
}

/// Byte `i` of entry `bits` is the number of ones among bits 0 to `i`.
static RUNNING_ONES: [u64; 256] = {
    let mut table = [0; 256];
    let mut bits = 1usize;
    while bits < 256 {
        table[bits] = table[bits & (bits - 1)] + (BYTE_ONES << (8 * bits.trailing_zeros()));
        bits += 1;
    }
    table
};
const BYTE_ONES: u64 = u64::MAX / 255;

impl Table<'_> {
    /// The first empty slot from `slot` on: no run is open there, and none is at home.
    #[inline(always)]
    fn next_empty(&self, slot: usize) -> usize {
        self.first_without_runs(slot, |homes_through| homes_through)
    }

    /// The first slot from `slot` on at which no run is open.
    #[inline(always)]
    fn cluster_end(&self, slot: usize) -> usize {
        self.first_without_runs(slot, |homes_through| homes_through << 8)
    }

    /// Counts runs at eight slots at once, a byte for each, until a count is zero.
    #[inline(always)]
    fn first_without_runs(&self, slot: usize, counted_homes: impl Fn(u64) -> u64) -> usize {
        let mut first = slot / 8 * 8;
        let mut wanted = BYTE_ONES << (slot % 8 * 8);
        let mut open = blocks::open_runs(self.blocks, first) as u64;
        loop {
            let at = first / BLOCK_SLOTS * BLOCK_BYTES + first / 8 % 8;
            let running = |word_at| RUNNING_ONES[usize::from(self.blocks[at + word_at])];
            let (homes, ends) = (running(OCCUPIEDS_AT), running(RUNENDS_AT));
            // Eight slots cannot close more than eight runs, so a larger count need not be exact.
            let runs = open.min(9) * BYTE_ONES + counted_homes(homes) - (ends << 8);
            let zeros = !(runs + 0x7F * BYTE_ONES) >> 7 & wanted;
            if zeros != 0 {
                return first + zeros.trailing_zeros() as usize / 8;
            }
            open = open + (homes >> 56) - (ends >> 56);
            (first, wanted) = (first + 8, BYTE_ONES);
        }
    }
}

/// Packed fields, in words that lie `STRIDE` bytes apart.
struct Fields<'a, const STRIDE: usize> {
    bytes: &'a mut [u8],
    width: u32,
}

/// The words that some fields touch, and the bits of the outer two that belong to other fields.
struct Span {
    first_word: usize,
    last_word: usize,
    bits_before: u32,
    after: u64,
}

impl<const STRIDE: usize> Fields<'_, STRIDE> {
    /// Puts `value` first in `fields`. The others move up, and the last is lost.
    #[inline(always)]
    fn insert(self, fields: Range<usize>, value: u64) {
        let Span { first_word, last_word, bits_before, after } = self.span(fields);
        let mut word = load(self.bytes, first_word * STRIDE);
        let before = low_bits(bits_before);
        let moved = u128::from(word & !before) << self.width | u128::from(value) << bits_before;
        let (mut shifted, mut carry) = (word & before | moved as u64, (moved >> 64) as u64);
        for index in first_word..last_word {
            store(self.bytes, index * STRIDE, shifted);
            word = load(self.bytes, (index + 1) * STRIDE);
            (shifted, carry) = (word << self.width | carry, word >> (64 - self.width));
        }
        store(self.bytes, last_word * STRIDE, shifted & !after | word & after);
    }

    /// Drops the first of `fields`. The others move down, and the last is left to be cleared.
    #[inline(always)]
    fn remove(self, fields: Range<usize>) {
        let Span { first_word, last_word, bits_before, after } = self.span(fields);
        let mut kept = low_bits(bits_before);
        for index in first_word..=last_word {
            kept |= if index == last_word { after } else { 0 };
            let (word, next) =
                (load(self.bytes, index * STRIDE), load(self.bytes, (index + 1) * STRIDE));
            let shifted = word >> self.width | next << (64 - self.width);
            store(self.bytes, index * STRIDE, shifted & !kept | word & kept);
            kept = 0;
        }
    }

    #[inline(always)]
    fn span(&self, fields: Range<usize>) -> Span {
        let first_bit = fields.start * self.width as usize;
        let last_bit = fields.end * self.width as usize - 1;
        Span {
            first_word: first_bit / 64,
            last_word: last_bit / 64,
            bits_before: (first_bit % 64) as u32,
            after: !1 << (last_bit % 64),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filter::cpu::with_cpu_features;
    use crate::filter::table::Geometry;

    #[test]
    fn the_portable_path_edits_as_the_detected_one_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let geometry = Geometry::new(1000, 12);
        let (mut portable, mut detected) = (TableBuf::new(geometry), TableBuf::new(geometry));
        for _ in 0..950 {
            let [added, removed] = [(); 2].map(|()| geometry.split(rng.u64(2000..4096)));
            portable.insert(Cpu::PORTABLE, added);
            let was_held = portable.remove(Cpu::PORTABLE, removed);
            with_cpu_features(|cpu| {
                detected.insert(cpu, added);
                assert_eq!(detected.remove(cpu, removed), was_held);
            });
            assert!(portable == detected);
        }
    }
}
