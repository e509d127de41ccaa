//! The statistics as metrics, named by Prometheus's conventions. This is the one list of them.

use super::Stats;

/// Who can know a figure. Each knows all that those before it do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// Any process that opens the directory.
    Files,
    /// The process that does the reads.
    Reader,
    Writer,
}

pub struct Label {
    pub name: &'static str,
    pub value: String,
}

pub struct Sample {
    pub label: Option<Label>,
    pub value: f64,
}

/// Its name ends in `_total` if it is a counter, and it is a gauge otherwise.
pub struct Metric {
    pub name: &'static str,
    pub help: &'static str,
    pub source: Source,
    pub samples: fn(&Stats) -> Vec<Sample>,
}

fn one(value: u64) -> Vec<Sample> {
    vec![Sample { label: None, value: value as f64 }]
}

fn seconds(time: std::time::Duration) -> Vec<Sample> {
    vec![Sample { label: None, value: time.as_secs_f64() }]
}

fn by<L: ToString>(name: &'static str, values: impl IntoIterator<Item = (L, u64)>) -> Vec<Sample> {
    let sample = |(label, value): (L, u64)| Sample {
        label: Some(Label { name, value: label.to_string() }),
        value: value as f64,
    };
    values.into_iter().map(sample).collect()
}

fn by_keyspace(stats: &Stats, figure: fn(&super::KeyspaceStats) -> u64) -> Vec<Sample> {
    by("keyspace", stats.keyspaces.iter().map(|keyspace| (&keyspace.name, figure(keyspace))))
}

fn by_level(stats: &Stats, figure: fn(&super::LevelStats) -> u64) -> Vec<Sample> {
    by("level", stats.levels.iter().map(figure).enumerate())
}

macro_rules! metrics {
    ($($source:ident { $($name:ident: $help:literal => $samples:expr;)* })*) => {
        &[$($(Metric {
            name: concat!("chastka_", stringify!($name)),
            help: $help,
            source: Source::$source,
            samples: $samples,
        },)*)*]
    };
}

