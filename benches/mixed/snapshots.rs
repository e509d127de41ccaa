//! Reads of the past, and what holding it costs the present.

use chastka::prelude::*;

use crate::rows::*;
use crate::run::{MIB, Result, Run, Scenario, Timing, open, report};

pub const SCENARIOS: &[Scenario] = &[
    Scenario { name: "old-snapshot", size: 30_000, unit: "later writes", run: old_snapshot },
    Scenario { name: "hot-key", size: 30_000, unit: "overwrites", run: hot_key },
    Scenario { name: "many-snapshots", size: 5000, unit: "snapshots", run: many_snapshots },
    Scenario { name: "released-snapshots", size: 300, unit: "snapshots", run: released_snapshots },
    Scenario { name: "held-versions", size: 10, unit: "versions of 2 MiB", run: held_versions },
    Scenario { name: "long-transaction", size: 2000, unit: "writes", run: long_transaction },
];

fn old_snapshot(run: &Run) -> Result {
    let (db, rows) = run.open()?;
    let other = db.keyspace("other")?;
    put(&rows, 0)?;
    let snapshot = db.snapshot();
    fill(&db, &other, 0..run.size)?;
    Timing::repeat(|_| check_scan(rows.iter(), [0]))?.report("one-row scan, live");
    let scan = |_| check_scan(snapshot.iter(&rows), [0]);
    Timing::repeat(scan)?.report("one-row scan, writes in another keyspace");
    fill(&db, &rows, 1..run.size)?;
    Timing::repeat(scan)?.report("one-row scan, writes in its own");
    Ok(())
}

fn hot_key(run: &Run) -> Result {
    let (db, rows) = run.open()?;
    put(&rows, 0)?;
    let snapshot = db.snapshot();
    Timing::of(run.size, |call| Ok(rows.insert(key(0), value(call + 1))?))?.report("overwrite");
    Timing::repeat(|_| check_value(rows.get(key(0))?, run.size))?.report("get, live");
    Timing::repeat(|_| check_value(snapshot.get(&rows, key(0))?, 0))?.report("get, of a snapshot");
    Timing::repeat(|_| check_scan(snapshot.iter(&rows), [0]))?.report("scan, of a snapshot");
    Ok(())
}

/// Each holds its own version of one key.
fn many_snapshots(run: &Run) -> Result {
    let (db, rows) = run.open()?;
    let mut held = Vec::new();
    let take = |call| {
        rows.insert(key(0), value(call))?;
        held.push(db.snapshot());
        Ok(())
    };
    Timing::of(run.size, take)?.report("overwrite and snapshot");
    Timing::of(1, |_| Ok(db.compact()?))?.report_each("compact, a snapshot", run.size);
    Timing::repeat(|_| check_value(rows.get(key(0))?, run.size - 1))?.report("get, live");
    let get = |call| {
        let version = scattered(call, run.size);
        check_value(held[version as usize].get(&rows, key(0))?, version)
    };
    Timing::repeat(get)?.report("get, of a snapshot");
    let mut oldest_first = held.into_iter();
    Timing::of(run.size, |_| oldest_first.next().map(drop).ok_or("too few".into()))?
        .report("release");
    Ok(())
}

/// A range delete lies between each two. All are released before the reads that matter.
fn released_snapshots(run: &Run) -> Result {
    const ROWS: u64 = 100_000;
    let read = |rows: &Keyspace, when: &str| -> Result {
        let odd = |call| scattered(call, ROWS / 2) * 2 + 1;
        Timing::repeat(|call| check_get(rows, odd(call)))?.report(&format!("get, {when}"));
        let seek = |call| check_row(rows.range(key(odd(call))..).next().transpose()?, odd(call));
        Timing::repeat(seek)?.report(&format!("one-row scan, {when}"));
        Ok(())
    };
    let (db, rows) = run.open()?;
    bulk_load(&db, &rows, 0..ROWS)?;
    read(&rows, "before")?;
    let mut held = Vec::new();
    for even in (0..run.size).map(|call| scattered(call, ROWS / 2) * 2) {
        held.push(db.snapshot());
        rows.remove_range(key(even)..key(even + 1))?;
    }
    db.flush()?;
    drop(held);
    db.close()?;
    let (db, rows) = run.open()?;
    db.wait_idle()?;
    assert_eq!(rows.iter().count() as u64, ROWS - run.size);
    read(&rows, "after")
}

fn held_versions(run: &Run) -> Result {
    const BYTES: usize = 2 << 20;
    let (db, rows) = open(run.builder().memory_budget(4 << 20))?;
    let mut held = Vec::new();
    let write = |call| {
        rows.insert(key(0), long_value(call, BYTES))?;
        held.push(db.snapshot());
        Ok(())
    };
    Timing::of(run.size, write)?.report("insert");
    db.wait_idle()?;
    let merged_bytes = db.stats().written.compaction_bytes;
    report("written by merges, a version", merged_bytes as f64 / MIB / run.size as f64, "MiB");
    (0..).zip(held).try_for_each(|(version, held)| check_value(held.get(&rows, key(0))?, version))
}

/// It reads between its writes, and so has to see them.
fn long_transaction(run: &Run) -> Result {
    let (db, rows) = run.open()?;
    let queue = db.keyspace("queue")?;
    fill(&db, &queue, 0..run.size)?;
    let mut tx = db.transaction();
    let write_and_read = |call| {
        let number = scattered(call, run.size);
        tx.insert(&rows, key(number), value(number));
        check_value(tx.get(&rows, key(number))?, number)?;
        check_row(tx.range(&rows, key(number)..).next().transpose()?, number)
    };
    Timing::of(run.size, write_and_read)?.report("insert, get and one-row scan");
    let pop = |call| {
        check_row(tx.first(&queue)?, call)?;
        tx.remove(&queue, key(call));
        Ok(())
    };
    Timing::of(run.size, pop)?.report("first and remove");
    tx.commit()?;
    check_scan(queue.iter(), [])?;
    check_scan(rows.iter(), 0..run.size)
}
