//! A record: one key's versions, newest first, each a unit with its own checksum.
//!
//! ```text
//! CRC | flags | key length | [seq] | [expiry] | [unpacked length] | [value length]
//!     | key | [value CRC] | value
//! ```
//! Only the first unit has a key. A long value has its own CRC, so that looking at the key does
//! not cost reading the value.

use super::Table;
use super::pack::{self, Packed};
use crate::codec::{Decoder, Encode, checksum};
use crate::entry::{Entry, Seq, Stamp, Timestamp};
use crate::error::{Error, Result};
use crate::filter::frozen::Ordinal;
use crate::slice::{Bytes, Memory};

const DELETE: u8 = 1;
const HAS_SEQ: u8 = 1 << 1;
const HAS_EXPIRY: u8 = 1 << 2;
/// Another unit follows, so this one states its stored value's length.
const HAS_OLDER: u8 = 1 << 3;
const PACKED: u8 = 1 << 4;
const OWN_VALUE_CRC: u8 = 1 << 5;
const ALL_FLAGS: u8 = (1 << 6) - 1;

const CRC_BYTES: usize = 4;
const OWN_CRC_FROM_BYTES: usize = 4 << 10;
const READ_AHEAD_FROM_BYTES: usize = 16 << 10;

/// One version, on its way into a record.
pub struct Unit<'a> {
    /// Empty in all but a record's first unit.
    pub key: &'a [u8],
    pub stamp: Stamp,
    pub value: Packed<'a>,
    pub has_older: bool,
}

impl<'a> Unit<'a> {
    /// Appends the unit to `out`, still to be signed, except for a long value's bytes, which it
    /// returns to follow it.
    #[inline]
    pub fn encode(&self, salt: u32, out: &mut Vec<u8>) -> &'a [u8] {
        let Packed { bytes, unpacked_len } = self.value;
        let is_long = bytes.len() >= OWN_CRC_FROM_BYTES;
        let expires = !self.stamp.is_delete() && self.stamp.expires_at != Timestamp::NEVER;
        let flag = |flag: u8, is_set: bool| flag * u8::from(is_set);
        let flags = flag(DELETE, self.stamp.is_delete())
            | flag(HAS_SEQ, self.stamp.seq != Seq::ZERO)
            | flag(HAS_EXPIRY, expires)
            | flag(HAS_OLDER, self.has_older)
            | flag(PACKED, unpacked_len.is_some())
            | flag(OWN_VALUE_CRC, is_long);
        out.put(&[0, 0, 0, 0, flags]);
        out.put_varint(self.key.len() as u64);
        if flags & HAS_SEQ != 0 {
            out.put_varint(self.stamp.seq.0);
        }
        if expires {
            out.put(&self.stamp.expires_at.0.to_le_bytes());
        }
        if let Some(len) = unpacked_len {
            out.put_varint(len.into());
        }
        if self.has_older {
            out.put_varint(bytes.len() as u64);
        }
        out.put(self.key);
        if is_long {
            out.put(&checksum(salt, bytes).to_le_bytes());
            return bytes;
        }
        out.put(bytes);
        &[]
    }
}

/// Fills in the checksum of what [`Unit::encode`] appended.
#[inline]
pub fn sign(salt: u32, unit: &mut [u8]) {
    let (crc, rest) = unit.split_at_mut(CRC_BYTES);
    crc.copy_from_slice(&checksum(salt, rest).to_le_bytes());
}

/// One version of a key in a table. Everything but a long value has passed its checksum.
#[derive(Clone, Copy)]
pub struct TableEntry<'a> {
    table: &'a Table,
    key: &'a [u8],
    /// The stored value, with its CRC if it has one, and then the older units.
    rest: &'a [u8],
    stamp: Stamp,
    ordinal: Ordinal,
    stored_len: u32,
    unpacked_len: u32,
    flags: u8,
}

impl<'a> TableEntry<'a> {
    /// Checks and reads the first of `units`, which lie in `table`.
    #[inline(always)]
    pub(super) fn decode(table: &'a Table, ordinal: Ordinal, units: &'a [u8]) -> Result<Self> {
        Self::decode_in_pages(table, ordinal, units, false)
    }

