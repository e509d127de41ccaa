//! Ranges of keys, as callers write them.

use std::ops::{
    Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive,
};

use crate::entry::end_of_prefix;
use crate::slice::Slice;

/// A range of keys: `"a".."b"`, `bytes..`, `..=key`, `..`, a pair of [`Bound`]s, or a [`PrefixRange`].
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

/// The keys that begin with some bytes, as a range: for a cursor, or to narrow another range.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let db = chastka::Database::open(&dir)?;
/// use chastka::PrefixRange;
///
/// let mail = db.keyspace("mail")?;
/// mail.insert("ada/1", "Dear Ada")?;
/// mail.insert("adam/1", "Dear Adam")?;
/// let mut cursor = mail.reverse_cursor(PrefixRange::new("ada/"));
/// assert_eq!(cursor.next_row()?.unwrap().key(), b"ada/1");
///
/// assert_eq!(PrefixRange::new(b"a\xff").end(), Some(&b"b"[..]));
/// assert_eq!(PrefixRange::new(b"\xff").end(), None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct PrefixRange {
    start: Slice,
    end: Option<Slice>,
}

impl PrefixRange {
    /// The keys that begin with `prefix`.
    pub fn new(prefix: impl AsRef<[u8]>) -> Self {
        let prefix = prefix.as_ref();
        Self { start: prefix.into(), end: end_of_prefix(&mut prefix.to_vec()).map(Slice::from) }
    }

    /// The least key above the range. `None` if every byte of the prefix is `0xff`, or it has none.
    pub fn end(&self) -> Option<&[u8]> {
        self.end.as_deref()
    }
}

impl KeyBounds for PrefixRange {
    fn lower_bound(&self) -> Bound<&[u8]> {
        Bound::Included(&self.start)
    }

    fn upper_bound(&self) -> Bound<&[u8]> {
        self.end().map_or(Bound::Unbounded, Bound::Excluded)
    }
}
