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
    #[inline(always)]
    pub const fn from_bits(bits: u32) -> Self {
        Self(bits & (u32::MAX >> 1))
    }

    /// The fingerprint as a number below 2^31.
    #[inline(always)]
    pub const fn bits(self) -> u32 {
        self.0
    }

    /// The fingerprint in the top bits of a word.
    #[inline(always)]
    pub(super) fn to_hash(self) -> u64 {
        u64::from(self.0) << (64 - Self::BITS)
    }

    #[inline(always)]
    pub(super) fn from_hash(hash: u64) -> Self {
        Self((hash >> (64 - Self::BITS)) as u32)
    }
}

/// One entry of a filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Located {
    /// The key's fingerprint.
    pub fingerprint: Fingerprint,
    /// Where the key is in its table.
    pub ordinal: Ordinal,
}

impl Located {
    /// One word that sorts as the entry does.
    #[inline(always)]
    pub(super) fn to_item(self) -> u64 {
        self.fingerprint.to_hash() | u64::from(self.ordinal)
    }

    #[inline(always)]
    pub(super) fn from_item(item: u64) -> Self {
        Self { fingerprint: Fingerprint::from_hash(item), ordinal: item as Ordinal }
    }
}
