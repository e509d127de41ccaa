//! Uninitialised memory for a memtable's arena.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

/// Aligns a block for anything that the arena stores.
#[repr(align(16))]
struct Unit(#[expect(dead_code, reason = "only its size matters")] [u8; ALIGNMENT]);

pub const ALIGNMENT: usize = 16;

/// An allocation that is reached only through raw pointers.
pub struct Block(NonNull<[MaybeUninit<Unit>]>);

// SAFETY: a block only owns memory; those who read and write it answer for their own accesses.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    pub fn new(size_bytes: usize) -> Self {
        Self(NonNull::from(Box::leak(Box::new_uninit_slice(size_bytes.div_ceil(ALIGNMENT)))))
    }

    pub fn raw(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.0.cast(), self.0.len() * ALIGNMENT)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: this is the box that `new` leaked.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
