use fastrand::Rng;

use super::*;

/// A filter with its bytes.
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

    fn filter(&self) -> FrozenFilter<'_> {
        FrozenFilter::new(&self.shape, &self.bytes.gate, &self.bytes.locators)
    }
}

const LAST: u32 = u32::MAX >> 1;
const SPREADS: usize = 5;

/// Even, or forced into collisions, long runs, long clusters and the two ends of the table.
fn fingerprints(rng: &mut Rng, count: usize, spread: usize) -> Vec<Fingerprint> {
    let hot = rng.u32(..=LAST);
    let mut one = || match spread {
        1 if rng.bool() => hot,
        2 => [0, 1, LAST - 1, LAST][rng.usize(..4)],
        3 => hot.wrapping_add(rng.u32(..LAST / 4)),
        4 => rng.u32(..=count as u32).wrapping_mul(0x9E37_79B1),
        _ => rng.u32(..),
    };
    (0..count).map(|_| Fingerprint::from_bits(one())).collect()
}

#[test]
fn the_hash_never_changes() {
    let long: Vec<u8> = (0..=255).collect();
    let keys: [&[u8]; 5] = [b"", b"ada", b"user6284781860667377211", &long[..200], &long];
    let bits = |seed| keys.map(|key| KeyHasher::new(seed).fingerprint(key).bits());
    // From the reference implementation of XXH3.
    assert_eq!(bits(0), [0x16834002, 0x348EA231, 0x2E46092A, 0x7A154432, 0x4A045221]);
    assert_eq!(
        bits(0x0123_4567_89AB_CDEF),
        [0x660E51AD, 0x7449AC52, 0x6F8BCD9E, 0x6C382AD6, 0x23AD05D7]
    );
}

#[test]
fn both_paths_find_exactly_the_entries_that_were_built() {
    let mut rng = Rng::with_seed(3);
    for count in [0, 1, 2, 57, 58, 500, 4096, 4097, 30_000] {
        for spread in 0..SPREADS {
            let present = fingerprints(&mut rng, count, spread);
            let built = Built::new(&present);
            let filter = built.filter();
            let entries = present.iter().zip(0..);
            let mut expected: Vec<_> =
                entries.map(|(&fingerprint, ordinal)| Located { fingerprint, ordinal }).collect();
            expected.sort();
            assert_eq!(filter.entries().collect::<Vec<_>>(), expected);

            let near = |f: &Fingerprint| [0, 1, LAST].map(|step| f.bits() + step);
            let mut probes: Vec<_> =
                present.iter().flat_map(near).map(Fingerprint::from_bits).collect();
            probes.extend(fingerprints(&mut rng, 1000, 0));
            probes.sort();
            probes.dedup();
            for probe in probes {
                let slots = filter.find(probe);
                assert_eq!(slots, filter.find_with(Cpu::PORTABLE, probe));
                let from = expected.partition_point(|entry| entry.fingerprint < probe);
                let equal = expected[from..].iter().take_while(|entry| entry.fingerprint == probe);
                assert!(
                    slots.map(|slot| filter.ordinal(slot)).eq(equal.map(|entry| entry.ordinal))
                );
            }
        }
    }
}

#[test]
fn the_longest_cluster_counts_shifted_neighbours() {
    // 64 slots, so the top six bits are the home: slots 3 to 6 are a cluster, and 7 starts another.
    let homes = [3, 3, 3, 4, 7, 7, 20].map(|home| Fingerprint::from_bits(home << 25));
    assert_eq!(Built::new(&homes).filter().longest_cluster(), 4);
    assert_eq!(Built::new(&[]).filter().longest_cluster(), 0);
}

#[test]
fn the_gate_is_smaller_than_an_ideal_bloom_filter() {
    let bloom_bytes = |shape: Shape| {
        f64::from(shape.keys()) * -shape.false_positive_rate().log2() / 2f64.ln() / 8.0
    };
    for keys in 100_000..=MAX_KEYS {
        let shape = Shape::without_spill(keys);
        // Even with a last cluster far longer than chance makes it.
        let gate_bytes =
            crate::filter::table::Table::size_bytes(&shape.geometry, shape.slots() + 1024);
        assert!((gate_bytes as f64) < bloom_bytes(shape), "{keys} keys");
    }
    for keys in [100_000, 943_600, MAX_KEYS as usize] {
        let built = Built::new(&fingerprints(&mut Rng::with_seed(4), keys, 0));
        assert!((built.bytes.gate.len() as f64) < bloom_bytes(built.shape));
        assert!(built.shape.false_positive_rate() < 0.0005);
    }
}

#[test]
fn impossible_sizes_are_refused() {
    let FilterBytes { gate, locators } = build(&fingerprints(&mut Rng::with_seed(5), 1000, 0));
    let (gate, locators) = (gate.len(), locators.len());
    assert_eq!(
        Shape::new(MAX_KEYS + 1, gate, locators),
        Err(FilterDamage::TooManyKeys(MAX_KEYS + 1))
    );
    for size in [0, gate - 1, gate + 1, usize::MAX] {
        assert_eq!(Shape::new(1000, size, locators), Err(FilterDamage::GateSize(size)));
    }
    assert_eq!(Shape::new(1000, gate, locators + 8), Err(FilterDamage::LocatorSize(locators + 8)));
}

