//! One bucket: the runs of 64 home slots.
//!
//! ```text
//! CRC | occupieds | runends | remainders | locators
//! \------------- the gate -------------/
//! ```
//! The nth set bit of `occupieds` and the nth set bit of `runends` belong to the same run. A miss
//! reads only the gate, which its CRC covers. Reading never panics, whatever the bytes hold.

use std::ops::Range;

use super::fingerprint::Fingerprint;
use super::shape::{BUCKET_BITS, LOCATOR_BITS, PARTITION_KEYS, Shape};
use crate::codec::checksum;
use crate::filter::cpu::Cpu;
use crate::filter::packed::{load, low_bits};

const OCCUPIEDS_AT: usize = 4;
const RUNENDS_AT: usize = OCCUPIEDS_AT + 8;
/// Only fingerprints that were chosen to collide make a longer gate.
pub const MAX_USUAL_GATE_BYTES: usize = 376;

/// A bucket's dimensions.
#[derive(Clone, Copy)]
pub struct BucketShape {
    partition: Shape,
    entries: usize,
}

impl BucketShape {
    pub(super) fn new(partition: Shape, entries: usize) -> Self {
        Self { partition, entries }
    }

    /// Undoes [`Self::size_bytes`]. Its rounding adds less than one entry.
    #[inline]
    pub(super) fn of_size(partition: Shape, size_bytes: usize) -> Self {
        const METADATA_BITS: u32 = 1 + LOCATOR_BITS;
        let bits = 8 * size_bytes.saturating_sub(RUNENDS_AT) as u32;
        let entries = match partition.remainder_bytes() {
            1 => bits / (8 + METADATA_BITS),
            2 => bits / (16 + METADATA_BITS),
            _ => bits / (24 + METADATA_BITS),
        };
        Self { partition, entries: entries as usize }
    }

    /// The number of entries.
    pub fn entries(self) -> usize {
        self.entries
    }

    /// The size of the part that a miss reads.
    #[inline]
    pub fn gate_bytes(self) -> usize {
        self.remainders_at() + self.entries * self.partition.remainder_bytes()
    }

    /// The size of the whole bucket.
    pub fn size_bytes(self) -> usize {
        self.gate_bytes() + (self.entries * LOCATOR_BITS as usize).div_ceil(8)
    }

    /// Where in the bucket the locator of `slot` starts.
    #[inline]
    pub fn locator_at(self, slot: usize) -> usize {
        self.gate_bytes() + slot * 3 / 2
    }

    /// The rows of `slot` and of the slot after it, from the bytes at [`Self::locator_at`].
    #[inline]
    pub fn two_rows(self, slot: usize, locators: [u8; 4]) -> [usize; 2] {
        let rows = u32::from_le_bytes(locators) >> (slot % 2 * 4);
        [rows, rows >> LOCATOR_BITS].map(|row| row as usize % PARTITION_KEYS)
    }

    #[inline]
    fn remainders_at(self) -> usize {
        RUNENDS_AT + self.entries.div_ceil(8)
    }

    /// Fills `out` from ascending items. Words are stored whole, so eight bytes past the bucket are
    /// overwritten too.
    #[inline(always)]
    pub(super) fn encode(self, items: &[u64], salt: u32, out: &mut [u8]) {
        match self.partition.remainder_bytes() {
            1 => self.encode_gate::<1>(items, out),
            2 => self.encode_gate::<2>(items, out),
            _ => self.encode_gate::<3>(items, out),
        }
        let row = |item: u64| item as u32 % PARTITION_KEYS as u32;
        let (pairs, odd) = items.as_chunks::<2>();
        let (locators, _) = out[self.gate_bytes()..].as_chunks_mut::<3>();
        for (locators, &[first, second]) in locators.iter_mut().zip(pairs) {
            let [a, b, c, _] = (row(first) | row(second) << LOCATOR_BITS).to_le_bytes();
            *locators = [a, b, c];
        }
        if let [last] = *odd {
            let [a, b, ..] = row(last).to_le_bytes();
            locators[pairs.len()] = [a, b, 0];
        }
        let crc = checksum(salt, &out[OCCUPIEDS_AT..self.gate_bytes()]);
        out[..OCCUPIEDS_AT].copy_from_slice(&crc.to_le_bytes());
    }

    #[inline(always)]
    fn encode_gate<const BYTES: usize>(self, items: &[u64], out: &mut [u8]) {
        let quotient_shift = 64 - self.partition.quotient_bits();
        let (mut occupieds, mut next_quotient) = (0u64, u64::MAX);
        // From the last entry to the first, so that each knows whether the next has its home.
        let mut words = [0; PARTITION_KEYS / 64];
        let words = &mut words[..items.len().div_ceil(64)];
        for (word, items) in words.iter_mut().zip(items.chunks(64)).rev() {
            for &item in items.iter().rev() {
                let quotient = item >> quotient_shift;
                occupieds |= 1 << (quotient % 64);
                *word = *word << 1 | u64::from(quotient != next_quotient);
                next_quotient = quotient;
            }
        }
        let (fields, _) = out[OCCUPIEDS_AT..].as_chunks_mut::<8>();
        for (field, word) in fields.iter_mut().zip([occupieds].iter().chain(&*words)) {
            *field = word.to_le_bytes();
        }
        let shift = 64 - self.partition.width() as u32;
        let mask = low_bits(self.partition.remainder_bits());
        let (remainders, _) = out[self.remainders_at()..].as_chunks_mut::<BYTES>();
        for (remainder, &item) in remainders.iter_mut().zip(items) {
            remainder.copy_from_slice(&(item >> shift & mask).to_le_bytes()[..BYTES]);
        }
    }
}

