//! Writes that are each synced before they return.

use anyhow::Result;
use chastka_cli::ycsb::{self, CoreWorkload, Workload};

use super::bench::Bench;
use crate::engines::{Engine, Settings};
use crate::inputs::Shape;
use crate::rows::Row;

pub fn rows() -> Vec<Row> {
    vec![
        Row::rate("sync-one", "Synced writes, one thread").lsm(1.0),
        Row::rate("sync-sixteen", "Synced writes, 16 threads").lsm(2.0),
    ]
}

pub fn measure<E: Engine>(bench: &mut Bench<'_>) -> Result<()> {
    for (row, threads) in [("sync-one", 1), ("sync-sixteen", 16)] {
        bench.row(row, |bench| {
            let dir = bench.scratch()?;
            let db = E::open(dir.path(), Settings { sync: true, ..bench.settings() })?;
            let workload = bench.workload(CoreWorkload::C, bench.plan.records)?;
            let workload =
                Workload { threads, time_limit: Some(bench.plan.window / 2), ..workload };
            let writes = ycsb::load(&db, &Shape::STANDARD, &workload, &|_| {})?;
            bench.spot_check(&db, &Shape::STANDARD, threads as u64)?;
            Ok(writes.operations_per_second)
        })?;
    }
    Ok(())
}
