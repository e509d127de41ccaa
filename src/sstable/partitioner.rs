//! Decides where a table's partitions and blocks end.
//!
//! Every block of a partition has the same number of keys, a power of two, chosen as its first block
//! fills. A partition ends early if the size of the rows drifts far from that choice, if a block
//! grows crowded, or if the next keyspace is stored in another form.

use super::compression::{Codec, Compression, Effort};
use super::index::MAX_BLOCK_SHIFT;
use crate::entry::Prefix;
use crate::filter::frozen::{Ordinal, PARTITION_KEYS, Shape, Width};

/// A block has from this many bytes to twice as many, before compression. A get copies and checks a
/// whole block, so blocks are only as large as their codec needs.
const UNCOMPRESSED_BLOCK_BYTES: usize = 340;
const LZ4_BLOCK_BYTES: usize = 340;
const ZSTD_BLOCK_BYTES: usize = 3000;
/// A block this large takes no more keys. Only a partition's last block can be short, so that ends too.
pub const CROWDED_BLOCK_BYTES: usize = 64 << 10;
/// Whatever the codec, a block is slow to read if it is this long, or lies behind this many values.
const SLOW_BLOCK_BYTES: usize = 32 << 10;
const SLOW_BLOCK_VALUES: usize = 64;
/// The seek index has an entry for at least this many bytes of blocks.
const STRIDE_BYTES: usize = 600;
/// The running mean of the blocks' sizes gives each new one this small a weight.
const DRIFT_BLOCKS: usize = 16;

/// How rows are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Form {
    pub compression: Compression,
    /// Whether they are expected to stay, as in the last level. That is worth slower compression,
    /// and allows a narrower filter.
    pub is_final: bool,
    /// The rule for a filter of their prefixes, if they get one.
    pub prefix: Option<Prefix>,
}

impl Form {
    pub(super) fn codec(self) -> Option<Codec> {
        match self.compression {
            Compression::None => None,
            #[cfg(feature = "zstd")]
            Compression::Zstd if self.is_final => Some(Codec::Zstd),
            _ => Some(Codec::Lz4),
        }
    }

    pub(super) fn effort(self) -> Effort {
        if self.is_final { Effort::Thorough } else { Effort::Quick }
    }
}

/// A partition, as far as it has been filled.
pub struct Plan {
    pub separator: Vec<u8>,
    pub first: Ordinal,
    pub keys: usize,
    pub form: Form,
    pub block_shift: u8,
    /// Whether its rows were shrinking when it began.
    is_compressing: bool,
    has_slow_block: bool,
    /// The rows at which prefixes begin.
    pub prefix_rows: Vec<u16>,
}

impl Plan {
    pub fn shape(&self) -> Shape {
        Shape::new(self.keys, self.width()).expect("a partition is cut when it is full")
    }

    pub fn width(&self) -> Width {
        if self.form.is_final { Width::Narrow } else { Width::Wide }
    }

    /// Whether decoding a row costs more than finding it in the cache. With LZ4 that takes rows so
    /// long that each has a block to itself.
    pub fn is_worth_caching(&self) -> bool {
        let is_slow = |codec| codec == Codec::Zstd || self.block_shift == 0;
        self.has_slow_block || self.is_compressing && self.form.codec().is_some_and(is_slow)
    }

    pub fn blocks(&self) -> usize {
        self.keys.div_ceil(1 << self.block_shift)
    }
}

/// What ends before a key. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cut {
    Nothing,
    Block,
    Stride,
    Partition,
}

/// Some rows, and their size in blocks.
#[derive(Clone, Copy, Default)]
struct Tally {
    keys: usize,
    size_bytes: usize,
}

#[derive(Default)]
pub struct Partitioner {
    plans: Vec<Plan>,
    /// How many of them have a prefix that begins there.
    plans_with_prefixes: usize,
    /// The open partition's keys. The next cut can come only at a multiple of `block_keys`.
    keys: usize,
    block_keys: usize,
    is_decided: bool,
    stride_keys: usize,
    target_bytes: usize,
    /// [`DRIFT_BLOCKS`] times the running mean.
    recent_bytes: usize,
    size_bytes: usize,
    /// The partition before, if it is a guide to this one.
    previous: Tally,
}

impl Partitioner {
    /// The number of the open partition, and the row that the last key took in it.
    #[inline]
    pub fn place(&self) -> (usize, usize) {
        (self.plans.len() - 1, self.keys - 1)
    }

