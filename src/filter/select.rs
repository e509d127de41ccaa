//! Select without `pdep`, and without a branch: a multiplication finds the byte, and a table the bit.

use std::hint::select_unpredictable;

const EACH_BYTE: u64 = u64::MAX / 0xff;

/// `[n][byte]` is the place of the set bit of `byte` that has `n` others above it.
static PLACES_FROM_TOP: [[u8; 256]; 8] = {
    let mut places = [[0; 256]; 8];
    let mut at = 0;
    while at < 256 * 8 {
        let (byte, place) = (at / 8, at % 8);
        if byte >> place & 1 == 1 {
            places[usize::count_ones(byte >> place) as usize - 1][byte] = place as u8;
        }
        at += 1;
    }
    places
};

/// Clears the `count` lowest set bits of `word`. `count` is below 64.
#[inline(always)]
pub fn clear_lowest_ones(word: u64, count: u32) -> u64 {
    // Each byte becomes 127, plus the ones up to its end, less `count`. So its top bit says that a
    // one is left there or below, and in the first such byte the low bits say how many more are.
    let totals = (ones_in_each_byte(word) + u64::from(127 - count)).wrapping_mul(EACH_BYTE);
    let has_ones_left = totals & EACH_BYTE << 7;
    let shift = has_ones_left.trailing_zeros() & 56;
    let place = PLACES_FROM_TOP[(totals >> shift) as usize % 8][usize::from((word >> shift) as u8)];
    select_unpredictable(has_ones_left == 0, 0, word) & u64::MAX << shift << place
}

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
#[inline(always)]
fn ones_in_each_byte(word: u64) -> u64 {
    use std::arch::aarch64::{vcnt_u8, vcreate_u8, vget_lane_u64, vreinterpret_u64_u8};
    // SAFETY: the target has NEON.
    unsafe { vget_lane_u64::<0>(vreinterpret_u64_u8(vcnt_u8(vcreate_u8(word)))) }
}

#[cfg(not(all(target_arch = "aarch64", target_feature = "neon")))]
#[inline(always)]
fn ones_in_each_byte(word: u64) -> u64 {
    let pairs = word - (word >> 1 & (0x55 * EACH_BYTE));
    let nibbles = (pairs & (0x33 * EACH_BYTE)) + (pairs >> 2 & (0x33 * EACH_BYTE));
    (nibbles + (nibbles >> 4)) & (0x0f * EACH_BYTE)
}

#[cfg(test)]
mod tests {
    use crate::filter::cpu::{Cpu, with_cpu_features};

    #[test]
    fn every_path_clears_what_one_bit_at_a_time_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let lone_bytes = (0..256 * 8).map(|at: u64| (at / 8) << (at % 8 * 8));
        let random = (0..2000).map(|round| {
            // Every density, from a bit or two to a half.
            (0..=round % 6).fold(u64::MAX, |word, _| word & rng.u64(..))
        });
        for word in lone_bytes.chain(random).flat_map(|word| [word, !word]) {
            let mut expected = word;
            for count in 0..64 {
                let detected = with_cpu_features(|cpu| cpu.clear_lowest_ones(word, count));
                let portable = Cpu::PORTABLE.clear_lowest_ones(word, count);
                assert_eq!([portable, detected], [expected; 2], "{count} ones of {word:#x}");
                expected &= expected.wrapping_sub(1);
            }
        }
    }
}
