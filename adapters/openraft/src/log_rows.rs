//! How log entries lie in rows.
//!
//! An entry's key is its index, big-endian, so that key order is log order. A long entry goes on in
//! further rows, whose keys add a part's number. The log so takes an entry with a value that is too
//! long for the database, and leaves it to the state machine to refuse.

use std::io;
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::ops::RangeBounds;

use chastka::{Batch, Cursor, Keyspace, Writable};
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

pub fn index_in(key: &[u8]) -> io::Result<u64> {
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

pub fn write(batch: &mut Batch, log: &Keyspace, index: u64, encoded: &[u8]) {
    for (bytes, part) in encoded.chunks(PART_BYTES).zip(0..) {
        batch.insert(log, key(index, part), bytes);
    }
}

/// The entries under `rows`, a cursor over [`keys`].
pub fn read<E: DeserializeOwned>(mut rows: Cursor) -> io::Result<Vec<E>> {
    let (mut entries, mut encoded) = (Vec::new(), Vec::new());
    while let Some(row) = rows.next_row()? {
        if row.key().len() == INDEX_BYTES && !encoded.is_empty() {
            entries.push(decode(&encoded)?);
            encoded.clear();
        }
        encoded.extend_from_slice(row.value());
    }
    if !encoded.is_empty() {
        entries.push(decode(&encoded)?);
    }
    Ok(entries)
}
