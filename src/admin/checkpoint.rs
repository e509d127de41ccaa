//! Copies one moment of an open database into a new directory.

use std::path::Path;

use super::staging::Staging;
use crate::compaction::{self, TableFactory};
use crate::entry::Seq;
use crate::error::Result;
use crate::filter::frozen::Fingerprints;
use crate::fs::{Directory, FileName};
use crate::read::Horizon;
use crate::sstable::Table;
use crate::store::Store;
use crate::version::Version;

/// Links or copies the tables into a new directory, and writes the memtables there as tables.
/// The database itself is not touched, so writers never wait for this.
pub fn checkpoint(store: &Store, target: &Path) -> Result<()> {
    let (reader, source) = (store.reader(), store.factory());
    let view = reader.view().hold();
    let visible = reader.view().visible();
    reader.check_open()?;
    let staging = Staging::begin(store.options(), &source.directory, target)?;
    let directory = &staging.directory;
    for table in view.version.tables() {
        directory.skip_ids_past(table.id());
        // A link fails across file systems, and for a table that compaction has just replaced.
        if directory.link_from(&source.directory, FileName::Table(table.id())).is_err() {
            copy(table, directory)?;
        }
    }
    let factory = TableFactory { directory: directory.clone(), ..source.clone() };
    let mut version = Version::new(view.version.levels().to_vec());
    for memtable in view.memtables.iter().rev() {
        let fresh = Fingerprints::new(store.reader().hasher());
        let tables =
            compaction::flush(&factory, memtable, visible, &version, &Horizon::timeless(), fresh)?;
        version = version.with_newest(&tables.keep());
    }
    // A bulk load is in the view a moment before its number is visible.
    let last_seq = version.tables().map(|table| table.newest_seq()).fold(visible, Seq::max);
    staging.finish(&version, last_seq, factory.hash_seed)
}

fn copy(table: &Table, directory: &Directory) -> Result<()> {
    const PIECE_BYTES: usize = 2 << 20;
    let file = directory.create(FileName::Table(table.id()))?;
    let mut buffer = vec![0; table.size_bytes().min(PIECE_BYTES as u64) as usize];
    for offset in (0..table.size_bytes()).step_by(PIECE_BYTES) {
        let piece = &mut buffer[..(table.size_bytes() - offset).min(PIECE_BYTES as u64) as usize];
        table.file().read_ahead(offset..offset + piece.len() as u64);
        table.file().read(offset, piece)?;
        file.write_at(piece, offset)?;
    }
    file.sync()
}
