//! Scans of one owner's rows, among very many owners, in the tree that a load leaves.

use anyhow::{Result, ensure};
use chastka_cli::ycsb::{Records, scramble};
use fastrand::Rng;

use super::bench::{Bench, checked_walk, repeat};
use crate::engines::{Direction, Engine, EngineName, Settings};
use crate::inputs::Shape;
use crate::rows::{Row, spoken};

const OWNER_BYTES: usize = 8;
const ROWS_PER_OWNER: u64 = 3;
const VALUES: Shape = Shape { value_bytes: 32, ..Shape::STANDARD };

fn owners(records: u64) -> u64 {
    records / 5 * 4
}

/// Those with rows have the even numbers, so that the others lie all through the range.
fn owner(number: u64) -> [u8; OWNER_BYTES] {
    scramble(number).to_be_bytes()
}

/// Every owner gets its first row, then every owner its second, and so on. So an owner's rows are
/// written far apart, and lie in different runs.
struct Owned {
    owners: u64,
}

impl Records for Owned {
    fn key(&self, number: u64, key: &mut Vec<u8>) {
        key.clear();
        key.extend(owner(2 * (number % self.owners)));
        key.extend((number / self.owners).to_be_bytes());
    }

    fn value(&self, key: &[u8], rng: &mut Rng, value: &mut Vec<u8>) {
        VALUES.value(key, rng, value);
    }

    fn accepts(&self, key: &[u8], found: Option<&[u8]>) -> bool {
        VALUES.accepts(key, found)
    }
}

pub fn rows(records: u64) -> Vec<Row> {
    let owners = spoken(owners(records));
    let scan = |id, what| Row::rate(id, format!("{owners} owners of three rows: {what}"));
    vec![
        scan("prefix-load", "load"),
        scan("prefix-empty", "scan an owner with no rows"),
        scan("prefix-three", "scan an owner"),
        scan("prefix-reverse", "scan an owner in reverse"),
        scan("unfiltered-load", "load, with no prefix rule"),
        scan("unfiltered-empty", "scan an owner with no rows, with no rule"),
        scan("unfiltered-three", "scan an owner, with no rule"),
        scan("unfiltered-reverse", "scan an owner in reverse, with no rule"),
    ]
}

pub fn measure<E: Engine>(bench: &mut Bench<'_>) -> Result<()> {
    measure_group::<E>(bench, "prefix", Some(OWNER_BYTES))?;
    if bench.engine == EngineName::Chastka {
        measure_group::<E>(bench, "unfiltered", None)?;
    }
    Ok(())
}

fn measure_group<E: Engine>(
    bench: &mut Bench<'_>,
    group: &str,
    prefix_bytes: Option<usize>,
) -> Result<()> {
    let id = |work: &str| format!("{group}-{work}");
    if !["load", "empty", "three", "reverse"].iter().any(|work| bench.plan.wants(&id(work))) {
        return Ok(());
    }
    let (dir, input) = (bench.scratch()?, Owned { owners: owners(bench.plan.records) });
    let db = E::open(dir.path(), Settings { prefix_bytes, ..bench.settings() })?;
    let records = ROWS_PER_OWNER * input.owners;
    let load = bench.load(&db, &input, records, E::settle)?;
    bench.note(&id("load"), load.rate);
    bench.keep_warm(dir.path())?;
    bench.warm_up(&db, &input, records)?;

    // Scans that find rows can make merges due, so the first of them run long enough for those.
    let (brief, sustained) = (bench.plan.window * 2, bench.plan.sustained());
    let scans = [
        ("empty", 0, Direction::Forward, brief),
        ("three", ROWS_PER_OWNER, Direction::Forward, sustained),
        ("reverse", ROWS_PER_OWNER, Direction::Reverse, brief),
    ];
    for (work, expected, direction, length) in scans {
        bench.row(&id(work), |bench| {
            let scan = |rng: &mut Rng| {
                let prefix = owner(2 * rng.u64(..input.owners) + u64::from(expected == 0));
                let mut is_own = true;
                let rows = checked_walk(&db, &input, &prefix, direction, |key| {
                    is_own &= key.starts_with(&prefix);
                })?;
                ensure!(is_own && rows == expected, "a scan gave {rows} rows, or a stranger's");
                Ok(1)
            };
            // The first scans build what an engine keeps for them. They ask for other owners.
            let mut other_owners = Rng::with_seed(2);
            repeat(bench.plan.window / 2, |_| scan(&mut other_owners))?;
            repeat(length, scan)
        })?;
    }
    Ok(())
}
