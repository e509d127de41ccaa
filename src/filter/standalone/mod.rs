//! The filter that stands alone.

mod bytes;
mod options;
mod rebuild;
mod view;

use std::fmt;

use twox_hash::XxHash3_64;

pub use options::FilterOptions;
pub use view::{Run, Slot, SlotEntry, SlotView};

use super::cpu::with_cpu_features;
use super::table::{Geometry, Split, TableBuf};
use crate::error::{FilterError, Result};

/// How many probes a batch starts loading before it needs the first.
const PREFETCH_DISTANCE: usize = 32;

/// A multiset of fingerprints that answers "perhaps" or "no" for a key.
///
/// Duplicates are kept, so removing one key never hides another with the same fingerprint. A method
/// that takes a fingerprint ignores any bits above [`fingerprint_bits`](Self::fingerprint_bits).
///
/// `QuotientFilter<&[u8]>` is a read-only filter over borrowed bytes: see [`Self::in_place`].
#[derive(Clone, PartialEq, Eq)]
pub struct QuotientFilter<B = Vec<u8>> {
    table: TableBuf<B>,
    len: usize,
    seed: u64,
}

/// The most entries that `slots` slots take: 95%, past which inserts slow down steeply.
fn capacity_of(slots: usize) -> usize {
    slots - slots / 20
}

/// The fewest slots that take `capacity` entries.
fn slots_for(capacity: usize) -> usize {
    capacity.saturating_add(capacity.saturating_sub(1) / 19)
}

impl QuotientFilter {
    /// An empty filter for `capacity` keys, whose false-positive rate stays within the one given.
    ///
    /// [`FilterOptions`] also sets the seed, and reserves bits for growth.
    pub fn new(capacity: usize, false_positive_rate: f64) -> Result<Self> {
        FilterOptions::new(capacity, false_positive_rate).build()
    }

    /// An empty filter of 2^`quotient_bits` slots. The two widths add up to at most 64.
    pub fn with_bits(quotient_bits: u32, remainder_bits: u32) -> Result<Self> {
        FilterOptions::with_bits(quotient_bits, remainder_bits).build()
    }

    /// Adds one copy of the key's fingerprint. Fails if the filter is full.
    #[inline]
    pub fn insert(&mut self, key: impl AsRef<[u8]>) -> Result<()> {
        self.insert_fingerprint(self.fingerprint(key))
    }

    /// Adds one copy of a fingerprint. Fails if the filter is full.
    pub fn insert_fingerprint(&mut self, fingerprint: u64) -> Result<()> {
        if self.len >= self.capacity() {
            return Err(FilterError::Full { capacity: self.capacity() }.into());
        }
        self.len += 1;
        with_cpu_features(
            #[inline(always)]
            |cpu| self.table.insert(cpu, self.geometry().split(fingerprint)),
        );
        Ok(())
    }

    /// Removes one copy of the key's fingerprint, and says whether there was one.
    ///
    /// Remove only keys that were inserted: any other may be a false positive, and take away the
    /// fingerprint of a key that was.
    #[inline]
    pub fn remove(&mut self, key: impl AsRef<[u8]>) -> bool {
        self.remove_fingerprint(self.fingerprint(key))
    }

    /// Removes one copy of a fingerprint, and says whether there was one.
    pub fn remove_fingerprint(&mut self, fingerprint: u64) -> bool {
        let removed = with_cpu_features(
            #[inline(always)]
            |cpu| self.table.remove(cpu, self.geometry().split(fingerprint)),
        );
        self.len -= usize::from(removed);
        removed
    }
}

impl<B: AsRef<[u8]>> QuotientFilter<B> {
    /// The key's fingerprint: the top bits of its seeded XXH3-64 hash.
    #[inline]
    pub fn fingerprint(&self, key: impl AsRef<[u8]>) -> u64 {
        XxHash3_64::oneshot_with_seed(self.seed, key.as_ref()) >> (64 - self.fingerprint_bits())
    }

    /// False if the key is certainly absent.
    #[inline]
    pub fn contains(&self, key: impl AsRef<[u8]>) -> bool {
        self.contains_fingerprint(self.fingerprint(key))
    }

