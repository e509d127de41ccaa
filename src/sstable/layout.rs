//! What leads from a key or an ordinal to its row, in a table of either format, and the filter as
//! a compaction and an inspection see it.

use std::ops::Range;

use super::footer::Tag;
use super::format1;
use super::index::Index;
use super::table::Table;
use crate::cache::Part;
use crate::codec::Format;
use crate::error::Result;
use crate::filter::frozen::{FilterMerge, Ordinal, Route};

pub enum Layout {
    Blocks(Index),
    Format1(Box<format1::Index>),
}

impl Layout {
    pub fn read(table: &Table) -> Result<Self> {
        match table.summary().format {
            Format::V1 => Ok(Self::Format1(Box::new(format1::Index::read(table)?))),
            Format::V2 => table.decode(Tag::PARTITIONS, |bytes| {
                Index::decode(bytes, table.summary(), table.size_bytes()).map(Self::Blocks)
            }),
        }
    }
}

impl Part for Layout {
    fn heap_bytes(&self) -> usize {
        match self {
            Self::Blocks(index) => index.heap_bytes(),
            Self::Format1(index) => index.heap_bytes(),
        }
    }
}

/// A table's filter, all partitions together. The sizes include the filters of prefixes.
#[derive(Default)]
pub struct FilterSummary {
    pub slots: u64,
    pub gate_bytes: u64,
    pub locator_bytes: u64,
    /// The most entries that a probe may have to step over.
    pub longest_cluster: u64,
    pub false_positive_rate: f64,
}

impl Table {
    /// The keys of each part of the filter that [`Self::stream_filter`] takes at once.
    pub fn filter_parts(&self) -> Result<Vec<Range<Ordinal>>> {
        Ok(match &*self.layout()? {
            Layout::Blocks(index) => {
                index.partitions().iter().map(|part| part.ordinals()).collect()
            }
            Layout::Format1(_) => std::iter::once(0..self.summary().keys).collect(),
        })
    }

    /// Reads and checks the part of the filter that starts at `first`, and streams it through `route`.
    pub fn stream_filter(
        &self,
        first: Ordinal,
        route: &Route,
        merge: &mut FilterMerge,
    ) -> Result<()> {
        match &*self.layout()? {
            Layout::Blocks(index) => index.partition_of(first).map_or(Ok(()), |partition| {
                let filter = partition.read_filter(self.file(), self.salts())?;
                merge.stream(&filter, route, first).map_err(|e| partition.damage(self.file(), e))
            }),
            Layout::Format1(index) => merge
                .stream_entries(index.read_filter(self)?.entries(), route, self.summary().keys)
                .map_err(|error| self.damage_at(self.summary().data_bytes, error)),
        }
    }

    pub fn filter_summary(&self) -> Result<FilterSummary> {
        let layout = self.layout()?;
        let index = match &*layout {
            Layout::Blocks(index) => index,
            Layout::Format1(index) => return Ok(index.read_filter(self)?.summary()),
        };
        let mut summary = FilterSummary::default();
        for directory in index.partitions().iter().map(|partition| &partition.directory) {
            let share = directory.shape().keys() as f64 / f64::from(self.summary().keys);
            summary.false_positive_rate += share * directory.shape().false_positive_rate();
            summary.slots += directory.shape().slots() as u64;
            for bucket in directory.buckets() {
                summary.gate_bytes += bucket.gate_bytes() as u64;
                summary.locator_bytes += (bucket.size_bytes() - bucket.gate_bytes()) as u64;
                summary.longest_cluster = summary.longest_cluster.max(bucket.entries() as u64);
            }
        }
        let numbers = 0..index.partitions().len();
        for (_, prefixes) in numbers.filter_map(|number| index.prefix_filter(number)) {
            summary.gate_bytes += prefixes.gate_bytes();
            summary.locator_bytes += prefixes.size_bytes() - prefixes.gate_bytes();
        }
        Ok(summary)
    }
}
