//! Writes a table in two steps: its rows first, and its filters once those can be built.

use std::sync::Arc;

use super::appender::Appender;
use super::blobs::{BlobSpread, BlobTally};
use super::block::{BlockBuilder, Stored};
use super::footer::{Footer, Section, Tag, encode_layers};
use super::frame::{Content, Salts};
use super::frame_writer::{FrameWriter, NewFrame, WrittenFrames};
use super::index::Partition;
use super::offsets::Offsets;
use super::partitioner::{CROWDED_BLOCK_BYTES, Cut, Form, Partitioner, Plan};
use super::prefixes::PrefixFilter;
use super::seek_index::SeekIndexBuilder;
use super::summary::{Origin, Summary};
use super::table::{Table, TableStore};
use crate::codec::checksum;
use crate::entry::{
    BlobRef, KeyRange, Layer, Prefix, Seq, Stamp, Timestamp, common_prefix_len, key_after,
    separator,
};
use crate::error::Result;
use crate::filter::frozen::{Destination, Filter, Ordinal, Shape, WantedFilter};
use crate::fs::{FileId, FileName, InodePin};
use crate::slice::Slice;

/// A value this long gets a frame of its own, so that reading its key does not cost reading it.
const LARGE_VALUE_BYTES: usize = 2 << 10;
/// Each block repeats what its first key shares with the key before. Only this much of that counts
/// towards its size, or else keys with a long common prefix would have a block each.
const COUNTED_PREFIX_BYTES: usize = 64;

/// The memory that writing one table may use.
#[derive(Clone, Copy, Debug)]
pub struct Buffers {
    /// The size of each write. A power of two.
    pub write_bytes: usize,
    /// How much is held back to train a dictionary on.
    pub sample_bytes: usize,
    /// Longer values are not compressed, since that takes a copy.
    pub packed_value_bytes: usize,
}

/// Writes one table's rows, in key order.
pub struct TableWriter {
    frames: FrameWriter,
    hash_seed: u64,
    salts: Salts,
    write_bytes: usize,
    summary: Summary,
    blobs: BlobTally,
    blob_spread: BlobSpread,
    /// That of the open partition, and that of the next key if it must start another.
    form: Form,
    next_form: Option<Form>,
    partitioner: Partitioner,
    block: BlockBuilder,
    block_first: Ordinal,
    values_apart: usize,
    encoded_block: Vec<u8>,
    seek_index: SeekIndexBuilder,
    first_key: Slice,
    last_key: Vec<u8>,
    /// The length of the last key's prefix, if no key before it has that. Otherwise zero.
    begun_prefix_len: usize,
}

impl TableWriter {
    pub fn create(store: &TableStore, id: FileId, form: Form, buffers: Buffers) -> Result<Self> {
        let file = store.directory.create(FileName::Table(id))?;
        let salts = Salts(id.salt(store.hash_seed));
        Ok(Self {
            frames: FrameWriter::new(Appender::new(file, buffers.write_bytes, 0), salts, buffers),
            hash_seed: store.hash_seed,
            salts,
            write_bytes: buffers.write_bytes,
            summary: Summary::empty(id),
            blobs: BlobTally::default(),
            blob_spread: BlobSpread::default(),
            form,
            next_form: Some(form),
            partitioner: Partitioner::default(),
            block: BlockBuilder::default(),
            block_first: 0,
            values_apart: 0,
            encoded_block: Vec::new(),
            seek_index: SeekIndexBuilder::default(),
            first_key: Slice::default(),
            last_key: Vec::new(),
            begun_prefix_len: 0,
        })
    }

    #[inline]
    pub fn filter_entries(&self) -> u64 {
        self.summary.filter_entries()
    }

    #[inline]
    pub fn data_bytes(&self) -> u64 {
        self.frames.size_bytes()
    }

    #[inline]
    pub fn last_key(&self) -> &[u8] {
        &self.last_key
    }

