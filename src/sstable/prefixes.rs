//! A partition's filter of prefixes: how it is stored, and how it is asked.
//!
//! A prefix has one entry in a table, in the partition that holds its first key, and the entry's
//! locator is that key's row. A search for the prefix itself finds that partition, because a
//! separator is longer than a prefix only if the prefix began before it.
//!
//! No row can prove that it is a prefix's first, as a key that is found proves its entry. So here
//! each bucket is followed by a checksum of its locators.

use std::ops::Range;

use super::frame::{CRC_BYTES, Salts};
use super::index::{Partition, decode_shape};
use super::layout::Layout;
use super::prober::Prober;
use super::table::Table;
use crate::codec::{Decoder, Encode, checksum};
use crate::entry::{Prefix, is_below};
use crate::error::{Error, Result};
use crate::filter::frozen::{
    Bucket, Builder, Cpu, Directory, Filter, Fingerprint, KeyHasher, Ordinal, WantedFilter,
};
use crate::fs::ImmutableFile;
use crate::prefetch::prefetch_bytes;

/// Room for the locators of 168 entries, and their checksum. A bucket has 64 at most on average.
const MAX_USUAL_LOCATOR_BYTES: usize = 256;

/// The place and the dimensions of one partition's filter.
#[derive(Clone)]
pub struct PrefixFilter {
    /// The rule of every keyspace in the partition.
    rule: Prefix,
    /// The ordinal of the partition's first key.
    first: Ordinal,
    at: u64,
    /// `None` if no prefix begins in the partition.
    directory: Option<Directory>,
}

impl PrefixFilter {
    /// Appends the filter's bytes to `out`. They will be written at `at`.
    pub fn store(
        rule: Prefix,
        first: Ordinal,
        filter: Option<&Filter>,
        salts: Salts,
        out: &mut Vec<u8>,
        at: u64,
    ) -> Self {
        if let Some(filter) = filter {
            let directory = filter.directory();
            for (number, shape) in directory.buckets().enumerate() {
                let bucket = &filter.bytes()[directory.extent(number)];
                let salt = Filter::bucket_salt(salts.prefixes(first), number);
                out.put(bucket);
                out.put(&checksum(salt, &bucket[shape.gate_bytes()..]).to_le_bytes());
            }
        }
        Self { rule, first, at, directory: filter.map(|filter| filter.directory().clone()) }
    }

    pub fn encode(filter: Option<&Self>, out: &mut Vec<u8>) {
        Prefix::encode(filter.map(|filter| filter.rule), out);
        let Some(Self { at, directory, .. }) = filter else { return };
        out.put_varint(*at);
        out.put_varint(directory.as_ref().map_or(0, |it| it.shape().keys()) as u64);
        if let Some(directory) = directory {
            out.put_u8(directory.shape().width() as u8);
            directory.buckets().for_each(|bucket| out.put_varint(bucket.entries() as u64));
        }
    }

    /// The outer `None` means that the bytes are malformed.
    pub fn decode(
        decoder: &mut Decoder,
        partition: &Partition,
        file_bytes: u64,
    ) -> Option<Option<Self>> {
        let Some(rule) = Prefix::decode(decoder)? else { return Some(None) };
        let at = decoder.below(file_bytes)?;
        let directory = match decoder.below(partition.ordinals().len() as u64 + 1)? {
            0 => None,
            prefixes => {
                let shape = decode_shape(prefixes as usize, decoder)?;
                Some(Directory::new(shape, std::iter::from_fn(|| decoder.narrow()))?)
            }
        };
        let filter = Self { rule, first: partition.first, at, directory };
        (filter.extent().end <= file_bytes).then_some(Some(filter))
    }

    /// The number of entries.
    pub fn prefixes(&self) -> usize {
        self.directory.as_ref().map_or(0, |directory| directory.shape().keys())
    }

    pub fn size_bytes(&self) -> u64 {
        let size_bytes = |it: &Directory| it.size_bytes() + CRC_BYTES * it.shape().buckets();
        self.directory.as_ref().map_or(0, size_bytes) as u64
    }

    /// The part that rejections read.
    pub fn gate_bytes(&self) -> u64 {
        let buckets = self.directory.iter().flat_map(Directory::buckets);
        buckets.map(|bucket| bucket.gate_bytes() as u64).sum()
    }

