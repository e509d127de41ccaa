//! Opening for writing: creating a database, or recovering one.
//!
//! # Invariants
//! - What the open database shows is durable.
//! - Nothing is removed until a manifest that does not need it is durable.
//! - No file that was there gets new contents, since a hard-linked copy may share it. Logs are
//!   started anew, by the first commit.
//! - A database that exists opens with no free space at all.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use super::refill::{replay, replay_into_one};
use super::{LoggedBlobs, Opened, Recovered, holds_database, open_logs};
use crate::compaction::{self, NewTables, TableFactory};
use crate::entry::Seq;
use crate::error::{Error, Result};
use crate::filter::frozen::{Fingerprints, KeyHasher};
use crate::fs::{Directory, FileName};
use crate::memtable::MemtableWriter;
use crate::options::Options;
use crate::read::View;
use crate::version::{Identity, Manifest, Version};

pub fn open(options: &Options, directory: Arc<Directory>) -> Result<Recovered> {
    if options.create_if_missing {
        directory.create_all()?;
    }
    directory.lock()?;
    let found = directory.list()?;
    let stored =
        holds_database(&directory, &found)?.then(|| Manifest::read(&directory)).transpose()?;
    let is_new = stored.is_none();
    if is_new && !options.create_if_missing {
        return Err(Error::NotFound { path: directory.path().to_owned() });
    }
    let mut manifest = stored.unwrap_or_else(|| {
        let hash_seed = options.hash_seed.unwrap_or_else(|| RandomState::new().hash_one(()));
        Manifest::new(hash_seed, Identity(directory.random()))
    });
    // Perhaps never yet written to: new, or a copy whose maker may have died before syncing it.
    if !manifest.is_closed && manifest.logs.is_empty() {
        directory.sync_ancestors()?;
    }
    directory.skip_ids_to(manifest.next_id);
    found.iter().filter_map(|name| name.id()).for_each(|id| directory.skip_ids_past(id));
    let factory = options.table_factory(directory.clone(), manifest.hash_seed);
    let mut version = Arc::new(Opened::default().version_of(&factory, &manifest)?);
    remove_orphans(&directory, &manifest, &found)?;
    let logged_blobs =
        Vec::from_iter(manifest.unsealed_blob_files().filter(|it| found.contains(it)));

    let (flushed, mut unflushed) = (manifest.flushed, None);
    let has_logs = !manifest.logs.is_empty();
    if is_new || has_logs {
        match flush_logs(&manifest, &version, &factory, options.memtable_bytes()) {
            Ok(Ok(replaced)) => {
                (manifest, version) = replaced;
                let mark = found.iter().copied().filter(|&it| has_logs && it == FileName::SyncMark);
                logged_blobs.into_iter().chain(mark).for_each(|name| directory.discard(name));
            }
            Err(error) if error.is_disk_full() && !is_new => {
                tracing::warn!(%error, "the logs stay, and are replayed into memory");
                let room_bytes = options.memtable_bytes();
                unflushed = Some(keep_logs(&factory, &manifest, &logged_blobs, room_bytes)?);
            }
            Err(error) | Ok(Err(error)) => return Err(error),
        }
    }
    let last_seq = unflushed.as_ref().map_or(manifest.flushed, MemtableWriter::last_seq);
    let memtables = unflushed.iter().map(|writer| writer.memtable().clone()).collect();
    let view = View::new(memtables, version);
    let added_tables = manifest.flushed > flushed;
    Ok(Recovered { factory, manifest, view, last_seq, unflushed, added_tables, follower: None })
}

/// Removes what a dead writer left unfinished, which may be all that fills the disk.
fn remove_orphans(directory: &Directory, manifest: &Manifest, found: &[FileName]) -> Result<()> {
    let optional =
        manifest.unsealed_blob_files().chain([FileName::SpareManifest, FileName::Reserve]);
    let mark = manifest.logs.first().map(|_| FileName::SyncMark);
    let needed: HashSet<_> = manifest.files().chain(optional).chain(mark).collect();
    let is_orphan =
        |name: &FileName| !needed.contains(name) && !matches!(name, FileName::Backup(_));
    let orphans: Vec<_> = found.iter().copied().filter(is_orphan).collect();
    // The writer may have died between renaming the manifest and syncing its name. If that was the
    // manifest of a close, its logs are still here.
    if !manifest.is_closed || !orphans.is_empty() {
        directory.sync()?;
    }
    orphans.into_iter().for_each(|name| directory.discard(name));
    Ok(())
}

/// Writes what the logs hold as tables, and a manifest that names those in place of the logs. Their
/// large values are written anew too, since the page cache may be all that has them.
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
    let (mut logs, blobs) = (open_logs(directory, old)?, LoggedBlobs::new(factory.blob_store()));
    let flushed = replay(&mut logs, &blobs, old.flushed, memtable_bytes, |memtable| {
        factory.follow_catalog_in(&View::new(vec![memtable.clone()], version.clone()));
        let fresh = Fingerprints::new(KeyHasher::new(old.hash_seed));
        let tables = compaction::flush_anew(factory, &memtable, Seq::LATEST, &version, fresh)?;
        version = Arc::new(version.with_newest(tables.files()));
        replayed.push(tables);
        Ok(())
    })?;
    let mut manifest = Manifest { flushed, ..Manifest::new(old.hash_seed, old.identity) };
    manifest.set_tables(&version);
    let staged = manifest.stage(directory)?;
    replayed.into_iter().for_each(|tables| drop(tables.keep()));
    Ok(staged.install().map(|()| {
        old.logs.iter().for_each(|&id| directory.discard(FileName::Log(id)));
        (manifest, version)
    }))
}

/// Makes the logs and their blob files durable where they are, which takes no space, and replays
/// them into a memtable.
fn keep_logs(
    factory: &TableFactory,
    manifest: &Manifest,
    logged_blobs: &[FileName],
    memtable_bytes: usize,
) -> Result<MemtableWriter> {
    let directory = &*factory.directory;
    for name in manifest.logs.iter().map(|&id| FileName::Log(id)).chain(logged_blobs.to_vec()) {
        let file = directory.open_to_sync(name)?;
        file.sync()?;
        // An earlier sync that failed may have left pages in the cache that the disk never got.
        file.drop_cache();
    }
    let (mut logs, blobs) =
        (open_logs(directory, manifest)?, LoggedBlobs::new(factory.blob_store()));
    let writer = replay_into_one(&mut logs, &blobs, manifest.flushed, memtable_bytes)?;
    // The flush removes those that the memtable has.
    let is_unused =
        |name: &&FileName| name.id().and_then(|id| writer.memtable().blob_file(id)).is_none();
    logged_blobs.iter().filter(is_unused).for_each(|&name| directory.discard(name));
    Ok(writer)
}
