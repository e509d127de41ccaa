//! Which sources a scan within one prefix needs. Their filters are asked as a get asks them, with
//! the cache misses overlapped, before any cursor is made.

use std::sync::Arc;

use smallvec::SmallVec;

use super::get::note_probes;
use super::{KeyspaceState, ProbeCounts, Reader, Source, View};
use crate::cache::Caching;
use crate::entry::{Direction, KeyRange, KeyspaceId, Prefix, Seq};
use crate::filter::frozen::{Fingerprint, with_cpu_features};
use crate::memtable::{MemCursor, Memtable};
use crate::sstable::{PrefixHint, PrefixProbe, Prober, RunCursor, SoughtPrefix, Table};

/// A source that may have keys of the prefix, or range deletes that hide some.
#[derive(Clone, Copy)]
struct Pick {
    /// Among the view's memtables, and then the tables over the range.
    place: u32,
    probe: PrefixProbe,
}

/// It holds for one range in one view, up to the sequence number at which it was drawn up.
pub struct Shortlist {
    prefix_len: usize,
    /// Newest first.
    picks: SmallVec<Pick, 4>,
}

impl Shortlist {
    /// `None` if the filters cannot answer for `range`. It must lie within one prefix, and no table
    /// may begin or end in it, which leaves out only a few prefixes for each table.
    #[inline]
    pub fn draw_up(
        reader: &Reader,
        view: &View,
        keyspace: &KeyspaceState,
        range: &KeyRange,
        at: Seq,
    ) -> Option<Self> {
        let rule = keyspace.prefix?;
        let bytes = rule.throughout(range)?;
        let sought = SoughtPrefix { rule, bytes, fingerprint: reader.hasher().fingerprint(bytes) };
        view.memtables.iter().for_each(|memtable| memtable.prefetch_prefix(sought.fingerprint));
        let tables = view.version.tables_throughout(range)?;
        let mut hints = SmallVec::<PrefixHint, 16>::new();
        for table in tables {
            hints.push(table.prefetch_prefix(&sought));
        }
        note_probes(tables);

        let mut list = Self { prefix_len: bytes.len(), picks: SmallVec::new() };
        let mut prefixes = PrefixHasher::new(reader);
        for (place, memtable) in view.memtables.iter().enumerate() {
            let may_hold = memtable.may_hold_prefix(sought.fingerprint, at, |key| prefixes.of(key));
            let probe = if may_hold { PrefixProbe::Unsure } else { PrefixProbe::Rejected };
            list.consider(place, probe, memtable.has_range_deletes());
        }
        // A deleted keyspace's rule is forgotten, so the memtables may not have marked its prefixes.
        keyspace.check_exists().ok()?;
        let mut counts = ProbeCounts::default();
        with_cpu_features(
            #[inline(always)]
            |cpu| {
                let mut prober = Prober::new(cpu);
                for (place, (table, &hint)) in tables.iter().zip(&hints).enumerate() {
                    let probe = table.probe_prefix(&mut prober, hint, &sought);
                    counts.rejected += u64::from(probe == PrefixProbe::Rejected);
                    let has_range_deletes = table.summary().range_deletes > 0;
                    list.consider(view.memtables.len() + place, probe, has_range_deletes);
                }
            },
        );
        for &Pick { place, probe } in &list.picks {
            if let Some(place) = (place as usize).checked_sub(view.memtables.len()) {
                tables[place].prefetch_first_row(hints[place], probe);
            }
        }
        counts.found = tables.len() as u64 - counts.rejected;
        reader.count_prefix_probes(counts);
        // Range deletes with no key beneath them hide nothing.
        while list.picks.last().is_some_and(|pick| pick.probe == PrefixProbe::Rejected) {
            list.picks.pop();
        }
        Some(list)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.picks.len()
    }

    /// Whether the view has no row in the range.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.picks.is_empty()
    }

    /// As [`View::sources`], without those that are of no use.
    #[inline]
    pub fn sources<'a>(
        &self,
        view: &'a View,
        range: &'a KeyRange,
        direction: Direction,
        at: Seq,
    ) -> impl Iterator<Item = Source<'a>> {
        let (tables, prefix) =
            (view.version.tables_over(&range.start), &range.start[..self.prefix_len]);
        self.picks.iter().map(move |&Pick { place, probe }| {
            match (place as usize).checked_sub(view.memtables.len()) {
                None => {
                    Source::Memory(MemCursor::new(&view.memtables[place as usize], direction, at))
                }
                Some(place) => {
                    let table: &[Arc<Table>] = &tables[place..=place];
                    let cursor = RunCursor::new(table, direction, Caching::IfRoom);
                    Source::Disk(cursor.within_prefix(prefix, probe))
                }
            }
        })
    }

    #[inline(always)]
    fn consider(&mut self, place: usize, probe: PrefixProbe, has_range_deletes: bool) {
        if probe != PrefixProbe::Rejected || has_range_deletes {
            self.picks.push(Pick { place: place as u32, probe });
        }
    }
}

impl Reader {
    /// Marks the prefixes of a memtable's new keys, so that the next scan of one need not.
    pub fn mark_prefixes_in(&self, memtable: &Memtable) {
        if self.with_catalog(|catalog| catalog.has_prefixes()) {
            let mut prefixes = PrefixHasher::new(self);
            memtable.mark_prefixes(|key| prefixes.of(key));
        }
    }
}

/// Hashes the prefixes of a memtable's keys, each by the rule that the catalog has for it.
struct PrefixHasher<'a> {
    reader: &'a Reader,
    /// That of the last key, and its rule.
    keyspace: KeyspaceId,
    rule: Option<Prefix>,
}

impl<'a> PrefixHasher<'a> {
    #[inline]
    fn new(reader: &'a Reader) -> Self {
        Self { reader, keyspace: KeyspaceId::CATALOG, rule: None }
    }

    #[inline]
    fn of(&mut self, key: &[u8]) -> Option<Fingerprint> {
        let (keyspace, _) = KeyspaceId::split(key)?;
        if std::mem::replace(&mut self.keyspace, keyspace) != keyspace {
            self.rule = self.reader.with_catalog(|catalog| catalog.prefix_of(keyspace));
        }
        Some(self.reader.hasher().fingerprint(self.rule?.of(key)?))
    }
}
