//! The engines, behind the calls that the suites make.

pub mod chastka;
#[cfg(feature = "fjall")]
pub mod fjall;
#[cfg(feature = "lmdb")]
pub mod lmdb;
#[cfg(feature = "rocksdb")]
pub mod rocksdb;

use std::fmt;
use std::path::Path;

use anyhow::Result;
use chastka_cli::ycsb::Store;
use serde::{Deserialize, Serialize};

use crate::system;

/// An engine in one of its modes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EngineName {
    Chastka,
    Rocksdb,
    RocksdbMmap,
    RocksdbUniversal,
    Fjall,
    Lmdb,
}

impl EngineName {
    pub const fn title(self) -> &'static str {
        match self {
            Self::Chastka => "chastka",
            Self::Rocksdb => "RocksDB",
            Self::RocksdbMmap => "RocksDB mmap",
            Self::RocksdbUniversal => "RocksDB universal",
            Self::Fjall => "fjall",
            Self::Lmdb => "LMDB",
        }
    }
}

/// The error of an engine that lacks a feature. The row is left empty.
#[derive(Debug)]
pub struct Unsupported;

impl fmt::Display for Unsupported {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the engine does not have this feature")
    }
}

impl std::error::Error for Unsupported {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// For values that cannot be compressed. chastka keeps its default, which finds that out itself.
    None,
    /// LZ4 at every level.
    Lz4,
    /// zstd with a dictionary, in the last level at least.
    Zstd,
}

/// How a suite wants a database opened. Each engine turns this into its own options.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "rocksdb"), expect(dead_code, reason = "some are for the peers alone"))]
pub struct Settings {
    pub engine: EngineName,
    /// Every write is synced before it returns.
    pub sync: bool,
    pub compression: Compression,
    /// The peers' block cache. LMDB has none.
    pub cache_bytes: usize,
    /// The size of each of the peers' memtables.
    pub write_buffer_bytes: usize,
    /// chastka's memory budget, if it is not the default. Its memtables grow no larger.
    pub budget_bytes: Option<usize>,
    /// Gets and writes are spread over this many keyspaces. Scans see only the first.
    pub keyspaces: usize,
    /// Each [`Engine::walk`] is of a prefix this long, or of everything. The engine filters by it if it can.
    pub prefix_bytes: Option<usize>,
    /// Every put expires after [`TIME_TO_LIVE`].
    pub expiring: bool,
    /// The peers keep values of 4 KiB and more apart from their trees. chastka needs no setting.
    pub large_values: bool,
    pub read_only: bool,
}

const MEMTABLE_BYTES: usize = 64 << 20;
#[cfg(any(feature = "rocksdb", feature = "fjall"))]
const BLOB_BYTES: u32 = 4 << 10;
pub const TIME_TO_LIVE: std::time::Duration = std::time::Duration::from_secs(3600);

impl Settings {
    pub fn new(engine: EngineName) -> Self {
        Self {
            engine,
            sync: false,
            compression: Compression::None,
            cache_bytes: 4 << 30,
            write_buffer_bytes: MEMTABLE_BYTES,
            budget_bytes: None,
            keyspaces: 1,
            prefix_bytes: None,
            expiring: false,
            large_values: false,
            read_only: false,
        }
    }

    fn keyspace_names(&self) -> impl Iterator<Item = String> + use<> {
        (0..self.keyspaces).map(|index| format!("keyspace-{index}"))
    }
}

/// The one of `keyspaces` that `key` belongs to.
#[inline]
fn home_of<'a, K>(key: &[u8], keyspaces: &'a [K]) -> &'a K {
    match keyspaces {
        [only] => only,
        _ => &keyspaces[usize::from(key[0]) % keyspaces.len()],
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Reverse,
}

/// A record, owned.
pub struct KeyValue {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

/// A database under test. A peer uses the fastest call that it offers, and chastka its ordinary one.
pub trait Engine: Store + Sized {
    type Counters: Counters;

    fn open(dir: &Path, settings: Settings) -> Result<Self>;

    /// Returns when no background work is running or due.
    fn settle(&self) -> Result<()>;

    /// Turns memtables into tables, and settles.
    fn flush(&self) -> Result<()>;

