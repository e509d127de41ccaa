//! An open table, and point lookups in it.

use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::cursor::Records;
use super::footer::{Extent, Footer, Part, Summary, decode_layers};
use super::offsets::{Offsets, OffsetsShape};
use super::pages::{PAGE_BYTES, Pages};
use super::record::TableEntry;
use super::seek_index::{self, SeekIndex};
use super::seeks::SeekCounter;
use crate::codec::checksum;
use crate::entry::{Entry, Layer, RangeDelete, Seq};
use crate::error::{Error, Result};
use crate::filter::frozen::{Cpu, Fingerprint, FrozenFilter, Ordinal, Shape};
use crate::fs::{Directory, FileId, FileName, Mapping, OpenFile};
use crate::slice::Memory;

/// A get fetches this much of a record at once. A longer value is read ahead when it is asked for.
const FETCHED_RECORD_BYTES: usize = 16 << 10;
const LONG_RECORD_BYTES: u64 = 256 << 10;

/// What the footer said, in the form that reads want.
struct Layout {
    shape: Shape,
    extents: [Extent; Part::ALL.len()],
    offsets: OffsetsShape,
    shared_len: usize,
}

/// What looking for a key in one table found.
pub enum Probe<'a> {
    /// The filter ruled the key out, and no record was touched.
    Rejected,
    /// Another key has the same fingerprint.
    FalsePositive,
    Found(TableEntry<'a>),
}

/// A mapped table. Opening it reads nothing; each part is checked when it is first needed.
pub struct Table {
    file: Memory,
    layout: OnceLock<Layout>,
    /// One bit for each [`Part`] that has passed its checksum.
    checked: AtomicU8,
    salt: u32,
    loaded_at: Seq,
    summary: Summary,
    range_deletes: OnceLock<Vec<Layer>>,
    hash_seed: u64,
    mapping: Arc<dyn Mapping>,
    /// If so, faults read ahead by themselves. Asking costs time even for pages that are cached.
    has_long_records: bool,
    path: PathBuf,
    pub(super) seeks: SeekCounter,
}

impl Table {
    /// Opens the table that a manifest describes.
    pub fn open(
        directory: &Directory,
        summary: Summary,
        size_bytes: u64,
        hash_seed: u64,
    ) -> Result<Self> {
        let file = directory.open(FileName::Table(summary.id))?;
        let found_bytes = file.size_bytes()?;
        if found_bytes != size_bytes {
            let reason = format!("the table has {found_bytes} bytes, but should have {size_bytes}");
            return Err(Error::corruption(file.path(), found_bytes.min(size_bytes), reason));
        }
        Self::map(&file, summary, hash_seed)
    }

    /// Opens a table by what its own footer says.
    pub fn open_unlisted(directory: &Directory, id: FileId) -> Result<Self> {
        let file = directory.open(FileName::Table(id))?;
        let (footer, _) = Footer::decode(file.path(), file.map()?.bytes())?;
        Self::map(&file, footer.summary, footer.hash_seed)
    }

    pub(super) fn map(file: &OpenFile, summary: Summary, hash_seed: u64) -> Result<Self> {
        let mapping = file.map()?;
        let has_long_records = summary.data_bytes > LONG_RECORD_BYTES * u64::from(summary.keys);
        if has_long_records {
            mapping.expect_long_reads();
        }
        Ok(Self {
            // SAFETY: a mapping's bytes neither move nor change while it lives.
            file: unsafe { Memory::new(NonNull::from(mapping.bytes()), mapping.clone()) },
            layout: OnceLock::new(),
            checked: AtomicU8::new(0),
            salt: summary.id.salt(hash_seed),
            loaded_at: Seq::ZERO,
            summary,
            range_deletes: OnceLock::new(),
            hash_seed,
            mapping,
            has_long_records,
            path: file.path().to_owned(),
            seeks: SeekCounter::default(),
        })
    }

    /// Gives every row the number `seq`. A bulk load learns its number only after it is written.
    pub fn with_loaded_at(self, seq: Seq) -> Self {
        Self { loaded_at: seq, ..self }
    }

    /// The sequence number of the versions that are stored without one.
    #[inline]
    pub fn loaded_at(&self) -> Seq {
        self.loaded_at
    }

    /// The highest sequence number that a reader can meet here.
    pub fn newest_seq(&self) -> Seq {
        self.summary.newest_seq.max(self.loaded_at)
    }

    #[inline]
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    pub fn id(&self) -> FileId {
        self.summary.id
    }

