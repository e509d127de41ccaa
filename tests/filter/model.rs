//! Random histories against a multiset, and slot for slot against the three-bit filter.

use std::collections::BTreeMap;

use chastka::filter::{FilterOptions, QuotientFilter, Slot};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::three_bit::{CONTINUATION, FLAG_BITS, OCCUPIED, SHIFTED, ThreeBitFilter};

/// A fingerprint, chosen without knowing the filter's width.
#[derive(Clone, Copy, Debug)]
enum Pick {
    /// The top bits of this word.
    Fresh(u64),
    /// One that the filter holds, plus an offset.
    Near(usize, i8),
}

impl Pick {
    fn resolve(self, held: &[u64], bits: u32) -> u64 {
        match self {
            Self::Fresh(word) => word >> (64 - bits),
            Self::Near(index, offset) => {
                let near = held.get(index % held.len().max(1)).copied().unwrap_or(0);
                near.wrapping_add_signed(offset.into()) & u64::MAX >> (64 - bits)
            }
        }
    }
}

#[derive(Clone, Debug)]
enum Step {
    Insert(Pick),
    Remove(Pick),
    Grow,
    Shrink,
    MergeWithSelf,
    Reload,
}

fn picks() -> impl Strategy<Value = Pick> {
    prop_oneof![
        4 => any::<u64>().prop_map(Pick::Fresh),
        1 => (0..u64::MAX / 16).prop_map(|word| Pick::Fresh(!word)),
        3 => any::<usize>().prop_map(|index| Pick::Near(index, 0)),
        1 => (any::<usize>(), -2..=2i8).prop_map(|(index, offset)| Pick::Near(index, offset)),
    ]
}

fn steps() -> impl Strategy<Value = Step> {
    prop_oneof![
        120 => picks().prop_map(Step::Insert),
        60 => picks().prop_map(Step::Remove),
        1 => Just(Step::Grow),
        2 => Just(Step::Shrink),
        1 => Just(Step::MergeWithSelf),
        2 => Just(Step::Reload),
    ]
}

fn options() -> impl Strategy<Value = FilterOptions> {
    prop_oneof![
        (1..9u32, 1..56u32).prop_map(|(q, r)| FilterOptions::with_bits(q, r)),
        (1..9u32).prop_map(|q| FilterOptions::with_bits(q, 64 - q)),
        (0..300usize, 1..55i32)
            .prop_map(|(keys, bits)| FilterOptions::new(keys, 0.5f64.powi(bits))),
    ]
}

fn word_of(slot: Slot) -> u64 {
    let flag = |is_set, flag| if is_set { flag } else { 0 };
    slot.entry.map_or(0, |entry| entry.remainder << FLAG_BITS)
        | flag(slot.is_occupied, OCCUPIED)
        | flag(slot.is_continuation, CONTINUATION)
        | flag(slot.is_shifted, SHIFTED)
}

fn assert_same_slots(filter: &QuotientFilter, reference: &ThreeBitFilter<u64>) {
    let words: Vec<_> = filter.view().slots().map(word_of).chain([0]).collect();
    let expected: Vec<_> = (0..words.len()).map(|index| reference.slot(index)).collect();
    assert_eq!(words, expected);

    let starts_without = |flag| {
        let slots = expected.iter().enumerate();
        slots.filter(move |&(_, &word)| word != 0 && word & flag == 0).map(|(index, _)| index)
    };
    let extent = |start: usize, flag| {
        start
            ..start + 1 + expected[start + 1..].iter().take_while(|&&word| word & flag != 0).count()
    };
    assert!(filter.view().clusters().eq(starts_without(SHIFTED).map(|at| extent(at, SHIFTED))));
    let homes = (0..expected.len()).filter(|&index| expected[index] & OCCUPIED != 0);
    let runs = homes.zip(starts_without(CONTINUATION).map(|at| extent(at, CONTINUATION)));
    assert!(filter.view().runs().map(|run| (run.quotient, run.slots)).eq(runs));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_filter_is_a_multiset(options in options(), steps in prop::collection::vec(steps(), 0..600)) {
        let mut filter = options.build().unwrap();
        let bits = filter.fingerprint_bits();
        let mut held: Vec<u64> = Vec::new();
        for step in steps {
            let before = filter.clone();
            match step {
                Step::Insert(pick) => {
                    let fingerprint = pick.resolve(&held, bits);
                    let is_inserted = filter.insert_fingerprint(fingerprint).is_ok();
                    assert_eq!(is_inserted, held.len() < filter.capacity());
                    held.extend(is_inserted.then_some(fingerprint));
                }
                Step::Remove(pick) => {
                    let fingerprint = pick.resolve(&held, bits);
                    let found = held.binary_search(&fingerprint).map(|index| held.remove(index));
                    assert_eq!(filter.remove_fingerprint(fingerprint), found.is_ok());
                }
                Step::Grow => match filter.grow() {
                    Ok(()) => assert_eq!(filter.slots(), 2 * before.slots()),
                    Err(_) => assert!(before.remainder_bits() == 1 && filter == before),
                },
                Step::Shrink => match filter.shrink() {
                    Ok(()) => assert_eq!(filter.slots(), before.slots().div_ceil(2)),
                    Err(_) => {
                        assert!(filter.slots() == 2 || 20 * held.len() > 9 * filter.slots());
                        assert_eq!(filter, before);
                    }
                },
                Step::MergeWithSelf => match QuotientFilter::merge(&[&before, &before]) {
                    Ok(merged) => (filter, held) = (merged, held.repeat(2)),
                    Err(_) => assert!(before.remainder_bits() <= 2),
                },
                Step::Reload => assert_eq!(QuotientFilter::from_bytes(&filter.to_bytes()).unwrap(), filter),
            }
            held.sort_unstable();
            assert_eq!(filter.len(), held.len());
            assert_eq!(filter.fingerprints().collect::<Vec<_>>(), held);
        }
        let picks = (0..held.len()).flat_map(|index| [-1, 0, 1].map(|by| Pick::Near(index, by)));
        let probes: Vec<_> = picks.map(|pick| pick.resolve(&held, bits)).collect();
        let batch = filter.contains_many_fingerprints(probes.iter().copied());
        assert_eq!(batch.len(), probes.len());
        for (probe, in_batch) in probes.into_iter().zip(batch) {
            let copies = held.iter().filter(|&&other| other == probe).count();
            assert_eq!(filter.count_fingerprint(probe), copies);
            assert_eq!((filter.contains_fingerprint(probe), in_batch), (copies > 0, copies > 0));
        }
    }

    #[test]
    fn every_slot_matches_the_three_bit_filter(
        quotient_bits in 1..10u32,
        remainder_bits in prop_oneof![1..6u32, 6..55u32],
        changes in prop::collection::vec((prop::bool::weighted(0.75), picks()), 0..700),
    ) {
        let options = FilterOptions::with_bits(quotient_bits, remainder_bits);
        let mut filter = options.build().unwrap();
        let mut reference = ThreeBitFilter::new(quotient_bits, remainder_bits);
        for (is_insert, pick) in changes {
            let held: Vec<_> = filter.fingerprints().collect();
            let fingerprint = pick.resolve(&held, quotient_bits + remainder_bits);
            assert_eq!(filter.contains_fingerprint(fingerprint), reference.contains(fingerprint));
            if !is_insert {
                assert_eq!(filter.remove_fingerprint(fingerprint), reference.remove(fingerprint));
            } else if filter.insert_fingerprint(fingerprint).is_ok() {
                reference.insert(fingerprint);
            }
            assert_same_slots(&filter, &reference);
        }
        assert_eq!(options.build_from_sorted(filter.fingerprints()).unwrap(), filter);
    }
}

