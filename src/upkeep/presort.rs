//! Says when the flush thread should sort the active memtable's new keys, and mark their prefixes. It
//! does so as they come, so that the first scan is not left with them all.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The keys are sorted this many times as a memtable fills.
const STEPS: usize = 32;
/// Less than this is sorted in no time by whoever needs it.
const MIN_STEP_BYTES: usize = 512 << 10;

pub struct Presorter {
    step_bytes: usize,
    unsorted_bytes: AtomicUsize,
}

impl Presorter {
    pub fn new(memtable_bytes: usize) -> Self {
        Self { step_bytes: (memtable_bytes / STEPS).max(MIN_STEP_BYTES), unsorted_bytes: 0.into() }
    }

    /// Says whether these bytes make a step due.
    pub fn count(&self, written_bytes: usize) -> bool {
        let before = self.unsorted_bytes.fetch_add(written_bytes, Relaxed);
        before < self.step_bytes && before + written_bytes >= self.step_bytes
    }

    /// Says whether a step is due, which the caller must then take.
    pub fn take_due_step(&self) -> bool {
        let is_due = self.unsorted_bytes.load(Relaxed) >= self.step_bytes;
        is_due && self.unsorted_bytes.swap(0, Relaxed) > 0
    }
}

#[cfg(all(test, not(feature = "shuttle")))]
mod tests {
    use std::time::Duration;

    use crate::filter::frozen::KeyHasher;
    use crate::sim::Disk;
    use crate::{Database, Durability, KeyspaceOptions, Prefix};

    #[test]
    fn the_first_scan_of_a_prefix_after_many_writes_hashes_few_of_them() {
        const WRITES: u32 = 2000;
        let builder = Database::builder("/db").simulated(&Disk::new(1)).background_threads(true);
        let db = builder.durability(Durability::Buffered).memtable_size(16 << 20).open().unwrap();
        let options = KeyspaceOptions::new().prefix(Prefix::Bytes(4));
        let rows = db.create_keyspace("rows", options).unwrap();
        // Each round gives the flush thread longer.
        let hashed = (0..6_u32).map(|round| {
            let owners = (round * WRITES..).take(WRITES as usize).map(u32::to_be_bytes);
            owners.clone().for_each(|owner| rows.insert(owner, [0; 1000]).unwrap());
            std::thread::sleep(Duration::from_millis(20) * 3_u32.pow(round));
            let before = KeyHasher::calls_on_this_thread();
            assert_eq!(rows.prefix([0xff; 4]).count(), 0);
            let hashed = KeyHasher::calls_on_this_thread() - before;
            assert!(owners.into_iter().all(|owner| rows.prefix(owner).count() == 1));
            hashed
        });
        assert!(hashed.into_iter().any(|hashed| hashed < u64::from(WRITES / 2)));
    }
}
