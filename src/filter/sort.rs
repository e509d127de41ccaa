//! Puts words whose high bits are hashes in order, with few branches that depend on them.

use super::cpu::with_cpu_features;

/// Below this, clearing the counters costs more than comparing.
const MIN_RADIX_ITEMS: usize = 96;
const MAX_DIGIT_BITS: u32 = 11;
/// Radix passes cover this many bits beyond log2 of the item count, which leaves few ties.
const SPARE_BITS: u32 = 5;

type Counters = [u32; 1 << MAX_DIGIT_BITS];

/// Sorts, keeping its scratch space between calls.
#[derive(Default)]
pub struct Sorter {
    scratch: Vec<u64>,
}

impl Sorter {
    /// Sorts any items; quickly if they differ only in their `varying_bits` lowest bits, and are
    /// spread evenly over those.
    pub fn sort(&mut self, items: &mut [u64], varying_bits: u32) {
        if items.len() < MIN_RADIX_ITEMS || u32::try_from(items.len()).is_err() {
            return items.sort_unstable();
        }
        with_cpu_features(
            #[inline(always)]
            |_| self.radix_sort(items, varying_bits),
        );
    }

    /// Merges two ascending lists.
    pub fn merge(&mut self, mut left: &[u64], mut right: &[u64]) -> &[u64] {
        let len = left.len() + right.len();
        let mut out = grown(&mut self.scratch, len);
        // Each step waits for the one before, so two chains work inwards from the ends. Neither
        // list can run out within a round.
        while let steps @ 1.. = left.len().min(right.len()) / 2 {
            let (mut l, mut r, mut l_end, mut r_end) = (0, 0, left.len(), right.len());
            let (front, rest) = out.split_at_mut(steps);
            let (middle, back) = rest.split_at_mut(rest.len() - steps);
            for (front, back) in front.iter_mut().zip(back.iter_mut().rev()) {
                let (a, b, y, z) = (left[l], right[r], left[l_end - 1], right[r_end - 1]);
                (*front, *back) = (a.min(b), y.max(z));
                (l, r) = (l + usize::from(a <= b), r + usize::from(a > b));
                (l_end, r_end) = (l_end - usize::from(y > z), r_end - usize::from(y <= z));
            }
            (left, right, out) = (&left[l..l_end], &right[r..r_end], middle);
        }
        out[..left.len()].copy_from_slice(left);
        out[left.len()..].copy_from_slice(right);
        // This sort finds the two ascending stretches, so it is linear however uneven they are.
        out.sort();
        &self.scratch[..len]
    }

    #[inline(always)]
    fn radix_sort(&mut self, items: &mut [u64], varying_bits: u32) {
        let scratch = grown(&mut self.scratch, items.len());
        let digit_bits = (items.len().ilog2() + SPARE_BITS).div_ceil(2).min(MAX_DIGIT_BITS);
        let low_shift = varying_bits.saturating_sub(2 * digit_bits);
        let high_shift = low_shift + digit_bits;
        let mask = ((1 << digit_bits) - 1) % (1 << MAX_DIGIT_BITS);
        let digit = |item: u64, shift: u32| (item >> shift) as usize & mask;

        let mut low: Counters = [0; _];
        let mut high: Counters = [0; _];
        for &item in &*items {
            low[digit(item, low_shift)] += 1;
            high[digit(item, high_shift)] += 1;
        }
        scatter(items, scratch, &mut low, mask, low_shift);
        scatter(scratch, items, &mut high, mask, high_shift);
        settle_ties(items);
    }
}

fn grown(scratch: &mut Vec<u64>, len: usize) -> &mut [u64] {
    scratch.resize(len.max(scratch.len()), 0);
    &mut scratch[..len]
}

#[inline(always)]
fn scatter(from: &[u64], to: &mut [u64], counters: &mut Counters, mask: usize, shift: u32) {
    let mut total = 0;
    for counter in &mut counters[..=mask] {
        total += std::mem::replace(counter, total);
    }
    for &item in from {
        let next = &mut counters[(item >> shift) as usize & mask];
        to[*next as usize] = item;
        *next += 1;
    }
}

/// An insertion sort that hands over to a comparison sort before it can turn quadratic.
#[inline(always)]
fn settle_ties(items: &mut [u64]) {
    let mut moves_left = 2 * items.len();
    // Carrying the greatest item along settles a swapped pair, the usual tie, without a branch.
    let (mut settled, mut greatest) = (0, items[0]);
    for index in 1..items.len() {
        let item = items[index].min(greatest);
        greatest = items[index].max(greatest);
        items[index - 1] = item;
        if item >= settled {
            settled = item;
            continue;
        }
        let mut place = index - 1;
        while place > 0 && items[place - 1] > item {
            items.swap(place - 1, place);
            place -= 1;
        }
        let Some(left) = moves_left.checked_sub(index - place) else {
            items[index] = greatest;
            return items.sort_unstable();
        };
        moves_left = left;
    }
    items[items.len() - 1] = greatest;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merges_lists_of_any_lengths() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut sorter = Sorter::default();
        for _ in 0..2000 {
            let [left, right] = [(); 2].map(|()| {
                let (len, largest) = (rng.usize(..40), rng.u64(..100));
                let mut list: Vec<_> = (0..len).map(|_| rng.u64(..=largest)).collect();
                list.sort_unstable();
                list
            });
            let mut expected = [&left[..], &right].concat();
            expected.sort_unstable();
            assert_eq!(sorter.merge(&left, &right), expected);
        }
    }

    #[test]
    fn sorts_whether_or_not_the_hint_is_true() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut sorter = Sorter::default();
        for len in [0, 1, 95, 96, 1000, 20_000] {
            for (true_bits, hinted_bits) in [(64, 64), (40, 40), (3, 3), (12, 64), (64, 9), (9, 0)]
            {
                let mut items: Vec<_> = (0..len).map(|_| rng.u64(..) >> (64 - true_bits)).collect();
                let mut expected = items.clone();
                expected.sort_unstable();
                sorter.sort(&mut items, hinted_bits);
                assert_eq!(items, expected, "{len} items of {true_bits} bits");
            }
        }
    }
}
