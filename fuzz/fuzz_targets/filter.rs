//! Any bytes as a standalone filter, with its checksum made right, and as a table's filter.
#![no_main]

use std::hint::black_box;

use chastka::filter::QuotientFilter;
use chastka::filter::frozen::{
    Builder, Destination, Directory, Filter, FilterMerge, Fingerprint, KeyHasher, Route, Shape,
    Width,
};
use chastka_fuzz::seed_corpus;

/// Evenly spread, with both ends.
fn probes() -> impl Iterator<Item = u64> {
    (0..=63).map(|step| step * (u64::MAX / 63))
}

fn standalone(unsealed: &[u8]) {
    let bytes = [unsealed, &crc32fast::hash(unsealed).to_le_bytes()].concat();
    let Ok(stored) = QuotientFilter::in_place(&bytes) else { return };
    let narrowed = |probe: u64| probe >> (64 - stored.fingerprint_bits());
    black_box(probes().map(|probe| stored.count_fingerprint(narrowed(probe))).sum::<usize>());
    black_box(stored.contains_many_fingerprints(probes().map(narrowed)));
    black_box((stored.fingerprints().count(), stored.view().to_string()));

    let Ok(mut filter) = QuotientFilter::from_bytes(&bytes) else { return };
    let fingerprints: Vec<_> = filter.fingerprints().collect();
    assert!(fingerprints.is_sorted() && fingerprints.len() == filter.len());
    let _ = black_box((QuotientFilter::merge(&[&filter, &filter]), filter.insert("key")));
    let _ = black_box((filter.grow(), filter.shrink()));
    assert!(fingerprints.into_iter().all(|fingerprint| filter.remove_fingerprint(fingerprint)));
}

/// The bytes are a width, a key count, each bucket's count of entries, and the buckets.
fn in_table(bytes: &[u8]) -> Option<()> {
    let (&[is_wide, low, high], rest) = bytes.split_first_chunk()?;
    let keys = usize::from(u16::from_le_bytes([low, high]));
    let shape = Shape::new(keys, if is_wide % 2 == 1 { Width::Wide } else { Width::Narrow })?;
    let (counts, buckets) = rest.split_at_checked(shape.buckets())?;
    let directory = Directory::new(shape, counts.iter().map(|&count| count.into()))?;
    let filter = Filter::from_bytes(directory, buckets.to_vec());
    let spread = probes().map(|probe| Fingerprint::from_bits((probe >> 33) as u32));
    for fingerprint in filter.entries().iter().map(|entry| entry.fingerprint).chain(spread) {
        black_box(filter.rows_of(fingerprint).max());
    }

    let (mut route, mut merge, half) = (Route::new(keys as u32), FilterMerge::default(), keys / 2);
    for row in 0..keys {
        let to =
            if row < half { Destination::new(0, row) } else { Destination::new(1, row - half) };
        route.set(row as u32, to);
    }
    merge.add_output(Shape::new(half, Width::Narrow)?, 0);
    merge.add_output(Shape::new(keys - half, Width::Wide)?, 0);
    merge.stream(&filter, &route, 0).ok()?;
    black_box(merge.finish().ok()?);
    Some(())
}

fn seed() {
    for keys in [3_u16, 55, 230] {
        // Some keys come many times, to make long runs.
        let names = || (0..keys).map(|key| key.max(keys / 3).to_le_bytes());
        let mut filter = QuotientFilter::new(keys.into(), 0.01).unwrap();
        names().for_each(|name| filter.insert(name).unwrap());
        let sealed = filter.to_bytes();
        seed_corpus("filter", &format!("standalone-{keys}"), &sealed[..sealed.len() - 4]);

        let fingerprints: Vec<_> =
            names().map(|name| KeyHasher::new(1).fingerprint(&name)).collect();
        let width = if keys == 55 { Width::Wide } else { Width::Narrow };
        let built = Builder::default().build(&fingerprints, width, 0);
        let counts = Vec::from_iter(built.directory().buckets().map(|it| it.entries() as u8));
        let bytes =
            [&[(keys == 55).into()], &keys.to_le_bytes()[..], &counts, built.bytes()].concat();
        seed_corpus("filter", &format!("in-table-{keys}"), &bytes);
    }
}

libfuzzer_sys::fuzz_target!(init: seed(), |bytes: &[u8]| {
    standalone(bytes);
    in_table(bytes);
});