/// A copy of a bucket, or of its gate. At least eight more bytes, of any value, must follow it.
#[derive(Clone, Copy)]
pub struct Bucket<'a> {
    shape: BucketShape,
    bytes: &'a [u8],
}

impl<'a> Bucket<'a> {
    /// Checks nothing.
    #[inline]
    pub fn new(shape: BucketShape, bytes: &'a [u8]) -> Self {
        Self { shape, bytes }
    }

    /// Whether the gate passes its checksum.
    #[inline]
    pub fn is_sound(&self, salt: u32) -> bool {
        let checked = self.bytes.get(OCCUPIEDS_AT..self.shape.gate_bytes());
        checked.is_some_and(|checked| checksum(salt, checked) == load(self.bytes, 0) as u32)
    }

    /// The slots that hold exactly this fingerprint. Reads only the gate.
    #[inline(always)]
    pub fn find(&self, cpu: Cpu, fingerprint: Fingerprint) -> Range<usize> {
        let partition = self.shape.partition;
        let kept = fingerprint.to_hash() >> (64 - partition.width() as u32);
        let home = (kept >> partition.remainder_bits()) as u32 % (1 << BUCKET_BITS);
        let occupieds = load(self.bytes, OCCUPIEDS_AT);
        if occupieds >> home & 1 == 0 {
            return 0..0;
        }
        let earlier_runs = (occupieds & low_bits(home)).count_ones();
        let mut slot = earlier_runs.checked_sub(1).map_or(0, |run| self.after_runend(cpu, run));
        let (wanted, mut found) = (kept & low_bits(partition.remainder_bits()), 0..0);
        while slot < self.shape.entries {
            if self.remainder(slot) == wanted {
                found = if found.is_empty() { slot } else { found.start }..slot + 1;
            }
            if load(self.bytes, RUNENDS_AT + slot / 8) >> (slot % 8) & 1 == 1 {
                break;
            }
            slot += 1;
        }
        found
    }

    /// The row of the entry in `slot`.
    #[inline]
    pub fn row(&self, slot: usize) -> usize {
        self.shape
            .two_rows(slot, (load(self.bytes, self.shape.locator_at(slot)) as u32).to_le_bytes())[0]
    }

    /// Passes each entry to `visit` in ascending order: its fingerprint and its row.
    /// This is bucket number `bucket`.
    #[inline(always)]
    pub(super) fn for_each(&self, bucket: usize, visit: impl FnMut(Fingerprint, usize)) {
        match self.shape.partition.remainder_bytes() {
            1 => self.for_each_of_width::<1>(bucket, visit),
            2 => self.for_each_of_width::<2>(bucket, visit),
            _ => self.for_each_of_width::<3>(bucket, visit),
        }
    }

    #[inline(always)]
    fn for_each_of_width<const BYTES: usize>(
        &self,
        bucket: usize,
        mut visit: impl FnMut(Fingerprint, usize),
    ) {
        let BucketShape { partition, entries } = self.shape;
        let (remainder_bits, dropped_bits) =
            (partition.remainder_bits(), Fingerprint::BITS - partition.width() as u32);
        let (first_home, mask) = ((bucket as u32) << BUCKET_BITS, low_bits(remainder_bits) as u32);
        let Some(rest) = self.bytes.get(self.shape.remainders_at()..) else { return };
        let Some((remainders, locators)) = rest.split_at_checked(entries * BYTES) else { return };
        let mut occupieds = load(self.bytes, OCCUPIEDS_AT);
        let mut emit = |remainder: &[u8; BYTES], row: u32, ends_run: u64| {
            let mut word = [0; 4];
            word[..BYTES].copy_from_slice(remainder);
            let quotient = first_home + occupieds.trailing_zeros();
            occupieds &= occupieds.wrapping_sub(ends_run & 1);
            let kept = quotient << remainder_bits | u32::from_le_bytes(word) & mask;
            visit(Fingerprint::from_bits(kept << dropped_bits), row as usize % PARTITION_KEYS);
        };
        let (pairs, odd) = remainders.as_chunks::<BYTES>().0.as_chunks::<2>();
        let mut runends = 0;
        for (pair, ([first, second], &[a, b, c])) in
            pairs.iter().zip(locators.as_chunks::<3>().0).enumerate()
        {
            if pair % 32 == 0 {
                runends = load(self.bytes, RUNENDS_AT + pair / 4);
            }
            let rows = u32::from_le_bytes([a, b, c, 0]);
            emit(first, rows, runends);
            emit(second, rows >> LOCATOR_BITS, runends >> 1);
            runends >>= 2;
        }
        if let [last] = odd {
            emit(last, load(locators, 3 * pairs.len()) as u32, 1);
        }
    }

    /// The slot after the end of run number `run`.
    #[inline(always)]
    fn after_runend(&self, cpu: Cpu, mut run: u32) -> usize {
        for first in (0..self.shape.entries).step_by(64) {
            let runends = load(self.bytes, RUNENDS_AT + first / 8);
            if run < runends.count_ones() {
                return first + cpu.clear_lowest_ones(runends, run).trailing_zeros() as usize + 1;
            }
            run -= runends.count_ones();
        }
        self.shape.entries
    }

    #[inline]
    fn remainder(&self, slot: usize) -> u64 {
        let partition = self.shape.partition;
        let at = self.shape.remainders_at() + slot * partition.remainder_bytes();
        load(self.bytes, at) & low_bits(partition.remainder_bits())
    }
}
