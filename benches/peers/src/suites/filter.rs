//! What chastka's filters buy and cost.

use std::path::Path;

use anyhow::Result;
use chastka::TableInfo;
use chastka_cli::ycsb::Records;

use super::bench::{Bench, Until};
use super::huge;
use crate::engines::chastka::Chastka;
use crate::inputs::{Absent, Shape};
use crate::rows::{Row, Unit, spoken};
use crate::system;

const HIT: Shape = Shape::STANDARD;
const MISS: Absent = Absent(HIT.keys);
const COUNTED_GETS: u64 = 200_000;
/// Few, so that hardly any page that one hit fetches serves another.
const COLD_HITS: u64 = 2000;
const COLD_MISSES: u64 = 20_000;
/// The gate ends where the footer starts, which is less than this from the end of the file.
const FOOTER_ALLOWANCE_BYTES: u64 = 4096;

pub fn rows(records: u64) -> Vec<Row> {
    let row = |id: &str, count, title: &str| {
        Row::new(id, format!("{} records: {title}", spoken(count)), Unit::Number)
    };
    let facts = [
        ("saved-hit", "table reads saved a hit"),
        ("saved-miss", "table reads saved a miss"),
        ("false-positives", "tables read in vain per 1,000 misses"),
        ("gate", "gate, bits a key"),
        ("locators", "locators, bits a key"),
        ("merge-share", "filter merge, % of compaction time"),
        ("runs", "sorted runs"),
        ("tables", "tables"),
        ("rewrites", "bytes written for each byte flushed"),
    ];
    let huge = records * huge::FACTOR;
    let mut rows = Vec::new();
    for (group, count) in [("filter", records), ("huge-filter", huge)] {
        rows.extend(facts.map(|(id, title)| row(&format!("{group}-{id}"), count, title)));
    }
    rows.extend([
        row("huge-reads-index-hit", huge, "disk reads a hit, filters and offsets resident"),
        row("huge-reads-index-miss", huge, "disk reads a miss, filters and offsets resident"),
        row("huge-reads-gates-hit", huge, "disk reads a hit, only gates resident"),
        row("huge-reads-gates-miss", huge, "disk reads a miss, only gates resident"),
    ]);
    rows
}

/// Measures a database just after its load, into the rows whose ids start with `group`.
pub fn measure(bench: &mut Bench<'_>, chastka: &Chastka, group: &str, records: u64) -> Result<()> {
    let loaded = chastka.db.stats();
    bench.gets(chastka, &HIT, records, Until::Count(COUNTED_GETS))?;
    let after_hits = chastka.db.stats().filter;
    bench.gets(chastka, &MISS, records, Until::Count(COUNTED_GETS))?;
    let after_misses = chastka.db.stats().filter;

    let tables = chastka.db.tables()?;
    let sum = |of: fn(&TableInfo) -> u64| tables.iter().map(of).sum::<u64>() as f64;
    let (keys, gets) = (sum(|table| table.keys), COUNTED_GETS as f64);
    let in_vain = after_misses.false_positives - after_hits.false_positives;
    let (flushed, compacted) = (loaded.written.flush_bytes, loaded.written.compaction_bytes);
    let facts = [
        ("saved-hit", (after_hits.rejected - loaded.filter.rejected) as f64 / gets),
        ("saved-miss", (after_misses.rejected - after_hits.rejected) as f64 / gets),
        ("false-positives", 1000.0 * in_vain as f64 / gets),
        ("gate", 8.0 * sum(|table| table.filter.gate_bytes) / keys),
        ("locators", 8.0 * sum(|table| table.filter.locator_bytes) / keys),
        ("merge-share", 100.0 * loaded.filter.merge_time.div_duration_f64(loaded.compaction_time)),
        ("runs", chastka.runs() as f64),
        ("tables", tables.len() as f64),
        ("rewrites", (flushed + compacted) as f64 / flushed as f64),
    ];
    // A small database may have had no flush or compaction to divide by.
    for (id, value) in facts.into_iter().filter(|(_, value)| value.is_finite()) {
        bench.note(&format!("{group}-{id}"), value);
    }
    Ok(())
}

/// Counts the pages that gets fetch when only the end of each table is in memory. A table is laid
/// out as data, offsets and indexes, locators, gate, footer.
pub fn measure_disk_reads(
    bench: &mut Bench<'_>,
    chastka: &Chastka,
    dir: &Path,
    records: u64,
) -> Result<()> {
    // Listing the tables reads their filters, so it must come before they are evicted.
    let tables = chastka.db.tables()?;
    let index_start: fn(&TableInfo) -> u64 = |table| table.data_bytes;
    let gate_start: fn(&TableInfo) -> u64 =
        |table| table.size_bytes.saturating_sub(table.filter.gate_bytes + FOOTER_ALLOWANCE_BYTES);
    for (name, resident_from) in [("index", index_start), ("gates", gate_start)] {
        let cool = || {
            system::evict(dir)?;
            tables.iter().try_for_each(|table| {
                system::cache_tail(&dir.join(&table.file), resident_from(table))
            })
        };
        bench.row(&format!("huge-reads-{name}-hit"), |bench| {
            cool().and_then(|()| pages_a_get(bench, chastka, &HIT, records, COLD_HITS))
        })?;
        bench.row(&format!("huge-reads-{name}-miss"), |bench| {
            cool().and_then(|()| pages_a_get(bench, chastka, &MISS, records, COLD_MISSES))
        })?;
    }
    Ok(())
}

fn pages_a_get(
    bench: &Bench<'_>,
    chastka: &Chastka,
    input: &impl Records,
    records: u64,
    gets: u64,
) -> Result<f64> {
    let before = system::pages_read()?;
    bench.gets(chastka, input, records, Until::Count(gets))?;
    Ok((system::pages_read()? - before) as f64 / gets as f64)
}
