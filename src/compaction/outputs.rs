//! Cuts a job's sorted output into tables, and removes them again if the job fails.

use std::sync::Arc;

use super::limits::Limits;
use super::survive::Survivor;
use crate::entry::{Entry, KeyRange, KeyspaceId, Layer, RangeSet, Seq, Stamp, is_below};
use crate::error::Result;
use crate::filter::frozen::{self, FilterBytes, Fingerprint};
use crate::fs::{Directory, FileId, FileName};
use crate::slice::Slice;
use crate::sstable::{Compression, Origin, Table, TableWriter, UnsealedTable};

/// What every new table of one database needs.
#[derive(Clone)]
pub struct TableFactory {
    pub directory: Arc<Directory>,
    /// Only recorded. Nothing in this module hashes.
    pub hash_seed: u64,
    pub compression: Compression,
    pub limits: Limits,
}

/// Where a job's outputs will stand in the tree.
#[derive(Clone, Debug)]
pub struct Placement {
    /// The stacks that the outputs will join, sorted. No output spans two.
    pub stacks: Vec<KeyRange>,
    /// Where older tables outside the job may hold keys.
    pub beneath: RangeSet,
    pub origin: Origin,
    pub oldest_write: Seq,
}

impl Placement {
    /// At the top of the tree, above `tables`.
    pub fn above<'a>(tables: impl Iterator<Item = &'a Arc<Table>>, oldest_write: Seq) -> Self {
        let beneath = tables.map(|table| table.summary().range.clone()).collect();
        Self { stacks: Vec::new(), beneath, origin: Origin::TOP, oldest_write }
    }
}

/// Table files that no manifest names yet. They are removed unless [`Self::keep`] is called.
pub struct NewTables {
    directory: Arc<Directory>,
    ids: Vec<FileId>,
    tables: Vec<Arc<Table>>,
}

impl NewTables {
    pub fn size_bytes(&self) -> u64 {
        self.tables.iter().map(|table| table.size_bytes()).sum()
    }

    pub fn tables(&self) -> &[Arc<Table>] {
        &self.tables
    }

    /// Call this before a manifest that names the tables may reach the disk.
    pub fn keep(mut self) -> Vec<Arc<Table>> {
        self.ids.clear();
        std::mem::take(&mut self.tables)
    }
}

impl Drop for NewTables {
    fn drop(&mut self) {
        self.ids.iter().for_each(|&id| self.directory.discard(FileName::Table(id)));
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
    /// Keeps the catalog out of a large table, which every open would otherwise have to index.
    isolate_catalog: bool,
    unsealed: Vec<UnsealedTable>,
    sealed: NewTables,
}

impl Outputs {
    pub fn new(
        factory: &TableFactory,
        placement: Placement,
        range_deletes: Vec<Layer>,
        expected_bytes: u64,
    ) -> Self {
        Self {
            factory: factory.clone(),
            placement,
            next_stack: 1,
            range_deletes,
            cut_at: KeyRange::everything().start,
            writer: None,
            isolate_catalog: expected_bytes >= 4 << 20,
            unsealed: Vec::new(),
            sealed: NewTables {
                directory: factory.directory.clone(),
                ids: Vec::new(),
                tables: Vec::new(),
            },
        }
    }

    /// Adds a key with its surviving versions, of which there must be one.
    #[inline(always)]
    pub fn add_survivors<'a, E: Entry<'a>>(&mut self, versions: &[Survivor<E>]) -> Result<()> {
        let key = versions[0].entry.key();
        let writer = self.writer_for(key)?;
        for (index, Survivor { entry, stamp }) in versions.iter().enumerate() {
            let value = if stamp.is_delete() { None } else { Some(entry.value()?) };
            let (value, has_older) =
                (value.as_deref().unwrap_or_default(), index + 1 < versions.len());
            match index {
                0 => writer.add(key, *stamp, value, has_older)?,
                _ => writer.add_older(*stamp, value, has_older)?,
            }
        }
        Ok(())
    }

    /// Adds a key with one version.
    #[inline]
    pub fn add_row(&mut self, key: &[u8], stamp: Stamp, value: &[u8]) -> Result<()> {
        self.writer_for(key)?.add(key, stamp, value, false)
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

    /// The number of keys in each closed table that still lacks its filter.
    pub fn unsealed_keys(&self) -> Vec<u32> {
        self.unsealed.iter().map(|table| table.summary().keys).collect()
    }

    /// Completes the closed tables, with one filter each.
    pub fn seal(&mut self, filters: Vec<FilterBytes>) -> Result<()> {
        assert_eq!(filters.len(), self.unsealed.len());
        let Placement { beneath, origin, oldest_write, .. } = &self.placement;
        for (table, filter) in self.unsealed.drain(..).zip(filters) {
            let origin =
                if beneath.overlaps(&table.summary().range) { *origin } else { Origin::FOUNDATION };
            let table = table.seal(&self.factory.directory, &filter, *oldest_write, origin)?;
            self.sealed.tables.push(Arc::new(table));
        }
        Ok(())
    }

    /// Completes the closed tables from their keys' fingerprints, taken off the front of the list.
    #[inline]
    pub fn seal_from(&mut self, fingerprints: &mut Vec<Fingerprint>) -> Result<()> {
        if self.unsealed.is_empty() {
            return Ok(());
        }
        let build = |keys| frozen::build(fingerprints.drain(..keys as usize).as_slice());
        self.seal(self.unsealed_keys().into_iter().map(build).collect())
    }

    /// Every table must have been closed and sealed.
    pub fn finish(self) -> NewTables {
        assert!(self.writer.is_none() && self.unsealed.is_empty());
        self.sealed
    }

    #[inline(always)]
    fn writer_for(&mut self, key: &[u8]) -> Result<&mut TableWriter> {
        self.pass_stacks_up_to(key)?;
        if self.writer.as_ref().is_some_and(|writer| self.should_cut(writer, key)) {
            self.cut(key.into())?;
        }
        if self.writer.is_none() {
            self.writer = Some(self.create()?);
        }
        Ok(self.writer.as_mut().expect("just made"))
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
    fn should_cut(&self, writer: &TableWriter, key: &[u8]) -> bool {
        let limit = self.factory.limits.table;
        let reaches = |quarters: u64| {
            4 * writer.data_bytes() >= quarters * limit.size_bytes
                || 4 * u64::from(writer.keys()) >= quarters * limit.keys
        };
        let keyspace = |key| KeyspaceId::split(key).map(|(keyspace, _)| keyspace);
        let last_keyspace = keyspace(writer.last_key());
        if keyspace(key) != last_keyspace
            && (reaches(1) || self.isolate_catalog && last_keyspace == Some(KeyspaceId::CATALOG))
        {
            return true;
        }
        // Within a stack the next cut is near anyway, and an earlier one would leave a scrap.
        let stack = self.placement.stacks.get(self.next_stack - 1);
        reaches(4) && (reaches(8) || !stack.is_some_and(|stack| stack.contains(key)))
    }

    #[cold]
    fn create(&mut self) -> Result<TableWriter> {
        let TableFactory { directory, hash_seed, compression, limits } = &self.factory;
        let id = directory.new_id();
        let writer = TableWriter::create(directory, id, *hash_seed, *compression, limits.buffers)?;
        self.sealed.ids.push(id);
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
            None => self.create()?,
        };
        self.unsealed.push(writer.finish(&layers)?);
        Ok(())
    }
}
