//! A load of larger values.

use anyhow::Result;

use super::bench::Bench;
use crate::engines::Engine;
use crate::inputs::Shape;
use crate::rows::{Row, Unit, spoken};

const SHARE: u64 = 5;

pub fn rows(records: u64) -> Vec<Row> {
    let title = format!("Random load, {} records of 1,000 bytes", spoken(records / SHARE));
    vec![
        Row::rate("kilobyte-load", title),
        Row::new("kilobyte-wait", "Longest 100 writes of that load", Unit::Milliseconds),
    ]
}

pub fn measure<E: Engine>(bench: &mut Bench<'_>) -> Result<()> {
    let dir = bench.scratch()?;
    let db = E::open(dir.path(), bench.settings())?;
    let (input, records) =
        (Shape { value_bytes: 1000, ..Shape::STANDARD }, bench.plan.records / SHARE);
    let load = bench.load(&db, &input, records, E::settle)?;
    bench.note("kilobyte-load", load.rate);
    bench.note("kilobyte-wait", load.longest_hundred_ms);
    bench.spot_check(&db, &input, records)
}
