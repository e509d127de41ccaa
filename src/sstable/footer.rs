//! What a table says about itself: where its parts are, and what it holds.

use std::ops::Range;
use std::path::Path;

use super::offsets::OffsetsShape;
use crate::codec::{Decoder, Encode, Envelope};
use crate::entry::{KeyRange, Layer, RangeDelete, Seq, Timestamp};
use crate::error::Result;
use crate::filter::frozen::{MAX_KEYS, Shape};
use crate::fs::FileId;

const ENVELOPE: Envelope = Envelope { magic: *b"chastkaT" };

/// The parts that follow the records, in file order. Each is checked whole, on first use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Offsets,
    SeekIndex,
    Dictionary,
    RangeDeletes,
    PageSums,
    Locators,
    Gate,
}

impl Part {
    pub const ALL: [Self; 7] = [
        Self::Offsets,
        Self::SeekIndex,
        Self::Dictionary,
        Self::RangeDeletes,
        Self::PageSums,
        Self::Locators,
        Self::Gate,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Offsets => "offset array",
            Self::SeekIndex => "seek index",
            Self::Dictionary => "compression dictionary",
            Self::RangeDeletes => "list of range deletes",
            Self::PageSums => "list of page checksums",
            Self::Locators => "filter's locator array",
            Self::Gate => "filter's gate",
        }
    }
}

/// Where one [`Part`] is.
#[derive(Clone, Default)]
pub struct Extent {
    pub range: Range<usize>,
    pub crc: u32,
}

/// Where a table stood when it was written. It lets a repair order tables without a manifest: of
/// two tables that share a key, the one with the greater origin and then id has the newer version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin(u64);

impl Origin {
    /// Nothing older overlapped it.
    pub const FOUNDATION: Self = Self(0);
    /// It was written to level 0.
    pub const TOP: Self = Self(u8::MAX as u64);

    pub fn above_last_level(levels: usize) -> Self {
        Self(levels as u64 + 1)
    }
}

/// What can be known of a table without reading it. Both its footer and the manifest hold this.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub id: FileId,
    /// Holds every key and every range delete.
    pub range: KeyRange,
    pub keys: u32,
    pub range_deletes: u64,
    /// The records together.
    pub data_bytes: u64,
    /// Versions that are deletes.
    pub deletes: u64,
    /// Versions that are not their key's newest. Only snapshots read those.
    pub old_version_bytes: u64,
    /// No write in the table is older than this, whatever number it is stored with.
    pub oldest_write: Seq,
    /// The highest stored sequence number.
    pub newest_seq: Seq,
    /// [`Timestamp::NEVER`] if no row expires.
    pub first_expiry: Timestamp,
    pub last_expiry: Timestamp,
    pub origin: Origin,
}

impl Summary {
    /// That of a table with nothing in it yet.
    pub fn empty(id: FileId) -> Self {
        Self {
            id,
            range: KeyRange::everything(),
            keys: 0,
            range_deletes: 0,
            data_bytes: 0,
            deletes: 0,
            old_version_bytes: 0,
            oldest_write: Seq::ZERO,
            newest_seq: Seq::ZERO,
            first_expiry: Timestamp::NEVER,
            last_expiry: Timestamp::DELETED,
            origin: Origin::TOP,
        }
    }

    /// Whether the table could shrink, by `now`, even if it were merged with no other.
    pub fn may_hold_dead_versions(&self, now: Timestamp) -> bool {
        self.deletes + self.range_deletes + self.old_version_bytes > 0 || self.first_expiry <= now
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        self.range.encode(out);
        let numbers = [
            self.id.0,
            self.keys.into(),
            self.range_deletes,
            self.data_bytes,
            self.deletes,
            self.old_version_bytes,
            self.oldest_write.0,
            self.newest_seq.0,
            self.first_expiry.0,
            self.last_expiry.0,
            self.origin.0,
        ];
        numbers.into_iter().for_each(|number| out.put_varint(number));
    }

    pub fn decode(decoder: &mut Decoder) -> Option<Self> {
        const MAX_COUNT: u64 = 1 << 44;
        Some(Self {
            range: KeyRange::decode(decoder)?,
            id: FileId(decoder.below(FileId::LIMIT)?),
            keys: decoder.narrow().filter(|&keys| keys <= MAX_KEYS)?,
            range_deletes: decoder.below(MAX_COUNT)?,
            data_bytes: decoder.below(MAX_COUNT)?,
            deletes: decoder.below(MAX_COUNT)?,
            old_version_bytes: decoder.below(MAX_COUNT)?,
            oldest_write: Seq(decoder.below(Seq::LIMIT)?),
            newest_seq: Seq(decoder.below(Seq::LIMIT)?),
            first_expiry: Timestamp(decoder.varint()?),
            last_expiry: Timestamp(decoder.varint()?),
            origin: Origin(decoder.varint()?),
        })
    }
}

/// The end of a table file.
pub struct Footer {
    pub summary: Summary,
    pub hash_seed: u64,
    pub extents: [Extent; Part::ALL.len()],
}

impl Footer {
    pub fn encode(&self) -> Vec<u8> {
        let mut body = Vec::new();
        self.summary.encode(&mut body);
        body.put(&self.hash_seed.to_le_bytes());
        for Extent { range, crc } in &self.extents {
            body.put_varint(range.start as u64);
            body.put_varint(range.len() as u64);
            body.put(&crc.to_le_bytes());
        }
        ENVELOPE.seal(body)
    }

    /// Reads the footer at the end of `file`. Its extents lie within the file, and fit its keys.
    pub fn decode(path: &Path, file: &[u8]) -> Result<(Self, Shape)> {
        ENVELOPE.open(path, file, |body| {
            let (summary, hash_seed) = (Summary::decode(body)?, body.u64()?);
            let mut extents: [Extent; Part::ALL.len()] = Default::default();
            for extent in &mut extents {
                let start: usize = body.narrow()?;
                *extent =
                    Extent { range: start..start.checked_add(body.narrow()?)?, crc: body.u32()? };
                file.get(extent.range.clone())?;
            }
            let len = |part: Part| extents[part as usize].range.len();
            let shape = Shape::new(summary.keys, len(Part::Gate), len(Part::Locators)).ok()?;
            let fits = summary.data_bytes <= file.len() as u64
                && OffsetsShape::new(summary.keys, summary.data_bytes, len(Part::Offsets))
                    .is_some()
                && len(Part::PageSums) as u64 == super::pages::size_bytes(summary.data_bytes)
                && len(Part::SeekIndex) == super::seek_index::size_bytes(summary.keys);
            fits.then_some((Self { summary, hash_seed, extents }, shape))
        })
    }
}

/// A table's range deletes: one layer for each group of snapshots that sees them differently.
pub fn encode_layers(layers: &[Layer]) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_varint(layers.len() as u64);
    for layer in layers {
        out.put_varint(layer.deletes().len() as u64);
        for delete in layer.deletes() {
            delete.range.encode(&mut out);
            out.put_varint(delete.seq.0);
        }
    }
    out
}

pub fn decode_layers(bytes: &[u8]) -> Option<Vec<Layer>> {
    let delete = |decoder: &mut Decoder| {
        Some(RangeDelete {
            range: KeyRange::decode(decoder)?,
            seq: Seq(decoder.below(Seq::LIMIT)?),
        })
    };
    Decoder(bytes).list(|decoder| Layer::from_sorted(decoder.list(delete)?))
}
