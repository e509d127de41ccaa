//! Records that compress, with LZ4 on in every engine.

use anyhow::{Context, Result};

use super::bench::{Bench, Until, fill};
use crate::engines::{Compression, Engine, Settings};
use crate::inputs::Earthquakes;
use crate::rows::{Row, Unit, spoken};

const SHARE: u64 = 5;
/// The peers' block cache is as large as chastka's whole default memory budget.
const CACHE_BYTES: usize = 256 << 20;

pub fn rows(records: u64) -> Vec<Row> {
    let input = format!("{} JSON records, LZ4", spoken(records / SHARE));
    vec![
        Row::rate("json-get", format!("{input}: uniform get")),
        Row::new("json-disk", format!("{input}: disk used"), Unit::Bytes),
    ]
}

pub fn measure<E: Engine>(bench: &mut Bench<'_>) -> Result<()> {
    let input = Earthquakes::read(bench.plan.earthquakes.as_ref().context("no --earthquakes")?)?;
    let (records, until) = (bench.plan.records / SHARE, Until::Time(bench.plan.window));
    let dir = bench.scratch()?;
    let db = E::open(
        dir.path(),
        Settings { compression: Compression::Lz4, cache_bytes: CACHE_BYTES, ..bench.settings() },
    )?;
    fill(&db, &input, records)?;
    bench.keep_warm(dir.path())?;
    bench.warm_up(&db, &input, records)?;
    bench.row("json-get", |bench| bench.gets(&db, &input, records, until))?;
    bench.note("json-disk", db.disk_used_bytes(dir.path())? as f64);
    Ok(())
}
