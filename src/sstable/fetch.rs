//! Asks the disk for the pages that point lookups will read, so that many are in flight at once.
//!
//! These are only hints. An error is left for the lookup itself to meet.

use super::cursor::MAX_FETCHED_GROUP_BYTES;
use super::index::Partition;
use super::layout::Layout;
use super::probe::{Glance, Hint};
use super::prober::Prober;
use super::table::Table;
use crate::filter::frozen::Fingerprint;

impl Table {
    /// Notes that a thread whose reads go to the disk is about to ask the filter.
    #[cold]
    pub fn note_cold_probe(&self) {
        self.residency().filter.note_cold_read(self.file(), || self.filter_at()..self.size_bytes());
    }

    /// As [`Self::note_cold_probe`], for a seek.
    pub(super) fn note_cold_seek(&self) {
        let extent = || self.summary().data_bytes..self.filter_at();
        self.residency().seek_index.note_cold_read(self.file(), extent);
    }

    /// Requests the filter's bucket for a key in the table's range.
    pub fn fetch_bucket(&self, hint: Hint, key: &[u8], fingerprint: Fingerprint) {
        if self.residency().filter.is_in_memory() {
            return;
        }
        self.with_partition(hint, key, |partition| {
            let directory = &partition.directory;
            let extent = directory.extent(directory.shape().bucket_of(fingerprint));
            let at = partition.filter_at;
            self.file().read_ahead(at + extent.start as u64..at + extent.end as u64);
        });
    }

    /// Reads that bucket and requests the row that it leads to. Says whether there is one.
    pub fn fetch_row(
        &self,
        prober: &mut Prober,
        hint: Hint,
        key: &[u8],
        fingerprint: Fingerprint,
    ) -> bool {
        let fetch = |partition: &Partition| {
            let glance = self.glance(prober, partition, fingerprint).ok()?;
            let Glance::Likely([ordinal, _]) = glance else { return None };
            let group = partition.group_extent(self.file(), partition.block_of(ordinal)).ok()?;
            let most = group.start.saturating_add(MAX_FETCHED_GROUP_BYTES);
            self.file().read_ahead(group.start..group.end.min(most));
            Some(())
        };
        self.with_partition(hint, key, fetch).flatten().is_some()
    }

    fn with_partition<T>(
        &self,
        hint: Hint,
        key: &[u8],
        work: impl FnOnce(&Partition) -> T,
    ) -> Option<T> {
        if let Some(partition) = hint.0 {
            return Some(work(partition));
        }
        match &*self.layout().ok()? {
            Layout::Blocks(index) => index.partition_over(key).map(work),
            Layout::Format1(_) => None,
        }
    }

    /// Where the filter starts. The seek index lies before it, and only small parts after it.
    fn filter_at(&self) -> u64 {
        let first = match self.layout().as_deref() {
            Ok(Layout::Blocks(index)) => index.partitions().first().map(|first| first.filter_at),
            _ => None,
        };
        first.unwrap_or(self.summary().data_bytes)
    }
}
