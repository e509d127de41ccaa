//! Picks a table's versions in proportion to the space that they take.

use super::cursor::TableCursor;
use super::layout::Layout;
use super::table::Table;
use crate::cache::Caching;
use crate::entry::Stamp;
use crate::error::Result;
use crate::filter::frozen::Ordinal;
use crate::slice::Slice;

/// One version in a table.
pub struct Sample {
    pub key: Slice,
    pub stamp: Stamp,
}

impl Table {
    /// The version that lies at about `offset` in the data. The table must have a key.
    pub fn sample_at(&self, offset: u64) -> Result<Sample> {
        let mut rows = TableCursor::open(self, Caching::Never)?;
        let extent_of = |ordinal: Ordinal| match rows.layout() {
            Layout::Blocks(index) => index.partition_of(ordinal).map_or(Ok(0..0), |partition| {
                partition.group_extent(self.file(), partition.block_of(ordinal))
            }),
            Layout::Format1(index) => index.extent(self, ordinal),
        };
        let (mut low, mut high) = (0, self.summary().keys);
        while low + 1 < high {
            let middle = low.midpoint(high);
            if extent_of(middle)?.start <= offset { low = middle } else { high = middle }
        }
        let group = extent_of(low)?;
        let share = offset.saturating_sub(group.start) as f64
            / group.end.saturating_sub(group.start).max(1) as f64;

        rows.go_to(low)?;
        let ordinals = rows.block_ordinals();
        rows.go_to(ordinals.start)?;
        // Each version, with the bytes of the group up to its end.
        let (mut versions, mut total_bytes) = (Vec::new(), 0);
        loop {
            total_bytes += rows.stored_bytes()?;
            versions.push((total_bytes, rows.ordinal(), rows.stamp()));
            if !rows.step_older()? && (rows.ordinal() + 1 == ordinals.end || rows.next()?.is_none())
            {
                break;
            }
        }
        let wanted_bytes = (share * total_bytes as f64) as usize;
        let chosen = versions.partition_point(|&(end, ..)| end <= wanted_bytes);
        let (_, ordinal, stamp) = versions[chosen.min(versions.len() - 1)];
        Ok(Sample { key: self.key_at(&mut rows, ordinal)?, stamp })
    }

    /// The first and the last key, if there are any.
    pub fn end_keys(&self) -> Result<Option<[Slice; 2]>> {
        let Some(last) = self.summary().keys.checked_sub(1) else { return Ok(None) };
        let mut rows = TableCursor::open(self, Caching::Never)?;
        Ok(Some([self.key_at(&mut rows, 0)?, self.key_at(&mut rows, last)?]))
    }

    fn key_at(&self, rows: &mut TableCursor, ordinal: Ordinal) -> Result<Slice> {
        rows.go_to(ordinal).map(|()| rows.key().into())
    }
}
