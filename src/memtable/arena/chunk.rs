//! Uninitialised memory for a memtable's arena.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

/// Aligns a chunk for anything that the arena stores.
#[repr(align(16))]
struct Unit(#[expect(dead_code, reason = "only its size matters")] [u8; ALIGNMENT]);

pub const ALIGNMENT: usize = 16;

/// An allocation that is reached only through raw pointers.
pub struct Chunk(NonNull<[MaybeUninit<Unit>]>);

// SAFETY: a chunk only owns memory; those who read and write it answer for their own accesses.
unsafe impl Send for Chunk {}
// SAFETY: as above.
unsafe impl Sync for Chunk {}

impl Chunk {
    pub fn new(size_bytes: usize) -> Self {
        Self(NonNull::from(Box::leak(Box::new_uninit_slice(size_bytes.div_ceil(ALIGNMENT)))))
    }

    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.0.cast()
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        // SAFETY: this is the box that `new` leaked.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
