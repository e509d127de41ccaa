//! A frame: the checksummed, perhaps compressed, unit in which a table stores its rows.
//!
//! ```text
//! CRC | stored length × 16 + tag | [raw length] | payload
//! ```
//! Frames say what they are and how long, so a table can be walked without its index. A *group* is
//! a block's frame together with the frames of its large values, which come just before it.

use super::compression::Codec;
use crate::codec::{Decoder, Encode, checksum};
use crate::filter::frozen::Ordinal;

pub const CRC_BYTES: usize = 4;
/// Every frame is followed by enough of its file that this much can be read at its start.
pub const MAX_HEADER_BYTES: usize = 16;
/// A larger block is not compressed, so that a false raw length asks for little memory.
pub const MAX_COMPRESSED_BLOCK_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Block,
    Value,
    Dictionary(Codec),
    /// The last frame of a table's data.
    RangeDeletes,
}

/// How a payload is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packing {
    pub codec: Codec,
    pub uses_dictionary: bool,
    pub raw_len: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub content: Content,
    /// Only blocks and values can be compressed.
    pub packing: Option<Packing>,
    pub stored_len: usize,
}

const FIRST_VALUE_TAG: u8 = 5;
const FIRST_DICTIONARY_TAG: u8 = 10;
const RANGE_DELETES_TAG: u8 = 12;

impl Header {
    /// Appends the header, with zeros for the CRC.
    #[inline]
    pub fn encode(&self, out: &mut impl Encode) {
        let packing =
            self.packing.map_or(0, |p| 1 + 2 * p.codec as u8 + u8::from(p.uses_dictionary));
        let tag = match self.content {
            Content::Block => packing,
            Content::Value => FIRST_VALUE_TAG + packing,
            Content::Dictionary(codec) => FIRST_DICTIONARY_TAG + codec as u8,
            Content::RangeDeletes => RANGE_DELETES_TAG,
        };
        out.put(&[0; CRC_BYTES]);
        out.put_varint((self.stored_len as u64) << 4 | u64::from(tag));
        if let Some(Packing { raw_len, .. }) = self.packing {
            out.put_varint(raw_len as u64);
        }
    }

    /// The header that `bytes` begin with, unchecked, and its length.
    #[inline(always)]
    pub fn decode(bytes: &[u8; MAX_HEADER_BYTES]) -> Option<(Self, usize)> {
        let mut fields = Decoder(&bytes[CRC_BYTES..]);
        let first = fields.below(1 << 44)?;
        let (tag, stored_len) = (first as u8 % 16, usize::try_from(first >> 4).ok()?);
        let (content, packing) = match tag {
            ..FIRST_VALUE_TAG => (Content::Block, tag),
            FIRST_VALUE_TAG..FIRST_DICTIONARY_TAG => (Content::Value, tag - FIRST_VALUE_TAG),
            FIRST_DICTIONARY_TAG..RANGE_DELETES_TAG => {
                (Content::Dictionary(Codec::ALL[usize::from(tag - FIRST_DICTIONARY_TAG)]), 0)
            }
            RANGE_DELETES_TAG => (Content::RangeDeletes, 0),
            _ => return None,
        };
        let packing = match packing.checked_sub(1) {
            None => None,
            Some(code) => {
                let codec = Codec::ALL[usize::from(code / 2)];
                let raw_len =
                    fields.narrow().filter(|&len| len <= codec.max_raw_len(stored_len))?;
                Some(Packing { codec, uses_dictionary: code % 2 == 1, raw_len })
            }
        };
        Some((Self { content, packing, stored_len }, MAX_HEADER_BYTES - fields.0.len()))
    }
}

/// Whether a frame passes its checksum. Its payload is the end of `head`, and then `rest`.
#[inline]
pub fn is_sound(salt: u32, head: &[u8], rest: &[u8]) -> bool {
    let Some((crc, head)) = head.split_first_chunk() else { return false };
    let sum = checksum(salt, head);
    u32::from_le_bytes(*crc) == if rest.is_empty() { sum } else { checksum(sum, rest) }
}

/// The salts of one table's checksums. Each says where its bytes belong, so that sound bytes from
/// another place, which a damaged offset could lead to, fail too.
#[derive(Clone, Copy)]
pub struct Salts(pub u32);

impl Salts {
    /// For dictionaries, range deletes and the sections that the footer lists.
    #[inline]
    pub fn table(self) -> u32 {
        self.0
    }

    /// For the block whose first key is `first`.
    #[inline]
    pub fn block(self, first: Ordinal) -> u32 {
        self.mix(1, first)
    }

    #[inline]
    pub fn seek_page(self, first: Ordinal) -> u32 {
        self.mix(2, first)
    }

    #[inline]
    pub fn partition(self, first: Ordinal) -> u32 {
        self.mix(3, first)
    }

    /// For the filter of prefixes of the partition whose first key is `first`.
    #[inline]
    pub fn prefixes(self, first: Ordinal) -> u32 {
        self.mix(0, first)
    }

    /// For a large value of that block, counted from zero.
    pub fn value(self, first: Ordinal, number: usize) -> u32 {
        self.mix(4u32.wrapping_add(number as u32), first)
    }

    #[inline]
    fn mix(self, place: u32, first: Ordinal) -> u32 {
        self.0.wrapping_add(place << 20).wrapping_add(first)
    }
}
