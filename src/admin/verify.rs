//! Checks everything that an open database has on disk.

use crate::error::{Error, Result};
use crate::fs::FileName;
use crate::recovery::open_logs;
use crate::sstable::TableStore;
use crate::store::Store;
use crate::version::Manifest;
use crate::wal;

/// Reads every table, the manifest and the logs anew.
pub fn verify(store: &Store) -> Result<()> {
    let (reader, directory) = (store.reader(), &store.factory().directory);
    let version = reader.view().version();
    reader.check_open()?;
    for table in version.tables() {
        table.verify()?;
        reader.check_open()?;
    }
    // A read-only database checked the rest when it opened; a writer may have replaced it since.
    if store.options().read_only {
        return Ok(());
    }
    let opened = store.upkeep()?.installer().with_manifest(|manifest| {
        check_manifest(&store.factory().store(), manifest)?;
        Ok::<_, Error>((open_logs(directory, manifest)?, manifest.flushed, reader.view().visible()))
    });
    // After a failed write of the manifest there is nothing to compare with. The next open will tell.
    let Some((mut logs, flushed, visible)) = opened.transpose()? else { return Ok(()) };
    wal::check_holds(&mut logs, flushed, visible)
}

/// Checks that the manifest on disk is the one that was written, and that its tables are there.
fn check_manifest(store: &TableStore, manifest: &Manifest) -> Result<()> {
    let directory = &store.directory;
    if Manifest::read(directory)?.encode() != manifest.encode() {
        let reason = "the manifest was replaced behind the database's back";
        return Err(Error::corruption(&directory.path_of(FileName::Manifest), 0, reason));
    }
    let mut tables = manifest.levels.iter().flatten();
    tables.try_for_each(|table| table.open(store).map(drop))
}
