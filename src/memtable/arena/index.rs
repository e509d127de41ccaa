//! Finds a key's newest version by fingerprint, so that gets and writes never walk the skiplist.

use std::num::NonZeroU32;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{Address, KeySlot};
use crate::filter::frozen::Fingerprint;
use crate::memtable::marks::{Marks, scale, zeroed_words};
use crate::prefetch::prefetch;

/// Where a key is, or would go.
pub(super) struct Probe {
    pub slot: KeySlot,
    pub newest: Option<Address>,
}

/// A fixed table with linear probing. Each slot is zero, or a fingerprint above an address.
/// A key keeps its slot for ever.
pub(super) struct HashIndex {
    slots: Box<[AtomicU64]>,
    /// A tenth of the slots' size, so it stays in the cache. Most gets are for keys that are not here.
    marks: Marks,
}

impl HashIndex {
    pub fn new(max_keys: usize) -> Self {
        Self { slots: zeroed_words(max_keys + max_keys / 3 + 1), marks: Marks::new(max_keys) }
    }

    /// Writes to the key's pages, and changes nothing. A new page that is read first faults twice,
    /// and the second fault interrupts every other core.
    #[inline]
    pub fn touch(&self, fingerprint: Fingerprint) {
        for word in [&self.slots[self.home(fingerprint)], self.marks.word(fingerprint)] {
            let _ = word.compare_exchange(0, 0, Relaxed, Relaxed);
        }
    }

    /// False if no published key has this fingerprint.
    #[inline]
    pub fn may_hold(&self, fingerprint: Fingerprint) -> bool {
        self.marks.may_hold(fingerprint)
    }

    #[inline]
    pub fn prefetch(&self, fingerprint: Fingerprint) {
        self.prefetch_mark(fingerprint);
        self.prefetch_slot(KeySlot(self.home(fingerprint) as u32));
    }

    #[inline]
    pub fn prefetch_mark(&self, fingerprint: Fingerprint) {
        self.marks.prefetch(fingerprint);
    }

    #[inline]
    pub fn prefetch_slot(&self, slot: KeySlot) {
        prefetch(self.slots.as_ptr().wrapping_add(slot.0 as usize));
    }

    #[inline]
    pub fn probe(&self, fingerprint: Fingerprint, is_key: impl Fn(Address) -> bool) -> Probe {
        let mut slot = self.home(fingerprint);
        loop {
            let word = self.slots[slot].load(Acquire);
            let newest = address_in(word);
            if newest.is_none_or(|address| fingerprint_in(word) == fingerprint && is_key(address)) {
                return Probe { slot: KeySlot(slot as u32), newest };
            }
            slot = if slot + 1 == self.slots.len() { 0 } else { slot + 1 };
        }
    }

    /// Only the memtable's writer may call this.
    #[inline]
    pub fn publish(&self, slot: KeySlot, fingerprint: Fingerprint, newest: Address) {
        self.marks.add(fingerprint);
        let word = u64::from(fingerprint.bits()) << 32 | u64::from(newest.0.get());
        self.slots[slot.0 as usize].store(word, Release);
    }

    /// The newest version in a slot that a key has taken.
    #[inline]
    pub fn newest(&self, slot: KeySlot) -> Address {
        address_in(self.slots[slot.0 as usize].load(Acquire)).expect("the slot is taken")
    }

    /// What each slot holds.
    pub fn slots(&self) -> impl ExactSizeIterator<Item = Option<Address>> {
        self.slots.iter().map(|slot| address_in(slot.load(Acquire)))
    }

    #[inline]
    pub fn fingerprint(&self, slot: KeySlot) -> Fingerprint {
        fingerprint_in(self.slots[slot.0 as usize].load(Acquire))
    }

    #[inline]
    fn home(&self, fingerprint: Fingerprint) -> usize {
        scale(fingerprint, self.slots.len())
    }
}

#[inline]
fn address_in(word: u64) -> Option<Address> {
    NonZeroU32::new(word as u32).map(Address)
}

#[inline]
fn fingerprint_in(word: u64) -> Fingerprint {
    Fingerprint::from_bits((word >> 32) as u32)
}