    pub fn hash_seed(&self) -> u64 {
        self.hash_seed
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// About how many scans have started here since the table was opened.
    pub fn seeks(&self) -> u64 {
        self.seeks.estimate()
    }

    /// The whole file, unchecked.
    #[inline]
    pub fn file(&self) -> &Memory {
        &self.file
    }

    pub fn size_bytes(&self) -> u64 {
        self.file.len() as u64
    }

    /// Requests the memory that [`Self::probe`] will start with.
    #[inline(always)]
    pub fn prefetch(&self, fingerprint: Fingerprint, expects_hit: bool) {
        if let Some(layout) = self.layout.get() {
            let filter = self.unchecked_filter(layout);
            filter.prefetch_gate(fingerprint);
            if expects_hit {
                filter.prefetch_locators(fingerprint);
            }
        }
    }

    /// Requests the record that [`Self::probe`] will probably read, and says whether there is one.
    /// What it reads may be unchecked, since only a hint comes of it.
    #[inline(always)]
    pub fn prefetch_record(&self, cpu: Cpu, fingerprint: Fingerprint) -> bool {
        let Some(layout) = self.layout.get() else { return false };
        let filter = self.unchecked_filter(layout);
        let Some(slot) = filter.find_with(cpu, fingerprint).next() else { return false };
        let ordinal = filter.ordinal(slot);
        let offsets = Offsets::new(self.unchecked_part(layout, Part::Offsets), layout.offsets);
        offsets.prefetch(self.file.as_ptr(), ordinal..ordinal.saturating_add(1));
        true
    }

    /// Asks the filter for `key`, and follows its locators to the record.
    #[inline(always)]
    pub fn probe(&self, cpu: Cpu, key: &[u8], fingerprint: Fingerprint) -> Result<Probe<'_>> {
        let layout = self.layout()?;
        self.check_once(Part::Gate)?;
        let filter = self.unchecked_filter(layout);
        let slots = filter.find_with(cpu, fingerprint);
        if slots.is_empty() {
            return Ok(Probe::Rejected);
        }
        self.check_once(Part::Locators)?;
        let records = self.records()?;
        for slot in slots {
            let ordinal = filter.ordinal(slot);
            records.prefetch(ordinal..ordinal.saturating_add(1));
            let record = records.bytes(ordinal..ordinal.saturating_add(1))?;
            self.fetch_together(&record[..record.len().min(FETCHED_RECORD_BYTES)]);
            let entry = TableEntry::decode(self, ordinal, record)?;
            if entry.key() == key {
                return Ok(Probe::Found(entry));
            }
        }
        Ok(Probe::FalsePositive)
    }

