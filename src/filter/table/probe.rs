//! Finds a fingerprint's slots by rank and select.
//!
//! The usual probe has no branch that depends on the data until it knows its answer. Long runs and
//! long clusters take a general path.

use std::ops::Range;

use super::Table;
use super::blocks::{self, BLOCK_BYTES, BLOCK_SLOTS, OPEN_RUNS_AT, PROBE_BYTES};
use super::geometry::Split;
use crate::filter::cpu::Cpu;
use crate::filter::packed::{self, WINDOW_BITS, low_bits};
use crate::prefetch::prefetch;

/// At 90% load, nine runs in ten lie within this many slots of home.
const USUAL_SHIFT_SLOTS: usize = 14;

/// The remainders of a short run that equal the one sought.
struct Matches {
    run_start: usize,
    lanes: u64,
}

impl Table<'_> {
    /// Starts loading what a probe of `quotient` will read.
    #[inline(always)]
    pub fn prefetch(&self, quotient: usize) {
        let block = self.blocks.as_ptr().wrapping_add(quotient / BLOCK_SLOTS * BLOCK_BYTES);
        prefetch(block);
        prefetch(block.wrapping_add(PROBE_BYTES - 1));
        self.prefetch_remainders(quotient);
    }

    /// Lets the remainders load alongside the metadata that says exactly where they are.
    #[inline(always)]
    pub fn prefetch_remainders(&self, quotient: usize) {
        Self::prefetch_fields(self.remainders, self.geometry.remainder_bits(), quotient);
    }

    /// Starts loading the part of a per-slot array where the run of `quotient` usually lies.
    #[inline(always)]
    pub fn prefetch_fields(fields: &[u8], width: u32, quotient: usize) {
        let field = |slot: usize| fields.as_ptr().wrapping_add(slot * width as usize / 8);
        prefetch(field(quotient));
        prefetch(field(quotient + USUAL_SHIFT_SLOTS).wrapping_add(7));
    }

    /// The slots that hold exactly this fingerprint.
    #[inline(always)]
    pub fn find(&self, cpu: Cpu, split: Split) -> Range<usize> {
        let Some(Matches { run_start, lanes }) = self.match_short_run(cpu, split) else {
            return Self::find_anywhere(self.geometry, self.blocks, self.remainders, split);
        };
        if lanes == 0 {
            return 0..0;
        }
        let first = run_start + self.geometry.lanes_before(lanes);
        first..first + lanes.count_ones() as usize
    }

    /// Whether any slot holds this fingerprint. It does not branch on the answer.
    #[inline(always)]
    pub fn contains(&self, cpu: Cpu, split: Split) -> bool {
        match self.match_short_run(cpu, split) {
            Some(matches) => matches.lanes != 0,
            None => {
                !Self::find_anywhere(self.geometry, self.blocks, self.remainders, split).is_empty()
            }
        }
    }

    /// Compares a whole run at once, if it is near its home and fits one word.
    #[inline(always)]
    fn match_short_run(&self, cpu: Cpu, split: Split) -> Option<Matches> {
        let width = self.geometry.remainder_bits();
        let run = self.nearby_run(cpu, split.quotient)?;
        let bits = (run.end - run.start) as u32 * width;
        if bits > WINDOW_BITS {
            return None;
        }
        let first_bit = run.start * width as usize;
        let word = self.remainders.get(first_bit / 8..first_bit / 8 + 8)?;
        let window = packed::load(word, 0) >> (first_bit % 8);
        let lanes = self.geometry.equal_lanes(window, bits, split.remainder);
        Some(Matches { run_start: run.start, lanes })
    }

    /// Takes the table apart, so that callers need not keep it in memory for this rare call.
    #[cold]
    #[inline(never)]
    fn find_anywhere(
        geometry: &super::Geometry,
        blocks: &[u8],
        remainders: &[u8],
        split: Split,
    ) -> Range<usize> {
        let table = Table { geometry, blocks, remainders };
        let run = table.run(Cpu::PORTABLE, split.quotient);
        let first = table.first_at_least(run.clone(), split.remainder);
        first..table.first_at_least(first..run.end, split.remainder + 1)
    }

    /// The run of `quotient`; if it has none, the empty range where one would start.
    #[inline(always)]
    pub fn run(&self, cpu: Cpu, quotient: usize) -> Range<usize> {
        self.nearby_run(cpu, quotient).unwrap_or_else(|| {
            let start = self.after_runends(cpu, quotient, blocks::open_runs(self.blocks, quotient));
            start..self.after_runends(cpu, start, usize::from(self.is_occupied(quotient)))
        })
    }

    /// As [`Self::run`], if the run ends within 63 slots of its home.
    #[inline(always)]
    fn nearby_run(&self, cpu: Cpu, quotient: usize) -> Option<Range<usize>> {
        let at = quotient / BLOCK_SLOTS * BLOCK_BYTES;
        let bytes = self.blocks.get(at..at + PROBE_BYTES)?;
        let (runends, occupieds) = (blocks::runends(bytes, 0), blocks::occupieds(bytes, 0));
        let home = (quotient % BLOCK_SLOTS) as u32;
        let open = (u32::from(bytes[OPEN_RUNS_AT]) + (occupieds & low_bits(home)).count_ones())
            .wrapping_sub((runends & low_bits(home)).count_ones());
        // A count that stopped at 255 cannot fall this low within a block.
        if open >= 64 {
            return None;
        }
        let ahead =
            ((u128::from(blocks::runends(bytes, 1)) << 64 | u128::from(runends)) >> home) as u64;
        // A run can start at home, or after any run end. The open runs take the first places.
        let starts = cpu.clear_lowest_ones(ahead << 1 | 1, open);
        let ends = starts & starts.wrapping_sub(occupieds >> home & 1);
        (ends != 0).then(|| {
            quotient + starts.trailing_zeros() as usize..quotient + ends.trailing_zeros() as usize
        })
    }

    /// The first slot of `run` whose remainder is at least `remainder`, or the run's end.
    #[inline(always)]
    pub(super) fn first_at_least(&self, mut run: Range<usize>, remainder: u64) -> usize {
        while run.start < run.end {
            let middle = run.start.midpoint(run.end);
            if self.remainder(middle) < remainder {
                run.start = middle + 1;
            } else {
                run.end = middle;
            }
        }
        run.start
    }

    /// The slot after the `count`th run end from `slot` on; `slot` itself for none.
    #[inline(always)]
    fn after_runends(&self, cpu: Cpu, slot: usize, count: usize) -> usize {
        let Some(mut skip) = count.checked_sub(1) else { return slot };
        let mut block = slot / BLOCK_SLOTS;
        let mut runends = blocks::runends(self.blocks, block) & u64::MAX << (slot % BLOCK_SLOTS);
        while skip >= runends.count_ones() as usize {
            skip -= runends.count_ones() as usize;
            block += 1;
            if block * BLOCK_BYTES >= self.blocks.len() {
                return block * BLOCK_SLOTS;
            }
            runends = blocks::runends(self.blocks, block);
        }
        let end = cpu.clear_lowest_ones(runends, skip as u32).trailing_zeros();
        block * BLOCK_SLOTS + end as usize + 1
    }

    /// Whether `slot` is the home of a run.
    #[inline(always)]
    pub fn is_occupied(&self, slot: usize) -> bool {
        blocks::occupieds(self.blocks, slot / BLOCK_SLOTS) >> (slot % BLOCK_SLOTS) & 1 == 1
    }
}
