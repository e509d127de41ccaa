//! Format 1's filter: one table of slots for all keys, with 31-bit fingerprints.
//!
//! The file has only one checksum for the whole gate. So the gate is checked once, and checksums of
//! small windows of it are kept, against which each later copy of a window is checked.

use std::ops::Range;

use super::{GATE, LOCATORS};
use crate::codec::checksum;
use crate::error::Result;
use crate::filter::frozen::{Cpu, Fingerprint, Located, Ordinal};
use crate::filter::packed;
use crate::filter::table::{self, BLOCK_BYTES, BLOCK_SLOTS, Geometry, Split};
use crate::sstable::layout::FilterSummary;
use crate::sstable::probe::Glance;
use crate::sstable::table::Table;

/// A window has the slots of this many blocks. A run that ends in the last is not trusted to.
const WINDOW_BLOCKS: usize = 4;
const MAX_WINDOW_BYTES: usize = WINDOW_BLOCKS * (8 * Fingerprint::BITS as usize + BLOCK_BYTES);

/// What follows from the number of keys.
#[derive(Clone, Copy)]
struct Shape {
    geometry: Geometry,
    locator_bits: u32,
    /// The home slots, and the blocks that the last cluster spills into.
    stored_slots: usize,
}

impl Shape {
    fn read(table: &Table) -> Result<Self> {
        let (keys, gate) = (table.summary().keys, table.section(GATE)?);
        let geometry = Geometry::new(home_slots(keys as usize), Fingerprint::BITS);
        let stored_slots =
            table::Table::slots_in(&geometry, (gate.extent.end - gate.extent.start) as usize)
                .ok_or_else(|| gate.damage(table.file(), "has an impossible size"))?;
        Ok(Self { geometry, locator_bits: keys.max(2).next_power_of_two().ilog2(), stored_slots })
    }

    fn split(&self, fingerprint: Fingerprint) -> Split {
        self.geometry.split(fingerprint.bits().into())
    }

    /// Where the remainders and the metadata of the window that starts at `block` lie in the gate.
    fn window(&self, block: usize) -> [Range<usize>; 2] {
        let width = self.geometry.remainder_bits();
        let blocks = block..(block + WINDOW_BLOCKS).min(self.stored_slots / BLOCK_SLOTS);
        let metadata_at = packed::size_bytes(self.stored_slots, width);
        [(0, 8 * width as usize), (metadata_at, BLOCK_BYTES)]
            .map(|(at, each)| at + blocks.start * each..at + blocks.end * each)
    }
}

fn home_slots(keys: usize) -> usize {
    (keys * 10).div_ceil(9).max(1).next_multiple_of(BLOCK_SLOTS)
}

/// A checked copy of the whole filter.
pub struct Filter {
    shape: Shape,
    keys: usize,
    gate: Vec<u8>,
    locators: Vec<u8>,
}

impl Filter {
    pub fn read(table: &Table) -> Result<Self> {
        let read = |tag| table.section(tag)?.read(table.file(), table.salts());
        let (shape, keys) = (Shape::read(table)?, table.summary().keys as usize);
        Ok(Self { shape, keys, gate: read(GATE)?, locators: read(LOCATORS)? })
    }

    pub fn ordinals_of(&self, fingerprint: Fingerprint) -> impl Iterator<Item = Ordinal> {
        self.slots()
            .find(Cpu::PORTABLE, self.shape.split(fingerprint))
            .map(|slot| self.ordinal(slot))
    }

    /// Every entry, in ascending order.
    pub fn entries(&self) -> impl Iterator<Item = Located> {
        self.slots().placed().map(|placed| Located {
            fingerprint: Fingerprint::from_bits(self.shape.geometry.join(placed.split) as u32),
            ordinal: self.ordinal(placed.slot),
        })
    }

    pub fn summary(&self) -> FilterSummary {
        FilterSummary {
            slots: self.shape.geometry.home_slots() as u64,
            gate_bytes: self.gate.len() as u64,
            locator_bytes: self.locators.len() as u64,
            longest_cluster: self
                .slots()
                .clusters()
                .map(|slots| slots.len() as u64)
                .max()
                .unwrap_or(0),
            false_positive_rate: self.shape.geometry.false_positive_rate(self.keys),
        }
    }

    fn slots(&self) -> table::Table<'_> {
        table::Table::from_bytes(&self.shape.geometry, self.shape.stored_slots, &self.gate)
    }

    fn ordinal(&self, slot: usize) -> Ordinal {
        packed::get(&self.locators, slot, self.shape.locator_bits) as Ordinal
    }
}

/// What a get needs to check a small part of the gate.
pub struct Gate {
    shape: Shape,
    at: u64,
    locators_at: u64,
    /// For the window that starts at each block of home slots.
    sums: Box<[u32]>,
}

impl Gate {
    pub fn read(table: &Table) -> Result<Self> {
        let (shape, section) = (Shape::read(table)?, table.section(GATE)?);
        let gate = section.read(table.file(), table.salts())?;
        let sum =
            |block| shape.window(block).into_iter().fold(0, |sum, part| checksum(sum, &gate[part]));
        let sums = (0..shape.geometry.home_slots() / BLOCK_SLOTS).map(sum).collect();
        let locators_at = table.section(LOCATORS)?.extent.start;
        Ok(Self { shape, at: section.extent.start, locators_at, sums })
    }

    pub fn heap_bytes(keys: usize) -> usize {
        home_slots(keys) / BLOCK_SLOTS * size_of::<u32>()
    }

    pub fn glance(&self, table: &Table, fingerprint: Fingerprint) -> Result<Glance> {
        let Split { quotient, remainder } = self.shape.split(fingerprint);
        let block = quotient / BLOCK_SLOTS;
        // Zeros follow both parts, as they follow the arrays in the file.
        let (mut copies, mut sum) = ([[0; MAX_WINDOW_BYTES + BLOCK_BYTES]; 2], 0);
        for (copy, part) in copies.iter_mut().zip(self.shape.window(block)) {
            table.file().read(self.at + part.start as u64, &mut copy[..part.len()])?;
            sum = checksum(sum, &copy[..part.len()]);
        }
        let [remainders, blocks] = &copies;
        let blocks = &blocks[..(WINDOW_BLOCKS + 1) * BLOCK_BYTES];
        let window = table::Table { geometry: &self.shape.geometry, blocks, remainders };
        let home = quotient % BLOCK_SLOTS;
        let reaches_far = window.run(Cpu::PORTABLE, home).end >= (WINDOW_BLOCKS - 1) * BLOCK_SLOTS;
        if sum != self.sums[block] || reaches_far {
            return Ok(Glance::Unsure);
        }
        let Some(slot) = window.find(Cpu::PORTABLE, Split { quotient: home, remainder }).next()
        else {
            return Ok(Glance::Rejected);
        };
        let (width, mut word) = (self.shape.locator_bits, [0; 8]);
        let bit = (block * BLOCK_SLOTS + slot) * width as usize;
        table.file().read(self.locators_at + bit as u64 / 8, &mut word)?;
        let ordinal = u64::from_le_bytes(word) >> (bit % 8) & packed::low_bits(width);
        Ok(Glance::Likely([ordinal as Ordinal; 2]))
    }
}
