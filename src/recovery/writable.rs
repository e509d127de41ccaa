//! Opening for writing: creating a database, or recovering one.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use super::refill::replay;
use super::{Recovered, open_logs, open_tables, read_manifest};
use crate::compaction::{self, NewTables, TableFactory};
use crate::entry::Seq;
use crate::error::{Error, Result};
use crate::fs::{Directory, FileName};
use crate::options::{MEMTABLES, Options};
use crate::read::{Horizon, View};
use crate::version::{Manifest, Version};
use crate::wal::{LogReader, LogWriter};

/// Nothing is deleted until a manifest that does not need it is durable.
pub fn open(options: &Options, directory: Arc<Directory>) -> Result<Recovered> {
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
        *version = version.with_newest(tables.tables());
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
