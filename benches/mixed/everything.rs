//! Every kind of work at once, on one database.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use chastka::prelude::*;

use crate::rows::*;
use crate::run::{Operation, Result, Run, Scenario, together};

pub const SCENARIOS: &[Scenario] =
    &[Scenario { name: "everything", size: 50_000, unit: "rows", run: everything }];

const ACCOUNTS: u64 = 100;
const SCANNED_ROWS: u64 = 20;
const LOADED_ROWS: u64 = 5000;

fn everything(run: &Run) -> Result {
    let db = run.builder().memtable_size(4 << 20).open()?;
    let [rows, accounts, queue, log, sessions, loaded] =
        ["rows", "accounts", "queue", "log", "sessions", "loaded"].map(|name| db.keyspace(name));
    let [rows, accounts, queue, log, sessions, loaded] =
        [rows?, accounts?, queue?, log?, sessions?, loaded?];
    let size = run.size;
    fill(&db, &rows, 0..size)?;
    fill(&db, &accounts, 0..ACCOUNTS)?;
    fill(&db, &queue, 0..size)?;
    fill(&db, &log, 0..size)?;
    db.wait_idle()?;

    // An overwritten value is the row's number, and then that of the write.
    let writes = AtomicU64::new(0);
    let overwrite = |call| {
        let number = scattered(call, size);
        rows.insert(key(number), [key(number), key(call)].as_flattened())?;
        writes.store(call, Ordering::Release);
        Ok(())
    };
    let get_latest = |_| {
        let call = writes.load(Ordering::Acquire);
        let value = rows.get(key(scattered(call, size)))?;
        assert!(value.as_ref().is_some_and(|value| number_in(&value[8..]) >= call), "a stale read");
        check_value(value, scattered(call, size))
    };
    let scan = |call| {
        let start = scattered(call, size - SCANNED_ROWS);
        check_scan(rows.range(key(start)..key(start + SCANNED_ROWS)), start..start + SCANNED_ROWS)
    };
    let trim = |call| {
        put(&log, size + call)?;
        log.remove_range(..=key(call))?;
        check_row(log.first()?, call + 1)
    };
    let expire = |call| {
        let lives = call % 2 == 0;
        let ttl = if lives { Duration::from_secs(3600) } else { Duration::ZERO };
        sessions.insert_with_ttl(key(call), value(call), ttl)?;
        assert_eq!(sessions.contains_key(key(call))?, lives);
        Ok(())
    };
    let load = |call: u64| {
        bulk_load(&db, &loaded, call * LOADED_ROWS..(call + 1) * LOADED_ROWS)?;
        check_row(loaded.last()?, (call + 1) * LOADED_ROWS - 1)
    };
    let checkpoint = |_| {
        let copy = run.dir.join("copy");
        db.checkpoint(&copy)?;
        let copied = Database::builder(&copy).read_only(true).open()?;
        audit(&copied, &copied.keyspace("accounts")?)?;
        Ok(fs::remove_dir_all(copy)?)
    };
    let work: [(&str, Operation<'_>); 11] = [
        ("insert", &overwrite),
        ("get", &|call| check_get(&rows, scattered(call, size))),
        ("get of the latest write", &get_latest),
        ("scan of 20 rows", &scan),
        ("transfer", &|call| transfer(&db, &accounts, call)),
        ("audit of a snapshot", &|_| audit(&db, &accounts)),
        ("pop_first and insert", &|call| turn_queue(&queue, call, size)),
        ("insert, remove_range and first", &trim),
        ("insert that expires", &expire),
        ("bulk load", &load),
        ("checkpoint", &checkpoint),
    ];
    let timings = together(&work.map(|(_, operation)| operation))?;
    work.iter().zip(timings).for_each(|((what, _), timing)| timing.report(what));
    Ok(db.verify()?)
}

/// Swaps the balances of two accounts.
fn transfer(db: &Database, accounts: &Keyspace, call: u64) -> Result {
    let pair = [key(call % ACCOUNTS), key(scattered(call / 3, ACCOUNTS))];
    db.transact_with(|tx| {
        let balances = tx.get_many(accounts, pair)?;
        for (account, balance) in pair.iter().rev().zip(balances) {
            tx.insert(accounts, account, balance.ok_or("an account is gone")?);
        }
        Ok(())
    })
}

/// At any moment the accounts hold the balances that they began with, in some order.
fn audit(db: &Database, accounts: &Keyspace) -> Result {
    let balances = db.snapshot().iter(accounts).map(|row| Ok(number_in(&row?.1)));
    let mut balances: Vec<u64> = balances.collect::<Result<_>>()?;
    balances.sort_unstable();
    assert!(balances.into_iter().eq(0..ACCOUNTS), "a transfer was seen in part");
    Ok(())
}
