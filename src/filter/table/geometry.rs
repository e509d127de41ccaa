//! Splits fingerprints into quotients and remainders, for any number of slots.
//!
//! With p-bit fingerprints and m home slots, fingerprint × m / 2^p has a whole part, the quotient,
//! and a fraction, whose first r = p - ⌊log2 m⌋ bits are the remainder. That keeps the order and
//! loses nothing. Where m is a power of two, they are the fingerprint's high and low bits.

use crate::filter::packed::{WINDOW_BITS, low_bits};

/// Where a fingerprint belongs, and what is stored for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Split {
    pub quotient: usize,
    pub remainder: u64,
}

/// A table's dimensions, and the constants that follow from them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    home_slots: usize,
    fingerprint_bits: u32,
    remainder_bits: u32,
    /// The lowest bit of each remainder that fits a window.
    lane_ones: u64,
    /// The highest bit of each of them.
    lane_tops: u64,
    /// Just under 2^64 × 2^⌊log2 m⌋ / m, or zero where 64 bits of that are too few to be exact.
    reciprocal: u64,
}

impl Geometry {
    /// Needs 2 ≤ `home_slots` < 2^`fingerprint_bits` ≤ 2^64.
    pub fn new(home_slots: usize, fingerprint_bits: u32) -> Self {
        let quotient_bits = home_slots.ilog2();
        assert!(0 < quotient_bits && quotient_bits < fingerprint_bits && fingerprint_bits <= 64);
        let remainder_bits = fingerprint_bits - quotient_bits;
        let lanes = 0..WINDOW_BITS / remainder_bits;
        let lane_ones = lanes.fold(0, |ones, lane| ones | 1 << (lane * remainder_bits));
        let reciprocal = match fingerprint_bits + quotient_bits + 2 {
            ..=64 => (((1u128 << (64 + quotient_bits)) - 1) / home_slots as u128) as u64,
            _ => 0,
        };
        let lane_tops = lane_ones << (remainder_bits - 1);
        Self { home_slots, fingerprint_bits, remainder_bits, lane_ones, lane_tops, reciprocal }
    }

    #[inline(always)]
    pub fn home_slots(&self) -> usize {
        self.home_slots
    }

    #[inline(always)]
    pub fn fingerprint_bits(&self) -> u32 {
        self.fingerprint_bits
    }

    #[inline(always)]
    pub fn remainder_bits(&self) -> u32 {
        self.remainder_bits
    }

    /// The chance that a random fingerprint equals one of `entries` others.
    pub fn false_positive_rate(&self, entries: usize) -> f64 {
        -(-(entries as f64) / f64::from(self.fingerprint_bits).exp2()).exp_m1()
    }

    /// Ignores any bits above the fingerprint's width.
    #[inline(always)]
    pub fn split(&self, fingerprint: u64) -> Split {
        self.split_hash(fingerprint << (64 - self.fingerprint_bits))
    }

    /// Splits a fingerprint that lies in the top bits of a word, with zeros below it.
    #[inline(always)]
    pub fn split_hash(&self, hash: u64) -> Split {
        let product = u128::from(hash) * self.home_slots as u128;
        let remainder = product as u64 >> (64 - self.remainder_bits);
        Split { quotient: (product >> 64) as usize, remainder }
    }

    /// Undoes [`Self::split`].
    #[inline(always)]
    pub fn join(&self, Split { quotient, remainder }: Split) -> u64 {
        if self.reciprocal == 0 {
            return self.join_by_division(quotient, remainder);
        }
        let scaled = ((quotient as u64) << self.remainder_bits | remainder).wrapping_add(1);
        ((u128::from(scaled) * u128::from(self.reciprocal)) >> 64) as u64
    }

    #[inline(never)]
    fn join_by_division(&self, quotient: usize, remainder: u64) -> u64 {
        let scaled = (quotient as u128) << self.remainder_bits | u128::from(remainder);
        (scaled << self.home_slots.ilog2()).div_ceil(self.home_slots as u128) as u64
    }

    /// The top bit of each lane that equals `remainder`, among the first `bits` bits of `window`.
    #[inline(always)]
    pub(super) fn equal_lanes(&self, window: u64, bits: u32, remainder: u64) -> u64 {
        let difference = window ^ (remainder * self.lane_ones);
        let lows = self.lane_tops - self.lane_ones;
        !(((difference & lows) + lows) | difference) & self.lane_tops & low_bits(bits)
    }

    /// How many lanes come before the lowest one marked in `lanes`.
    #[inline(always)]
    pub(super) fn lanes_before(&self, lanes: u64) -> usize {
        (self.lane_tops & !lanes & lanes.wrapping_sub(1)).count_ones() as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splitting_keeps_the_order_and_joining_undoes_it() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let bits = rng.u32(2..=64);
            let power = 1usize << rng.u32(1..bits.min(usize::BITS - 1));
            let slots = power + [0, 1, power - 1, rng.usize(..power)][rng.usize(..4)];
            let geometry = Geometry::new(slots, bits);
            let last = u64::MAX >> (64 - bits);
            for fingerprint in [0, last - 1, rng.u64(..last), rng.u64(..last)] {
                let (low, high) = (geometry.split(fingerprint), geometry.split(fingerprint + 1));
                assert!((low.quotient, low.remainder) < (high.quotient, high.remainder));
                assert!(high.quotient < slots);
                assert_eq!(geometry.join(low), fingerprint, "{geometry:?}");
                assert_eq!(geometry.join(high), fingerprint + 1, "{geometry:?}");
            }
        }
    }
}
