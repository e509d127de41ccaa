//! Cuts a job's sorted output into tables, and removes them again if the job fails.

use std::sync::Arc;

use super::blob_outputs::BlobOutputs;
use super::factory::TableFactory;
use super::new_tables::NewTables;
use super::survive::Survivor;
use crate::blob::BlobFiles;
use crate::cache::Reservation;
use crate::entry::{Cursor, KeyRange, KeyspaceId, Layer, RangeSet, Seq, Stamp, is_below};
use crate::error::Result;
use crate::filter::frozen::{Destination, Filter, FilterMerge, Fingerprints};
use crate::fs::FileName;
use crate::slice::Slice;
use crate::sstable::{Form, Origin, Table, TableWriter, UnsealedTable, WantedPrefixes};

/// Where a job's outputs will stand in the tree.
#[derive(Clone, Debug)]
pub struct Placement {
    /// The stacks that the outputs will join, sorted. No output spans two.
    pub stacks: Vec<KeyRange>,
    /// Where older tables outside the job may hold keys.
    pub beneath: RangeSet,
    pub origin: Origin,
    pub oldest_write: Seq,
    /// The blob files whose values move to new ones.
    pub emptied: BlobFiles,
}

impl Placement {
    /// At the top of the tree, above `tables`.
    pub fn above<'a>(tables: impl Iterator<Item = &'a Arc<Table>>, oldest_write: Seq) -> Self {
        let beneath = tables.map(|table| table.summary().range.clone()).collect();
        Self {
            stacks: Vec::new(),
            beneath,
            origin: Origin::TOP,
            oldest_write,
            emptied: BlobFiles::default(),
        }
    }
}

pub struct Outputs {
    factory: TableFactory,
    placement: Placement,
    /// The first of the placement's stacks that starts above the keys so far.
    next_stack: usize,
    range_deletes: Vec<Layer>,
    /// The open table takes the keys and range deletes from here on.
    cut_at: Slice,
    writer: Option<TableWriter>,
    /// That of the open table's last key.
    keyspace: Option<KeyspaceId>,
    /// Keeps the catalog out of a large table, which every open would otherwise have to index.
    isolate_catalog: bool,
    unsealed: Vec<UnsealedTable>,
    unsealed_partitions: usize,
    unsealed_prefix_filters: usize,
    blobs: BlobOutputs,
    sealed: NewTables,
    _buffers: Reservation,
}

impl Outputs {
    pub fn new(
        factory: &TableFactory,
        placement: Placement,
        range_deletes: Vec<Layer>,
        expected_bytes: u64,
    ) -> Self {
        let buffers = factory.limits.buffers;
        Self {
            factory: factory.clone(),
            blobs: BlobOutputs::new(factory, placement.emptied.clone()),
            placement,
            next_stack: 1,
            range_deletes,
            cut_at: KeyRange::everything().start,
            writer: None,
            keyspace: None,
            isolate_catalog: expected_bytes >= 4 << 20,
            unsealed: Vec::new(),
            unsealed_partitions: 0,
            unsealed_prefix_filters: 0,
            _buffers: factory.cache.reserve(buffers.write_bytes + 2 * buffers.sample_bytes),
            sealed: NewTables::new(factory.directory.clone()),
        }
    }

    /// Adds a version of the key that `source` stands on.
    #[inline(always)]
    pub fn add_survivor(&mut self, source: &impl Cursor, survivor: Survivor) -> Result<()> {
        let value = if survivor.stored.is_delete() { None } else { Some(source.value()?) };
        let value = value.as_deref().unwrap_or_default();
        self.add(source.key().unwrap_or_default(), survivor.stored, value, survivor.is_newest)
    }

    /// Adds a key with its newest version.
    #[inline]
    pub fn add_row(&mut self, key: &[u8], stamp: Stamp, value: &[u8]) -> Result<()> {
        self.add(key, stamp, value, true)
    }

    #[inline(always)]
    fn add(&mut self, key: &[u8], stamp: Stamp, value: &[u8], is_newest: bool) -> Result<()> {
        if self.blobs.takes(stamp.kind, value) {
            return self.add_large(key, stamp, value, is_newest);
        }
        self.add_as_stored(key, stamp, value, is_newest)
    }

