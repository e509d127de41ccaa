//! Writers that must not starve, or wait for work that is none of theirs.

use std::hint::spin_loop;
use std::thread;

use chastka::prelude::*;

use crate::rows::*;
use crate::run::{Operation, Result, Run, Scenario, Timing, open, together};

pub const SCENARIOS: &[Scenario] = &[
    Scenario { name: "loads-beside-writers", size: 5000, unit: "rows a load", run: loads },
    Scenario { name: "huge-commit", size: 10, unit: "MiB a commit", run: huge_commit },
    Scenario { name: "busy-cores", size: 20_000, unit: "rows", run: busy_cores },
    Scenario { name: "losing-transaction", size: 100_000, unit: "rows", run: losing_transaction },
    Scenario { name: "huge-transaction", size: 50_000, unit: "keys read", run: huge_transaction },
];

fn put_and_get(rows: &Keyspace, number: u64) -> Result {
    put(rows, number)?;
    check_get(rows, number)
}

/// Ten threads bulk-load beside four synced writers.
fn loads(run: &Run) -> Result {
    const WRITERS: usize = 4;
    let (db, rows) = open(run.builder().durability(Durability::Sync))?;
    let (db, write) = (&db, |call| put_and_get(&rows, call));
    let loader = |number| {
        let loaded = db.keyspace(&format!("loaded {number}"))?;
        Ok(move |call: u64| {
            bulk_load(db, &loaded, call * run.size..(call + 1) * run.size)?;
            check_get(&loaded, call * run.size)
        })
    };
    let loaders: Vec<_> = (0..10).map(loader).collect::<Result<_>>()?;
    let mut operations: Vec<Operation<'_>> = vec![&write; WRITERS];
    operations.extend(loaders.iter().map(|load| load as Operation<'_>));
    let timings = together(&operations)?;
    let (writers, loaders) = timings.split_at(WRITERS);
    let slowest =
        |timings: &[Timing]| *timings.iter().min_by_key(|timing| timing.calls).expect("some ran");
    slowest(writers).report_with_longest("slowest writer: synced insert");
    slowest(loaders).report_each("slowest loader: a row", run.size);
    Ok(())
}

fn huge_commit(run: &Run) -> Result {
    let (db, rows) = open(run.builder().durability(Durability::Sync))?;
    let large = db.keyspace("large")?;
    let values: Vec<_> = (0..run.size).map(|number| long_value(number, 1 << 20)).collect();
    let commit = |_| {
        let mut batch = db.batch();
        (0..).zip(&values).for_each(|(number, value)| batch.insert(&large, key(number), value));
        batch.commit()?;
        check_get(&large, run.size - 1)
    };
    let small = |call| put_and_get(&rows, call);
    let timings = together(&[&commit, &small, &small, &small, &small])?;
    timings[0].report_each("huge commit, a MiB", run.size);
    timings[1].report_with_longest("small synced insert");
    Ok(())
}

/// The application's own threads keep every core busy, while a caller needs flushes and merges.
fn busy_cores(run: &Run) -> Result {
    for (background, how) in [(false, "no background threads"), (true, "background threads")] {
        let db = run.builder().memtable_size(1 << 20).background_threads(background).open()?;
        let rows = db.keyspace(how)?;
        bulk_load(&db, &rows, 0..run.size)?;
        let write = |call| put_and_get(&rows, scattered(call, run.size));
        let spin = |_| {
            (0..1000).for_each(|_| spin_loop());
            Ok(())
        };
        let mut operations: Vec<Operation<'_>> = vec![&write];
        operations.resize(1 + 2 * thread::available_parallelism()?.get(), &spin);
        together(&operations)?[0].report_with_longest(&format!("insert, {how}"));
        db.close()?;
    }
    Ok(())
}

/// It scans rows of which one keeps being written, and so loses until it is given its turn.
fn losing_transaction(run: &Run) -> Result {
    let (db, rows) = run.open()?;
    let other = db.keyspace("other")?;
    bulk_load(&db, &rows, 0..run.size)?;
    let transact = |_| {
        db.transact_with(|tx| {
            tx.insert(&rows, key(1), value(1));
            check_scan(tx.iter(&rows), 0..run.size)
        })
    };
    let timings =
        together(&[&transact, &|_| put(&rows, 0), &|call| put_and_get(&other, call % 1000)])?;
    timings[0].report_each("transaction, a row", run.size);
    timings[2].report_with_longest("unrelated insert");
    Ok(())
}

/// Nothing conflicts with it, but all that it read has to be validated.
fn huge_transaction(run: &Run) -> Result {
    let (db, rows) = run.open()?;
    let other = db.keyspace("other")?;
    fill(&db, &rows, 0..run.size)?;
    let transact = |_| {
        let mut tx = db.transaction();
        (0..run.size).try_for_each(|number| check_value(tx.get(&rows, key(number))?, number))?;
        tx.insert(&rows, key(0), value(0));
        Ok(tx.commit()?)
    };
    let timings = together(&[&transact, &|call| put_and_get(&other, call)])?;
    timings[0].report_each("transaction, a key", run.size);
    timings[1].report_with_longest("unrelated insert");
    Ok(())
}
