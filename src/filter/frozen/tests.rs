use fastrand::Rng;

use super::*;

const SALT: u32 = 9;
const WIDTHS: [Width; 2] = [Width::Narrow, Width::Wide];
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

fn build(fingerprints: &[Fingerprint], width: Width) -> Filter {
    Builder::default().build(fingerprints, width, SALT)
}

fn cut_to(width: Width, fingerprint: Fingerprint) -> Fingerprint {
    let dropped = Fingerprint::BITS - width as u32;
    Fingerprint::from_bits(fingerprint.bits() >> dropped << dropped)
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
    for count in [1, 2, 63, 64, 65, 500, 2048, 2049, PARTITION_KEYS] {
        for (spread, width) in (0..SPREADS).flat_map(|spread| WIDTHS.map(|width| (spread, width))) {
            let present = fingerprints(&mut rng, count, spread);
            let filter = build(&present, width);
            let locate = |(&whole, ordinal)| Located { fingerprint: cut_to(width, whole), ordinal };
            let mut expected: Vec<_> = present.iter().zip(0..).map(locate).collect();
            expected.sort();
            assert_eq!(filter.entries(), expected);
            assert!(filter.is_sound(SALT) && !filter.is_sound(SALT + 1));

            let step = 1 << (Fingerprint::BITS - width as u32);
            let near = |f: &Fingerprint| [0, step, LAST + 1 - step].map(|step| f.bits() + step);
            let mut probes: Vec<_> =
                present.iter().flat_map(near).map(Fingerprint::from_bits).collect();
            probes.extend(fingerprints(&mut rng, 1000, 0));
            probes.sort();
            probes.dedup();
            for probe in probes {
                let kept = cut_to(width, probe);
                let from = expected.partition_point(|entry| entry.fingerprint < kept);
                let equal = expected[from..].iter().take_while(|entry| entry.fingerprint == kept);
                let rows = Vec::from_iter(equal.map(|entry| entry.ordinal as usize));
                assert_eq!(Vec::from_iter(filter.rows_of(probe)), rows);
                let bucket = filter.bucket(filter.directory().shape().bucket_of(probe));
                assert!(bucket.find(Cpu::PORTABLE, probe).map(|slot| bucket.row(slot)).eq(rows));
            }
        }
    }
}

#[test]
fn a_narrow_filter_takes_under_24_bits_a_key_and_passes_under_half_a_percent() {
    let mut rng = Rng::with_seed(4);
    let filter = build(&fingerprints(&mut rng, PARTITION_KEYS, 0), Width::Narrow);
    assert!(8 * filter.bytes().len() < 23 * PARTITION_KEYS);
    let absent = fingerprints(&mut rng, 200_000, 0);
    let passed = absent.iter().filter(|&&probe| filter.rows_of(probe).next().is_some()).count();
    let expected = filter.directory().shape().false_positive_rate();
    assert!((passed as f64 / 200_000.0 - expected).abs() < 0.0005 && expected < 0.004);
}

#[test]
fn impossible_sizes_are_refused() {
    assert_eq!(Shape::new(0, Width::Wide), None);
    assert_eq!(Shape::new(PARTITION_KEYS + 1, Width::Wide), None);
    let shape = Shape::new(100, Width::Narrow).unwrap();
    assert!(Directory::new(shape, [40, 60]).is_some());
    for counts in [&[100][..], &[40, 59], &[40, 61], &[usize::MAX, 101]] {
        assert_eq!(Directory::new(shape, counts.iter().copied()), None);
    }
}

/// Merges tables, each of which is a list of partitions.
fn merge_all(
    inputs: &[Vec<Filter>],
    routes: &[Route],
    outputs: &[Shape],
) -> Result<Vec<Filter>, MergeError> {
    let mut merge = FilterMerge::default();
    outputs.iter().for_each(|&shape| merge.add_output(shape, SALT));
    for (partitions, route) in inputs.iter().zip(routes) {
        let mut first = 0;
        for partition in partitions {
            merge.stream(partition, route, first)?;
            first += partition.directory().shape().keys() as Ordinal;
        }
    }
    merge.finish()
}

#[test]
fn a_merge_gives_the_bytes_of_a_fresh_build_and_hashes_nothing() {
    let mut rng = Rng::with_seed(6);
    let jobs = [(0, 0, 1), (1, 9000, 1000), (3, 50, 9), (8, 70_000, 4096), (300, 20_000, 30)];
    for (input_count, keys, largest_output) in jobs {
        for spread in 0..SPREADS {
            let (input_width, wanted_width) = (WIDTHS[rng.usize(..2)], WIDTHS[rng.usize(..2)]);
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
            let (mut rest, mut moves) = (&survivors[..], moves.into_iter());
            let (mut shapes, mut expected) = (vec![], vec![]);
            while !rest.is_empty() {
                let len = rng.usize(1..=largest_output).min(rest.len());
                for (row, (input, ordinal)) in moves.by_ref().take(len).enumerate() {
                    routes[input].set(ordinal, Destination::new(shapes.len(), row));
                }
                shapes.push(Shape::new(len, wanted_width).unwrap());
                expected.push(build(rest.split_off(..len).unwrap(), wanted_width.min(input_width)));
            }
            let partitions = |keys: &Vec<_>| {
                keys.chunks(PARTITION_KEYS).map(|keys| build(keys, input_width)).collect()
            };
            let built: Vec<_> = inputs.iter().map(partitions).collect();
            let calls = KeyHasher::calls_on_this_thread();
            assert!(merge_all(&built, &routes, &shapes).unwrap() == expected);
            assert_eq!(KeyHasher::calls_on_this_thread(), calls);
        }
    }
}

