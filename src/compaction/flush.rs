//! Writes a memtable as tables, with filters built from the fingerprints that its writes computed.
//! Each prefix is hashed here, once for each table that has it.

use super::factory::TableFactory;
use super::new_tables::NewTables;
use super::outputs::{Outputs, Placement};
use super::survive::Survival;
use crate::blob::BlobFiles;
use crate::entry::{Direction, KeyRange, Merge, Seq};
use crate::error::Result;
use crate::filter::frozen::Fingerprints;
use crate::memtable::{MemCursor, Memtable};
use crate::read::Horizon;
use crate::version::{Version, referenced_bytes};

/// Writes the memtable as tables that will lie above `version`.
/// `fingerprints` starts empty, and brings the only hasher that this module sees.
///
/// The memtable must be frozen. Its blob files are sealed, and go with the tables as they are.
pub fn flush(
    factory: &TableFactory,
    memtable: &Memtable,
    version: &Version,
    horizon: &Horizon,
    fingerprints: Fingerprints,
) -> Result<NewTables> {
    let kept = BlobFiles::default();
    let mut new = write(factory, memtable, Seq::LATEST, version, horizon, fingerprints, kept)?;
    let used = referenced_bytes(new.tables());
    for file in memtable.blob_files().iter().filter(|file| used.contains_key(&file.id())) {
        new.add_blob_file(factory.blob_store().seal(file)?);
    }
    Ok(new)
}

/// As [`flush`], for the writes up to `through` and a database that has no readers yet. The large
/// values are copied, so nothing depends on the memtable's blob files.
pub fn flush_anew(
    factory: &TableFactory,
    memtable: &Memtable,
    through: Seq,
    version: &Version,
    fingerprints: Fingerprints,
) -> Result<NewTables> {
    let (horizon, emptied) = (Horizon::timeless(), memtable.blob_files());
    write(factory, memtable, through, version, &horizon, fingerprints, emptied)
}

fn write(
    factory: &TableFactory,
    memtable: &Memtable,
    through: Seq,
    version: &Version,
    horizon: &Horizon,
    mut fingerprints: Fingerprints,
    emptied: BlobFiles,
) -> Result<NewTables> {
    let placement = Placement {
        // Level 0 is one stack.
        stacks: vec![KeyRange::everything()],
        emptied,
        ..Placement::above(version.tables(), memtable.base_seq().plus(1))
    };
    let beneath = placement.beneath.clone();
    let survival = Survival { horizon, beneath: &beneath, through };
    let range_deletes = survival.range_deletes(memtable.range_deletes(Seq::ZERO, through));
    let mut outputs = Outputs::new(factory, placement, range_deletes, memtable.size_bytes() as u64);

    let mut keys = Merge::new(vec![MemCursor::for_flush(memtable, through)], Direction::Forward);
    keys.seek(&[])?;
    while keys.key().is_some() {
        survival.sift_key(&mut keys, |source, survivor| {
            if survivor.is_newest {
                fingerprints.push(source.fingerprint());
            }
            outputs.add_survivor(source, survivor)
        })?;
        outputs.seal_from(&mut fingerprints)?;
    }
    outputs.close_table()?;
    outputs.seal_from(&mut fingerprints)?;
    outputs.finish()
}
