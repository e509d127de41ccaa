//! The write-ahead log: one checksummed record for each commit, one file for each memtable.
//!
//! Unsynced blocks reach the disk in any order, so a valid record after a hole proves nothing by
//! itself. Each record therefore carries its sequence number, which shows a hole, and how much of
//! history was already durable when it was written, which tells a torn tail from damage.

mod append;
mod reader;
mod replay;
mod sync_mark;
mod tail;
mod writer;

pub use reader::LogReader;
pub use replay::{CheckValues, check_holds, replay};
pub use sync_mark::{SyncMark, SyncMarkWriter};
pub use tail::{Apply, Tail};
pub use writer::LogWriter;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::codec::{checksum, salt_for};
use crate::entry::Seq;

const HEADER_BYTES: usize = size_of::<Header>();

/// Where a commit stands in history.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    /// The number of the commit's first write.
    pub first: Seq,
    /// Every write up to this one was durable when the commit was logged.
    pub durable: Seq,
}

/// What comes before a record's payload, as it lies in the file.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    /// Covers the fields below. It is salted with the record's offset too, so that a value that
    /// looks like a record cannot pass as one.
    crc: U32,
    payload_crc: U32,
    payload_bytes: U32,
    /// How far the last durable write lies before `first`.
    durable_distance: U32,
    first: U64,
}

impl Header {
    /// The distance back to the durable write when it is too long to store.
    const NOTHING_DURABLE: u32 = u32::MAX;

    #[inline]
    fn new(log_salt: u32, offset: u64, position: Position, payload: &[u8]) -> Self {
        let Position { first, durable } = position;
        let distance = u32::try_from(first.0 - durable.0).unwrap_or(Self::NOTHING_DURABLE);
        let mut header = Self {
            crc: U32::ZERO,
            payload_crc: checksum(log_salt, payload).into(),
            payload_bytes: u32::try_from(payload.len()).expect("a batch is under 4 GiB").into(),
            durable_distance: distance.into(),
            first: first.0.into(),
        };
        header.crc = header.expected_crc(log_salt, offset).into();
        header
    }

    /// `None` unless this is a sound header for that place in that log.
    #[inline]
    fn position(&self, log_salt: u32, offset: u64) -> Option<Position> {
        let (distance, first) = (self.durable_distance.get(), self.first.get());
        // The cheap tests come first, because a search for the next record tries every offset.
        let plausible = self.payload_bytes > 0 && distance > 0 && (1..Seq::LIMIT).contains(&first);
        if !plausible || self.crc != self.expected_crc(log_salt, offset) {
            return None;
        }
        let durable = match distance {
            Self::NOTHING_DURABLE => 0,
            _ => first.checked_sub(distance.into())?,
        };
        Some(Position { first: Seq(first), durable: Seq(durable) })
    }

    /// The salt of the log in which this would be a sound first header.
    fn implied_salt(&self) -> u32 {
        salt_for(self.crc.get(), self.covered_bytes())
    }

    #[inline]
    fn expected_crc(&self, log_salt: u32, offset: u64) -> u32 {
        checksum(log_salt.wrapping_add(offset as u32), self.covered_bytes())
    }

    #[inline]
    fn covered_bytes(&self) -> &[u8] {
        &self.as_bytes()[size_of::<U32>()..]
    }
}
