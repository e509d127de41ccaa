//! Writes the readable rows of one table anew.

use super::inventory::Remains;
use super::report::Findings;
use super::values::Values;
use crate::blob::BlobFiles;
use crate::compaction::{Outputs, Placement, TableFactory};
use crate::entry::{BlobRef, KeyRange, Layer, RangeDelete, RangeSet, Seq, Stamp, key_after};
use crate::error::{Error, Result};
use crate::filter::frozen::{Fingerprints, KeyHasher};
use crate::progress::Meter;
use crate::slice::Slice;
use crate::sstable::{Salvage, SalvagedRow, TableStore};
use crate::version::NewFiles;

/// Past this many holes in one table, the rest are reported as one.
const MAX_HOLES: usize = 64;

/// The ranges of one table in which rows were lost.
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
    source: &TableStore,
    values: &mut Values,
    remains: &Remains,
    factory: &TableFactory,
    findings: &mut Findings,
    meter: &Meter,
) -> Result<NewFiles> {
    let table = source.open_unlisted(remains.id);
    table.and_then(|table| table.verify()).unwrap_or_else(|error| findings.note(error));
    let salvage = match Salvage::open(source, remains.id, remains.summary.clone()) {
        Ok(salvage) => salvage,
        Err(error @ Error::NewerFormat { .. }) => return Err(error),
        Err(error) => {
            findings.lose(remains.range(), error);
            return Ok(NewFiles::default());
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
        emptied: BlobFiles::default(),
    };
    let mut outputs = Outputs::new(factory, placement, vec![layer], 0);

    let hasher = KeyHasher::new(factory.hash_seed);
    let mut fingerprints = Fingerprints::new(hasher);
    let mut holes = Holes { table: remains.range(), ranges: Vec::new(), is_open: false };
    let mut previous: Option<Slice> = None;
    salvage.for_each(|row| {
        let row = row.and_then(|row| {
            let is_in_order = previous.as_deref() < Some(row.key) && holes.table.contains(row.key);
            if is_in_order { Ok(row) } else { Err(salvage.damage("a key is out of order")) }
        });
        let SalvagedRow { key, stamp, value } = match row {
            Ok(row) => row,
            Err(error) => {
                findings.note(error);
                holes
                    .open(previous.as_deref().map_or_else(|| holes.table.start.clone(), key_after));
                return Ok(());
            }
        };
        previous = Some(key.into());
        holes.close(|| key.into());
        if deletes.covering(key).is_some_and(|delete| delete.seq > stamp.seq) {
            return Ok(());
        }
        if let Some(stored) = value.as_ref().ok().filter(|_| stamp.kind.is_blob()) {
            // One small table may refer to most of the database.
            meter.advance(BlobRef::decode(stored).stored_len.into());
        }
        match value.and_then(|stored| values.read(stamp.kind, stored)) {
            Ok((kind, value)) => {
                fingerprints.push(hasher.fingerprint(key));
                outputs.add_row(key, Stamp { seq: Seq::ZERO, kind }, &value)?;
                outputs.seal_from(&mut fingerprints)
            }
            Err(error) => {
                findings.note(error);
                holes.open(key.into());
                holes.close(|| key_after(key));
                Ok(())
            }
        }
    })?;
    holes.ranges.into_iter().for_each(|range| findings.suspect(range));
    outputs.close_table()?;
    outputs.seal_from(&mut fingerprints)?;
    Ok(outputs.finish()?.keep())
}
