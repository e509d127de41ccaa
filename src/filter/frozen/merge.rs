//! The routed merge: output filters from input filters and routes, with no key and no hash.
//!
//! It takes one piece of the fingerprint range at a time. Each input's entries in the piece are
//! decoded, routed and dealt to their outputs; each output puts its share in order and appends it.

use std::ops::RangeInclusive;

use super::build::{Builder, FilterBytes};
use super::read::FrozenFilter;
use super::route::Route;
use super::shape::MAX_KEYS;
use crate::filter::cpu::with_cpu_features;
use crate::filter::sort::Sorter;
use crate::filter::table::Pieces;

/// A piece takes about this many entries from all inputs, which fit the second-level cache.
const PIECE_ENTRIES: usize = 64 * 1024;
/// It gives no output more than about this many, which it sorts in one go.
const SHARE_ENTRIES: usize = 8 * 1024;

/// One input table of a compaction.
#[derive(Clone, Copy)]
pub struct MergeInput<'a> {
    /// The table's filter.
    pub filter: FrozenFilter<'a>,
    /// Where its keys went.
    pub route: &'a Route,
}

/// The filters and routes do not account for each output key exactly once.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot merge the filters: {reason}")]
pub struct MergeError {
    /// The index of the input that showed the fault, if one did.
    pub input: Option<usize>,
    reason: &'static str,
}

impl MergeError {
    #[cold]
    fn new(input: Option<usize>, reason: &'static str) -> Self {
        Self { input, reason }
    }
}

/// Makes the filter of each output, byte for byte as [`build`](super::build()) would from its keys.
///
/// Output `i` has `output_keys[i]` keys, whose positions follow those of output `i - 1`.
pub fn merge(inputs: &[MergeInput], output_keys: &[u32]) -> Result<Vec<FilterBytes>, MergeError> {
    let keys_of = |input: &MergeInput| input.filter.keys() as usize;
    if let Some(index) = inputs.iter().position(|input| input.route.keys() != keys_of(input)) {
        return Err(MergeError::new(Some(index), "a route and its filter differ in length"));
    }
    let input_keys = inputs.iter().map(keys_of).sum();
    let mut outputs = Outputs::new(output_keys, input_keys)?;
    let largest = output_keys.iter().max().map_or(0, |&keys| keys as usize);
    let count = input_keys.div_ceil(PIECE_ENTRIES).max(largest.div_ceil(SHARE_ENTRIES));
    let pieces = Pieces::new(u64::BITS, count);
    let mut streams: Vec<_> = inputs.iter().map(|input| input.filter.stream(input.route)).collect();
    let mut items = Vec::new();
    for piece in pieces.ranges() {
        for (index, stream) in streams.iter_mut().enumerate() {
            items.clear();
            stream.read_through(*piece.end(), &mut items);
            outputs.deal(&items).map_err(|reason| MergeError::new(Some(index), reason))?;
        }
        outputs.append_shares(&piece, pieces.varying_bits)?;
    }
    outputs.finish()
}

/// The unfinished filters, and which positions they have been given.
struct Outputs {
    shares: Vec<Share>,
    builders: Vec<Builder>,
    /// The output that holds the first position of each stretch of 2^`stretch_bits`.
    stretches: Vec<u32>,
    stretch_bits: u32,
    /// One bit for each position.
    filled: Vec<u64>,
    positions: u32,
    unfilled: usize,
    sorter: Sorter,
}

/// One output's positions, and its entries in the current piece.
struct Share {
    first: u32,
    end: u32,
    items: Vec<u64>,
}

impl Outputs {
    fn new(output_keys: &[u32], input_keys: usize) -> Result<Self, MergeError> {
        let mut shares = Vec::with_capacity(output_keys.len());
        let mut positions = 0u32;
        for &keys in output_keys {
            let end = positions.checked_add(keys).filter(|_| keys <= MAX_KEYS);
            let end = end.ok_or(MergeError::new(None, "an output has too many keys"))?;
            shares.push(Share { first: positions, end, items: Vec::new() });
            positions = end;
        }
        if positions as usize > input_keys {
            return Err(MergeError::new(None, "the outputs have more keys than the inputs"));
        }
        // Few stretches hold a boundary, so the first guess at an output is nearly always right.
        let stretch_bits = (positions as usize / 256 / shares.len().max(1)).max(16).ilog2();
        let stretches = (0..positions).step_by(1 << stretch_bits);
        let output_of = |position| shares.partition_point(|share| share.end <= position) as u32;
        Ok(Self {
            stretches: stretches.map(output_of).collect(),
            stretch_bits,
            shares,
            builders: output_keys.iter().map(|&keys| Builder::new(keys)).collect(),
            filled: vec![0; positions.div_ceil(u64::BITS) as usize],
            positions,
            unfilled: positions as usize,
            sorter: Sorter::default(),
        })
    }

    /// Hands each item to the output that holds its position, which becomes its ordinal there.
    /// As they come from a route, positions count from one.
    fn deal(&mut self, items: &[u64]) -> Result<(), &'static str> {
        let (shares, stretches) = (&mut self.shares[..], &self.stretches[..]);
        let (filled, positions, stretch_bits) =
            (&mut self.filled[..], self.positions, self.stretch_bits);
        with_cpu_features(
            #[inline(always)]
            move |_| {
                for &item in items {
                    let item = item - 1;
                    let position = item as u32;
                    if position >= positions {
                        return Err("a key is routed past the last output");
                    }
                    let word = &mut filled[(position / u64::BITS) as usize];
                    if *word >> (position % u64::BITS) & 1 == 1 {
                        return Err("two entries are routed to one key");
                    }
                    *word |= 1 << (position % u64::BITS);
                    let mut output = stretches[(position >> stretch_bits) as usize] as usize;
                    while shares[output].end <= position {
                        output += 1;
                    }
                    let share = &mut shares[output];
                    share.items.push(item - u64::from(share.first));
                }
                Ok(())
            },
        )?;
        self.unfilled -= items.len();
        Ok(())
    }

    fn append_shares(
        &mut self,
        piece: &RangeInclusive<u64>,
        varying_bits: u32,
    ) -> Result<(), MergeError> {
        for (Share { items, .. }, builder) in self.shares.iter_mut().zip(&mut self.builders) {
            self.sorter.sort(items, varying_bits);
            let (Some(first), Some(last)) = (items.first(), items.last()) else { continue };
            if !piece.contains(first) || !piece.contains(last) {
                return Err(MergeError::new(None, "an input's fingerprints do not ascend"));
            }
            builder.append(items);
            items.clear();
        }
        Ok(())
    }

    fn finish(self) -> Result<Vec<FilterBytes>, MergeError> {
        if self.unfilled > 0 {
            return Err(MergeError::new(None, "an output key has no entry routed to it"));
        }
        Ok(self.builders.into_iter().map(Builder::finish).collect())
    }
}
