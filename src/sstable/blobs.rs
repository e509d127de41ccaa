//! What a table has to do with blob files: how much of each it refers to, and where.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::cursor::TableCursor;
use super::sample::Sample;
use super::table::Table;
use crate::cache::Caching;
use crate::entry::{BlobRef, Stamp};
use crate::error::Result;
use crate::filter::frozen::Ordinal;
use crate::fs::FileId;

/// The stored bytes of one blob file that a table refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlobUse {
    pub file: FileId,
    pub size_bytes: u64,
}

/// Adds up references, by file.
#[derive(Default)]
pub struct BlobTally(BTreeMap<FileId, u64>);

impl BlobTally {
    pub fn add(&mut self, blob: &BlobRef) {
        *self.0.entry(blob.file).or_default() += u64::from(blob.stored_len);
    }

    /// Sorted by file.
    pub fn finish(self) -> Arc<[BlobUse]> {
        self.0.into_iter().map(|(file, size_bytes)| BlobUse { file, size_bytes }).collect()
    }
}

impl Table {
    /// Passes each of the table's references to `check`, and checks that they are what it lists.
    pub fn verify_blobs(&self, mut check: impl FnMut(&BlobRef) -> Result<()>) -> Result<()> {
        let mut tally = BlobTally::default();
        self.for_each_blob(0..self.summary().keys, |_, _, blob| {
            check(&blob).map(|()| tally.add(&blob))
        })?;
        if tally.finish() != self.summary().blobs {
            let reason = "the rows do not refer to the large values that the table lists";
            return Err(self.damage_at(self.summary().data_bytes, reason));
        }
        Ok(())
    }

    /// Whether `holds` for some reference, given its key.
    pub fn any_blob(&self, holds: impl Fn(&[u8], &BlobRef) -> bool) -> Result<bool> {
        let mut is_found = false;
        self.for_each_blob(0..self.summary().keys, |key, _, blob| {
            is_found |= holds(key, &blob);
            Ok(())
        })?;
        Ok(is_found)
    }

    /// The version whose large value lies at each of `offsets`, if those values were laid end to end.
    /// The offsets ascend. It reads every block, and no blob file.
    pub fn blob_samples_at(&self, offsets: &[u64]) -> Result<Vec<Sample>> {
        let (mut samples, mut end) = (Vec::new(), 0);
        self.for_each_blob(0..self.summary().keys, |key, stamp, blob| {
            end += u64::from(blob.stored_len);
            while offsets.get(samples.len()).is_some_and(|&offset| offset < end) {
                samples.push(Sample { key: key.into(), stamp });
            }
            Ok(())
        })?;
        Ok(samples)
    }

    /// Visits every version of some keys that is a reference, with its key.
    pub(super) fn for_each_blob(
        &self,
        ordinals: Range<Ordinal>,
        mut visit: impl FnMut(&[u8], Stamp, BlobRef) -> Result<()>,
    ) -> Result<()> {
        if ordinals.is_empty() {
            return Ok(());
        }
        let mut rows = TableCursor::open(self, Caching::Never)?;
        rows.go_to(ordinals.start)?;
        loop {
            if rows.stamp().kind.is_blob() {
                visit(rows.key(), rows.stamp(), BlobRef::decode(&rows.value()?))?;
            }
            if !rows.step_older()? && (rows.ordinal() + 1 == ordinals.end || rows.next()?.is_none())
            {
                return Ok(());
            }
        }
    }
}
