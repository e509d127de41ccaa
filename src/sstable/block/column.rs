//! A column: one number for each entry, as a base and differences of equal width.

use std::ops::Range;

use crate::filter::packed::load;

/// Where a column lies among a block's bytes. Reading past their end gives wrong numbers, and no panic.
#[derive(Clone, Copy, Default)]
pub struct Column {
    at: usize,
    width: usize,
    mask: u64,
    base: u64,
}

impl Column {
    /// `width` is at most 8.
    #[inline]
    pub fn new(at: usize, width: u8, base: u64) -> Self {
        let mask = !u64::MAX.unbounded_shl(8 * u32::from(width));
        Self { at, width: width.into(), mask, base }
    }

    /// Where the column ends if it has `len` numbers.
    #[inline]
    pub fn end(&self, len: usize) -> usize {
        self.at.saturating_add(len.saturating_mul(self.width))
    }

    #[inline]
    pub fn get(&self, bytes: &[u8], index: usize) -> u64 {
        let at = self.at.wrapping_add(index.wrapping_mul(self.width));
        self.base.wrapping_add(load(bytes, at) & self.mask)
    }

    #[inline]
    pub fn len(&self, bytes: &[u8], index: usize) -> usize {
        self.get(bytes, index) as usize
    }

    /// The sum of some lengths.
    #[inline]
    pub fn sum(&self, bytes: &[u8], indices: Range<usize>) -> usize {
        match self.width {
            0 => (self.base as usize).wrapping_mul(indices.len()),
            1 => sum_of_bytes(bytes, self.at + indices.start, indices.len()),
            _ => indices.fold(0, |sum: usize, index| sum.wrapping_add(self.len(bytes, index))),
        }
    }

    /// The last index before `end` whose length is less than `limit`.
    #[inline]
    pub fn last_below(&self, bytes: &[u8], mut end: usize, limit: usize) -> Option<usize> {
        const STRIDE: usize = 16;
        if self.width == 0 {
            return end.checked_sub(1).filter(|_| self.base < limit as u64);
        }
        while self.width == 1
            && let Some(start) = end.checked_sub(STRIDE)
            && let Some(chunk) =
                bytes.get(self.at + start..).and_then(<[u8]>::first_chunk::<STRIDE>)
            && usize::from(chunk.iter().fold(u8::MAX, |least, &len| least.min(len))) >= limit
        {
            end = start;
        }
        (0..end).rfind(|&index| self.len(bytes, index) < limit)
    }
}

/// Adds eight at a time. A length column of width 1 has no base.
#[inline]
fn sum_of_bytes(bytes: &[u8], at: usize, len: usize) -> usize {
    const EVEN: u64 = 0x00ff_00ff_00ff_00ff;
    let sum_of_word = |word: u64| {
        (((word & EVEN) + (word >> 8 & EVEN)).wrapping_mul(0x0001_0001_0001_0001) >> 48) as usize
    };
    let whole: usize = (0..len / 8).map(|word| sum_of_word(load(bytes, at + 8 * word))).sum();
    whole + sum_of_word(load(bytes, at + len / 8 * 8) & !(u64::MAX << (8 * (len % 8))))
}

/// The least and the greatest of a column's numbers.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub least: u64,
    pub most: u64,
}

impl Bounds {
    #[inline]
    pub fn of(numbers: impl Iterator<Item = u64>) -> Self {
        let (least, most) =
            numbers.fold((u64::MAX, 0), |(least, most), n| (n.min(least), n.max(most)));
        Self { least: least.min(most), most }
    }
}

/// The bytes that `number` needs.
pub fn width_of(number: u64) -> u8 {
    number.bit_width().div_ceil(8) as u8
}

#[inline]
pub fn write(out: &mut Vec<u8>, width: u8, numbers: impl Iterator<Item = u64>) {
    match width {
        0 => {}
        1 => out.extend(numbers.map(|number| number as u8)),
        _ => numbers.for_each(|number| out.extend(&number.to_le_bytes()[..width.into()])),
    }
}