fn merge_all(
    built: &[Built],
    routes: &[Route],
    output_keys: &[u32],
) -> Result<Vec<FilterBytes>, MergeError> {
    let inputs = built.iter().zip(routes);
    let inputs: Vec<_> =
        inputs.map(|(built, route)| MergeInput { filter: built.filter(), route }).collect();
    merge(&inputs, output_keys)
}

#[test]
fn a_merge_gives_the_bytes_of_a_fresh_build_and_hashes_nothing() {
    let mut rng = Rng::with_seed(6);
    let jobs = [(0, 0, 1), (1, 9000, 1000), (3, 50, 9), (8, 70_000, 40_000), (300, 40_000, 30)];
    for (input_count, keys, largest_output) in jobs {
        for spread in 0..SPREADS {
            let mut inputs = vec![Vec::new(); input_count];
            let (mut survivors, mut moves) = (Vec::new(), Vec::new());
            let dropped_percent = [0, 5, 60, 100][rng.usize(..4)];
            for fingerprint in fingerprints(&mut rng, keys, spread) {
                // One input routes the key; another may hold an overwritten version.
                let (newest, older) = (rng.usize(..input_count), rng.usize(..input_count));
                if spread == 0 || rng.u32(..100) >= dropped_percent {
                    moves.push((newest, inputs[newest].len() as Ordinal));
                    survivors.push(fingerprint);
                }
                inputs[newest].push(fingerprint);
                if older != newest && rng.bool() {
                    inputs[older].push(fingerprint);
                }
            }
            let mut routes: Vec<_> =
                inputs.iter().map(|keys| Route::new(keys.len() as u32)).collect();
            for (position, (input, ordinal)) in (0..).zip(moves) {
                routes[input].set(ordinal, Destination::new(position));
            }
            let (mut rest, mut output_keys, mut expected) = (&survivors[..], vec![], vec![]);
            while !rest.is_empty() {
                let output =
                    rest.split_off(..rng.usize(..=largest_output).min(rest.len())).unwrap();
                output_keys.push(output.len() as u32);
                expected.push(build(output));
            }
            let built: Vec<_> = inputs.iter().map(|keys| Built::new(keys)).collect();
            let calls = KeyHasher::calls_on_this_thread();
            assert!(merge_all(&built, &routes, &output_keys).unwrap() == expected);
            assert_eq!(KeyHasher::calls_on_this_thread(), calls);
        }
    }
}

#[test]
fn a_merge_fails_unless_each_output_key_is_filled_once() {
    let built = [Built::new(&fingerprints(&mut Rng::with_seed(7), 3, 0))];
    let fault = |positions: &[u32], route_keys, output_keys: &[u32]| {
        let mut route = Route::new(route_keys);
        (0..).zip(positions).for_each(|(old, &to)| route.set(old, Destination::new(to)));
        let error = merge_all(&built, &[route], output_keys).unwrap_err();
        format!("{:?} {error}", error.input).replace("cannot merge the filters: ", "")
    };
    assert_eq!(fault(&[0, 1], 3, &[2, 1]), "None an output key has no entry routed to it");
    assert_eq!(fault(&[0, 1, 1], 3, &[2, 1]), "Some(0) two entries are routed to one key");
    assert_eq!(fault(&[0, 1, 3], 3, &[2, 1]), "Some(0) a key is routed past the last output");
    assert_eq!(fault(&[0, 1], 2, &[2]), "Some(0) a route and its filter differ in length");
    assert_eq!(fault(&[0, 1, 2], 3, &[4]), "None the outputs have more keys than the inputs");
    assert_eq!(fault(&[], 3, &[MAX_KEYS + 1]), "None an output has too many keys");
}

#[test]
fn damaged_bytes_never_panic_and_never_merge_into_a_bad_filter() {
    let mut rng = Rng::with_seed(8);
    for round in 0..5000 {
        let keys = rng.u32(1..5000);
        let mut built = [Built::new(&fingerprints(&mut rng, keys as usize, round % SPREADS))];
        let FilterBytes { gate, locators } = &mut built[0].bytes;
        let bytes = if rng.u32(..4) == 0 { locators } else { gate };
        let at = rng.usize(..bytes.len());
        match rng.u32(..5) {
            0 => bytes[at] ^= 1 << rng.u32(..8),
            1 => bytes[at..].fill(u8::MAX),
            2 => bytes[at..].fill(0),
            3 => rng.fill(&mut bytes[at..]),
            _ => bytes.truncate(at),
        }
        let filter = built[0].filter();
        for probe in fingerprints(&mut rng, 50, 0) {
            filter.prefetch_gate(probe);
            filter.prefetch_locators(probe);
            assert_eq!(filter.find(probe), filter.find_with(Cpu::PORTABLE, probe));
            assert!(filter.find(probe).all(|slot| filter.ordinal(slot) < 2 * keys));
        }
        assert!(filter.longest_cluster() <= filter.entries().count());
        let mut routes = [Route::new(keys)];
        (0..keys).for_each(|key| routes[0].set(key, Destination::new(key)));
        if let Ok(merged) = merge_all(&built, &routes, &[keys]) {
            let mut entries: Vec<_> = filter.entries().collect();
            entries.sort_by_key(|entry| entry.ordinal);
            let by_ordinal: Vec<_> = entries.iter().map(|entry| entry.fingerprint).collect();
            assert!(merged == [build(&by_ordinal)]);
        }
    }
}
