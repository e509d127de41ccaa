//! Reads a table's entries in ascending order, a block at a time.

use std::ops::{Range, RangeInclusive};

use super::Table;
use super::blocks::{self, BLOCK_SLOTS};
use super::geometry::Split;
use crate::filter::cpu::with_cpu_features;
use crate::filter::packed;

/// Stands for the home of the run after the last: no slot is at or after it.
const NO_HOME: usize = usize::MAX;

/// Makes an entry, given by its fingerprint and its slot, into an item: one word. It is also called
/// for empty slots, with any fingerprint.
pub trait Encode: Fn(u64, usize) -> u64 {}

impl<F: Fn(u64, usize) -> u64> Encode for F {}

/// A table's entries, as items.
pub struct Stream<'a, E> {
    table: Table<'a>,
    encoder: E,
    /// The homes of the runs that have not ended yet, as far as they have been looked up.
    homes: [usize; 2 * BLOCK_SLOTS],
    homes_len: usize,
    next_home_block: usize,
    next_block: usize,
    items: [u64; BLOCK_SLOTS],
    unread: Range<usize>,
}

impl<'a, E: Encode> Stream<'a, E> {
    pub fn new(table: Table<'a>, encoder: E) -> Self {
        Self {
            table,
            encoder,
            homes: [NO_HOME; _],
            homes_len: 0,
            next_home_block: 0,
            next_block: 0,
            items: [0; _],
            unread: 0..0,
        }
    }

    /// Moves the items up to and including `last` to the end of `out`. They must ascend.
    pub fn read_through(&mut self, last: u64, out: &mut Vec<u64>) {
        while self.refill() {
            let items = &self.items[self.unread.clone()];
            if items[items.len() - 1] > last {
                let taken = items.partition_point(|&item| item <= last);
                out.extend_from_slice(&items[..taken]);
                self.unread.start += taken;
                return;
            }
            out.extend_from_slice(items);
            self.unread = 0..0;
        }
    }

    /// Whether there are unread items, decoding more if need be.
    #[inline(always)]
    fn refill(&mut self) -> bool {
        while self.unread.is_empty() {
            if self.next_block * BLOCK_SLOTS >= self.table.slots() {
                return false;
            }
            with_cpu_features(
                #[inline(always)]
                |_| {
                    self.look_up_homes();
                    self.decode_block();
                },
            );
        }
        true
    }

    /// Makes sure of a home for every run that one block can hold.
    #[inline(always)]
    fn look_up_homes(&mut self) {
        let mut len = self.homes_len;
        while len < BLOCK_SLOTS {
            let first_slot = self.next_home_block * BLOCK_SLOTS;
            if first_slot >= self.table.slots() {
                self.homes[len..BLOCK_SLOTS].fill(NO_HOME);
                len = BLOCK_SLOTS;
                break;
            }
            let mut occupieds = blocks::occupieds(self.table.blocks, self.next_home_block);
            let found = occupieds.count_ones() as usize;
            // Eight at a time, past the last if need be, so that the loop's end is easy to predict.
            for homes in self.homes[len..][..found.next_multiple_of(8)].as_chunks_mut::<8>().0 {
                for home in homes {
                    *home = first_slot + occupieds.trailing_zeros() as usize;
                    occupieds &= occupieds.wrapping_sub(1);
                }
            }
            len += found;
            self.next_home_block += 1;
        }
        self.homes_len = len;
    }

    /// Decodes every slot, and keeps those in use, so that nothing branches on the data.
    #[inline(always)]
    fn decode_block(&mut self) {
        let (geometry, block) = (*self.table.geometry, self.next_block);
        let mut remainders = [0; _];
        packed::unpack(self.table.remainders, block, geometry.remainder_bits(), &mut remainders);
        let runends = blocks::runends(self.table.blocks, block);
        let (mut ended, mut len) = (0, 0);
        for (index, &remainder) in remainders.iter().enumerate() {
            let (slot, quotient) = (block * BLOCK_SLOTS + index, self.homes[ended % BLOCK_SLOTS]);
            let item = (self.encoder)(geometry.join(Split { quotient, remainder }), slot);
            self.items[len % BLOCK_SLOTS] = item;
            len += usize::from(quotient <= slot);
            ended += (runends >> index & 1) as usize;
        }
        self.homes.copy_within(ended..self.homes_len, 0);
        self.homes_len -= ended;
        self.next_block += 1;
        self.unread = 0..len;
    }
}

impl<E: Encode> Iterator for Stream<'_, E> {
    type Item = u64;

    #[inline]
    fn next(&mut self) -> Option<u64> {
        if !self.refill() {
            return None;
        }
        self.unread.next().map(|index| self.items[index])
    }
}

/// Cuts the range of items into equal pieces, so that a merge can work on one in cache.
#[derive(Clone, Copy)]
pub struct Pieces {
    count_bits: u32,
    /// The items of a piece differ only in this many low bits.
    pub varying_bits: u32,
}

impl Pieces {
    /// At least `count` pieces, if items of `item_bits` bits can be cut so finely.
    pub fn new(item_bits: u32, count: usize) -> Self {
        let count_bits = count.next_power_of_two().ilog2().min(item_bits - 1);
        Self { count_bits, varying_bits: item_bits - count_bits }
    }

    /// The items that belong to each piece.
    pub fn ranges(self) -> impl Iterator<Item = RangeInclusive<u64>> {
        (0..1u64 << self.count_bits).map(move |piece| {
            let first = piece.unbounded_shl(self.varying_bits);
            first..=first | u64::MAX >> (64 - self.varying_bits)
        })
    }
}

/// An entry and the slot that holds it.
#[derive(Clone, Copy)]
pub struct Placed {
    pub slot: usize,
    pub split: Split,
}

impl<'a> Table<'a> {
    /// Every fingerprint, in ascending order.
    pub fn fingerprints(self) -> Stream<'a, impl Encode> {
        Stream::new(self, |fingerprint: u64, _: usize| fingerprint)
    }

    /// Every entry, from left to right.
    pub fn placed(self) -> impl Iterator<Item = Placed> {
        let slots = Stream::new(self, |_: u64, slot: usize| slot as u64);
        slots.zip(self.fingerprints()).map(move |(slot, fingerprint)| Placed {
            slot: slot as usize,
            split: self.geometry.split(fingerprint),
        })
    }

    /// Each entry that lies at home, with the shifted entries that follow it.
    pub fn clusters(self) -> impl Iterator<Item = Range<usize>> {
        self.groups(|_, next| next.slot != next.split.quotient).map(|(_, slots)| slots)
    }

    /// The first entry and the slots of each group, which lasts while `continues(first, next)`.
    pub fn groups(
        self,
        continues: impl Fn(&Placed, &Placed) -> bool,
    ) -> impl Iterator<Item = (Placed, Range<usize>)> {
        let mut entries = self.placed().peekable();
        std::iter::from_fn(move || {
            let first = entries.next()?;
            let rest = std::iter::from_fn(|| entries.next_if(|next| continues(&first, next)));
            Some((first, first.slot..first.slot + 1 + rest.count()))
        })
    }
}