    /// A checked copy. `None` if it has no entries.
    fn read(&self, file: &ImmutableFile, salts: Salts) -> Result<Option<Filter>> {
        let Some(directory) = &self.directory else { return Ok(None) };
        let Range { start, end } = self.extent();
        file.read_ahead_if_cold(start..end);
        let mut stored = vec![0; (end - start) as usize];
        file.read(start, &mut stored)?;
        let mut buckets = Vec::with_capacity(stored.len() + 8);
        for (number, shape) in directory.buckets().enumerate() {
            let bytes = &stored[Self::bucket_extent(directory, number)];
            let salt = Filter::bucket_salt(salts.prefixes(self.first), number);
            if !Bucket::new(shape, bytes).is_sound(salt)
                || !are_locators_sound(&bytes[shape.gate_bytes()..], salt)
            {
                return Err(self.damage(file, "a filter of prefixes fails its checksum"));
            }
            buckets.extend(&bytes[..shape.size_bytes()]);
        }
        Ok(Some(Filter::from_bytes(directory.clone(), buckets)))
    }

    #[cold]
    fn damage(&self, file: &ImmutableFile, reason: impl ToString) -> Error {
        Error::corruption(file.path(), self.at, reason)
    }

    fn extent(&self) -> Range<u64> {
        self.at..self.at + self.size_bytes()
    }

    /// Where a bucket and the checksum after it lie among the filter's bytes.
    #[inline]
    fn bucket_extent(directory: &Directory, number: usize) -> Range<usize> {
        let Range { start, end } = directory.extent(number);
        start + CRC_BYTES * number..end + CRC_BYTES * (number + 1)
    }
}

/// `stored` is a bucket's locators, and then their checksum.
#[inline]
fn are_locators_sound(stored: &[u8], salt: u32) -> bool {
    let split = stored.split_last_chunk();
    split.is_some_and(|(locators, crc)| checksum(salt, locators) == u32::from_le_bytes(*crc))
}

/// Compares one partition's filter with the prefixes of its keys.
pub struct PrefixCheck<'a> {
    stored: &'a PrefixFilter,
    hasher: KeyHasher,
    fingerprints: Vec<Fingerprint>,
    rows: Vec<u16>,
}

impl<'a> PrefixCheck<'a> {
    pub fn new(stored: &'a PrefixFilter, hasher: KeyHasher) -> Self {
        Self { stored, hasher, fingerprints: Vec::new(), rows: Vec::new() }
    }

    /// `key` has `shared` bytes in common with the table's key before it.
    pub fn add(&mut self, ordinal: Ordinal, key: &[u8], shared: usize) {
        if let Some(prefix) = self.stored.rule.begun_by(key, shared) {
            self.fingerprints.push(self.hasher.fingerprint(prefix));
            self.rows.push((ordinal - self.stored.first) as u16);
        }
    }

    /// Fails unless the filter is byte for byte what the keys give afresh.
    pub fn finish(self, table: &Table, builder: &mut Builder) -> Result<()> {
        let Self { stored, fingerprints, rows, .. } = self;
        let is_right = stored.prefixes() == rows.len()
            && stored.read(table.file(), table.salts())?.is_none_or(|filter| {
                let (shape, salt) =
                    (filter.directory().shape(), table.salts().prefixes(stored.first));
                let wanted = WantedFilter { shape, salt, rows: Some(rows.into()) };
                builder.build_wanted(fingerprints.into_iter(), &wanted) == filter
            });
        let mismatch = "the filter of prefixes does not match the keys";
        is_right.ok_or_else(|| stored.damage(table.file(), mismatch))
    }
}

/// What a scan within one prefix asks of each table.
#[derive(Clone, Copy)]
pub struct SoughtPrefix<'k> {
    pub rule: Prefix,
    /// As stored keys begin with it.
    pub bytes: &'k [u8],
    pub fingerprint: Fingerprint,
}

/// What a table's filter says of a prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrefixProbe {
    /// No key has it.
    Rejected,
    /// If any key has it, this is the first.
    FirstAt(Ordinal),
    /// Only a seek can tell.
    Unsure,
}

/// What [`Table::prefetch_prefix`] learned, so that the probe need not search again.
#[derive(Clone, Copy, Default)]
pub struct PrefixHint<'t>(Option<(&'t Partition, &'t PrefixFilter)>);

impl Table {
    /// The rule and a checked copy of the filter of the partition that starts at `first`, if that
    /// has any entries.
    pub fn prefix_filter_at(&self, first: Ordinal) -> Result<Option<(Prefix, Filter)>> {
        let layout = self.layout()?;
        let Layout::Blocks(index) = &*layout else { return Ok(None) };
        let number = index.partitions().partition_point(|partition| partition.first < first);
        let Some((_, stored)) = index.prefix_filter(number) else { return Ok(None) };
        Ok(stored.read(self.file(), self.salts())?.map(|filter| (stored.rule, filter)))
    }

