//! Joins a stream of fingerprints with their locators.

use super::fingerprint::{Fingerprint, Ordinal};
use crate::filter::packed::{self, Block};
use crate::filter::table::{BLOCK_SLOTS, Encode};

/// Replaces the ordinals in a stream of entries, and drops some entries.
pub trait Relocate {
    fn relocate(&self, ordinal: Ordinal) -> u32;
    fn keeps(relocated: u32) -> bool;
    fn prefetch(&self, _ordinal: Ordinal) {}
}

/// Keeps every entry as it is.
pub struct Unmoved;

impl Relocate for Unmoved {
    fn relocate(&self, ordinal: Ordinal) -> u32 {
        ordinal
    }

    fn keeps(_: u32) -> bool {
        true
    }
}

/// Makes items of fingerprints and their relocated ordinals.
pub struct Relocator<'a, R> {
    locators: &'a [u8],
    width: u32,
    relocation: R,
    block: [u32; BLOCK_SLOTS],
    /// The ordinals are read a block ahead, so that their lookups load while this one is decoded.
    next_block: Block,
}

impl<'a, R> Relocator<'a, R> {
    pub fn new(locators: &'a [u8], width: u32, relocation: R) -> Self {
        Self { locators, width, relocation, block: [0; _], next_block: [0; _] }
    }
}

impl<R: Relocate> Encode for Relocator<'_, R> {
    #[inline(always)]
    fn start_block(&mut self, block: usize) {
        if block == 0 {
            packed::unpack(self.locators, 0, self.width, &mut self.next_block);
        }
        for (relocated, &ordinal) in self.block.iter_mut().zip(&self.next_block) {
            *relocated = self.relocation.relocate(ordinal as Ordinal);
        }
        packed::unpack(self.locators, block + 1, self.width, &mut self.next_block);
    }

    #[inline(always)]
    fn encode(&self, fingerprint: u64, slot: usize) -> u64 {
        self.relocation.prefetch(self.next_block[slot % BLOCK_SLOTS] as Ordinal);
        let relocated = self.block[slot % BLOCK_SLOTS];
        fingerprint << (64 - Fingerprint::BITS) | u64::from(relocated)
    }

    #[inline(always)]
    fn keeps(&self, item: u64) -> bool {
        R::keeps(item as u32)
    }
}
