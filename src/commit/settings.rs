//! What the writer is told when a database opens.

use std::time::Duration;

/// One memtable takes writes while the others wait for their flush.
pub const MEMTABLES: usize = 3;

/// When a write that has returned is safe.
///
/// In every mode, what survives a crash is the state after some whole number of commits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Durability {
    /// A write survives power loss once it returns. Concurrent writers share a sync.
    #[default]
    Sync,
    /// As `Buffered`, and synced in the background this often.
    Interval(Duration),
    /// A write survives the death of the process. Power loss may take the newest writes.
    Buffered,
}

/// The memory of the memtables.
#[derive(Clone, Copy)]
pub struct MemtableSizes {
    pub each_bytes: usize,
    pub total_bytes: usize,
}

impl MemtableSizes {
    /// Whether a batch, and a new memtable for it, fit beside the memtables that are held. One that
    /// fits beside nothing waits only until little is held, since other writers may keep adding.
    pub(super) fn allow(self, held_bytes: usize, batch_bytes: usize) -> bool {
        let slack_bytes = self.total_bytes / 12;
        let wanted_bytes = held_bytes + batch_bytes + batch_bytes.max(self.each_bytes);
        batch_bytes == 0
            || held_bytes <= slack_bytes
            || wanted_bytes <= self.total_bytes + slack_bytes
    }
}
