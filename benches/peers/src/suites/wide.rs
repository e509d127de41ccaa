//! Inputs and operations other than the main table's.

use anyhow::{Result, ensure};
use chastka_cli::ycsb::{CoreWorkload, Records};

use super::bench::{Bench, Until, checked_walk, full_scans, make_rows, rate, repeat};
use crate::engines::{Direction, Engine, Settings};
use crate::inputs::{Absent, GROUP_PREFIX_BYTES, GROUP_RECORDS, Keys, Shape};
use crate::rows::{Row, Unit, spoken};

const SHARE: u64 = 25;
const WINDOWS: u32 = 10;
const FEW_RECORDS: u64 = 1000;
const SMALL_BATCH_ROWS: usize = 100;

struct Input {
    id: &'static str,
    title: &'static str,
    shape: Shape,
    records: u64,
    keyspaces: usize,
}

fn inputs(records: u64) -> [Input; 11] {
    let input = |id, title, keys, value_bytes| Input {
        id,
        title,
        shape: Shape { keys, value_bytes },
        records: records / SHARE,
        keyspaces: 1,
    };
    let usual = Shape::STANDARD.keys;
    [
        input("key8", "8-byte keys", Keys::Random(8), 100),
        input("key200", "200-byte keys", Keys::Random(200), 100),
        input("shared", "100-byte shared prefix", Keys::SharedPrefix, 100),
        input("paths", "Path-like keys", Keys::Paths, 100),
        input("sequential", "Sequential keys", Keys::Sequential, 100),
        input("timestamp", "Timestamp keys", Keys::Timestamp, 100),
        input("empty", "Empty values", usual, 0),
        // Enough to fill several memtables, so that the load meets flushes.
        Input {
            records: records * 2 / 5,
            ..input("tiny", "8-byte keys, empty values", Keys::Random(8), 0)
        },
        Input {
            records: (records / 50_000).max(2),
            ..input("mib", "1 MiB values", usual, 1 << 20)
        },
        Input { records: FEW_RECORDS, ..input("few", "In the memtable", usual, 100) },
        Input { keyspaces: 100, ..input("keyspaces", "100 keyspaces", usual, 100) },
    ]
}

pub fn rows(records: u64) -> Vec<Row> {
    let mut rows = Vec::new();
    for Input { id, title, records, keyspaces, .. } in inputs(records) {
        let works = [("load", "load"), ("get", "get"), ("miss", "absent get"), ("scan", "scan")];
        for (work, doing) in works.into_iter().filter(|&(work, _)| work != "scan" || keyspaces == 1)
        {
            let title = format!("{title}, {} records: {doing}", spoken(records));
            rows.push(Row::rate(format!("wide-{id}-{work}"), title));
        }
        if keyspaces == 1 && id != "mib" {
            let title = format!("{title}, {} records: YCSB E", spoken(records));
            rows.push(Row::rate(format!("wide-{id}-ycsb-e"), title));
        }
        let title = format!("{title}, {} records: longest 100 writes", spoken(records));
        rows.push(Row::new(format!("wide-{id}-wait"), title, Unit::Milliseconds));
    }
    rows.into_iter().chain(operation_rows()).collect()
}

fn operation_rows() -> [Row; 7] {
    [
        Row::rate("wide-batches", "Batches of 100, rows"),
        Row::rate("wide-snapshots", "Snapshot, get and release"),
        Row::rate("wide-prefix", "Prefix scans of 20 rows"),
        Row::rate("wide-reverse-prefix", "Reverse prefix scans of 20 rows"),
        Row::rate("wide-reverse", "Full reverse scan, rows"),
        Row::rate("wide-deletes", "Deletes of half the records"),
        Row::rate("wide-survivors", "Full scan after the deletes, rows"),
    ]
}

pub fn measure<E: Engine>(bench: &mut Bench<'_>) -> Result<()> {
    for input in inputs(bench.plan.records) {
        let works = ["load", "wait", "get", "miss", "scan", "ycsb-e"]
            .map(|work| format!("wide-{}-{work}", input.id));
        if works.iter().any(|row| bench.plan.wants(row)) {
            measure_input::<E>(bench, &input, &works)?;
        }
    }
    if operation_rows().iter().any(|row| bench.plan.wants(&row.id)) {
        operations::<E>(bench)?;
    }
    Ok(())
}