#[test]
fn a_merge_fails_unless_each_output_key_is_filled_once() {
    let built = [vec![build(&fingerprints(&mut Rng::with_seed(7), 3, 0), Width::Wide)]];
    let fault = |places: &[(usize, usize)], output_keys: &[usize]| {
        let mut route = Route::new(3);
        for (old, &(partition, row)) in (0..).zip(places) {
            route.set(old, Destination::new(partition, row));
        }
        let shapes = output_keys.iter().map(|&keys| Shape::new(keys, Width::Wide).unwrap());
        let error = merge_all(&built, &[route], &Vec::from_iter(shapes)).unwrap_err();
        error.to_string().replace("cannot merge the filters: ", "")
    };
    assert_eq!(fault(&[(0, 0), (0, 1)], &[2, 1]), "an output key has no entry routed to it");
    assert_eq!(fault(&[(0, 0), (0, 1), (0, 1)], &[3]), "an output key has no entry routed to it");
    assert_eq!(
        fault(&[(0, 0), (0, 1), (0, 1)], &[2]),
        "more entries are routed than there are keys"
    );
    assert_eq!(fault(&[(0, 0), (0, 1), (2, 0)], &[2, 1]), "a key is routed past the last output");
    assert_eq!(
        fault(&[(0, 0), (5, 0), (0, 1)], &[2]),
        "more entries are routed than there are keys"
    );
}

#[test]
fn damaged_bytes_never_panic_and_never_merge_into_a_bad_filter() {
    let mut rng = Rng::with_seed(8);
    for round in 0..2000 {
        let (keys, width) = (rng.usize(1..=PARTITION_KEYS), WIDTHS[round % 2]);
        let sound = build(&fingerprints(&mut rng, keys, round % SPREADS), width);
        let mut bytes = sound.bytes().to_vec();
        let at = rng.usize(..bytes.len());
        match rng.u32(..4) {
            0 => bytes[at] ^= 1 << rng.u32(..8),
            1 => bytes[at..].fill(u8::MAX),
            2 => rng.fill(&mut bytes[at..]),
            _ => bytes.truncate(at),
        }
        let filter = Filter::from_bytes(sound.directory().clone(), bytes);
        for probe in fingerprints(&mut rng, 50, 0) {
            let bucket = filter.bucket(filter.directory().shape().bucket_of(probe));
            assert_eq!(bucket.find(Cpu::PORTABLE, probe).count(), filter.rows_of(probe).count());
        }
        let (mut route, mut entries) = (Route::new(keys as u32), filter.entries());
        (0..keys).for_each(|key| route.set(key as Ordinal, Destination::new(0, key)));
        if let Ok(merged) = merge_all(&[vec![filter]], &[route], &[sound.directory().shape()]) {
            entries.sort_by_key(|entry| entry.ordinal);
            let by_ordinal: Vec<_> = entries.iter().map(|entry| entry.fingerprint).collect();
            assert!(merged == [build(&by_ordinal, width)]);
        }
    }
}

#[test]
fn hops_give_fresh_filters_and_fail_unless_each_output_entry_is_filled_once() {
    let [a, b, c] = [7 << 20, 3 << 20, 5 << 20].map(Fingerprint::from_bits);
    let wanted = |rows: &[u16]| {
        let shape = Shape::new(rows.len(), Width::Wide).unwrap();
        WantedFilter { shape, salt: SALT, rows: Some(rows.into()) }
    };
    let fresh = |entries: &[Fingerprint], rows| {
        Builder::default().build_wanted(entries.iter().copied(), &wanted(rows))
    };
    // The partition has the keys from 100 on. Its second prefix goes on through three outputs.
    let (input, outputs) = (fresh(&[a, b, c], &[0, 4, 9]), [&[2, 3][..], &[0], &[0, 4095]]);
    let merge = |hops: &[(Ordinal, usize, usize)]| {
        let hop = |&(from, output, entry)| Hop { from, to: Destination::new(output, entry) };
        let mut merge = FilterMerge::default();
        outputs.iter().for_each(|rows| merge.add_wanted(wanted(rows)));
        merge.stream_hops(Some(&input), 100..110, &Vec::from_iter(hops.iter().map(hop)))?;
        merge.finish()
    };
    let mut hops = vec![(100, 0, 0), (104, 0, 1), (104, 1, 0), (104, 2, 0), (109, 2, 1)];
    let expected =
        [fresh(&[a, b], outputs[0]), fresh(&[b], outputs[1]), fresh(&[b, c], outputs[2])];
    assert!(merge(&hops).unwrap() == expected);
    assert!(expected[2].rows_of(c).eq([4095]));

    let fault = |hops: &[_]| merge(hops).unwrap_err().to_string();
    assert!(fault(&hops[1..]).contains("no entry"));
    assert!(fault(&[&hops[..], &[(109, 2, 1)]].concat()).contains("more entries"));
    // No prefix begins at this key.
    hops[4].0 = 108;
    assert!(fault(&hops).contains("no entry"));
}