    /// As [`Self::decode`]. If the pages around the unit have passed, it needs no check of its own.
    #[inline(always)]
    pub(super) fn decode_in_pages(
        table: &'a Table,
        ordinal: Ordinal,
        units: &'a [u8],
        pages_passed: bool,
    ) -> Result<Self> {
        let stamp = Stamp { seq: table.loaded_at(), expires_at: Timestamp::NEVER };
        let plain = |key, rest: &'a [u8]| Self {
            table,
            key,
            rest,
            stamp,
            ordinal,
            stored_len: rest.len() as u32,
            unpacked_len: 0,
            flags: 0,
        };
        // Nearly every unit has no flag and a short key.
        let decoded = match units {
            [_, _, _, _, 0, key_len @ ..0x80, tail @ ..] if tail.len() < 2 * OWN_CRC_FROM_BYTES => {
                tail.split_at_checked(usize::from(*key_len))
                    .map(|(key, rest)| (plain(key, rest), units.len()))
            }
            _ => plain(&[], &[]).with_fields_of(units),
        };
        match (decoded, units.first_chunk()) {
            (Some((entry, checked_len)), Some(&crc))
                if pages_passed
                    || checksum(table.salt(ordinal), &units[CRC_BYTES..checked_len])
                        == u32::from_le_bytes(crc) =>
            {
                Ok(entry)
            }
            _ => Err(table.damage_at(units, "a record fails its checksum")),
        }
    }

    /// Reads any unit, and says how much of it the unit's CRC covers.
    #[inline(always)]
    fn with_fields_of(mut self, units: &'a [u8]) -> Option<(Self, usize)> {
        let mut fields = Decoder(units.get(CRC_BYTES..)?);
        self.flags = fields.u8().filter(|&flags| flags <= ALL_FLAGS)?;
        let key_len = fields.narrow()?;
        if self.has(HAS_SEQ) {
            self.stamp.seq = Seq(fields.below(Seq::LIMIT)?);
        }
        if self.has(HAS_EXPIRY) {
            self.stamp.expires_at = Timestamp(fields.u64()?);
        } else if self.has(DELETE) {
            self.stamp.expires_at = Timestamp::DELETED;
        }
        if self.has(PACKED) {
            self.unpacked_len = fields.narrow()?;
        }
        let value_len = if self.has(HAS_OLDER) { Some(fields.narrow::<u32>()?) } else { None };
        self.key = fields.take(key_len)?;
        self.rest = fields.0;
        let value_crc_len = if self.has(OWN_VALUE_CRC) { CRC_BYTES } else { 0 };
        let stored_len = value_len.map_or(self.rest.len(), |len| len as usize + value_crc_len);
        self.rest.get(value_crc_len..stored_len)?;
        self.stored_len = stored_len.try_into().ok()?;
        let checked_value_len = if self.has(OWN_VALUE_CRC) { CRC_BYTES } else { stored_len };
        Some((self, units.len() - self.rest.len() + checked_value_len))
    }

    /// The length of the record that `bytes` begin with, for when the offsets are lost. A record
    /// does not say where it ends, so this finds the first place at which its checksum holds.
    pub(super) fn measure(table: &'a Table, ordinal: Ordinal, bytes: &'a [u8]) -> Option<usize> {
        let stamp = Stamp { seq: Seq::ZERO, expires_at: Timestamp::NEVER };
        let (key, rest) = (&[][..], &[][..]);
        let blank =
            Self { table, key, rest, stamp, ordinal, stored_len: 0, unpacked_len: 0, flags: 0 };
        let mut units = bytes;
        let last = loop {
            let (unit, _) = blank.with_fields_of(units)?;
            if !unit.has(HAS_OLDER) {
                break unit;
            }
            units = &unit.rest[unit.stored_len as usize..];
        };
        let salt = table.salt(ordinal);
        let (crc, mut running, value) = if last.has(OWN_VALUE_CRC) {
            let (crc, value) = last.rest.split_first_chunk()?;
            (crc, salt, value)
        } else {
            let fields = &units[CRC_BYTES..units.len() - last.rest.len()];
            (units.first_chunk()?, checksum(salt, fields), last.rest)
        };
        let mut after = value;
        while running != u32::from_le_bytes(*crc) {
            running = checksum(running, after.split_off(..1)?);
        }
        Some(bytes.len() - after.len())
    }

    pub fn table(&self) -> &'a Table {
        self.table
    }

    pub fn ordinal(&self) -> Ordinal {
        self.ordinal
    }

    /// About how much of the file this version takes.
    pub fn stored_bytes(&self) -> usize {
        CRC_BYTES + self.key.len() + self.stored_len as usize
    }

    #[inline]
    fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    fn check_and_unpack(&self, mut stored: &'a [u8]) -> Result<Bytes<'a>> {
        if self.has(OWN_VALUE_CRC) {
            let (crc, bytes) = stored.split_at(CRC_BYTES);
            if bytes.len() >= READ_AHEAD_FROM_BYTES {
                self.table.read_ahead(bytes);
            }
            if checksum(self.table.salt(self.ordinal), bytes).to_le_bytes() != crc {
                return Err(self.damage("a value fails its checksum"));
            }
            stored = bytes;
        }
        if !self.has(PACKED) {
            return Ok(Bytes::Borrowed { bytes: stored, within: self.memory() });
        }
        let value = pack::unpack(stored, self.unpacked_len, self.table.dictionary()?);
        value.map(Bytes::Owned).ok_or_else(|| self.damage("a value does not decompress"))
    }

    /// An error that points at this version.
    pub fn damage(&self, reason: &str) -> Error {
        self.table.damage_at(self.rest, reason)
    }
}

impl<'a> Entry<'a> for TableEntry<'a> {
    #[inline]
    fn key(&self) -> &'a [u8] {
        self.key
    }

    #[inline]
    fn stamp(&self) -> Stamp {
        self.stamp
    }

    #[inline]
    fn value(&self) -> Result<Bytes<'a>> {
        let bytes = &self.rest[..self.stored_len as usize];
        if self.has(PACKED | OWN_VALUE_CRC) {
            return self.check_and_unpack(bytes);
        }
        Ok(Bytes::Borrowed { bytes, within: self.memory() })
    }

    #[inline]
    fn memory(&self) -> &'a Memory {
        self.table.file()
    }

    #[inline]
    fn older(&self) -> Result<Option<Self>> {
        #[inline(never)]
        fn decode_older<'a>(newer: &TableEntry<'a>) -> Result<TableEntry<'a>> {
            let units = &newer.rest[newer.stored_len as usize..];
            Ok(TableEntry {
                key: newer.key,
                ..TableEntry::decode(newer.table, newer.ordinal, units)?
            })
        }
        self.has(HAS_OLDER).then(|| decode_older(self)).transpose()
    }
}
