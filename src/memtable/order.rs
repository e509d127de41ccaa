//! The memtable's ordered index: a skiplist with one node for each key.
//!
//! Nodes are never replaced or removed. So none is freed before the list itself, and walking it
//! needs no epoch guard.

use std::cmp::Ordering;
use std::ops::Bound;
use std::ptr::NonNull;

use crossbeam_epoch::Guard;
use crossbeam_skiplist::base::{self, SkipList};

use super::arena::KeySlot;
use crate::entry::{Direction, abbreviate, common_prefix_len};

/// A key that lives elsewhere, with enough of it inline to settle most comparisons.
#[derive(Clone, Copy)]
pub struct OrderedKey {
    abbreviation: [u64; 2],
    start: NonNull<u8>,
    len: u32,
    /// The key's slot in the hash index.
    pub slot: KeySlot,
}

// SAFETY: it points at bytes that never change.
unsafe impl Send for OrderedKey {}
// SAFETY: as above.
unsafe impl Sync for OrderedKey {}

impl OrderedKey {
    /// # Safety
    /// `key` must outlive the result, and any list that it joins.
    #[inline]
    pub unsafe fn new(key: &[u8], slot: KeySlot) -> Self {
        // A longer bound orders against every stored key as its first 4 GiB do.
        let len = key.len().try_into().unwrap_or(u32::MAX);
        Self { abbreviation: halves(key), start: NonNull::from(key).cast(), len, slot }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: promised to `new`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len as usize) }
    }
}

#[inline]
fn halves(key: &[u8]) -> [u64; 2] {
    let abbreviation = abbreviate(key);
    [(abbreviation >> 64) as u64, abbreviation as u64]
}

impl Ord for OrderedKey {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let whole = |[high, low]: [u64; 2]| u128::from(high) << 64 | u128::from(low);
        let (ours, theirs) = (whole(self.abbreviation), whole(other.abbreviation));
        if ours == theirs { self.bytes().cmp(other.bytes()) } else { ours.cmp(&theirs) }
    }
}

impl PartialOrd for OrderedKey {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for OrderedKey {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for OrderedKey {}

pub fn sort(keys: &mut [OrderedKey]) {
    let [first, _, ..] = *keys else { return };
    let differing = |bits, key: &OrderedKey| bits | (key.abbreviation[0] ^ first.abbreviation[0]);
    if keys.iter().fold(0, differing).leading_zeros() / u8::BITS <= 4 {
        return keys.sort_unstable();
    }
    // Bytes that every key shares would only make the abbreviations tie.
    let shared = |len, key: &OrderedKey| common_prefix_len(&first.bytes()[..len], key.bytes());
    let shared_len = keys.iter().fold(first.bytes().len(), shared);
    keys.iter_mut().for_each(|key| key.abbreviation = halves(&key.bytes()[shared_len..]));
    keys.sort_unstable();
    keys.iter_mut().for_each(|key| key.abbreviation = halves(key.bytes()));
}

fn no_guard() -> &'static Guard {
    // SAFETY: nothing is ever unlinked, so there is no reclamation to guard against.
    unsafe { crossbeam_epoch::unprotected() }
}

pub struct Order(SkipList<OrderedKey, ()>);

impl Order {
    pub fn new() -> Self {
        Self(SkipList::new(crossbeam_epoch::default_collector().clone()))
    }

    /// Adds keys, which ascend.
    ///
    /// They go in from the greatest to the least, so each insertion stops at nodes that the last
    /// one left in the cache, and neighbouring keys lie side by side in memory.
    pub fn extend(&self, keys: &[OrderedKey]) {
        for &key in keys.iter().rev() {
            self.0.get_or_insert(key, (), no_guard()).release(no_guard());
        }
    }

    pub fn seek(&self, boundary: &[u8], direction: Direction) -> Option<Place<'_>> {
        // SAFETY: the result lives only for this call.
        let boundary = unsafe { OrderedKey::new(boundary, KeySlot::default()) };
        let entry = match direction {
            Direction::Forward => self.0.lower_bound(Bound::Included(&boundary), no_guard()),
            Direction::Backward => self.0.upper_bound(Bound::Excluded(&boundary), no_guard()),
        };
        entry.map(Place)
    }
}

/// A node of an [`Order`].
#[derive(Clone)]
pub struct Place<'a>(base::Entry<'a, 'a, OrderedKey, ()>);

// SAFETY: only its guard ties an entry to a thread, and this one is the stateless dummy.
unsafe impl Send for Place<'_> {}

impl<'a> Place<'a> {
    #[inline]
    pub fn key(&self) -> &'a OrderedKey {
        self.0.key()
    }

    #[inline]
    pub fn step(&self, direction: Direction) -> Option<Self> {
        match direction {
            Direction::Forward => self.0.next().map(Self),
            Direction::Backward => self.0.prev().map(Self),
        }
    }
}
