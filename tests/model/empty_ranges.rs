//! Histories in which most keys are dead, so that nearly every scan records or jumps an empty range.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chastka::prelude::*;
use chastka::sim::Disk;
use chastka::{Iter, Result, Snapshot, Transaction};
use fastrand::Rng;

use crate::common::seeds::for_each_seed;

const KEYS: u16 = 300;
const NEVER: u64 = 1 << 32;
const LEAP_SECONDS: u64 = 1_000_000;

/// What one reader should see.
#[derive(Clone, Default)]
struct Model {
    expiries: BTreeMap<u16, u64>,
    second: u64,
}

impl Model {
    fn keys(&self, range: Range<u16>) -> VecDeque<u16> {
        let live = self.expiries.range(range).filter(|&(_, &expiry)| expiry > self.second);
        live.map(|(&number, _)| number).collect()
    }

    /// Makes one random change here and in `target`.
    fn change(&mut self, rng: &mut Rng, target: &mut impl Writable, rows: &Keyspace) {
        let (range, one) = (some_range(rng), rng.u16(..KEYS));
        let (numbers, expiry) = match rng.u8(..10) {
            0 => {
                target.remove_range(rows, key(range.start)..key(range.end));
                return self.expiries.retain(|number, _| !range.contains(number));
            }
            1..4 => (range, None),
            4 => (one..one + 1, None),
            5 => (range, Some(self.second + rng.u64(..3))),
            _ => (one..one + 1, Some(NEVER)),
        };
        for number in numbers {
            match expiry {
                Some(expiry) => target.insert_until(rows, key(number), "", time(expiry)),
                None => target.remove(rows, key(number)),
            }
            self.expiries.insert(number, expiry.unwrap_or(0));
        }
    }
}

fn key(number: u16) -> [u8; 2] {
    number.to_be_bytes()
}

fn time(second: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_000_000 + second)
}

fn some_range(rng: &mut Rng) -> Range<u16> {
    let start = rng.u16(..KEYS + 50).saturating_sub(50);
    start..(start + rng.u16(1..200)).min(KEYS)
}

/// An iterator that has its moment, and the keys that it has yet to give.
struct Expected(Iter, VecDeque<u16>);

impl Expected {
    fn of(rng: &mut Rng, model: &Model, scan: impl Fn(Range<[u8; 2]>) -> Iter) -> Self {
        let range = if rng.bool() { 0..KEYS } else { some_range(rng) };
        Self(scan(key(range.start)..key(range.end)), model.keys(range))
    }

    fn check(self, rng: &mut Rng) -> Result<()> {
        let (Self(mut rows, mut keys), is_forward) = (self, rng.bool());
        loop {
            let (row, number) = match is_forward {
                true => (rows.next(), keys.pop_front()),
                false => (rows.next_back(), keys.pop_back()),
            };
            let found = row.transpose()?.map(|(key, _)| u16::from_be_bytes([key[0], key[1]]));
            assert_eq!(found, number);
            if number.is_none() {
                return Ok(());
            }
        }
    }
}

/// Keeps the last few.
fn hold<T>(held: &mut Vec<T>, rng: &mut Rng, item: T) {
    if held.len() == 3 {
        held.swap_remove(rng.usize(..3));
    }
    held.push(item);
}

fn run_history(seed: u64) -> Result<()> {
    let (rng, clock) = (&mut Rng::with_seed(seed), Arc::new(AtomicU64::new(0)));
    let source = clock.clone();
    let db = Database::builder("/db")
        .simulated(&Disk::new(seed))
        .durability(Durability::Buffered)
        .memtable_size(rng.choice([32 << 10, 256 << 10]).unwrap())
        .clock(move || time(source.load(SeqCst)))
        .open()?;
    let (rows, mut model) = (db.keyspace("rows")?, Model::default());
    let mut snapshots = Vec::<(Snapshot, Model)>::new();
    let mut transactions = Vec::<(Transaction, Model)>::new();
    let mut iterators = Vec::new();
    for _ in 0..800 {
        match rng.u8(..40) {
            0..8 => {
                let mut batch = db.batch();
                model.change(rng, &mut batch, &rows);
                batch.commit()?;
            }
            8 => {
                let (mut load, number) = (db.bulk_load(), rng.u16(..KEYS));
                load.insert(&rows, key(number), "")?;
                load.commit()?;
                model.expiries.insert(number, NEVER);
            }
            9 => db.flush()?,
            10 => {
                model.second += 1;
                clock.store(model.second, SeqCst);
            }
            11 => {
                // Nothing is flushed or merged meanwhile, so every row comes back with the clock.
                let leapt = Model { second: model.second + LEAP_SECONDS, ..model.clone() };
                clock.store(leapt.second, SeqCst);
                Expected::of(rng, &leapt, |range| rows.range(range)).check(rng)?;
                clock.store(model.second, SeqCst);
            }
            12 => hold(&mut snapshots, rng, (db.snapshot(), model.clone())),
            13..16 => hold(&mut transactions, rng, (db.transaction(), model.clone())),
            16..18 => iterators.push(Expected::of(rng, &model, |range| rows.range(range))),
            18..20 if !iterators.is_empty() => {
                iterators.swap_remove(rng.usize(..iterators.len())).check(rng)?;
            }
            20..25 if !snapshots.is_empty() => {
                let (snapshot, model) = rng.choice(&snapshots).unwrap();
                Expected::of(rng, model, |range| snapshot.range(&rows, range)).check(rng)?;
            }
            25..33 if !transactions.is_empty() => {
                let (transaction, model) = rng.choice(&mut transactions).unwrap();
                if rng.bool() {
                    model.change(rng, transaction, &rows);
                }
                Expected::of(rng, model, |range| transaction.range(&rows, range)).check(rng)?;
            }
            _ => Expected::of(rng, &model, |range| rows.range(range)).check(rng)?,
        }
    }
    Ok(())
}

#[test]
fn scans_over_mostly_dead_keys_match_the_model() {
    for_each_seed(0..20, |seed| run_history(seed).unwrap());
}
