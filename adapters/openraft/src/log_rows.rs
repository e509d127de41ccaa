//! How log entries lie in rows.
//!
//! An entry's key is its index, big-endian, so that key order is log order. A long entry goes on in
//! further rows, whose keys add a part's number. The log so takes an entry with a value that is too
//! long for the database, and leaves it to the state machine to refuse.
//!
//! An entry may be too long for one commit as well. Its first row, the head, is therefore written
//! last, and the entry exists only once that does. Rows with no head are an append that is under
//! way, or that a crash cut short, and lie past the end of the log.

use std::io;
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::ops::RangeBounds;

use chastka::{Batch, Cursor, Keyspace, Readable, Snapshot, Writable};
use serde::de::DeserializeOwned;

use crate::codec::decode;

const PART_BYTES: usize = 16 << 20;
const INDEX_BYTES: usize = size_of::<u64>();

fn key(index: u64, part: u32) -> Vec<u8> {
    let mut key = index.to_be_bytes().to_vec();
    if part > 0 {
        key.extend(part.to_be_bytes());
    }
    key
}

fn index_in(key: &[u8]) -> io::Result<u64> {
    let index = key.first_chunk().map(|&bytes| u64::from_be_bytes(bytes));
    index.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "a key of the log is too short"))
}

/// The keys of all the parts of the entries in `indexes`.
pub fn keys(indexes: impl RangeBounds<u64>) -> (Bound<Vec<u8>>, Bound<Vec<u8>>) {
    let bound = |bound, included_part, excluded_part| match bound {
        Included(&index) => Included(key(index, included_part)),
        Excluded(&index) => Excluded(key(index, excluded_part)),
        Unbounded => Unbounded,
    };
    (bound(indexes.start_bound(), 0, u32::MAX), bound(indexes.end_bound(), u32::MAX, 0))
}

/// The keys and values of an entry's rows, in the order in which they must be committed.
pub fn split(index: u64, encoded: &[u8]) -> impl Iterator<Item = (Vec<u8>, &[u8])> {
    let mut rows = encoded.chunks(PART_BYTES).zip(0..);
    let head = rows.next();
    rows.chain(head).map(move |(bytes, part)| (key(index, part), bytes))
}

/// Removes what an unfinished append left at `index`, which a new entry would take for its own.
pub fn remove_unfinished(batch: &mut Batch, log: &Keyspace, index: u64) -> io::Result<()> {
    if log.contains_key(key(index, 1))? {
        batch.remove_range(log, keys(index..=index));
    }
    Ok(())
}

/// The index of the last whole entry.
pub fn last_index(now: &Snapshot, log: &Keyspace) -> io::Result<Option<u64>> {
    for key in now.iter(log).keys().rev() {
        let key = key?;
        if key.len() <= INDEX_BYTES {
            return index_in(&key).map(Some);
        }
    }
    Ok(None)
}

/// The whole entries under `rows`, a cursor over [`keys`].
pub fn read<E: DeserializeOwned>(mut rows: Cursor) -> io::Result<Vec<E>> {
    let (mut entries, mut encoded, mut head) = (Vec::new(), Vec::new(), None);
    while let Some(row) = rows.next_row()? {
        let index = index_in(row.key())?;
        if row.key().len() == INDEX_BYTES && head.replace(index).is_some() {
            entries.push(decode(&encoded)?);
            encoded.clear();
        }
        if head == Some(index) {
            encoded.extend_from_slice(row.value());
        }
    }
    if head.is_some() {
        entries.push(decode(&encoded)?);
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_head_is_written_last() {
        let encoded = vec![0; 2 * PART_BYTES + 1];
        let rows: Vec<_> = split(7, &encoded).map(|(key, bytes)| (key, bytes.len())).collect();
        assert_eq!(rows, [(key(7, 1), PART_BYTES), (key(7, 2), 1), (key(7, 0), PART_BYTES)]);
    }
}
