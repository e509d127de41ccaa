//! Chooses between POPCNT with BMI2 and portable code, at run time. On 64-bit Arm there is nothing
//! to detect: the portable code uses NEON.

/// What the processor can do. It is a constant inside [`with_cpu_features`], so asking is free.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    has_bmi2: bool,
}

impl Cpu {
    /// Uses no optional instruction.
    pub const PORTABLE: Self = Self { has_bmi2: false };

    /// Clears the `count` lowest set bits of `word`. `count` is below 64.
    #[inline(always)]
    pub(super) fn clear_lowest_ones(self, word: u64, count: u32) -> u64 {
        if self.has_bmi2 {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: only `with_bmi2` sets the flag, and it runs only where BMI2 was detected.
            return unsafe { std::arch::x86_64::_pdep_u64(u64::MAX << count, word) };
        }
        super::select::clear_lowest_ones(word, count)
    }
}

/// Runs `work`, compiled once with POPCNT and BMI2 and once without.
///
/// Only inlined code gains the instructions: write `#[inline(always)] |cpu| ...`, and mark the
/// functions between the closure and the filter likewise.
#[inline(always)]
pub fn with_cpu_features<R>(work: impl FnOnce(Cpu) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if has_bmi2() {
        // SAFETY: the three features have been detected.
        return unsafe { with_bmi2(work) };
    }
    without_bmi2(work)
}

/// Remembers the answer, which is cheaper than asking for three features on every probe.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn has_bmi2() -> bool {
    static DETECTED: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        is_x86_feature_detected!("popcnt")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
    });
    *DETECTED
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "popcnt,bmi1,bmi2")]
fn with_bmi2<R>(work: impl FnOnce(Cpu) -> R) -> R {
    work(Cpu { has_bmi2: true })
}

/// Out of line on x86-64, so that callers do not set up a frame for code that seldom runs.
#[cfg_attr(target_arch = "x86_64", inline(never))]
fn without_bmi2<R>(work: impl FnOnce(Cpu) -> R) -> R {
    work(Cpu::PORTABLE)
}
