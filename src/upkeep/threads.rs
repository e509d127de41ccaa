//! The background threads: one flushes, one compacts, and under `Interval` one syncs the log.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Upkeep;
use super::reclaim::{Activity, Urgency};
use crate::commit::{Durability, Pipeline};
use crate::entry::Seq;
use crate::error::Result;
use crate::read::Reader;
use crate::sync::thread::{self, JoinHandle};

/// How often the compaction thread looks for work that no flush announces.
const TICK: Duration = Duration::from_millis(500);
/// A database is idle if it logs less than this in a tick.
const IDLE_BYTES: u64 = 64 << 10;
const SHORTEST_SYNC_INTERVAL: Duration = Duration::from_millis(1);

/// The running threads. They end once the reader is closed.
pub struct Threads {
    worker: Worker,
    running: Vec<JoinHandle<()>>,
}

impl Threads {
    /// Starts none yet.
    pub fn new(reader: Arc<Reader>, pipeline: Arc<Pipeline>, upkeep: Arc<Upkeep>) -> Self {
        Self { worker: Worker { reader, pipeline, upkeep }, running: Vec::new() }
    }

    /// After an error, [`Self::join`] still ends those that did start.
    pub fn start(&mut self, durability: Durability) -> io::Result<()> {
        self.spawn("chastka-flush", Worker::flush_loop)?;
        self.spawn("chastka-compact", Worker::compaction_loop)?;
        if let Durability::Interval(period) = durability {
            self.spawn("chastka-sync", move |worker| worker.sync_loop(period))?;
        }
        Ok(())
    }

    /// Waits for the threads to end. The reader must be closed.
    pub fn join(&mut self) {
        self.worker.upkeep.signals().raise_all();
        // Their failures, panics included, have been recorded in the pipeline.
        self.running.drain(..).for_each(|thread| drop(thread.join()));
    }

    fn spawn(
        &mut self,
        name: &str,
        work: impl FnOnce(&Worker) -> Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let worker = self.worker.clone();
        // A loop ends only in an error, which is `Closed` or has been reported and recorded.
        let run = move || drop(work(&worker));
        self.running.push(thread::Builder::new().name(name.to_owned()).spawn(run)?);
        Ok(())
    }
}

#[derive(Clone)]
struct Worker {
    reader: Arc<Reader>,
    pipeline: Arc<Pipeline>,
    upkeep: Arc<Upkeep>,
}

impl Worker {
    fn flush_loop(&self) -> Result<()> {
        loop {
            self.reader.check_open()?;
            if !self.upkeep.flush_step(Seq::LATEST)? {
                self.upkeep.signals().flush.wait_for(Duration::MAX);
            }
        }
    }

    fn compaction_loop(&self) -> Result<()> {
        let woken = &self.upkeep.signals().compaction;
        // The first tick is longer, to leave the disk to the application as it starts.
        let (mut next_tick, mut logged_bytes, mut seeks) = (Instant::now() + 3 * TICK, 0, 0);
        loop {
            while self.upkeep.compaction_step()? {}
            while !woken.wait_for(next_tick.saturating_duration_since(Instant::now())) {
                let before = std::mem::replace(&mut logged_bytes, self.pipeline.logged_bytes());
                let is_idle = logged_bytes - before < IDLE_BYTES;
                let activity = if is_idle { Activity::Idle } else { Activity::Busy };
                let reclaimed = self.upkeep.reclaim(activity, Urgency::Routine)?;
                next_tick = Instant::now() + TICK;
                // Scans that seek in a deep stack make its merge due.
                let version = self.reader.view().version();
                let all_seeks = version.tables().map(|table| table.seeks()).sum::<u64>();
                if std::mem::replace(&mut seeks, all_seeks) != all_seeks || reclaimed {
                    break;
                }
            }
        }
    }

    fn sync_loop(&self, period: Duration) -> Result<()> {
        let (period, mut spent) = (period.max(SHORTEST_SYNC_INTERVAL), Duration::ZERO);
        loop {
            self.upkeep.signals().sync.wait_for(period.saturating_sub(spent));
            self.reader.check_open()?;
            let started = Instant::now();
            self.pipeline
                .sync()
                .inspect_err(|error| tracing::error!(%error, "the periodic sync failed"))?;
            spent = started.elapsed();
        }
    }
}
