//! Writes a table in two steps: its records first, and its filter once that can be built.

use super::appender::Appender;
use super::footer::{Footer, Origin, Part, Summary, encode_layers};
use super::offsets;
use super::pack::{Compression, Packer};
use super::record::Unit;
use super::seek_index::SeekIndexBuilder;
use super::table::Table;
use crate::entry::{KeyRange, Layer, Seq, Stamp, Timestamp, key_after};
use crate::error::Result;
use crate::filter::frozen::FilterBytes;
use crate::fs::{Directory, FileId, FileName, Reminder};
use crate::slice::Slice;

/// The memory that writing one table may use.
#[derive(Clone, Copy, Debug)]
pub struct Buffers {
    /// The size of each write. A power of two.
    pub write_bytes: usize,
    /// Longer values are not compressed, since that takes a copy.
    pub packed_value_bytes: usize,
}

/// Writes one table's records, in key order.
pub struct TableWriter {
    out: Appender,
    hash_seed: u64,
    salt: u32,
    summary: Summary,
    packer: Packer,
    starts: Vec<u32>,
    seek_index: SeekIndexBuilder,
    first_key: Vec<u8>,
    last_key: Vec<u8>,
}

impl TableWriter {
    /// It writes `piece_bytes`, a power of two, at a time.
    pub fn create(
        directory: &Directory,
        id: FileId,
        hash_seed: u64,
        compression: Compression,
        buffers: Buffers,
    ) -> Result<Self> {
        let file = directory.create(FileName::Table(id))?;
        let salt = id.salt(hash_seed);
        Ok(Self {
            out: Appender::new(file, buffers.write_bytes, salt),
            hash_seed,
            salt,
            summary: Summary::empty(id),
            packer: Packer::new(compression, buffers.packed_value_bytes),
            starts: Vec::new(),
            seek_index: SeekIndexBuilder::default(),
            first_key: Vec::new(),
            last_key: Vec::new(),
        })
    }

    pub fn keys(&self) -> u32 {
        self.summary.keys
    }

    pub fn data_bytes(&self) -> u64 {
        self.out.position() as u64
    }

    pub fn last_key(&self) -> &[u8] {
        &self.last_key
    }

    /// Starts a record with its key's newest version. The key must be above the last one.
    #[inline]
    pub fn add(&mut self, key: &[u8], stamp: Stamp, value: &[u8], has_older: bool) -> Result<()> {
        let offset = u32::try_from(self.out.position()).expect("a table is cut before 4 GiB");
        self.starts.push(offset);
        if self.summary.keys == 0 {
            self.first_key = key.to_vec();
        }
        self.seek_index.add(self.summary.keys, key, &self.first_key);
        key.clone_into(&mut self.last_key);
        self.summary.keys += 1;
        self.add_unit(key, stamp, value, has_older)
    }

    /// Adds the older version that the last one promised.
    pub fn add_older(&mut self, stamp: Stamp, value: &[u8], has_older: bool) -> Result<()> {
        let start = self.data_bytes();
        self.add_unit(&[], stamp, value, has_older)?;
        self.summary.old_version_bytes += self.data_bytes() - start;
        Ok(())
    }

    #[inline]
    fn add_unit(&mut self, key: &[u8], stamp: Stamp, value: &[u8], has_older: bool) -> Result<()> {
        let summary = &mut self.summary;
        summary.newest_seq = summary.newest_seq.max(stamp.seq);
        if stamp.is_delete() {
            summary.deletes += 1;
        } else if stamp.expires_at != Timestamp::NEVER {
            summary.first_expiry = summary.first_expiry.min(stamp.expires_at);
            summary.last_expiry = summary.last_expiry.max(stamp.expires_at);
        }
        let unit = Unit { key, stamp, value: self.packer.pack(value), has_older };
        self.out.append_unit(self.salt.wrapping_add(summary.keys - 1), &unit)
    }

    /// Writes everything but the filter, and closes the file. The table must not be empty.
    pub fn finish(mut self, range_deletes: &[Layer]) -> Result<UnsealedTable> {
        let keys = (self.summary.keys > 0).then(|| KeyRange {
            start: Slice::from(&*self.first_key),
            end: key_after(&self.last_key),
        });
        let deletes = range_deletes.iter().flat_map(Layer::deletes);
        let range = KeyRange::hull(deletes.clone().map(|delete| &delete.range).chain(&keys));
        let summary = Summary {
            range: range.expect("a table has a key or a range delete"),
            range_deletes: deletes.clone().count() as u64,
            data_bytes: self.out.position() as u64,
            newest_seq: deletes.map(|delete| delete.seq).fold(self.summary.newest_seq, Seq::max),
            ..self.summary
        };
        let seek_index = self.seek_index.finish(&self.first_key, &summary.range);
        let mut footer = Footer { summary, hash_seed: self.hash_seed, extents: Default::default() };
        for (part, bytes) in [
            (Part::Offsets, &offsets::encode(&self.starts, footer.summary.data_bytes)[..]),
            (Part::SeekIndex, &seek_index),
            (Part::Dictionary, self.packer.dictionary()),
            (Part::RangeDeletes, &encode_layers(range_deletes)),
            (Part::PageSums, &self.out.end_records()),
        ] {
            footer.extents[part as usize] = self.out.append_part(self.salt, bytes)?;
        }
        let (piece_bytes, written_bytes) = (self.out.piece_bytes(), self.out.position());
        let closed = self.out.finish()?.close_for_now()?;
        Ok(UnsealedTable { footer, piece_bytes, written_bytes, closed })
    }
}

/// A table that lacks only its filter. It holds no descriptor, since a job may have very many.
pub struct UnsealedTable {
    footer: Footer,
    piece_bytes: usize,
    written_bytes: usize,
    closed: Reminder,
}

impl UnsealedTable {
    pub fn summary(&self) -> &Summary {
        &self.footer.summary
    }

    /// Appends the filter and the footer, and syncs the file, though not yet its name.
    pub fn seal(
        self,
        directory: &Directory,
        filter: &FilterBytes,
        oldest_write: Seq,
        origin: Origin,
    ) -> Result<Table> {
        let Self { mut footer, piece_bytes, written_bytes, closed } = self;
        footer.summary = Summary { oldest_write, origin, ..footer.summary };
        let id = footer.summary.id;
        let file = directory.reopen_for_writing(FileName::Table(id))?;
        drop(closed);
        let mut out = Appender::resume(file, piece_bytes, written_bytes);
        for (part, bytes) in [(Part::Locators, &filter.locators), (Part::Gate, &filter.gate)] {
            footer.extents[part as usize] = out.append_part(id.salt(footer.hash_seed), bytes)?;
        }
        out.append(&footer.encode())?;
        let file = out.finish()?;
        file.sync()?;
        Table::map(&file, footer.summary, footer.hash_seed)
    }
}
