//! What a database reports about itself.

use std::time::Duration;

use crate::commit::{Stalls, Writer};
use crate::error::Error;
use crate::read::Reader;
use crate::sstable::Summary;
use crate::upkeep::Upkeep;
use crate::version::{Level, Run};

/// The state of a database, and what it has done since it was opened.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// The tables of each level, starting with level 0, where flushes go.
    pub levels: Vec<LevelStats>,
    /// The files that hold large values.
    pub blobs: BlobStats,
    /// The memory that holds writes which are not yet in tables.
    pub memtable_bytes: u64,
    /// The memory that holds decoded blocks, large values, and the tables' indexes and dictionaries.
    pub cache_bytes: u64,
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
    /// Those delays together.
    pub stall_time: Duration,
    /// What the quotient filters did.
    pub filter: FilterStats,
    /// What snapshots and iterators keep from being freed.
    pub pinned: PinnedStats,
    /// One error for each damaged table or blob file that compaction has met. It works around those, so writes go
    /// on, but the dead space in their key ranges does not come back.
    pub damage: Vec<Error>,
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

impl LevelStats {
    fn of(tables: &Level) -> Self {
        let sum =
            |part: fn(&Summary) -> u64| tables.iter().map(|table| part(table.summary())).sum();
        Self {
            tables: tables.len() as u64,
            runs: Run::layer(tables).len() as u64,
            keys: sum(|table| table.keys.into()),
            prefixes: sum(|table| table.prefixes.into()),
            size_bytes: tables.iter().map(|table| table.size_bytes()).sum(),
            data_bytes: sum(|table| table.data_bytes),
            filter_bytes: sum(|table| table.filter_bytes),
            raw_key_bytes: sum(|table| table.key_bytes),
            raw_value_bytes: sum(|table| table.value_bytes),
        }
    }
}

impl Stats {
    pub(super) fn add_reader(&mut self, reader: &Reader) {
        let view = reader.view().hold();
        self.levels = view.version.levels().iter().map(LevelStats::of).collect();
        let (blobs, files) = (view.version.blobs(), view.version.blobs().files());
        self.blobs = BlobStats {
            files: files.iter().len() as u64,
            size_bytes: files.sealed_bytes(),
            live_bytes: blobs.live_bytes(),
        };
        self.memtable_bytes =
            view.memtables.iter().map(|memtable| memtable.size_bytes() as u64).sum();
        let probes = reader.probe_counts();
        self.filter.probes = probes.rejected + probes.false_positives + probes.found;
        self.filter.rejected = probes.rejected;
        self.filter.false_positives = probes.false_positives;
        let probes = reader.prefix_probe_counts();
        self.filter.prefix_probes = probes.rejected + probes.found;
        self.filter.prefixes_rejected = probes.rejected;
        self.pinned.snapshots = reader.snapshot_count() as u64;
        self.pinned.old_version_bytes =
            view.version.tables().map(|table| table.summary().old_version_bytes).sum();
    }

    pub(super) fn add_writer(&mut self, writer: &Writer) {
        self.written.log_bytes = writer.logged_bytes();
        Stalls { count: self.stalls, time: self.stall_time } = writer.stalls();
    }

    pub(super) fn add_upkeep(&mut self, upkeep: &Upkeep) {
        let (pinned, work) = (upkeep.installer().pinned(), upkeep.counts());
        self.pinned.table_bytes = pinned.table_bytes;
        self.pinned.memtable_bytes = pinned.memtable_bytes;
        self.damage = upkeep.damage();
        self.flushes = work.flushes;
        self.written.flush_bytes = work.flush_bytes;
        self.compactions = work.merges;
        self.most_compactions_at_once = work.most_merges_at_once as u64;
        self.compaction_time = work.merge_time;
        self.written.compaction_bytes = work.merge_bytes;
        self.filter.fingerprints_merged = work.fingerprints_merged;
        self.filter.merge_time = work.filter_time;
    }
}
