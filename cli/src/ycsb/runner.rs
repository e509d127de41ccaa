//! The client threads: they make the operations, and stop at the first wrong answer.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{panic, thread};

use anyhow::{Context, Error, Result, anyhow, ensure};
use fastrand::Rng;

use super::choose::{Chooser, Numbers};
use super::measure::{Measurements, Meter, Operation, summarize};
use super::records::{Records, scramble};
use super::store::Store;
use super::workload::{Mix, Workload};

/// A thread looks at the clock, and at the other threads, once in this many operations.
const GROUP: u64 = 100;

/// Called now and then, from any thread, with the number of operations done since its last call.
pub type Progress<'a> = &'a (dyn Fn(u64) + Sync);

/// Inserts the workload's records. The calling thread is the first client.
pub fn load<S: Store, R: Records>(
    store: &S,
    records: &R,
    workload: &Workload,
    progress: Progress<'_>,
) -> Result<Measurements> {
    let phase = Phase::new(workload, workload.loaded.end - workload.loaded.start, progress);
    phase.on_each_thread(store, records, |client| {
        let mut number = workload.loaded.start + client.thread;
        phase.drive(client, |client| {
            client.insert(number)?;
            number += workload.threads as u64;
            Ok(())
        })
    })
}

/// Makes the workload's mix of operations on a loaded store. A wrong read is an error.
pub fn run<S: Store, R: Records>(
    store: &S,
    records: &R,
    workload: &Workload,
    progress: Progress<'_>,
) -> Result<Measurements> {
    let numbers = Numbers::new(workload.record_count);
    let phase = Phase::new(workload, workload.operation_count.unwrap_or(u64::MAX), progress);
    phase.on_each_thread(store, records, |client| {
        let (loaded, room) = (workload.loaded.clone(), workload.room_for_inserts());
        let mut chooser = Chooser::new(workload.requests, loaded, room, &numbers);
        let kinds = Kinds::new(workload.mix);
        phase.drive(client, |client| {
            let kind = kinds.draw(&mut client.rng);
            if kind == Operation::Insert {
                let number = numbers.begin_insert();
                return client.insert(number).map(|()| numbers.acknowledge(number));
            }
            records.key(chooser.choose(&mut client.rng), &mut client.key);
            match kind {
                Operation::Read => client.read(),
                Operation::Update => client.update(),
                Operation::Scan => {
                    let limit = workload.scan_lengths.draw(&mut client.rng);
                    client.scan(limit)
                }
                _ => client.timed(kind, |client| client.read().and_then(|()| client.update())),
            }
        })
    })
}

/// The kinds of operation in a mix, each with its weight added to those before it.
struct Kinds(Vec<(Operation, f64)>);

impl Kinds {
    fn new(mix: Mix) -> Self {
        let weights = [
            (Operation::Read, mix.read),
            (Operation::Update, mix.update),
            (Operation::Insert, mix.insert),
            (Operation::Scan, mix.scan),
            (Operation::ReadModifyWrite, mix.read_modify_write),
        ];
        let mut sum = 0.0;
        let running =
            weights.into_iter().filter(|&(_, weight)| weight > 0.0).map(|(kind, weight)| {
                sum += weight;
                (kind, sum / mix.total())
            });
        Self(running.collect())
    }

    #[inline]
    fn draw(&self, rng: &mut Rng) -> Operation {
        let uniform = rng.f64();
        let passed = self.0[..self.0.len() - 1].iter().filter(|&&(_, sum)| uniform >= sum).count();
        self.0[passed].0
    }
}

/// What the threads of a load or a run share.
struct Phase<'a> {
    workload: &'a Workload,
    operations: u64,
    progress: Progress<'a>,
    began: Instant,
    failed: AtomicBool,
}

impl<'a> Phase<'a> {
    fn new(workload: &'a Workload, operations: u64, progress: Progress<'a>) -> Self {
        Self { workload, operations, progress, began: Instant::now(), failed: false.into() }
    }

