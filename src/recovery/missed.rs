//! Finds in tables the commits whose logs came and went before a follower could open them.
//!
//! The newest tables often hold just those writes, one flush or bulk load each. What a merge has
//! mixed with older rows is found by comparing the two states. Either way tables keep no order and no
//! overwritten value, so a part stands for a commit only if it is known to be one.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use crate::cache::Caching;
use crate::commit::{Feeds, Gap};
use crate::entry::{Change, Cursor, Direction, KeyRange, KeyspaceId, Kind, Mark, Merge, Moment};
use crate::entry::{RangeSet, Seq, Timestamp, Write, WriteBatch, key_after};
use crate::error::Result;
use crate::filter::frozen::KeyHasher;
use crate::read::{Scan, Source, View};
use crate::sstable::Table;
use crate::version::{NewFiles, Version};

/// Comparing a row costs about as much as reading this many bytes.
const ROW_BYTES: usize = 32;
/// However small memtables are, this much may be read.
const MIN_ALLOWANCE_BYTES: usize = 1 << 20;

/// What some writes in a row did.
pub struct Part {
    /// The last of them.
    last: Seq,
    effect: Effect,
}

enum Effect {
    Load(NewFiles),
    /// The net changes of this many writes.
    Net {
        batch: Box<WriteBatch>,
        writes: u64,
    },
}

impl Part {
    fn removes_range(&self) -> bool {
        let Effect::Net { batch, .. } = &self.effect else { return false };
        let mut writes = batch.writes_from(Mark::default());
        writes.any(|(write, _)| matches!(write.change, Change::RemoveUpTo { .. }))
    }

    pub fn report_to(&self, feeds: &Feeds) {
        match &self.effect {
            Effect::Load(files) => feeds.record_load(files, self.last),
            Effect::Net { batch, writes } => {
                let gap = (!is_exact(batch, *writes)).then_some(Gap::Summarized);
                feeds.record_recovered(batch, self.last, gap);
            }
        }
    }
}

/// Whether `batch` tells all that a feed would have told of `writes` writes: they made keyspaces, of
/// which nothing is told, and at most one other change.
fn is_exact(batch: &WriteBatch, writes: u64) -> bool {
    let (mut made, mut deleted, mut changed) = (0, 0, 0);
    for (Write { key, change }, _) in batch.writes_from(Mark::default()) {
        match (KeyspaceId::CATALOG.holds(key), change) {
            (true, Change::Set { kind: Kind::Delete, .. }) => deleted += 1,
            (true, _) => made += 1,
            (false, _) => changed += 1,
        }
    }
    // A deletion takes two writes, and any rows that went with it are not told.
    writes == made + changed && changed <= 1 && deleted == 0 || writes == made + 2 && deleted == 1
}

pub struct Missed<'a> {
    /// The tables that the follower had, and those that it has now.
    pub old_version: &'a Version,
    pub version: &'a Version,
    pub hasher: KeyHasher,
    pub now: Timestamp,
    /// The most that one gap may take to read.
    pub most_bytes: usize,
}

