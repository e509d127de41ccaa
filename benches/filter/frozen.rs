//! The tables' filter: the routed merge beside rehashing.

use std::cell::LazyCell;

use chastka::filter::frozen::{
    Builder, Destination, Filter, FilterMerge, KeyHasher, Ordinal, PARTITION_KEYS, Route, Shape,
    Width,
};
use criterion::{Criterion, SamplingMode, Throughput};
use fastrand::Rng;

const TABLES: usize = 8;
const TABLE_KEYS: usize = 270_000;
const SALT: u32 = 0;

/// A compaction into the last level of eight tables whose keys interleave at random, with 5% of
/// them dropped.
struct Job {
    key_bytes: usize,
    /// The partitions of each table.
    inputs: Vec<Vec<Filter>>,
    input_keys: Vec<u32>,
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
        let mut builder = Builder::default();
        let partitions = |table: &Vec<_>| {
            table
                .chunks(PARTITION_KEYS)
                .map(|keys| builder.build(keys, Width::Wide, SALT))
                .collect()
        };
        let inputs = fingerprints.iter().map(partitions).collect();
        let input_keys = fingerprints.iter().map(|table| table.len() as u32).collect();
        let job = Self { key_bytes, inputs, input_keys, keys, sources };
        assert!(job.routed() == job.rehashed());
        job
    }

    /// Includes filling the routes, which is this method's work for each key that is merged.
    fn routed(&self) -> Vec<Filter> {
        let mut routes: Vec<_> = self.input_keys.iter().map(|&keys| Route::new(keys)).collect();
        let mut merge = FilterMerge::default();
        for (partition, sources) in self.sources.chunks(PARTITION_KEYS).enumerate() {
            for (row, &(input, ordinal)) in sources.iter().enumerate() {
                routes[input as usize].set(ordinal, Destination::new(partition, row));
            }
            merge.add_output(Shape::new(sources.len(), Width::Narrow).unwrap(), SALT);
        }
        for partition in 0..self.inputs.iter().map(Vec::len).max().unwrap() {
            for (table, route) in self.inputs.iter().zip(&routes) {
                if let Some(filter) = table.get(partition) {
                    merge.stream(filter, route, (partition * PARTITION_KEYS) as Ordinal).unwrap();
                }
            }
        }
        merge.finish().unwrap()
    }

    fn rehashed(&self) -> Vec<Filter> {
        let hasher = std::hint::black_box(Self::HASHER);
        let (mut builder, mut fingerprints) = (Builder::default(), Vec::new());
        let rehash = |keys: &[u8]| {
            fingerprints.clear();
            fingerprints.extend(keys.chunks(self.key_bytes).map(|key| hasher.fingerprint(key)));
            builder.build(&fingerprints, Width::Narrow, SALT)
        };
        self.keys.chunks(PARTITION_KEYS * self.key_bytes).map(rehash).collect()
    }
}

pub fn merges(criterion: &mut Criterion) {
    type Method = fn(&Job) -> Vec<Filter>;
    let methods: [(_, Method); _] = [("routed", Job::routed), ("rehashed", Job::rehashed)];
    for key_bytes in [8, 24, 64, 256] {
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
