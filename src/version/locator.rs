//! Finds all the tables over a key with one search, however many runs there are.

use std::sync::Arc;

use super::Run;
use crate::entry::{KeyRange, abbreviate, is_below};
use crate::slice::Slice;
use crate::sstable::Table;

/// The ends of all tables cut the key space into segments, each wholly inside or outside each table.
pub struct TableLocator {
    /// Sorted. Segment `n` holds the keys that exactly `n` of these are at or below.
    boundaries: Vec<Slice>,
    abbreviations: Vec<u128>,
    /// Where each segment's tables start in `tables`, and where the last one's end.
    starts: Vec<usize>,
    tables: Vec<Arc<Table>>,
}

impl TableLocator {
    pub fn new(runs: &[Run]) -> Self {
        let ranges = runs.iter().flat_map(|run| &run.tables).map(|table| &table.summary().range);
        let mut boundaries: Vec<_> =
            ranges.flat_map(|range| [range.start.clone(), range.end.clone()]).collect();
        boundaries.sort();
        boundaries.dedup();
        let mut upcoming: Vec<_> = runs.iter().map(|run| run.tables.iter().peekable()).collect();
        let (mut starts, mut tables) = (vec![0, 0], Vec::new());
        for boundary in &boundaries {
            for run in &mut upcoming {
                run.next_if(|table| table.summary().range.end <= *boundary);
                let over = run.peek().filter(|table| table.summary().range.start <= *boundary);
                tables.extend(over.map(|&table| table.clone()));
            }
            starts.push(tables.len());
        }
        let abbreviations = boundaries.iter().map(|boundary| abbreviate(boundary)).collect();
        Self { boundaries, abbreviations, starts, tables }
    }

    /// Newest first.
    #[inline]
    pub fn tables_over(&self, key: &[u8]) -> &[Arc<Table>] {
        self.tables_in(self.segment_of(key))
    }

    /// The tables over `range.start`, unless other keys in the range have others.
    #[inline]
    pub fn tables_throughout(&self, range: &KeyRange) -> Option<&[Arc<Table>]> {
        let segment = self.segment_of(&range.start);
        let is_cut = self.boundaries.get(segment).is_some_and(|next| is_below(next, &range.end));
        (!is_cut).then(|| self.tables_in(segment))
    }

    #[inline]
    fn tables_in(&self, segment: usize) -> &[Arc<Table>] {
        &self.tables[self.starts[segment]..self.starts[segment + 1]]
    }

    #[inline]
    fn segment_of(&self, key: &[u8]) -> usize {
        let abbreviation = abbreviate(key);
        let mut segment = self.abbreviations.partition_point(|&boundary| boundary < abbreviation);
        if self.abbreviations.get(segment) == Some(&abbreviation) {
            let ties =
                self.abbreviations[segment..].partition_point(|&other| other == abbreviation);
            segment +=
                self.boundaries[segment..][..ties].partition_point(|boundary| **boundary <= *key);
        }
        segment
    }
}
