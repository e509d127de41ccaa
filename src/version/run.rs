//! Runs: tables that are sorted by key and do not overlap.

use std::sync::Arc;

use crate::cache::Caching;
use crate::entry::{Direction, KeyRange, abbreviate, is_below};
use crate::sstable::{RunCursor, Share, Table};

#[derive(Default)]
pub struct Run {
    pub tables: Vec<Arc<Table>>,
    /// That of each table's end, so that a search seldom visits a table.
    abbreviations: Vec<u128>,
    has_range_deletes: bool,
    /// Its part of the data of all the runs that it was layered with.
    share: Share,
}

impl Run {
    /// Layers tables, given oldest first, into as few runs as their overlaps allow, newest first.
    /// The last run holds exactly the tables that overlap nothing older.
    pub fn layer<'a>(tables: impl IntoIterator<Item = &'a Arc<Table>>) -> Vec<Self> {
        let mut runs: Vec<Self> = Vec::new();
        for table in tables {
            let range = &table.summary().range;
            let beneath = runs.iter().rposition(|run| !run.overlapping(range).is_empty());
            let index = beneath.map_or(0, |beneath| beneath + 1);
            if index == runs.len() {
                runs.push(Self::default());
            }
            let run = &mut runs[index];
            run.has_range_deletes |= table.summary().range_deletes > 0;
            let place = run.count_ending_by(&range.start);
            run.tables.insert(place, table.clone());
            run.abbreviations.insert(place, abbreviate(&range.end));
        }
        let total_bytes = runs.iter().map(Self::data_bytes).sum();
        runs.iter_mut().for_each(|run| run.share = Share::of(run.data_bytes(), total_bytes));
        runs.reverse();
        runs
    }

    /// A cursor over the tables that overlap `range`, if any do.
    #[inline]
    pub fn cursor(
        &self,
        range: &KeyRange,
        direction: Direction,
        caching: Caching,
    ) -> Option<RunCursor<'_>> {
        let tables = self.overlapping(range);
        let has_range_deletes = self.has_range_deletes && RunCursor::finds_range_deletes(tables);
        (!tables.is_empty())
            .then(|| RunCursor::in_merge(tables, direction, caching, self.share, has_range_deletes))
    }

    #[inline]
    fn overlapping(&self, range: &KeyRange) -> &[Arc<Table>] {
        let first = self.count_ending_by(&range.start);
        let within = self.count_ending_by(&range.end).max(first);
        let starts_within = |table: &Arc<Table>| is_below(&table.summary().range.start, &range.end);
        &self.tables
            [first..within + usize::from(self.tables.get(within).is_some_and(starts_within))]
    }

    /// How many tables lie wholly below `key`.
    #[inline]
    fn count_ending_by(&self, key: &[u8]) -> usize {
        let abbreviation = abbreviate(key);
        let below = self.abbreviations.partition_point(|&end| end < abbreviation);
        if self.abbreviations.get(below) != Some(&abbreviation) {
            return below;
        }
        let ties = self.abbreviations[below..].partition_point(|&end| end == abbreviation);
        let ends_by = |table: &Arc<Table>| !is_below(key, &table.summary().range.end);
        below + self.tables[below..][..ties].partition_point(ends_by)
    }

    fn data_bytes(&self) -> u64 {
        self.tables.iter().map(|table| table.summary().data_bytes).sum()
    }
}
