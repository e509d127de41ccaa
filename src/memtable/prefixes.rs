//! Which prefixes a memtable may hold, known without putting its keys in order.
//!
//! Writers know nothing of it. The flush thread marks the prefixes of new keys as they come, and a
//! scan that asks first marks those that are left.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::Memtable;
use super::marks::Marks;
use crate::entry::Seq;
use crate::filter::frozen::Fingerprint;
use crate::sync::Mutex;

pub(super) struct PrefixMarks {
    max_keys: usize,
    marks: OnceLock<Marks>,
    /// The keys written up to this sequence number are marked.
    through: AtomicU64,
    marking: Mutex<()>,
}

impl PrefixMarks {
    pub fn new(base: Seq, max_keys: usize) -> Self {
        Self { max_keys, marks: OnceLock::new(), through: base.0.into(), marking: Mutex::new(()) }
    }
}

impl Memtable {
    /// Requests the memory that [`Self::may_hold_prefix`] reads.
    #[inline]
    pub fn prefetch_prefix(&self, fingerprint: Fingerprint) {
        self.prefixes.marks.get().inspect(|marks| marks.prefetch(fingerprint));
    }

    /// False if no key written up to `at` has a prefix with this fingerprint. `hash_prefix` gives the
    /// fingerprint of a key's prefix, and must give every caller the same.
    #[inline]
    pub fn may_hold_prefix(
        &self,
        fingerprint: Fingerprint,
        at: Seq,
        hash_prefix: impl FnMut(&[u8]) -> Option<Fingerprint>,
    ) -> bool {
        let through = self.prefixes.through.load(Acquire);
        if through < at.0 && through < self.last_seq().0 {
            self.mark_prefixes(hash_prefix);
        }
        self.prefixes.marks.get().is_some_and(|marks| marks.may_hold(fingerprint))
    }

    /// Marks the keys that nobody has yet. `hash_prefix` is as for [`Self::may_hold_prefix`].
    #[inline(never)]
    pub fn mark_prefixes(&self, mut hash_prefix: impl FnMut(&[u8]) -> Option<Fingerprint>) {
        let PrefixMarks { max_keys, marks, through, marking } = &self.prefixes;
        let _marking = marking.lock();
        let marks = marks.get_or_init(|| Marks::new(*max_keys));
        let target = self.last_seq();
        let writes = self.writes_after(Seq(through.load(Acquire)));
        writes.filter_map(|entry| hash_prefix(entry.key())).for_each(|prefix| marks.add(prefix));
        through.store(target.0, Release);
    }
}
