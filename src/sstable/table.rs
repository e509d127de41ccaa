//! An open table, and the parts of it that are kept on the heap.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::compression::{Codec, Dictionary, Undecodable};
use super::footer::{Footer, Section, Tag, decode_layers};
use super::frame::Salts;
use super::layout::Layout;
use super::residency::Residency;
use super::seek_index::SeekDirectory;
use super::seeks::SeekCounter;
use super::span::KeyspaceShare;
use super::summary::Summary;
use crate::cache::{Cache, Held, ItemId, Reservation, Slot, Tenant};
use crate::entry::{Layer, RangeDelete, RangeDeleteIndex, Seq};
use crate::error::{Error, Result};
use crate::filter::frozen::Ordinal;
use crate::fs::{Directory, FileId, FileName, ImmutableFile};

/// Where one database's tables are, and what they share.
#[derive(Clone)]
pub struct TableStore {
    pub directory: Arc<Directory>,
    pub hash_seed: u64,
    pub cache: Arc<Cache>,
}

impl TableStore {
    /// Opens the table that a manifest describes. It reads nothing.
    pub fn open(&self, summary: Summary, size_bytes: u64) -> Result<Table> {
        let file = self.directory.open_immutable(FileName::Table(summary.id))?;
        let found_bytes = file.size_bytes();
        if found_bytes != size_bytes {
            let reason = format!("the table has {found_bytes} bytes, but should have {size_bytes}");
            return Err(Error::corruption(file.path(), found_bytes.min(size_bytes), reason));
        }
        Ok(Table::new(file, summary, self.hash_seed, &self.cache))
    }

    /// Opens a table by what its own footer says.
    pub fn open_unlisted(&self, id: FileId) -> Result<Table> {
        let file = self.directory.open_immutable(FileName::Table(id))?;
        let Footer { summary, hash_seed, .. } = Footer::read(&file)?;
        Ok(Table::new(file, summary, hash_seed, &self.cache))
    }
}

/// What a table keeps in the cache.
#[derive(Clone, Copy)]
pub(super) enum Item {
    Section(Tag),
    /// By the ordinal of its first key.
    Block(Ordinal),
    /// By its block, and its number there.
    Value(Ordinal, usize),
}

impl From<Item> for ItemId {
    #[inline]
    fn from(item: Item) -> Self {
        Self(match item {
            Item::Section(tag) => 1 << 63 | tag.0,
            Item::Block(first) => first.into(),
            Item::Value(first, number) => (number as u64 + 1) << 32 | u64::from(first),
        })
    }
}

struct RangeDeletes {
    layers: Vec<Layer>,
    index: RangeDeleteIndex,
    _reservation: Reservation,
}

/// Each part is read and checked when it is first needed.
pub struct Table {
    file: ImmutableFile,
    layout: Slot<Layout>,
    salts: Salts,
    loaded_at: Option<Seq>,
    summary: Summary,
    hash_seed: u64,
    footer: OnceLock<Footer>,
    seek_directory: Slot<SeekDirectory>,
    dictionaries: [Slot<Dictionary>; 2],
    range_deletes: OnceLock<RangeDeletes>,
    tenant: Tenant,
    seeks: SeekCounter,
    residency: Residency,
    pub(super) keyspace_shares: OnceLock<Box<[KeyspaceShare]>>,
}

impl Table {
    pub(super) fn new(
        file: ImmutableFile,
        summary: Summary,
        hash_seed: u64,
        cache: &Arc<Cache>,
    ) -> Self {
        Self {
            file,
            layout: Slot::default(),
            salts: Salts(summary.id.salt(hash_seed)),
            loaded_at: None,
            summary,
            hash_seed,
            footer: OnceLock::new(),
            seek_directory: Slot::default(),
            dictionaries: Default::default(),
            range_deletes: OnceLock::new(),
            tenant: Tenant::new(cache),
            seeks: SeekCounter::default(),
            residency: Residency::default(),
            keyspace_shares: OnceLock::new(),
        }
    }

    /// Gives every row the number `seq`. A bulk load learns its number only after it is written.
    pub fn with_loaded_at(self, seq: Option<Seq>) -> Self {
        Self { loaded_at: seq, ..self }
    }

    /// The number of the bulk load that wrote the table, if one did.
    #[inline]
    pub fn loaded_at(&self) -> Option<Seq> {
        self.loaded_at
    }

    /// The highest sequence number that a reader can meet here.
    pub fn newest_seq(&self) -> Seq {
        self.summary.newest_seq.max(self.loaded_at.unwrap_or_default())
    }

    #[inline]
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    #[inline]
    pub fn id(&self) -> FileId {
        self.summary.id
    }

