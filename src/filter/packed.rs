//! Arrays of fields of 1 to 63 bits, packed little-endian into bytes at any alignment.

/// The widest field that one 8-byte load holds wherever in a byte it starts.
pub const WINDOW_BITS: u32 = 57;

/// Zeros after the last field, so that a load at any field stays inside the array.
const PADDING_BYTES: usize = 8;

/// The size of an array of `fields` fields, a multiple of 64.
pub fn size_bytes(fields: usize, width: u32) -> usize {
    fields / 8 * width as usize + PADDING_BYTES
}

/// Resizes an array to `fields` fields, without the doubling that `Vec` would do.
pub fn resize(bytes: &mut Vec<u8>, fields: usize, width: u32) {
    let size = size_bytes(fields, width);
    bytes.reserve_exact(size.saturating_sub(bytes.len()));
    bytes.resize(size, 0);
}

/// A word whose `count` lowest bits are set. `count` is below 64.
#[inline(always)]
pub fn low_bits(count: u32) -> u64 {
    !(u64::MAX << count)
}

/// The eight bytes at `at`, or zero past the end.
#[inline(always)]
pub fn load(bytes: &[u8], at: usize) -> u64 {
    let word = bytes.get(at..at.wrapping_add(8)).and_then(|word| word.try_into().ok());
    word.map_or(0, u64::from_le_bytes)
}

#[inline(always)]
pub fn store(bytes: &mut [u8], at: usize, word: u64) {
    bytes[at..at + 8].copy_from_slice(&word.to_le_bytes());
}

/// At least [`WINDOW_BITS`] bits, starting with field `index`.
#[inline(always)]
pub fn window(bytes: &[u8], index: usize, width: u32) -> u64 {
    let bit = index.wrapping_mul(width as usize);
    load(bytes, bit / 8) >> (bit % 8)
}

/// Field `index`, or zero past the end.
#[inline(always)]
pub fn get(bytes: &[u8], index: usize, width: u32) -> u64 {
    let mut field = window(bytes, index, width);
    if width > WINDOW_BITS {
        let bit = index.wrapping_mul(width as usize);
        field |= load(bytes, bit / 8 + 1) << (8 - bit % 8);
    }
    field & low_bits(width)
}

pub fn set(bytes: &mut [u8], index: usize, width: u32, value: u64) {
    let bit = index * width as usize;
    let mask = u128::from(low_bits(width)) << (bit % 64);
    let value = u128::from(value) << (bit % 64);
    let at = bit / 64 * 8;
    store(bytes, at, load(bytes, at) & !(mask as u64) | value as u64);
    store(bytes, at + 8, load(bytes, at + 8) & !((mask >> 64) as u64) | (value >> 64) as u64);
}

/// Fills a zeroed array in ascending order, gaps allowed.
///
/// It remembers the last word that it stored, because loading bytes that overlap a recent store
/// stalls the processor.
#[derive(Clone, Copy, Default)]
pub struct Writer {
    word: u64,
    at: usize,
}

impl Writer {
    #[inline(always)]
    pub fn put(&mut self, bytes: &mut [u8], index: usize, width: u32, value: u64) {
        if width >= WINDOW_BITS {
            return set(bytes, index, width, value);
        }
        let bit = index * width as usize;
        // The word's top bit is never set, so a shift by 63 leaves nothing.
        let passed_bits = ((bit / 8 - self.at) * 8).min(63);
        self.word = self.word >> passed_bits | value << (bit % 8);
        self.at = bit / 8;
        store(bytes, self.at, self.word);
    }
}