    /// Notes that the last key begins a prefix.
    #[inline]
    pub fn note_prefix(&mut self) {
        if let Some(plan) = self.plans.last_mut() {
            self.plans_with_prefixes += usize::from(plan.prefix_rows.is_empty());
            plan.prefix_rows.push((self.keys - 1) as u16);
        }
    }

    /// As [`Self::place`], for the last prefix, among prefixes and the partitions that have any.
    #[inline]
    pub fn prefix_place(&self) -> (usize, usize) {
        let prefixes = self.plans.last().map_or(0, |plan| plan.prefix_rows.len());
        (self.plans_with_prefixes - 1, prefixes - 1)
    }

    /// Says what ends before the next key. The open block has `block_bytes`.
    #[inline]
    pub fn cut_before_key(&mut self, block_bytes: usize, form_changes: bool) -> Cut {
        let is_within_block = self.keys & self.block_keys.wrapping_sub(1) != 0;
        let cut = if form_changes || is_within_block && block_bytes >= CROWDED_BLOCK_BYTES {
            self.previous = Tally::default();
            Cut::Partition
        } else if is_within_block {
            Cut::Nothing
        } else {
            self.cut_at_power_of_two(block_bytes)
        };
        self.keys += usize::from(cut != Cut::Partition);
        cut
    }

    /// Call this after [`Cut::Partition`], for the key that starts the next.
    pub fn start(&mut self, separator: &[u8], first: Ordinal, form: Form, is_compressing: bool) {
        self.close();
        self.target_bytes = match form.codec().filter(|_| is_compressing) {
            None => UNCOMPRESSED_BLOCK_BYTES,
            Some(Codec::Lz4) => LZ4_BLOCK_BYTES,
            Some(Codec::Zstd) => ZSTD_BLOCK_BYTES,
        };
        (self.keys, self.block_keys, self.is_decided) = (1, 1, false);
        (self.size_bytes, self.recent_bytes) = (0, DRIFT_BLOCKS * self.target_bytes);
        let (separator, block_shift) = (separator.to_vec(), MAX_BLOCK_SHIFT);
        self.plans.push(Plan {
            separator,
            first,
            keys: 0,
            form,
            block_shift,
            is_compressing,
            has_slow_block: false,
            prefix_rows: Vec::new(),
        });
    }

    /// Notes a finished block of the open partition, and how many of its values are apart.
    #[inline]
    pub fn note_block(&mut self, size_bytes: usize, values_apart: usize) {
        if (size_bytes >= SLOW_BLOCK_BYTES || values_apart >= SLOW_BLOCK_VALUES)
            && let Some(plan) = self.plans.last_mut()
        {
            plan.has_slow_block = true;
        }
    }

    pub fn finish(mut self) -> Vec<Plan> {
        self.close();
        self.plans
    }

    fn close(&mut self) {
        if let Some(plan) = self.plans.last_mut() {
            plan.keys = self.keys;
            plan.prefix_rows.shrink_to_fit();
            if self.is_decided {
                plan.block_shift = self.block_keys.ilog2() as u8;
            }
        }
    }

    fn cut_at_power_of_two(&mut self, block_bytes: usize) -> Cut {
        const MAX_BLOCK_KEYS: usize = 1 << MAX_BLOCK_SHIFT;
        if !self.is_decided {
            let Tally { keys, size_bytes } = self.previous;
            let expected_bytes = (size_bytes + block_bytes) as u64 * self.keys as u64;
            let expected_bytes = (expected_bytes / (keys + self.keys) as u64) as usize;
            if expected_bytes < self.target_bytes && self.keys < MAX_BLOCK_KEYS {
                self.block_keys *= 2;
                return Cut::Nothing;
            }
            let stride_blocks = STRIDE_BYTES.div_ceil(expected_bytes.max(self.target_bytes));
            (self.is_decided, self.stride_keys) =
                (true, self.keys * stride_blocks.next_power_of_two());
        }
        self.size_bytes += block_bytes;
        self.recent_bytes = self.recent_bytes - self.recent_bytes / DRIFT_BLOCKS + block_bytes;
        let mean_bytes = self.recent_bytes / DRIFT_BLOCKS;
        if mean_bytes > 5 * self.target_bytes && self.block_keys > 1
            || mean_bytes < self.target_bytes / 4 && self.block_keys < MAX_BLOCK_KEYS
        {
            self.previous = Tally::default();
            Cut::Partition
        } else if self.keys == PARTITION_KEYS {
            self.previous = Tally { keys: self.keys, size_bytes: self.size_bytes };
            Cut::Partition
        } else if self.keys & (self.stride_keys - 1) == 0 {
            Cut::Stride
        } else {
            Cut::Block
        }
    }
}
