//! Collects entries, and writes them as a block.

use super::column::{self, Bounds};
use super::{APART, BLOB, DELETE, HAS_STAMPS, LENGTH_WIDTHS, OLDER};
use crate::codec::Encode;
use crate::entry::Stamp;

/// Where an entry's value is.
#[derive(Clone, Copy)]
pub enum Stored<'a> {
    Inline(&'a [u8]),
    /// In a frame of its own.
    Apart,
}

#[derive(Clone, Copy)]
struct Lengths {
    shared: u32,
    suffix: u32,
    value: u32,
}

#[derive(Default)]
pub struct BlockBuilder {
    lengths: Vec<Lengths>,
    /// Flags, sequence number and expiry. It ends after the last entry for which one is not zero.
    stamps: Vec<[u64; 3]>,
    suffixes: Vec<u8>,
    values: Vec<u8>,
}

impl BlockBuilder {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.lengths.is_empty()
    }

    /// About how large the block would be.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        2 * self.lengths.len() + 4 * self.stamps.len() + self.suffixes.len() + self.values.len()
    }

    /// Adds a key's newest version. The key shares exactly `shared` bytes with the one before it.
    #[inline]
    pub fn add(&mut self, key: &[u8], shared: usize, stamp: Stamp, value: Stored) {
        let shared = if self.is_empty() { 0 } else { shared };
        self.suffixes.extend_from_slice(&key[shared..]);
        self.add_entry(shared, key.len() - shared, 0, stamp, value);
    }

    /// Adds an older version of the last key, which is `key_len` bytes long.
    pub fn add_older(&mut self, key_len: usize, stamp: Stamp, value: Stored) {
        self.add_entry(key_len, 0, OLDER, stamp, value);
    }

    #[inline]
    fn add_entry(&mut self, shared: usize, suffix: usize, flags: u64, stamp: Stamp, value: Stored) {
        let (flags, value) = match value {
            _ if stamp.is_delete() => (flags | DELETE, &[][..]),
            Stored::Inline(value) => (flags, value),
            Stored::Apart => (flags | APART, &[][..]),
        };
        let flags = if stamp.kind.is_blob() { flags | BLOB } else { flags };
        // Adding one makes "never" zero.
        let fields = [flags, stamp.seq.0, stamp.kind.expires_at().0.wrapping_add(1)];
        if fields[0] | fields[1] | fields[2] != 0 {
            self.stamps.resize(self.lengths.len(), [0; 3]);
            self.stamps.push(fields);
        }
        self.values.extend_from_slice(value);
        let (shared, suffix, value) = (shared as u32, suffix as u32, value.len() as u32);
        self.lengths.push(Lengths { shared, suffix, value });
    }

    /// Appends the block, which must not be empty, to `out`, and starts the next.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        let (first, rest) = (self.lengths[0], &self.lengths[1..]);
        out.put_varint(self.lengths.len() as u64);
        let widths_at = out.len();
        out.put_u8(0);
        out.put_varint(first.suffix.into());
        out.put_varint(self.suffixes.len() as u64);
        let shared = put_lengths(out, rest.iter().map(|lengths| lengths.shared));
        let suffix = put_lengths(out, rest.iter().map(|lengths| lengths.suffix));
        let value = put_lengths(out, self.lengths.iter().map(|lengths| lengths.value));
        out[widths_at] = shared | suffix << 2 | value << 4;
        if !self.stamps.is_empty() {
            out[widths_at] |= HAS_STAMPS;
            self.stamps.resize(self.lengths.len(), [0; 3]);
            for field in 0..3 {
                let numbers = self.stamps.iter().map(|fields| fields[field]);
                let Bounds { least, most } = Bounds::of(numbers.clone());
                let width = column::width_of(most - least);
                out.put_u8(width);
                out.put_varint(least);
                column::write(out, width, numbers.map(|number| number - least));
            }
        }
        out.put(&self.suffixes);
        out.put(&self.values);
        self.lengths.clear();
        self.stamps.clear();
        self.suffixes.clear();
        self.values.clear();
    }
}

/// Returns the code of the column's width. Lengths get no base, which would hide their likeness
/// from block to block from the compressor.
#[inline]
fn put_lengths(out: &mut Vec<u8>, lengths: impl Iterator<Item = u32> + Clone) -> u8 {
    let lengths = lengths.map(u64::from);
    let Bounds { least, most } = Bounds::of(lengths.clone());
    if least == most {
        out.put_varint(least);
        return 0;
    }
    let code = column::width_of(most).min(3);
    column::write(out, LENGTH_WIDTHS[usize::from(code)], lengths);
    code
}
