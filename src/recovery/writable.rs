//! Opening for writing: creating a database, or recovering one.
//!
//! # Invariants
//! - What the open database shows is durable.
//! - Nothing is removed until a manifest that does not need it is durable.
//! - No file that was there gets new contents, since a hard-linked copy may share it. Logs are
//!   started anew, by the first commit.
//! - A database that exists opens with no free space at all.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use super::refill::{replay, replay_into_one};
use super::{Recovered, open_logs, open_tables, read_manifest};
use crate::compaction::{self, NewTables, TableFactory};
use crate::entry::Seq;
use crate::error::{Error, Result};
use crate::filter::frozen::{Fingerprints, KeyHasher};
use crate::fs::{Directory, FileName};
use crate::memtable::MemtableWriter;
use crate::options::Options;
use crate::read::{Horizon, View};
use crate::version::{Manifest, Version};

pub fn open(options: &Options, directory: Arc<Directory>) -> Result<Recovered> {
    if options.create_if_missing {
        directory.create_all()?;
    }
    directory.lock()?;
    let found = directory.list()?;
    let stored = read_manifest(&directory, &found)?;
    let is_new = stored.is_none();
    if is_new && !options.create_if_missing {
        return Err(Error::NotFound { path: directory.path().to_owned() });
    }
    let mut manifest = stored.unwrap_or_else(|| {
        Manifest::new(options.hash_seed.unwrap_or_else(|| RandomState::new().hash_one(())))
    });
    // Perhaps never yet written to: new, or a copy whose maker may have died before syncing it.
    if !manifest.is_closed && manifest.logs.is_empty() {
        directory.sync_ancestors()?;
    }
    directory.skip_ids_to(manifest.next_id);
    found.iter().filter_map(|name| name.id()).for_each(|id| directory.skip_ids_past(id));
    let factory = options.table_factory(directory.clone(), manifest.hash_seed);
    let mut version = Arc::new(open_tables(&factory.store(), &manifest, &mut HashMap::new())?);
    remove_orphans(&directory, &manifest, found)?;

    let (flushed, mut unflushed) = (manifest.flushed, None);
    if is_new || !manifest.logs.is_empty() {
        match flush_logs(&manifest, &version, &factory, options.memtable_bytes()) {
            Ok(Ok(replaced)) => (manifest, version) = replaced,
            Err(error) if error.is_disk_full() && !is_new => {
                tracing::warn!(%error, "the logs stay, and are replayed into memory");
                unflushed = Some(keep_logs(&directory, &manifest, options.memtable_bytes())?);
            }
            Err(error) | Ok(Err(error)) => return Err(error),
        }
    }
    let last_seq = unflushed.as_ref().map_or(manifest.flushed, MemtableWriter::last_seq);
    let memtables = unflushed.iter().map(|writer| writer.memtable().clone()).collect();
    let view = View::new(memtables, version);
    let added_tables = manifest.flushed > flushed;
    Ok(Recovered { factory, manifest, view, last_seq, unflushed, added_tables })
}

/// Removes what a dead writer left unfinished, which may be all that fills the disk.
fn remove_orphans(directory: &Directory, manifest: &Manifest, found: Vec<FileName>) -> Result<()> {
    let needed: HashSet<_> =
        manifest.files().chain([FileName::SpareManifest, FileName::Reserve]).collect();
    let orphans: Vec<_> = found.into_iter().filter(|name| !needed.contains(name)).collect();
    // The writer may have died between renaming the manifest and syncing its name. If that was the
    // manifest of a close, its logs are still here.
    if !manifest.is_closed || !orphans.is_empty() {
        directory.sync()?;
    }
    orphans.into_iter().for_each(|name| directory.discard(name));
    Ok(())
}

/// Writes what the logs hold as tables, and a manifest that names those in place of the logs.
///
/// After the outer error nothing has changed. After the inner one, either manifest may be on disk.
fn flush_logs(
    old: &Manifest,
    version: &Arc<Version>,
    factory: &TableFactory,
    memtable_bytes: usize,
) -> Result<Result<(Manifest, Arc<Version>)>> {
    let directory = &*factory.directory;
    let (mut version, mut replayed) = (version.clone(), Vec::<NewTables>::new());
    let flushed =
        replay(&mut open_logs(directory, old)?, old.flushed, memtable_bytes, |memtable| {
            factory.follow_catalog_in(&View::new(vec![memtable.clone()], version.clone()));
            let fresh = Fingerprints::new(KeyHasher::new(old.hash_seed));
            let tables = compaction::flush(
                factory,
                &memtable,
                Seq::LATEST,
                &version,
                &Horizon::timeless(),
                fresh,
            )?;
            version = Arc::new(version.with_newest(tables.tables()));
            replayed.push(tables);
            Ok(())
        })?;
    let mut manifest = Manifest { flushed, ..Manifest::new(old.hash_seed) };
    manifest.set_tables(&version);
    let staged = manifest.stage(directory)?;
    replayed.into_iter().for_each(|tables| drop(tables.keep()));
    Ok(staged.install().map(|()| {
        old.logs.iter().for_each(|&id| directory.discard(FileName::Log(id)));
        (manifest, version)
    }))
}

/// Makes the logs durable where they are, which takes no space, and replays them into a memtable.
fn keep_logs(
    directory: &Directory,
    manifest: &Manifest,
    memtable_bytes: usize,
) -> Result<MemtableWriter> {
    for &id in &manifest.logs {
        let file = directory.open(FileName::Log(id))?;
        file.sync()?;
        // An earlier sync that failed may have left pages in the cache that the disk never got.
        file.drop_cache();
    }
    replay_into_one(&mut open_logs(directory, manifest)?, manifest.flushed, memtable_bytes)
}
