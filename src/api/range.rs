//! Ranges of keys, as callers write them.

use std::ops::{
    Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive,
};

/// A range of keys: `"a".."b"`, `bytes..`, `..=key`, `..`, or a pair of [`Bound`]s.
///
/// An empty or reversed range holds no keys.
pub trait KeyBounds {
    /// The lower bound.
    fn lower_bound(&self) -> Bound<&[u8]>;
    /// The upper bound.
    fn upper_bound(&self) -> Bound<&[u8]>;
}

macro_rules! key_bounds_for {
    ($($range:ty),*) => {$(
        impl<K: AsRef<[u8]>> KeyBounds for $range {
            fn lower_bound(&self) -> Bound<&[u8]> {
                RangeBounds::<K>::start_bound(self).map(K::as_ref)
            }

            fn upper_bound(&self) -> Bound<&[u8]> {
                RangeBounds::<K>::end_bound(self).map(K::as_ref)
            }
        }
    )*};
}

key_bounds_for!(
    Range<K>,
    RangeInclusive<K>,
    RangeFrom<K>,
    RangeTo<K>,
    RangeToInclusive<K>,
    (Bound<K>, Bound<K>)
);

impl KeyBounds for RangeFull {
    fn lower_bound(&self) -> Bound<&[u8]> {
        Bound::Unbounded
    }

    fn upper_bound(&self) -> Bound<&[u8]> {
        Bound::Unbounded
    }
}
