//! The Zipf distribution as YCSB draws it (Gray et al., 1994), and YCSB's hash of a number.

const THETA: f64 = 0.99;
/// 1 / (1 − θ). That it is whole makes a draw a few multiplications.
const ALPHA: i32 = 100;

/// Ranks from 0, the most popular, to one less than the number of items.
#[derive(Clone, Debug)]
pub(super) struct Zipf {
    items: u64,
    zeta: f64,
    zeta_of_two: f64,
    eta: f64,
}

impl Zipf {
    pub(super) fn new(items: u64) -> Self {
        let (zeta_of_two, zeta) = (zeta(2), zeta(items));
        let mut zipf = Self { items, zeta, zeta_of_two, eta: 0.0 };
        zipf.grow_to(items);
        zipf
    }

    pub(super) fn items(&self) -> u64 {
        self.items
    }

    pub(super) fn grow_to(&mut self, items: u64) {
        self.zeta += (self.items + 1..=items).map(weight).sum::<f64>();
        self.items = items;
        self.eta =
            (1.0 - (2.0 / items as f64).powf(1.0 - THETA)) / (1.0 - self.zeta_of_two / self.zeta);
    }

    /// The rank at `uniform`, which is at least 0 and less than 1.
    #[inline]
    pub(super) fn rank(&self, uniform: f64) -> u64 {
        let scaled = uniform * self.zeta;
        if scaled < self.zeta_of_two {
            return u64::from(scaled >= 1.0);
        }
        let share = (self.eta * uniform - self.eta + 1.0).powi(ALPHA);
        ((self.items as f64 * share) as u64).min(self.items.saturating_sub(1))
    }
}

fn weight(rank: u64) -> f64 {
    (rank as f64).powf(-THETA)
}

/// The sum of the first `items` weights. Past a thousand terms the Euler–Maclaurin formula is as
/// exact as adding them, and takes no time.
fn zeta(items: u64) -> f64 {
    let added = items.min(1000);
    let closed_form = |n: u64| {
        let n = n as f64;
        n.powf(-THETA) * (n / (1.0 - THETA) + 0.5 - THETA / (12.0 * n))
    };
    let head: f64 = (1..=added).map(weight).sum();
    if items == added { head } else { head + closed_form(items) - closed_form(added) }
}

/// FNV-1a over the number's bytes, made positive as Java's `Math.abs` does.
#[inline]
pub(super) fn fnv(number: u64) -> u64 {
    let hash = number.to_le_bytes().iter().fold(0xcbf2_9ce4_8422_2325_u64, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    });
    hash.cast_signed().unsigned_abs()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeta_matches_the_constant_in_ycsb() {
        assert!((zeta(10_000_000_001) - 26.469_028_201_783_02).abs() < 1e-8);
    }

    #[test]
    fn the_first_ranks_scramble_as_in_ycsb() {
        assert_eq!([0, 1, 2].map(|rank| fnv(rank) % 1001), [144, 610, 213]);
    }

    #[test]
    fn ranks_follow_the_published_formula_after_growth() {
        let mut zipf = Zipf::new(10);
        zipf.grow_to(5000);
        let sum: f64 = (1..=5000).map(weight).sum();
        let eta = (1.0 - (2.0_f64 / 5000.0).powf(0.01)) / (1.0 - (1.0 + 0.5_f64.powf(0.99)) / sum);
        assert_eq!([0.99, 1.01, 1.5].map(|scaled| zipf.rank(scaled / sum)), [0, 1, 1]);
        for uniform in [0.2, 0.5, 0.77, 0.999] {
            let expected = 5000.0 * (eta * uniform - eta + 1.0).powf(1.0 / (1.0 - 0.99));
            assert_eq!(zipf.rank(uniform), expected as u64);
        }
    }

    #[test]
    fn tiny_item_counts_stay_in_range() {
        for items in 0..4 {
            for uniform in [0.0, 0.5, 1.0 - f64::EPSILON] {
                assert!(Zipf::new(items).rank(uniform) < items.max(1));
            }
        }
    }
}
