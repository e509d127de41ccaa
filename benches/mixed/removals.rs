//! Reads that have to get past rows which were removed or have expired.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use chastka::prelude::*;

use crate::rows::*;
use crate::run::{Result, Run, Scenario, Timing, open, together};

pub const SCENARIOS: &[Scenario] = &[
    Scenario { name: "queue-beside-writer", size: 200_000, unit: "jobs", run: queue_beside_writer },
    Scenario { name: "many-queues", size: 100, unit: "queues", run: many_queues },
    Scenario { name: "removed-ends", size: 30_000, unit: "removals", run: removed_ends },
    Scenario { name: "expired-front", size: 30_000, unit: "expired rows", run: expired_front },
    Scenario { name: "trimmed-log", size: 5000, unit: "range deletes", run: trimmed_log },
    Scenario { name: "prefix-removals", size: 300, unit: "removals", run: prefix_removals },
];

/// As many jobs have been taken as are waiting.
fn queue_beside_writer(run: &Run) -> Result {
    const BETWEEN_WRITES: Duration = Duration::from_micros(5);
    let (db, queue) = run.open()?;
    let other = db.keyspace("other")?;
    bulk_load(&db, &queue, 0..2 * run.size)?;
    in_batches(&db, 0..run.size, |batch, number| batch.remove(&queue, key(number)))?;
    let turn = |call| turn_queue(&queue, run.size + call, run.size);
    turn(0)?;
    let alone = Timing::repeat(|call| turn(1 + call))?;
    alone.report("pop_first and insert, alone");
    let began = Instant::now();
    let timings = together(&[&|call| turn(1 + alone.calls + call), &|call| {
        thread::sleep((BETWEEN_WRITES * call as u32).saturating_sub(began.elapsed()));
        Ok(other.insert(key(call), long_value(call, 1000))?)
    }])?;
    timings[0].report_with_longest("pop_first and insert, beside the writer");
    Ok(())
}

/// Queues under one prefix each, served in turn, each of which has had many jobs taken.
fn many_queues(run: &Run) -> Result {
    const TAKEN: u64 = 500;
    const JOBS: u64 = 1 << 32;
    let (db, rows) = run.open()?;
    for queue in 0..run.size {
        fill(&db, &rows, queue * JOBS..queue * JOBS + TAKEN + 1)?;
        let taken = queue * JOBS..queue * JOBS + TAKEN;
        in_batches(&db, taken, |batch, number| batch.remove(&rows, key(number)))?;
    }
    let turn = |call| {
        let (start, job) = (call % run.size * JOBS, TAKEN + call / run.size);
        check_row(rows.range(key(start)..key(start + JOBS)).next().transpose()?, start + job)?;
        rows.remove(key(start + job))?;
        put(&rows, start + job + 1)
    };
    Timing::of(run.size, turn)?;
    Timing::repeat(|call| turn(run.size + call))?.report("take a job and add one");
    Ok(())
}

/// The first call may have to walk the dead rows. It is the later ones that are timed.
fn time_after_first(what: &str, read: impl Fn() -> Result) -> Result {
    read()?;
    Timing::repeat(|_| read()).map(|timing| timing.report(what))
}

fn removed_ends(run: &Run) -> Result {
    let (db, rows) = run.open()?;
    let (first, last) = (run.size, 5 * run.size - 1);
    bulk_load(&db, &rows, 0..6 * run.size)?;
    for removed in [0..first, last + 1..6 * run.size] {
        in_batches(&db, removed, |batch, number| batch.remove(&rows, key(number)))?;
    }
    let snapshot = db.snapshot();
    // The snapshot is then older than the memtable, and the read-only database has only tables.
    put(&db.keyspace("other")?, 0)?;
    db.flush()?;
    let (_reader, read_only) = open(run.builder().read_only(true))?;
    time_after_first("first, read-only", || check_row(read_only.first()?, first))?;
    time_after_first("first, of a snapshot", || check_row(snapshot.first(&rows)?, first))?;
    time_after_first("first, in a transaction", || {
        check_row(db.transaction().first(&rows)?, first)
    })?;
    time_after_first("first, live", || check_row(rows.first()?, first))?;
    time_after_first("last, of a snapshot", || check_row(snapshot.last(&rows)?, last))?;
    time_after_first("last, live", || check_row(rows.last()?, last))
}

fn expired_front(run: &Run) -> Result {
    let (start, seconds) = (SystemTime::now(), Arc::new(AtomicU64::new(0)));
    let passed = seconds.clone();
    let clock = move || start + Duration::from_secs(passed.load(Ordering::Relaxed));
    let (db, rows) = open(run.builder().clock(clock))?;
    // One row expires each second.
    let write = |batch: &mut Batch, number| {
        batch.insert_until(
            &rows,
            key(number),
            value(number),
            start + Duration::from_secs(number + 1),
        );
    };
    in_batches(&db, 0..2 * run.size, write)?;
    seconds.store(run.size, Ordering::Relaxed);
    time_after_first("first", || check_row(rows.first()?, run.size))?;
    let slide = |call| {
        let now = run.size + call + 1;
        in_batches(&db, now + run.size - 1..now + run.size, write)?;
        seconds.store(now, Ordering::Relaxed);
        check_row(rows.first()?, now)
    };
    Timing::repeat(slide)?.report("insert and first, as rows expire");
    Ok(())
}

/// Each range delete covers all the earlier ones, as when a replicated log is purged.
fn trimmed_log(run: &Run) -> Result {
    const KEPT: u64 = 100;
    let (db, log) = run.open()?;
    fill(&db, &log, 0..KEPT)?;
    let step = |call| {
        put(&log, KEPT + call)?;
        log.remove_range(..=key(call))?;
        check_row(log.first()?, call + 1)
    };
    Timing::of(run.size, step)?.report("insert, remove_range and first");
    Timing::repeat(|call| check_get(&log, run.size + call % KEPT))?.report("get");
    let scan = |_| check_scan(log.iter(), run.size..run.size + KEPT);
    Timing::repeat(scan)?.report_each("scan, a row", KEPT);
    Ok(())
}

fn prefix_removals(run: &Run) -> Result {
    const APART: u64 = 1000;
    let (db, rows) = run.open()?;
    let count = run.size * APART;
    bulk_load(&db, &rows, 0..count)?;
    let scan = |removed_of_each| {
        let kept = (0..count).filter(move |number| number % APART >= removed_of_each);
        Timing::repeat(|_| check_scan(rows.iter(), kept.clone()))
    };
    Timing::of(run.size, |call| Ok(rows.remove(key(call * APART))?))?;
    scan(1)?.report_each("scan after plain removes, a row", count);
    let removals = Timing::of(run.size, |call| Ok(rows.remove_prefix(key(call * APART + 1))?))?;
    removals.report("remove_prefix");
    scan(2)?.report_each("scan after remove_prefix, a row", count);
    Ok(())
}
