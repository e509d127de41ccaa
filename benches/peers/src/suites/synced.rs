//! Commits that are each synced before they count.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use chastka::{Database, Keyspace, Pending, Writable};
use chastka_cli::ycsb::{self, CoreWorkload, Store, Workload};
use fastrand::Rng;

use super::bench::Bench;
use crate::engines::chastka::Chastka;
use crate::engines::{Counters, Engine, EngineName, Settings, count_in};
use crate::inputs::Shape;
use crate::rows::{Row, spoken};

const WINDOWS: u32 = 2;
/// How many commits one thread keeps in flight.
const IN_FLIGHT: usize = 1000;

/// Threads that each add one to a counter drawn at random, over and over.
#[derive(Clone, Copy)]
struct Adders {
    threads: usize,
    counters: u64,
}

const ADDERS: [Adders; 3] = [
    Adders { threads: 16, counters: 1 },
    Adders { threads: 16, counters: 16 },
    Adders { threads: 64, counters: 1000 },
];

pub fn rows() -> Vec<Row> {
    let mut rows = vec![
        Row::rate("sync-one", "Synced writes, one thread"),
        Row::rate("sync-sixteen", "Synced writes, 16 threads"),
        Row::rate("sync-one-buffered", "A buffered write and then `sync`, one thread"),
        Row::rate("sync-sixteen-buffered", "A buffered write and then `sync`, 16 threads"),
        Row::rate("sync-submit", "Synced writes, one thread with 1,000 in flight"),
    ];
    for (id, call) in [("update", "update"), ("batch", "batch.update")] {
        rows.extend(ADDERS.map(|adders| {
            let (threads, counters) = (adders.threads, spoken(adders.counters));
            let plural = if adders.counters == 1 { "" } else { "s" };
            let title = format!("{threads} threads add to {counters} counter{plural} by `{call}`");
            Row::rate(adders.row(id), title)
        }));
    }
    rows
}

/// A peer has one best way for each job, so its figure stands in the rows for each of chastka's.
pub fn measure<E: Engine>(bench: &mut Bench<'_>) -> Result<()> {
    let (is_chastka, window) = (bench.engine == EngineName::Chastka, bench.plan.window * WINDOWS);
    let (buffered, synced) = (bench.settings(), Settings { sync: true, ..bench.settings() });
    for (row, threads) in [("sync-one", 1), ("sync-sixteen", 16)] {
        bench.row(row, |bench| {
            let dir = bench.scratch()?;
            write_rate(bench, &E::open(dir.path(), synced)?, threads, |_| Ok(()))
        })?;
        let buffered_row = format!("{row}-buffered");
        if !is_chastka {
            bench.note_again(row, &buffered_row);
            continue;
        }
        bench.row(&buffered_row, |bench| {
            let dir = bench.scratch()?;
            let db = Writing::new(Engine::open(dir.path(), buffered)?, Way::WriteThenSync)?;
            write_rate(bench, &db, threads, |_| Ok(()))
        })?;
    }
    if is_chastka {
        bench.row("sync-submit", |bench| {
            let dir = bench.scratch()?;
            let db = Writing::new(Engine::open(dir.path(), synced)?, Way::Submit)?;
            write_rate(bench, &db, 1, Writing::finish)
        })?;
    }
    for adders in ADDERS {
        bench.row(&adders.row("update"), |bench| {
            let dir = bench.scratch()?;
            let db = E::Counters::open(dir.path(), synced)?;
            adders.rate(window, &db, |key| db.add_one(key))
        })?;
        if !is_chastka {
            bench.note_again(&adders.row("update"), &adders.row("batch"));
            continue;
        }
        bench.row(&adders.row("batch"), |bench| {
            let dir = bench.scratch()?;
            let engine: Chastka = Engine::open(dir.path(), synced)?;
            let counters = only_keyspace(&engine.db)?;
            adders.rate(window, &engine, |key| {
                let mut batch = engine.db.batch();
                batch.update(&counters, key, |old| Some((count_in(old) + 1).to_le_bytes().into()));
                Ok(batch.commit()?)
            })
        })?;
    }
    Ok(())
}

