//! A manual compaction of the whole database, with an estimate of how far it has got.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use crate::entry::{KeyRange, Seq};
use crate::error::Result;
use crate::fs::FileId;
use crate::pause::{self, Stride};
use crate::progress::Meter;
use crate::sstable::Table;
use crate::store::Store;
use crate::version::{Version, referenced_bytes};

pub fn compact(store: &Arc<Store>) -> Result<()> {
    let upkeep = store.upkeep()?;
    if store.options().observer.is_none() {
        return upkeep.compact(&KeyRange::everything());
    }
    let meter = Rc::new(store.options().meter());
    let mut gauge = Gauge {
        store: store.clone(),
        meter: meter.clone(),
        began: store.reader().view().visible(),
        first_new_file: store.factory().directory.next_id(),
        recompressed: blob_files_to_recompress(store),
        seen: Weak::new(),
        merged_bytes: upkeep.counts().merged_input_bytes,
        blob_bytes: 0,
    };
    gauge.read();
    let at_pause = move || {
        gauge.read();
        Stride::Usual
    };
    pause::with(at_pause, || upkeep.compact(&KeyRange::everything()))?;
    meter.finish();
    Ok(())
}

/// A guess from the tables' summaries, which may include too many.
fn blob_files_to_recompress(store: &Store) -> BTreeSet<FileId> {
    let (version, settings) = (store.reader().view().version(), &store.factory().settings);
    let stale = version.tables().filter(|it| settings.compression_may_differ_from(it.summary()));
    referenced_bytes(stale).into_keys().collect()
}

/// Follows the merges on all threads, from the pauses of the one that called.
struct Gauge {
    store: Arc<Store>,
    meter: Rc<Meter>,
    began: Seq,
    first_new_file: FileId,
    recompressed: BTreeSet<FileId>,
    /// What the last estimate was made from. Holding it would keep replaced files on the disk.
    seen: Weak<Version>,
    merged_bytes: u64,
    /// The large values that were then still to move.
    blob_bytes: u64,
}

impl Gauge {
    fn read(&mut self) {
        let Ok(upkeep) = self.store.upkeep() else { return };
        let (merged_bytes, version) =
            (upkeep.counts().merged_input_bytes, self.store.reader().view().version());
        if merged_bytes > self.merged_bytes {
            self.meter.advance(merged_bytes - self.merged_bytes);
            self.merged_bytes = merged_bytes;
        }
        if self.seen.as_ptr() != Arc::as_ptr(&version) {
            let blob_bytes = self.blob_bytes_left(&version);
            let moved_bytes = self.blob_bytes.saturating_sub(blob_bytes);
            (self.seen, self.blob_bytes) = (Arc::downgrade(&version), blob_bytes);
            self.meter.revise(moved_bytes, self.table_bytes_left(&version) + blob_bytes);
        }
    }

    /// A table is merged once for each level that it has to descend, and once more to take in what
    /// lands on it.
    fn table_bytes_left(&self, version: &Version) -> u64 {
        let left = |level: usize, table: &Table| {
            let is_target = level > 0 && table.id() < self.first_new_file;
            table.size_bytes() * ((version.last_level() - level) as u64 + u64::from(is_target))
        };
        let tables = version.levels().iter().enumerate();
        let tables = tables.flat_map(|(level, tables)| tables.iter().map(move |it| (level, it)));
        let included = tables.filter(|(_, table)| table.summary().oldest_write <= self.began);
        included.map(|(level, table)| left(level, table)).sum()
    }

    /// The live values of files that have dead ones, or that get another compression.
    fn blob_bytes_left(&self, version: &Version) -> u64 {
        let old = version.blobs().files().iter().filter(|file| file.id() < self.first_new_file);
        old.filter_map(|file| {
            let live_bytes = version.blobs().live_bytes_of(file);
            let moves = live_bytes < file.sealed_bytes() || self.recompressed.contains(&file.id());
            moves.then_some(live_bytes)
        })
        .sum()
    }
}
