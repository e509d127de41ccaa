//! Ways of using a database that leave its upkeep no time, or too much to do.

use std::path::Path;
use std::process::{self, Command};
use std::time::{Duration, SystemTime};
use std::{env, fs};

use chastka::prelude::*;

use crate::rows::*;
use crate::run::{MIB, Result, Run, Scenario, Timing, open, report};

pub const SCENARIOS: &[Scenario] = &[
    Scenario { name: "hourly-job", size: 6, unit: "runs", run: hourly_job },
    Scenario { name: "sudden-exits", size: 40, unit: "runs", run: sudden_exits },
    Scenario { name: "load-many-keyspaces", size: 500, unit: "keyspaces", run: many_keyspaces },
    Scenario { name: "small-loads", size: 50, unit: "loads", run: small_loads },
];

/// The argument that makes this program call [`write_and_exit`].
pub const WRITE_AND_EXIT: &str = "--write-and-exit";

fn report_files(dir: &Path) -> Result {
    let sizes = fs::read_dir(dir)?.map(|file| Ok(file?.metadata()?.len()));
    let sizes: Vec<u64> = sizes.collect::<Result<_>>()?;
    report("files at the end", sizes.len() as f64, "files");
    report("disk at the end", sizes.iter().sum::<u64>() as f64 / MIB, "MiB");
    Ok(())
}

/// Each run opens, adds 20 MB that live for two hours, and closes.
fn hourly_job(run: &Run) -> Result {
    const HOUR: Duration = Duration::from_secs(3600);
    const ROWS: u64 = 20_000;
    let start = SystemTime::now();
    let job = |hour: u64| {
        let (db, rows) = open(run.builder().clock(move || start + HOUR * hour as u32))?;
        in_batches(&db, hour * ROWS..(hour + 1) * ROWS, |batch, number| {
            batch.insert_with_ttl(&rows, key(number), long_value(number, 1000), 2 * HOUR);
        })?;
        check_row(rows.last()?, (hour + 1) * ROWS - 1)?;
        if hour + 1 == run.size {
            check_row(rows.first()?, (hour - 1) * ROWS)?;
        }
        Ok(db.close()?)
    };
    Timing::of(run.size, job)?.report_with_longest("a run");
    report_files(&run.path())
}

fn sudden_exits(run: &Run) -> Result {
    let job = |number: u64| {
        let mut command = Command::new(env::current_exe()?);
        let status =
            command.args([WRITE_AND_EXIT, &number.to_string()]).arg(run.path()).status()?;
        if status.success() { Ok(()) } else { Err(format!("a run failed: {status}").into()) }
    };
    Timing::of(run.size, job)?.report_with_longest("a run");
    report_files(&run.path())?;
    check_scan(run.open()?.1.iter(), 0..run.size)
}

/// Makes one synced write, and ends the process with the database still open.
pub fn write_and_exit(number: u64, path: &str) -> Result {
    let (_db, rows) = open(Database::builder(path))?;
    put(&rows, number)?;
    process::exit(0)
}

/// One load fills them in the order of their names, which is not that of their creation.
fn many_keyspaces(run: &Run) -> Result {
    const ROWS: u64 = 10;
    let db = run.builder().open()?;
    let create = |call| Ok(db.keyspace(&scattered(call, run.size).to_string()).map(drop)?);
    Timing::of(run.size, create)?.report("create a keyspace");
    let mut names = db.keyspace_names();
    names.sort();
    let load_all = |_| {
        let mut load = db.bulk_load();
        for name in &names {
            let rows = db.keyspace(name)?;
            (0..ROWS).try_for_each(|number| load.insert(&rows, key(number), value(number)))?;
        }
        Ok(load.commit()?)
    };
    Timing::of(1, load_all)?.report_each("load, a keyspace", run.size);
    let tables: u64 = db.stats().levels.iter().map(|level| level.tables).sum();
    report("tables after the load", tables as f64, "tables");
    let scan = |call| check_scan(db.keyspace(&names[call as usize])?.iter(), 0..ROWS);
    Timing::of(run.size, scan)?.report("scan a keyspace");
    let delete = |call| Ok(db.delete_keyspace(&names[call as usize])?);
    Timing::of(run.size, delete)?.report("delete a keyspace");
    Ok(())
}

/// Loads of ten rows each, all over one keyspace.
fn small_loads(run: &Run) -> Result {
    const ROWS: u64 = 10;
    let (db, rows) = run.open()?;
    let load = |call| {
        let start = scattered(call, run.size) * ROWS;
        bulk_load(&db, &rows, start..start + ROWS)
    };
    Timing::of(run.size, load)?.report_with_longest("a load");
    let count = run.size * ROWS;
    Timing::repeat(|call| check_get(&rows, scattered(call, count)))?.report("get");
    Timing::repeat(|_| check_scan(rows.iter(), 0..count))?.report_each("scan, a row", count);
    db.close()?;
    report_files(&run.path())
}
