//! The end of a table file: its summary, and where its sections are.

use std::ops::Range;

use super::compression::Codec;
use super::frame::{Content, Salts};
use super::summary::Summary;
use crate::codec::{Decoder, Encode, Envelope, Format, checksum};
use crate::entry::{KeyRange, Layer, RangeDelete, Seq};
use crate::error::{Error, Result};
use crate::fs::{Directory, FileId, FileName, ImmutableFile};

const ENVELOPE: Envelope = Envelope { magic: *b"chastkaT" };
/// A footer holds two keys and some numbers.
const MAX_FOOTER_BYTES: u64 = 256 << 10;

/// Names a section. A reader passes over tags that it does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(pub u64);

impl Tag {
    pub const PARTITIONS: Self = Self(1);
    pub const SEEK_DIRECTORY: Self = Self(2);
    pub const RANGE_DELETES: Self = Self(3);
    pub const LZ4_DICTIONARY: Self = Self(4);
    pub const ZSTD_DICTIONARY: Self = Self(5);
    pub const BLOB_SPREAD: Self = Self(6);

    pub fn dictionary(codec: Codec) -> Self {
        if codec == Codec::Lz4 { Self::LZ4_DICTIONARY } else { Self::ZSTD_DICTIONARY }
    }

    fn name(self) -> &'static str {
        match self {
            Self::PARTITIONS => "list of partitions",
            Self::SEEK_DIRECTORY => "seek directory",
            Self::RANGE_DELETES => "list of range deletes",
            Self::LZ4_DICTIONARY | Self::ZSTD_DICTIONARY => "compression dictionary",
            Self::BLOB_SPREAD => "list of the sizes of large values",
            _ => "index or filter",
        }
    }
}

impl Content {
    /// The tag under which the footer lists such a frame's payload, if it does.
    pub fn tag(self) -> Option<Tag> {
        match self {
            Self::Dictionary(codec) => Some(Tag::dictionary(codec)),
            Self::RangeDeletes => Some(Tag::RANGE_DELETES),
            Self::Block | Self::Value => None,
        }
    }
}

/// A part of a table that is read and checked whole.
#[derive(Clone, Debug)]
pub struct Section {
    pub tag: Tag,
    pub extent: Range<u64>,
    pub crc: u32,
}

impl Section {
    pub fn new(tag: Tag, at: u64, bytes: &[u8], salts: Salts) -> Self {
        Self { tag, extent: at..at + bytes.len() as u64, crc: checksum(salts.table(), bytes) }
    }

    /// Reads a place and a checksum, for a file of `file_bytes`.
    pub fn decode(tag: Tag, decoder: &mut Decoder, file_bytes: u64) -> Option<Self> {
        let start = decoder.varint()?;
        let end = start.checked_add(decoder.varint()?).filter(|&end| end <= file_bytes)?;
        Some(Self { tag, extent: start..end, crc: decoder.u32()? })
    }

    /// A checked copy.
    pub fn read(&self, file: &ImmutableFile, salts: Salts) -> Result<Vec<u8>> {
        file.read_ahead(self.extent.clone());
        let mut bytes = vec![0; (self.extent.end - self.extent.start) as usize];
        file.read(self.extent.start, &mut bytes)?;
        if checksum(salts.table(), &bytes) != self.crc {
            return Err(self.damage(file, "fails its checksum"));
        }
        Ok(bytes)
    }

    #[cold]
    pub fn damage(&self, file: &ImmutableFile, fault: &str) -> Error {
        Error::corruption(
            file.path(),
            self.extent.start,
            format!("the {} {fault}", self.tag.name()),
        )
    }
}

#[derive(Clone)]
pub struct Footer {
    pub summary: Summary,
    pub hash_seed: u64,
    pub sections: Vec<Section>,
}

impl Footer {
    pub fn encode(&self) -> Vec<u8> {
        let mut body = Vec::new();
        self.summary.encode(&mut body);
        body.put(&self.hash_seed.to_le_bytes());
        body.put_varint(self.sections.len() as u64);
        for Section { tag, extent, crc } in &self.sections {
            body.put_varint(tag.0);
            body.put_varint(extent.start);
            body.put_varint(extent.end - extent.start);
            body.put(&crc.to_le_bytes());
        }
        ENVELOPE.seal(body)
    }

    /// What a table says of itself, for when no manifest does.
    pub fn of_table(directory: &Directory, id: FileId) -> Result<Self> {
        Self::read(&directory.open_immutable(FileName::Table(id))?)
    }

    /// Reads and checks the footer of a table of any format. Its sections lie within the file.
    pub fn read(file: &ImmutableFile) -> Result<Self> {
        let size_bytes = file.size_bytes();
        let (tail, tail_at) = read_tail(file, MAX_FOOTER_BYTES)?;
        ENVELOPE.open(file.path(), &tail, tail_at, |body, format| {
            let (summary, hash_seed) = (Summary::decode(body, format)?, body.u64()?);
            let sections = match format {
                Format::V1 => super::format1::decode_sections(body, size_bytes)?,
                Format::V2 => {
                    body.list(|body| Section::decode(Tag(body.varint()?), body, size_bytes))?
                }
            };
            let fits = summary.format == format && summary.data_bytes <= size_bytes;
            fits.then_some(Self { summary, hash_seed, sections })
        })
    }

    pub fn section(&self, tag: Tag, file: &ImmutableFile) -> Result<&Section> {
        self.sections.iter().find(|section| section.tag == tag).ok_or_else(|| {
            Error::corruption(file.path(), file.size_bytes(), format!("the {} is lost", tag.name()))
        })
    }
}

/// As much of a file's end as its envelope claims, up to `most_bytes`, and where that starts.
pub fn read_tail(file: &ImmutableFile, most_bytes: u64) -> Result<(Vec<u8>, u64)> {
    let tail = |len: u64| {
        let mut tail = vec![0; len.min(file.size_bytes()).min(most_bytes) as usize];
        let tail_at = file.size_bytes() - tail.len() as u64;
        file.read(tail_at, &mut tail).map(|()| (tail, tail_at))
    };
    tail(Envelope::claimed_bytes(&tail(Envelope::TRAILER_BYTES as u64)?.0))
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
