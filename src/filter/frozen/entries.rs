//! Lists a filter's entries. Only tests and fuzz targets need to.

use super::fingerprint::{Fingerprint, Located, Ordinal};
use super::read::FrozenFilter;
use super::relocate::Relocate;

impl<'a> FrozenFilter<'a> {
    /// Every entry, in ascending order.
    pub fn entries(&self) -> impl Iterator<Item = Located> + use<'a> {
        self.stream(Unmoved).map(|item| Located {
            fingerprint: Fingerprint::from_hash(item),
            ordinal: item as Ordinal,
        })
    }
}

/// Keeps every entry as it is.
struct Unmoved;

impl Relocate for Unmoved {
    fn relocate(&self, ordinal: Ordinal) -> u32 {
        ordinal
    }

    fn keeps(_: u32) -> bool {
        true
    }
}
