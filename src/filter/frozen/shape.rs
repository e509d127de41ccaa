//! A partition's dimensions, and where its buckets lie.

use std::ops::Range;

use super::bucket::BucketShape;
use super::fingerprint::Fingerprint;

/// The bits of a locator.
pub(super) const LOCATOR_BITS: u32 = 12;
/// The most keys in one partition.
pub const PARTITION_KEYS: usize = 1 << LOCATOR_BITS;
/// A bucket has 2 to this power home slots.
pub(super) const BUCKET_BITS: u32 = 6;
const MAX_BUCKETS: usize = PARTITION_KEYS >> BUCKET_BITS;

/// How many bits of each fingerprint a partition keeps. A merge can drop bits, but never get them back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Width {
    /// For the last level, which holds most keys. At most 0.39% of absent keys pass.
    Narrow = 20,
    /// For tables above it, of which a miss asks many. At most 0.0015% pass.
    Wide = 28,
}

/// A partition's dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    keys: u16,
    width: Width,
    quotient_bits: u8,
}

impl Shape {
    /// `None` unless there are from 1 to [`PARTITION_KEYS`] keys.
    pub fn new(keys: usize, width: Width) -> Option<Self> {
        (1..=PARTITION_KEYS).contains(&keys).then(|| Self {
            keys: keys as u16,
            width,
            quotient_bits: keys.next_power_of_two().ilog2().max(BUCKET_BITS) as u8,
        })
    }

    /// The number of entries.
    #[inline]
    pub fn keys(self) -> usize {
        self.keys.into()
    }

    /// The bits that are kept of each fingerprint.
    pub fn width(self) -> Width {
        self.width
    }

    /// The same, with at most `width` bits.
    pub fn narrowed_to(self, width: Width) -> Self {
        Self { width: self.width.min(width), ..self }
    }

    /// The number of home slots.
    pub fn slots(self) -> usize {
        1 << self.quotient_bits
    }

    /// The number of buckets.
    #[inline]
    pub fn buckets(self) -> usize {
        self.slots() >> BUCKET_BITS
    }

    /// The chance that an absent key passes.
    pub fn false_positive_rate(self) -> f64 {
        -(-f64::from(self.keys) / f64::from(1u32 << self.width as u32)).exp_m1()
    }

    /// The number of the bucket that would hold `fingerprint`.
    #[inline]
    pub fn bucket_of(self, fingerprint: Fingerprint) -> usize {
        (fingerprint.to_hash() >> (64 - self.quotient_bits())) as usize >> BUCKET_BITS
    }

    #[inline]
    pub(super) fn quotient_bits(self) -> u32 {
        self.quotient_bits.into()
    }

    #[inline]
    pub(super) fn remainder_bits(self) -> u32 {
        self.width as u32 - self.quotient_bits()
    }

    #[inline]
    pub(super) fn remainder_bytes(self) -> usize {
        self.remainder_bits().div_ceil(8) as usize
    }
}

/// Where each bucket of one partition starts, and where the last one ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Directory {
    shape: Shape,
    edges: [u16; MAX_BUCKETS + 1],
}

impl Directory {
    /// `None` unless the buckets' entry counts go with `shape`.
    pub fn new(shape: Shape, counts: impl IntoIterator<Item = usize>) -> Option<Self> {
        let (mut edges, mut counts, mut left) = ([0; _], counts.into_iter(), shape.keys());
        for bucket in 0..shape.buckets() {
            let entries = counts.next()?;
            left = left.checked_sub(entries)?;
            edges[bucket + 1] =
                edges[bucket] + BucketShape::new(shape, entries).size_bytes() as u16;
        }
        (left == 0).then_some(Self { shape, edges })
    }

    /// The partition's dimensions.
    #[inline]
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The size of all buckets together.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.edges[self.shape.buckets()].into()
    }

    /// Where a bucket lies among the partition's bytes.
    #[inline]
    pub fn extent(&self, bucket: usize) -> Range<usize> {
        self.edges[bucket % MAX_BUCKETS].into()..self.edges[bucket % MAX_BUCKETS + 1].into()
    }

    /// A bucket's dimensions.
    #[inline]
    pub fn bucket(&self, bucket: usize) -> BucketShape {
        BucketShape::of_size(self.shape, self.extent(bucket).len())
    }

    /// The dimensions of every bucket, in order.
    pub fn buckets(&self) -> impl Iterator<Item = BucketShape> {
        (0..self.shape.buckets()).map(|bucket| self.bucket(bucket))
    }
}
