//! Where each group of one partition starts: an even spacing, and a small correction.
//!
//! A get can request its block by the spacing, without waiting for the correction. Corrections take
//! as few whole bytes as the partition's worst one needs, which is none if all groups are alike.
//! They are used unchecked, since a wrong one leads to bytes that fail the block's checksum.

use std::ops::Range;

use crate::codec::{Decoder, Encode};
use crate::error::Result;
use crate::filter::packed::load;
use crate::fs::ImmutableFile;

const FRACTION_BITS: u32 = 16;

#[derive(Clone, Copy, Debug)]
pub struct Offsets {
    /// Where the first group starts, and the mean size of a group in fixed point.
    start: u64,
    stride: u64,
    /// Makes every correction positive.
    bias: u64,
    width: u8,
}

impl Offsets {
    /// Appends the corrections for `edges`: the start of each group, and the end of the last.
    pub fn build(edges: &[u64], corrections: &mut Vec<u8>) -> Self {
        let (start, groups) = (edges[0], edges.len() - 1);
        let stride = ((edges[groups] - start) << FRACTION_BITS).div_ceil(groups as u64);
        let even = Self { start, stride, bias: 0, width: 0 };
        let error = |(group, &edge): (usize, &u64)| edge.wrapping_sub(even.estimate(group)) as i64;
        let errors = edges.iter().enumerate().map(error);
        let (least, most) =
            errors.clone().fold((0, 0), |(a, z), error| (error.min(a), error.max(z)));
        let width = (most - least).cast_unsigned().bit_width().div_ceil(8) as usize;
        errors.for_each(|error| corrections.extend(&(error - least).to_le_bytes()[..width]));
        Self { bias: least.unsigned_abs(), width: width as u8, ..even }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        for number in [self.start, self.stride, self.bias, self.width.into()] {
            out.put_varint(number);
        }
    }

    pub fn decode(decoder: &mut Decoder) -> Option<Self> {
        let (start, stride, bias) = (decoder.varint()?, decoder.varint()?, decoder.varint()?);
        Some(Self { start, stride, bias, width: decoder.below(9)? as u8 })
    }

    /// The size of the corrections for this many groups.
    pub fn size_bytes(&self, groups: usize) -> usize {
        (groups + 1) * usize::from(self.width)
    }

    /// Where a group probably is, if the spacing is even enough to tell.
    #[inline]
    pub fn guess(&self, groups: Range<usize>) -> Option<Range<u64>> {
        let slack = self.bias / 2;
        (self.width <= 1).then(|| {
            self.estimate(groups.start).saturating_sub(slack)
                ..self.estimate(groups.end).saturating_add(slack)
        })
    }

    /// Requests a group's correction, among those that lie at `at` in `file`.
    #[inline]
    pub fn prefetch(&self, file: &ImmutableFile, at: u64, group: usize) {
        if self.width > 0 {
            file.prefetch(at + (group * usize::from(self.width)) as u64, 0);
        }
    }

    /// Where a group is, by the corrections that lie at `at` in `file`.
    #[inline(always)]
    pub fn extent(&self, file: &ImmutableFile, at: u64, group: usize) -> Result<Range<u64>> {
        let (width, mut pair) = (usize::from(self.width), [0; 16]);
        if width > 0 {
            // The footer follows, so these bytes are within the file.
            file.read(at + (group * width) as u64, &mut pair)?;
        }
        let mask = !u64::MAX.unbounded_shl(8 * width as u32);
        let edge = |next: usize| {
            let correction = load(&pair, next * width) & mask;
            self.estimate(group + next).wrapping_add(correction).wrapping_sub(self.bias)
        };
        Ok(edge(0)..edge(1))
    }

    #[inline]
    fn estimate(&self, group: usize) -> u64 {
        self.start.wrapping_add(self.stride.wrapping_mul(group as u64) >> FRACTION_BITS)
    }
}
