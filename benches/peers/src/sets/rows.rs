//! Rows packed end to end, in memory as in a file, so that going through them costs next to nothing.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowRef<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
}

/// Each row is its key and then its value, both after their length as a little-endian `u32`.
#[derive(Default)]
pub struct Rows {
    bytes: Vec<u8>,
    count: usize,
}

impl Rows {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::from_bytes(fs::read(path)?);
        read().with_context(|| format!("cannot read {path:?}"))
    }

    fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        let (mut rest, mut count) = (&bytes[..], 0);
        while !rest.is_empty() {
            count += 1;
            take_row(&mut rest).with_context(|| format!("row {count} is cut short"))?;
        }
        ensure!(count > 0, "it has no rows");
        Ok(Self { bytes, count })
    }

    /// The file appears whole or not at all, since a later run uses it as it finds it.
    pub fn write(&self, path: &Path) -> Result<()> {
        let partial = path.with_extension("partial");
        fs::write(&partial, &self.bytes)
            .and_then(|()| fs::rename(&partial, path))
            .with_context(|| format!("cannot write {path:?}"))
    }

    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        for field in [key, value] {
            let length = u32::try_from(field.len()).expect("no source has a field of 4 GiB");
            self.bytes.extend_from_slice(&length.to_le_bytes());
            self.bytes.extend_from_slice(field);
        }
        self.count += 1;
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// The size of the keys and values alone.
    pub fn raw_bytes(&self) -> usize {
        self.bytes.len() - self.count * 2 * size_of::<u32>()
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = RowRef<'_>> + Clone {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || take_row(&mut rest))
    }

    /// In key order, with the first row of each key.
    pub fn sorted(&self) -> Self {
        self.rearranged(|rows| {
            rows.sort_by_key(|row| row.key);
            rows.dedup_by_key(|row| row.key);
        })
    }

    pub fn shuffled(&self, seed: u64) -> Self {
        self.rearranged(|rows| Rng::with_seed(seed).shuffle(rows))
    }

    fn rearranged(&self, arrange: impl FnOnce(&mut Vec<RowRef<'_>>)) -> Self {
        let mut rows = self.iter().collect();
        arrange(&mut rows);
        let mut packed = Self { bytes: Vec::with_capacity(self.bytes.len()), count: 0 };
        rows.iter().for_each(|row| packed.push(row.key, row.value));
        packed
    }
}

#[inline]
fn take_row<'a>(rest: &mut &'a [u8]) -> Option<RowRef<'a>> {
    let mut take_field = || {
        let length = u32::from_le_bytes(*rest.split_off(..size_of::<u32>())?.first_chunk()?);
        rest.split_off(..length as usize)
    };
    Some(RowRef { key: take_field()?, value: take_field()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_come_back_from_their_bytes_unless_those_are_cut() {
        let mut rows = Rows::default();
        rows.push(b"b", b"first");
        rows.push(b"", b"");
        rows.push(b"b", b"second");
        let sorted = Rows::from_bytes(rows.bytes.clone()).unwrap().sorted();
        let expected = [RowRef { key: b"", value: b"" }, RowRef { key: b"b", value: b"first" }];
        assert!(sorted.iter().eq(expected));
        assert_eq!((sorted.count(), sorted.raw_bytes()), (2, 6));

        rows.bytes.pop();
        assert_eq!(Rows::from_bytes(rows.bytes).err().unwrap().to_string(), "row 3 is cut short");
    }
}
