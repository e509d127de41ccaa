//! Makes a partition's filter from its entries.

use std::sync::Arc;

use super::bucket::Bucket;
use super::fingerprint::Fingerprint;
use super::shape::{BUCKET_BITS, Directory, PARTITION_KEYS, Shape, Width};
use crate::filter::cpu::with_cpu_features;
use crate::filter::sort::Sorter;
use crate::pause;

/// Follows a filter's bytes in memory, so that any field can be read or written as a whole word.
const PADDING_BYTES: usize = 8;

/// One partition's filter, whole and in memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter {
    directory: Directory,
    padded: Vec<u8>,
}

impl Filter {
    /// Takes the bytes of the buckets that `directory` lists. It checks nothing.
    pub fn from_bytes(directory: Directory, mut bytes: Vec<u8>) -> Self {
        bytes.truncate(directory.size_bytes());
        bytes.resize(directory.size_bytes() + PADDING_BYTES, 0);
        Self { directory, padded: bytes }
    }

    /// Where the buckets lie.
    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    /// The buckets, as they are stored.
    pub fn bytes(&self) -> &[u8] {
        &self.padded[..self.directory.size_bytes()]
    }

    /// One of the buckets.
    #[inline]
    pub fn bucket(&self, bucket: usize) -> Bucket<'_> {
        let start = self.directory.extent(bucket).start;
        Bucket::new(self.directory.bucket(bucket), &self.padded[start..])
    }

    /// Whether every gate passes its checksum.
    #[cfg(test)]
    pub fn is_sound(&self, salt: u32) -> bool {
        (0..self.directory.shape().buckets())
            .all(|bucket| self.bucket(bucket).is_sound(Self::bucket_salt(salt, bucket)))
    }

    /// The salt of one bucket's checksum, given the partition's.
    #[inline]
    pub fn bucket_salt(salt: u32, bucket: usize) -> u32 {
        salt.wrapping_add((bucket as u32) << 24)
    }

    /// The rows whose keys may have this fingerprint.
    pub fn rows_of(&self, fingerprint: Fingerprint) -> impl Iterator<Item = usize> {
        let bucket = self.bucket(self.directory.shape().bucket_of(fingerprint));
        with_cpu_features(|cpu| bucket.find(cpu, fingerprint)).map(move |slot| bucket.row(slot))
    }

    /// Every entry, in ascending order. A fingerprint has zeros for the bits that were dropped.
    #[cfg(any(test, feature = "internals"))]
    pub fn entries(&self) -> Vec<super::Located> {
        let mut entries = Vec::new();
        self.for_each(|fingerprint, row| {
            entries.push(super::Located { fingerprint, ordinal: row as u32 })
        });
        entries
    }

    /// Passes each entry to `visit` in ascending order: its fingerprint and its row.
    #[inline(always)]
    pub(super) fn for_each(&self, mut visit: impl FnMut(Fingerprint, usize)) {
        for bucket in 0..self.directory.shape().buckets() {
            self.bucket(bucket).for_each(bucket, &mut visit);
        }
    }
}

/// What a filter that is yet to be built must be like.
#[derive(Clone)]
pub struct WantedFilter {
    /// Its dimensions, at the greatest width that it may have.
    pub shape: Shape,
    /// Goes into its checksums.
    pub salt: u32,
    /// The row of each entry, ascending. `None` if every row has one.
    pub rows: Option<Arc<[u16]>>,
}

/// Builds filters, keeping its scratch space between them.
#[derive(Default)]
pub struct Builder {
    sorter: Sorter,
    items: Vec<u64>,
}

impl Builder {
    /// The filter of a partition whose row `i` has `fingerprints[i]`. `salt` goes into its checksums.
    ///
    /// # Panics
    ///
    /// Unless there are from 1 to [`PARTITION_KEYS`] fingerprints.
    pub fn build(&mut self, fingerprints: &[Fingerprint], width: Width, salt: u32) -> Filter {
        let shape = Shape::new(fingerprints.len(), width).expect("the keys fit one partition");
        self.build_wanted(fingerprints.iter().copied(), &WantedFilter { shape, salt, rows: None })
    }

    /// The filter with these entries, in the order of their rows.
    ///
    /// # Panics
    ///
    /// Unless there are as many as `wanted` says.
    pub fn build_wanted(
        &mut self,
        fingerprints: impl Iterator<Item = Fingerprint>,
        wanted: &WantedFilter,
    ) -> Filter {
        pause::point();
        let WantedFilter { shape, salt, ref rows } = *wanted;
        // An item is what is kept of a fingerprint, in the top bits of a word, and its row.
        let (items, kept) = (&mut self.items, !(u64::MAX >> shape.width() as u32));
        items.clear();
        let item = |(whole, row): (Fingerprint, u16)| whole.to_hash() & kept | u64::from(row);
        match rows {
            Some(rows) => items.extend(fingerprints.zip(rows.iter().copied()).map(item)),
            None => items.extend(fingerprints.zip(0..shape.keys() as u16).map(item)),
        }
        self.sorter.sort(items, u64::BITS);
        let bucket_of = |item: u64| (item >> (64 - shape.quotient_bits())) as usize >> BUCKET_BITS;
        let mut edges = [0; (PARTITION_KEYS >> BUCKET_BITS) + 1];
        for (bucket, edge) in edges[..=shape.buckets()].iter_mut().enumerate() {
            *edge = items.partition_point(|&item| bucket_of(item) < bucket);
        }
        let counts = edges.array_windows().map(|[start, end]| end - start);
        let directory = Directory::new(shape, counts).expect("there is one item for each key");
        let mut padded = vec![0; directory.size_bytes() + PADDING_BYTES];
        with_cpu_features(
            #[inline(always)]
            |_| {
                for bucket in 0..shape.buckets() {
                    directory.bucket(bucket).encode(
                        &items[edges[bucket]..edges[bucket + 1]],
                        Filter::bucket_salt(salt, bucket),
                        &mut padded[directory.extent(bucket).start..],
                    );
                }
            },
        );
        Filter { directory, padded }
    }
}
