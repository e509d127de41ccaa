//! What a filter refuses.

use chastka::Error;
use chastka::filter::{FilterError, FilterOptions, QuotientFilter};

use crate::{filled, filter_error};

#[test]
fn bad_arguments_are_named() {
    let cases = [
        (FilterOptions::new(10, 0.0), "between 0 and 1, not 0"),
        (FilterOptions::new(10, 1.0), "between 0 and 1, not 1"),
        (FilterOptions::new(10, -0.5), "between 0 and 1, not -0.5"),
        (FilterOptions::new(10, f64::NAN), "between 0 and 1, not NaN"),
        (FilterOptions::new(1000, 1e-18), "70 bits, but the limit is 64"),
        (FilterOptions::new(1000, 5e-324), "the limit is 64"),
        (FilterOptions::new(usize::MAX, 0.1), "holds at most"),
        (FilterOptions::new(10, 0.1).growth_bits(u32::MAX), "the limit is 64"),
        (FilterOptions::with_bits(0, 8), "not 0 and 8"),
        (FilterOptions::with_bits(8, 0), "not 8 and 0"),
        (FilterOptions::with_bits(60, 4), "not 60 and 4"),
        (FilterOptions::with_bits(8, 57), "65 bits"),
        (FilterOptions::with_bits(8, u32::MAX), "the limit is 64"),
    ];
    for (options, cause) in cases {
        let error = options.build().unwrap_err();
        assert!(matches!(error, Error::InvalidInput { .. }), "{error:?}");
        assert!(error.to_string().contains(cause), "{options:?}: {error}");
    }
}

#[test]
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
fn a_filter_of_terabytes_does_not_end_the_process() {
    // Only a system that overcommits without limit grants it.
    match QuotientFilter::with_bits(40, 24) {
        Ok(filter) => assert!(!filter.contains("ada")),
        Err(error) => assert!(error.to_string().contains("not enough memory"), "{error}"),
    }
}

#[test]
fn a_full_filter_is_unchanged() {
    for capacity in [2, 19, 20, 21, 1000] {
        let mut filter = filled(QuotientFilter::new(capacity, 0.01), 0..capacity);
        let before = filter.clone();
        assert_eq!(filter_error(filter.insert("more")), FilterError::Full { capacity });
        assert!(filter.shrink().is_err());
        assert_eq!(filter, before);
    }
}

#[test]
fn the_last_remainder_bit_is_kept() {
    let mut filter = filled(QuotientFilter::with_bits(6, 2), 0..60);
    filter.grow().unwrap();
    let before = filter.clone();
    assert_eq!(filter_error(filter.grow()), FilterError::NoRemainderBit);
    assert_eq!(filter, before);
    assert_eq!(QuotientFilter::merge(&[&filter; 2]).unwrap().slots(), 128);
    assert_eq!(filter_error(QuotientFilter::merge(&[&filter; 3])), FilterError::NoRemainderBit);
}

#[test]
fn full_filters_merge_whatever_the_rounding() {
    let full = filled(QuotientFilter::new(19, 0.0001), 0..19);
    assert_eq!(QuotientFilter::merge(&[&full; 50]).unwrap().len(), 19 * 50);
}

#[test]
fn only_like_filters_merge() {
    let options = FilterOptions::with_bits(6, 10);
    let cause = |other: FilterOptions| {
        let merged = QuotientFilter::merge(&[&options.build().unwrap(), &other.build().unwrap()]);
        filter_error(merged).to_string()
    };
    assert_eq!(cause(options.seed(9)), "cannot merge filters whose seeds differ: 0 and 9");
    assert!(cause(options.growth_bits(1)).ends_with("fingerprint widths differ: 16 and 17"));
    assert!(matches!(QuotientFilter::merge(&[]), Err(Error::InvalidInput { .. })));
}

#[test]
fn a_stream_must_ascend_and_fit() {
    let options = FilterOptions::with_bits(4, 8);
    let error = options.build_from_sorted([1, 5, 4]).unwrap_err();
    assert_eq!(error.to_string(), "fingerprints must ascend, but 4 follows 5");
    let endless = options.build_from_sorted(std::iter::repeat(7));
    assert_eq!(filter_error(endless), FilterError::Full { capacity: 16 });
}

#[test]
fn bits_above_the_width_are_ignored() {
    let options = FilterOptions::with_bits(4, 8);
    let mut filter = options.build_from_sorted([0xF123]).unwrap();
    filter.insert_fingerprint(0xA123).unwrap();
    assert_eq!(filter.fingerprints().collect::<Vec<_>>(), [0x123, 0x123]);
    assert_eq!(filter.count_fingerprint(0xB123), 2);
}
