//! False positives and space, against what theory predicts.

use chastka::filter::{FilterOptions, QuotientFilter};

use crate::{filled, key};

const FIRST_ABSENT: usize = 1 << 30;

fn false_positives(filter: &QuotientFilter, probes: usize) -> f64 {
    let answers = filter.contains_many((FIRST_ABSENT..FIRST_ABSENT + probes).map(key));
    answers.into_iter().filter(|&accepted| accepted).count() as f64
}

#[test]
fn false_positives_follow_the_formula() {
    const EXPECTED: f64 = 150.0;
    let (mut all_found, mut all_expected) = (0.0, 0.0);
    for remainder_bits in 4..=16 {
        for load in [0.1, 0.5, 0.75, 0.95] {
            // Each case has its own seed, so that their errors are independent.
            let seed = u64::from(remainder_bits) * 100 + (load * 100.0) as u64;
            let options = FilterOptions::with_bits(14, remainder_bits).seed(seed);
            let filter = filled(options.build(), 0..(load * f64::from(1 << 14)) as usize);
            let rate = 1.0 - (-load / f64::from(1 << remainder_bits)).exp();
            assert!((filter.false_positive_rate() / rate - 1.0).abs() < 0.001);
            let probes = (EXPECTED * 4.0 / rate).min(2e7).max(EXPECTED / 4.0 / rate);
            let (found, expected) = (false_positives(&filter, probes as usize), probes * rate);
            assert!(
                (found - expected).abs() < 4.0 * expected.sqrt(),
                "r = {remainder_bits}, load {load}: {found} for {expected}"
            );
            (all_found, all_expected) = (all_found + found, all_expected + expected);
        }
    }
    assert!((all_found - all_expected).abs() < 4.0 * all_expected.sqrt());
}

#[test]
fn a_full_filter_of_any_size_keeps_to_its_rate() {
    for capacity in [2, 3, 100, 1023, 1024, 1025, 3000, 65_537, 100_000] {
        for rate in [0.9, 0.25, 0.03, 1.0 / 64.0, 0.01, 0.001] {
            let filter = filled(QuotientFilter::new(capacity, rate), 0..capacity);
            assert_eq!(filter.capacity(), capacity);
            let mut distinct: Vec<_> = filter.fingerprints().collect();
            distinct.dedup();
            assert!(distinct.len() as f64 / f64::from(filter.fingerprint_bits()).exp2() <= rate);
            assert!(filter.false_positive_rate() <= rate);
            let allowed = 200_000.0 * rate;
            assert!(false_positives(&filter, 200_000) <= allowed + 4.0 * allowed.sqrt());
        }
    }
}

#[test]
fn a_key_takes_its_remainder_and_two_and_an_eighth_bits_over_the_load() {
    for capacity in [100_000, 1 << 17, (1 << 17) + 1, 250_000] {
        for rate in [0.1, 0.01, 1e-6] {
            let filter = filled(QuotientFilter::new(capacity, rate), 0..capacity);
            let bits_per_key = 8.0 * filter.size_bytes() as f64 / capacity as f64;
            let predicted = (f64::from(filter.remainder_bits()) + 2.125) / 0.95;
            assert!((bits_per_key / predicted - 1.0).abs() < 0.01, "{filter:?}: {bits_per_key}");
            assert!(f64::from(filter.remainder_bits()) < 2.0 - rate.log2());
        }
    }
}

#[test]
fn passing_a_power_of_two_does_not_double_the_size() {
    let size = |capacity| QuotientFilter::new(capacity, 0.01).unwrap().size_bytes() as f64;
    for power in [1 << 12, 1 << 20] {
        assert!(size(power + 1) < 1.02 * size(power));
        assert!(size(power * 95 / 100 + 2) < 1.02 * size(power * 95 / 100 - 2));
    }
}