impl Missed<'_> {
    /// The files of the bulk load numbered `seq`, unless some may be gone.
    pub fn whole_load(&self, seq: Seq) -> Option<NewFiles> {
        let tables = self.version.tables().filter(|table| table.loaded_at() == Some(seq));
        let first_id = tables.clone().map(|table| table.id()).min()?;
        let known = HashSet::<_>::from_iter(self.old_version.tables().map(|table| table.id()));
        // A load is written before it has a number, and its merges inherit that zero.
        let is_its_merge = |table: &Arc<Table>| {
            let has_loaded_rows = table.summary().oldest_write == Seq::ZERO;
            let is_later = table.id() > first_id && !known.contains(&table.id());
            has_loaded_rows && is_later && table.loaded_at().is_none()
        };
        // A merge with its removes may also have left nothing.
        let left = self.version.tables().filter(|table| table.loaded_at() != Some(seq));
        let left = RangeSet::from_iter(left.map(|table| table.summary().range.clone()));
        let has_vanished = |table: &Arc<Table>| !left.overlaps(&table.summary().range);
        // The tables that a later range delete covers are dropped unread.
        let may_cover =
            |table: &Arc<Table>| table.summary().range_deletes > 0 && first_write(table) > seq;
        let may_lack_some = self.version.tables().any(|it| is_its_merge(it) || may_cover(it))
            || self.old_version.tables().any(has_vanished);
        let blobs = self.version.blobs().files().clone();
        (!may_lack_some).then(|| NewFiles { tables: tables.cloned().collect(), blobs })
    }

    /// What the writes after `after`, up to and including `through`, did, oldest first. `before` is
    /// the state at `after`, if that is at hand. `None` if it would take too much to find out.
    pub fn recover(
        &self,
        before: Option<&View>,
        after: Seq,
        mut through: Seq,
    ) -> Result<Option<Vec<Part>>> {
        let mut by_first_write = BTreeMap::<Seq, Vec<Arc<Table>>>::new();
        for table in self.version.tables().filter(|table| first_write(table) > after) {
            by_first_write.entry(first_write(table)).or_default().push(table.clone());
        }
        let mut left = Allowance(self.most_bytes.max(MIN_ALLOWANCE_BYTES));
        let mut parts = Vec::new();
        while let Some((first, tables)) = by_first_write.pop_last().filter(|it| it.0 <= through) {
            let writes = through.0 - first.0 + 1;
            let effect = match tables[0].loaded_at() {
                Some(_) => self.whole_load(first).filter(|_| writes == 1).map(Effect::Load),
                None if self.has_each_write(&tables, writes) => self
                    .rows_of(tables, &mut left)?
                    .map(|batch| Effect::Net { batch: batch.into(), writes }),
                None => None,
            };
            let Some(effect) = effect else { break };
            parts.push(Part { last: through, effect });
            through = Seq(first.0 - 1);
        }
        if through > after {
            let Some(before) = before else { return Ok(None) };
            // The tables under a range delete may be gone, and with them the states before it.
            if let Some(newest) = parts.iter().position(Part::removes_range) {
                through = parts[newest].last;
                parts.truncate(newest);
            }
            let older = self.version.tables().filter(|table| first_write(table) <= through);
            let then = self.view_of(older.cloned().collect());
            let Some(batch) = self.difference(before, &then, &mut left)? else { return Ok(None) };
            let writes = through.0 - after.0;
            parts.push(Part { last: through, effect: Effect::Net { batch: batch.into(), writes } });
        }
        parts.reverse();
        Ok(Some(parts))
    }

    /// Whether `tables` have an entry for each of the `writes` that they may hold, so that no other
    /// table has any. Range deletes are cut into pieces by one another, and when they leave level 0.
    fn has_each_write(&self, tables: &[Arc<Table>], writes: u64) -> bool {
        let keys: u64 = tables.iter().map(|table| u64::from(table.summary().keys)).sum();
        let ranges: u64 = tables.iter().map(|table| table.summary().range_deletes).sum();
        let mut level_0 = self.version.levels().iter().take(1).flatten();
        keys + ranges == writes
            && (ranges == 0 || writes == 1 && level_0.any(|table| table.id() == tables[0].id()))
    }

    /// `tables` are oldest first.
    fn view_of(&self, tables: Vec<Arc<Table>>) -> View {
        let version = Version::new(vec![tables]).with_blobs(self.version.blobs().files().iter());
        View::new(Vec::new(), Arc::new(version))
    }

    /// The writes in `tables`, which have each key once.
    fn rows_of(&self, tables: Vec<Arc<Table>>, left: &mut Allowance) -> Result<Option<WriteBatch>> {
        let mut batch = WriteBatch::new(self.hasher);
        for table in &tables {
            let mut deletes = table.range_deletes()?.iter().flat_map(|layer| layer.deletes());
            deletes.try_for_each(|delete| batch.remove_range(&delete.range))?;
        }
        let (view, all) = (self.view_of(tables), KeyRange::everything());
        let sources = view.sources(&all, Direction::Forward, Seq::LATEST, Caching::Never);
        let mut merge = Merge::new(sources.collect(), Direction::Forward);
        merge.seek(&all.start)?;
        while merge.key().is_some() {
            if !left.spend(push_row(&mut batch, &view, merge.current())?) {
                return Ok(None);
            }
            while merge.advance()? {}
        }
        Ok(Some(batch))
    }

    /// The writes that turn `old` into `new`, in key order.
    fn difference(
        &self,
        old: &View,
        new: &View,
        left: &mut Allowance,
    ) -> Result<Option<WriteBatch>> {
        let (mut batch, moment) =
            (WriteBatch::new(self.hasher), Moment { seq: Seq::LATEST, now: self.now });
        for range in ranges_that_may_differ(old, new).ranges() {
            let [mut olds, mut news] =
                [old, new].map(|view| Scan::new(view, None, range, moment, Direction::Forward));
            for scan in [&mut olds, &mut news] {
                scan.rewind().and_then(|()| scan.advance())?;
            }
            loop {
                let keys = [&olds, &news].map(|scan| scan.row().and_then(Cursor::key));
                let Some(key) = keys.into_iter().flatten().min() else { break };
                let [was, is] =
                    [&olds, &news].map(|it| it.row().filter(|it| it.key() == Some(key)));
                let mut size_bytes = key.len();
                if let Some(was) = was {
                    size_bytes += was.value()?.len();
                }
                if !was.zip(is).map_or(Ok(false), |(was, is)| is_same((old, was), (new, is)))? {
                    if is.map_or(Ok(true), |is| replaces_keyspace(was, is))? {
                        let change = Change::Set { kind: Kind::Delete, value: &[] };
                        batch.push(Write { key, change })?;
                    }
                    size_bytes += is.map_or(Ok(0), |is| push_row(&mut batch, new, is))?;
                }
                if !left.spend(size_bytes) {
                    return Ok(None);
                }
                let moves = [was.is_some(), is.is_some()];
                for (scan, _) in [&mut olds, &mut news].into_iter().zip(moves).filter(|it| it.1) {
                    scan.advance()?;
                }
            }
        }
        Ok(Some(batch))
    }
}

