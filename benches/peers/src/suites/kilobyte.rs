//! A load of larger values.

use anyhow::Result;

use super::bench::Bench;
use crate::engines::Engine;
use crate::inputs::Shape;
use crate::rows::{Row, spoken};

const SHARE: u64 = 5;

pub fn rows(records: u64) -> Vec<Row> {
    let title = format!("Random load, {} records of 1,000 bytes", spoken(records / SHARE));
    vec![Row::rate("kilobyte-load", title).lsm(1.5)]
}

pub fn measure<E: Engine>(bench: &mut Bench<'_>) -> Result<()> {
    bench.row("kilobyte-load", |bench| {
        let dir = bench.scratch()?;
        let db = E::open(dir.path(), bench.settings())?;
        let (input, records) =
            (Shape { value_bytes: 1000, ..Shape::STANDARD }, bench.plan.records / SHARE);
        let load = bench.load(&db, &input, records, E::settle)?;
        bench.spot_check(&db, &input, records)?;
        Ok(load.rate)
    })
}
