//! The fingerprints from which new rows' filters are built. A merge has none of these.

use super::build::{Builder, Filter, WantedFilter};
use super::fingerprint::Fingerprint;
use super::hasher::KeyHasher;

/// Those of the keys, and of the prefixes, whose filters have not been built yet, in order.
pub struct Fingerprints {
    hasher: KeyHasher,
    keys: Vec<Fingerprint>,
    prefixes: Vec<Fingerprint>,
}

impl Fingerprints {
    /// None so far.
    pub fn new(hasher: KeyHasher) -> Self {
        Self { hasher, keys: Vec::new(), prefixes: Vec::new() }
    }

    /// Adds the next key's.
    #[inline]
    pub fn push(&mut self, fingerprint: Fingerprint) {
        self.keys.push(fingerprint);
    }

    /// Hashes the next prefix.
    #[inline]
    pub fn push_prefix(&mut self, prefix: &[u8]) {
        self.prefixes.push(self.hasher.fingerprint(prefix));
    }

    /// Builds filters of keys, and takes their fingerprints off the front.
    pub fn take_key_filters(&mut self, wanted: impl Iterator<Item = WantedFilter>) -> Vec<Filter> {
        take_filters(&mut self.keys, wanted)
    }

    /// Builds filters of prefixes, and takes their fingerprints off the front.
    pub fn take_prefix_filters(
        &mut self,
        wanted: impl Iterator<Item = WantedFilter>,
    ) -> Vec<Filter> {
        take_filters(&mut self.prefixes, wanted)
    }
}

fn take_filters(
    fingerprints: &mut Vec<Fingerprint>,
    wanted: impl Iterator<Item = WantedFilter>,
) -> Vec<Filter> {
    let (mut builder, mut filters, mut taken) = (Builder::default(), Vec::new(), 0);
    for wanted in wanted {
        let own = &fingerprints[taken..][..wanted.shape.keys()];
        filters.push(builder.build_wanted(own.iter().copied(), &wanted));
        taken += own.len();
    }
    fingerprints.drain(..taken);
    filters
}
