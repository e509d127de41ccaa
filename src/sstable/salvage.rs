//! Reads what can be read of a damaged table. It needs neither the filter nor the seek index.
//!
//! Each record has its own checksum, so lost offsets are found again by walking the records. Each
//! part has its own too, so what is left of a damaged footer can still say where the parts are.

use super::appender::PART_ALIGNMENT;
use super::footer::{Extent, Footer, Part, Summary, decode_layers, encode_layers};
use super::record::TableEntry;
use super::table::Table;
use super::{offsets, seek_index};
use crate::codec::{Decoder, checksum};
use crate::entry::{Layer, RangeDelete};
use crate::error::{Error, Result};
use crate::filter::frozen::{self, MAX_KEYS, Ordinal, Shape};
use crate::fs::{Directory, FileId, FileName};

/// The extents and the envelope lie within this much of a table's end.
const TAIL_BYTES: usize = 256;

/// The readable remains of one table.
pub struct Salvage {
    table: Table,
    /// Where each record starts and the last one ends, if the table's own offsets are of no use.
    walked: Option<Vec<usize>>,
    /// Whether there are no records but those that were found.
    is_whole: bool,
}

impl Salvage {
    /// `summary` is `None` if neither a manifest nor the footer has one.
    pub fn open(
        directory: &Directory,
        id: FileId,
        summary: Option<Summary>,
        hash_seed: u64,
    ) -> Result<Self> {
        let file = directory.open(FileName::Table(id))?;
        let summary = summary.unwrap_or(Summary { range_deletes: 1, ..Summary::empty(id) });
        let table = Table::map(&file, summary, hash_seed)?;
        match table.records() {
            Ok(_) => return Ok(Self { table, walked: None, is_whole: true }),
            Err(error @ Error::NewerFormat { .. }) => return Err(error),
            Err(_) => {}
        }
        let (bounds, is_whole) = walk(&table);
        find_parts(&table, &bounds, is_whole);
        Ok(Self { table, walked: Some(bounds), is_whole })
    }

    /// The newest version of each key in order, with an error wherever records are lost.
    pub fn records(&self) -> impl Iterator<Item = Result<TableEntry<'_>>> {
        let table = &self.table;
        table.read_ahead(table.file());
        let count = self.walked.as_ref().map_or(table.summary().keys, |at| at.len() as u32 - 1);
        let read = move |ordinal: Ordinal| match self.walked.as_deref() {
            Some(bounds) => {
                let bytes = &table.file()[bounds[ordinal as usize]..bounds[ordinal as usize + 1]];
                TableEntry::decode(table, ordinal, bytes)
            }
            None => table.records()?.entry(ordinal),
        };
        let end = self.walked.iter().flatten().last().filter(|_| !self.is_whole);
        let rest = end.map(|&end| table.damage_at(&table.file()[end..], "the records break off"));
        (0..count).map(read).chain(rest.map(Err))
    }

    pub fn range_deletes(&self) -> Result<Layer> {
        let deletes = self.table.range_deletes()?.iter().flat_map(Layer::deletes);
        Ok(Layer::flatten(deletes.cloned().collect::<Vec<RangeDelete>>()))
    }
}

/// Finds the bounds of the records from the first on, and says whether that is all of them.
fn walk(table: &Table) -> (Vec<usize>, bool) {
    let file = &table.file()[..table.file().len().min(u32::MAX as usize)];
    let (mut bounds, mut end) = (vec![0], 0);
    while bounds.len() <= MAX_KEYS as usize
        && let Some(len) = TableEntry::measure(table, bounds.len() as Ordinal - 1, &file[end..])
    {
        end += len;
        bounds.push(end);
    }
    // Zeros pad the records, and the first landmark is zero too.
    let padding = file.get(end..end.next_multiple_of(PART_ALIGNMENT) + size_of::<u32>());
    let is_whole = match table.summary() {
        summary if summary.data_bytes > 0 => end as u64 == summary.data_bytes,
        _ => end > 0 && padding.is_some_and(|padding| padding.iter().all(|&byte| byte == 0)),
    };
    // A checksum can hold early by chance, and only the next record shows that it did not.
    if !is_whole && bounds.len() > 1 {
        bounds.pop();
    }
    (bounds, is_whole)
}

/// Where the seek index ends in a table whose records have these bounds.
fn seek_index_end(bounds: &[usize]) -> usize {
    let (&data_bytes, starts) = bounds.split_last().expect("the first bound is zero");
    let starts = Vec::from_iter(starts.iter().map(|&start| start as u32));
    let offsets_end = data_bytes.next_multiple_of(PART_ALIGNMENT)
        + offsets::encode(&starts, data_bytes as u64).len();
    offsets_end.next_multiple_of(PART_ALIGNMENT) + seek_index::size_bytes(starts.len() as u32)
}

/// Lays the table out with the dictionary and range deletes that can be found, unless its footer
/// has done so. Any other part fails its checksum.
///
/// A checksum does not say which part it is for, and values unpack against any bytes. So the
/// dictionary's place is worked out, and never guessed.
fn find_parts(table: &Table, bounds: &[usize], is_whole: bool) {
    let (file, salt) = (&table.file()[..], table.salt(0));
    // An empty part starts where the next one does, so there may be several.
    let extents_after = |previous_end: usize| {
        let start = previous_end.next_multiple_of(PART_ALIGNMENT);
        (file.len().saturating_sub(TAIL_BYTES)..file.len()).filter_map(move |at| {
            let mut fields = Decoder(&file[at..]);
            fields.narrow().filter(|&found: &usize| found == start)?;
            let (range, crc) = (start..start.checked_add(fields.narrow()?)?, fields.u32()?);
            (checksum(salt, file.get(range.clone())?) == crc).then_some(Extent { range, crc })
        })
    };
    let end_of_next = |previous_end| Some(extents_after(previous_end).next()?.range.end);
    let before_dictionary = if is_whole {
        Some(seek_index_end(bounds))
    } else {
        let data_bytes = (table.summary().data_bytes as usize).max(bounds[bounds.len() - 1]);
        end_of_next(data_bytes).and_then(end_of_next)
    };
    let dictionary = before_dictionary.and_then(|end| extents_after(end).next());
    let holds_layers = |extent: &Extent| {
        let bytes = &file[extent.range.clone()];
        decode_layers(bytes).is_some_and(|layers| encode_layers(&layers) == bytes)
    };
    let range_deletes =
        dictionary.as_ref().and_then(|extent| extents_after(extent.range.end).find(holds_layers));

    let lost = Extent { range: 0..0, crc: !checksum(salt, &[]) };
    let extents = Part::ALL.map(|part| match part {
        Part::Dictionary => dictionary.as_ref().unwrap_or(&lost).clone(),
        Part::RangeDeletes => range_deletes.as_ref().unwrap_or(&lost).clone(),
        _ => lost.clone(),
    });
    let no_filter = frozen::build(&[]);
    let shape = Shape::new(0, no_filter.gate.len(), no_filter.locators.len());
    let footer = Footer { summary: table.summary().clone(), hash_seed: table.hash_seed(), extents };
    table.adopt(footer, shape.expect("a filter that was just built has a shape"));
}
