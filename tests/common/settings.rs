//! How a history opens its database.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use chastka::sim::Disk;
use chastka::{Builder, Compression, Database, Durability};
use fastrand::Rng;
use parking_lot::Mutex;

/// Two levels deep, so that the first open has to create a parent as well.
pub const DIR: &str = "/var/db";

pub const DURABILITIES: [Durability; 3] =
    [Durability::Sync, Durability::Buffered, Durability::Interval(Duration::from_millis(1))];

pub const COMPRESSIONS: &[Compression] = &[
    Compression::Lz4,
    #[cfg(feature = "zstd")]
    Compression::Zstd,
    Compression::None,
];

/// A clock that moves only when told to.
#[derive(Clone)]
pub struct Clock(Arc<Mutex<SystemTime>>);

impl Clock {
    pub fn at(now: SystemTime) -> Self {
        Self(Arc::new(Mutex::new(now)))
    }

    pub fn now(&self) -> SystemTime {
        *self.0.lock()
    }

    pub fn advance(&self, time: Duration) {
        *self.0.lock() += time;
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self::at(SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub durability: Durability,
    pub background_threads: bool,
    pub compaction_threads: usize,
    pub compression: Compression,
    pub memory_budget_bytes: usize,
    pub memtable_bytes: usize,
    pub table_bytes: usize,
    pub is_rate_limited: bool,
}

impl Settings {
    pub fn smallest(durability: Durability) -> Self {
        Self {
            durability,
            background_threads: false,
            compaction_threads: 1,
            compression: Compression::Lz4,
            memory_budget_bytes: 4 * 4096,
            memtable_bytes: 4096,
            table_bytes: 4096,
            is_rate_limited: false,
        }
    }

    /// The smallest memtables and tables, with the threads and the memory for several merges at once.
    pub fn side_by_side(durability: Durability) -> Self {
        Self { compaction_threads: 4, memory_budget_bytes: 16 << 20, ..Self::smallest(durability) }
    }

    /// Draws anew all that may change between two opens without changing what is promised.
    pub fn vary(self, rng: &mut Rng) -> Self {
        let mut size = || rng.choice([4096, 4096, 4096, 8192, 16384, 65536]).unwrap();
        let (memtable_bytes, table_bytes) = (size(), size());
        let compression = *rng.choice(COMPRESSIONS).unwrap();
        let memory_budget_bytes = if rng.bool() { 4 * memtable_bytes } else { 256 << 20 };
        let compaction_threads = rng.choice([1, 2, 4]).unwrap();
        Self {
            compaction_threads,
            compression,
            memory_budget_bytes,
            memtable_bytes,
            table_bytes,
            is_rate_limited: rng.clone().u8(..3) == 0,
            ..self
        }
    }

    pub fn builder(&self, disk: &Disk, directory: impl AsRef<Path>, clock: &Clock) -> Builder {
        let clock = clock.clone();
        let builder = Database::builder(directory.as_ref())
            .simulated(disk)
            .background_threads(self.background_threads)
            .compaction_threads(self.compaction_threads)
            .durability(self.durability)
            .compression(self.compression)
            .memory_budget(self.memory_budget_bytes)
            .memtable_size(self.memtable_bytes)
            .table_size(self.table_bytes)
            .clock(move || clock.now());
        // The low rate cuts writes into the smallest steps. Only threads really wait.
        let rate = if self.background_threads { 16 << 20 } else { 1000 };
        if self.is_rate_limited { builder.background_rate_limit(rate) } else { builder }
    }
}
