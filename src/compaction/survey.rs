//! Estimates how much of the tables is dead, and where.
//!
//! Counting deletes would miss overwrites, and could not tell a delete of a large value from one
//! of a small value. So the estimate samples bytes from the tables, and asks of each the question
//! that a full compaction would ask: does this survive?
//!
//! A table stands for the large values that it refers to as well. Merging away a dead reference is
//! what shows its value to be dead.

use std::sync::Arc;

use super::survive::Survival;
use crate::cache::Caching;
use crate::entry::{Cursor, Direction, KeyRange, Merge, RangeSet, Seq};
use crate::error::Result;
use crate::read::{Horizon, Source, View, jitter};
use crate::slice::Slice;
use crate::sstable::{self, Table};

const MIN_BYTES_PER_SAMPLE: u64 = 512;
/// A merge does not rewrite the large values that are live, so those weigh this many times less
/// against it than live rows do.
const BLOB_DISCOUNT: u64 = 4;
/// A range is this many neighbouring samples wide.
const SAMPLES_PER_RANGE: usize = 8;

/// How closely to look.
#[derive(Clone, Copy)]
pub struct Sampling {
    /// The most samples to take.
    pub samples: u64,
    /// A range with less dead than this is not worth rewriting.
    pub worthwhile_share: f64,
}

#[derive(Default)]
pub struct Survey {
    /// Of what the tables stand for, with the large values at a discount. At most 1.
    pub dead_share: f64,
    pub dead_bytes: u64,
    /// Where nearly all of it is.
    pub ranges: RangeSet,
}

struct Sample {
    key: Slice,
    is_dead: bool,
}

/// Surveys the view's tables. Its memtables count, up to `at`, for what they make dead.
pub fn survey(view: &View, at: Seq, horizon: &Horizon, sampling: Sampling) -> Result<Survey> {
    let tables = view.version.tables();
    let has_one_source =
        view.version.runs().len() <= 1 && view.memtables.iter().all(|memtable| memtable.is_empty());
    let now = horizon.first_reader_of(Seq::LATEST).now;
    if has_one_source && !tables.clone().any(|table| table.summary().may_hold_dead_versions(now)) {
        return Ok(Survey::default());
    }
    let (table_bytes, blob_bytes) = (view.version.table_bytes(), view.version.blobs().live_bytes());
    let total_bytes = table_bytes + blob_bytes;
    let versions = sample_versions(tables, total_bytes, sampling.samples)?;
    if versions.is_empty() {
        return Ok(Survey::default());
    }
    let everything = KeyRange::everything();
    let sources = view.sources(&everything, Direction::Forward, at, Caching::Never);
    let mut keys = Merge::new(sources.collect(), Direction::Forward);
    let through = view.version.tables().map(|table| table.newest_seq()).fold(at, Seq::max);
    let survival = Survival { horizon, beneath: &RangeSet::default(), through };
    let mut samples = Vec::new();
    // A key with very many versions draws many samples, and is sifted once for them all.
    for of_key in versions.chunk_by(|(a, x), (b, y)| a.id() == b.id() && x.key == y.key) {
        let (table, sstable::Sample { key, .. }) = &of_key[0];
        keys.seek(key)?;
        let is_in_table = |source: &Source| matches!(source, Source::Disk(run) if run.key().is_some() && run.table().id() == table.id());
        let (rank, mut surviving) = (keys.sources().iter().position(is_in_table), Vec::new());
        if keys.key().is_some() {
            // An expired row survives only as a delete, but a delete that a snapshot needs stays whole.
            survival.sift_key(&mut keys, |_, kept| {
                if Some(kept.rank) == rank && kept.stored.kind == kept.written.kind {
                    surviving.push(kept.written.seq);
                }
                Ok(())
            })?;
        }
        samples.extend(of_key.iter().map(|(_, sample)| Sample {
            key: key.clone(),
            is_dead: surviving.binary_search_by(|seq| sample.stamp.seq.cmp(seq)).is_err(),
        }));
    }
    samples.sort_by(|a, b| a.key.cmp(&b.key));
    let dead_bytes = mean_dead_share(&samples) * total_bytes as f64;
    Ok(Survey {
        dead_share: (dead_bytes / (table_bytes + blob_bytes / BLOB_DISCOUNT) as f64).min(1.0),
        dead_bytes: dead_bytes as u64,
        ranges: dead_ranges(&samples, sampling.worthwhile_share),
    })
}

/// Picks versions in proportion to their size.
fn sample_versions<'a>(
    tables: impl Iterator<Item = &'a Arc<Table>>,
    total_bytes: u64,
    most: u64,
) -> Result<Vec<(&'a Table, sstable::Sample)>> {
    let stride = (total_bytes / most).max(MIN_BYTES_PER_SAMPLE);
    let mut positions = (0..).map(|index| index * stride + jitter(index + 1, stride)).peekable();
    let (mut versions, mut table_start) = (Vec::new(), 0);
    for table in tables {
        let table_end = table_start + table.size_bytes();
        let within = std::iter::from_fn(|| positions.next_if(|&position| position < table_end));
        let offsets = Vec::from_iter(within.map(|position| {
            let share = (position - table_start) as f64 / table.size_bytes() as f64;
            (share * table.summary().data_bytes as f64) as u64
        }));
        if table.summary().keys > 0 && !offsets.is_empty() {
            versions.extend(table.samples_at(&offsets)?.into_iter().map(|it| (&**table, it)));
        }
        table_start = table_end.saturating_add(table.summary().blob_bytes()).min(total_bytes);
        let within = std::iter::from_fn(|| positions.next_if(|&position| position < table_start));
        let offsets = Vec::from_iter(within.map(|position| position - table_end));
        if !offsets.is_empty() {
            versions.extend(table.blob_samples_at(&offsets)?.into_iter().map(|it| (&**table, it)));
        }
    }
    Ok(versions)
}

fn mean_dead_share(samples: &[Sample]) -> f64 {
    samples.iter().filter(|sample| sample.is_dead).count() as f64 / samples.len() as f64
}

fn dead_ranges(sorted: &[Sample], worthwhile_share: f64) -> RangeSet {
    let everything = KeyRange::everything();
    let groups = sorted.chunks(SAMPLES_PER_RANGE).enumerate();
    let dead_groups = groups.filter(|(_, group)| mean_dead_share(group) > worthwhile_share);
    let range = |(index, group): (usize, &[Sample])| {
        let next = sorted[index * SAMPLES_PER_RANGE..]
            .iter()
            .find(|next| next.key > group[group.len() - 1].key);
        KeyRange {
            start: if index == 0 { everything.start.clone() } else { group[0].key.clone() },
            end: next.map_or(everything.end.clone(), |next| next.key.clone()),
        }
    };
    dead_groups.map(range).collect()
}
