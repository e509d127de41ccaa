//! Copies one moment of an open database into a new directory.

use std::path::Path;

use super::staging::Staging;
use crate::compaction::{self, TableFactory};
use crate::entry::Seq;
use crate::error::Result;
use crate::filter::frozen::Fingerprints;
use crate::fs::{Directory, FileName, ImmutableFile};
use crate::store::Store;
use crate::version::Version;

/// Links or copies the tables and sealed blob files into a new directory, and writes the memtables
/// there anew. The database itself is not touched, so writers never wait for this.
pub fn checkpoint(store: &Store, target: &Path) -> Result<()> {
    let (reader, source) = (store.reader(), store.factory());
    let view = reader.view().hold();
    let visible = reader.view().visible();
    reader.check_open()?;
    let staging = Staging::begin(store.options(), &source.directory, target)?;
    let directory = &staging.directory;
    let blobs = view.version.blobs().files();
    let tables = view.version.tables().map(|table| (FileName::Table(table.id()), table.file()));
    let sealed = blobs.iter().filter_map(|file| Some((FileName::Blob(file.id()), file.sealed()?)));
    for (name, file) in tables.chain(sealed) {
        name.id().into_iter().for_each(|id| directory.skip_ids_past(id));
        // A link fails across file systems, and for a file that compaction has just replaced.
        if directory.link_from(&source.directory, name).is_err() {
            copy(file, name, directory)?;
        }
    }
    let factory = TableFactory { directory: directory.clone(), ..source.clone() };
    let mut version = Version::new(view.version.levels().to_vec()).with_blobs(blobs.iter());
    for memtable in view.memtables.iter().rev() {
        let fresh = Fingerprints::new(store.reader().hasher());
        let tables = compaction::flush_anew(&factory, memtable, visible, &version, fresh)?;
        version = version.with_newest(&tables.keep());
    }
    // A bulk load is in the view a moment before its number is visible.
    let last_seq = version.tables().map(|table| table.newest_seq()).fold(visible, Seq::max);
    staging.finish(&version, last_seq, factory.hash_seed)
}

fn copy(source: &ImmutableFile, name: FileName, directory: &Directory) -> Result<()> {
    const PIECE_BYTES: usize = 2 << 20;
    let file = directory.create(name)?;
    let mut buffer = vec![0; source.size_bytes().min(PIECE_BYTES as u64) as usize];
    for offset in (0..source.size_bytes()).step_by(PIECE_BYTES) {
        let piece = &mut buffer[..(source.size_bytes() - offset).min(PIECE_BYTES as u64) as usize];
        source.read_ahead(offset..offset + piece.len() as u64);
        source.read(offset, piece)?;
        file.write_at(piece, offset)?;
    }
    file.sync()
}