fn measure_input<E: Engine>(
    bench: &mut Bench<'_>,
    input: &Input,
    rows: &[String; 6],
) -> Result<()> {
    let (&Input { shape, records, keyspaces, .. }, [load, wait, get, miss, scan, short_scans]) =
        (input, rows);
    let window = bench.plan.window / WINDOWS;
    let dir = bench.scratch()?;
    let db = E::open(dir.path(), Settings { keyspaces, ..bench.settings() })?;
    // The load includes a flush, or the reads would meet nothing but memtables.
    let finish = |db: &E| if input.id == "few" { Ok(()) } else { db.flush() };
    let loaded = bench.load(&db, &shape, records, finish)?;
    bench.note(load, loaded.rate);
    bench.note(wait, loaded.longest_hundred_ms);
    if ![get, miss, scan, short_scans].iter().any(|row| bench.plan.wants(row)) {
        return Ok(());
    }
    bench.keep_warm(dir.path())?;
    if keyspaces == 1 {
        bench.warm_up(&db, &shape, records)?;
        bench.row(scan, |_| full_scans(&db, &shape, records, Direction::Forward, window))?;
    } else {
        bench.gets(&db, &shape, records, Until::Count(records))?;
    }
    bench.row(get, |bench| bench.gets(&db, &shape, records, Until::Time(window)))?;
    bench.row(miss, |bench| bench.gets(&db, &Absent(shape.keys), records, Until::Time(window)))?;
    if keyspaces > 1 || input.id == "mib" {
        return Ok(());
    }
    bench.row(short_scans, |bench| {
        Until::Time(2 * window).run(&db, &shape, bench.workload(CoreWorkload::E, records)?)
    })
}

fn operations<E: Engine>(bench: &mut Bench<'_>) -> Result<()> {
    let input = Shape { keys: Keys::Grouped, ..Shape::STANDARD };
    let records = (bench.plan.records / SHARE).next_multiple_of(GROUP_RECORDS);
    let window = bench.plan.window / WINDOWS;
    let dir = bench.scratch()?;
    let db = E::open(dir.path(), bench.settings())?;

    let mut rows = make_rows(&input, 0..records);
    fastrand::Rng::with_seed(1).shuffle(&mut rows);
    let batches = rate(records, || {
        rows.chunks(SMALL_BATCH_ROWS).try_for_each(|batch| db.put_batch(batch))?;
        db.flush()
    })?;
    bench.note("wide-batches", batches);
    bench.keep_warm(dir.path())?;
    bench.warm_up(&db, &input, records)?;

    let mut key = Vec::new();
    bench.row("wide-snapshots", |_| {
        repeat(window, |rng| {
            input.key(rng.u64(..records), &mut key);
            ensure!(db.snapshot_get(&key, |found| input.accepts(&key, found))?, "a wrong read");
            Ok(1)
        })
    })?;
    for (row, direction) in
        [("wide-prefix", Direction::Forward), ("wide-reverse-prefix", Direction::Reverse)]
    {
        bench.row(row, |_| {
            repeat(window, |rng| {
                input.key(rng.u64(..records), &mut key);
                let found =
                    checked_walk(&db, &input, &key[..GROUP_PREFIX_BYTES], direction, |_| {})?;
                ensure!(found == GROUP_RECORDS, "a prefix scan gave {found} rows");
                Ok(1)
            })
        })?;
    }
    bench.row("wide-reverse", |_| full_scans(&db, &input, records, Direction::Reverse, window))?;

    let half = records / 2;
    let deletes =
        rate(half, || rows[..half as usize].iter().try_for_each(|row| db.remove(&row.key)))?;
    bench.note("wide-deletes", deletes);
    db.settle()?;
    bench.row("wide-survivors", |_| full_scans(&db, &input, half, Direction::Forward, window))
}
