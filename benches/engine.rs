//! One group for each part of the engine, so that a regression can be placed.
//!
//! Each benchmark is arranged so that one part does nearly all the work. Those that would wait for
//! a disk run on the simulated one, except for the log's append, whose cost is the system call.

use std::hint::black_box;

use chastka::Builder;
use chastka::prelude::*;
use chastka::sim::Disk;
use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};

const ROWS: usize = 100_000;
const RUNS: usize = 6;

type Row = [u8; 124];

fn rows() -> Vec<Row> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..ROWS).map(|_| std::array::from_fn(|_| random.u8(..))).collect()
}

fn key(row: &Row) -> &[u8] {
    &row[..24]
}

fn value(row: &Row) -> &[u8] {
    &row[24..]
}

struct Store {
    db: Database,
    keyspace: Keyspace,
    builder: Builder,
}

impl Store {
    fn open(builder: Builder) -> Self {
        let db = builder.clone().durability(Durability::Buffered).open().unwrap();
        Self { keyspace: db.keyspace("rows").unwrap(), db, builder }
    }

    fn empty() -> Self {
        Self::open(Database::builder("/db").simulated(&Disk::new(1)))
    }

    /// Batches keep the log's share small.
    fn with(self, rows: &[Row]) -> Self {
        for rows in rows.chunks(1000) {
            let mut batch = self.db.batch();
            rows.iter().for_each(|row| batch.insert(&self.keyspace, key(row), value(row)));
            batch.commit().unwrap();
        }
        self
    }

    fn flushed(self) -> Self {
        self.db.flush().unwrap();
        self
    }

    fn get_each(&self, rows: &[Row]) {
        rows.iter().for_each(|row| drop(black_box(self.keyspace.get(key(row)).unwrap().unwrap())));
    }

    fn scan(&self) {
        assert_eq!(self.keyspace.iter().map(black_box).count(), ROWS);
    }
}

/// Times `work`, which handles every row once, on a store that `set_up` makes anew each time.
fn on_fresh<T>(
    c: &mut Criterion,
    name: &str,
    set_up: impl Fn() -> Store,
    work: impl Fn(Store) -> T,
) {
    per_row(c, name, |b| b.iter_batched(&set_up, &work, BatchSize::PerIteration));
}

fn per_row(c: &mut Criterion, name: &str, bench: impl FnMut(&mut criterion::Bencher)) {
    let (part, operation) = name.split_once('/').unwrap();
    c.benchmark_group(part)
        .throughput(Throughput::Elements(ROWS as u64))
        .bench_function(operation, bench);
}

fn memtable(c: &mut Criterion) {
    let rows = rows();
    let filled = || Store::empty().with(&rows);
    on_fresh(c, "memtable/insert", Store::empty, |store| store.with(&rows));
    on_fresh(c, "memtable/order", filled, |store| (store.keyspace.first().unwrap(), store));
    let store = filled();
    per_row(c, "memtable/get", |b| b.iter(|| store.get_each(&rows)));
    per_row(c, "memtable/scan", |b| b.iter(|| store.scan()));
}

fn log(c: &mut Criterion) {
    let rows = rows();
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(Database::builder(&dir));
    // One key, so that the memtable has little to do.
    per_row(c, "log/append", |b| {
        b.iter(|| rows.iter().for_each(|row| store.keyspace.insert("key", row).unwrap()));
    });
    let store = Store::empty();
    rows.iter().for_each(|row| store.keyspace.insert("key", row).unwrap());
    per_row(c, "log/replay", |b| b.iter(|| store.builder.clone().read_only(true).open().unwrap()));
}

fn table(c: &mut Criterion) {
    let rows = rows();
    let mut sorted = rows.clone();
    sorted.sort_unstable();
    on_fresh(c, "table/write", Store::empty, |store| {
        let mut load = store.db.bulk_load();
        sorted.iter().for_each(|row| load.insert(&store.keyspace, key(row), value(row)).unwrap());
        load.commit().unwrap();
        store
    });
    let store = Store::empty().with(&rows).flushed();
    per_row(c, "table/get", |b| b.iter(|| store.get_each(&rows)));
    per_row(c, "table/miss", |b| {
        b.iter(|| {
            rows.iter().for_each(|row| assert!(!store.keyspace.contains_key(&row[..23]).unwrap()))
        });
    });
    per_row(c, "table/seek", |b| {
        b.iter(|| {
            rows.iter().for_each(|row| drop(black_box(store.keyspace.range(key(row)..).next())))
        });
    });
    per_row(c, "table/scan", |b| b.iter(|| store.scan()));
}

fn compaction(c: &mut Criterion) {
    let rows = rows();
    on_fresh(c, "compaction/flush", || Store::empty().with(&rows), Store::flushed);
    let in_runs = || {
        rows.chunks(ROWS.div_ceil(RUNS))
            .fold(Store::empty(), |store, rows| store.with(rows).flushed())
    };
    on_fresh(c, "compaction/merge", in_runs, |store| store.db.compact().map(|()| store).unwrap());
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).measurement_time(std::time::Duration::from_secs(2));
    targets = memtable, log, table, compaction
}
criterion_main!(benches);
