//! What checkpoints and backups share: one moment of an open database, and ways to copy its parts.

use std::ops::Range;
use std::sync::Arc;

use crate::compaction::{self, TableFactory};
use crate::entry::Seq;
use crate::error::Result;
use crate::filter::frozen::Fingerprints;
use crate::fs::{Directory, FileName, ImmutableFile};
use crate::progress::Meter;
use crate::read::View;
use crate::store::Store;
use crate::version::{Manifest, Version};

const PIECE_BYTES: u64 = 1 << 20;

/// One moment of an open database. Holding it makes no writer wait.
pub struct Original<'a> {
    store: &'a Store,
    view: Arc<View>,
    visible: Seq,
}

impl<'a> Original<'a> {
    pub fn of(store: &'a Store) -> Result<Self> {
        let reader = store.reader();
        let view = reader.view().hold();
        let visible = reader.view().visible();
        reader.check_open()?;
        Ok(Self { store, view, visible })
    }

    /// All of the moment that is in tables.
    pub fn version(&self) -> Arc<Version> {
        self.view.version.clone()
    }

    pub fn memtable_bytes(&self) -> u64 {
        self.view.memtables.iter().map(|memtable| memtable.size_bytes() as u64).sum()
    }

    /// Writes the memtables into `directory` as tables, with their large values, and lets go of them.
    pub fn write_memtables(self, directory: &Arc<Directory>, meter: &Meter) -> Result<Draft> {
        let Self { store, view, visible } = self;
        sealed_files(&view.version)
            .filter_map(|(name, _)| name.id())
            .for_each(|id| directory.skip_ids_past(id));
        let factory = TableFactory { directory: directory.clone(), ..store.factory().clone() };
        let mut version = view.version.clone();
        for memtable in view.memtables.iter().rev() {
            let fresh = Fingerprints::new(store.reader().hasher());
            let tables = compaction::flush_anew(&factory, memtable, visible, &version, fresh)?;
            version = Arc::new(version.with_newest(&tables.keep()));
            meter.advance(memtable.size_bytes() as u64);
        }
        // A bulk load is in the view a moment before its number is visible.
        let flushed = version.tables().map(|table| table.newest_seq()).fold(visible, Seq::max);
        let header = Manifest { flushed, ..Manifest::new(factory.hash_seed, store.identity()) };
        Ok(Draft { factory, version, header })
    }
}

/// A copy that no manifest names yet.
pub struct Draft {
    /// Writes into the copy's directory.
    pub factory: TableFactory,
    /// The original's sealed files, and the copy's own.
    pub version: Arc<Version>,
    header: Manifest,
}

impl Draft {
    pub fn into_manifest(mut self) -> Manifest {
        self.header.set_tables(&self.version);
        self.header
    }
}

/// The blob files, and then the tables.
pub fn sealed_files(version: &Version) -> impl Iterator<Item = (FileName, &ImmutableFile)> {
    let blobs = version.blobs().files().iter();
    let blobs = blobs.filter_map(|file| Some((FileName::Blob(file.id()), file.sealed()?)));
    blobs.chain(version.tables().map(|table| (FileName::Table(table.id()), table.file())))
}

/// Gives `directory` the file `name` of `source`, by a hard link if it can.
pub fn link_or_copy(
    source: &Directory,
    name: FileName,
    file: &ImmutableFile,
    directory: &Directory,
    meter: &Meter,
) -> Result<()> {
    // A link fails across file systems, and for a file that compaction has just replaced.
    match directory.link_from(source, name) {
        Ok(()) => meter.advance(file.size_bytes()),
        Err(_) => copy(file, name, directory, meter, || Ok(()))?,
    }
    Ok(())
}

/// Makes the bytes durable, though not the name. `check` runs on the whole copy, while the disk is
/// still writing it.
pub fn copy(
    source: &ImmutableFile,
    name: FileName,
    directory: &Directory,
    meter: &Meter,
    check: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (file, mut buffer) = (directory.create(name)?, Vec::new());
    for piece in pieces(source) {
        file.write_at(read_piece(source, &piece, &mut buffer)?, piece.start)?;
        meter.advance(piece.end - piece.start);
        file.start_writeback(piece);
    }
    check()?;
    file.sync()
}

pub fn have_same_bytes(one: &ImmutableFile, other: &ImmutableFile, meter: &Meter) -> Result<bool> {
    if one.size_bytes() != other.size_bytes() {
        return Ok(false);
    }
    let (mut ones, mut others) = (Vec::new(), Vec::new());
    for piece in pieces(one) {
        if read_piece(one, &piece, &mut ones)? != read_piece(other, &piece, &mut others)? {
            return Ok(false);
        }
        meter.advance(piece.end - piece.start);
    }
    Ok(true)
}

fn pieces(file: &ImmutableFile) -> impl Iterator<Item = Range<u64>> {
    let size_bytes = file.size_bytes();
    let starts = (0..size_bytes).step_by(PIECE_BYTES as usize);
    starts.map(move |start| start..size_bytes.min(start + PIECE_BYTES))
}

fn read_piece<'b>(
    file: &ImmutableFile,
    piece: &Range<u64>,
    buffer: &'b mut Vec<u8>,
) -> Result<&'b [u8]> {
    buffer.resize((piece.end - piece.start) as usize, 0);
    file.read_ahead(piece.start..piece.end + PIECE_BYTES);
    file.read(piece.start, buffer)?;
    Ok(buffer)
}