/// The rate of writes to different keys, timed until `finish` returns.
fn write_rate<S: Store>(
    bench: &Bench<'_>,
    db: &S,
    threads: usize,
    finish: impl FnOnce(&S) -> Result<()>,
) -> Result<f64> {
    let workload = bench.workload(CoreWorkload::C, bench.plan.records)?;
    let workload = Workload { threads, time_limit: Some(bench.plan.window * WINDOWS), ..workload };
    let writes = ycsb::load(db, &Shape::STANDARD, &workload, &|_| {})?;
    let ended = Instant::now();
    finish(db)?;
    let seconds = writes.seconds + ended.elapsed().as_secs_f64();
    bench.spot_check(db, &Shape::STANDARD, threads as u64)?;
    Ok(writes.operations as f64 / seconds)
}

impl Adders {
    fn row(self, way: &str) -> String {
        format!("sync-{way}-{}x{}", self.threads, self.counters)
    }

    /// Checks that the counters of `db` add up to the number of calls of `add_one`.
    fn rate(
        self,
        window: Duration,
        db: &impl Counters,
        add_one: impl Fn([u8; 8]) -> Result<()> + Sync,
    ) -> Result<f64> {
        let (start, is_over) = (Barrier::new(self.threads + 1), AtomicBool::new(false));
        let add = |seed| {
            let (mut rng, mut added) = (Rng::with_seed(seed), 0);
            start.wait();
            while !is_over.load(Relaxed) {
                add_one(ycsb::scramble(rng.u64(..self.counters)).to_be_bytes())?;
                added += 1;
            }
            Ok(added)
        };
        let (added, began) = thread::scope(|scope| {
            let spawn = |seed| scope.spawn(move || add(seed as u64));
            let threads = Vec::from_iter((0..self.threads).map(spawn));
            let began = Instant::now();
            start.wait();
            thread::sleep(window);
            is_over.store(true, Relaxed);
            let counts =
                threads.into_iter().map(|thread| thread.join().expect("it does not panic"));
            (counts.sum::<Result<u64>>(), began)
        });
        let (seconds, added, total) = (began.elapsed().as_secs_f64(), added?, db.total()?);
        ensure!(total == added, "the counters add up to {total}, not {added}");
        Ok(added as f64 / seconds)
    }
}

fn only_keyspace(db: &Database) -> Result<Keyspace> {
    Ok(db.keyspace(&db.keyspace_names()[0])?)
}

enum Way {
    WriteThenSync,
    Submit,
}

/// chastka, with one of its other ways to make a write durable.
struct Writing {
    db: Database,
    rows: Keyspace,
    way: Way,
    in_flight: Mutex<VecDeque<Pending>>,
}

impl Writing {
    fn new(Chastka { db, .. }: Chastka, way: Way) -> Result<Self> {
        Ok(Self { rows: only_keyspace(&db)?, db, way, in_flight: Mutex::default() })
    }

    /// Adds `newest`, and waits for the oldest commits until only `most` are in flight.
    fn keep_in_flight(&self, newest: Option<Pending>, most: usize) -> Result<()> {
        let mut in_flight = self.in_flight.lock().expect("no writer has panicked");
        in_flight.extend(newest);
        let excess = in_flight.len().saturating_sub(most);
        Ok(in_flight.drain(..excess).try_for_each(Pending::wait)?)
    }

    fn finish(&self) -> Result<()> {
        self.keep_in_flight(None, 0)
    }
}

impl Store for Writing {
    fn get<T>(&self, key: &[u8], look: impl FnOnce(Option<&[u8]>) -> T) -> Result<T> {
        Store::get(&self.rows, key, look)
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        match self.way {
            Way::WriteThenSync => Ok(self.rows.insert(key, value).and_then(|()| self.db.sync())?),
            Way::Submit => {
                let mut batch = self.db.batch();
                batch.insert(&self.rows, key, value);
                self.keep_in_flight(Some(batch.submit()?), IN_FLIGHT - 1)
            }
        }
    }

    fn scan(&self, from: &[u8], limit: usize, visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
        self.rows.scan(from, limit, visit)
    }
}
