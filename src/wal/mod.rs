//! The write-ahead log: one checksummed record for each commit, one file for each memtable.
//!
//! Unsynced blocks reach the disk in any order, so a valid record after a hole proves nothing by
//! itself. Each record therefore carries its sequence number, which shows a hole, and how much of
//! history was already durable when it was written, which tells a torn tail from damage.

mod reader;
mod replay;
mod writer;

pub use reader::LogReader;
pub use replay::{check_holds, replay};
pub use writer::LogWriter;

use crate::codec::{Decoder, checksum};
use crate::entry::Seq;

const HEADER_BYTES: usize = 24;

/// Where a commit stands in history.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    /// The number of the commit's first write.
    pub first: Seq,
    /// Every write up to this one was durable when the commit was logged.
    pub durable: Seq,
}

struct Header {
    payload_crc: u32,
    payload_bytes: u32,
    position: Position,
}

impl Header {
    /// The distance back to the durable write when it is too long to store.
    const NOTHING_DURABLE: u32 = u32::MAX;

    /// Salting with the offset keeps a value that looks like a record from passing as one.
    #[inline]
    fn checksum(log_salt: u32, offset: u64, header: &[u8; HEADER_BYTES]) -> u32 {
        checksum(log_salt.wrapping_add(offset as u32), &header[4..])
    }

    #[inline]
    fn encode(&self, log_salt: u32, offset: u64) -> [u8; HEADER_BYTES] {
        let Position { first, durable } = self.position;
        let distance = u32::try_from(first.0 - durable.0).unwrap_or(Self::NOTHING_DURABLE);
        let mut header = [0; HEADER_BYTES];
        header[4..8].copy_from_slice(&self.payload_crc.to_le_bytes());
        header[8..12].copy_from_slice(&self.payload_bytes.to_le_bytes());
        header[12..16].copy_from_slice(&distance.to_le_bytes());
        header[16..].copy_from_slice(&first.0.to_le_bytes());
        let crc = Self::checksum(log_salt, offset, &header);
        header[..4].copy_from_slice(&crc.to_le_bytes());
        header
    }

    #[inline]
    fn decode(log_salt: u32, offset: u64, header: &[u8; HEADER_BYTES]) -> Option<Self> {
        let mut fields = Decoder(header);
        let (crc, payload_crc, payload_bytes) = (fields.u32()?, fields.u32()?, fields.u32()?);
        let (distance, first) = (fields.u32()?, fields.u64()?);
        // The cheap tests come first, because a search for the next record tries every offset.
        let plausible = payload_bytes > 0 && distance > 0 && (1..Seq::LIMIT).contains(&first);
        if !plausible || Self::checksum(log_salt, offset, header) != crc {
            return None;
        }
        let durable = match distance {
            Self::NOTHING_DURABLE => 0,
            _ => first.checked_sub(distance.into())?,
        };
        let position = Position { first: Seq(first), durable: Seq(durable) };
        Some(Self { payload_crc, payload_bytes, position })
    }
}
