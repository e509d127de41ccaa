//! Runs one flush, one compaction or one ingestion, and installs its result.
//!
//! Nothing here decides when. The caller must keep two jobs from taking the same inputs.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::retries::Retries;
use super::{Installer, RateLimiter};
use crate::commit::{MEMTABLES, Pipeline};
use crate::compaction::{self, Limits, MergeJob, NewTables, TableFactory};
use crate::entry::{BlobRef, KeyspaceId, RangeSet, Seq};
use crate::error::{Error, Result};
use crate::filter::frozen::Fingerprints;
use crate::fs::{FileId, FileName};
use crate::pause;
use crate::read::Reader;
use crate::sstable::{Table, release_spare_buffers};
use crate::sync::Mutex;
use crate::version::{Edit, NewFiles};
use crate::wal::LogWriter;

/// What the jobs have done since the database was opened.
#[derive(Clone, Copy, Default)]
pub struct WorkCounts {
    pub flushes: u64,
    /// Written by flushes and bulk loads.
    pub flush_bytes: u64,
    pub merges: u64,
    pub most_merges_at_once: usize,
    pub merge_bytes: u64,
    /// About how much of their inputs merges have been through, those that still run included.
    pub merged_input_bytes: u64,
    pub merge_time: Duration,
    pub fingerprints_merged: u64,
    /// The part of `merge_time` that went to the filters.
    pub filter_time: Duration,
    pub failures: u64,
}

pub struct Jobs {
    reader: Arc<Reader>,
    pipeline: Arc<Pipeline>,
    factory: TableFactory,
    installer: Installer,
    limiter: Arc<RateLimiter>,
    retries: Retries,
    counts: Mutex<WorkCounts>,
}

impl Jobs {
    pub fn new(
        reader: Arc<Reader>,
        pipeline: Arc<Pipeline>,
        factory: TableFactory,
        installer: Installer,
        limiter: RateLimiter,
    ) -> Self {
        let (limiter, retries, counts) = (Arc::new(limiter), Retries::default(), Mutex::default());
        Self { reader, pipeline, factory, installer, limiter, retries, counts }
    }

    pub fn limiter(&self) -> &RateLimiter {
        &self.limiter
    }

    pub fn retries(&self) -> &Retries {
        &self.retries
    }

    pub fn installer(&self) -> &Installer {
        &self.installer
    }

    pub fn limits(&self) -> Limits {
        self.factory.limits
    }

    /// Every table that is started from now on has this id or a higher one.
    pub fn next_table_id(&self) -> FileId {
        self.factory.directory.next_id()
    }

    /// Whether a table may not be in the compression that has been chosen for its rows.
    pub fn should_recompress(&self, table: &Table) -> bool {
        self.factory.settings.compression_may_differ_from(table.summary())
    }

    /// Whether some large value of a table is not in the compression that has been chosen for it. A
    /// table that cannot be read is left for its merge to report.
    pub fn should_recompress_blobs(&self, table: &Table) -> bool {
        let is_stale = |key: &[u8], blob: &BlobRef| {
            let keyspace = KeyspaceId::split(key).map(|(keyspace, _)| keyspace);
            let chosen = keyspace.and_then(|it| self.factory.settings.chosen_compression_of(it));
            chosen.is_some_and(|chosen| chosen.code() != blob.compression)
        };
        !table.summary().blobs.is_empty()
            && self.should_recompress(table)
            && table.any_blob(is_stale).unwrap_or(true)
    }

    pub fn counts(&self) -> WorkCounts {
        *self.counts.lock()
    }

    pub fn count_running_merges(&self, running: usize) {
        let most = &mut self.counts.lock().most_merges_at_once;
        *most = running.max(*most);
    }

    /// The seed from which a simulated run draws its choices. `None` on a real disk.
    pub fn simulation_seed(&self) -> Option<u64> {
        self.factory.directory.is_simulated().then_some(self.factory.hash_seed)
    }

    /// Whether a job's failure must stop all writes. After any other, nothing has changed, and the
    /// job can be tried again.
    pub fn is_final(&self, error: &Error) -> bool {
        // A second sync could report success for data that the first one lost.
        matches!(error, Error::Panicked { .. } | Error::Io { action: "sync", .. })
            || self.installer.with_manifest(|_| ()).is_none()
    }

    /// Runs `work` unless writes have been stopped, reports its failure or panic, and stops all
    /// writes if that [is final](Self::is_final).
    pub fn supervise<T>(&self, name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.pipeline.check_health()?;
        let outcome = Error::catching(work);
        self.installer.free_retired();
        outcome.inspect_err(|error| {
            self.counts.lock().failures += u64::from(!matches!(error, Error::Closed));
            if self.is_final(error) {
                tracing::error!(%error, "{name} failed; writes are refused until the database is reopened");
                self.pipeline.refuse(error);
            } else if !matches!(error, Error::Closed) {
                tracing::error!(%error, "{name} failed, and has changed nothing");
            }
        })
    }

    /// Gives the pipeline its logs, unless it has them. An open leaves that to the first commit, so
    /// that it needs to write nothing.
    pub fn start_logs(&self) -> Result<()> {
        if !self.pipeline.needs_logs() {
            return Ok(());
        }
        let (directory, mut logs, mut ids) = (&self.factory.directory, Vec::new(), Vec::new());
        for _ in 0..MEMTABLES {
            let log = LogWriter::create(directory, self.factory.hash_seed)
                .inspect_err(|_| ids.iter().for_each(|&id| directory.discard(FileName::Log(id))))?;
            ids.push(log.id());
            logs.push(log);
        }
        self.installer.add_logs(&ids)?;
        self.pipeline.start_logs(logs);
        Ok(())
    }

