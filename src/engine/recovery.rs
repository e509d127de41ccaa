//! Opening a directory: creating a database, recovering one, or taking a read-only view of one.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use super::options::{MAX_SIZE_BYTES, MEMTABLES, Options};
use crate::compaction::{self, NewTables, TableFactory};
use crate::entry::{Mark, Seq, WriteBatch};
use crate::error::{Error, Result};
use crate::filter::frozen::KeyHasher;
use crate::fs::{Directory, FileId, FileName};
use crate::memtable::{Memtable, MemtableWriter};
use crate::read::{Horizon, View};
use crate::sstable::Table;
use crate::version::{Edit, Manifest, TableListing, Version};
use crate::wal::{self, LogReader, LogWriter};

pub struct Recovered {
    pub factory: TableFactory,
    pub manifest: Manifest,
    pub view: View,
    pub last_seq: Seq,
    /// Empty logs that the manifest names. A read-only database has none.
    pub logs: Vec<LogWriter>,
}

pub fn recover(options: &Options) -> Result<Recovered> {
    options.check()?;
    let directory = Arc::new(options.directory(options.path.clone())?);
    if options.read_only {
        view_read_only(options, directory)
    } else {
        recover_for_writing(options, directory)
    }
}

/// Nothing is deleted until a manifest that does not need it is durable.
fn recover_for_writing(options: &Options, directory: Arc<Directory>) -> Result<Recovered> {
    if options.create_if_missing {
        directory.create_all()?;
    }
    directory.lock()?;
    let found = directory.list()?;
    let mut manifest = match read_manifest(&directory, &found)? {
        Some(manifest) => manifest,
        None if options.create_if_missing => {
            Manifest::new(options.hash_seed.unwrap_or_else(|| RandomState::new().hash_one(())))
        }
        None => return Err(Error::NotFound { path: directory.path().to_owned() }),
    };
    // Never yet opened for writing: new, or a copy whose maker may have died before syncing it.
    if manifest.logs.is_empty() {
        directory.sync_ancestors()?;
    }
    directory.skip_ids_to(manifest.next_id);
    found.iter().filter_map(|name| name.id()).for_each(|id| directory.skip_ids_past(id));
    let factory = options.table_factory(directory.clone(), manifest.hash_seed);

    let old_logs = open_logs(&directory, &manifest)?;
    let mut version = open_tables(&directory, &manifest, &mut HashMap::new())?;
    if found.contains(&FileName::NextManifest) {
        directory.remove(FileName::NextManifest)?;
    }
    let logs = match logs_of_clean_close(&directory, &manifest)? {
        Some(logs) => logs,
        None => {
            renew_logs(old_logs, &mut manifest, &mut version, &factory, options.memtable_bytes())?
        }
    };

    let needed: HashSet<_> = manifest.files().chain([FileName::NextManifest]).collect();
    found
        .into_iter()
        .filter(|name| !needed.contains(name))
        .for_each(|name| directory.discard(name));
    let view = View { memtables: Vec::new(), version: Arc::new(version) };
    Ok(Recovered { factory, last_seq: manifest.flushed, manifest, view, logs })
}

/// The manifest's own logs, if nothing has been written since a clean close.
fn logs_of_clean_close(
    directory: &Directory,
    manifest: &Manifest,
) -> Result<Option<Vec<LogWriter>>> {
    if !manifest.is_confirmed || manifest.logs.len() != MEMTABLES {
        return Ok(None);
    }
    manifest
        .logs
        .iter()
        .map(|&id| LogWriter::open_if_empty(directory, id, manifest.hash_seed))
        .collect()
}

/// What the logs hold may exist only in the page cache, so it is written anew as tables, and a new
/// manifest names new logs.
fn renew_logs(
    mut old_logs: Vec<LogReader>,
    manifest: &mut Manifest,
    version: &mut Version,
    factory: &TableFactory,
    memtable_bytes: usize,
) -> Result<Vec<LogWriter>> {
    let mut replayed: Vec<NewTables> = Vec::new();
    manifest.flushed = replay(&mut old_logs, manifest.flushed, memtable_bytes, |memtable| {
        let tables =
            compaction::flush(factory, &memtable, Seq::LATEST, version, &Horizon::timeless())?;
        *version = version.edited(Edit::add_newest(tables.tables().to_vec()));
        replayed.push(tables);
        Ok(())
    })?;
    let logs = (0..MEMTABLES).map(|_| LogWriter::create(&factory.directory, manifest.hash_seed));
    let logs = logs.collect::<Result<Vec<_>>>()?;
    manifest.logs = logs.iter().map(LogWriter::id).collect();
    manifest.is_confirmed = false;
    manifest.set_tables(version);
    replayed.into_iter().for_each(|tables| drop(tables.keep()));
    manifest.write(&factory.directory)?;
    Ok(logs)
}

