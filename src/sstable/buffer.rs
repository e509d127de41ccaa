//! Scratch memory that a thread reuses, so that a get or a short scan allocates none.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

/// A thread keeps this many buffers, of at most this size.
const MAX_SPARES: usize = 32;
const MAX_SPARE_BYTES: usize = 16 << 10;

thread_local!(static SPARES: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) });

/// Frees this thread's spares. Many threads that merge in turn would otherwise each keep theirs.
pub fn release_spare_buffers() {
    drop(SPARES.try_with(RefCell::take));
}

/// Bytes of no particular value. It only grows.
pub struct Buffer(Vec<u8>);

impl Buffer {
    #[inline]
    pub fn new() -> Self {
        Self(SPARES.try_with(|spares| spares.borrow_mut().pop()).ok().flatten().unwrap_or_default())
    }

    /// The bytes, of which there are now at least `len`. Those that it had are kept.
    #[inline]
    pub fn at_least(&mut self, len: usize) -> &mut [u8] {
        if self.0.len() < len {
            self.grow(len);
        }
        &mut self.0
    }

    #[cold]
    fn grow(&mut self, len: usize) {
        let len = if len < MAX_SPARE_BYTES { len.next_power_of_two().max(256) } else { len };
        self.0.reserve_exact(len - self.0.len());
        self.0.resize(len, 0);
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        // A thread that is ending has no use for spares.
        let _ = SPARES.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            if spares.len() < MAX_SPARES && self.0.len() <= MAX_SPARE_BYTES {
                spares.push(std::mem::take(&mut self.0));
            }
        });
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