    /// What the memtables' range deletes cover for every reader.
    pub fn unflushed_removals(&self) -> RangeSet {
        let through = self.reader.view().visible().min(self.reader.horizon().oldest().seq);
        let view = self.reader.view().hold();
        let deletes = view.memtables.iter().flat_map(|it| it.range_deletes(Seq::ZERO, through));
        deletes.map(|delete| delete.range).collect()
    }

    /// Turns the oldest memtable, which must be frozen, into tables.
    pub fn flush_oldest(&self) -> Result<()> {
        let (started, view) = (Instant::now(), self.reader.view());
        let memtable = view.pin().memtables.last().cloned().expect("a memtable is frozen");
        let through = memtable.last_seq();
        // Tables may hold only what every future snapshot sees.
        self.pipeline.await_visible(through)?;
        let tables = self.rate_limited(|| {
            compaction::flush(
                &self.factory,
                &memtable,
                &view.version(),
                &self.reader.horizon(),
                Fingerprints::new(self.reader.hasher()),
            )
        })?;
        drop(memtable);
        let size_bytes = tables.size_bytes();
        let spare = LogWriter::create(&self.factory.directory, self.factory.hash_seed)?;
        let new = tables.keep();
        let edit = Edit {
            flushed: Some(through),
            spare_log: Some(spare.id()),
            ..Edit::add_newest(&new.tables)
        };
        let obsolete = self.installer.install(&edit, &new)?;
        self.pipeline.recycle_log(spare);
        drop(obsolete);
        let mut counts = self.counts.lock();
        counts.flushes += 1;
        counts.flush_bytes += size_bytes;
        tracing::debug!(size_bytes, elapsed = ?started.elapsed(), "flushed a memtable");
        Ok(())
    }

    /// Changes only the manifest.
    pub fn rearrange(&self, edit: &Edit) -> Result<()> {
        self.installer.install(edit, &NewFiles::default()).map(drop)
    }

    /// Commits a bulk load's tables as the next write. The caller holds an exclusive claim on
    /// the pipeline, and has flushed every memtable.
    pub fn ingest(&self, tables: NewTables) -> Result<()> {
        // Until the load is published, a new snapshot must not see it, so its number must be kept.
        let before = self.reader.snapshot();
        let seq = before.moment().seq.plus(1);
        let size_bytes = tables.size_bytes();
        let NewFiles { tables, blobs } = tables.keep();
        let tables =
            tables.into_iter().map(|table| Arc::into_inner(table).expect("it is ours alone"));
        let tables = tables.map(|table| Arc::new(table.with_loaded_at(Some(seq)))).collect();
        let new = NewFiles { tables, blobs };
        self.installer
            .install(&Edit { flushed: Some(seq), ..Edit::add_newest(&new.tables) }, &new)?;
        self.pipeline.publish_unlogged(seq, &new);
        self.counts.lock().flush_bytes += size_bytes;
        Ok(())
    }

    /// Writes a merge's outputs. `proceed` is asked now and then, and its error abandons the job.
    pub fn write_merge(
        &self,
        job: &MergeJob,
        proceed: impl Fn() -> Result<()>,
    ) -> Result<NewTables> {
        let started = Instant::now();
        // Keys that are dropped pass no other pause.
        let keys = Cell::new(0_u8);
        let input_bytes: u64 = job.inputs.iter().map(|table| table.size_bytes()).sum();
        let input_keys: u64 = job.inputs.iter().map(|table| u64::from(table.summary().keys)).sum();
        let bytes_per_pause = input_bytes / input_keys.div_ceil(256).max(1);
        let proceed = || {
            if keys.replace(keys.get().wrapping_add(1)) == 0 {
                self.counts.lock().merged_input_bytes += bytes_per_pause;
                pause::point();
            }
            proceed()
        };
        let merged = self.rate_limited(|| job.run(&self.factory, &self.reader.horizon(), proceed));
        release_spare_buffers();
        let merged = merged?;
        let (size_bytes, level) = (merged.tables.size_bytes(), job.output_level);
        let mut counts = self.counts.lock();
        counts.merges += 1;
        counts.merge_bytes += size_bytes;
        counts.merge_time += started.elapsed();
        counts.fingerprints_merged += merged.fingerprints;
        counts.filter_time += merged.filter_time;
        drop(counts);
        tracing::debug!(inputs = job.inputs.len(), level, size_bytes, elapsed = ?started.elapsed(), "merged tables");
        Ok(merged.tables)
    }

    /// Puts a merge's outputs in the place of its inputs.
    pub fn install_merge(&self, job: MergeJob, outputs: NewTables) -> Result<()> {
        let new = outputs.keep();
        let edit = Edit::replace(&job.inputs, &new.tables, job.output_level);
        self.installer.install(&edit, &new).map(drop)
    }

    /// Holds the tables and blob files that `work` writes to the rate limit. Once writes have been
    /// stopped it runs freely, so that a stalled writer soon gets the error.
    fn rate_limited<T>(&self, work: impl FnOnce() -> T) -> T {
        let (limiter, pipeline) = (self.limiter.clone(), self.pipeline.clone());
        let grant = move |wanted| limiter.grant(wanted, || pipeline.check_health().is_ok());
        pause::with_grants(grant, work)
    }
}
