//! Fills in the statistics from the parts of a database.

use std::collections::HashMap;

use super::{BlobStats, KeyspaceStats, LevelStats, Stats};
use crate::cache::{Cache, Usage};
use crate::commit::{Stalls, Writer};
use crate::read::{Reader, View};
use crate::sstable::Summary;
use crate::upkeep::{Rate, Upkeep};
use crate::version::{Level, Run};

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
    pub(in crate::store) fn add_reader(&mut self, reader: &Reader) {
        let view = reader.view().hold();
        self.levels = view.version.levels().iter().map(LevelStats::of).collect();
        self.keyspaces = keyspaces(reader, &view);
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

    pub(in crate::store) fn add_cache(&mut self, cache: &Cache) {
        Usage {
            size_bytes: self.cache_bytes,
            capacity_bytes: self.cache_capacity_bytes,
            hits: self.cache_hits,
            misses: self.cache_misses,
        } = cache.usage();
    }

    pub(in crate::store) fn add_writer(&mut self, writer: &Writer) {
        self.is_writer = true;
        self.written.log_bytes = writer.logged_bytes();
        Stalls { count: self.stalls, time: self.stall_time, writers: self.stalled_writers } =
            writer.stalls();
    }

    pub(in crate::store) fn add_upkeep(&mut self, upkeep: &Upkeep) {
        let (pinned, work) = (upkeep.installer().pinned(), upkeep.counts());
        self.pinned.table_bytes = pinned.table_bytes;
        self.pinned.memtable_bytes = pinned.memtable_bytes;
        self.damage = upkeep.damage();
        self.fatal_error = upkeep.fatal_error();
        self.retried_error = upkeep.retried_error();
        self.failed_jobs = work.failures;
        self.rate_limit = upkeep.limiter().rate().map(Rate::bytes_per_second);
        self.rate_limit_time = upkeep.limiter().waited();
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

/// It takes time for each keyspace, and for each pair of a table and a keyspace that has keys in it.
fn keyspaces(reader: &Reader, view: &View) -> Vec<KeyspaceStats> {
    let listed = reader.keyspaces();
    let mut by_id: HashMap<_, KeyspaceStats> = HashMap::new();
    for memtable in &view.memtables {
        memtable.visit_key_counts(|id, keys| by_id.entry(id).or_default().keys += keys);
    }
    for table in view.version.tables() {
        match table.keyspace_shares() {
            Ok(shares) => shares.iter().for_each(|share| {
                let stats = by_id.entry(share.keyspace).or_default();
                stats.tables += 1;
                stats.keys += share.keys;
                stats.disk_bytes = stats.disk_bytes.saturating_add(share.disk_bytes);
            }),
            Err(_) => {
                let ids = listed.iter().map(|keyspace| keyspace.id);
                for id in ids.filter(|id| id.prefix_range(&[]).overlaps(&table.summary().range)) {
                    by_id.entry(id).or_default().unreadable_tables += 1;
                }
            }
        }
    }
    let named = listed.iter().map(|keyspace| KeyspaceStats {
        name: keyspace.name.clone(),
        ..by_id.remove(&keyspace.id).unwrap_or_default()
    });
    named.collect()
}