/// The bytes that may still be read.
struct Allowance(usize);

impl Allowance {
    /// Says whether there was enough for a row of this size.
    fn spend(&mut self, size_bytes: usize) -> bool {
        self.0 = self.0.saturating_sub(size_bytes + ROW_BYTES);
        self.0 > 0
    }
}

/// No write in the table is older.
fn first_write(table: &Table) -> Seq {
    table.loaded_at().unwrap_or(table.summary().oldest_write)
}

/// Adds the version that `row` stands on, with its value inline, and returns its size.
fn push_row(batch: &mut WriteBatch, view: &View, row: &Source) -> Result<usize> {
    let (key, kind) = (row.key().unwrap_or_default(), row.stamp().kind);
    let value = (kind != Kind::Delete).then(|| view.value_of(row)).transpose()?;
    let (kind, value) = value.as_deref().map_or((kind, &[][..]), |value| (kind.as_value(), value));
    batch.push(Write { key, change: Change::Set { kind, value } })?;
    Ok(key.len() + value.len())
}

/// A large value is read only if its reference has changed, as it does when the value is moved.
fn is_same((old, was): (&View, &Source), (new, is): (&View, &Source)) -> Result<bool> {
    let (old_kind, new_kind) = (was.stamp().kind, is.stamp().kind);
    Ok(old_kind.expires_at() == new_kind.expires_at()
        && (old_kind == new_kind && *was.value()? == *is.value()?
            || *old.value_of(was)? == *new.value_of(is)?))
}

/// Whether these are rows of the catalog, and the name has gone to a new keyspace.
fn replaces_keyspace(was: Option<&Source>, is: &Source) -> Result<bool> {
    let is_name = |key: &[u8]| KeyspaceId::CATALOG.holds(key) && str::from_utf8(key).is_ok();
    let Some(was) = was.filter(|row| row.key().is_some_and(is_name)) else { return Ok(false) };
    let id = |row: &Source| row.value().map(|value| KeyspaceId::split(&value).map(|(id, _)| id));
    Ok(id(was)? != id(is)?)
}

/// Everywhere else, the two views have the same tables and `old` has no key in a memtable.
fn ranges_that_may_differ(old: &View, new: &View) -> RangeSet {
    let ids = |view: &View| HashSet::<_>::from_iter(view.version.tables().map(|table| table.id()));
    let shared = &ids(old) & &ids(new);
    let tables = old.version.tables().chain(new.version.tables());
    let tables = tables.filter(|table| !shared.contains(&table.id()));
    let unflushed = old.memtables.iter().filter_map(|memtable| {
        let keys = || memtable.writes_after(Seq::ZERO).map(|entry| entry.key());
        Some(KeyRange { start: keys().min()?.into(), end: key_after(keys().max()?) })
    });
    tables.map(|table| table.summary().range.clone()).chain(unflushed).collect()
}
