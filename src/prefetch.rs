//! Asks the processor for memory before it is needed, so that cache misses overlap.

/// Starts loading the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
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
#[cfg_attr(windows, expect(dead_code, reason = "only maps use it"))]
pub fn prefetch_fleeting(start: *const u8, len: usize) {
    for address in [len / 2, len].map(|offset| start.wrapping_add(offset)) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch never faults, whatever the address.
        unsafe {
            std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_NTA);
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: as above.
        unsafe {
            std::arch::asm!("prfm pldl1strm, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        }
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let _ = address;
    }
}
