//! Group commit: one thread syncs for all that are waiting.

use crate::entry::Seq;
use crate::error::Result;
use crate::sync::{AtomicBool, AtomicU64, Condvar, Mutex, MutexGuard, Ordering};

pub struct SyncGroup {
    /// Every write up to this one is durable.
    durable: AtomicU64,
    has_failed: AtomicBool,
    has_leader: Mutex<bool>,
    sync_ended: Condvar,
}

impl SyncGroup {
    pub fn new(durable: Seq) -> Self {
        Self {
            durable: AtomicU64::new(durable.0),
            has_failed: AtomicBool::new(false),
            has_leader: Mutex::new(false),
            sync_ended: Condvar::new(),
        }
    }

    #[inline]
    pub fn durable(&self) -> Seq {
        Seq(self.durable.load(Ordering::Acquire))
    }

    pub fn advance(&self, durable: Seq) {
        self.durable.fetch_max(durable.0, Ordering::AcqRel);
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Acquire)
    }

    /// Returns once `last` is durable. `sync` must make all writes so far durable and return the
    /// last of them; once it has failed, it must keep failing.
    pub fn sync_through(&self, last: Seq, sync: impl FnOnce() -> Result<Seq>) -> Result<()> {
        if self.durable() >= last {
            return Ok(());
        }
        let mut has_leader = self.has_leader.lock();
        while self.durable() < last {
            if !*has_leader {
                *has_leader = true;
                let synced = MutexGuard::unlocked(&mut has_leader, sync);
                match synced {
                    Ok(durable) => self.advance(durable),
                    Err(_) => self.has_failed.store(true, Ordering::Release),
                }
                *has_leader = false;
                drop(has_leader);
                self.sync_ended.notify_all();
                // A close may have flushed these writes meanwhile, and let go of the log.
                return if self.durable() >= last { Ok(()) } else { synced.map(drop) };
            }
            self.sync_ended.wait(&mut has_leader);
        }
        Ok(())
    }
}
