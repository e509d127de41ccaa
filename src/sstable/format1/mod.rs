//! Reads tables of format 1, which release 0.1.0 wrote. Nothing writes them any more.
//!
//! Each record is turned into a block of one row as it is read, so the rest of the engine need not
//! know the difference. A record's checksum is salted with its ordinal, which vouches for the
//! offsets too. The seek index and the page sums are not used.

mod filter;
mod record;
mod salvage;

use std::ops::Range;
use std::sync::Arc;

pub use salvage::{Remains, begins};

use self::filter::{Filter, Gate};
use self::record::Record;
use super::footer::{Section, Tag};
use super::probe::Glance;
use super::table::Table;
use crate::codec::Decoder;
use crate::error::Result;
use crate::filter::frozen::{Fingerprint, Ordinal};

const OFFSETS: Tag = Tag(101);
const SEEK_INDEX: Tag = Tag(102);
const PAGE_SUMS: Tag = Tag(103);
const LOCATORS: Tag = Tag(104);
const GATE: Tag = Tag(105);
/// The sections, in the order of the file and of the footer.
const SECTIONS: [Tag; 7] =
    [OFFSETS, SEEK_INDEX, Tag::LZ4_DICTIONARY, Tag::RANGE_DELETES, PAGE_SUMS, LOCATORS, GATE];

const RECORDS_PER_LANDMARK: u64 = 32;
const WORD_BYTES: u64 = 4;

pub fn decode_sections(footer: &mut Decoder, file_bytes: u64) -> Option<Vec<Section>> {
    SECTIONS.into_iter().map(|tag| Section::decode(tag, footer, file_bytes)).collect()
}

/// How a record's start is found.
enum Offsets {
    /// All records have this size.
    Even(u64),
    /// Between landmarks at `at`, with a correction of `width` bytes for each record.
    Corrected { at: u64, corrections_at: u64, width: u64 },
}

impl Offsets {
    fn read(table: &Table) -> Result<Self> {
        let (section, keys) = (table.section(OFFSETS)?, u64::from(table.summary().keys));
        let (at, len) = (section.extent.start, section.extent.end - section.extent.start);
        let corrections_at = WORD_BYTES * (keys.div_ceil(RECORDS_PER_LANDMARK) + 2);
        let fits = |width: &u64| corrections_at + keys * width + WORD_BYTES == len;
        match (0..=WORD_BYTES).find(fits) {
            Some(width) => Ok(Self::Corrected { at, corrections_at: at + corrections_at, width }),
            None if len == WORD_BYTES => Ok(Self::Even(table.summary().data_bytes / keys.max(1))),
            None => Err(section.damage(table.file(), "is malformed")),
        }
    }

    /// Where a record lies. Only its checksum can vouch for this.
    fn extent(&self, table: &Table, ordinal: Ordinal) -> Result<Range<u64>> {
        let extent =
            self.start(table, ordinal.into())?..self.start(table, u64::from(ordinal) + 1)?;
        if extent.is_empty() || extent.end > table.summary().data_bytes {
            return Err(
                table.damage_at(table.summary().data_bytes, "a record lies outside the table")
            );
        }
        Ok(extent)
    }

    fn start(&self, table: &Table, ordinal: u64) -> Result<u64> {
        let word = |at: u64| {
            let mut word = [0; WORD_BYTES as usize];
            table.file().read(at, &mut word).map(|()| u32::from_le_bytes(word))
        };
        match *self {
            _ if ordinal >= table.summary().keys.into() => Ok(table.summary().data_bytes),
            Self::Even(stride) => Ok(ordinal * stride),
            Self::Corrected { at, corrections_at, width } => {
                let landmark_at = at + ordinal / RECORDS_PER_LANDMARK * WORD_BYTES;
                let (start, end) = (word(landmark_at)?, word(landmark_at + WORD_BYTES)?);
                let spread = u64::from(end.wrapping_sub(start)) * (ordinal % RECORDS_PER_LANDMARK);
                let estimate = start.wrapping_add((spread / RECORDS_PER_LANDMARK) as u32);
                let mask = ((1u64 << (8 * width)) - 1) as u32;
                let correction = word(corrections_at + ordinal * width)? & mask;
                let bias = word(corrections_at - WORD_BYTES)?;
                Ok(estimate.wrapping_add(correction).wrapping_sub(bias).into())
            }
        }
    }
}

pub struct Index {
    offsets: Offsets,
    /// Read when a get first needs it, since that takes the whole gate.
    gate: std::sync::OnceLock<Gate>,
    keys: usize,
}

impl Index {
    pub fn read(table: &Table) -> Result<Self> {
        let (offsets, keys) = (Offsets::read(table)?, table.summary().keys as usize);
        Ok(Self { offsets, gate: Default::default(), keys })
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Self>() + Gate::heap_bytes(self.keys)
    }

    pub fn glance(&self, table: &Table, fingerprint: Fingerprint) -> Result<Glance> {
        let gate = match self.gate.get() {
            Some(gate) => gate,
            None => Gate::read(table).map(|gate| self.gate.get_or_init(|| gate))?,
        };
        gate.glance(table, fingerprint)
    }

    /// A checked copy of the whole filter.
    pub fn read_filter(&self, table: &Table) -> Result<Filter> {
        Filter::read(table)
    }

    pub fn extent(&self, table: &Table, ordinal: Ordinal) -> Result<Range<u64>> {
        self.offsets.extent(table, ordinal)
    }

    /// Where a record lies, and the record as a block with its slack.
    pub fn read_as_block(
        &self,
        table: &Table,
        ordinal: Ordinal,
    ) -> Result<(Range<u64>, Arc<[u8]>)> {
        self.with_record(table, ordinal, |record| Ok((record.extent(), record.to_block()?)))
    }

    /// The number of keys that are less than `key`.
    pub fn count_below(&self, table: &Table, key: &[u8]) -> Result<Ordinal> {
        let (mut start, mut end) = (0, table.summary().keys);
        while start < end {
            let middle = start.midpoint(end);
            let is_less = self.with_record(table, middle, |record| Ok(record.key()? < key))?;
            (start, end) = if is_less { (middle + 1, end) } else { (start, middle) };
        }
        Ok(start)
    }

    fn with_record<T>(
        &self,
        table: &Table,
        ordinal: Ordinal,
        read: impl FnOnce(Record) -> Result<T>,
    ) -> Result<T> {
        let extent = self.extent(table, ordinal)?;
        let mut bytes = vec![0; (extent.end - extent.start) as usize];
        if bytes.len() > 4 << 10 {
            table.file().read_ahead_if_cold(extent.clone());
        }
        table.file().read(extent.start, &mut bytes)?;
        read(Record { table, ordinal, at: extent.start, bytes: &bytes })
    }
}
