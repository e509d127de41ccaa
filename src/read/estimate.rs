//! About how many rows and disk bytes a range has, with work that does not grow with the range.
//!
//! Two seeks in a table tell how many of its keys, and how many bytes, lie in the range. Some of
//! those keys may be overwritten, deleted or expired, so a sample of them is looked up.

use std::sync::Arc;

use super::{Lookup, Observer, Reader, Scan, Step, View};
use crate::entry::{Direction, KeyRange, Moment};
use crate::error::Result;
use crate::fs::FileId;
use crate::sstable::{Sought, Span, Table, Wanted};
use crate::version::Run;

/// Sampling stops once the estimate's variance is down to this share of its square. A tenth of the
/// estimate is then over three standard deviations.
const RELATIVE_VARIANCE: f64 = 1.0 / 1024.0;
/// Each round takes four times the samples of the one before. The last is for a range that is nearly all dead.
const FIRST_SAMPLES: u64 = 256;
const MOST_SAMPLES: u64 = 16 << 10;
/// Up to this many rows in memtables, counting them is quicker than finding a sample of them.
const MOST_COUNTED_ROWS: u64 = 16 << 10;

/// What [`Keyspace::estimate`](crate::Keyspace::estimate) says of a range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Estimate {
    /// The rows that a scan would give.
    pub rows: u64,
    /// The range's share of the tables and the blob files, with any dead versions that are still
    /// there. Rows that are only in memtables and logs take none.
    pub disk_bytes: u64,
}

impl Estimate {
    pub(crate) fn of(reader: &Reader, range: &KeyRange) -> Result<Self> {
        let view = reader.view().hold();
        let census = Census { reader, view: &view, range, moment: reader.present() };
        reader.check_open()?;
        if range.is_empty() {
            return Ok(Self::default());
        }
        let tables = view.version.tables_overlapping(range);
        let spans = tables.map(|table| Ok((table, table.span_of(range)?)));
        let spans = spans.collect::<Result<Vec<_>>>()?;
        Ok(Self {
            rows: census.rows_in_memtables()? + census.rows_in_tables(&spans)?,
            disk_bytes: spans.iter().map(|(_, span)| span.disk_bytes).sum(),
        })
    }
}

/// Where among `len` places to take sample number `index`, from 1 on. Evenly spaced samples could
/// fall in step with a pattern in the keys.
pub fn jitter(index: u64, len: u64) -> u64 {
    (index * index).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(24) % len
}

/// The last source that a lookup has asked.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Asked {
    /// Counted from 1, newest first.
    Memtable(usize),
    Table(FileId),
}

impl Observer for Asked {
    fn asked(&mut self, step: Step, _: &Lookup) {
        *self = match (step, *self) {
            (Step::Table(table, _), _) => Self::Table(table.id()),
            (Step::Memtable, Self::Memtable(number)) => Self::Memtable(number + 1),
            (Step::Memtable, table) => table,
        }
    }
}

/// Counts each row in the source that has its newest version.
struct Census<'a> {
    reader: &'a Reader,
    view: &'a View,
    range: &'a KeyRange,
    moment: Moment,
}

impl Census<'_> {
    fn rows_in_memtables(&self) -> Result<u64> {
        let memtables = View::new(self.view.memtables.clone(), Arc::default());
        let mut scan = Scan::new(&memtables, None, self.range, self.moment, Direction::Forward);
        scan.rewind()?;
        for rows in 0..MOST_COUNTED_ROWS {
            if scan.next_row()?.is_none() {
                return Ok(rows);
            }
        }
        let mut rows = 0.0;
        for (number, memtable) in (1..).zip(&self.view.memtables) {
            let mut slots = memtable.keys_by_hash();
            let (all_slots, mut found) = (slots.len(), 0.0);
            while found * RELATIVE_VARIANCE < 1.0
                && let Some(slot) = slots.next()
            {
                if let Some(key) = slot.filter(|key| self.range.contains(key)) {
                    found += f64::from(self.has_row_in(Asked::Memtable(number), key)?);
                }
            }
            rows += found * all_slots as f64 / (all_slots - slots.len()) as f64;
        }
        Ok(rows.round() as u64)
    }

    fn rows_in_tables(&self, spans: &[(&Arc<Table>, Span)]) -> Result<u64> {
        let keys: u64 = spans.iter().map(|(_, span)| span.ordinals.len() as u64).sum();
        if keys == 0 || self.is_all_live(spans) {
            return Ok(keys);
        }
        let mut samples = FIRST_SAMPLES.min(keys);
        loop {
            let live = self.live_among(spans, keys, samples)? as f64;
            let share = live / samples as f64;
            if 1.0 - share <= live * RELATIVE_VARIANCE || samples >= MOST_SAMPLES.min(keys) {
                return Ok((share * keys as f64).round() as u64);
            }
            samples = (4 * samples).min(MOST_SAMPLES).min(keys);
        }
    }

    fn is_all_live(&self, spans: &[(&Arc<Table>, Span)]) -> bool {
        let summaries = || spans.iter().map(|(table, _)| table.summary());
        self.view.memtables.iter().all(|memtable| memtable.is_empty())
            && summaries().all(|table| !table.may_hold_dead_versions(self.moment.now))
            && Run::layer(spans.iter().map(|&(table, _)| table)).len() == 1
    }

    /// Cuts all `keys` of the spans into as many equal parts as `samples`, and looks up one of each.
    fn live_among(&self, spans: &[(&Arc<Table>, Span)], keys: u64, samples: u64) -> Result<u64> {
        let pick = |part: u64| {
            let edge = |part| (u128::from(part) * u128::from(keys) / u128::from(samples)) as u64;
            edge(part) + jitter(part + 1, edge(part + 1) - edge(part))
        };
        let (mut picks, mut passed, mut live) = ((0..samples).map(pick).peekable(), 0, 0);
        for (table, Span { ordinals, .. }) in spans {
            let end = passed + ordinals.len() as u64;
            let own = std::iter::from_fn(|| picks.next_if(|&pick| pick < end));
            table.visit_keys(own.map(|pick| ordinals.start + (pick - passed) as u32), |key| {
                self.has_row_in(Asked::Table(table.id()), key).map(|has| live += u64::from(has))
            })?;
            passed = end;
        }
        Ok(live)
    }

    fn has_row_in(&self, source: Asked, key: &[u8]) -> Result<bool> {
        let (fingerprint, mut last) = (self.reader.hasher().fingerprint(key), Asked::Memtable(0));
        let sought = Sought { key, fingerprint, at: self.moment.seq, wanted: Wanted::Stamp };
        let found = self.view.lookup(&sought, &mut last)?;
        Ok(last == source && matches!(found, Lookup::Version(it) if it.is_live(self.moment.now)))
    }
}
