//! The time by which expiry is judged.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use crate::entry::Timestamp;

/// Tells the time, perhaps badly.
pub type TimeSource = Arc<dyn Fn() -> SystemTime + Send + Sync>;

/// A clock that never runs backwards, so that an expired row never returns.
pub struct Clock {
    source: TimeSource,
    latest: AtomicU64,
}

impl Clock {
    pub fn new(source: TimeSource) -> Self {
        Self { source, latest: AtomicU64::new(0) }
    }

    pub fn now(&self) -> Timestamp {
        // Stopping short of `NEVER` keeps rows without expiry alive whatever the source says.
        let now = Timestamp::from((self.source)()).0.min(Timestamp::NEVER.0 - 1);
        Timestamp(self.latest.fetch_max(now, Ordering::AcqRel).max(now))
    }
}
