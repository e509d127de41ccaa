//! What can be known of a table without reading it.

use std::sync::Arc;

use super::Compression;
use super::blobs::BlobUse;
use crate::codec::{Decoder, Encode, Format};
use crate::entry::{KeyRange, MAX_VALUE_BYTES, Seq, Timestamp};
use crate::fs::FileId;

/// The most keys in one table.
pub const MAX_KEYS: u32 = 1 << 20;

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

/// Both a table's footer and the manifest hold this.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub id: FileId,
    pub format: Format,
    /// Holds every key and every range delete.
    pub range: KeyRange,
    pub keys: u32,
    pub range_deletes: u64,
    /// The rows as they are stored, with their dictionaries. They come first in the file.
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
    /// The keys, and the values of all their versions, before compression. Zero in format 1.
    pub key_bytes: u64,
    pub value_bytes: u64,
    /// Zero in format 1.
    pub filter_bytes: u64,
    /// Whether every row is stored as the last level stores it.
    pub is_final: bool,
    /// The settings that its rows were written under: one bit for each, by its code. Zero in format 1.
    pub compressions: u8,
    /// The entries in its filters of prefixes.
    pub prefixes: u32,
    /// The blob files that its rows refer to, sorted.
    pub blobs: Arc<[BlobUse]>,
}

impl Summary {
    /// That of a table with nothing in it yet.
    pub fn empty(id: FileId) -> Self {
        Self {
            id,
            format: Format::CURRENT,
            range: KeyRange::everything(),
            keys: 0,
            range_deletes: 0,
            data_bytes: 0,
            deletes: 0,
            old_version_bytes: 0,
            oldest_write: Seq::ZERO,
            newest_seq: Seq::ZERO,
            first_expiry: Timestamp::NEVER,
            last_expiry: Timestamp::EPOCH,
            origin: Origin::TOP,
            key_bytes: 0,
            value_bytes: 0,
            filter_bytes: 0,
            is_final: true,
            compressions: 0,
            prefixes: 0,
            blobs: Arc::default(),
        }
    }

    /// Keys and prefixes together. A job needs about as much memory for either.
    #[inline]
    pub fn filter_entries(&self) -> u64 {
        u64::from(self.keys) + u64::from(self.prefixes)
    }

    /// The bytes of a key and its versions, on average, before compression.
    pub fn mean_row_bytes(&self) -> usize {
        let size_bytes = self.data_bytes.max(self.key_bytes + self.value_bytes);
        (size_bytes / u64::from(self.keys.max(1))).min(MAX_VALUE_BYTES as u64) as usize
    }

    /// The stored bytes of the large values that it refers to.
    pub fn blob_bytes(&self) -> u64 {
        self.blobs.iter().fold(0, |sum, used| sum.saturating_add(used.size_bytes))
    }

    /// Whether all rows were written under `compression`.
    pub fn is_stored_as(&self, compression: Compression) -> bool {
        self.compressions == 1 << compression.code()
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
            self.format as u64,
            self.key_bytes,
            self.value_bytes,
            self.filter_bytes,
            self.is_final.into(),
            self.compressions.into(),
            self.prefixes.into(),
        ];
        numbers.into_iter().for_each(|number| out.put_varint(number));
        out.put_varint(self.blobs.len() as u64);
        let mut previous = FileId(0);
        for &BlobUse { file, size_bytes } in self.blobs.iter() {
            out.put_varint(file.0 - std::mem::replace(&mut previous, file).0);
            out.put_varint(size_bytes);
        }
    }

    /// `encoding` is the format of the file that holds the summary.
    pub fn decode(decoder: &mut Decoder, encoding: Format) -> Option<Self> {
        const MAX_COUNT: u64 = 1 << 50;
        let in_every_format = Self {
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
            format: Format::V1,
            key_bytes: 0,
            value_bytes: 0,
            filter_bytes: 0,
            is_final: false,
            compressions: 0,
            prefixes: 0,
            blobs: Arc::default(),
        };
        if encoding == Format::V1 {
            return Some(in_every_format);
        }
        let mut file = FileId(0);
        let blob_use = |decoder: &mut Decoder| {
            file.0 = file.0.checked_add(decoder.varint()?)?;
            Some(BlobUse { file, size_bytes: decoder.below(MAX_COUNT)? })
        };
        Some(Self {
            format: Format::from_number(decoder.varint()?)?,
            key_bytes: decoder.below(MAX_COUNT)?,
            value_bytes: decoder.below(MAX_COUNT)?,
            filter_bytes: decoder.below(MAX_COUNT)?,
            is_final: decoder.below(2)? == 1,
            compressions: decoder.narrow()?,
            prefixes: decoder.narrow().filter(|&prefixes| prefixes <= in_every_format.keys)?,
            blobs: decoder.list(blob_use)?.into(),
            ..in_every_format
        })
    }
}
