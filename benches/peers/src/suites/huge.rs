//! Ten times the records of the main table.

use anyhow::Result;

use super::bench::{Bench, Until};
use super::filter;
use crate::engines::{Engine, EngineName};
use crate::inputs::Shape;
use crate::rows::{Row, Unit, spoken};

pub const FACTOR: u64 = 10;

pub fn rows(records: u64) -> Vec<Row> {
    let count = spoken(records * FACTOR);
    let row = |id, title, unit| Row::new(id, format!("{count} records: {title}"), unit);
    vec![
        row("huge-load", "load, settled", Unit::Rate),
        row("huge-get", "uniform get", Unit::Rate),
        row("huge-written", "written, log apart", Unit::Bytes),
        row("huge-disk", "disk used", Unit::Bytes),
    ]
}

pub fn measure<E: Engine>(bench: &mut Bench<'_>) -> Result<()> {
    let records = bench.plan.records * FACTOR;
    let dir = bench.scratch()?;
    let db = E::open(dir.path(), bench.settings())?;
    let load = bench.load(&db, &Shape::STANDARD, records, E::settle)?;
    bench.note("huge-load", load.rate);
    if bench.engine != EngineName::Lmdb {
        bench.note("huge-written", load.bytes_written(&db) as f64);
    }
    bench.note("huge-disk", db.disk_used_bytes(dir.path())? as f64);
    bench.keep_warm(dir.path())?;
    gets(bench, &db, records)?;

    if let Some(chastka) = db.as_chastka() {
        filter::measure(bench, chastka, "huge-filter", records)?;
        bench.let_cool();
        filter::measure_disk_reads(bench, chastka, dir.path(), records)?;
    } else if bench.engine == EngineName::Rocksdb {
        // Both modes write the same files, so this load serves the mapped mode's gets too.
        db.close()?;
        bench.engine = EngineName::RocksdbMmap;
        gets(bench, &E::open(dir.path(), bench.settings())?, records)?;
    }
    Ok(())
}

fn gets(bench: &mut Bench<'_>, db: &impl Engine, records: u64) -> Result<()> {
    bench.row("huge-get", |bench| {
        bench.warm_up(db, &Shape::STANDARD, records)?;
        // The data outgrows the peers' caches, which need some gets to find their balance.
        bench.gets(db, &Shape::STANDARD, records, Until::Count(records / 50))?;
        bench.gets(db, &Shape::STANDARD, records, Until::Time(bench.plan.window * 2))
    })
}
