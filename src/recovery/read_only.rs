//! Opening read-only: a view of one moment, perhaps beside a live writer.

use std::sync::Arc;

use super::refill::replay;
use super::{LoggedBlobs, Opened, Recovered, open_logs, read_manifest};
use crate::compaction::TableFactory;
use crate::entry::Seq;
use crate::error::{Error, Result};
use crate::fs::Directory;
use crate::options::Options;
use crate::read::View;
use crate::version::Manifest;

/// Takes no lock. A live writer may delete a file before we have opened it, or skip a bulk load's
/// number in a log, but only after it has replaced the manifest, and then we start again.
pub fn open(options: &Options, directory: Arc<Directory>) -> Result<Recovered> {
    let not_found = || Error::NotFound { path: directory.path().to_owned() };
    let mut manifest = read_manifest(&directory, &directory.list()?)?.ok_or_else(not_found)?;
    let factory = options.table_factory(directory.clone(), manifest.hash_seed);
    let mut opened = Opened::default();
    let (view, last_seq) = loop {
        let blobs = LoggedBlobs::new(factory.blob_store());
        match view_of(&factory, &manifest, &mut opened, &blobs, options.memtable_bytes()) {
            // The loss of a log's blob file would otherwise pass for the end of history.
            Ok(viewed) if !blobs.has_failed() => break viewed,
            outcome => match Manifest::read(&directory)? {
                newer if newer != manifest => manifest = newer,
                _ => break outcome?,
            },
        }
    };
    directory.skip_ids_to(manifest.next_id);
    Ok(Recovered { factory, manifest, view, last_seq, unflushed: None, added_tables: false })
}

/// The manifest's tables under its replayed logs, and the number of the last write.
fn view_of(
    factory: &TableFactory,
    manifest: &Manifest,
    opened: &mut Opened,
    blobs: &LoggedBlobs,
    memtable_bytes: usize,
) -> Result<(View, Seq)> {
    let mut logs = open_logs(&factory.directory, manifest)?;
    let version = Arc::new(opened.version_of(factory, manifest)?);
    let mut memtables = Vec::new();
    let last_seq = replay(&mut logs, blobs, manifest.flushed, memtable_bytes, |memtable| {
        memtables.insert(0, memtable);
        Ok(())
    })?;
    Ok((View::new(memtables, version), last_seq))
}
