//! Checks everything that an open database has on disk.

use crate::compaction::TableFactory;
use crate::error::{Error, Result};
use crate::fs::FileName;
use crate::recovery::{LoggedBlobs, open_logs};
use crate::store::Store;
use crate::version::Manifest;
use crate::wal;

/// Reads every table, every large value that something refers to, the manifest and the logs anew.
pub fn verify(store: &Store) -> Result<()> {
    let (reader, directory) = (store.reader(), &store.factory().directory);
    let version = reader.view().version();
    reader.check_open()?;
    let meter = store.options().meter();
    meter.expect(version.table_bytes() + version.blobs().live_bytes());
    for table in version.tables() {
        table.verify()?;
        meter.advance(table.size_bytes());
        if !table.summary().blobs.is_empty() {
            table.verify_blobs(|blob| {
                reader.check_open()?;
                version.blobs().files().expect(blob.file)?.check(blob)?;
                meter.advance(blob.stored_len.into());
                Ok(())
            })?;
        }
        reader.check_open()?;
    }
    // A read-only database checked the rest when it opened; a writer may have replaced it since.
    if store.options().read_only {
        return Ok(());
    }
    let blobs = LoggedBlobs::new(store.factory().blob_store());
    let opened = store.upkeep()?.installer().with_manifest(|manifest| {
        check_manifest(store.factory(), manifest)?;
        let visible = reader.view().visible();
        blobs.open_those_of(&reader.view().hold().memtables)?;
        Ok::<_, Error>((open_logs(directory, manifest)?, manifest.flushed, visible))
    });
    // After a failed write of the manifest there is nothing to compare with. The next open will tell.
    let Some((mut logs, flushed, visible)) = opened.transpose()? else { return Ok(()) };
    wal::check_holds(&mut logs, flushed, visible, &|batch| blobs.check(batch))
}

/// Checks that the manifest on disk is the one that was written, and that its files are there.
fn check_manifest(factory: &TableFactory, manifest: &Manifest) -> Result<()> {
    let directory = &factory.directory;
    if Manifest::read(directory)?.encode() != manifest.encode() {
        let reason = "the manifest was replaced behind the database's back";
        return Err(Error::corruption(&directory.path_of(FileName::Manifest), 0, reason));
    }
    let (store, blobs) = (&factory.store(), factory.blob_store());
    manifest.blobs.iter().try_for_each(|blob| blob.open(&blobs).map(drop))?;
    let mut tables = manifest.levels.iter().flatten();
    tables.try_for_each(|table| table.open(store).map(drop))
}
