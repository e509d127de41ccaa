//! Lookups, inserts and merges, at equal false-positive rates.

use std::cell::LazyCell;
use std::ops::Range;

use chastka::filter::QuotientFilter;
use criterion::measurement::WallTime;
use criterion::{BatchSize, BenchmarkGroup, Criterion, SamplingMode, Throughput};
use cuckoofilter::CuckooFilter;
use fastbloom::BloomFilter;

use crate::peers::{Filter, Key, Prehashed, Scenario, ThreeBit};

/// The only rate that the cuckoo filter offers.
const CUCKOO_REMAINDER_BITS: u32 = 5;

/// Round key counts, then the nearest that fill 90% of a power of two.
const SCENARIOS: [Scenario; 4] = [
    Scenario { name: "100k", keys: 100_000, quotient_bits: 17, remainder_bits: 5 },
    Scenario { name: "10M", keys: 10_000_000, quotient_bits: 24, remainder_bits: 5 },
    Scenario { name: "118k", keys: (9 << 17) / 10, quotient_bits: 17, remainder_bits: 10 },
    Scenario { name: "15M", keys: (9 << 24) / 10, quotient_bits: 24, remainder_bits: 10 },
];

/// Too many for the branch predictor to learn, or for their cache lines to be a small working set.
const LOOKUPS: usize = 1 << 20;

fn key(number: usize) -> Key {
    (number as u64).to_le_bytes()
}

fn filled<F: Filter>(scenario: Scenario, numbers: Range<usize>) -> F {
    let mut filter = F::empty(scenario);
    numbers.for_each(|number| filter.add(&key(number)));
    filter
}

fn sample(numbers: Range<usize>) -> Vec<Key> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..LOOKUPS).map(|_| key(rng.usize(numbers.clone()))).collect()
}

pub fn operations(criterion: &mut Criterion) {
    for scenario in SCENARIOS {
        let mut group = criterion.benchmark_group(scenario.name);
        group.sampling_mode(SamplingMode::Flat);
        measure::<QuotientFilter>(
            &mut group,
            scenario,
            Some(|filter, keys| filter.contains_many(keys)),
        );
        measure::<qfilter::Filter>(&mut group, scenario, None);
        measure::<BloomFilter>(&mut group, scenario, None);
        if scenario.remainder_bits == CUCKOO_REMAINDER_BITS {
            measure::<CuckooFilter<Prehashed>>(&mut group, scenario, None);
        }
        measure::<ThreeBit>(&mut group, scenario, None);
    }
}

type BatchLookup<F> = fn(&F, &[Key]) -> Vec<bool>;

fn measure<F: Filter>(
    group: &mut BenchmarkGroup<WallTime>,
    scenario: Scenario,
    batch_lookup: Option<BatchLookup<F>>,
) {
    let (keys, name) = (scenario.keys, F::NAME);
    let (present, absent) = (sample(0..keys), sample(2 * keys..usize::MAX));
    let passed = |filter: &F, probes: &[Key]| probes.iter().filter(|key| filter.has(key)).count();
    let filter = LazyCell::new(|| {
        let filter = filled::<F>(scenario, 0..keys);
        assert_eq!(passed(&filter, &present), LOOKUPS);
        let percent = 100.0 * passed(&filter, &absent) as f64 / LOOKUPS as f64;
        println!("\n{name} accepts {percent:.3}% of absent keys");
        filter
    });
    group.throughput(Throughput::Elements(LOOKUPS as u64));
    for (kind, probes) in [("present", &present), ("absent", &absent)] {
        group.bench_function(format!("{kind}/{name}"), |bencher| {
            let filter = &*filter;
            bencher.iter(|| passed(filter, probes));
        });
        if let Some(lookup) = batch_lookup {
            group.bench_function(format!("{kind}/{name}-batched"), |bencher| {
                let filter = &*filter;
                bencher.iter(|| lookup(filter, probes));
            });
        }
    }

    // One percent more keys, different ones each time, into a fresh copy.
    let (count, mut next) = (keys / 100, keys);
    group.throughput(Throughput::Elements(count as u64));
    group.bench_function(format!("insert/{name}"), |bencher| {
        let filter = &*filter;
        let insert = |copy: &mut F| {
            (next..next + count).for_each(|number| copy.add(&key(number)));
            next += count;
        };
        bencher.iter_batched_ref(|| filter.copy(), insert, BatchSize::PerIteration);
    });
}

/// Two filters, each with half of the scenario's keys and half of its slots, into one.
pub fn merges(criterion: &mut Criterion) {
    fn halves<F: Filter>(whole: Scenario) -> [F; 2] {
        let keys = whole.keys / 2;
        let (quotient_bits, remainder_bits) = (whole.quotient_bits - 1, whole.remainder_bits + 1);
        let half = Scenario { keys, quotient_bits, remainder_bits, ..whole };
        [filled(half, 0..keys), filled(half, keys..2 * keys)]
    }

    for scenario in SCENARIOS {
        let mut group = criterion.benchmark_group(scenario.name);
        group.sampling_mode(SamplingMode::Flat);
        group.throughput(Throughput::Elements(scenario.keys as u64));
        let ours = LazyCell::new(|| halves::<QuotientFilter>(scenario));
        group.bench_function("merge/chastka", |bencher| {
            let inputs = ours.each_ref();
            bencher.iter(|| QuotientFilter::merge(&inputs).unwrap());
        });
        let theirs = LazyCell::new(|| halves::<qfilter::Filter>(scenario));
        group.bench_function("merge/qfilter", |bencher| {
            let [first, second] = &*theirs;
            let merge = |copy: &mut qfilter::Filter| copy.merge(true, second).unwrap();
            bencher.iter_batched_ref(|| first.clone(), merge, BatchSize::PerIteration);
        });
    }
}
