//! Picks a table's versions in proportion to the space that they take.

use std::ops::Range;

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

/// A version, and the bytes of its group up to its end.
#[derive(Clone, Copy)]
pub(super) struct Weighed {
    pub end_bytes: usize,
    pub ordinal: Ordinal,
    stamp: Stamp,
}

impl Table {
    /// The version that lies at about each of `offsets` in the data. The table must have a key.
    /// Neighbouring offsets in one block share the work of reading it.
    pub fn samples_at(&self, offsets: &[u64]) -> Result<Vec<Sample>> {
        let mut rows = TableCursor::open(self, Caching::Never)?;
        let (mut samples, mut versions) = (Vec::new(), Vec::new());
        for &offset in offsets {
            let (ordinal, group) = self.group_at(rows.layout(), offset)?;
            if !rows.block_ordinals().contains(&ordinal) {
                versions = weigh_block(&mut rows, ordinal)?;
            }
            let share = offset.saturating_sub(group.start) as f64
                / group.end.saturating_sub(group.start).max(1) as f64;
            let last = versions.len() - 1;
            let wanted_bytes = (share * versions[last].end_bytes as f64) as usize;
            let chosen = versions[..last].partition_point(|it| it.end_bytes <= wanted_bytes);
            let Weighed { ordinal, stamp, .. } = versions[chosen];
            samples.push(Sample { key: key_at(&mut rows, ordinal)?, stamp });
        }
        Ok(samples)
    }

    /// One key of the group that lies at `offset`, and that group's extent.
    fn group_at(&self, layout: &Layout, offset: u64) -> Result<(Ordinal, Range<u64>)> {
        let extent_of = |ordinal: Ordinal| match layout {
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
        Ok((low, extent_of(low)?))
    }

    /// The first and the last key, if there are any.
    pub fn end_keys(&self) -> Result<Option<[Slice; 2]>> {
        let Some(last) = self.summary().keys.checked_sub(1) else { return Ok(None) };
        let mut rows = TableCursor::open(self, Caching::Never)?;
        Ok(Some([key_at(&mut rows, 0)?, key_at(&mut rows, last)?]))
    }
}

/// Every version in the block that holds `ordinal`, which is at least one.
pub(super) fn weigh_block(rows: &mut TableCursor, ordinal: Ordinal) -> Result<Vec<Weighed>> {
    rows.go_to(ordinal)?;
    let ordinals = rows.block_ordinals();
    rows.go_to(ordinals.start)?;
    let (mut versions, mut end_bytes) = (Vec::new(), 0);
    loop {
        end_bytes += rows.stored_bytes()?;
        versions.push(Weighed { end_bytes, ordinal: rows.ordinal(), stamp: rows.stamp() });
        if !rows.step_older()? && (rows.ordinal() + 1 == ordinals.end || rows.next()?.is_none()) {
            return Ok(versions);
        }
    }
}

fn key_at(rows: &mut TableCursor, ordinal: Ordinal) -> Result<Slice> {
    rows.go_to(ordinal).map(|()| rows.key().into())
}
