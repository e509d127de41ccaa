//! Point lookups: hash once, ask each source from newest to oldest, stop at the first answer.

use std::sync::Arc;

use smallvec::SmallVec;

use super::View;
use crate::entry::{Seq, Stamp};
use crate::error::Result;
use crate::filter::frozen::{Cpu, Fingerprint, with_cpu_features};
use crate::memtable::Memtable;
use crate::sstable::{Hint, Probe, Prober, Sought, Table, Version, Wanted};

/// The newest write to a key that a reader sees.
#[derive(Clone, Copy)]
pub enum Lookup {
    /// A value or a delete, perhaps expired.
    Version(Stamp),
    RangeDeleted(Seq),
    Absent,
}

impl Lookup {
    /// What one source says, given its version of the key and its range delete over the key.
    #[inline(always)]
    fn of(version: Option<Stamp>, range_deleted_at: Option<Seq>) -> Self {
        match (version, range_deleted_at) {
            (Some(stamp), None) => Self::Version(stamp),
            (Some(stamp), Some(seq)) if stamp.seq >= seq => Self::Version(stamp),
            (_, Some(seq)) => Self::RangeDeleted(seq),
            (None, None) => Self::Absent,
        }
    }

    /// A wanted value is put in `found`.
    #[inline(always)]
    pub fn in_memtable(memtable: &Memtable, sought: &Sought, found: &mut Version) -> Self {
        let Sought { key, fingerprint, at, wanted } = *sought;
        let mut stamp = None;
        if let Some(entry) = memtable.get(key, fingerprint).and_then(|newest| newest.visible_at(at))
        {
            stamp = Some(entry.stamp());
            if wanted != Wanted::Stamp {
                found.value = entry.value().into_slice();
            }
        }
        let has_range_deletes = memtable.has_range_deletes();
        Self::of(stamp, if has_range_deletes { memtable.range_deleted_at(key, at) } else { None })
    }

    #[inline]
    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }

    /// When the key was last written.
    pub fn seq(&self) -> Seq {
        match self {
            Self::Version(stamp) => stamp.seq,
            Self::RangeDeleted(seq) => *seq,
            Self::Absent => Seq::ZERO,
        }
    }
}

/// One source that a lookup asks.
pub enum Step<'a> {
    Memtable,
    Table(&'a Table, Probe),
}

/// Watches a lookup go from source to source.
pub trait Observer {
    fn asked(&mut self, step: Step, answer: &Lookup);
}

/// Has the tables' filters kept in memory, if this thread's reads go to the disk.
#[inline(always)]
pub(super) fn note_probes(tables: &[Arc<Table>]) {
    if tables.first().is_some_and(|table| table.file().is_cold()) {
        tables.iter().for_each(|table| table.note_cold_probe());
    }
}

/// The tables that a lookup will ask, whose filters have been requested.
#[derive(Default)]
pub struct Approach<'v> {
    tables: &'v [Arc<Table>],
    hints: SmallVec<Hint<'v>, 16>,
}

impl Approach<'_> {
    /// As [`note_probes`].
    #[inline(always)]
    pub fn note_probes(&self) {
        note_probes(self.tables);
    }

    /// Asks the disk for what the lookup will read of any filter that is not in memory.
    pub fn fetch_buckets(&self, key: &[u8], fingerprint: Fingerprint) {
        self.note_probes();
        let hinted = self.tables.iter().zip(&self.hints);
        hinted.for_each(|(table, &hint)| table.fetch_bucket(hint, key, fingerprint));
    }

    /// Asks the disk for the block that the lookup will probably end at.
    pub fn fetch_row(&self, key: &[u8], fingerprint: Fingerprint) {
        let mut hinted = self.tables.iter().zip(&self.hints);
        let mut prober = Prober::new(Cpu::PORTABLE);
        while let Some((table, &hint)) = hinted.next()
            && !table.fetch_row(&mut prober, hint, key, fingerprint)
        {}
    }

    /// Requests the block that the lookup will probably end at. Its filters should be cached by now.
    pub fn prefetch_row(&self, fingerprint: Fingerprint) {
        let mut hinted = self.tables.iter().zip(&self.hints);
        with_cpu_features(
            #[inline(always)]
            |cpu| {
                let mut prober = Prober::new(cpu);
                while let Some((table, &hint)) = hinted.next()
                    && !table.prefetch_row(&mut prober, hint, fingerprint)
                {}
            },
        );
    }
}

impl View {
    /// Requests the memory that a lookup starts with, in every source at once.
    #[inline(always)]
    pub fn approach<'v>(&'v self, key: &[u8], fingerprint: Fingerprint, into: &mut Approach<'v>) {
        self.memtables.iter().for_each(|memtable| memtable.prefetch(fingerprint));
        into.tables = self.version.tables_over(key);
        for table in into.tables {
            into.hints.push(table.prefetch(key, fingerprint));
        }
    }

    /// Whether this thread's reads of the tables are likely to wait for the disk.
    pub fn is_cold(&self) -> bool {
        self.version.tables().next().is_some_and(|table| table.file().is_cold())
    }

    /// Whether a lookup will get as far as the tables.
    pub fn reaches_tables(&self, key: &[u8], fingerprint: Fingerprint) -> bool {
        self.memtables.iter().all(|memtable| memtable.get(key, fingerprint).is_none())
    }

    pub fn lookup(&self, sought: &Sought, observer: &mut impl Observer) -> Result<Lookup> {
        let mut approach = Approach::default();
        self.approach(sought.key, sought.fingerprint, &mut approach);
        with_cpu_features(
            #[inline(always)]
            |cpu| self.lookup_with(cpu, &approach, sought, &mut Version::default(), observer),
        )
    }

    /// As [`Self::lookup`], for a caller that is itself compiled for the processor. A wanted value is
    /// put in `found`.
    #[inline(always)]
    pub fn lookup_with(
        &self,
        cpu: Cpu,
        approach: &Approach,
        sought: &Sought,
        found: &mut Version,
        observer: &mut impl Observer,
    ) -> Result<Lookup> {
        for memtable in &self.memtables {
            let answer = Lookup::in_memtable(memtable, sought, found);
            observer.asked(Step::Memtable, &answer);
            if !answer.is_absent() {
                return Ok(answer);
            }
        }
        let mut prober = Prober::new(cpu);
        for (table, &hint) in approach.tables.iter().zip(&approach.hints) {
            let probe = table.probe(&mut prober, hint, sought, found)?;
            let version = (probe == Probe::Found).then_some(found.stamp);
            // Range deletes are not in the filter, so a rejection does not rule them out.
            let range_delete = match table.summary().range_deletes {
                0 => None,
                _ => table.range_delete(sought.key, sought.at)?,
            };
            let answer = Lookup::of(version, range_delete.map(|delete| delete.seq));
            observer.asked(Step::Table(table, probe), &answer);
            if !answer.is_absent() {
                return Ok(answer);
            }
        }
        Ok(Lookup::Absent)
    }
}

/// How filters answered.
#[derive(Clone, Copy, Default)]
pub struct ProbeCounts {
    pub rejected: u64,
    pub false_positives: u64,
    pub found: u64,
}

impl Observer for ProbeCounts {
    #[inline(always)]
    fn asked(&mut self, step: Step, _: &Lookup) {
        match step {
            Step::Memtable => {}
            Step::Table(_, Probe::Rejected) => self.rejected += 1,
            Step::Table(_, Probe::FalsePositive) => self.false_positives += 1,
            Step::Table(_, Probe::Found | Probe::TooNew) => self.found += 1,
        }
    }
}
