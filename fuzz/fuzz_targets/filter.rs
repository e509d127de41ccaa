//! Any bytes as a standalone filter, with its checksum made right, and as a table's filter.
#![no_main]

use std::hint::black_box;

use chastka::filter::QuotientFilter;
use chastka::filter::frozen::{
    self, Destination, Fingerprint, FrozenFilter, KeyHasher, MergeInput, Route, Shape,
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

/// The bytes are a key count, the gate's length, the gate and the locators.
fn in_table(bytes: &[u8]) -> Option<()> {
    let (&[a, b, c, d], parts) = bytes.split_first_chunk()?;
    let keys = u32::from(u16::from_le_bytes([a, b]));
    let (gate, locators) = parts.split_at_checked(u16::from_le_bytes([c, d]).into())?;
    let shape = Shape::new(keys, gate.len(), locators.len()).ok()?;
    let filter = FrozenFilter::new(&shape, gate, locators);
    let spread = probes().map(|probe| Fingerprint::from_bits((probe >> 33) as u32));
    for fingerprint in filter.entries().map(|entry| entry.fingerprint).chain(spread) {
        black_box(filter.find(fingerprint).map(|slot| filter.ordinal(slot)).max());
    }
    black_box(filter.longest_cluster());

    let mut route = Route::new(keys);
    (0..keys).for_each(|ordinal| route.set(ordinal, Destination::new(ordinal)));
    let inputs = [MergeInput { filter, route: &route }];
    black_box(frozen::merge(&inputs, &[keys / 2, keys - keys / 2]).ok()?);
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
        let built = frozen::build(&fingerprints);
        let head = [keys, built.gate.len() as u16].map(u16::to_le_bytes);
        let bytes = [head.as_flattened(), &built.gate, &built.locators].concat();
        seed_corpus("filter", &format!("in-table-{keys}"), &bytes);
    }
}

libfuzzer_sys::fuzz_target!(init: seed(), |bytes: &[u8]| {
    standalone(bytes);
    in_table(bytes);
});
