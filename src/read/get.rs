//! Point lookups: hash once, ask each source from newest to oldest, stop at the first answer.

use std::sync::Arc;

use smallvec::SmallVec;

use super::View;
use crate::entry::Seq;
use crate::error::Result;
use crate::filter::frozen::{Cpu, Fingerprint, with_cpu_features};
use crate::memtable::Memtable;
use crate::slice::Slice;
use crate::sstable::{Hint, Probe, Sought, Table, Version, Wanted};

/// The newest write to a key that a reader sees.
pub enum Lookup {
    /// A value or a delete, perhaps expired.
    Version(Version),
    RangeDeleted(Seq),
    Absent,
}

impl Lookup {
    /// What one source says, given its version of the key and its range delete over the key.
    #[inline]
    fn of(version: Option<Version>, range_deleted_at: Option<Seq>) -> Self {
        match (version, range_deleted_at) {
            (Some(version), None) => Self::Version(version),
            (Some(version), Some(seq)) if version.stamp.seq >= seq => Self::Version(version),
            (_, Some(seq)) => Self::RangeDeleted(seq),
            (None, None) => Self::Absent,
        }
    }

    #[inline(always)]
    pub fn in_memtable(memtable: &Memtable, sought: &Sought) -> Self {
        let Sought { key, fingerprint, at, wanted } = *sought;
        let entry = memtable.get(key, fingerprint).and_then(|newest| newest.visible_at(at));
        let version = entry.map(|entry| Version {
            stamp: entry.stamp(),
            value: if wanted == Wanted::Value {
                entry.value().into_slice()
            } else {
                Slice::default()
            },
        });
        Self::of(version, memtable.range_deleted_at(key, at))
    }

    #[inline]
    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }

    /// When the key was last written.
    pub fn seq(&self) -> Seq {
        match self {
            Self::Version(version) => version.stamp.seq,
            Self::RangeDeleted(seq) => *seq,
            Self::Absent => Seq::ZERO,
        }
    }
}

/// What a table's filter was worth to a lookup.
#[derive(Clone, Copy)]
pub enum FilterAnswer {
    Rejected,
    FalsePositive,
    Found,
}

/// One source that a lookup asks.
pub enum Step<'a> {
    Memtable,
    Table(&'a Table, FilterAnswer),
}

/// Watches a lookup go from source to source.
pub trait Observer {
    fn asked(&mut self, step: Step, answer: &Lookup);
}

/// The tables that a lookup will ask, whose filters have been requested.
pub struct Approach<'v> {
    tables: &'v [Arc<Table>],
    hints: SmallVec<[Hint<'v>; 16]>,
}

impl Approach<'_> {
    /// Requests the block that the lookup will probably end at. Its filters should be cached by now.
    pub fn prefetch_row(&self, fingerprint: Fingerprint) {
        let mut hinted = self.tables.iter().zip(&self.hints);
        with_cpu_features(
            #[inline(always)]
            |cpu| {
                while let Some((table, &hint)) = hinted.next()
                    && !table.prefetch_row(cpu, hint, fingerprint)
                {}
            },
        );
    }
}

impl View {
    /// Requests the memory that a lookup starts with, in every source at once.
    #[inline(always)]
    pub fn approach(&self, key: &[u8], fingerprint: Fingerprint) -> Approach<'_> {
        self.memtables.iter().for_each(|memtable| memtable.prefetch(fingerprint));
        let (tables, mut hints) = (self.version.tables_over(key), SmallVec::new());
        for table in tables {
            hints.push(table.prefetch(key, fingerprint));
        }
        Approach { tables, hints }
    }

    pub fn lookup(&self, sought: &Sought, observer: &mut impl Observer) -> Result<Lookup> {
        let approach = self.approach(sought.key, sought.fingerprint);
        with_cpu_features(
            #[inline(always)]
            |cpu| self.lookup_with(cpu, &approach, sought, observer),
        )
    }

    /// As [`Self::lookup`], for a caller that is itself compiled for the processor.
    #[inline(always)]
    pub fn lookup_with(
        &self,
        cpu: Cpu,
        approach: &Approach,
        sought: &Sought,
        observer: &mut impl Observer,
    ) -> Result<Lookup> {
        for memtable in &self.memtables {
            let answer = Lookup::in_memtable(memtable, sought);
            observer.asked(Step::Memtable, &answer);
            if !answer.is_absent() {
                return Ok(answer);
            }
        }
        for (table, &hint) in approach.tables.iter().zip(&approach.hints) {
            let (filter_answer, version) = match table.probe(cpu, hint, sought)? {
                Probe::Rejected => (FilterAnswer::Rejected, None),
                Probe::FalsePositive => (FilterAnswer::FalsePositive, None),
                Probe::Found(version) => (FilterAnswer::Found, version),
            };
            // Range deletes are not in the filter, so a rejection does not rule them out.
            let range_delete = table.range_delete(sought.key, sought.at)?;
            let answer = Lookup::of(version, range_delete.map(|delete| delete.seq));
            observer.asked(Step::Table(table, filter_answer), &answer);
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
    #[inline]
    fn asked(&mut self, step: Step, _: &Lookup) {
        match step {
            Step::Memtable => {}
            Step::Table(_, FilterAnswer::Rejected) => self.rejected += 1,
            Step::Table(_, FilterAnswer::FalsePositive) => self.false_positives += 1,
            Step::Table(_, FilterAnswer::Found) => self.found += 1,
        }
    }
}
