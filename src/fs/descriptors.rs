//! Keeps a bounded number of descriptors open for any number of files.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

use super::File;
use super::os::{descriptor_limit, is_out_of_descriptors};

/// One file's place in a [`DescriptorCache`].
#[derive(Default)]
pub struct Slot(RwLock<Option<Arc<dyn File>>>);

impl Slot {
    /// A slot that no cache knows of, and that so stays open.
    pub fn pinned(file: Arc<dyn File>) -> Self {
        Self(RwLock::new(Some(file)))
    }
}

/// The slots of all of the process's caches.
static SLOTS: AtomicUsize = AtomicUsize::new(0);

/// Closes the descriptors that were opened longest ago. One that is in use closes after that use.
#[derive(Default)]
pub struct DescriptorCache {
    oldest_first: Mutex<VecDeque<Weak<Slot>>>,
}

impl DescriptorCache {
    /// All caches together take this fraction of the descriptors that the process may have.
    const SHARE: u64 = 4;
    const MAX_DESCRIPTORS: u64 = 16 << 10;
    /// Each may have this many, whatever the others have.
    const MIN_DESCRIPTORS: usize = 4;

    /// The slot's descriptor, from `open` if it has none.
    pub fn get(
        &self,
        slot: &Arc<Slot>,
        open: impl FnOnce() -> io::Result<Box<dyn File>>,
    ) -> io::Result<Arc<dyn File>> {
        if let Some(file) = &*slot.0.read() {
            return Ok(file.clone());
        }
        let file = Arc::<dyn File>::from(open()?);
        if slot.0.write().replace(file.clone()).is_none() {
            let mut oldest_first = self.oldest_first.lock();
            let of_others = SLOTS.fetch_add(1, Relaxed) - oldest_first.len();
            oldest_first.push_back(Arc::downgrade(slot));
            drop(oldest_first);
            self.shrink_to(Self::capacity(descriptor_limit(), of_others));
        }
        Ok(file)
    }

    /// Half of what the other caches leave. An idle one gives nothing back, so none may take all.
    fn capacity(limit: u64, of_others: usize) -> usize {
        let for_all = (limit / Self::SHARE).min(Self::MAX_DESCRIPTORS) as usize;
        (for_all.saturating_sub(of_others) / 2).max(Self::MIN_DESCRIPTORS)
    }

    /// Calls `open`, and again with the cache emptied if the process is out of descriptors.
    pub fn open_making_room<T>(&self, open: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match open() {
            Err(error) if is_out_of_descriptors(&error) && self.shrink_to(0) => open(),
            outcome => outcome,
        }
    }

    pub fn clear(&self) {
        self.shrink_to(0);
    }

    /// Says whether any slot was emptied.
    fn shrink_to(&self, capacity: usize) -> bool {
        let mut oldest_first = self.oldest_first.lock();
        let excess = oldest_first.len().saturating_sub(capacity);
        let evicted: Vec<_> = oldest_first.drain(..excess).filter_map(|it| it.upgrade()).collect();
        SLOTS.fetch_sub(excess, Relaxed);
        drop(oldest_first);
        evicted.iter().for_each(|slot| *slot.0.write() = None);
        !evicted.is_empty()
    }
}

impl Drop for DescriptorCache {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn caches_that_are_full_and_idle_leave_room_for_later_ones() {
        let mut taken = 0;
        let capacities = [(); 7].map(|()| {
            let capacity = DescriptorCache::capacity(1024, taken);
            taken += capacity;
            capacity
        });
        assert_eq!(capacities, [128, 64, 32, 16, 8, 4, 4]);
    }
}
