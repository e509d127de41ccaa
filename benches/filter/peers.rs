//! Each filter behind one trait. All of them hash a key once, with XXH3-64.

use std::hash::Hasher;

use chastka::filter::QuotientFilter;
use cuckoofilter::CuckooFilter;
use fastbloom::BloomFilter;
use twox_hash::XxHash3_64;

use crate::three_bit::ThreeBitFilter;

pub type Key = [u8; 8];

/// A key count, and the fingerprint width that sets everybody's false-positive rate.
#[derive(Clone, Copy)]
pub struct Scenario {
    pub name: &'static str,
    pub keys: usize,
    pub quotient_bits: u32,
    pub remainder_bits: u32,
}

impl Scenario {
    pub fn fingerprint_bits(self) -> u32 {
        self.quotient_bits + self.remainder_bits
    }

    fn rate(self) -> f64 {
        self.keys as f64 / f64::from(self.fingerprint_bits()).exp2()
    }
}

pub trait Filter: Sized {
    const NAME: &str;
    fn empty(scenario: Scenario) -> Self;
    fn add(&mut self, key: &Key);
    fn has(&self, key: &Key) -> bool;
    fn copy(&self) -> Self;
}

#[inline(always)]
fn hash(key: &Key) -> u64 {
    XxHash3_64::oneshot(key)
}

impl Filter for QuotientFilter {
    const NAME: &str = "chastka";

    /// 90% full at the scenario's key count, even where the peers round up to a power of two.
    fn empty(scenario: Scenario) -> Self {
        let filter = if scenario.keys == (9 << scenario.quotient_bits) / 10 {
            Self::with_bits(scenario.quotient_bits, scenario.remainder_bits)
        } else {
            Self::new(scenario.keys * 95 / 90, scenario.rate() * 1.1)
        };
        filter
            .ok()
            .filter(|filter| filter.fingerprint_bits() == scenario.fingerprint_bits())
            .unwrap()
    }

    #[inline(always)]
    fn add(&mut self, key: &Key) {
        self.insert(key).unwrap();
    }

    #[inline(always)]
    fn has(&self, key: &Key) -> bool {
        self.contains(key)
    }

    fn copy(&self) -> Self {
        self.clone()
    }
}

impl Filter for qfilter::Filter {
    const NAME: &str = "qfilter";

    fn empty(scenario: Scenario) -> Self {
        Self::with_fingerprint_size(scenario.keys as u64, scenario.fingerprint_bits() as u8)
            .unwrap()
    }

    #[inline(always)]
    fn add(&mut self, key: &Key) {
        self.insert_fingerprint(true, hash(key)).unwrap();
    }

    #[inline(always)]
    fn has(&self, key: &Key) -> bool {
        self.contains_fingerprint(hash(key))
    }

    fn copy(&self) -> Self {
        self.clone()
    }
}

impl Filter for BloomFilter {
    const NAME: &str = "fastbloom";

    fn empty(scenario: Scenario) -> Self {
        Self::with_false_pos(scenario.rate()).expected_items(scenario.keys)
    }

    #[inline(always)]
    fn add(&mut self, key: &Key) {
        self.insert_hash(hash(key));
    }

    #[inline(always)]
    fn has(&self, key: &Key) -> bool {
        self.contains_hash(hash(key))
    }

    fn copy(&self) -> Self {
        self.clone()
    }
}

/// Passes a key's hash through, and mixes the cuckoo filter's own one-byte fingerprints cheaply.
#[derive(Default)]
pub struct Prehashed(u64);

impl Hasher for Prehashed {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = u64::from(bytes[0]).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// Its rate is fixed: eight chances in 255 when full, the same as five remainder bits.
impl Filter for CuckooFilter<Prehashed> {
    const NAME: &str = "cuckoofilter";

    fn empty(scenario: Scenario) -> Self {
        Self::with_capacity(scenario.keys)
    }

    #[inline(always)]
    fn add(&mut self, key: &Key) {
        CuckooFilter::add(self, &hash(key)).unwrap();
    }

    #[inline(always)]
    fn has(&self, key: &Key) -> bool {
        self.contains(&hash(key))
    }

    fn copy(&self) -> Self {
        self.export().into()
    }
}

/// The reference from the tests, at two bytes a slot.
#[derive(Clone)]
pub struct ThreeBit {
    filter: ThreeBitFilter<u16>,
    unused_bits: u32,
}

impl Filter for ThreeBit {
    const NAME: &str = "three-bit";

    fn empty(scenario: Scenario) -> Self {
        let filter = ThreeBitFilter::new(scenario.quotient_bits, scenario.remainder_bits);
        Self { filter, unused_bits: 64 - scenario.fingerprint_bits() }
    }

    #[inline(always)]
    fn add(&mut self, key: &Key) {
        self.filter.insert(hash(key) >> self.unused_bits);
    }

    #[inline(always)]
    fn has(&self, key: &Key) -> bool {
        self.filter.contains(hash(key) >> self.unused_bits)
    }

    fn copy(&self) -> Self {
        self.clone()
    }
}
