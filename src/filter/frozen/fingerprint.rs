//! What a filter holds for each key.

/// A key's position among the distinct keys of its table.
pub type Ordinal = u32;

/// 31 bits of a key's hash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint(u32);

impl Fingerprint {
    /// The width of a fingerprint.
    pub const BITS: u32 = 31;

    /// Keeps the low 31 bits.
    #[inline]
    pub const fn from_bits(bits: u32) -> Self {
        Self(bits & (u32::MAX >> 1))
    }

    /// The fingerprint as a number below 2^31.
    #[inline]
    pub const fn bits(self) -> u32 {
        self.0
    }

    /// The fingerprint in the top bits of a word.
    #[inline]
    pub(super) fn to_hash(self) -> u64 {
        u64::from(self.0) << (64 - Self::BITS)
    }

    #[inline]
    pub(super) fn from_hash(hash: u64) -> Self {
        Self((hash >> (64 - Self::BITS)) as u32)
    }
}

/// One entry of a filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Located {
    /// The key's fingerprint.
    pub fingerprint: Fingerprint,
    /// Where the key is among those that the filter covers.
    pub ordinal: Ordinal,
}
