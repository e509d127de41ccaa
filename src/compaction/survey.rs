//! Estimates how much of the tables is dead, and where.
//!
//! Counting deletes would miss overwrites, and could not tell a delete of a large value from one
//! of a small value. So the survey samples bytes from the tables, and asks of each the question
//! that a full compaction would ask: does this survive?

use std::sync::Arc;

use super::survive::Survival;
use crate::entry::{Direction, Entry, KeyRange, Merge, RangeSet, Seq};
use crate::error::Result;
use crate::read::{AnyEntry, Horizon, View};
use crate::sstable::{Table, TableEntry};

/// Enough for a standard error of about 2% of the tables' size.
const MAX_SAMPLES: u64 = 512;
const MIN_BYTES_PER_SAMPLE: u64 = 512;
/// A range is this many neighbouring samples wide.
const SAMPLES_PER_RANGE: usize = 8;
/// A range with less dead than this is not worth rewriting.
const WORTHWHILE_SHARE: f64 = 0.07;

#[derive(Default)]
pub struct Survey {
    /// Of all table bytes.
    pub dead_share: f64,
    pub dead_bytes: u64,
    /// Where nearly all of it is.
    pub ranges: RangeSet,
}

struct Sample<'a> {
    key: &'a [u8],
    dead_share: f64,
}

/// Surveys the view's tables. Its memtables count, up to `at`, for what they make dead.
pub fn survey(view: &View, at: Seq, horizon: &Horizon) -> Result<Survey> {
    let tables = view.version.tables();
    let has_one_source =
        view.version.runs().len() <= 1 && view.memtables.iter().all(|memtable| memtable.is_empty());
    let now = horizon.first_reader_of(Seq::LATEST).now;
    if has_one_source && !tables.clone().any(|table| table.summary().may_hold_dead_versions(now)) {
        return Ok(Survey::default());
    }
    let total_bytes: u64 = tables.clone().map(|table| table.size_bytes()).sum();
    let records = sample_records(tables, total_bytes)?;
    if records.is_empty() {
        return Ok(Survey::default());
    }
    let sources = view.sources(&KeyRange::everything(), Direction::Forward, at).collect();
    let mut keys = Merge::new(sources, Direction::Forward);
    let survival = Survival { horizon, beneath: &RangeSet::default() };
    let (mut kept, mut samples) = (Vec::new(), Vec::new());
    for record in records {
        keys.seek(record.key())?;
        survival.next_key(&mut keys, &mut kept)?;
        // An expired row survives only as a delete, but a delete that a snapshot needs stays whole.
        let live = kept.iter().map(|survivor| match survivor.entry {
            AnyEntry::Disk(entry)
                if entry.table().id() == record.table().id()
                    && entry.stamp().is_delete() == survivor.stamp.is_delete() =>
            {
                entry.stored_bytes()
            }
            _ => 0,
        });
        let live_share = live.sum::<usize>() as f64 / stored_bytes(record)? as f64;
        samples.push(Sample { key: record.key(), dead_share: 1.0 - live_share });
    }
    samples.sort_by_key(|sample| sample.key);
    let dead_share = mean_dead_share(&samples);
    Ok(Survey {
        dead_share,
        dead_bytes: (dead_share * total_bytes as f64) as u64,
        ranges: dead_ranges(&samples),
    })
}

/// Picks records in proportion to their size.
fn sample_records<'a>(
    tables: impl Iterator<Item = &'a Arc<Table>>,
    total_bytes: u64,
) -> Result<Vec<TableEntry<'a>>> {
    let stride = (total_bytes / MAX_SAMPLES).max(MIN_BYTES_PER_SAMPLE);
    // Evenly spaced samples could fall in step with a pattern in the keys.
    let jitter =
        |index: u64| (index * index).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(24) % stride;
    let mut positions = (0..).map(|index| index * stride + jitter(index + 1)).peekable();
    let (mut records, mut table_start) = (Vec::new(), 0);
    for table in tables {
        while let Some(position) =
            positions.next_if(|&position| position < table_start + table.size_bytes())
        {
            if table.summary().keys > 0 {
                let share = (position - table_start) as f64 / table.size_bytes() as f64;
                let table_records = table.records()?;
                let offset = (share * table.summary().data_bytes as f64) as u64;
                records.push(table_records.entry(table_records.ordinal_at(offset))?);
            }
        }
        table_start += table.size_bytes();
    }
    Ok(records)
}

fn stored_bytes(newest: TableEntry) -> Result<usize> {
    let (mut version, mut total) = (Some(newest), 0);
    while let Some(entry) = version {
        total += entry.stored_bytes();
        version = entry.older()?;
    }
    Ok(total)
}

fn mean_dead_share(samples: &[Sample]) -> f64 {
    samples.iter().map(|sample| sample.dead_share).sum::<f64>() / samples.len() as f64
}

fn dead_ranges(sorted: &[Sample]) -> RangeSet {
    let everything = KeyRange::everything();
    let groups = sorted.chunks(SAMPLES_PER_RANGE).enumerate();
    let dead_groups = groups.filter(|(_, group)| mean_dead_share(group) > WORTHWHILE_SHARE);
    let range = |(index, group): (usize, &[Sample])| {
        let next = sorted[index * SAMPLES_PER_RANGE..]
            .iter()
            .find(|next| next.key > group[group.len() - 1].key);
        KeyRange {
            start: if index == 0 { everything.start.clone() } else { group[0].key.into() },
            end: next.map_or(everything.end.clone(), |next| next.key.into()),
        }
    };
    dead_groups.map(range).collect()
}
