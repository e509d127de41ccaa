//! The portable form.

use std::io::Write;

use chastka::filter::{FilterError, FilterOptions, QuotientFilter};

use crate::{filled, filter_error, key};

fn with_true_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.truncate(bytes.len() - 4);
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

#[test]
fn version_1_is_laid_out_as_documented() {
    let filter =
        FilterOptions::with_bits(2, 4).seed(9).build_from_sorted([0x13, 0x17, 0x25]).unwrap();
    let mut expected = b"chastkQF\x01\0\0\0\x06\0\0\0".to_vec();
    expected.extend([4u64, 3, 9].map(u64::to_le_bytes).as_flattened());
    expected.extend([0x30, 0x57]);
    expected.extend([0; 30 + 8]);
    expected.extend([0b1100u64, 0b0110].map(u64::to_le_bytes).as_flattened());
    expected.extend([0; 1 + 17 + 4]);
    assert_eq!(filter.to_bytes(), with_true_checksum(expected));
    // XXH3-64 of no bytes, from its reference implementation.
    assert_eq!(QuotientFilter::with_bits(1, 63).unwrap().fingerprint(""), 0x2D06_8005_38D3_94C2);
}

#[test]
fn a_mapped_file_is_queried_in_place_at_any_alignment() {
    let filter = filled(FilterOptions::new(5000, 0.02).seed(7).build(), 0..5000);
    let expected = filter.contains_many((0..20_000).map(key));
    for offset in [0, 1, 7] {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[vec![0; offset], filter.to_bytes()].concat()).unwrap();
        // SAFETY: the file has no name, so nobody else can change it.
        let map = unsafe { memmap2::Mmap::map(&file) }.unwrap();
        let mapped = QuotientFilter::in_place(&map[offset..]).unwrap();
        assert_eq!(mapped.contains_many((0..20_000).map(key)), expected);
        assert!(mapped.fingerprints().eq(filter.fingerprints()));
        assert_eq!(QuotientFilter::from_bytes(&mapped.to_bytes()).unwrap(), filter);
    }
}

#[test]
fn every_flipped_bit_and_every_wrong_length_is_an_error() {
    let bytes = filled(QuotientFilter::new(200, 0.01), 0..190).to_bytes();
    let flipped = (0..bytes.len() * 8).map(|bit| {
        let mut bytes = bytes.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        bytes
    });
    let cut = (0..bytes.len()).map(|len| bytes[..len].to_vec());
    for damaged in flipped.chain(cut).chain([[&bytes[..], &[0]].concat(), vec![0; bytes.len()]]) {
        let error = filter_error(QuotientFilter::in_place(&damaged));
        assert!(matches!(error, FilterError::Unreadable { .. }));
        assert_eq!(filter_error(QuotientFilter::from_bytes(&damaged)), error);
    }
}

#[test]
fn a_later_version_is_named() {
    let mut bytes = QuotientFilter::new(10, 0.1).unwrap().to_bytes();
    bytes[8] = 2;
    let error = QuotientFilter::from_bytes(&with_true_checksum(bytes)).unwrap_err();
    assert!(error.to_string().contains("format version 2"), "{error}");
}

#[test]
fn forged_bytes_give_an_error_or_a_sound_filter() {
    let mut rng = fastrand::Rng::with_seed(4);
    let (mut sound, mut refused) = (0, 0);
    for _ in 0..5000 {
        let options = FilterOptions::new(rng.usize(100..400), 0.5f64.powi(rng.i32(1..56)));
        let mut bytes = filled(options.build(), 0..100).to_bytes();
        let at = rng.usize(12..bytes.len());
        match rng.u32(..4) {
            0 => rng.fill(&mut bytes[at..]),
            1 => bytes[at..].fill(u8::MAX),
            _ => bytes[at] ^= 1 << rng.u32(..8),
        }
        let bytes = with_true_checksum(bytes);
        let Ok(in_place) = QuotientFilter::in_place(&bytes) else { continue };
        let answers = in_place.contains_many((0..100).map(key));
        assert!(in_place.view().to_string().lines().count() > in_place.slots());
        assert!(in_place.view().runs().count() <= in_place.fingerprints().count());
        let Ok(mut filter) = QuotientFilter::from_bytes(&bytes) else {
            refused += 1;
            continue;
        };
        assert_eq!(filter.contains_many((0..100).map(key)), answers);
        assert!(in_place.fingerprints().all(|held| filter.remove_fingerprint(held)));
        assert!(filter.is_empty());
        sound += 1;
    }
    assert!(sound > 100 && refused > 100, "{sound} sound, {refused} refused");
}
