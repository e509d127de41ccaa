//! The background threads: one flushes, and the others compact.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Upkeep;
use super::courtesy::{Role, Turns};
use super::reclaim::{Activity, Urgency};
use crate::commit::Pipeline;
use crate::entry::Seq;
use crate::error::Result;
use crate::pause;
use crate::read::Reader;
use crate::sync::Signal;
use crate::sync::thread::{self, JoinHandle};

/// How often the first compaction thread looks for work that no flush announces.
const TICK: Duration = Duration::from_millis(500);
/// A database is idle if it logs less than this in a tick.
const IDLE_BYTES: u64 = 64 << 10;
/// After a failure a thread rests for the first of these, and twice as long after each further one.
const SHORTEST_REST: Duration = Duration::from_millis(10);
const LONGEST_REST: Duration = Duration::from_secs(10);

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
    pub fn start(&mut self) -> io::Result<()> {
        self.spawn("chastka-flush", |worker| {
            worker.flushing(|| worker.persist(Worker::flush_loop, &worker.upkeep.signals().flush))
        })?;
        for index in 0..self.worker.upkeep.signals().compaction.len() {
            let work = if index == 0 { Worker::reclaiming_loop } else { Worker::compaction_loop };
            self.spawn("chastka-compact", move |worker| {
                let woken = &worker.upkeep.signals().compaction[index];
                worker.courteously(Role::Merge(index), || worker.persist(work, woken))
            })?;
        }
        Ok(())
    }

    /// Ends the rate limit, and waits for the threads to end. The reader must be closed.
    pub fn join(&mut self) {
        let signals = self.worker.upkeep.signals();
        signals.raise_all();
        self.worker.upkeep.limiter().lift_for_good();
        // Their failures, panics included, have been recorded in the pipeline.
        signals.courtesy.hurrying(|| self.running.drain(..).for_each(|it| drop(it.join())));
    }

    fn spawn(
        &mut self,
        name: &str,
        work: impl FnOnce(&Worker) -> Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let worker = self.worker.clone();
        let run = move || {
            worker.pipeline.hush_feeds().forever();
            // A loop ends only in an error, which is `Closed` or has been reported and recorded.
            drop(work(&worker));
        };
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
    /// Runs `work`, and lets other threads have the core at its pauses.
    fn courteously<T>(&self, role: Role, work: impl FnOnce() -> T) -> T {
        let (upkeep, mut turns) = (self.upkeep.clone(), Turns::new(role));
        pause::with(move || turns.pause(&upkeep.signals().courtesy), work)
    }

    /// As [`Self::courteously`] for the flush thread, which also keeps the active memtable sorted.
    fn flushing<T>(&self, work: impl FnOnce() -> T) -> T {
        let (worker, mut turns) = (self.clone(), Turns::new(Role::Flush));
        let at_pause = move || {
            worker.presort();
            turns.pause(&worker.upkeep.signals().courtesy)
        };
        pause::with(at_pause, work)
    }

    fn presort(&self) {
        if self.upkeep.presorter().take_due_step()
            && let Some(active) = { self.reader.view().pin().memtables.first().cloned() }
        {
            self.courteously(Role::Flush, || active.sort_new_keys());
            self.reader.mark_prefixes_in(&active);
        }
    }

    /// Starts `work` again after each failure, until the database is closed or writes are stopped
    /// for good. `woken` is the thread's own signal.
    fn persist(&self, work: fn(&Self, &Signal) -> Result<()>, woken: &Signal) -> Result<()> {
        let mut rest = Duration::ZERO;
        loop {
            let started = Instant::now();
            // The error has been reported.
            drop(work(self, woken));
            let is_new_trouble = started.elapsed() > 6 * LONGEST_REST;
            rest = if is_new_trouble { Duration::ZERO } else { 2 * rest }
                .clamp(SHORTEST_REST, LONGEST_REST);
            let rest_until = Instant::now() + rest;
            while let Some(left) = rest_until.checked_duration_since(Instant::now()) {
                self.reader.check_open()?;
                self.pipeline.check_health()?;
                woken.wait_for(left);
            }
        }
    }

    fn flush_loop(&self, woken: &Signal) -> Result<()> {
        loop {
            self.reader.check_open()?;
            if !self.upkeep.flusher().step(Seq::LATEST)? {
                self.presort();
                woken.wait_for(Duration::MAX);
            }
        }
    }

    fn compaction_loop(&self, woken: &Signal) -> Result<()> {
        loop {
            self.run_compactions()?;
            woken.wait_for(Duration::MAX);
        }
    }

    /// Compacts, and also looks for work at every tick.
    fn reclaiming_loop(&self, woken: &Signal) -> Result<()> {
        // The first tick is longer, to leave the disk to the application as it starts.
        let (mut next_tick, mut logged_bytes, mut seeks) = (Instant::now() + 3 * TICK, 0, 0);
        loop {
            self.run_compactions()?;
            while !woken.wait_for(next_tick.saturating_duration_since(Instant::now())) {
                let before = std::mem::replace(&mut logged_bytes, self.pipeline.logged_bytes());
                let is_idle = logged_bytes - before < IDLE_BYTES;
                let activity = if is_idle { Activity::Idle } else { Activity::Busy };
                let reclaimed =
                    self.may_merge() && self.upkeep.reclaim(activity, Urgency::Routine)?;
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

    fn run_compactions(&self) -> Result<()> {
        self.reader.check_open()?;
        while self.may_merge() && self.upkeep.compactor().try_step()? {}
        Ok(())
    }

    /// The room that the reserve has given up is for the removal that needs it.
    fn may_merge(&self) -> bool {
        !self.upkeep.installer().is_reserve_spent()
    }
}
