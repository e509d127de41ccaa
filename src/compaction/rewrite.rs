//! Finds the tables that an idle database should rewrite although little in them is dead.

use super::limits::Limits;
use crate::codec::Format;
use crate::entry::RangeSet;
use crate::sstable::Summary;
use crate::version::Version;

/// Rows compress if they are stored in less than this share of their size.
const COMPRESSIBLE_SHARE: f64 = 0.8;
/// Loosely packed tables are merged down when they are this share of all. The last level then grows
/// by a constant factor between two such merges, so a row is rewritten only a few times.
const LOOSE_SHARE: f64 = 1.0 / 3.0;
/// Less than this, or than a sixteenth of a table, is not worth a job.
const MIN_LOOSE_BYTES: u64 = 4 << 20;

/// The key ranges of the tables in an older format, or else of those that would pack much better.
pub fn worth_rewriting(version: &Version, limits: Limits) -> Option<RangeSet> {
    let summaries = version.tables().map(|table| table.summary());
    let outdated = summaries.filter(|summary| summary.format != Format::CURRENT);
    let ranges: RangeSet = outdated.map(|summary| summary.range.clone()).collect();
    if ranges.ranges().is_empty() { loosely_packed(version, limits) } else { Some(ranges) }
}

/// Upper levels compress quickly and not well, and rows share more with their neighbours once all
/// runs are merged.
fn loosely_packed(version: &Version, limits: Limits) -> Option<RangeSet> {
    let (bottom, upper) = version.runs().split_last()?;
    let unfinished = bottom.tables.iter().filter(|table| !table.summary().is_final);
    let loose = upper.iter().flat_map(|run| &run.tables).chain(unfinished);
    let loose = loose.filter(|table| is_compressible(table.summary()));
    let loose_bytes: u64 = loose.clone().map(|table| table.size_bytes()).sum();
    let total_bytes: u64 = version.tables().map(|table| table.size_bytes()).sum();
    let pays = loose_bytes >= MIN_LOOSE_BYTES.min(limits.table.size_bytes / 16)
        && loose_bytes as f64 >= LOOSE_SHARE * total_bytes as f64;
    pays.then(|| loose.map(|table| table.summary().range.clone()).collect())
}

fn is_compressible(summary: &Summary) -> bool {
    let raw_bytes = summary.key_bytes + summary.value_bytes;
    (summary.data_bytes as f64) < COMPRESSIBLE_SHARE * raw_bytes as f64
}