    /// Requests the memory that [`Self::probe_prefix`] will read. The table's range must hold a key
    /// that has the prefix.
    #[inline(always)]
    pub fn prefetch_prefix(&self, sought: &SoughtPrefix) -> PrefixHint<'_> {
        let found = self.pinned_layout().and_then(|layout| self.prefix_filter_in(layout, sought));
        if let Some((_, filter)) = found {
            prefetch_bytes(std::ptr::from_ref(filter).cast(), size_of::<PrefixFilter>() - 1);
            if let Some(directory) = &filter.directory {
                let number = directory.shape().bucket_of(sought.fingerprint);
                let extent = PrefixFilter::bucket_extent(directory, number);
                let gate_bytes = directory.bucket(number).gate_bytes();
                let at = filter.at + extent.start as u64;
                self.file().prefetch(at, gate_bytes - 1);
                self.file().prefetch_fleeting(at + gate_bytes as u64, extent.len() - gate_bytes);
            }
        }
        PrefixHint(found)
    }

    /// A filter that cannot be read is unsure. The seek that follows does without it, and reports
    /// whatever else is wrong.
    #[inline(always)]
    pub fn probe_prefix(
        &self,
        prober: &mut Prober,
        hint: PrefixHint,
        sought: &SoughtPrefix,
    ) -> PrefixProbe {
        let probe = match hint.0 {
            Some((partition, filter)) => self.ask(prober, partition, filter, sought),
            None => self.probe_prefix_unhinted(sought),
        };
        probe.unwrap_or(PrefixProbe::Unsure)
    }

    /// Requests the block that a probe has led to. Call it after probing every table, so that the
    /// waits for their offsets overlap.
    #[inline(always)]
    pub fn prefetch_first_row(&self, hint: PrefixHint, probe: PrefixProbe) {
        if let (Some((partition, _)), PrefixProbe::FirstAt(first)) = (hint.0, probe) {
            partition.prefetch_rows(self.file(), first..first + 1, 0);
        }
    }

    #[inline(never)]
    fn probe_prefix_unhinted(&self, sought: &SoughtPrefix) -> Option<PrefixProbe> {
        if self.summary().keys == 0 {
            return Some(PrefixProbe::Rejected);
        }
        let layout = self.layout().ok()?;
        let (partition, filter) = self.prefix_filter_in(&layout, sought)?;
        self.ask(&mut Prober::new(Cpu::PORTABLE), partition, filter, sought)
    }

    #[inline(always)]
    fn prefix_filter_in<'l>(
        &self,
        layout: &'l Layout,
        sought: &SoughtPrefix,
    ) -> Option<(&'l Partition, &'l PrefixFilter)> {
        let Layout::Blocks(index) = layout else { return None };
        // A table may begin in the middle of a prefix.
        let is_inside = !is_below(sought.bytes, &self.summary().range.start);
        index.prefix_filter(if is_inside { index.number_over(sought.bytes) } else { 0 })
    }

    #[inline(always)]
    fn ask(
        &self,
        prober: &mut Prober,
        partition: &Partition,
        filter: &PrefixFilter,
        sought: &SoughtPrefix,
    ) -> Option<PrefixProbe> {
        if filter.rule != sought.rule {
            return None;
        }
        let Some(directory) = &filter.directory else { return Some(PrefixProbe::Rejected) };
        let number = directory.shape().bucket_of(sought.fingerprint);
        let (shape, extent) =
            (directory.bucket(number), PrefixFilter::bucket_extent(directory, number));
        let (at, cpu) = (filter.at + extent.start as u64, prober.cpu);
        let salt = Filter::bucket_salt(self.salts().prefixes(filter.first), number);
        let bucket = prober
            .read_gate(self.file(), at, shape)
            .ok()?
            .filter(|bucket| bucket.is_sound(salt))?;
        let slots = bucket.find(cpu, sought.fingerprint);
        if slots.len() != 1 {
            return slots.is_empty().then_some(PrefixProbe::Rejected);
        }
        prefetch_bytes(std::ptr::from_ref(partition).cast(), size_of::<Partition>() - 1);
        let mut copy = [0; MAX_USUAL_LOCATOR_BYTES];
        let locators = copy.get_mut(..extent.len() - shape.gate_bytes())?;
        self.file().read(at + shape.gate_bytes() as u64, locators).ok()?;
        let own = locators[shape.locator_at(slots.start) - shape.gate_bytes()..].first_chunk()?;
        let ordinal = filter.first + shape.two_rows(slots.start, *own)[0] as Ordinal;
        let is_sound = are_locators_sound(locators, salt) && ordinal < partition.ordinals().end;
        is_sound.then(|| {
            partition.prefetch_offsets(self.file(), ordinal);
            PrefixProbe::FirstAt(ordinal)
        })
    }
}
