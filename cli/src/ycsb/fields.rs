//! YCSB's own records: a key such as `user6284781860667377211`, and a value made of fields.
//!
//! Each field is stored as a four-byte length and that many printable bytes, which start with
//! the key's stamp.

use std::fmt::NumBuffer;

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::choose::Lengths;
use super::properties::Properties;
use super::records::{Records, fill_printable, stamp};
use super::zipf::fnv;

const KEY_PREFIX: &[u8] = b"user";
const MAX_KEY_BYTES: usize = 65_535;
const MAX_VALUE_BYTES: usize = 1 << 30;
const LENGTH_BYTES: usize = size_of::<u32>();

/// The records that YCSB's properties describe.
#[derive(Clone, Debug)]
pub struct FieldRecords {
    hashed: bool,
    zero_padding: usize,
    field_count: usize,
    field_lengths: Lengths,
    write_all_fields: bool,
    /// Every byte of a field follows from its key and position, and is checked.
    data_integrity: bool,
}

impl FieldRecords {
    /// Reads the records' form with YCSB's names and defaults. An error names the property at fault.
    pub fn from_properties(properties: &mut Properties) -> Result<Self> {
        let field_count = properties.number("fieldcount", 10, 1..=MAX_VALUE_BYTES)?;
        let longest = properties.number("fieldlength", 100, 1..=MAX_VALUE_BYTES)?;
        let shortest = properties.number("minfieldlength", 1, 1..=longest)?;
        ensure!(
            field_count.saturating_mul(LENGTH_BYTES + longest) <= MAX_VALUE_BYTES,
            "properties fieldcount and fieldlength make a record of over 1 GiB"
        );
        let distributions = [
            ("constant", &Lengths::uniform(longest..=longest)),
            ("uniform", &Lengths::uniform(shortest..=longest)),
            ("zipfian", &Lengths::zipfian(shortest..=longest)),
        ];
        // A key-value store fetches the whole record either way.
        properties.flag("readallfields")?;
        let order = properties.text("insertorder");
        Ok(Self {
            hashed: order.is_none_or(|order| order.eq_ignore_ascii_case("hashed")),
            zero_padding: properties.number(
                "zeropadding",
                1,
                0..=MAX_KEY_BYTES - KEY_PREFIX.len(),
            )?,
            field_count,
            field_lengths: properties.choice("fieldlengthdistribution", &distributions)?.clone(),
            write_all_fields: properties.flag("writeallfields")?,
            data_integrity: properties.flag("dataintegrity")?,
        })
    }

    fn push_field(&self, stamp: [u8; 8], index: usize, rng: &mut Rng, value: &mut Vec<u8>) {
        let length = self.field_lengths.draw(rng);
        value.extend_from_slice(&(length as u32).to_le_bytes());
        let start = value.len();
        value.resize(start + length, 0);
        if self.data_integrity {
            fill_field(&mut value[start..], stamp, &mut fixed_rng(stamp, index));
        } else {
            fill_field(&mut value[start..], stamp, rng);
        }
    }

    fn accepts_field(&self, stamp: [u8; 8], index: usize, field: &[u8]) -> bool {
        if self.data_integrity {
            let mut expected = vec![0; field.len()];
            fill_field(&mut expected, stamp, &mut fixed_rng(stamp, index));
            return field == expected;
        }
        field.first_chunk().map_or_else(|| stamp.starts_with(field), |first| *first == stamp)
    }
}

impl Records for FieldRecords {
    fn key(&self, number: u64, key: &mut Vec<u8>) {
        let mut buffer = NumBuffer::new();
        let digits = if self.hashed { fnv(number) } else { number }.format_into(&mut buffer);
        key.clear();
        key.extend_from_slice(KEY_PREFIX);
        key.resize(KEY_PREFIX.len() + self.zero_padding.saturating_sub(digits.len()), b'0');
        key.extend_from_slice(digits.as_bytes());
    }

    fn value(&self, key: &[u8], rng: &mut Rng, value: &mut Vec<u8>) {
        let stamp = stamp(key);
        value.clear();
        for index in 0..self.field_count {
            self.push_field(stamp, index, rng, value);
        }
    }

    fn accepts(&self, key: &[u8], found: Option<&[u8]>) -> bool {
        let Some(mut rest) = found else { return false };
        let stamp = stamp(key);
        let every_field = (0..self.field_count).all(|index| {
            take_field(&mut rest).is_some_and(|field| self.accepts_field(stamp, index, field))
        });
        every_field && rest.is_empty()
    }

    fn updates_in_part(&self) -> bool {
        !self.write_all_fields
    }

    fn update(&self, key: &[u8], old: &[u8], rng: &mut Rng, value: &mut Vec<u8>) {
        let index = rng.usize(..self.field_count);
        let mut rest = old;
        for _ in 0..index {
            take_field(&mut rest);
        }
        value.clear();
        value.extend_from_slice(&old[..old.len() - rest.len()]);
        self.push_field(stamp(key), index, rng, value);
        take_field(&mut rest);
        value.extend_from_slice(rest);
    }
}

fn fill_field(field: &mut [u8], stamp: [u8; 8], rng: &mut Rng) {
    let (head, tail) = field.split_at_mut(stamp.len().min(field.len()));
    head.copy_from_slice(&stamp[..head.len()]);
    fill_printable(tail, rng);
}

fn fixed_rng(stamp: [u8; 8], index: usize) -> Rng {
    Rng::with_seed(u64::from_le_bytes(stamp) ^ fnv(index as u64))
}

/// Takes the first field off the front of `rest`.
fn take_field<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, after) = rest.split_first_chunk()?;
    *rest = after;
    rest.split_off(..u32::from_le_bytes(*length) as usize)
}
