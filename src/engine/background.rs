//! The background threads, and the handle whose end stops them and closes the database.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::reclaim::Activity;
use super::{Engine, Options};
use crate::commit::{Committer, Durability};
use crate::entry::Seq;
use crate::error::{Error, Result};
use crate::sync::thread::{self, JoinHandle};
use crate::sync::{Condvar, Mutex, Ordering};

/// How often the compaction thread looks for work that no flush announces.
const TICK: Duration = Duration::from_millis(500);
/// A database is idle if it logs less than this in a tick.
const IDLE_BYTES: u64 = 64 << 10;
/// Writers wait for a flush sooner than for a compaction.
const FLUSH_NICENESS: i32 = 6;
const COMPACTION_NICENESS: i32 = 12;
const SHORTEST_SYNC_INTERVAL: Duration = Duration::from_millis(1);

/// Wakes one thread. Raising it while that thread is awake is not lost.
#[derive(Default)]
pub struct Signal {
    raised: Mutex<bool>,
    changed: Condvar,
}

impl Signal {
    pub fn raise(&self) {
        *self.raised.lock() = true;
        self.changed.notify_all();
    }

    /// Ends the waits that are going on now, and no later one.
    pub fn notify_all(&self) {
        self.changed.notify_all();
    }

    /// Says whether the signal was raised.
    pub fn wait_for(&self, timeout: Duration) -> bool {
        let mut raised = self.raised.lock();
        if !*raised {
            self.changed.wait_for(&mut raised, timeout);
        }
        std::mem::take(&mut *raised)
    }
}

#[derive(Default)]
pub struct Signals {
    pub flush: Signal,
    pub compaction: Signal,
    sync: Signal,
    /// Tells delayed writers that a job has ended.
    pub progress: Signal,
}

/// An open database. The threads share its engine but not this, so dropping it closes them down.
pub struct Handle {
    engine: Arc<Engine>,
    /// `None` once closed.
    threads: Mutex<Option<Vec<JoinHandle<()>>>>,
}

impl Deref for Handle {
    type Target = Engine;

    #[inline]
    fn deref(&self) -> &Engine {
        &self.engine
    }
}

impl Handle {
    pub fn open(options: Options) -> Result<Self> {
        let handle = Self {
            engine: Arc::new(Engine::open(options)?),
            threads: Mutex::new(Some(Vec::new())),
        };
        if handle.options.background_threads && !handle.options.read_only {
            handle.spawn("chastka-flush", Engine::flush_loop)?;
            handle.spawn("chastka-compact", Engine::compaction_loop)?;
            if let Durability::Interval(period) = handle.options.durability {
                handle.spawn("chastka-sync", move |engine, committer| {
                    engine.sync_loop(committer, period)
                })?;
            }
        }
        Ok(handle)
    }

    /// Stops the threads, flushes, and releases the directory.
    pub fn close(&self) -> Result<()> {
        // Held throughout, so that a second caller returns only once the directory is free.
        let mut threads = self.threads.lock();
        let running = threads.take().ok_or(Error::Closed)?;
        if let Some(committer) = &self.committer {
            committer.refuse(&Error::Closed);
            // A failure is recorded in the committer, and the flush below reports it.
            drop(self.catch_up_before_close(committer));
        }
        self.closed.store(true, Ordering::Release);
        let Signals { flush, compaction, sync, progress } = &self.signals;
        [flush, compaction, sync, progress].into_iter().for_each(Signal::raise);
        // Their failures, panics included, have been recorded in the committer.
        running.into_iter().for_each(|thread| drop(thread.join()));

        let outcome = self.committer.as_ref().map_or(Ok(()), |committer| {
            // If the writes cannot become tables, the logs can at least become durable.
            self.flush_all(committer).inspect_err(|_| drop(committer.sync()))
        });
        let (_flushing, _compacting) = (self.flushing.lock(), self.compacting.lock());
        let outcome = outcome
            .and_then(|()| if self.options.read_only { Ok(()) } else { self.tree.confirm() });
        self.committer.iter().for_each(Committer::release);
        self.tree.release();
        self.factory.directory.unlock();
        outcome
    }

    fn spawn(
        &self,
        name: &str,
        work: impl FnOnce(&Engine, &Committer) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let engine = self.engine.clone();
        // A loop ends only in an error, which is `Closed` or has been reported and recorded.
        let run = move || drop(engine.committer().and_then(|committer| work(&engine, committer)));
        let thread = thread::Builder::new().name(name.to_owned()).spawn(run);
        let thread =
            thread.map_err(|error| Error::io("start a thread for", &self.options.path, error))?;
        self.threads.lock().get_or_insert_default().push(thread);
        Ok(())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        match self.close() {
            Ok(()) | Err(Error::Closed) => {}
            Err(error) => tracing::error!(%error, "the database did not close cleanly"),
        }
    }
}

impl Engine {
    fn flush_loop(&self, committer: &Committer) -> Result<()> {
        give_way(FLUSH_NICENESS);
        loop {
            self.check_open()?;
            if !self.flush_step(committer, Seq::LATEST)? {
                self.signals.flush.wait_for(Duration::MAX);
            }
        }
    }

    fn compaction_loop(&self, committer: &Committer) -> Result<()> {
        give_way(COMPACTION_NICENESS);
        // The first tick is longer, to leave the disk to the application as it starts.
        let (mut next_tick, mut logged_bytes, mut seeks) = (Instant::now() + 3 * TICK, 0, 0);
        loop {
            while self.compaction_step(committer)? {}
            while !self
                .signals
                .compaction
                .wait_for(next_tick.saturating_duration_since(Instant::now()))
            {
                let before = std::mem::replace(&mut logged_bytes, committer.logged_bytes());
                let activity = if logged_bytes - before < IDLE_BYTES {
                    Activity::Idle
                } else {
                    Activity::Busy
                };
                let reclaimed = self.reclaim_in_background(committer, activity)?;
                next_tick = Instant::now() + TICK;
                let all_seeks =
                    self.view.version().tables().map(|table| table.seeks()).sum::<u64>();
                if std::mem::replace(&mut seeks, all_seeks) != all_seeks || reclaimed {
                    break;
                }
            }
        }
    }

    fn sync_loop(&self, committer: &Committer, period: Duration) -> Result<()> {
        let (period, mut spent) = (period.max(SHORTEST_SYNC_INTERVAL), Duration::ZERO);
        loop {
            self.signals.sync.wait_for(period.saturating_sub(spent));
            self.check_open()?;
            let started = Instant::now();
            committer
                .sync()
                .inspect_err(|error| tracing::error!(%error, "the periodic sync failed"))?;
            spent = started.elapsed();
        }
    }
}

/// Lets the application's threads go first when cores are short. If that leaves the work behind,
/// back-pressure slows the writers, and they take it on themselves.
fn give_way(#[cfg_attr(not(target_os = "linux"), expect(unused))] niceness: i32) {
    #[cfg(target_os = "linux")]
    // SAFETY: it touches no memory. On Linux it affects only the calling thread.
    unsafe {
        libc::nice(niceness);
    }
}
