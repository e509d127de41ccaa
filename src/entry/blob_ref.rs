//! What the log, the memtables and the tables hold in place of a large value.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::fs::FileId;

/// Where a large value lies, and how to check and decode it. It is the value of a
/// [`Kind::Blob`](super::Kind::Blob).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlobRef {
    pub file: FileId,
    pub offset: u64,
    pub stored_len: u32,
    pub raw_len: u32,
    /// Covers the stored bytes.
    pub crc: u32,
    /// The code of the setting that it was written under, which also names its codec.
    pub compression: u8,
}

/// Its size is fixed, so that a commit can fill in the place after the rest is encoded.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Encoded {
    file: U64,
    offset: U64,
    stored_len: U32,
    raw_len: U32,
    crc: U32,
    compression: u8,
}

impl BlobRef {
    pub const BYTES: usize = size_of::<Encoded>();

    pub fn is_compressed(&self) -> bool {
        self.stored_len != self.raw_len
    }

    pub fn encode(&self) -> [u8; Self::BYTES] {
        zerocopy::transmute!(Encoded {
            file: self.file.0.into(),
            offset: self.offset.into(),
            stored_len: self.stored_len.into(),
            raw_len: self.raw_len.into(),
            crc: self.crc.into(),
            compression: self.compression,
        })
    }

    /// The fields are checked when the value is read. Bytes of another length lead to file 0, which
    /// no database has.
    pub fn decode(bytes: &[u8]) -> Self {
        let encoded = Encoded::read_from_bytes(bytes).unwrap_or_else(|_| Encoded::new_zeroed());
        Self {
            file: FileId(encoded.file.get()),
            offset: encoded.offset.get(),
            stored_len: encoded.stored_len.get(),
            raw_len: encoded.raw_len.get(),
            crc: encoded.crc.get(),
            compression: encoded.compression,
        }
    }
}
