//! Atomic changes to counters, checked by their total.

use std::time::Duration;

use anyhow::{Result, ensure};
use chastka_cli::ycsb::scramble;

use super::bench::{BATCH_ROWS, Bench, repeat};
use crate::engines::Counters;

fn key(number: u64) -> [u8; 8] {
    scramble(number).to_be_bytes()
}

/// Measures three rows on `count` counters: compare-and-swap, update, and a transfer between two.
pub fn measure<C: Counters>(
    bench: &mut Bench<'_>,
    [swap, update, transfer]: &[String; 3],
    count: u64,
    window: Duration,
) -> Result<()> {
    let dir = bench.scratch()?;
    let db = C::open(dir.path(), bench.settings())?;
    let keys: Vec<_> = (0..count).map(key).collect();
    keys.chunks(BATCH_ROWS).try_for_each(|keys| db.transact(keys, |_, _| 0))?;

    let mut expected = vec![0; keys.len()];
    bench.row(swap, |_| {
        repeat(window, |rng| {
            let index = rng.usize(..keys.len());
            expected[index] += 1;
            db.compare_and_swap(keys[index], expected[index] - 1, expected[index]).map(|()| 1)
        })
    })?;
    bench.row(update, |_| {
        repeat(window, |rng| {
            let index = rng.usize(..keys.len());
            expected[index] += 1;
            db.increment(keys[index]).map(|()| 1)
        })
    })?;
    bench.row(transfer, |_| {
        repeat(window, |rng| {
            let pair = [key(rng.u64(..count)), key(rng.u64(..count))];
            db.transact(&pair, |index, balance| balance.wrapping_add_signed([-1, 1][index]))
                .map(|()| 1)
        })
    })?;
    let (total, expected) = (db.total()?, expected.iter().sum::<u64>());
    ensure!(total == expected, "the counters add up to {total}, not {expected}");
    Ok(())
}