    fn on_each_thread<S: Store, R: Records>(
        &self,
        store: &S,
        records: &R,
        work: impl Fn(&mut Client<'_, S, R>) -> Result<()> + Sync,
    ) -> Result<Measurements> {
        let stop_all = |_: &Error| self.failed.store(true, Ordering::Relaxed);
        let serve = |thread: u64| {
            let mut client = Client {
                store,
                records,
                thread,
                rng: Rng::with_seed(scramble(scramble(self.workload.seed) ^ thread)),
                meter: Meter::new(self.operations),
                key: Vec::new(),
                value: Vec::new(),
                previous_key: Vec::new(),
            };
            work(&mut client).inspect_err(stop_all).map(|()| client.meter)
        };
        thread::scope(|scope| {
            let others = (1..self.workload.threads as u64)
                .map(|thread| thread::Builder::new().spawn_scoped(scope, move || serve(thread)))
                .collect::<Result<Vec<_>, _>>()
                .context("cannot start a client thread")
                .inspect_err(stop_all)?;
            let mut meters = vec![serve(0)?];
            for other in others {
                meters.push(other.join().unwrap_or_else(|panic| panic::resume_unwind(panic))?);
            }
            Ok(summarize(&meters))
        })
    }

    /// Calls `step` for this client's share of the operations.
    fn drive<S, R>(
        &self,
        client: &mut Client<'_, S, R>,
        mut step: impl FnMut(&mut Client<'_, S, R>) -> Result<()>,
    ) -> Result<()> {
        let Workload { threads, target, time_limit, .. } = *self.workload;
        let share = self.operations.saturating_sub(client.thread).div_ceil(threads as u64);
        let time_limit = time_limit.unwrap_or(Duration::MAX);
        let mut done = 0;
        while done < share && !self.failed.load(Ordering::Relaxed) {
            let group = if target.is_some() { 1 } else { GROUP.min(share - done) };
            for _ in 0..group {
                step(client)?;
            }
            done += group;
            if let Some(target) = target {
                let turn = (done * threads as u64).min(self.operations);
                let due = Duration::from_secs_f64(turn as f64 / target as f64);
                thread::sleep(due.min(time_limit).saturating_sub(self.began.elapsed()));
            }
            let elapsed = self.began.elapsed();
            client.meter.end_group(group, elapsed);
            (self.progress)(group);
            if elapsed >= time_limit {
                break;
            }
        }
        Ok(())
    }
}

/// One thread's view of the store. Reads, updates and scans go to `key`.
struct Client<'a, S, R> {
    store: &'a S,
    records: &'a R,
    thread: u64,
    rng: Rng,
    meter: Meter,
    key: Vec<u8>,
    value: Vec<u8>,
    previous_key: Vec<u8>,
}

impl<S: Store, R: Records> Client<'_, S, R> {
    #[inline]
    fn timed(&mut self, kind: Operation, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let began = self.meter.begin(kind);
        work(self)?;
        self.meter.end(kind, began);
        Ok(())
    }

    #[inline]
    fn insert(&mut self, number: u64) -> Result<()> {
        self.records.key(number, &mut self.key);
        self.put_new_value(Operation::Insert)
    }

    #[inline]
    fn put_new_value(&mut self, kind: Operation) -> Result<()> {
        self.records.value(&self.key, &mut self.rng, &mut self.value);
        self.timed(kind, |client| client.store.put(&client.key, &client.value))
    }

    #[inline]
    fn read(&mut self) -> Result<()> {
        self.meter.values_checked += 1;
        self.timed(Operation::Read, |Self { store, records, key, .. }| {
            store.get(key, |found| check(*records, key, found))?
        })
    }

    #[inline]
    fn update(&mut self) -> Result<()> {
        if !self.records.updates_in_part() {
            return self.put_new_value(Operation::Update);
        }
        self.meter.values_checked += 1;
        self.timed(Operation::Update, |Self { store, records, key, value, rng, .. }| {
            store.get(key, |found| {
                check(*records, key, found)
                    .map(|()| records.update(key, found.unwrap_or_default(), rng, value))
            })??;
            store.put(key, value)
        })
    }

    fn scan(&mut self, limit: usize) -> Result<()> {
        self.timed(Operation::Scan, |Self { store, records, key: from, previous_key, meter, .. }| {
            let (mut rows, mut fault) = (0, None);
            store.scan(from, limit, |key, value| {
                let in_place = if rows == 0 { key == *from } else { key > &previous_key[..] };
                if !(in_place && records.accepts(key, Some(value))) {
                    fault.get_or_insert_with(|| key.to_vec());
                }
                previous_key.clear();
                previous_key.extend_from_slice(key);
                rows += 1;
            })?;
            meter.values_checked += rows as u64;
            let from = from.escape_ascii();
            ensure!((1..=limit).contains(&rows), "wrong read: {rows} rows in a scan from {from}");
            fault.map_or(Ok(()), |key| {
                let key = key.escape_ascii();
                Err(anyhow!("wrong read: in a scan from {from}, {key} is out of place or has a wrong value"))
            })
        })
    }
}

#[inline]
fn check(records: &impl Records, key: &[u8], found: Option<&[u8]>) -> Result<()> {
    if records.accepts(key, found) { Ok(()) } else { Err(wrong_read(key, found)) }
}

#[cold]
fn wrong_read(key: &[u8], found: Option<&[u8]>) -> Error {
    let fault =
        if found.is_some() { "has a value that was not written for it" } else { "is missing" };
    anyhow!("wrong read: {} {fault}", key.escape_ascii())
}