    /// Merges all the tables into one run.
    fn compact(&self) -> Result<()> {
        Err(Unsupported.into())
    }

    /// Closes the database so that the next open has as little to replay as may be.
    fn close(self) -> Result<()> {
        self.flush()
    }

    /// What the open database in `dir` takes, logs apart.
    fn disk_used_bytes(&self, dir: &Path) -> Result<u64> {
        system::disk_used_bytes(dir)
    }

    fn remove(&self, key: &[u8]) -> Result<()>;

    /// Writes `rows` atomically.
    fn put_batch(&self, rows: &[KeyValue]) -> Result<()>;

    /// Visits the rows whose keys start with `prefix`, through the engine's ordinary iterator,
    /// until `visit` returns false.
    fn walk(
        &self,
        prefix: &[u8],
        direction: Direction,
        visit: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<()>;

    /// Takes a snapshot, reads `key` in it, and lets it go.
    fn snapshot_get<T>(&self, key: &[u8], look: impl FnOnce(Option<&[u8]>) -> T) -> Result<T>;

    /// Reads `keys` at one moment, and calls `visit` with each and its value.
    fn get_many(&self, keys: &[Vec<u8>], visit: impl FnMut(&[u8], Option<&[u8]>)) -> Result<()>;

    /// Visits every row, through the engine's cursor if that is not its ordinary iterator.
    fn cursor_scan(&self, visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
        self.scan(&[], usize::MAX, visit)
    }

    /// Moves one cursor to each of `keys` in turn, and calls `visit` with each and the value there.
    fn seek_each(&self, keys: &[Vec<u8>], mut visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
        keys.iter().try_for_each(|key| self.scan(key, 1, |_, value| visit(key, value)))
    }

    /// Removes the first row and returns its key. This default is not atomic, and so is cheaper
    /// than a queue with several consumers could afford.
    fn pop_first(&self) -> Result<Option<Vec<u8>>> {
        let mut first = None;
        self.scan(&[], 1, |key, _| first = Some(key.to_vec()))?;
        first.map(|key| self.remove(&key).map(|()| key)).transpose()
    }

    /// Loads sorted rows into an empty database, bypassing log and memtable.
    fn ingest(&self, rows: &[KeyValue]) -> Result<()>;

    /// Makes a consistent copy that opens as a database.
    fn checkpoint(&self, _dir: &Path) -> Result<()> {
        Err(Unsupported.into())
    }

    /// The engine itself, if it is chastka, for the figures that only it has.
    fn as_chastka(&self) -> Option<&chastka::Chastka> {
        None
    }
}

/// A database of counters, opened in the engine's transactional form. A missing counter is 0.
pub trait Counters: Sync + Sized {
    fn open(dir: &Path, settings: Settings) -> Result<Self>;

    /// Reads and rewrites `keys` in one serializable transaction, retrying on conflict.
    fn transact(&self, keys: &[[u8; 8]], change: impl Fn(usize, u64) -> u64) -> Result<()>;

    /// Adds one atomically.
    fn increment(&self, key: [u8; 8]) -> Result<()> {
        self.transact(&[key], |_, count| count + 1)
    }

    /// Adds one without learning the sum, which a merge operator can do with no read.
    fn add_one(&self, key: [u8; 8]) -> Result<()> {
        self.increment(key)
    }

    /// Sets the counter to `new` if it is `expected`, atomically.
    fn compare_and_swap(&self, key: [u8; 8], expected: u64, new: u64) -> Result<()> {
        self.transact(&[key], |_, count| if count == expected { new } else { count })
    }

    /// All the counters added up, wrapping.
    fn total(&self) -> Result<u64>;
}

pub fn count_in(value: Option<impl AsRef<[u8]>>) -> u64 {
    value.and_then(|value| value.as_ref().try_into().ok()).map_or(0, u64::from_le_bytes)
}

/// Visits `rows` from one end, until `visit` returns false.
#[inline]
fn walk_rows<R>(
    mut rows: impl DoubleEndedIterator<Item = R>,
    direction: Direction,
    mut visit: impl FnMut(R) -> Result<bool>,
) -> Result<()> {
    while let Some(row) =
        if direction == Direction::Forward { rows.next() } else { rows.next_back() }
    {
        if !visit(row)? {
            break;
        }
    }
    Ok(())
}
