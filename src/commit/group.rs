//! Group commit: one thread syncs for all that are waiting.

use crate::entry::Seq;
use crate::error::Result;
use crate::sync::{AtomicU64, Condvar, Mutex, MutexGuard, Ordering};

pub struct SyncGroup {
    /// Every write up to this one is durable.
    durable: AtomicU64,
    has_leader: Mutex<bool>,
    sync_ended: Condvar,
}

impl SyncGroup {
    pub fn new(durable: Seq) -> Self {
        Self {
            durable: AtomicU64::new(durable.0),
            has_leader: Mutex::new(false),
            sync_ended: Condvar::new(),
        }
    }

    #[inline]
    pub fn durable(&self) -> Seq {
        Seq(self.durable.load(Ordering::Acquire))
    }

    /// Returns once `last` is durable. `sync` must make all writes so far durable and return the
    /// last of them; once it has failed, it must keep failing.
    pub fn sync_through(&self, last: Seq, sync: impl FnOnce() -> Result<Seq>) -> Result<()> {
        let mut has_leader = self.has_leader.lock();
        while self.durable() < last {
            if !*has_leader {
                *has_leader = true;
                let synced = MutexGuard::unlocked(&mut has_leader, sync);
                if let Ok(durable) = synced {
                    self.durable.store(durable.0, Ordering::Release);
                }
                *has_leader = false;
                drop(has_leader);
                self.sync_ended.notify_all();
                return synced.map(drop);
            }
            self.sync_ended.wait(&mut has_leader);
        }
        Ok(())
    }
}