    #[inline(always)]
    fn add_as_stored(
        &mut self,
        key: &[u8],
        stamp: Stamp,
        value: &[u8],
        is_newest: bool,
    ) -> Result<()> {
        match &mut self.writer {
            Some(writer) if !is_newest => writer.add_older(stamp, value),
            _ => self.writer_for(key)?.add(key, stamp, value),
        }
    }

    #[inline(never)]
    fn add_large(&mut self, key: &[u8], stamp: Stamp, value: &[u8], is_newest: bool) -> Result<()> {
        let blob = self.blobs.place(key, stamp.kind, value, &mut self.sealed)?;
        self.add_as_stored(
            key,
            Stamp { kind: stamp.kind.as_blob(), ..stamp },
            &blob.encode(),
            is_newest,
        )?;
        self.writer.iter_mut().for_each(|writer| writer.note_blob(&blob, is_newest));
        Ok(())
    }

    /// Where the key that was just added went, among the tables that lack their filters.
    #[inline]
    pub fn destination(&self) -> Destination {
        let open = |writer: &TableWriter| writer.destination(self.unsealed_partitions);
        self.writer.as_ref().map_or(Destination::DROPPED, open)
    }

    /// As [`Self::destination`], for that key's prefix, if it is the first of its table to have it.
    #[inline]
    pub fn take_prefix_destination(&mut self) -> Option<Destination> {
        let writer = self.writer.as_mut()?;
        writer.take_begun_prefix()?;
        Some(writer.prefix_destination(self.unsealed_prefix_filters))
    }

    /// The last key that was added, unless its table has been closed since.
    #[inline]
    pub fn last_key(&self) -> &[u8] {
        self.writer.as_ref().map_or(&[], TableWriter::last_key)
    }

    /// Closes the open table, if there is one. Keys that follow may start again from the bottom.
    pub fn close_table(&mut self) -> Result<()> {
        let everything = KeyRange::everything();
        self.pass_stacks_up_to(&everything.end)?;
        self.cut(everything.end)
    }

    /// A merge that makes the filters which the closed tables lack.
    pub fn filter_merge(&self) -> FilterMerge {
        let mut merge = FilterMerge::default();
        for wanted in self.unsealed.iter().flat_map(UnsealedTable::wanted_filters) {
            merge.add_output(wanted.shape, wanted.salt);
        }
        merge
    }

    /// The filters of prefixes that the closed tables lack.
    pub fn wanted_prefixes(&self) -> Vec<WantedPrefixes> {
        self.unsealed.iter().flat_map(UnsealedTable::wanted_prefixes).collect()
    }

    /// Completes the closed tables, with one filter for each of their partitions, and an answer to
    /// each of [`Self::wanted_prefixes`].
    pub fn seal(
        &mut self,
        filters: Vec<Filter>,
        prefix_filters: Vec<Option<Filter>>,
    ) -> Result<()> {
        assert_eq!(prefix_filters.len(), std::mem::take(&mut self.unsealed_prefix_filters));
        let mut prefix_filters = prefix_filters.into_iter();
        assert_eq!(filters.len(), std::mem::take(&mut self.unsealed_partitions));
        let Placement { beneath, origin, oldest_write, .. } = &self.placement;
        let (store, mut filters) = (self.factory.store(), filters.into_iter());
        for table in self.unsealed.drain(..) {
            let origin =
                if beneath.overlaps(&table.summary().range) { *origin } else { Origin::FOUNDATION };
            self.sealed.add_table(table.seal(
                &store,
                &mut filters,
                &mut prefix_filters,
                *oldest_write,
                origin,
            )?);
        }
        Ok(())
    }

    /// Completes the closed tables from `fingerprints`. Call it after each key, since it also adds
    /// the prefix that the key began.
    #[inline]
    pub fn seal_from(&mut self, fingerprints: &mut Fingerprints) -> Result<()> {
        if let Some(prefix) = self.writer.as_mut().and_then(TableWriter::take_begun_prefix) {
            fingerprints.push_prefix(prefix);
        }
        if self.unsealed.is_empty() { Ok(()) } else { self.build_and_seal(fingerprints) }
    }

    #[cold]
    fn build_and_seal(&mut self, fingerprints: &mut Fingerprints) -> Result<()> {
        let wanted = self.unsealed.iter().flat_map(UnsealedTable::wanted_filters);
        let filters = fingerprints.take_key_filters(wanted);
        let wanted = self.wanted_prefixes().into_iter().map(|wanted| wanted.filter);
        self.seal(filters, fingerprints.take_prefix_filters(wanted).into_iter().map(Some).collect())
    }

