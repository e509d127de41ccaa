//! The tables' filter: the probes of one get, and the routed merge beside rehashing.

use std::cell::LazyCell;

use chastka::filter::frozen::{
    Destination, FilterBytes, Fingerprint, FrozenFilter, KeyHasher, MergeInput, Ordinal, Route,
    Shape, build, merge, with_cpu_features,
};
use criterion::{Criterion, SamplingMode, Throughput};
use fastrand::Rng;

const TABLES: usize = 8;
const TABLE_KEYS: usize = 270_000;

struct Built {
    shape: Shape,
    bytes: FilterBytes,
}

impl Built {
    fn new(fingerprints: &[Fingerprint]) -> Self {
        let bytes = build(fingerprints);
        let shape = Shape::new(fingerprints.len() as u32, bytes.gate.len(), bytes.locators.len());
        Self { shape: shape.unwrap(), bytes }
    }

    #[inline(always)]
    fn filter(&self) -> FrozenFilter<'_> {
        FrozenFilter::new(&self.shape, &self.bytes.gate, &self.bytes.locators)
    }
}

/// An absent key: prefetch every table's gate, then probe each.
pub fn probes(criterion: &mut Criterion) {
    let mut rng = Rng::with_seed(1);
    let mut random = |count| (0..count).map(|_| Fingerprint::from_bits(rng.u32(..))).collect();
    let absent: Vec<_> = random(1 << 18);
    let tables: Vec<_> = (0..TABLES).map(|_| Built::new(&random(TABLE_KEYS))).collect();
    let prefetch = |key| tables.iter().for_each(|table| table.filter().prefetch_gate(key));

    let mut group = criterion.benchmark_group("frozen/absent");
    group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(absent.len() as u64));
    group.bench_function("dispatch-each-probe", |bencher| {
        let get = |&&key: &&Fingerprint| {
            prefetch(key);
            tables.iter().any(|table| !table.filter().find(key).is_empty())
        };
        bencher.iter(|| absent.iter().filter(get).count());
    });
    group.bench_function("dispatch-each-get", |bencher| {
        let get = |&&key: &&Fingerprint| {
            with_cpu_features(
                #[inline(always)]
                |cpu| {
                    prefetch(key);
                    for table in &tables {
                        if !table.filter().find_with(cpu, key).is_empty() {
                            return true;
                        }
                    }
                    false
                },
            )
        };
        bencher.iter(|| absent.iter().filter(get).count());
    });
}

/// A compaction of eight tables whose keys interleave at random, with 5% of them dropped.
struct Job {
    key_bytes: usize,
    inputs: Vec<Built>,
    /// The surviving keys, end to end, as the key merge meets them.
    keys: Vec<u8>,
    /// The input and the ordinal that each came from.
    sources: Vec<(u32, Ordinal)>,
}

impl Job {
    const HASHER: KeyHasher = KeyHasher::new(0x5EED);

    fn new(key_bytes: usize) -> Self {
        let mut rng = Rng::with_seed(2);
        let mut fingerprints = vec![Vec::new(); TABLES];
        let (mut keys, mut sources, mut key) = (Vec::new(), Vec::new(), vec![0; key_bytes]);
        for _ in 0..TABLES * TABLE_KEYS {
            rng.fill(&mut key);
            let input = rng.usize(..TABLES);
            if rng.u32(..100) >= 5 {
                keys.extend_from_slice(&key);
                sources.push((input as u32, fingerprints[input].len() as Ordinal));
            }
            fingerprints[input].push(Self::HASHER.fingerprint(&key));
        }
        let inputs = fingerprints.iter().map(|fingerprints| Built::new(fingerprints)).collect();
        let job = Self { key_bytes, inputs, keys, sources };
        assert!(job.routed() == job.rehashed());
        job
    }

    fn routed(&self) -> Vec<FilterBytes> {
        let mut routes: Vec<_> =
            self.inputs.iter().map(|input| Route::new(input.shape.keys())).collect();
        for (position, &(input, ordinal)) in (0..).zip(&self.sources) {
            routes[input as usize].set(ordinal, Destination::new(position));
        }
        let inputs = self.inputs.iter().zip(&routes);
        let inputs: Vec<_> =
            inputs.map(|(input, route)| MergeInput { filter: input.filter(), route }).collect();
        let output_keys: Vec<_> =
            self.sources.chunks(TABLE_KEYS).map(|keys| keys.len() as u32).collect();
        merge(&inputs, &output_keys).unwrap()
    }

    fn rehashed(&self) -> Vec<FilterBytes> {
        let hasher = std::hint::black_box(Self::HASHER);
        let rehash = |table: &[u8]| {
            let keys = table.chunks(self.key_bytes);
            build(&keys.map(|key| hasher.fingerprint(key)).collect::<Vec<_>>())
        };
        self.keys.chunks(TABLE_KEYS * self.key_bytes).map(rehash).collect()
    }
}

pub fn merges(criterion: &mut Criterion) {
    type Method = fn(&Job) -> Vec<FilterBytes>;
    let methods: [(_, Method); _] = [("routed", Job::routed), ("rehashed", Job::rehashed)];
    for key_bytes in [24, 240, 256] {
        let job = LazyCell::new(|| Job::new(key_bytes));
        let mut group = criterion.benchmark_group(format!("frozen/merge-{key_bytes}"));
        group.sampling_mode(SamplingMode::Flat);
        group.throughput(Throughput::Elements((TABLES * TABLE_KEYS) as u64 * 95 / 100));
        for (name, method) in methods {
            group.bench_function(name, |bencher| {
                let job = &*job;
                bencher.iter(|| method(job));
            });
        }
    }
}
