//! What a table has to do with blob files: how much of each it refers to, and where.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::cursor::TableCursor;
use super::footer::Tag;
use super::sample::Sample;
use super::table::Table;
use crate::cache::Caching;
use crate::codec::{Decoder, Encode};
use crate::entry::{BlobRef, Stamp};
use crate::error::Result;
use crate::filter::frozen::Ordinal;
use crate::fs::FileId;

/// A table lists the bytes of large values for each so many keys.
const KEYS_PER_SUM: Ordinal = 256;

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

/// Where among a table's keys its large values lie. A sample would miss a rare and huge one.
#[derive(Default)]
pub struct BlobSpread(Vec<u64>);

impl BlobSpread {
    pub fn add(&mut self, ordinal: Ordinal, blob: &BlobRef) {
        let place = (ordinal / KEYS_PER_SUM) as usize;
        self.0.resize(self.0.len().max(place + 1), 0);
        self.0[place] += u64::from(blob.stored_len);
    }

    /// `None` if there are no large values.
    pub fn encode(&self) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        out.put_varint(self.0.len() as u64);
        self.0.iter().for_each(|&size_bytes| out.put_varint(size_bytes));
        (!self.0.is_empty()).then_some(out)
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
    /// The offsets ascend. It reads a few blocks for each, and no blob file.
    pub fn blob_samples_at(&self, offsets: &[u64]) -> Result<Vec<Sample>> {
        let (mut samples, mut start, keys) = (Vec::new(), 0u64, self.summary().keys);
        for (first, sum) in (0..keys).step_by(KEYS_PER_SUM as usize).zip(self.blob_sums()?) {
            let mut end = start;
            start = start.saturating_add(sum);
            if offsets.get(samples.len()).is_none_or(|&offset| offset >= start) {
                continue;
            }
            let ordinals = first..keys.min(first.saturating_add(KEYS_PER_SUM));
            self.for_each_blob(ordinals, |key, stamp, blob| {
                end = end.saturating_add(blob.stored_len.into());
                while offsets.get(samples.len()).is_some_and(|&offset| offset < end) {
                    samples.push(Sample { key: key.into(), stamp });
                }
                Ok(())
            })?;
        }
        Ok(samples)
    }

    /// The stored bytes of the large values of the keys below `ordinal`.
    pub(super) fn blob_bytes_before(&self, ordinal: Ordinal) -> Result<u64> {
        if self.summary().blobs.is_empty() {
            return Ok(0);
        }
        let earlier = self.blob_sums()?.into_iter().take((ordinal / KEYS_PER_SUM) as usize);
        let mut size_bytes = earlier.fold(0, u64::saturating_add);
        self.for_each_blob(ordinal - ordinal % KEYS_PER_SUM..ordinal, |_, _, blob| {
            size_bytes = size_bytes.saturating_add(blob.stored_len.into());
            Ok(())
        })?;
        Ok(size_bytes)
    }

    /// The [`BlobSpread`] of a table that has large values.
    fn blob_sums(&self) -> Result<Vec<u64>> {
        self.decode(Tag::BLOB_SPREAD, |bytes| Decoder(bytes).list(Decoder::varint))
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
