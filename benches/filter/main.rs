//! The standalone filter beside other filters, and the tables' filter beside rehashing.

mod frozen;
mod peers;
mod standalone;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/filter/three_bit.rs"]
mod three_bit;

use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .nresamples(2000)
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(400));
    targets = standalone::operations, standalone::merges, frozen::merges
}
criterion_main!(benches);
