//! The counts behind `io_stats`: what callers asked for, and not what reached the disk.

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use kvdb::IoStats;

#[derive(Debug)]
pub struct Meter {
    transactions: AtomicU64,
    writes: AtomicU64,
    bytes_written: AtomicU64,
    reads: AtomicU64,
    bytes_read: AtomicU64,
    started: Instant,
    /// The overall counts when [`Self::since_previous`] was last called.
    previous: Mutex<IoStats>,
}

impl Meter {
    pub fn start() -> Self {
        let nothing = IoStats::empty();
        Self {
            transactions: 0.into(),
            writes: 0.into(),
            bytes_written: 0.into(),
            reads: 0.into(),
            bytes_read: 0.into(),
            started: nothing.started,
            previous: nothing.into(),
        }
    }

    pub fn count_read(&self, size_bytes: usize) {
        self.reads.fetch_add(1, Relaxed);
        self.bytes_read.fetch_add(size_bytes as u64, Relaxed);
    }

    pub fn count_transaction(&self, writes: usize, size_bytes: usize) {
        self.transactions.fetch_add(1, Relaxed);
        self.writes.fetch_add(writes as u64, Relaxed);
        self.bytes_written.fetch_add(size_bytes as u64, Relaxed);
    }

    pub fn overall(&self) -> IoStats {
        IoStats {
            transactions: self.transactions.load(Relaxed),
            writes: self.writes.load(Relaxed),
            bytes_written: self.bytes_written.load(Relaxed),
            reads: self.reads.load(Relaxed),
            bytes_read: self.bytes_read.load(Relaxed),
            started: self.started,
            span: self.started.elapsed(),
            ..IoStats::empty()
        }
    }

    pub fn since_previous(&self) -> IoStats {
        // The counts are read under the lock, so that they are never behind the previous ones.
        let mut previous = self.previous.lock().unwrap_or_else(PoisonError::into_inner);
        let now = self.overall();
        let then = mem::replace(&mut *previous, now.clone());
        IoStats {
            transactions: now.transactions - then.transactions,
            writes: now.writes - then.writes,
            bytes_written: now.bytes_written - then.bytes_written,
            reads: now.reads - then.reads,
            bytes_read: now.bytes_read - then.bytes_read,
            started: then.started + then.span,
            span: now.span.saturating_sub(then.span),
            ..now
        }
    }
}
