//! The settings of an open database, and how its memory is shared out.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use crate::blob::Packer;
use crate::cache::Cache;
use crate::commit::{Durability, MEMTABLES, MemtableSizes};
use crate::compaction::{KeyspaceSettings, Limits, TableFactory};
use crate::error::{Error, Result};
use crate::fs::{Directory, FileSystem};
use crate::progress::{Meter, Observer};
use crate::read::{MonotonicSource, TimeSource};
use crate::sstable::Compression;
use crate::upkeep::{CORES, Rate, RateLimiter, Timing};

/// The memtables get a share of the budget each, and jobs get the last.
const SHARES: usize = MEMTABLES + 1;
/// Larger memtables gain little, so by default a larger budget goes to the cache.
const DEFAULT_MEMTABLE_BYTES: usize = 64 << 20;
const MIN_SIZE_BYTES: usize = 4 << 10;
pub const MAX_SIZE_BYTES: usize = 1 << 30;
const MAX_COMPACTION_THREADS: usize = 256;
/// More merges than this would seldom find both the stacks and the memory.
const MAX_DEFAULT_COMPACTION_THREADS: usize = 8;

#[derive(Clone)]
pub struct Options {
    pub path: PathBuf,
    /// `None` for the operating system's.
    pub file_system: Option<Arc<dyn FileSystem>>,
    pub durability: Durability,
    pub memory_budget_bytes: usize,
    pub memtable_bytes: Option<usize>,
    pub table_bytes: Option<usize>,
    /// `None` if the user has not chosen one.
    pub compression: Option<Compression>,
    pub create_if_missing: bool,
    pub read_only: bool,
    pub mapped: bool,
    pub background_threads: bool,
    /// `None` to follow the number of cores.
    pub compaction_threads: Option<usize>,
    /// In bytes a second.
    pub background_rate_limit: Option<u64>,
    pub hash_seed: Option<u64>,
    pub observer: Option<Observer>,
    pub time_source: TimeSource,
    /// `None` if every leap of `time_source` is to be believed.
    pub monotonic_source: Option<MonotonicSource>,
}

impl Options {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            file_system: None,
            durability: Durability::default(),
            memory_budget_bytes: 256 << 20,
            memtable_bytes: None,
            table_bytes: None,
            compression: None,
            create_if_missing: true,
            read_only: false,
            mapped: true,
            background_threads: true,
            compaction_threads: None,
            background_rate_limit: None,
            hash_seed: None,
            observer: None,
            time_source: Arc::new(SystemTime::now),
            monotonic_source: Some(Arc::new(Instant::now)),
        }
    }

    pub fn check(&self) -> Result<()> {
        let settings = [
            ("memory budget", Some(self.memory_budget_bytes), SHARES * MIN_SIZE_BYTES),
            ("memtable size", self.memtable_bytes, MIN_SIZE_BYTES),
            ("table size", self.table_bytes, MIN_SIZE_BYTES),
        ];
        for (name, bytes, least) in settings {
            if let Some(bytes) = bytes.filter(|&bytes| bytes < least) {
                return Err(Error::invalid(format!(
                    "a {name} of {bytes} bytes is below the least, {least}"
                )));
            }
        }
        self.background_rate_limit.map(Rate::new).transpose()?;
        match self.compaction_threads {
            Some(threads) if !(1..=MAX_COMPACTION_THREADS).contains(&threads) => {
                Err(Error::invalid(format!(
                    "there can be 1 to {MAX_COMPACTION_THREADS} compaction threads, and not {threads}"
                )))
            }
            _ => Ok(()),
        }
    }

    /// For the progress of one long call.
    pub fn meter(&self) -> Meter {
        Meter::new(self.observer.clone())
    }

    pub fn memtable_bytes(&self) -> usize {
        self.memtable_bytes
            .unwrap_or(DEFAULT_MEMTABLE_BYTES)
            .min(self.share_bytes())
            .min(MAX_SIZE_BYTES)
    }

    pub fn memtable_sizes(&self) -> MemtableSizes {
        MemtableSizes {
            each_bytes: self.memtable_bytes(),
            total_bytes: MEMTABLES * self.share_bytes(),
        }
    }

    /// The database's directory, or another on the same file system.
    pub fn directory(&self, path: PathBuf) -> Result<Directory> {
        let directory = match &self.file_system {
            Some(file_system) => Directory::new(file_system.clone(), path),
            None => Directory::real(&path)?,
        };
        Ok(directory.mapped(self.mapped))
    }

    pub fn table_factory(&self, directory: Arc<Directory>, hash_seed: u64) -> TableFactory {
        let table_bytes = self.table_bytes.unwrap_or(self.memtable_bytes()).min(MAX_SIZE_BYTES);
        let limits =
            Limits::new(table_bytes, self.memtable_bytes(), self.share_bytes(), self.merges());
        let cache = Cache::new(self.memory_budget_bytes, SHARES * self.memtable_bytes());
        let settings = Arc::new(KeyspaceSettings::new(self.compression));
        let mut packer = Packer::new(limits.buffers.packed_value_bytes);
        if directory.is_simulated() {
            packer = packer.scaled_to_simulated(self.memtable_bytes());
        }
        TableFactory { directory, hash_seed, cache, settings, packer: Arc::new(packer), limits }
    }

    /// The options must have passed [`Self::check`].
    pub fn rate_limiter(&self, directory: &Directory) -> RateLimiter {
        let must_repeat = directory.is_simulated() && !self.background_threads;
        let rate = self.background_rate_limit.and_then(|rate| Rate::new(rate).ok());
        RateLimiter::new(rate, if must_repeat { Timing::Simulated } else { Timing::Real })
    }

    /// How many merges may run at once. A run that must repeat does not depend on the machine.
    fn merges(&self) -> usize {
        let follows_cores =
            self.background_threads && self.file_system.is_none() && !self.read_only;
        // Half of them are left to the program and the flush.
        let half = || if follows_cores { *CORES / 2 } else { 1 };
        self.compaction_threads.unwrap_or_else(|| half().clamp(1, MAX_DEFAULT_COMPACTION_THREADS))
    }

    /// The part of the budget that one memtable may take.
    pub fn share_bytes(&self) -> usize {
        self.memory_budget_bytes / SHARES
    }
}
