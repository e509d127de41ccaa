//! Point lookups: hash once, ask each source from newest to oldest, stop at the first answer.

use std::cell::Cell;
use std::sync::Arc;

use super::{AnyEntry, View};
use crate::entry::{Entry, Seq};
use crate::error::Result;
use crate::filter::frozen::{Cpu, Fingerprint, with_cpu_features};
use crate::memtable::Memtable;
use crate::sstable::{Probe, Table};

/// After this many lookups in a row that find nothing, a thread expects the next to miss too. It
/// then leaves the locators alone, which would push the gates out of the cache.
const MISSES_IN_A_STREAK: u8 = 8;

thread_local!(static MISSES_IN_A_ROW: Cell<u8> = const { Cell::new(0) });

/// The newest write to a key that a reader sees.
pub enum Lookup<'a> {
    /// A value or a delete, perhaps expired.
    Version(AnyEntry<'a>),
    RangeDeleted(Seq),
    Absent,
}

impl<'a> Lookup<'a> {
    /// What one source says, given its version of the key and its range delete over the key.
    #[inline(always)]
    fn of(version: Option<AnyEntry<'a>>, range_deleted_at: Option<Seq>) -> Self {
        match (version, range_deleted_at) {
            (Some(entry), None) => Self::Version(entry),
            (Some(entry), Some(seq)) if entry.stamp().seq >= seq => Self::Version(entry),
            (_, Some(seq)) => Self::RangeDeleted(seq),
            (None, None) => Self::Absent,
        }
    }

    #[inline(always)]
    pub fn in_memtable(
        memtable: &'a Memtable,
        key: &[u8],
        fingerprint: Fingerprint,
        at: Seq,
    ) -> Result<Self> {
        let version = match memtable.get(key, fingerprint) {
            Some(newest) => newest.visible_at(at)?.map(AnyEntry::Memory),
            None => None,
        };
        Ok(Self::of(version, memtable.range_deleted_at(key, at)))
    }

    #[inline(always)]
    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }

    /// When the key was last written.
    pub fn seq(&self) -> Seq {
        match self {
            Self::Version(entry) => entry.stamp().seq,
            Self::RangeDeleted(seq) => *seq,
            Self::Absent => Seq::ZERO,
        }
    }
}

/// One source that a lookup asks.
pub enum Step<'s, 'a> {
    Memtable,
    Table(&'a Table, &'s Probe<'a>),
}

/// Watches a lookup go from source to source.
pub trait Observer {
    fn asked<'a>(&mut self, step: Step<'_, 'a>, answer: &Lookup<'a>);
}

impl View {
    /// Requests the memory that a lookup starts with, in every source at once, and returns the
    /// tables to ask.
    #[inline(always)]
    pub fn prefetch_filters(&self, key: &[u8], fingerprint: Fingerprint) -> &[Arc<Table>] {
        self.memtables.iter().for_each(|memtable| memtable.prefetch(fingerprint));
        let tables = self.version.tables_over(key);
        let expects_hit = MISSES_IN_A_ROW.get() < MISSES_IN_A_STREAK;
        tables.iter().for_each(|table| table.prefetch(fingerprint, expects_hit));
        tables
    }

    /// Requests the record that a lookup will probably end at. Its filters should be cached by now.
    pub fn prefetch_record(&self, key: &[u8], fingerprint: Fingerprint) {
        with_cpu_features(
            #[inline(always)]
            |cpu| {
                for table in self.version.tables_over(key) {
                    if table.prefetch_record(cpu, fingerprint) {
                        break;
                    }
                }
            },
        );
    }

    pub fn lookup(
        &self,
        key: &[u8],
        fingerprint: Fingerprint,
        at: Seq,
        observer: &mut impl Observer,
    ) -> Result<Lookup<'_>> {
        with_cpu_features(
            #[inline(always)]
            |cpu| self.lookup_with(cpu, key, fingerprint, at, observer),
        )
    }

    /// As [`Self::lookup`], for a caller that is itself compiled for the processor.
    #[inline(always)]
    pub fn lookup_with(
        &self,
        cpu: Cpu,
        key: &[u8],
        fingerprint: Fingerprint,
        at: Seq,
        observer: &mut impl Observer,
    ) -> Result<Lookup<'_>> {
        let tables = self.prefetch_filters(key, fingerprint);
        for memtable in &self.memtables {
            let answer = Lookup::in_memtable(memtable, key, fingerprint, at)?;
            observer.asked(Step::Memtable, &answer);
            if !answer.is_absent() {
                return Ok(answer);
            }
        }
        for table in tables {
            let probe = table.probe(cpu, key, fingerprint)?;
            let version = match probe {
                Probe::Found(newest) => newest.visible_at(at)?.map(AnyEntry::Disk),
                Probe::Rejected | Probe::FalsePositive => None,
            };
            // Range deletes are not in the filter, so a rejection does not rule them out.
            let answer = Lookup::of(version, table.range_delete(key, at)?.map(|delete| delete.seq));
            observer.asked(Step::Table(table, &probe), &answer);
            if !answer.is_absent() {
                MISSES_IN_A_ROW.set(0);
                return Ok(answer);
            }
        }
        MISSES_IN_A_ROW.set(MISSES_IN_A_ROW.get().saturating_add(1));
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
    fn asked<'a>(&mut self, step: Step<'_, 'a>, _: &Lookup<'a>) {
        match step {
            Step::Memtable => {}
            Step::Table(_, Probe::Rejected) => self.rejected += 1,
            Step::Table(_, Probe::FalsePositive) => self.false_positives += 1,
            Step::Table(_, Probe::Found(_)) => self.found += 1,
        }
    }
}
