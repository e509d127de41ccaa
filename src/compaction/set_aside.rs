//! Keeps compaction going around tables that cannot be read.
//!
//! No newer version of a key may pass below a damaged table, so one in an upper level would block
//! everything above it. Instead it moves, unread, to the bottom of the last level, along with the older
//! tables that it overlaps. Jobs leave those alone, and treat them as older data beneath the tree.
//! Reads use them as before, and a range delete that covers one still drops it.

use std::collections::HashSet;

use crate::entry::RangeSet;
use crate::fs::FileId;
use crate::sstable::Table;
use crate::version::{Edit, Version};

/// The tables of one version that no job may take as input.
#[derive(Default)]
pub struct SetAside {
    tables: HashSet<FileId>,
    ranges: RangeSet,
}

impl SetAside {
    pub fn new(version: &Version, is_damaged: impl Fn(FileId) -> bool) -> Self {
        let mut set = Self::default();
        for table in version.levels().iter().flat_map(|level| level.iter().rev()) {
            if is_damaged(table.id()) || set.overlaps(table) {
                set.tables.insert(table.id());
                let range = &table.summary().range;
                if !set.ranges.covers(range) {
                    set.ranges = set.ranges.ranges().iter().chain([range]).cloned().collect();
                }
            }
        }
        set
    }

    pub fn contains(&self, table: &Table) -> bool {
        self.tables.contains(&table.id())
    }

    pub fn overlaps(&self, table: &Table) -> bool {
        self.ranges.overlaps(&table.summary().range)
    }

    /// The move that makes these the oldest tables of all, unless they are. It must come before any
    /// other job.
    pub fn edit(&self, version: &Version) -> Option<Edit> {
        let (level, count) = (version.last_level(), self.tables.len());
        let last_level = version.levels()[level].iter();
        if last_level.clone().take_while(|table| self.contains(table)).count() == count {
            return None;
        }
        let oldest = version.tables().filter(|table| self.contains(table));
        let others = last_level.filter(|table| !self.contains(table));
        let tables = Vec::from_iter(oldest.chain(others).cloned());
        Some(Edit::replace(&tables, &tables, level))
    }
}