    /// Every table must have been closed and sealed.
    pub fn finish(mut self) -> Result<NewTables> {
        assert!(self.writer.is_none() && self.unsealed.is_empty());
        self.blobs.seal(&mut self.sealed)?;
        Ok(self.sealed)
    }

    #[inline(always)]
    fn writer_for(&mut self, key: &[u8]) -> Result<&mut TableWriter> {
        self.pass_stacks_up_to(key)?;
        let keyspace = KeyspaceId::split(key).map(|(keyspace, _)| keyspace);
        if self.writer.as_ref().is_some_and(|writer| self.should_cut(writer, key, keyspace)) {
            self.cut(key.into())?;
        }
        if self.writer.is_none() || self.keyspace != keyspace {
            self.enter(keyspace, key)?;
        }
        Ok(self.writer.as_mut().expect("just made"))
    }

    /// Makes sure of a table that stores the rows from `key` on as their keyspace should.
    #[cold]
    fn enter(&mut self, keyspace: Option<KeyspaceId>, key: &[u8]) -> Result<()> {
        let id = keyspace.unwrap_or(KeyspaceId::CATALOG);
        let rest = KeyRange { start: key.into(), ..id.prefix_range(&[]) };
        let Placement { beneath, origin, .. } = &self.placement;
        // Rows with nothing beneath them reach the last level by a move, as they are.
        let is_final = *origin <= Origin::above_last_level(0) || !beneath.overlaps(&rest);
        let settings = &self.factory.settings;
        let (compression, prefix) = (settings.compression_of(id), settings.prefix_of(id));
        let form = Form { compression, is_final, prefix };
        if self.writer.is_none() {
            self.writer = Some(self.create(form)?);
        }
        self.writer.iter_mut().for_each(|writer| writer.set_form(form));
        self.keyspace = keyspace;
        Ok(())
    }

    #[inline(always)]
    fn pass_stacks_up_to(&mut self, key: &[u8]) -> Result<()> {
        while let Some(stack) =
            self.placement.stacks.get(self.next_stack).filter(|stack| !is_below(key, &stack.start))
        {
            self.cut(stack.start.clone())?;
            self.next_stack += 1;
        }
        Ok(())
    }

    #[inline(always)]
    fn should_cut(&self, writer: &TableWriter, key: &[u8], keyspace: Option<KeyspaceId>) -> bool {
        let limit = self.factory.limits.table;
        let reaches = |quarters: u64| {
            4 * writer.data_bytes() >= quarters * limit.size_bytes
                || 4 * writer.filter_entries() >= quarters * limit.keys
        };
        if keyspace != self.keyspace
            && (reaches(1) || self.isolate_catalog && self.keyspace == Some(KeyspaceId::CATALOG))
        {
            return true;
        }
        // Within a stack the next cut is near anyway, and an earlier one would leave a small table.
        let stack = self.placement.stacks.get(self.next_stack - 1);
        reaches(4) && (reaches(8) || !stack.is_some_and(|stack| stack.contains(key)))
    }

    #[cold]
    fn create(&mut self, form: Form) -> Result<TableWriter> {
        let id = self.factory.directory.new_id();
        let writer =
            TableWriter::create(&self.factory.store(), id, form, self.factory.limits.buffers)?;
        self.sealed.note_created(FileName::Table(id));
        Ok(writer)
    }

    /// Closes a table with the keys and range deletes below `end`, unless there are none.
    #[cold]
    fn cut(&mut self, end: Slice) -> Result<()> {
        let bounds = KeyRange { start: std::mem::replace(&mut self.cut_at, end.clone()), end };
        let clipped = self.range_deletes.iter().map(|layer| layer.clipped(&bounds));
        let layers: Vec<_> = clipped.filter(|layer| !layer.deletes().is_empty()).collect();
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None if layers.is_empty() => return Ok(()),
            None => {
                self.create(Form { compression: Default::default(), is_final: true, prefix: None })?
            }
        };
        let table = writer.finish(&layers)?;
        self.unsealed_partitions += table.wanted_filters().len();
        self.unsealed_prefix_filters += table.wanted_prefixes().count();
        self.unsealed.push(table);
        Ok(())
    }
}