    /// The filter, checked anew: a compaction must not pass on damage that came after first use.
    pub fn checked_filter(&self) -> Result<FrozenFilter<'_>> {
        self.check(Part::Gate)?;
        self.check(Part::Locators)?;
        Ok(self.unchecked_filter(self.layout()?))
    }

    pub fn part_bytes(&self, part: Part) -> Result<usize> {
        Ok(self.layout()?.extents[part as usize].range.len())
    }

    pub fn filter_shape(&self) -> Result<Shape> {
        Ok(self.layout()?.shape)
    }

    #[inline(always)]
    pub fn records(&self) -> Result<Records<'_>> {
        let offsets = Offsets::new(self.part(Part::Offsets)?, self.layout()?.offsets);
        Ok(Records::new(self, &self.file[..self.summary.data_bytes as usize], offsets))
    }

    /// The table's layers of range deletes.
    #[inline]
    pub fn range_deletes(&self) -> Result<&[Layer]> {
        if self.summary.range_deletes == 0 {
            return Ok(&[]);
        }
        if let Some(layers) = self.range_deletes.get() {
            return Ok(layers);
        }
        let bytes = self.part(Part::RangeDeletes)?;
        let layers = decode_layers(bytes)
            .ok_or_else(|| self.damage_at(bytes, "range deletes are malformed"))?;
        Ok(self.range_deletes.get_or_init(|| layers))
    }

    /// The newest range delete over `key` that a reader at `at` sees.
    #[inline]
    pub fn range_delete(&self, key: &[u8], at: Seq) -> Result<Option<&RangeDelete>> {
        let covering = self.range_deletes()?.iter().filter_map(|layer| layer.covering(key));
        Ok(covering.filter(|delete| delete.seq <= at).max_by_key(|delete| delete.seq))
    }

    /// An error that points at `bytes`, which lie in this table.
    #[cold]
    pub fn damage_at(&self, bytes: &[u8], reason: &str) -> Error {
        Error::corruption(&self.path, self.offset_of(bytes) as u64, reason)
    }

    /// An error that points at one of this table's parts.
    #[cold]
    pub fn damage_in(&self, part: Part, reason: impl ToString) -> Error {
        let offset =
            self.layout.get().map_or(0, |layout| layout.extents[part as usize].range.start);
        Error::corruption(&self.path, offset as u64, reason)
    }

    /// Starts reading `bytes`, which lie in this table, from the disk.
    pub fn read_ahead(&self, bytes: &[u8]) {
        if !self.has_long_records {
            let start = self.offset_of(bytes);
            self.mapping.read_ahead(start..start + bytes.len());
        }
    }

    #[inline]
    pub(super) fn salt(&self, ordinal: Ordinal) -> u32 {
        self.salt.wrapping_add(ordinal)
    }

    #[inline]
    pub(super) fn seek_index(&self) -> Result<SeekIndex<'_>> {
        Ok(SeekIndex::new(
            self.part(Part::SeekIndex)?,
            self.summary.keys,
            self.layout()?.shared_len,
        ))
    }

    pub(super) fn pages(&self) -> Result<Pages<'_>> {
        let sums = self.part(Part::PageSums)?.as_chunks().0;
        Ok(Pages { salt: self.salt, data: &self.file[..self.summary.data_bytes as usize], sums })
    }

    #[inline]
    pub(super) fn dictionary(&self) -> Result<&[u8]> {
        self.part(Part::Dictionary)
    }

    /// Reads a part whole, and checks it.
    #[cold]
    pub(super) fn check(&self, part: Part) -> Result<()> {
        let Extent { range, crc } = &self.layout()?.extents[part as usize];
        self.mapping.read_ahead(range.clone());
        if checksum(self.salt, &self.file[range.clone()]) != *crc {
            return Err(self.damage_in(part, format!("the {} fails its checksum", part.name())));
        }
        self.checked.fetch_or(1 << part as u8, Relaxed);
        Ok(())
    }

    /// Reads and checks the footer.
    #[cold]
    pub(super) fn read_footer(&self) -> Result<(Footer, Shape)> {
        let (footer, shape) = Footer::decode(&self.path, &self.file)?;
        if footer.summary != self.summary || footer.hash_seed != self.hash_seed {
            return Err(
                self.damage_at(&self.file, "this is not the table that the manifest describes")
            );
        }
        Ok((footer, shape))
    }

    #[inline(always)]
    fn layout(&self) -> Result<&Layout> {
        self.layout.get().map_or_else(|| self.first_layout(), Ok)
    }

    #[cold]
    fn first_layout(&self) -> Result<&Layout> {
        let (footer, shape) = self.read_footer()?;
        self.adopt(footer, shape);
        self.layout()
    }

    /// Reads the table as `footer` lays it out.
    pub(super) fn adopt(&self, Footer { summary, extents, .. }: Footer, shape: Shape) {
        let shared_len = seek_index::shared_len(&summary.range);
        // A footer that passed its checks has offsets of a possible size.
        let offsets = extents[Part::Offsets as usize].range.len();
        let offsets =
            OffsetsShape::new(summary.keys, summary.data_bytes, offsets).unwrap_or_default();
        self.layout.get_or_init(|| Layout { shape, extents, offsets, shared_len });
    }

    /// Has `bytes` come from the disk in one request, and not in a fault for each page.
    #[inline(always)]
    fn fetch_together(&self, bytes: &[u8]) {
        if bytes.as_ptr().addr() % PAGE_BYTES + bytes.len() > PAGE_BYTES {
            let start = self.offset_of(bytes);
            self.mapping.read_ahead_if_cold(start..start + bytes.len());
        }
    }

    #[inline(always)]
    fn check_once(&self, part: Part) -> Result<()> {
        if self.checked.load(Relaxed) & 1 << part as u8 == 0 { self.check(part) } else { Ok(()) }
    }

    #[inline(always)]
    fn part(&self, part: Part) -> Result<&[u8]> {
        let layout = self.layout()?;
        self.check_once(part)?;
        Ok(self.unchecked_part(layout, part))
    }

    #[inline(always)]
    fn unchecked_part(&self, layout: &Layout, part: Part) -> &[u8] {
        &self.file[layout.extents[part as usize].range.clone()]
    }

    #[inline(always)]
    fn unchecked_filter<'a>(&'a self, layout: &'a Layout) -> FrozenFilter<'a> {
        let part = |part| self.unchecked_part(layout, part);
        FrozenFilter::new(&layout.shape, part(Part::Gate), part(Part::Locators))
    }

    fn offset_of(&self, bytes: &[u8]) -> usize {
        bytes.as_ptr().addr().wrapping_sub(self.file.as_ptr().addr()).min(self.file.len())
    }
}