#[test]
fn thousands_of_equal_fingerprints_push_hundreds_of_runs_past_the_last_slot() {
    let mut rng = fastrand::Rng::with_seed(2);
    let options = FilterOptions::with_bits(13, 6);
    for hot in [0, (1 << 19) - (900 << 6), (1 << 19) - 1] {
        let mut all = vec![hot; 3000];
        all.extend((0..4000).map(|_| rng.u64(..1 << 19)));
        rng.shuffle(&mut all);
        let mut filter = options.build().unwrap();
        let mut reference = ThreeBitFilter::new(13, 6);
        let mut copies = BTreeMap::new();
        for &fingerprint in &all {
            filter.insert_fingerprint(fingerprint).unwrap();
            reference.insert(fingerprint);
            *copies.entry(fingerprint).or_insert(0) += 1;
        }
        assert_same_slots(&filter, &reference);
        rng.shuffle(&mut all);
        for (index, fingerprint) in all.iter().enumerate() {
            let left = copies.get_mut(fingerprint).unwrap();
            assert_eq!(filter.count_fingerprint(*fingerprint), *left);
            assert!(filter.remove_fingerprint(*fingerprint));
            *left -= 1;
            if index % 500 == 0 {
                let rest = copies.iter().flat_map(|(&held, &count)| vec![held; count]);
                assert_eq!(filter, options.build_from_sorted(rest).unwrap());
            }
        }
        assert_eq!(filter, options.build().unwrap());
    }
}

#[test]
fn a_merge_holds_exactly_the_fingerprints_of_its_inputs() {
    let mut rng = fastrand::Rng::with_seed(3);
    for (inputs, quotient_bits) in [(1, 14), (2, 15), (3, 14), (7, 12), (500, 6)] {
        for bits in [17, 30, 64] {
            let make = |_| {
                let quotient_bits = quotient_bits - rng.u32(..3);
                let filter = QuotientFilter::with_bits(quotient_bits, bits - quotient_bits);
                let first = rng.usize(..20_000);
                crate::filled(filter, first..first + rng.usize(..=(9 << quotient_bits) / 10))
            };
            let filters: Vec<_> = (0..inputs).map(make).collect();
            let merged = QuotientFilter::merge(&filters.iter().collect::<Vec<_>>()).unwrap();
            let mut expected: Vec<_> =
                filters.iter().flat_map(QuotientFilter::fingerprints).collect();
            expected.sort_unstable();
            assert_eq!(merged.len(), expected.len());
            assert!(merged.fingerprints().eq(expected));
            assert_eq!(merged.slots(), filters.iter().map(QuotientFilter::slots).sum());
            for key in (0..60_000).step_by(37).map(crate::key) {
                assert_eq!(merged.count(key), filters.iter().map(|filter| filter.count(key)).sum());
            }
        }
    }
}

#[test]
fn removing_a_key_never_hides_one_that_collides_with_it() {
    let mut filter = crate::filled(QuotientFilter::with_bits(10, 1), 0..900);
    assert!((0..900).any(|number| filter.count(crate::key(number)) > 1));
    for number in 0..900 {
        assert!(filter.contains_many((number..900).map(crate::key)).iter().all(|&found| found));
        assert!(filter.remove(crate::key(number)));
    }
    assert!(filter.is_empty());
}
