//! A record: one key's versions, newest first, each a unit with its own checksum.
//!
//! ```text
//! CRC | flags | key length | [seq] | [expiry] | [raw length] | [stored length] | key | [value CRC] | value
//! ```

use std::ops::Range;
use std::sync::Arc;

use crate::codec::{Decoder, checksum};
use crate::entry::{Kind, Seq, Stamp, Timestamp};
use crate::error::{Error, Result};
use crate::filter::frozen::Ordinal;
use crate::slice::Bytes;
use crate::sstable::block::{BlockBuilder, SLACK_BYTES, Stored};
use crate::sstable::compression::Codec;
use crate::sstable::frame::{CRC_BYTES, Packing};
use crate::sstable::salvage::SalvagedRow;
use crate::sstable::table::Table;

const DELETE: u8 = 1;
const HAS_SEQ: u8 = 1 << 1;
const HAS_EXPIRY: u8 = 1 << 2;
/// Another unit follows, so this one states its stored value's length.
const HAS_OLDER: u8 = 1 << 3;
const PACKED: u8 = 1 << 4;
const OWN_VALUE_CRC: u8 = 1 << 5;
const ALL_FLAGS: u8 = (1 << 6) - 1;

/// One version, unchecked.
struct Unit<'a> {
    crc: u32,
    /// What follows the CRC, up to the value.
    fields: &'a [u8],
    key: &'a [u8],
    stamp: Stamp,
    raw_len: Option<usize>,
    value_crc: Option<u32>,
    stored: &'a [u8],
    /// The units after this one, if it says that there are some.
    older: Option<&'a [u8]>,
}

impl<'a> Unit<'a> {
    /// The last unit's value runs to the end of `units`.
    fn decode(units: &'a [u8]) -> Option<Self> {
        let mut fields = Decoder(units);
        let (crc, flags) = (fields.u32()?, fields.u8().filter(|&flags| flags <= ALL_FLAGS)?);
        let has = |flag: u8| flags & flag != 0;
        let key_len = fields.narrow()?;
        let seq = if has(HAS_SEQ) { Seq(fields.below(Seq::LIMIT)?) } else { Seq::ZERO };
        let expires_at = if has(HAS_EXPIRY) { Timestamp(fields.u64()?) } else { Timestamp::NEVER };
        let raw_len = if has(PACKED) { Some(fields.narrow()?) } else { None };
        let stored_len = if has(HAS_OLDER) { Some(fields.narrow()?) } else { None };
        let key = fields.take(key_len)?;
        let value_crc = if has(OWN_VALUE_CRC) { Some(fields.u32()?) } else { None };
        let before_value = &units[CRC_BYTES..units.len() - fields.0.len()];
        let stored = fields.take(stored_len.unwrap_or(fields.0.len()))?;
        let kind = if has(DELETE) { Kind::Delete } else { Kind::Value { expires_at } };
        let (stamp, older) = (Stamp { seq, kind }, stored_len.map(|_| fields.0));
        Some(Self { crc, fields: before_value, key, stamp, raw_len, value_crc, stored, older })
    }
}

/// A copy of one record.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub table: &'a Table,
    pub ordinal: Ordinal,
    pub at: u64,
    pub bytes: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn extent(&self) -> Range<u64> {
        self.at..self.at + self.bytes.len() as u64
    }

    pub fn key(&self) -> Result<&'a [u8]> {
        Ok(self.newest()?.key)
    }

    pub fn salvage(&self) -> Result<SalvagedRow<'a>> {
        let unit = self.newest()?;
        Ok(SalvagedRow { key: unit.key, stamp: unit.stamp, value: self.value(&unit) })
    }

    /// A block of this one row, with its slack.
    pub fn to_block(self) -> Result<Arc<[u8]>> {
        let (mut block, mut unit) = (BlockBuilder::default(), self.newest()?);
        let key = unit.key;
        block.add(key, 0, unit.stamp, Stored::Inline(&self.value(&unit)?));
        while let Some(older) = unit.older {
            unit = self.checked(older)?;
            block.add_older(key.len(), unit.stamp, Stored::Inline(&self.value(&unit)?));
        }
        let mut bytes = Vec::with_capacity(block.size_bytes() + 4 * SLACK_BYTES);
        block.finish(&mut bytes);
        drop(block);
        bytes.extend([0; SLACK_BYTES]);
        Ok(bytes.into())
    }

    /// The length of the record that these bytes begin with, for when the offsets are lost. A record
    /// does not say where it ends, so this finds the first place at which its checksum holds.
    pub fn measure(&self) -> Option<usize> {
        let mut last = Unit::decode(self.bytes)?;
        while let Some(older) = last.older {
            last = Unit::decode(older)?;
        }
        let (crc, mut running) = match last.value_crc {
            Some(crc) => (crc, self.salt()),
            None => (last.crc, checksum(self.salt(), last.fields)),
        };
        let mut after = last.stored;
        while running != crc {
            running = checksum(running, after.split_off(..1)?);
        }
        Some(self.bytes.len() - after.len())
    }

    fn salt(&self) -> u32 {
        self.table.salts().table().wrapping_add(self.ordinal)
    }

    /// Only the first unit has a key, so a wrong offset cannot pass off an older one for it.
    fn newest(&self) -> Result<Unit<'a>> {
        self.checked(self.bytes).and_then(|unit| match unit.key.is_empty() {
            true => Err(self.damage("a record has no key")),
            false => Ok(unit),
        })
    }

    /// Checks all of a unit but a value that has its own checksum.
    fn checked(&self, units: &'a [u8]) -> Result<Unit<'a>> {
        let passes = |unit: &Unit| {
            let value_len = if unit.value_crc.is_some() { 0 } else { unit.stored.len() };
            checksum(self.salt(), &units[CRC_BYTES..][..unit.fields.len() + value_len]) == unit.crc
        };
        Unit::decode(units).filter(passes).ok_or_else(|| self.damage("a record fails its checksum"))
    }

    fn value(&self, unit: &Unit<'a>) -> Result<Bytes<'a>> {
        if unit.value_crc.is_some_and(|crc| checksum(self.salt(), unit.stored) != crc) {
            return Err(self.damage("a value fails its checksum"));
        }
        let Some(raw_len) = unit.raw_len else { return Ok(Bytes::Borrowed(unit.stored)) };
        if raw_len > Codec::Lz4.max_raw_len(unit.stored.len()) {
            return Err(self.damage("a value does not decompress"));
        }
        let packing = Packing { codec: Codec::Lz4, uses_dictionary: true, raw_len };
        self.table.decompress_value(packing, self.at, unit.stored).map(Bytes::Shared)
    }

    fn damage(&self, reason: &str) -> Error {
        self.table.damage_at(self.at, reason)
    }
}
