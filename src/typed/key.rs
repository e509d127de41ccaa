//! Keys that sort as their types do.
//!
//! `storekey` encodes each field, and a tuple is its fields in turn. No field's encoding begins
//! another's of the same type, so that order is the tuple's, and its first fields are a prefix.
//! Fields are put together here because `storekey` 0.11 misreads one that follows a `Vec`.

use std::ops::{
    Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive,
};

use crate::KeyBounds;
use crate::slice::Slice;

/// A type of key: an integer, `bool`, `char`, `String`, `Vec<u8>`, `[u8; N]`, or a tuple of up to six
/// of these. Stored keys sort as [`Ord`] sorts the type.
///
/// A type of your own can borrow the encoding of one of those:
///
/// ```
/// use chastka::typed::{AsKey, Key};
///
/// struct UserId(u64);
///
/// impl AsKey<UserId> for UserId {
///     fn encode(&self, out: &mut Vec<u8>) {
///         self.0.encode(out);
///     }
/// }
///
/// impl Key for UserId {
///     fn decode(bytes: &mut &[u8]) -> Option<Self> {
///         u64::decode(bytes).map(Self)
///     }
/// }
/// ```
pub trait Key: AsKey<Self> + Sized {
    /// Takes one key off the front of `bytes`. `None` if they do not begin with one.
    fn decode(bytes: &mut &[u8]) -> Option<Self>;
}

/// What may be passed as a key of type `K`: a `K`, a reference to one, a `&str` for a `String`, a
/// `&[u8]` for a `Vec<u8>`, or a tuple of such.
pub trait AsKey<K> {
    /// Appends the key's bytes.
    fn encode(&self, out: &mut Vec<u8>);
}

/// The first fields of the tuple `K`, as a tuple: `("ada",)` for a `(String, u64)`.
pub trait KeyPrefix<K> {
    /// Appends the bytes with which the keys that have these fields begin.
    fn encode_prefix(&self, out: &mut Vec<u8>);
}

/// A range of keys of type `K`: `1..5`, `("ada", 0)..`, `..`, a pair of [`Bound`]s, or a [`KeySpan`].
pub trait KeyRange<K> {
    /// The range in bytes.
    fn span(&self) -> KeySpan;
}

/// A range of keys in bytes, whose bounds need not be keys themselves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeySpan(pub(super) (Bound<Slice>, Bound<Slice>));

impl KeySpan {
    pub(super) const ALL: Self = Self((Bound::Unbounded, Bound::Unbounded));

    /// Whether the range holds `key`.
    pub fn contains<K>(&self, key: &K) -> bool
    where
        K: Key,
    {
        self.0.contains(&Slice::from(encode::<K>(key)))
    }
}

impl KeyBounds for KeySpan {
    fn lower_bound(&self) -> Bound<&[u8]> {
        self.0.lower_bound()
    }

    fn upper_bound(&self) -> Bound<&[u8]> {
        self.0.upper_bound()
    }
}

/// Most keys fit in this, and so take one allocation.
const USUAL_KEY_BYTES: usize = 64;
const INFALLIBLE: &str = "a Vec takes any bytes";

#[inline]
pub(super) fn encode<K>(key: &impl AsKey<K>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(USUAL_KEY_BYTES);
    key.encode(&mut bytes);
    bytes
}

pub(super) fn encode_prefix<K>(prefix: &impl KeyPrefix<K>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(USUAL_KEY_BYTES);
    prefix.encode_prefix(&mut bytes);
    bytes
}

impl<K, T: AsKey<K> + ?Sized> AsKey<K> for &T {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        T::encode(self, out);
    }
}

macro_rules! scalar_keys {
    ($($scalar:ty),*) => {$(
        impl AsKey<$scalar> for $scalar {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                storekey::encode(out, self).expect(INFALLIBLE);
            }
        }

        impl Key for $scalar {
            #[inline]
            fn decode(bytes: &mut &[u8]) -> Option<Self> {
                <Self as storekey::Decode>::decode(&mut storekey::Reader::new(bytes)).ok()
            }
        }
    )*};
}

