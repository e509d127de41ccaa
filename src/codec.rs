//! The pieces that every file format shares: integers, byte strings, checksums and the envelope.

use std::path::Path;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::error::{Error, Result};

/// A version of the format on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Written by release 0.1.0. It is only read.
    V1 = 1,
    V2 = 2,
}

impl Format {
    /// What this release writes.
    pub const CURRENT: Self = Self::V2;

    pub fn from_number(number: u64) -> Option<Self> {
        [Self::V1, Self::V2].into_iter().find(|&format| format as u64 == number)
    }
}

/// CRC-32 of `bytes`. The `salt` says where they belong, so that misplaced bytes fail too.
#[inline]
pub fn checksum(salt: u32, bytes: &[u8]) -> u32 {
    // Our own fuzz targets must reach what lies behind a checksum.
    if cfg!(all(fuzzing, feature = "internals")) {
        return 0;
    }
    let mut hasher = crc32fast::Hasher::new_with_initial(salt);
    hasher.update(bytes);
    hasher.finalize()
}

/// The salt for which the [`checksum`] of `bytes` is `crc`. It runs the CRC backwards.
pub fn salt_for(crc: u32, bytes: &[u8]) -> u32 {
    const POLYNOMIAL: u32 = 0xedb8_8320;
    let undo_bit = |state: u32, _| match state >> 31 {
        0 => state << 1,
        _ => (state ^ POLYNOMIAL) << 1 | 1,
    };
    !bytes.iter().rfold(!crc, |state, &byte| (0..8).fold(state, undo_bit) ^ u32::from(byte))
}

/// A growing buffer of encoded fields.
pub trait Encode {
    fn put(&mut self, bytes: &[u8]);

    fn put_u8(&mut self, byte: u8);

    /// LEB128: seven bits a byte, low bits first.
    #[inline]
    fn put_varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.put_u8(number as u8 | 0x80);
            number >>= 7;
        }
        self.put_u8(number as u8);
    }

    /// A length, then that many bytes.
    #[inline]
    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_varint(bytes.len() as u64);
        self.put(bytes);
    }
}

impl Encode for Vec<u8> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }

    #[inline]
    fn put_u8(&mut self, byte: u8) {
        self.push(byte);
    }
}

impl<const N: usize> Encode for smallvec::SmallVec<u8, N> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice_copy(bytes);
    }

    #[inline]
    fn put_u8(&mut self, byte: u8) {
        self.push(byte);
    }
}

/// Reads what [`Encode`] wrote. `None` means that the bytes are malformed.
#[derive(Clone, Copy)]
pub struct Decoder<'a>(pub &'a [u8]);

impl<'a> Decoder<'a> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    #[inline]
    pub fn u8(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(*self.take(4)?.first_chunk()?))
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(*self.take(8)?.first_chunk()?))
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Option<u64> {
        let (number, rest) = match *self.0 {
            [low @ ..0x80, ref rest @ ..] => (u64::from(low), rest),
            [low, high @ ..0x80, ref rest @ ..] => {
                (u64::from(low & 0x7f) | u64::from(high) << 7, rest)
            }
            _ => return self.long_varint(),
        };
        self.0 = rest;
        Some(number)
    }

    #[inline]
    fn long_varint(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.u8()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    /// A varint that must be less than `limit`.
    #[inline(always)]
    pub fn below(&mut self, limit: u64) -> Option<u64> {
        self.varint().filter(|&number| number < limit)
    }

    /// A varint that must fit a narrower type.
    #[inline(always)]
    pub fn narrow<T: TryFrom<u64>>(&mut self) -> Option<T> {
        self.varint()?.try_into().ok()
    }

    #[inline]
    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.narrow()?;
        self.take(len)
    }

    /// A count, then that many items. Memory grows with the items found, not with the count.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.varint()?).map(|_| item(self)).collect()
    }
}

/// What ends a manifest and a table: `body | body length | format version | magic | CRC`.
///
/// Every format version keeps this shape, so that a newer file can be told from a damaged one.
pub struct Envelope {
    pub magic: [u8; 8],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Trailer {
    body_bytes: U64,
    version: U32,
    magic: [u8; 8],
    /// Covers the body and the fields above.
    crc: U32,
}

impl Envelope {
    pub const TRAILER_BYTES: usize = size_of::<Trailer>();

    pub fn seal(&self, mut body: Vec<u8>) -> Vec<u8> {
        let (body_bytes, version) = ((body.len() as u64).into(), (Format::CURRENT as u32).into());
        body.put(Trailer { body_bytes, version, magic: self.magic, crc: U32::ZERO }.as_bytes());
        let (covered, crc) = body.split_last_chunk_mut().expect("it ends in a trailer");
        *crc = checksum(0, covered).to_le_bytes();
        body
    }

    /// The size of the envelope that ends in `trailer`, by its unchecked length field.
    pub fn claimed_bytes(trailer: &[u8]) -> u64 {
        let body_bytes = Trailer::read_from_bytes(trailer).map_or(0, |it| it.body_bytes.get());
        body_bytes.saturating_add(Self::TRAILER_BYTES as u64)
    }

    /// Checks the envelope at the end of a file, and decodes all of its body. `tail` is the file
    /// from `tail_at` on.
    pub fn open<T>(
        &self,
        path: &Path,
        tail: &[u8],
        tail_at: u64,
        decode: impl FnOnce(&mut Decoder, Format) -> Option<T>,
    ) -> Result<T> {
        let trailer_at = tail.len().saturating_sub(Self::TRAILER_BYTES);
        let damaged = |at: usize, reason| Error::corruption(path, tail_at + at as u64, reason);
        let Ok(trailer) = Trailer::read_from_bytes(&tail[trailer_at..]) else {
            return Err(damaged(0, "the file is too short"));
        };
        let (body_bytes, version) = (trailer.body_bytes.get(), trailer.version.get());
        if trailer.magic != self.magic || body_bytes > trailer_at as u64 {
            return Err(damaged(trailer_at, "the file does not end as it should"));
        }
        let body_at = trailer_at - body_bytes as usize;
        if checksum(0, &tail[body_at..tail.len() - size_of::<U32>()]) != trailer.crc.get() {
            return Err(damaged(body_at, "the metadata fails its checksum"));
        }
        let supported = Format::CURRENT as u32;
        if version > supported {
            return Err(Error::NewerFormat { path: path.to_owned(), found: version, supported });
        }
        let mut body = Decoder(&tail[body_at..trailer_at]);
        let decoded =
            Format::from_number(version.into()).and_then(|format| decode(&mut body, format));
        decoded
            .filter(|_| body.is_empty())
            .ok_or_else(|| damaged(body_at, "the metadata is malformed"))
    }
}