    /// Whether the filter holds this fingerprint.
    #[inline]
    pub fn contains_fingerprint(&self, fingerprint: u64) -> bool {
        with_cpu_features(
            #[inline(always)]
            move |cpu| {
                let (table, split) = (self.table.as_table(), self.geometry().split(fingerprint));
                table.prefetch_remainders(split.quotient);
                table.contains(cpu, split)
            },
        )
    }

    /// The copies of the key, and of any keys that share its fingerprint.
    #[inline]
    pub fn count(&self, key: impl AsRef<[u8]>) -> usize {
        self.count_fingerprint(self.fingerprint(key))
    }

    /// The copies of this fingerprint.
    pub fn count_fingerprint(&self, fingerprint: u64) -> usize {
        with_cpu_features(
            #[inline(always)]
            |cpu| self.table.as_table().find(cpu, self.geometry().split(fingerprint)).len(),
        )
    }

    /// [`Self::contains`] for each key, in order. Faster, because the cache misses overlap.
    pub fn contains_many(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<bool> {
        self.contains_many_fingerprints(keys.into_iter().map(|key| self.fingerprint(key)))
    }

    /// [`Self::contains_fingerprint`] for each fingerprint, in order.
    pub fn contains_many_fingerprints(
        &self,
        fingerprints: impl IntoIterator<Item = u64>,
    ) -> Vec<bool> {
        let fingerprints = fingerprints.into_iter();
        let mut answers = Vec::with_capacity(fingerprints.size_hint().0);
        with_cpu_features(
            #[inline(always)]
            |cpu| {
                let table = self.table.as_table();
                let mut loading = [Split { quotient: 0, remainder: 0 }; PREFETCH_DISTANCE];
                let mut started = 0;
                for fingerprint in fingerprints {
                    let split = table.geometry.split(fingerprint);
                    table.prefetch(split.quotient);
                    let due = std::mem::replace(&mut loading[started % PREFETCH_DISTANCE], split);
                    if started >= PREFETCH_DISTANCE {
                        answers.push(table.contains(cpu, due));
                    }
                    started += 1;
                }
                for index in answers.len()..started {
                    answers.push(table.contains(cpu, loading[index % PREFETCH_DISTANCE]));
                }
            },
        );
        answers
    }

    /// Every fingerprint in ascending order, duplicates included.
    pub fn fingerprints(&self) -> impl Iterator<Item = u64> {
        self.table.as_table().fingerprints()
    }

    /// The slots, runs and clusters, for learning and debugging.
    pub fn view(&self) -> SlotView<'_> {
        SlotView::new(self.table.as_table())
    }

    /// The number of fingerprints, duplicates included.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no fingerprints.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The most fingerprints that fit: 95% of the slots, rounded up.
    pub fn capacity(&self) -> usize {
        capacity_of(self.slots())
    }

    /// The number of slots that a fingerprint can call home.
    pub fn slots(&self) -> usize {
        self.geometry().home_slots()
    }

    /// The width of a fingerprint. Merging and resizing never change it.
    #[inline]
    pub fn fingerprint_bits(&self) -> u32 {
        self.geometry().fingerprint_bits()
    }

    /// The bits of a fingerprint that a slot stores.
    pub fn remainder_bits(&self) -> u32 {
        self.geometry().remainder_bits()
    }

    /// The seed of the hash.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The chance that an absent key is accepted now: 1 - e^(-len / 2^`fingerprint_bits`).
    pub fn false_positive_rate(&self) -> f64 {
        self.geometry().false_positive_rate(self.len)
    }

    /// The memory that the slots and their metadata take.
    pub fn size_bytes(&self) -> usize {
        let table = self.table.as_table();
        table.blocks.len() + table.remainders.len()
    }

    #[inline(always)]
    fn geometry(&self) -> &Geometry {
        self.table.as_table().geometry
    }
}

impl<B: AsRef<[u8]>> fmt::Debug for QuotientFilter<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QuotientFilter")
            .field("len", &self.len)
            .field("slots", &self.slots())
            .field("fingerprint_bits", &self.fingerprint_bits())
            .field("seed", &self.seed)
            .finish_non_exhaustive()
    }
}
