//! Asks the processor for memory before it is needed, so that cache misses overlap.

/// Starts loading the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Starts loading `len` bytes from `start` on, which need not be valid.
#[inline(always)]
pub fn prefetch_bytes(start: *const u8, len: usize) {
    const LINE_BYTES: usize = 64;
    // The count does not depend on where `start` falls in its line, so the loop is predicted.
    for line in 0..len.div_ceil(LINE_BYTES) {
        prefetch(start.wrapping_add(line * LINE_BYTES));
    }
    prefetch(start.wrapping_add(len));
}

/// Starts loading the middle and the end of a few bytes that should not stay in the outer caches.
#[inline(always)]
pub fn prefetch_fleeting(start: *const u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    for offset in [len / 2, len] {
        use std::arch::x86_64::{_MM_HINT_NTA, _mm_prefetch};
        // SAFETY: a prefetch never faults, whatever the address.
        unsafe { _mm_prefetch(start.wrapping_add(offset).cast(), _MM_HINT_NTA) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (start, len);
}