pub const METRICS: &[Metric] = metrics! {
    Files {
        keyspaces: "Keyspaces."
            => |s| one(s.keyspaces.len() as u64);
        keyspace_keys: "Keys, counted once in each table and memtable that has them, deleted or not."
            => |s| by_keyspace(s, |it| it.keys);
        keyspace_disk_bytes: "About how much of the tables and blob files the keyspace takes."
            => |s| by_keyspace(s, |it| it.disk_bytes);
        keyspace_tables: "Tables that have keys of the keyspace."
            => |s| by_keyspace(s, |it| it.tables);
        keyspace_unreadable_tables: "Shared tables that could not be read, and are left out of the keyspace's figures."
            => |s| by_keyspace(s, |it| it.unreadable_tables);
        level_tables: "Table files."
            => |s| by_level(s, |it| it.tables);
        level_runs: "The most tables of the level that one lookup may have to ask."
            => |s| by_level(s, |it| it.runs);
        level_keys: "Keys, counted once in each table that has them, deleted or not."
            => |s| by_level(s, |it| it.keys);
        level_prefixes: "Prefixes, counted once in each table that has a filter entry for them."
            => |s| by_level(s, |it| it.prefixes);
        level_size_bytes: "The table files together."
            => |s| by_level(s, |it| it.size_bytes);
        level_data_bytes: "The keys and values as they are stored."
            => |s| by_level(s, |it| it.data_bytes);
        level_filter_bytes: "The quotient filters."
            => |s| by_level(s, |it| it.filter_bytes);
        level_raw_key_bytes: "The keys before compression."
            => |s| by_level(s, |it| it.raw_key_bytes);
        level_raw_value_bytes: "The values before compression."
            => |s| by_level(s, |it| it.raw_value_bytes);
        blob_files: "Files of large values."
            => |s| one(s.blobs.files);
        blob_size_bytes: "The blob files together."
            => |s| one(s.blobs.size_bytes);
        blob_live_bytes: "The part of the blob files that tables refer to."
            => |s| one(s.blobs.live_bytes);
        memtable_bytes: "Memory that holds writes which are not yet in tables."
            => |s| one(s.memtable_bytes);
        old_version_bytes: "Overwritten versions that tables carry for snapshots."
            => |s| one(s.pinned.old_version_bytes);
    }
    Reader {
        cache_size_bytes: "Memory that holds decoded blocks, large values, indexes and dictionaries."
            => |s| one(s.cache_bytes);
        cache_capacity_bytes: "What the cache may hold just now."
            => |s| one(s.cache_capacity_bytes);
        cache_hits_total: "Blocks and large values that reads found in the cache."
            => |s| one(s.cache_hits);
        cache_misses_total: "Blocks and large values that reads looked for in the cache in vain."
            => |s| one(s.cache_misses);
        filter_probes_total: "Times that a point read asked a table's filter."
            => |s| one(s.filter.probes);
        filter_rejected_total: "Probes that the filter ruled out."
            => |s| one(s.filter.rejected);
        filter_false_positives_total: "Probes that the filter let through for a key that the table lacks."
            => |s| one(s.filter.false_positives);
        filter_prefix_probes_total: "Times that a scan asked a table's filter of prefixes."
            => |s| one(s.filter.prefix_probes);
        filter_prefixes_rejected_total: "Probes of prefixes that the filter ruled out."
            => |s| one(s.filter.prefixes_rejected);
        snapshots: "Snapshots and transactions that are held."
            => |s| one(s.pinned.snapshots);
    }
    Writer {
        pinned_file_bytes: "Replaced tables and blob files that iterators still read."
            => |s| one(s.pinned.table_bytes);
        pinned_memtable_bytes: "Flushed memtables that iterators still read."
            => |s| one(s.pinned.memtable_bytes);
        written_bytes_total: "Bytes written to disk."
            => |Stats { written, .. }| by("cause", [
                ("log", written.log_bytes),
                ("flush", written.flush_bytes),
                ("compaction", written.compaction_bytes),
            ]);
        flushes_total: "Memtables that became tables."
            => |s| one(s.flushes);
        compactions_total: "Merges of tables."
            => |s| one(s.compactions);
        compaction_seconds_total: "The time that merges took."
            => |s| seconds(s.compaction_time);
        most_compactions_at_once: "The most merges that have run side by side."
            => |s| one(s.most_compactions_at_once);
        filter_fingerprints_merged_total: "Entries that merges streamed from old filters into new ones."
            => |s| one(s.filter.fingerprints_merged);
        filter_merge_seconds_total: "The part of the merges' time that went to filters."
            => |s| seconds(s.filter.merge_time);
        stalls_total: "Times that a writer was delayed because flushes or merges were behind."
            => |s| one(s.stalls);
        stall_seconds_total: "The delays of writers that have ended."
            => |s| seconds(s.stall_time);
        stalled_writers: "Writers that are waiting for flushes or merges."
            => |s| one(s.stalled_writers);
        rate_limit_bytes_per_second: "What flushes and merges may write. Absent if there is no limit."
            => |s| s.rate_limit.map(one).unwrap_or_default();
        rate_limit_wait_seconds_total: "The time for which the rate limit has held flushes and merges back."
            => |s| seconds(s.rate_limit_time);
        fatal_error: "1 if every write is refused until the database is reopened."
            => |s| one(s.fatal_error.is_some().into());
        retried_error: "1 if a flush or merge has failed, and will be tried again."
            => |s| one(s.retried_error.is_some().into());
        failed_jobs_total: "Attempts at a flush, a merge or other upkeep that have failed."
            => |s| one(s.failed_jobs);
        damaged_files: "Damaged tables and blob files that compaction has met and works around."
            => |s| one(s.damage.len() as u64);
    }
};