/// Takes no lock. A live writer may delete a file before we have opened it, or skip a bulk load's
/// number in a log, but only after it has replaced the manifest, and then we start again.
fn view_read_only(options: &Options, directory: Arc<Directory>) -> Result<Recovered> {
    let not_found = || Error::NotFound { path: directory.path().to_owned() };
    let mut manifest = read_manifest(&directory, &directory.list()?)?.ok_or_else(not_found)?;
    let mut opened = HashMap::new();
    let (view, last_seq) = loop {
        match view_of(&directory, &manifest, &mut opened, options.memtable_bytes()) {
            Ok(viewed) => break viewed,
            Err(error) => match Manifest::read(&directory)? {
                newer if newer != manifest => manifest = newer,
                _ => return Err(error),
            },
        }
    };
    let factory = options.table_factory(directory, manifest.hash_seed);
    Ok(Recovered { factory, manifest, view, last_seq, logs: Vec::new() })
}

/// The manifest's tables under its replayed logs, and the number of the last write.
fn view_of(
    directory: &Directory,
    manifest: &Manifest,
    opened: &mut HashMap<FileId, Arc<Table>>,
    memtable_bytes: usize,
) -> Result<(View, Seq)> {
    let mut logs = open_logs(directory, manifest)?;
    let version = Arc::new(open_tables(directory, manifest, opened)?);
    let mut memtables = Vec::new();
    let last_seq = replay(&mut logs, manifest.flushed, memtable_bytes, |memtable| {
        memtables.insert(0, memtable);
        Ok(())
    })?;
    Ok((View { memtables, version }, last_seq))
}

/// `None` if no database has ever finished opening here.
fn read_manifest(directory: &Directory, found: &[FileName]) -> Result<Option<Manifest>> {
    for &name in found {
        let holds_data = match name {
            FileName::Manifest | FileName::Table(_) => true,
            FileName::Log(_) => directory.open(name)?.size_bytes()? > 0,
            FileName::NextManifest => false,
        };
        if holds_data {
            return Manifest::read(directory).map(Some);
        }
    }
    Ok(None)
}

pub fn open_logs(directory: &Directory, manifest: &Manifest) -> Result<Vec<LogReader>> {
    let hasher = KeyHasher::new(manifest.hash_seed);
    manifest.logs.iter().map(|&id| LogReader::open(directory, id, hasher)).collect()
}

/// Maps every table of the manifest that is not in `opened` already.
fn open_tables(
    directory: &Directory,
    manifest: &Manifest,
    opened: &mut HashMap<FileId, Arc<Table>>,
) -> Result<Version> {
    let mut open = |listing: &TableListing| {
        if let Some(table) = opened.get(&listing.summary.id) {
            return Ok(table.clone());
        }
        let table = Arc::new(listing.open(directory, manifest.hash_seed)?);
        opened.insert(table.id(), table.clone());
        Ok(table)
    };
    let levels = manifest.levels.iter().map(|level| level.iter().map(&mut open).collect());
    Ok(Version::new(levels.collect::<Result<_>>()?))
}

/// Replays the logs into memtables, hands each to `full` in turn, and returns the last write's number.
fn replay(
    logs: &mut [LogReader],
    flushed: Seq,
    memtable_bytes: usize,
    mut full: impl FnMut(Arc<Memtable>) -> Result<()>,
) -> Result<Seq> {
    let mut refill = Refill::new(memtable_bytes);
    let last_seq =
        wal::replay(logs, flushed, |previous, batch| refill.add(previous, batch, &mut full))?;
    refill.finish(full)?;
    Ok(last_seq)
}

/// Logs written under far larger settings would make thousands of overlapping tables, whose cost
/// grows with the square. So a refill doubles its memtables each time it has made this many.
const MEMTABLES_PER_DOUBLING: usize = 16;

/// Puts logged commits into memtables again, and hands each memtable to `full` in turn.
pub struct Refill {
    active: Option<MemtableWriter>,
    memtable_bytes: usize,
    filled: usize,
}

impl Refill {
    pub fn new(memtable_bytes: usize) -> Self {
        Self { active: None, memtable_bytes, filled: 0 }
    }

    /// `previous` is the number of the write before `batch`.
    pub fn add(
        &mut self,
        previous: Seq,
        batch: &WriteBatch,
        full: impl FnOnce(Arc<Memtable>) -> Result<()>,
    ) -> Result<()> {
        if let Some(writer) = self.active.take_if(|writer| !writer.has_room_for(batch)) {
            full(writer.into_memtable())?;
            self.filled += 1;
            if self.filled.is_multiple_of(MEMTABLES_PER_DOUBLING) {
                self.memtable_bytes = (2 * self.memtable_bytes).min(MAX_SIZE_BYTES);
            }
        }
        let capacity_bytes = self.memtable_bytes.max(batch.footprint_bytes());
        self.active
            .get_or_insert_with(|| MemtableWriter::new(previous, capacity_bytes))
            .apply(batch, Mark::default());
        Ok(())
    }

    pub fn finish(&mut self, full: impl FnOnce(Arc<Memtable>) -> Result<()>) -> Result<()> {
        self.active.take().map_or(Ok(()), |writer| full(writer.into_memtable()))
    }
}
