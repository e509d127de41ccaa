//! Reads what can be read of a damaged table of format 1.
//!
//! Each record has its own checksum, so lost offsets are found again by walking the records. Each
//! section has its own too, so what is left of a damaged footer can still say where they are.

use std::ops::Range;

use super::record::Record;
use super::{OFFSETS, Offsets};
use crate::codec::{Decoder, checksum};
use crate::error::Result;
use crate::filter::frozen::Ordinal;
use crate::sstable::footer::{Section, Tag, decode_layers, encode_layers};
use crate::sstable::salvage::Visitor;
use crate::sstable::summary::MAX_KEYS;
use crate::sstable::table::Table;

const SECTION_ALIGNMENT: usize = 64;
/// The sections' places and the envelope lie within this much of a table's end.
const TAIL_BYTES: usize = 256;

/// A copy of the file. What the disk cannot read is zeros, which fail their checksums.
fn copy(table: &Table) -> Vec<u8> {
    const PIECE_BYTES: usize = 4 << 10;
    let mut file = vec![0; table.size_bytes().min(u32::MAX.into()) as usize];
    for (index, piece) in file.chunks_mut(PIECE_BYTES).enumerate() {
        if table.file().read((index * PIECE_BYTES) as u64, piece).is_err() {
            piece.fill(0);
        }
    }
    file
}

/// Whether a table that says nothing of itself begins with a record of this format.
pub fn begins(table: &Table) -> bool {
    let file = copy(table);
    let record = Record { table, ordinal: 0, at: 0, bytes: &file };
    record.measure().is_some_and(|len| Record { bytes: &file[..len], ..record }.key().is_ok())
}

pub struct Remains {
    file: Vec<u8>,
    records: Vec<Range<usize>>,
    /// Whether there are no records but those that were found.
    is_whole: bool,
}

impl Remains {
    pub fn find(table: &Table, has_footer: bool) -> Self {
        let file = copy(table);
        let by_offsets = || -> Result<Vec<_>> {
            table.section(OFFSETS)?.read(table.file(), table.salts())?;
            let offsets = Offsets::read(table)?;
            let extent = |ordinal| offsets.extent(table, ordinal);
            let extents = (0..table.summary().keys).map(extent);
            extents.map(|extent| extent.map(|at| at.start as usize..at.end as usize)).collect()
        };
        if let Ok(records) = by_offsets() {
            return Self { file, records, is_whole: true };
        }
        let remains = Self::walk(table, file);
        if !has_footer {
            table.adopt(remains.find_sections(table));
        }
        remains
    }

    pub fn for_each(&self, table: &Table, visit: Visitor) -> Result<()> {
        for (extent, ordinal) in self.records.iter().zip(0..) {
            let bytes = self.file.get(extent.clone()).unwrap_or_default();
            visit(Record { table, ordinal, at: extent.start as u64, bytes }.salvage())?;
        }
        match self.is_whole {
            true => Ok(()),
            false => visit(Err(table.damage_at(self.end() as u64, "the records break off"))),
        }
    }

    fn end(&self) -> usize {
        self.records.last().map_or(0, |last| last.end)
    }

    fn walk(table: &Table, file: Vec<u8>) -> Self {
        let (mut records, mut end) = (Vec::new(), 0);
        while let ordinal @ ..MAX_KEYS = records.len() as Ordinal
            && let Some(len) = (Record { table, ordinal, at: 0, bytes: &file[end..] }).measure()
        {
            records.push(end..end + len);
            end += len;
        }
        // Zeros pad the records, and the first landmark is zero too.
        let padding = file.get(end..end.next_multiple_of(SECTION_ALIGNMENT) + size_of::<u32>());
        let is_whole = match table.summary() {
            summary if summary.data_bytes > 0 => end as u64 == summary.data_bytes,
            _ => end > 0 && padding.is_some_and(|padding| padding.iter().all(|&byte| byte == 0)),
        };
        // A checksum can hold early by chance, and only the next record shows that it did not.
        if !is_whole {
            records.pop();
        }
        Self { file, records, is_whole }
    }

    /// The dictionary and the range deletes, if the footer's remains lead to them.
    ///
    /// A checksum does not say which section it is for, and values decompress against any bytes. So
    /// the dictionary is taken only from its place in the order, and never guessed.
    fn find_sections(&self, table: &Table) -> Vec<Section> {
        let file = &self.file[..];
        let bytes_of =
            |section: &Section| &file[section.extent.start as usize..section.extent.end as usize];
        // An empty section starts where the next one does, so there may be several.
        let after = |tag: Tag, previous_end: u64| {
            let start = previous_end.next_multiple_of(SECTION_ALIGNMENT as u64);
            (file.len().saturating_sub(TAIL_BYTES)..file.len())
                .filter_map(move |at| {
                    Section::decode(tag, &mut Decoder(&file[at..]), file.len() as u64)
                })
                .filter(move |section| section.extent.start == start)
                .filter(|section| checksum(table.salts().table(), bytes_of(section)) == section.crc)
        };
        let end_of_next = |previous_end| Some(after(OFFSETS, previous_end).next()?.extent.end);
        let data_bytes = table.summary().data_bytes.max(self.end() as u64);
        let seek_index_end = end_of_next(data_bytes).and_then(end_of_next);
        let dictionary = seek_index_end.and_then(|end| after(Tag::LZ4_DICTIONARY, end).next());
        let holds_layers = |section: &Section| {
            decode_layers(bytes_of(section))
                .is_some_and(|found| encode_layers(&found) == bytes_of(section))
        };
        let range_deletes = dictionary
            .as_ref()
            .and_then(|section| after(Tag::RANGE_DELETES, section.extent.end).find(holds_layers));
        dictionary.into_iter().chain(range_deletes).collect()
    }
}