    /// Where the last key went, if the job's earlier tables have `partitions_before` partitions.
    #[inline]
    pub fn destination(&self, partitions_before: usize) -> Destination {
        let (partition, row) = self.partitioner.place();
        Destination::new(partitions_before + partition, row)
    }

    /// The prefix that the last key began, if it did. Only the first call after that key has it.
    #[inline]
    pub fn take_begun_prefix(&mut self) -> Option<&[u8]> {
        let len = std::mem::take(&mut self.begun_prefix_len);
        (len > 0).then(|| &self.last_key[..len])
    }

    /// Where that prefix went, if the job's earlier tables want `filters_before` filters of prefixes.
    #[inline]
    pub fn prefix_destination(&self, filters_before: usize) -> Destination {
        let (filter, entry) = self.partitioner.prefix_place();
        Destination::new(filters_before + filter, entry)
    }

    /// Applies to the keys that follow.
    pub fn set_form(&mut self, form: Form) {
        self.next_form = Some(form).filter(|&form| form != self.form || self.summary.keys == 0);
    }

    /// Adds a key with its newest version. The key must be above the last one.
    #[inline]
    pub fn add(&mut self, key: &[u8], stamp: Stamp, value: &[u8]) -> Result<()> {
        let shared = common_prefix_len(&self.last_key, key);
        let block_bytes = self.block.size_bytes() + self.values_apart * LARGE_VALUE_BYTES;
        let block_bytes = block_bytes.saturating_sub(shared.saturating_sub(COUNTED_PREFIX_BYTES));
        match self.partitioner.cut_before_key(block_bytes, self.next_form.is_some()) {
            Cut::Nothing => {}
            cut => self.cut(cut, key, shared)?,
        }
        self.last_key.truncate(shared);
        self.last_key.extend_from_slice(&key[shared..]);
        self.summary.keys += 1;
        if let Some(prefix) = self.form.prefix.and_then(|rule| rule.begun_by(key, shared)) {
            self.partitioner.note_prefix();
            self.summary.prefixes += 1;
            self.begun_prefix_len = prefix.len();
        }
        self.summary.key_bytes += key.len() as u64;
        let value = self.store(stamp, value, value.len() < LARGE_VALUE_BYTES)?;
        self.block.add(key, shared, stamp, value);
        Ok(())
    }

    /// Adds the next older version of the last key.
    pub fn add_older(&mut self, stamp: Stamp, value: &[u8]) -> Result<()> {
        self.summary.old_version_bytes += (size_of::<Stamp>() + value.len()) as u64;
        // A key's versions cannot be split among blocks, so their values make way.
        let fits = value.len() < LARGE_VALUE_BYTES && self.block.size_bytes() < CROWDED_BLOCK_BYTES;
        let value = self.store(stamp, value, fits)?;
        self.block.add_older(self.last_key.len(), stamp, value);
        Ok(())
    }

    /// Counts the reference that the last version holds.
    pub fn note_blob(&mut self, blob: &BlobRef, is_newest: bool) {
        self.blobs.add(blob);
        self.blob_spread.add(self.summary.keys - 1, blob);
        self.summary.compressions |= 1u8.unbounded_shl(blob.compression.into());
        self.summary.old_version_bytes += if is_newest { 0 } else { blob.stored_len.into() };
    }

