//! A table's partitions: which keys each has, and where its filter and its blocks are.
//!
//! The list is small, about half a bit a key, so it is checked once and kept on the heap. In the
//! file, each partition's filter is followed by its offsets, under one checksum.

use std::ops::Range;

use super::frame::Salts;
use super::offsets::Offsets;
use super::prefixes::PrefixFilter;
use super::sorted_keys::SortedKeys;
use super::summary::Summary;
use crate::cache::Caching;
use crate::codec::{Decoder, Encode, checksum};
use crate::error::{Error, Result};
use crate::filter::frozen::{Directory, Filter, Ordinal, PARTITION_KEYS, Shape, Width};
use crate::fs::ImmutableFile;
use crate::prefetch::prefetch_bytes;

/// A block has at most 2 to this power keys.
pub const MAX_BLOCK_SHIFT: u8 = 9;

/// Up to 4,096 neighbouring keys.
#[derive(Clone)]
pub struct Partition {
    pub first: Ordinal,
    /// Each block but the last has 2 to this power keys.
    pub block_shift: u8,
    /// Whether its blocks are slow enough to decode that they are worth caching.
    pub is_cached: bool,
    pub filter_at: u64,
    pub crc: u32,
    pub offsets: Offsets,
    pub directory: Directory,
}

impl Partition {
    #[inline]
    pub fn ordinals(&self) -> Range<Ordinal> {
        self.first..self.first + self.directory.shape().keys() as Ordinal
    }

    pub fn blocks(&self) -> usize {
        self.directory.shape().keys().div_ceil(1 << self.block_shift)
    }

    /// The number of the block that holds one of its keys.
    #[inline]
    pub fn block_of(&self, ordinal: Ordinal) -> usize {
        ((ordinal - self.first) >> self.block_shift) as usize
    }

    #[inline]
    pub fn ordinals_of(&self, block: usize) -> Range<Ordinal> {
        let first = self.first + ((block as Ordinal) << self.block_shift);
        first..self.ordinals().end.min(first + (1 << self.block_shift))
    }

    /// How a read that asks for `caching` should treat these blocks.
    #[inline]
    pub fn caching(&self, caching: Caching) -> Caching {
        // A scan streams lone rows out of the file faster than it finds them all over the heap.
        let is_streamed = caching == Caching::IfRoom && self.block_shift == 0;
        if self.is_cached && !is_streamed { caching } else { Caching::Never }
    }

    /// Where a block and its large values are. Only the block's checksum can vouch for this.
    #[inline(always)]
    pub fn group_extent(&self, file: &ImmutableFile, block: usize) -> Result<Range<u64>> {
        self.offsets.extent(file, self.offsets_at(), block)
    }

    /// Requests the blocks of some keys, of which the first is in this partition, and some bytes more.
    #[inline]
    pub fn prefetch_rows(&self, file: &ImmutableFile, ordinals: Range<Ordinal>, more_bytes: u64) {
        const MAX_BYTES: u64 = 1536;
        let blocks = self.block_of(ordinals.start)..self.block_of(ordinals.end - 1) + 1;
        if self.caching(Caching::IfRoom) != Caching::Never {
            return;
        }
        // Waiting for the offsets is better than requesting the wrong place.
        let extent = self.offsets.guess(blocks.clone());
        self.offsets.prefetch(file, self.offsets_at(), blocks.start);
        if let Some(extent) = extent.or_else(|| self.group_extent(file, blocks.start).ok()) {
            let size_bytes = extent.end.wrapping_sub(extent.start).min(MAX_BYTES) + more_bytes;
            file.prefetch(extent.start, size_bytes as usize);
        }
    }

    /// Requests the offsets that [`Self::prefetch_rows`] may have to wait for.
    #[inline]
    pub fn prefetch_offsets(&self, file: &ImmutableFile, ordinal: Ordinal) {
        self.offsets.prefetch(file, self.offsets_at(), self.block_of(ordinal));
    }

    #[inline]
    pub fn offsets_at(&self) -> u64 {
        self.filter_at + self.directory.size_bytes() as u64
    }

    fn end_at(&self) -> u64 {
        self.offsets_at() + self.offsets.size_bytes(self.blocks()) as u64
    }

    /// A checked copy of the whole filter. It checks the offsets too.
    pub fn read_filter(&self, file: &ImmutableFile, salts: Salts) -> Result<Filter> {
        file.read_ahead_if_cold(self.filter_at..self.end_at());
        let len = (self.end_at() - self.filter_at) as usize;
        let mut bytes = Vec::with_capacity(len + 8);
        bytes.resize(len, 0);
        file.read(self.filter_at, &mut bytes)?;
        if checksum(salts.partition(self.first), &bytes) != self.crc {
            return Err(self.damage(file, "a filter or its offsets fail their checksum"));
        }
        Ok(Filter::from_bytes(self.directory.clone(), bytes))
    }

