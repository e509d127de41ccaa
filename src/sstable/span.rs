//! How many of a table's keys and bytes lie in a range, found from the range's two ends.

use std::ops::Range;
use std::sync::Arc;

use super::blobs::{BlobTally, BlobUse};
use super::cursor::TableCursor;
use super::run_cursor::RunCursor;
use super::sample::weigh_block;
use super::table::Table;
use crate::cache::Caching;
use crate::entry::{Cursor, Direction, KeyRange, KeyspaceId};
use crate::error::Result;
use crate::filter::frozen::Ordinal;

/// One table's part of a range.
pub struct Span {
    pub ordinals: Range<Ordinal>,
    /// The rows, their share of the filters and indexes, and their large values in blob files.
    pub disk_bytes: u64,
}

/// One keyspace's part of a table.
pub struct KeyspaceShare {
    pub keyspace: KeyspaceId,
    pub keys: u64,
    /// As in [`Span`].
    pub disk_bytes: u64,
}

impl Table {
    /// The keyspaces that have keys here. A table of one keyspace is not read. In any other, the
    /// first call seeks once for each keyspace.
    pub fn keyspace_shares(self: &Arc<Self>) -> Result<&[KeyspaceShare]> {
        if let Some(shares) = self.keyspace_shares.get() {
            return Ok(shares);
        }
        let shares = self.find_keyspace_shares()?;
        Ok(self.keyspace_shares.get_or_init(|| shares.into()))
    }

    fn find_keyspace_shares(self: &Arc<Self>) -> Result<Vec<KeyspaceShare>> {
        let (summary, mut shares) = (self.summary(), Vec::new());
        let keyspace_of = |key: &[u8]| KeyspaceId::split(key).map(|(keyspace, _)| keyspace);
        let mut rows =
            RunCursor::new(std::slice::from_ref(self), Direction::Forward, Caching::Never);
        let mut next =
            keyspace_of(&summary.range.start).filter(|it| self.lies_within(&it.prefix_range(&[])));
        if next.is_none() {
            rows.seek(&[])?;
            next = rows.key().and_then(keyspace_of);
        }
        let (mut first, mut start_bytes) = (0, 0);
        while first < summary.keys {
            let out_of_order = || self.damage_at(0, "its keyspaces are out of order");
            let keyspace = next.take().ok_or_else(out_of_order)?;
            let (bound, mut end) = (keyspace.prefix_range(&[]).end, summary.keys);
            if bound < summary.range.end {
                rows.seek(&bound)?;
                if let Some(key) = rows.key() {
                    (next, end) = (keyspace_of(key), rows.ordinal());
                }
            }
            if end <= first {
                return Err(out_of_order());
            }
            let end_bytes = self.bytes_before(end)?;
            let disk_bytes = end_bytes.saturating_sub(start_bytes);
            shares.push(KeyspaceShare { keyspace, keys: (end - first).into(), disk_bytes });
            (first, start_bytes) = (end, end_bytes);
        }
        Ok(shares)
    }

    /// It reads nothing if the whole table lies in `range`, and else a few blocks at each end.
    pub fn span_of(self: &Arc<Self>, range: &KeyRange) -> Result<Span> {
        let ordinals = self.ordinals_in(range)?;
        let disk_bytes = if self.lies_within(range) {
            self.size_bytes().saturating_add(self.summary().blob_bytes())
        } else {
            self.bytes_before(ordinals.end)?.saturating_sub(self.bytes_before(ordinals.start)?)
        };
        Ok(Span { ordinals, disk_bytes })
    }

    /// What the rows of `range` refer to. It reads them, unless they are the whole table.
    pub fn blob_uses_within(self: &Arc<Self>, range: &KeyRange) -> Result<Arc<[BlobUse]>> {
        if self.summary().blobs.is_empty() || self.lies_within(range) {
            return Ok(self.summary().blobs.clone());
        }
        let mut tally = BlobTally::default();
        self.for_each_blob(self.ordinals_in(range)?, |_, _, blob| {
            tally.add(&blob);
            Ok(())
        })?;
        Ok(tally.finish())
    }

    /// Passes the key at each of `ordinals` to `visit`.
    pub fn visit_keys(
        &self,
        ordinals: impl Iterator<Item = Ordinal>,
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut rows = None;
        for ordinal in ordinals {
            let rows = match &mut rows {
                Some(rows) => rows,
                None => rows.insert(TableCursor::open(self, Caching::Never)?),
            };
            rows.go_to(ordinal)?;
            visit(rows.key())?;
        }
        Ok(())
    }

    fn lies_within(&self, range: &KeyRange) -> bool {
        let whole = &self.summary().range;
        range.start <= whole.start && whole.end <= range.end
    }

    fn ordinals_in(self: &Arc<Self>, range: &KeyRange) -> Result<Range<Ordinal>> {
        Ok(self.keys_below(&range.start)?..self.keys_below(&range.end)?)
    }

    fn keys_below(self: &Arc<Self>, key: &[u8]) -> Result<Ordinal> {
        if *key <= *self.summary().range.start {
            return Ok(0);
        }
        let mut rows =
            RunCursor::new(std::slice::from_ref(self), Direction::Forward, Caching::Never);
        rows.seek(key)?;
        Ok(if rows.key().is_some() { rows.ordinal() } else { self.summary().keys })
    }

    fn bytes_before(&self, ordinal: Ordinal) -> Result<u64> {
        let summary = self.summary();
        if ordinal == 0 {
            return Ok(0);
        } else if ordinal == summary.keys {
            return Ok(self.size_bytes().saturating_add(summary.blob_bytes()));
        }
        let mut rows = TableCursor::open(self, Caching::Never)?;
        let (versions, group) = (weigh_block(&mut rows, ordinal)?, rows.group());
        let earlier = versions.iter().rfind(|version| version.ordinal < ordinal);
        let [before, all] = [earlier, versions.last()].map(|it| it.map_or(0, |it| it.end_bytes));
        let in_group = (group.end - group.start) as f64 * before as f64 / all.max(1) as f64;
        let index_bytes = self.size_bytes().saturating_sub(summary.data_bytes) as f64;
        let in_indexes = index_bytes * f64::from(ordinal) / f64::from(summary.keys);
        let in_table = group.start + (in_group + in_indexes) as u64;
        Ok(in_table.saturating_add(self.blob_bytes_before(ordinal)?))
    }
}
