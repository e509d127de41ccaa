//! Writes a memtable as tables, with filters built from the fingerprints that its writes computed.
//! Each prefix is hashed here, once for each table that has it.

use super::factory::TableFactory;
use super::outputs::{NewTables, Outputs, Placement};
use super::survive::Survival;
use crate::entry::{Direction, KeyRange, Merge, Seq};
use crate::error::Result;
use crate::filter::frozen::Fingerprints;
use crate::memtable::{MemCursor, Memtable};
use crate::read::Horizon;
use crate::version::Version;

/// Writes the memtable's writes up to `through` as tables that will lie above `version`.
/// `fingerprints` starts empty, and brings the only hasher that this module sees.
pub fn flush(
    factory: &TableFactory,
    memtable: &Memtable,
    through: Seq,
    version: &Version,
    horizon: &Horizon,
    mut fingerprints: Fingerprints,
) -> Result<NewTables> {
    let placement = Placement {
        // Level 0 is one stack.
        stacks: vec![KeyRange::everything()],
        ..Placement::above(version.tables(), memtable.base_seq().plus(1))
    };
    let beneath = placement.beneath.clone();
    let survival = Survival { horizon, beneath: &beneath, through };
    let range_deletes = survival.range_deletes(memtable.range_deletes(Seq::ZERO, through));
    let mut outputs = Outputs::new(factory, placement, range_deletes, memtable.size_bytes() as u64);

    let mut keys =
        Merge::new(vec![MemCursor::new(memtable, Direction::Forward, through)], Direction::Forward);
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
    Ok(outputs.finish())
}
