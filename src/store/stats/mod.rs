//! What a database reports about itself.

mod gather;
mod metrics;
mod prometheus;

use std::time::Duration;

pub use prometheus::Prometheus;

use crate::error::Error;

/// The state of a database, and what it has done since it was opened.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Whether this database takes writes. If not, it knows nothing of the one that does: the figures
    /// of writes, flushes, merges, stalls, the rate limit and errors are zero or empty.
    pub is_writer: bool,
    /// Each keyspace, sorted by name.
    pub keyspaces: Vec<KeyspaceStats>,
    /// The tables of each level, starting with level 0, where flushes go.
    pub levels: Vec<LevelStats>,
    /// The files that hold large values.
    pub blobs: BlobStats,
    /// The memory that holds writes which are not yet in tables.
    pub memtable_bytes: u64,
    /// The memory that holds decoded blocks, large values, and the tables' indexes and dictionaries.
    pub cache_bytes: u64,
    /// What the cache may hold just now. It shrinks as memtables and merges take more of the budget.
    pub cache_capacity_bytes: u64,
    /// Blocks and large values that a read found in the cache. Blocks that are as quick to read from
    /// their file pass the cache by, and count neither here nor as misses.
    pub cache_hits: u64,
    /// Those that it looked for in the cache, and then read from their file.
    pub cache_misses: u64,
    /// What has been written to disk.
    pub written: WrittenStats,
    /// Memtables that became tables.
    pub flushes: u64,
    /// Merges of tables.
    pub compactions: u64,
    /// The time that those merges took.
    pub compaction_time: Duration,
    /// The most merges that have run side by side.
    pub most_compactions_at_once: u64,
    /// How often a writer was delayed because flushes or compactions were behind.
    pub stalls: u64,
    /// Those delays together. Each counts once it has ended.
    pub stall_time: Duration,
    /// Writers that are waiting for flushes or compactions now.
    pub stalled_writers: u64,
    /// The [limit](crate::Builder::background_rate_limit) on flushes and merges, in bytes a second.
    pub rate_limit: Option<u64>,
    /// How long that limit has held flushes and merges back, added up over those that run side by side.
    pub rate_limit_time: Duration,
    /// What the quotient filters did.
    pub filter: FilterStats,
    /// What snapshots and iterators keep from being freed.
    pub pinned: PinnedStats,
    /// One error for each damaged table or blob file that compaction has met. It works around those, so writes go
    /// on, but the dead space in their key ranges does not come back.
    pub damage: Vec<Error>,
    /// The error, such as a failed sync, for which every write is refused until the database is reopened.
    pub fatal_error: Option<Error>,
    /// Why a flush or merge that is still due has failed, as on a full disk. It will be tried again,
    /// and this is `None` once it has succeeded.
    pub retried_error: Option<Error>,
    /// Attempts at a flush, a merge or other upkeep that have failed.
    pub failed_jobs: u64,
}

/// One keyspace's part of the database. [`Keyspace::estimate`](crate::Keyspace::estimate) takes
/// longer, and tells how many of the keys are live rows.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct KeyspaceStats {
    /// The keyspace's name.
    pub name: String,
    /// Keys, counted once in each table and memtable that has them, deleted or not.
    pub keys: u64,
    /// About how much of the tables and blob files they take.
    pub disk_bytes: u64,
    /// The tables that have some of them. Small keyspaces share tables.
    pub tables: u64,
    /// Shared tables that may have more, but could not be read. The other figures leave them out.
    pub unreadable_tables: u64,
}

/// The tables of one level.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LevelStats {
    /// Table files.
    pub tables: u64,
    /// The most tables of this level that one lookup may have to ask.
    pub runs: u64,
    /// Keys, counted once in each table that has them, deleted or not.
    pub keys: u64,
    /// Prefixes, counted once in each table that has a filter entry for them.
    pub prefixes: u64,
    /// The files together: the rows, the filters, and the rest, which is mostly indexes.
    pub size_bytes: u64,
    /// The keys and values as they are stored.
    pub data_bytes: u64,
    /// The quotient filters. This and the next two leave out tables in format 1.
    pub filter_bytes: u64,
    /// The keys before compression.
    pub raw_key_bytes: u64,
    /// The values before compression.
    pub raw_value_bytes: u64,
}

/// The blob files that tables refer to. Like a log, the file of a memtable counts only once that is
/// flushed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BlobStats {
    /// Blob files.
    pub files: u64,
    /// The files together.
    pub size_bytes: u64,
    /// The part that tables refer to. An overwritten value counts until a merge drops its version.
    pub live_bytes: u64,
}

/// Bytes written to disk, by cause.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WrittenStats {
    /// Log records, and the large values of their commits.
    pub log_bytes: u64,
    /// Tables and blob files made by flushes and bulk loads.
    pub flush_bytes: u64,
    /// Tables and blob files made by merges.
    pub compaction_bytes: u64,
}

/// What the quotient filters did. A probe is rejected, is a false positive, or finds its key.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FilterStats {
    /// Times that a point read asked a table's filter.
    pub probes: u64,
    /// Probes that the filter ruled out. Each saved a read of the table.
    pub rejected: u64,
    /// Probes that the filter let through for a key that the table does not have.
    pub false_positives: u64,
    /// Times that a scan within one prefix asked a table's filter of prefixes.
    pub prefix_probes: u64,
    /// Those that the filter ruled out. Each saved a seek in the table.
    pub prefixes_rejected: u64,
    /// Entries of keys and prefixes that compaction streamed from old filters into new ones, without hashing.
    pub fingerprints_merged: u64,
    /// The part of [`Stats::compaction_time`] that this took.
    pub merge_time: Duration,
}

/// What snapshots and iterators keep from being freed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PinnedStats {
    /// Snapshots and transactions that are held now.
    pub snapshots: u64,
    /// Overwritten versions that tables carry for snapshots, held now or when they were written.
    pub old_version_bytes: u64,
    /// Replaced tables and blob files whose disk space is not free, because iterators still read them.
    pub table_bytes: u64,
    /// Flushed memtables that iterators still read.
    pub memtable_bytes: u64,
}