    #[cold]
    pub fn damage(&self, file: &ImmutableFile, reason: impl ToString) -> Error {
        Error::corruption(file.path(), self.filter_at, reason)
    }

    /// `separator` is above every key of the partition before, and not above this one's first.
    pub fn encode(&self, separator: &[u8], out: &mut Vec<u8>) {
        let shape = self.directory.shape();
        out.put_bytes(separator);
        out.put_varint(shape.keys() as u64);
        out.put(&[shape.width() as u8, self.block_shift, self.is_cached.into()]);
        out.put_varint(self.filter_at);
        out.put(&self.crc.to_le_bytes());
        self.offsets.encode(out);
        self.directory.buckets().for_each(|bucket| out.put_varint(bucket.entries() as u64));
    }

    fn decode(decoder: &mut Decoder, first: Ordinal, file_bytes: u64) -> Option<Self> {
        let shape = decode_shape(decoder.narrow()?, decoder)?;
        let partition = Self {
            first,
            block_shift: decoder.u8().filter(|&shift| shift <= MAX_BLOCK_SHIFT)?,
            is_cached: decoder.below(2)? == 1,
            filter_at: decoder.below(file_bytes)?,
            crc: decoder.u32()?,
            offsets: Offsets::decode(decoder)?,
            directory: Directory::new(shape, std::iter::from_fn(|| decoder.narrow()))?,
        };
        (partition.end_at() <= file_bytes).then_some(partition)
    }
}

/// Reads the width of a filter that has this many entries.
pub fn decode_shape(entries: usize, decoder: &mut Decoder) -> Option<Shape> {
    let bits = decoder.u8()?;
    let width = [Width::Narrow, Width::Wide].into_iter().find(|&width| width as u8 == bits)?;
    Shape::new(entries, width)
}

pub struct Index {
    /// That of each partition but the first.
    separators: SortedKeys,
    partitions: Box<[Partition]>,
    /// Those of the partitions up to the last that has one.
    prefix_filters: Box<[Option<PrefixFilter>]>,
}

impl Index {
    pub fn decode(bytes: &[u8], summary: &Summary, file_bytes: u64) -> Option<Self> {
        let (mut decoder, mut separators) = (Decoder(bytes), SortedKeys::new(&summary.range));
        let (mut partitions, mut prefix_filters, mut keys) = (Vec::new(), Vec::new(), 0);
        while keys < summary.keys {
            let separator = decoder.bytes()?;
            if keys > 0 {
                separators.push(separator);
            }
            let partition = Partition::decode(&mut decoder, keys, file_bytes)?;
            if let Some(filter) = PrefixFilter::decode(&mut decoder, &partition, file_bytes)? {
                prefix_filters.resize(partitions.len(), None);
                prefix_filters.push(Some(filter));
            }
            keys = partition.ordinals().end;
            partitions.push(partition);
        }
        separators.shrink_to_fit();
        let prefixes: usize = prefix_filters.iter().flatten().map(PrefixFilter::prefixes).sum();
        (keys == summary.keys && prefixes == summary.prefixes as usize && decoder.is_empty()).then(
            || Self {
                separators,
                partitions: partitions.into(),
                prefix_filters: prefix_filters.into(),
            },
        )
    }

    pub fn heap_bytes(&self) -> usize {
        self.separators.heap_bytes()
            + size_of_val(&*self.partitions)
            + size_of_val(&*self.prefix_filters)
    }

    pub fn partitions(&self) -> &[Partition] {
        &self.partitions
    }

    /// The only partition that could hold `key`, which must lie in the table's range.
    #[inline]
    pub fn partition_over(&self, key: &[u8]) -> Option<&Partition> {
        self.partitions.get(self.number_over(key))
    }

    /// That partition's place among all.
    #[inline]
    pub fn number_over(&self, key: &[u8]) -> usize {
        self.separators.count_up_to(key)
    }

    /// A partition with its filter of prefixes, if it has one.
    #[inline]
    pub fn prefix_filter(&self, number: usize) -> Option<(&Partition, &PrefixFilter)> {
        Some((self.partitions.get(number)?, self.prefix_filters.get(number)?.as_ref()?))
    }

    /// Requests what [`Self::partition_of`] will probably read.
    #[inline]
    pub fn prefetch_partition_of(&self, ordinal: Ordinal) {
        let first_guess = self.partitions.as_ptr().wrapping_add(ordinal as usize / PARTITION_KEYS);
        prefetch_bytes(first_guess.cast(), size_of::<Partition>() - 1);
    }

    #[inline]
    pub fn partition_of(&self, ordinal: Ordinal) -> Option<&Partition> {
        let holds = |partition: &&Partition| partition.ordinals().contains(&ordinal);
        // Most partitions are full.
        let first_guess = ordinal as usize / PARTITION_KEYS;
        let later = self.partitions.get(first_guess..)?;
        later.iter().take(2).find(holds).or_else(|| {
            later.get(later.partition_point(|partition| partition.ordinals().end <= ordinal))
        })
    }
}