scalar_keys!(u8, u16, u32, u64, u128, i8, i16, i32, i64, i128, bool, char);

impl<const N: usize> AsKey<[u8; N]> for [u8; N] {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }
}

impl<const N: usize> Key for [u8; N] {
    #[inline]
    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        bytes.split_off(..N)?.try_into().ok()
    }
}

macro_rules! string_keys {
    ($($passed:ty => $key:ty),*) => {$(
        impl AsKey<$key> for $passed {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                storekey::Writer::new(out).write_slice(self.as_ref()).expect(INFALLIBLE);
            }
        }
    )*};
}

string_keys!(str => String, String => String, [u8] => Vec<u8>, Vec<u8> => Vec<u8>);

impl Key for Vec<u8> {
    #[inline]
    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let escaped = storekey::BorrowReader::new(bytes).read_escaped_slice().ok()?.as_bytes();
        let decoded = storekey::BorrowReader::new(escaped).read_cow().ok()?.into_owned();
        *bytes = &bytes[escaped.len()..];
        // The library lets any byte be escaped, which would give one key two encodings.
        let has_escapes = escaped.len() > decoded.len() + 1;
        (!has_escapes || encode::<Self>(&decoded) == escaped).then_some(decoded)
    }
}

impl Key for String {
    #[inline]
    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        Self::from_utf8(Vec::decode(bytes)?).ok()
    }
}

/// Takes a tuple's fields, each as its type, the type that is passed for it, and its index.
macro_rules! tuple_keys {
    ($($field:ident $passed:ident $index:tt),+) => {
        impl<$($field, $passed: AsKey<$field>),+> AsKey<($($field,)+)> for ($($passed,)+) {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                $(self.$index.encode(out);)+
            }
        }

        impl<$($field: Key),+> Key for ($($field,)+) {
            #[inline]
            fn decode(bytes: &mut &[u8]) -> Option<Self> {
                Some(($($field::decode(bytes)?,)+))
            }
        }

        tuple_keys!(prefixes [] $($field $passed)+);
    };
    (prefixes [$($first:ident $given:ident)*] $next:ident $passed:ident $($rest:ident $later:ident)*) => {
        impl<$($first, $given: AsKey<$first>,)* $next, $passed: AsKey<$next>, $($rest),*>
            KeyPrefix<($($first,)* $next, $($rest,)*)> for ($($given,)* $passed,)
        {
            fn encode_prefix(&self, out: &mut Vec<u8>) {
                AsKey::<($($first,)* $next,)>::encode(self, out);
            }
        }

        tuple_keys!(prefixes [$($first $given)* $next $passed] $($rest $later)*);
    };
    (prefixes [$($all:ident)*]) => {};
}

tuple_keys!(A PA 0);
tuple_keys!(A PA 0, B PB 1);
tuple_keys!(A PA 0, B PB 1, C PC 2);
tuple_keys!(A PA 0, B PB 1, C PC 2, D PD 3);
tuple_keys!(A PA 0, B PB 1, C PC 2, D PD 3, E PE 4);
tuple_keys!(A PA 0, B PB 1, C PC 2, D PD 3, E PE 4, F PF 5);

macro_rules! key_ranges {
    ($($range:ty),*) => {$(
        impl<K, T: AsKey<K>> KeyRange<K> for $range {
            fn span(&self) -> KeySpan {
                let bytes = |key: &T| Slice::from(encode(key));
                let start = RangeBounds::<T>::start_bound(self).map(bytes);
                KeySpan((start, RangeBounds::<T>::end_bound(self).map(bytes)))
            }
        }
    )*};
}

key_ranges!(
    Range<T>,
    RangeInclusive<T>,
    RangeFrom<T>,
    RangeTo<T>,
    RangeToInclusive<T>,
    (Bound<T>, Bound<T>)
);

impl<K> KeyRange<K> for RangeFull {
    fn span(&self) -> KeySpan {
        KeySpan::ALL
    }
}

impl<K> KeyRange<K> for KeySpan {
    fn span(&self) -> KeySpan {
        self.clone()
    }
}
