//! Copies one moment of an open database into a new directory.

use std::path::Path;

use super::copy::{Original, link_or_copy, sealed_files};
use super::staging::Staging;
use crate::error::Result;
use crate::store::Store;

/// Links or copies the tables and sealed blob files into a new directory, and writes the memtables
/// there anew. The database itself is not touched, so writers never wait for this.
pub fn checkpoint(store: &Store, target: &Path) -> Result<()> {
    let (original, source) = (Original::of(store)?, &store.factory().directory);
    let (version, meter) = (original.version(), store.options().meter());
    let staging = Staging::begin(store.options(), source, target)?;
    meter.expect(version.size_bytes() + original.memtable_bytes());
    for (name, file) in sealed_files(&version) {
        link_or_copy(source, name, file, &staging.directory, &meter)?;
    }
    let manifest = original.write_memtables(&staging.directory, &meter)?.into_manifest();
    staging.finish(manifest)
}
