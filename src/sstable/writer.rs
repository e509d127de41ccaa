//! Writes a table in two steps: its records first, and its filter once that can be built.

use super::footer::{Extent, Footer, Origin, Part, Summary, encode_layers};
use super::offsets;
use super::pack::{Compression, Packer};
use super::pages::PageSummer;
use super::record::Unit;
use super::seek_index::SeekIndexBuilder;
use super::table::Table;
use crate::codec::checksum;
use crate::entry::{KeyRange, Layer, Seq, Stamp, Timestamp, key_after};
use crate::error::Result;
use crate::filter::frozen::FilterBytes;
use crate::fs::{Directory, FileId, FileName, OpenFile, Reminder};
use crate::slice::Slice;

/// Room for the record that fills the buffer, so that the buffer need not double for it.
const OVERFLOW_BYTES: usize = 8 << 10;
/// A value this long goes to the file without a copy.
const UNBUFFERED_FROM_BYTES: usize = 256 << 10;
pub const PART_ALIGNMENT: usize = 64;

/// The memory that writing one table may use.
#[derive(Clone, Copy, Debug)]
pub struct Buffers {
    /// The size of each write. A power of two.
    pub write_bytes: usize,
    /// Longer values are not compressed, since that takes a copy.
    pub packed_value_bytes: usize,
}

/// Appends to a file through a buffer.
struct Appender {
    file: OpenFile,
    buffer: Vec<u8>,
    /// The size and alignment of each write.
    piece_bytes: usize,
    written_bytes: usize,
    /// Sees what is written, until the records end.
    summer: Option<PageSummer>,
}

impl Appender {
    fn new(file: OpenFile, piece_bytes: usize, written_bytes: usize) -> Self {
        let buffer = Vec::with_capacity(piece_bytes + OVERFLOW_BYTES);
        Self { file, buffer, piece_bytes, written_bytes, summer: None }
    }

    fn position(&self) -> usize {
        self.written_bytes + self.buffer.len()
    }

    /// Appends `bytes` after whatever has been put in the buffer directly.
    #[inline]
    fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        loop {
            let until_boundary = self.piece_bytes - (self.written_bytes & (self.piece_bytes - 1));
            let taken = bytes.len().min(until_boundary.saturating_sub(self.buffer.len()));
            self.buffer.extend_from_slice(&bytes[..taken]);
            bytes = &bytes[taken..];
            if self.buffer.len() < until_boundary {
                return Ok(());
            }
            self.write(until_boundary)?;
            self.file.start_writeback(
                (self.written_bytes - until_boundary) as u64..self.written_bytes as u64,
            );
        }
    }

    fn append_unbuffered(&mut self, bytes: &[u8]) -> Result<()> {
        let start = self.written_bytes as u64;
        self.write(self.buffer.len())?;
        self.summer.iter_mut().for_each(|summer| summer.add(bytes));
        self.file.write_at(bytes, self.written_bytes as u64)?;
        self.written_bytes += bytes.len();
        self.file.start_writeback(start..self.written_bytes as u64);
        Ok(())
    }

    /// The page sums of all that has been appended.
    fn end_records(&mut self) -> Vec<u8> {
        let mut summer = self.summer.take().expect("the records end once");
        summer.add(&self.buffer);
        summer.finish()
    }

    fn append_part(&mut self, salt: u32, bytes: &[u8]) -> Result<Extent> {
        let start = self.position().next_multiple_of(PART_ALIGNMENT);
        self.buffer.resize(start - self.written_bytes, 0);
        self.append(bytes)?;
        Ok(Extent { range: start..self.position(), crc: checksum(salt, bytes) })
    }

    fn write(&mut self, len: usize) -> Result<()> {
        self.summer.iter_mut().for_each(|summer| summer.add(&self.buffer[..len]));
        self.file.write_at(&self.buffer[..len], self.written_bytes as u64)?;
        self.buffer.drain(..len);
        self.written_bytes += len;
        Ok(())
    }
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
            out: Appender {
                summer: Some(PageSummer::new(salt)),
                ..Appender::new(file, buffers.write_bytes, 0)
            },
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
        let rest = unit.encode(self.salt.wrapping_add(summary.keys - 1), &mut self.out.buffer);
        if rest.len() < UNBUFFERED_FROM_BYTES {
            self.out.append(rest)
        } else {
            self.out.append_unbuffered(rest)
        }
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
        self.out.write(self.out.buffer.len())?;
        let Appender { piece_bytes, written_bytes, .. } = self.out;
        Ok(UnsealedTable {
            footer,
            piece_bytes,
            written_bytes,
            closed: self.out.file.close_for_now()?,
        })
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
        let mut out = Appender::new(file, piece_bytes, written_bytes);
        for (part, bytes) in [(Part::Locators, &filter.locators), (Part::Gate, &filter.gate)] {
            footer.extents[part as usize] = out.append_part(id.salt(footer.hash_seed), bytes)?;
        }
        out.append(&footer.encode())?;
        out.write(out.buffer.len())?;
        out.file.sync()?;
        Table::map(&out.file, footer.summary, footer.hash_seed)
    }
}
