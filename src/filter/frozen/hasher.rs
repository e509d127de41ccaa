//! The only way from a key to its fingerprint. The merge sees neither keys nor this module.

use twox_hash::XxHash3_64;

use super::fingerprint::Fingerprint;

#[cfg(test)]
thread_local! {
    static CALLS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

/// The top 31 bits of seeded XXH3-64. Tables depend on it, so it can never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyHasher {
    seed: u64,
}

impl KeyHasher {
    /// The hasher of a database with this seed.
    pub const fn new(seed: u64) -> Self {
        Self { seed }
    }

    /// The seed that it was made with.
    pub const fn seed(&self) -> u64 {
        self.seed
    }

    /// Hashes a key.
    #[inline]
    pub fn fingerprint(&self, key: &[u8]) -> Fingerprint {
        #[cfg(test)]
        CALLS.set(CALLS.get() + 1);
        Fingerprint::from_hash(XxHash3_64::oneshot_with_seed(self.seed, key))
    }

    /// How many keys this thread has hashed.
    #[cfg(test)]
    pub fn calls_on_this_thread() -> u64 {
        CALLS.get()
    }
}
