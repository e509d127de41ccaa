//! Reads what can be read of a damaged table. It needs neither the filter nor the seek index.
//!
//! Frames say how long they are, so the rows are found by walking from the start. The offsets, if
//! they can be read, serve only to find the way on after a damaged frame.

use super::block::BlockCursor;
use super::footer::{Section, Tag};
use super::format1;
use super::frame::Content;
use super::frame_reader::{FrameReader, MAX_WINDOW_BYTES, Request};
use super::layout::Layout;
use super::summary::{MAX_KEYS, Summary};
use super::table::{Table, TableStore};
use crate::codec::Format;
use crate::entry::{Layer, Seq, Stamp};
use crate::error::{Error, Result};
use crate::filter::frozen::Ordinal;
use crate::fs::{FileId, FileName};
use crate::slice::Bytes;

/// A key's newest version.
pub struct SalvagedRow<'a> {
    pub key: &'a [u8],
    pub stamp: Stamp,
    pub value: Result<Bytes<'a>>,
}

/// Takes each row that is found, and an error wherever rows are lost. Its own error ends the salvage.
pub(super) type Visitor<'v> = &'v mut dyn FnMut(Result<SalvagedRow>) -> Result<()>;

/// Where a group starts, and the ordinal of its first key.
#[derive(Clone, Copy)]
struct Place {
    at: u64,
    first: Ordinal,
}

/// The readable remains of one table.
pub struct Salvage {
    table: Table,
    format1: Option<format1::Remains>,
}

impl Salvage {
    /// `summary` is `None` if neither a manifest nor the footer has one.
    pub fn open(store: &TableStore, id: FileId, summary: Option<Summary>) -> Result<Self> {
        let file = store.directory.open_immutable(FileName::Table(id))?;
        let format = summary.as_ref().map(|summary| summary.format);
        let summary = summary.unwrap_or(Summary { range_deletes: 1, ..Summary::empty(id) });
        let table = Table::new(file, summary, store.hash_seed, &store.cache);
        let has_footer = match table.read_footer() {
            Err(error @ Error::NewerFormat { .. }) => return Err(error),
            footer => footer.is_ok(),
        };
        table.file().read_ahead(0..table.size_bytes());
        if format.map_or_else(|| format1::begins(&table), |format| format == Format::V1) {
            return Ok(Self { format1: Some(format1::Remains::find(&table, has_footer)), table });
        }
        if !has_footer {
            table.adopt(find_sections(&table));
        }
        Ok(Self { table, format1: None })
    }

    pub fn range_deletes(&self) -> Result<Layer> {
        let deletes = self.table.range_deletes()?.iter().flat_map(Layer::deletes);
        Ok(Layer::flatten(deletes.cloned().collect()))
    }

    /// An error that names the table.
    pub fn damage(&self, reason: &str) -> Error {
        self.table.damage_at(0, reason)
    }

    /// Passes the newest version of each key to `visit` in order, and an error wherever rows are lost.
    pub fn for_each(&self, mut visit: impl FnMut(Result<SalvagedRow>) -> Result<()>) -> Result<()> {
        if let Some(remains) = &self.format1 {
            return remains.for_each(&self.table, &mut visit);
        }
        let (mut frames, mut block) = (FrameReader::default(), BlockCursor::default());
        let mut next = Some(Place { at: 0, first: 0 });
        while let Some(place) = next.filter(|place| place.first < MAX_KEYS) {
            next = match self.read_block(place, &mut frames, &mut block) {
                Ok(None) => None,
                Ok(Some(after)) => {
                    self.visit_block(place, frames.bytes(), &mut block, &mut visit)?;
                    Some(after)
                }
                Err(error @ Error::MissingFeature { .. }) => return Err(error),
                Err(error) => match self.place_from(place) {
                    // Only a dictionary's header was damaged, and the group itself lies further on.
                    Some(found) if found.first == place.first => Some(found),
                    found => visit(Err(error)).map(|()| found)?,
                },
            };
        }
        Ok(())
    }

    /// Opens the block of a group, and returns the next group's place. `None` after the last.
    fn read_block(
        &self,
        Place { at, first }: Place,
        frames: &mut FrameReader,
        block: &mut BlockCursor,
    ) -> Result<Option<Place>> {
        let table = &self.table;
        if first > 0 && first == table.summary().keys {
            return Ok(None);
        }
        let found =
            frames.find(table, at, MAX_WINDOW_BYTES).or_else(|_| frames.find(table, at, 0))?;
        if found.header.content == Content::RangeDeletes {
            return frames.read_payload(table, found, table.salts().table()).map(|_| None);
        }
        let request =
            Request { at, expected_bytes: 0, salt: table.salts().block(first), is_cold: false };
        let read = frames.read_block(table, request)?;
        let opened = block.open(frames.bytes(), read.extent, Seq::ZERO);
        opened.ok_or_else(|| table.damage_at(at, "a block is malformed"))?;
        let rows = block.rows(frames.bytes()).clamp(1, MAX_KEYS as usize) as Ordinal;
        Ok(Some(Place { at: read.frame_end, first: first + rows }))
    }

    fn visit_block(
        &self,
        Place { at, first }: Place,
        bytes: &[u8],
        block: &mut BlockCursor,
        visit: Visitor,
    ) -> Result<()> {
        let table = &self.table;
        for row in 0..block.rows(bytes) {
            if if row == 0 { block.go_to_first(bytes) } else { block.next_key(bytes) }.is_none() {
                return visit(Err(table.damage_at(at, "a block is malformed")));
            }
            let value = block.inline_value(bytes).map(Bytes::Borrowed).map_or_else(
                || {
                    let (mut frames, number) =
                        (FrameReader::default(), block.values_apart(bytes, 0..block.entry()));
                    let found = frames.find_value(table, at, number)?;
                    frames
                        .read_payload(table, found, table.salts().value(first, number))
                        .map(Bytes::Shared)
                },
                Ok,
            );
            if let Err(error @ Error::MissingFeature { .. }) = value {
                return Err(error);
            }
            visit(Ok(SalvagedRow { key: block.key(), stamp: block.stamp(), value }))?;
        }
        Ok(())
    }

    /// By the offsets: the group at `failed` if it starts later than was thought, or else the next.
    fn place_from(&self, failed: Place) -> Option<Place> {
        let layout = self.table.layout().ok()?;
        let Layout::Blocks(index) = &*layout else { return None };
        let mut first = failed.first;
        loop {
            let partition = index.partition_of(first)?;
            let block = partition.block_of(first);
            match partition.group_extent(self.table.file(), block) {
                Ok(extent) if extent.start > failed.at => {
                    return Some(Place { at: extent.start, first });
                }
                _ => first = partition.ordinals_of(block).end,
            }
        }
    }
}

/// The dictionaries and range deletes that a walk finds, for a table whose footer is lost.
fn find_sections(table: &Table) -> Vec<Section> {
    let (mut frames, mut sections, mut at) = (FrameReader::default(), Vec::new(), 0);
    while let Ok(found) = frames.find(table, at, 0) {
        if let Some(tag) = found.header.content.tag()
            && let Ok(payload) = frames.read_payload(table, found, table.salts().table())
        {
            sections.push(Section::new(tag, found.payload().start, &payload, table.salts()));
            if tag == Tag::RANGE_DELETES {
                break;
            }
        }
        at = found.payload().end;
    }
    sections
}
