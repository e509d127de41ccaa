//! The metadata of 64 slots: two words and a byte.
//!
//! A run is *open* at a slot if its home is before that slot and its end is not. Each block counts
//! the runs that are open at its first slot, so a probe needs no earlier block. The count stops at
//! 255; past that it is worked out from the blocks before.

use crate::filter::packed;

/// The slots that one block describes.
pub const BLOCK_SLOTS: usize = 64;
pub const BLOCK_BYTES: usize = 17;

pub const RUNENDS_AT: usize = 0;
pub const OCCUPIEDS_AT: usize = 8;
pub const OPEN_RUNS_AT: usize = 16;

/// A block and the run ends of the next one: all that a probe reads.
pub const PROBE_BYTES: usize = BLOCK_BYTES + 8;

pub fn size_bytes(slots: usize) -> usize {
    (slots / BLOCK_SLOTS + 1) * BLOCK_BYTES
}

#[inline(always)]
pub fn slots_in(blocks: &[u8]) -> usize {
    (blocks.len() / BLOCK_BYTES).saturating_sub(1) * BLOCK_SLOTS
}

pub fn resize(blocks: &mut Vec<u8>, slots: usize) {
    blocks.reserve_exact(size_bytes(slots).saturating_sub(blocks.len()));
    blocks.resize(size_bytes(slots), 0);
}

/// Bit `i` is set if slot `i` of the block holds the last remainder of a run.
#[inline(always)]
pub fn runends(blocks: &[u8], block: usize) -> u64 {
    packed::load(blocks, block * BLOCK_BYTES + RUNENDS_AT)
}

/// Bit `i` is set if slot `i` of the block is the home of a run.
#[inline(always)]
pub fn occupieds(blocks: &[u8], block: usize) -> u64 {
    packed::load(blocks, block * BLOCK_BYTES + OCCUPIEDS_AT)
}

/// How many runs are open at `slot`.
#[inline(always)]
pub fn open_runs(blocks: &[u8], slot: usize) -> usize {
    let stored = |block| blocks.get(block * BLOCK_BYTES + OPEN_RUNS_AT).copied().unwrap_or(0);
    let block = slot / BLOCK_SLOTS;
    let mut known = block;
    while known > 0 && stored(known) == u8::MAX {
        known -= 1;
    }
    let mut open = usize::from(stored(known));
    for passed in known..block {
        open = open_after(blocks, passed, u64::MAX, open);
    }
    open_after(blocks, block, packed::low_bits((slot % BLOCK_SLOTS) as u32), open)
}

/// How many runs are open after the slots `passed` of a block, if `open` were before them.
#[inline(always)]
fn open_after(blocks: &[u8], block: usize, passed: u64, open: usize) -> usize {
    let opened = (occupieds(blocks, block) & passed).count_ones() as usize;
    (open + opened).saturating_sub((runends(blocks, block) & passed).count_ones() as usize)
}

/// Brings the counts of open runs up to date, after bits changed in blocks `first` to `last`.
#[inline(always)]
pub fn recount(blocks: &mut [u8], first: usize, last: usize) {
    let mut open = open_runs(blocks, first * BLOCK_SLOTS);
    for block in first..last {
        open = open_after(blocks, block, u64::MAX, open);
        blocks[(block + 1) * BLOCK_BYTES + OPEN_RUNS_AT] = u8::try_from(open).unwrap_or(u8::MAX);
    }
}

/// Sets or clears the bit of `slot` in the word at [`RUNENDS_AT`] or [`OCCUPIEDS_AT`].
#[inline(always)]
pub fn assign_bit(blocks: &mut [u8], word_at: usize, slot: usize, bit: bool) {
    let (at, shift) = (slot / BLOCK_SLOTS * BLOCK_BYTES + word_at, slot % BLOCK_SLOTS);
    packed::store(blocks, at, packed::load(blocks, at) & !(1 << shift) | u64::from(bit) << shift);
}
