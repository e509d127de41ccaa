//! Writes the readable records of one table anew.

use std::sync::Arc;

use super::inventory::Remains;
use super::report::Findings;
use crate::compaction::{Outputs, Placement, TableFactory};
use crate::entry::{Entry, KeyRange, Layer, RangeDelete, RangeSet, Seq, Stamp, key_after};
use crate::error::{Error, Result};
use crate::filter::frozen::KeyHasher;
use crate::fs::Directory;
use crate::slice::Slice;
use crate::sstable::{Salvage, Table};

/// Past this many holes in one table, the rest are reported as one.
const MAX_HOLES: usize = 64;

/// The ranges of one table in which records were lost.
struct Holes {
    table: KeyRange,
    ranges: Vec<KeyRange>,
    /// Whether the last range still waits for a key to end at.
    is_open: bool,
}

impl Holes {
    fn open(&mut self, start: Slice) {
        if !self.is_open && self.ranges.len() < MAX_HOLES {
            self.ranges.push(KeyRange { start, end: self.table.end.clone() });
        } else if let Some(last) = self.ranges.last_mut() {
            last.end = self.table.end.clone();
        }
        self.is_open = true;
    }

    fn close(&mut self, end: impl FnOnce() -> Slice) {
        if let Some(last) = self.ranges.last_mut().filter(|_| self.is_open) {
            last.end = end();
        }
        self.is_open = false;
    }
}

/// The new tables keep each key's newest version, deletes included, so they take the old one's place.
pub fn rewrite(
    source: &Directory,
    remains: &Remains,
    factory: &TableFactory,
    findings: &mut Findings,
) -> Result<Vec<Arc<Table>>> {
    let verdict = Table::open_unlisted(source, remains.id).and_then(|t| Arc::new(t).verify());
    verdict.unwrap_or_else(|error| findings.note(error));
    let salvage =
        match Salvage::open(source, remains.id, remains.summary.clone(), factory.hash_seed) {
            Ok(salvage) => salvage,
            Err(error @ Error::NewerFormat { .. }) => return Err(error),
            Err(error) => {
                findings.lose(remains.range(), error);
                return Ok(Vec::new());
            }
        };
    let deletes = salvage.range_deletes().unwrap_or_else(|error| {
        findings.lose(remains.range(), error);
        Layer::default()
    });
    let unnumbered = |delete: &RangeDelete| RangeDelete { seq: Seq::ZERO, ..delete.clone() };
    let layer = Layer::flatten(deletes.deletes().iter().map(unnumbered).collect());
    let placement = Placement {
        stacks: Vec::new(),
        beneath: RangeSet::from_iter([KeyRange::everything()]),
        origin: remains.origin(),
        oldest_write: Seq::ZERO,
    };
    let mut outputs = Outputs::new(factory, placement, vec![layer], 0);

    let (hasher, mut fingerprints) = (KeyHasher::new(factory.hash_seed), Vec::new());
    let mut holes = Holes { table: remains.range(), ranges: Vec::new(), is_open: false };
    let mut previous = None;
    for record in salvage.records() {
        let record = record.and_then(|entry| {
            let is_in_order = previous < Some(entry.key()) && holes.table.contains(entry.key());
            if is_in_order { Ok(entry) } else { Err(entry.damage("a key is out of order")) }
        });
        let entry = match record {
            Ok(entry) => entry,
            Err(error) => {
                findings.note(error);
                holes.open(previous.map_or_else(|| holes.table.start.clone(), key_after));
                continue;
            }
        };
        let (key, stamp) = (entry.key(), entry.stamp());
        previous = Some(key);
        holes.close(|| key.into());
        if deletes.covering(key).is_some_and(|delete| delete.seq > stamp.seq) {
            continue;
        }
        match entry.value() {
            Ok(value) => {
                fingerprints.push(hasher.fingerprint(key));
                outputs.add_row(key, Stamp { seq: Seq::ZERO, ..stamp }, &value)?;
                outputs.seal_from(&mut fingerprints)?;
            }
            Err(error) => {
                findings.note(error);
                holes.open(key.into());
                holes.close(|| key_after(key));
            }
        }
    }
    holes.ranges.into_iter().for_each(|range| findings.suspect(range));
    outputs.close_table()?;
    outputs.seal_from(&mut fingerprints)?;
    Ok(outputs.finish().keep())
}