    /// Writes everything but the filters, and closes the file. The table must not be empty.
    pub fn finish(mut self, range_deletes: &[Layer]) -> Result<UnsealedTable> {
        self.end_block()?;
        let WrittenFrames { mut out, group_edges, mut sections } =
            self.frames.finish(&encode_layers(range_deletes))?;
        let keys = (self.summary.keys > 0)
            .then(|| KeyRange { start: self.first_key, end: key_after(&self.last_key) });
        let deletes = range_deletes.iter().flat_map(Layer::deletes);
        let range = KeyRange::hull(deletes.clone().map(|delete| &delete.range).chain(&keys));
        let summary = Summary {
            range: range.expect("a table has a key or a range delete"),
            range_deletes: deletes.clone().count() as u64,
            data_bytes: out.position(),
            newest_seq: deletes.map(|delete| delete.seq).fold(self.summary.newest_seq, Seq::max),
            blobs: self.blobs.finish(),
            ..self.summary
        };
        let directory = self.seek_index.finish(&mut out, self.salts)?;
        sections.push(Section::new(Tag::SEEK_DIRECTORY, out.position(), &directory, self.salts));
        out.append(&directory)?;
        if let Some(spread) = self.blob_spread.encode() {
            sections.push(Section::new(Tag::BLOB_SPREAD, out.position(), &spread, self.salts));
            out.append(&spread)?;
        }

        let mut edges = &group_edges[..];
        let place = |mut plan: Plan| {
            let mut corrections = Vec::new();
            let offsets = Offsets::build(&edges[..=plan.blocks()], &mut corrections);
            edges = &edges[plan.blocks()..];
            let prefix_rows = std::mem::take(&mut plan.prefix_rows).into();
            PlacedPartition { plan, offsets, corrections, prefix_rows }
        };
        Ok(UnsealedTable {
            partitions: self.partitioner.finish().into_iter().map(place).collect(),
            footer: Footer { summary, hash_seed: self.hash_seed, sections },
            salts: self.salts,
            write_bytes: self.write_bytes,
            written_bytes: out.position(),
            closed: out.finish()?.close_for_now()?,
        })
    }

    /// Counts a version, and writes its value now unless that `fits` in the block.
    #[inline]
    fn store<'v>(&mut self, stamp: Stamp, value: &'v [u8], fits: bool) -> Result<Stored<'v>> {
        let summary = &mut self.summary;
        summary.newest_seq = summary.newest_seq.max(stamp.seq);
        if stamp.is_delete() {
            summary.deletes += 1;
            return Ok(Stored::Inline(&[]));
        }
        if stamp.kind.expires_at() != Timestamp::NEVER {
            summary.first_expiry = summary.first_expiry.min(stamp.kind.expires_at());
            summary.last_expiry = summary.last_expiry.max(stamp.kind.expires_at());
        }
        summary.value_bytes += value.len() as u64;
        if fits {
            return Ok(Stored::Inline(value));
        }
        let salt = self.salts.value(self.block_first, self.values_apart);
        self.values_apart += 1;
        self.frames.add(self.frame(Content::Value, salt), value).map(|()| Stored::Apart)
    }

    /// Ends what `cut` says before `key`, which shares `shared` bytes with the last key.
    fn cut(&mut self, cut: Cut, key: &[u8], shared: usize) -> Result<()> {
        self.end_block()?;
        let (separator, first) = (separator(key, shared), self.summary.keys);
        if cut == Cut::Partition {
            if first == 0 {
                self.first_key = key.into();
            }
            self.form = self.next_form.take().unwrap_or(self.form);
            self.partitioner.start(separator, first, self.form, self.frames.is_compressing());
            self.summary.is_final &= self.form.is_final;
            self.summary.compressions |= 1 << self.form.compression.code();
        }
        if cut >= Cut::Stride {
            self.seek_index.add_stride(separator, first, cut == Cut::Partition);
        }
        Ok(())
    }

    fn end_block(&mut self) -> Result<()> {
        if !self.block.is_empty() {
            self.encoded_block.clear();
            self.block.finish(&mut self.encoded_block);
            self.partitioner.note_block(self.encoded_block.len(), self.values_apart);
            let frame = self.frame(Content::Block, self.salts.block(self.block_first));
            self.frames.add(frame, &self.encoded_block)?;
            (self.block_first, self.values_apart) = (self.summary.keys, 0);
        }
        Ok(())
    }

    fn frame(&self, content: Content, salt: u32) -> NewFrame {
        NewFrame { content, salt, codec: self.form.codec(), effort: self.form.effort() }
    }
}

struct PlacedPartition {
    plan: Plan,
    offsets: Offsets,
    corrections: Vec<u8>,
    prefix_rows: Arc<[u16]>,
}

/// What one partition's filter of prefixes must be like.
pub struct WantedPrefixes {
    pub rule: Prefix,
    pub filter: WantedFilter,
}

