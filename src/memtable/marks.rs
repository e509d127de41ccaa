//! A small set of fingerprints that may accept others too. It turns most absent ones away.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::filter::frozen::Fingerprint;
use crate::prefetch::prefetch;

/// Two bits of one word for each fingerprint. One thread at a time may add, while any may ask.
pub(super) struct Marks(Box<[AtomicU64]>);

impl Marks {
    /// It takes a byte for each.
    pub fn new(most_fingerprints: usize) -> Self {
        Self(zeroed_words(most_fingerprints / 8 + 1))
    }

    #[inline]
    pub fn add(&self, fingerprint: Fingerprint) {
        let (word, bits) = (self.word(fingerprint), Self::bits(fingerprint));
        word.store(word.load(Relaxed) | bits, Relaxed);
    }

    #[inline]
    pub fn may_hold(&self, fingerprint: Fingerprint) -> bool {
        let bits = Self::bits(fingerprint);
        self.word(fingerprint).load(Relaxed) & bits == bits
    }

    #[inline]
    pub fn prefetch(&self, fingerprint: Fingerprint) {
        prefetch(self.0.as_ptr().wrapping_add(scale(fingerprint, self.0.len())));
    }

    #[inline]
    pub fn word(&self, fingerprint: Fingerprint) -> &AtomicU64 {
        &self.0[scale(fingerprint, self.0.len())]
    }

    #[inline]
    fn bits(fingerprint: Fingerprint) -> u64 {
        let low = fingerprint.bits();
        1 << (low % 64) | 1 << (low / 64 % 64)
    }
}

/// Asking for zeros spares touching the pages now.
pub(super) fn zeroed_words(len: usize) -> Box<[AtomicU64]> {
    // SAFETY: zero is a valid `AtomicU64`.
    unsafe { Box::new_zeroed_slice(len).assume_init() }
}

/// The fingerprint's place among `len`.
#[inline]
pub(super) fn scale(fingerprint: Fingerprint, len: usize) -> usize {
    ((u64::from(fingerprint.bits()) * len as u64) >> Fingerprint::BITS) as usize
}
