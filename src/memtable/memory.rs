//! Raw memory for a memtable, in huge pages where it is large enough.

use std::alloc::{self, Layout};
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

pub const HUGE_PAGE_BYTES: usize = 2 << 20;

/// An uninitialised allocation, aligned for anything that a memtable stores.
pub struct Block {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: a block only owns memory; those who read and write it answer for their own accesses.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    pub fn new(size_bytes: usize) -> Self {
        // Random access to small pages would miss the TLB as well as the cache.
        let huge = size_bytes >= HUGE_PAGE_BYTES;
        let layout =
            Layout::from_size_align(size_bytes.max(1), if huge { HUGE_PAGE_BYTES } else { 16 })
                .expect("a memtable's size is bounded");
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) });
        let start = start.unwrap_or_else(|| alloc::handle_alloc_error(layout));
        #[cfg(target_os = "linux")]
        if huge {
            // SAFETY: the range is ours, and this advice changes no contents.
            unsafe { libc::madvise(start.as_ptr().cast(), size_bytes, libc::MADV_HUGEPAGE) };
        }
        Self { start, layout }
    }

    pub fn raw(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.start, self.layout.size())
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: allocated in `new` with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) };
    }
}

/// Atomic words that start as zero.
pub struct Words(Block);

impl Words {
    pub fn zeroed(count: usize) -> Self {
        let block = Block::new(count * size_of::<AtomicU64>());
        // SAFETY: the whole block is ours to write.
        unsafe { block.start.write_bytes(0, block.layout.size()) };
        Self(block)
    }
}

impl Deref for Words {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        let count = self.0.layout.size() / size_of::<AtomicU64>();
        // SAFETY: the block is aligned and initialised, and is reached only through these atomics.
        unsafe { std::slice::from_raw_parts(self.0.start.as_ptr().cast(), count) }
    }
}