    pub fn hash_seed(&self) -> u64 {
        self.hash_seed
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// About how many scans have started here since the table was opened.
    pub fn seeks(&self) -> u64 {
        self.seeks.estimate()
    }

    #[inline]
    pub fn file(&self) -> &ImmutableFile {
        &self.file
    }

    #[inline]
    pub fn size_bytes(&self) -> u64 {
        self.file.size_bytes()
    }

    /// The table's layers of range deletes.
    #[inline]
    pub fn range_deletes(&self) -> Result<&[Layer]> {
        Ok(self.kept_range_deletes()?.map_or(&[], |kept| &kept.layers))
    }

    /// The newest range delete over `key` that a reader at `at` sees.
    #[inline]
    pub fn range_delete(&self, key: &[u8], at: Seq) -> Result<Option<&RangeDelete>> {
        Ok(self.indexed_range_deletes()?.and_then(|index| index.covering(key, at)))
    }

    /// `None` if the table has no range deletes.
    #[inline]
    pub(super) fn indexed_range_deletes(&self) -> Result<Option<&RangeDeleteIndex>> {
        Ok(self.kept_range_deletes()?.map(|kept| &kept.index))
    }

    #[cold]
    pub fn damage_at(&self, offset: u64, reason: impl ToString) -> Error {
        Error::corruption(self.path(), offset, reason)
    }

    #[inline]
    pub(super) fn salts(&self) -> Salts {
        self.salts
    }

    #[inline]
    pub(super) fn tenant(&self) -> &Tenant {
        &self.tenant
    }

    #[inline]
    pub(super) fn count_seek(&self, is_cold: bool) {
        self.seeks.count(is_cold);
    }

    pub(super) fn residency(&self) -> &Residency {
        &self.residency
    }

    /// The layout, if getting it costs nothing and cannot fail.
    #[inline]
    pub(super) fn pinned_layout(&self) -> Option<&Layout> {
        self.layout.pinned()
    }

    #[inline]
    pub(super) fn layout(&self) -> Result<Held<'_, Layout>> {
        let item = Item::Section(Tag::PARTITIONS).into();
        self.layout.get_or_load(&self.tenant, item, || Layout::read(self))
    }

    #[inline]
    pub(super) fn seek_directory(&self) -> Result<Held<'_, SeekDirectory>> {
        let item = Item::Section(Tag::SEEK_DIRECTORY).into();
        self.seek_directory.get_or_load(&self.tenant, item, || {
            self.decode(Tag::SEEK_DIRECTORY, |bytes| SeekDirectory::decode(bytes, &self.summary))
        })
    }

    /// Reads and checks the footer anew.
    pub(super) fn read_footer(&self) -> Result<Footer> {
        let footer = Footer::read(&self.file)?;
        if footer.summary != self.summary || footer.hash_seed != self.hash_seed {
            return Err(self.damage_at(0, "this is not the table that the manifest describes"));
        }
        Ok(footer)
    }

    /// Takes these for the sections of a table whose footer is damaged.
    pub(super) fn adopt(&self, sections: Vec<Section>) {
        let (summary, hash_seed) = (self.summary.clone(), self.hash_seed);
        self.footer.get_or_init(|| Footer { summary, hash_seed, sections });
    }

    pub(super) fn section(&self, tag: Tag) -> Result<&Section> {
        let footer = match self.footer.get() {
            Some(footer) => footer,
            None => self.read_footer().map(|footer| self.footer.get_or_init(|| footer))?,
        };
        footer.section(tag, &self.file)
    }

    /// Reads, checks and decodes a section.
    pub(super) fn decode<T>(&self, tag: Tag, decode: impl FnOnce(&[u8]) -> Option<T>) -> Result<T> {
        let section = self.section(tag)?;
        decode(&section.read(&self.file, self.salts)?)
            .ok_or_else(|| section.damage(&self.file, "is malformed"))
    }

    #[inline]
    pub(super) fn dictionary(&self, codec: Codec) -> Result<Held<'_, Dictionary>> {
        let tag = Tag::dictionary(codec);
        self.dictionaries[codec as usize].get_or_load(
            &self.tenant,
            Item::Section(tag).into(),
            || {
                let section = self.section(tag)?;
                Dictionary::new(codec, section.read(&self.file, self.salts)?)
                    .map_err(|fault| self.undecodable(fault, section.extent.start))
            },
        )
    }

    #[inline]
    fn kept_range_deletes(&self) -> Result<Option<&RangeDeletes>> {
        if self.summary.range_deletes == 0 {
            return Ok(None);
        }
        self.range_deletes.get().map_or_else(|| self.load_range_deletes(), Ok).map(Some)
    }

    #[cold]
    fn load_range_deletes(&self) -> Result<&RangeDeletes> {
        let layers = self.decode(Tag::RANGE_DELETES, decode_layers)?;
        let index = RangeDeleteIndex::of_layers(&layers);
        let _reservation = self.tenant.cache().reserve(index.size_bytes());
        Ok(self.range_deletes.get_or_init(|| RangeDeletes { layers, index, _reservation }))
    }

    #[cold]
    pub(super) fn undecodable(&self, fault: Undecodable, at: u64) -> Error {
        fault.in_file(self.path(), at)
    }
}
