//! Opening read-only: a view of one moment, perhaps beside a live writer.

use std::collections::HashMap;
use std::sync::Arc;

use super::refill::replay;
use super::{Recovered, open_logs, open_tables, read_manifest};
use crate::entry::Seq;
use crate::error::{Error, Result};
use crate::fs::{Directory, FileId};
use crate::options::Options;
use crate::read::View;
use crate::sstable::{Table, TableStore};
use crate::version::Manifest;

/// Takes no lock. A live writer may delete a file before we have opened it, or skip a bulk load's
/// number in a log, but only after it has replaced the manifest, and then we start again.
pub fn open(options: &Options, directory: Arc<Directory>) -> Result<Recovered> {
    let not_found = || Error::NotFound { path: directory.path().to_owned() };
    let mut manifest = read_manifest(&directory, &directory.list()?)?.ok_or_else(not_found)?;
    let factory = options.table_factory(directory.clone(), manifest.hash_seed);
    let mut opened = HashMap::new();
    let (view, last_seq) = loop {
        match view_of(&factory.store(), &manifest, &mut opened, options.memtable_bytes()) {
            Ok(viewed) => break viewed,
            Err(error) => match Manifest::read(&directory)? {
                newer if newer != manifest => manifest = newer,
                _ => return Err(error),
            },
        }
    };
    directory.skip_ids_to(manifest.next_id);
    Ok(Recovered { factory, manifest, view, last_seq, unflushed: None, added_tables: false })
}

/// The manifest's tables under its replayed logs, and the number of the last write.
fn view_of(
    store: &TableStore,
    manifest: &Manifest,
    opened: &mut HashMap<FileId, Arc<Table>>,
    memtable_bytes: usize,
) -> Result<(View, Seq)> {
    let mut logs = open_logs(&store.directory, manifest)?;
    let version = Arc::new(open_tables(store, manifest, opened)?);
    let mut memtables = Vec::new();
    let last_seq = replay(&mut logs, manifest.flushed, memtable_bytes, |memtable| {
        memtables.insert(0, memtable);
        Ok(())
    })?;
    Ok((View::new(memtables, version), last_seq))
}
