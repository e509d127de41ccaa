//! `chastka::filter`, through its public interface.

mod bytes;
mod limits;
mod model;
mod rates;
mod three_bit;

use chastka::filter::{FilterError, QuotientFilter};
use chastka::{Error, Result};

/// Inserts the keys with these numbers.
fn filled(filter: Result<QuotientFilter>, numbers: std::ops::Range<usize>) -> QuotientFilter {
    let mut filter = filter.unwrap();
    numbers.for_each(|number| filter.insert(key(number)).unwrap());
    filter
}

fn key(number: usize) -> [u8; 8] {
    (number as u64).to_le_bytes()
}

#[track_caller]
fn filter_error<T: std::fmt::Debug>(result: Result<T>) -> FilterError {
    match result {
        Err(Error::Filter(error)) => error,
        other => panic!("expected a filter error, not {other:?}"),
    }
}