/// A table that lacks only its filters. It holds no descriptor, since a job may have very many.
pub struct UnsealedTable {
    footer: Footer,
    salts: Salts,
    partitions: Vec<PlacedPartition>,
    write_bytes: usize,
    written_bytes: u64,
    closed: InodePin,
}

impl UnsealedTable {
    pub fn summary(&self) -> &Summary {
        &self.footer.summary
    }

    /// One for each partition.
    pub fn wanted_filters(&self) -> impl ExactSizeIterator<Item = WantedFilter> {
        self.partitions.iter().map(|PlacedPartition { plan, .. }| WantedFilter {
            shape: plan.shape(),
            salt: self.salts.partition(plan.first),
            rows: None,
        })
    }

    /// One for each partition in which a prefix begins.
    pub fn wanted_prefixes(&self) -> impl Iterator<Item = WantedPrefixes> {
        self.partitions.iter().filter_map(|PlacedPartition { plan, prefix_rows, .. }| {
            let shape = Shape::new(prefix_rows.len(), plan.width())?;
            let (salt, rows) = (self.salts.prefixes(plan.first), Some(prefix_rows.clone()));
            Some(WantedPrefixes {
                rule: plan.form.prefix?,
                filter: WantedFilter { shape, salt, rows },
            })
        })
    }

    /// Appends the filters and the footer, and syncs the file, though not yet its name. A partition
    /// whose filter of prefixes is `None` is stored as if its keyspace had no prefix.
    pub fn seal(
        self,
        store: &TableStore,
        filters: &mut impl Iterator<Item = Filter>,
        prefix_filters: &mut impl Iterator<Item = Option<Filter>>,
        oldest_write: Seq,
        origin: Origin,
    ) -> Result<Table> {
        let Self { mut footer, salts, partitions, write_bytes, written_bytes, closed } = self;
        footer.summary = Summary { oldest_write, origin, ..footer.summary };
        let file = store.directory.reopen_for_writing(FileName::Table(footer.summary.id))?;
        drop(closed);
        let (mut out, mut index) = (Appender::new(file, write_bytes, written_bytes), Vec::new());
        let mut stored_prefixes = Vec::new();
        for PlacedPartition { plan, offsets, corrections, prefix_rows } in partitions {
            let filter = filters.next().expect("each partition has a filter");
            let partition = Partition {
                first: plan.first,
                block_shift: plan.block_shift,
                is_cached: plan.is_worth_caching(),
                filter_at: out.position(),
                crc: checksum(checksum(salts.partition(plan.first), filter.bytes()), &corrections),
                offsets,
                directory: filter.directory().clone(),
            };
            partition.encode(&plan.separator, &mut index);
            footer.summary.filter_bytes += filter.bytes().len() as u64;
            out.append(filter.bytes())?;
            out.append(&corrections)?;

            let filter = (!prefix_rows.is_empty())
                .then(|| prefix_filters.next().expect("each wanted filter has an answer"));
            let is_lost = matches!(filter, Some(None));
            let stored = plan.form.prefix.filter(|_| !is_lost).map(|rule| {
                let (filter, at) = (filter.flatten(), out.position());
                PrefixFilter::store(
                    rule,
                    plan.first,
                    filter.as_ref(),
                    salts,
                    &mut stored_prefixes,
                    at,
                )
            });
            PrefixFilter::encode(stored.as_ref(), &mut index);
            footer.summary.prefixes -= if is_lost { prefix_rows.len() as u32 } else { 0 };
            footer.summary.filter_bytes += stored_prefixes.len() as u64;
            out.append(&stored_prefixes)?;
            stored_prefixes.clear();
        }
        footer.sections.push(Section::new(Tag::PARTITIONS, out.position(), &index, salts));
        out.append(&index)?;
        out.append(&footer.encode())?;
        let size_bytes = out.position();
        let file = out.finish()?;
        file.sync()?;
        drop(file);
        store.open(footer.summary, size_bytes)
    }
}
