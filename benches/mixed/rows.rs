//! Numbered rows, whose values show whose they are.

use std::ops::Range;

use chastka::prelude::*;

use crate::run::Result;

pub const VALUE_BYTES: usize = 24;
const BATCH_ROWS: usize = 1000;

pub fn key(number: u64) -> [u8; 8] {
    number.to_be_bytes()
}

/// The number with which a key or a value starts.
pub fn number_in(bytes: &[u8]) -> u64 {
    u64::from_be_bytes(*bytes.first_chunk().expect("it starts with a number"))
}

/// The number, and then bytes that do not compress.
pub fn long_value(number: u64, bytes: usize) -> Vec<u8> {
    let mut value = vec![0; bytes];
    let (start, rest) = value.split_first_chunk_mut().expect("it has room for the number");
    *start = key(number);
    fastrand::Rng::with_seed(number).fill(rest);
    value
}

pub fn value(number: u64) -> Vec<u8> {
    long_value(number, VALUE_BYTES)
}

/// A number below `count` that is far from that of the call before.
pub fn scattered(call: u64, count: u64) -> u64 {
    const PRIME: u64 = 2_147_483_647;
    call % count * PRIME % count
}

pub fn put(rows: &Keyspace, number: u64) -> Result {
    Ok(rows.insert(key(number), value(number))?)
}

/// Commits in batches what `write` adds for each number.
pub fn in_batches(db: &Database, numbers: Range<u64>, write: impl Fn(&mut Batch, u64)) -> Result {
    for start in numbers.clone().step_by(BATCH_ROWS) {
        let mut batch = db.batch();
        (start..numbers.end).take(BATCH_ROWS).for_each(|number| write(&mut batch, number));
        batch.commit()?;
    }
    Ok(())
}

pub fn fill(db: &Database, rows: &Keyspace, numbers: Range<u64>) -> Result {
    in_batches(db, numbers, |batch, number| batch.insert(rows, key(number), value(number)))
}

pub fn bulk_load(db: &Database, rows: &Keyspace, mut numbers: Range<u64>) -> Result {
    let mut load = db.bulk_load();
    numbers.try_for_each(|number| load.insert(rows, key(number), value(number)))?;
    Ok(load.commit()?)
}

#[track_caller]
pub fn check_value(found: Option<Slice>, number: u64) -> Result {
    assert_eq!(found.as_deref().map(number_in), Some(number));
    Ok(())
}

#[track_caller]
pub fn check_get(rows: &Keyspace, number: u64) -> Result {
    check_value(rows.get(key(number))?, number)
}

#[track_caller]
pub fn check_row(found: Option<(Slice, Slice)>, number: u64) -> Result {
    let numbers = found.map(|(key, value)| (number_in(&key), number_in(&value)));
    assert_eq!(numbers, Some((number, number)));
    Ok(())
}

/// Checks that a scan gives just the rows of `numbers`.
#[track_caller]
pub fn check_scan(mut scan: Iter, numbers: impl IntoIterator<Item = u64>) -> Result {
    for number in numbers {
        check_row(scan.next().transpose()?, number)?;
    }
    assert!(scan.next().is_none(), "a scan gave too many rows");
    Ok(())
}

/// Takes `job` from the front of a queue of `backlog`, and adds one.
pub fn turn_queue(queue: &Keyspace, job: u64, backlog: u64) -> Result {
    check_row(queue.pop_first()?, job)?;
    put(queue, backlog + job)
}
