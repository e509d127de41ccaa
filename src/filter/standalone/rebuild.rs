//! Makes a filter from ascending fingerprints: merging, growing and shrinking.

use super::{QuotientFilter, capacity_of, slots_for};
use crate::error::{Error, FilterError, Result};
use crate::filter::sort::Sorter;
use crate::filter::table::{Appender, Geometry, Pieces, Table, TableBuf};

/// A filter has at most 2^this slots, so that the position of any bit fits a `usize`.
pub const MAX_QUOTIENT_BITS: u32 = if usize::BITS >= 64 { 40 } else { 24 };

/// A merge sorts about this many fingerprints at a time, which fit the first-level cache.
const PIECE_ENTRIES: usize = 2048;

impl QuotientFilter {
    /// A filter that accepts exactly what some input accepts, made without keys.
    ///
    /// It has the slots of all the inputs together, or as many as still leave a remainder bit. The
    /// inputs must agree in seed and fingerprint width, as filters made with the same arguments do.
    /// Its false-positive rate is about the sum of theirs.
    pub fn merge(filters: &[&Self]) -> Result<Self> {
        let first =
            filters.first().ok_or_else(|| Error::invalid("there are no filters to merge"))?;
        let agree = |what, first, other| match first == other {
            true => Ok(()),
            false => Err(FilterError::Incompatible { what, first, other }),
        };
        let bits = first.fingerprint_bits();
        let mut most_slots = 1 << MAX_QUOTIENT_BITS.min(bits - 1);
        let (mut slots, mut len) = (0, 0);
        for filter in filters {
            agree("seeds", first.seed, filter.seed)?;
            agree("fingerprint widths", bits.into(), filter.fingerprint_bits().into())?;
            most_slots = filter.slots().max(most_slots);
            slots = filter.slots().saturating_add(slots);
            len = filter.len.saturating_add(len);
        }
        // Rounding can leave small filters with more room apart than together.
        let slots = slots.max(slots_for(len)).min(most_slots);
        if len > capacity_of(slots) {
            return Err(FilterError::NoRemainderBit.into());
        }
        Self::rebuild(filters, slots)
    }

    /// Doubles the slots, by taking one bit from each remainder. Fails if there is only one.
    ///
    /// The filter accepts the same keys as before. Filling the new room doubles its false-positive
    /// rate, which [`FilterOptions::growth_bits`](super::FilterOptions::growth_bits) allows for.
    pub fn grow(&mut self) -> Result<()> {
        if self.remainder_bits() == 1 {
            return Err(FilterError::NoRemainderBit.into());
        }
        if self.slots() > 1 << (MAX_QUOTIENT_BITS - 1) {
            return Err(Error::invalid(format!(
                "a filter has at most 2^{MAX_QUOTIENT_BITS} slots"
            )));
        }
        *self = Self::rebuild(&[self], self.slots() * 2)?;
        Ok(())
    }

    /// Halves the slots, and accepts the same keys. Fails if the fingerprints would not fit.
    pub fn shrink(&mut self) -> Result<()> {
        if self.slots() == 2 {
            return Err(Error::invalid("a filter has at least 2 slots"));
        }
        let slots = self.slots().div_ceil(2);
        if self.len > capacity_of(slots) {
            return Err(FilterError::Full { capacity: capacity_of(slots) }.into());
        }
        *self = Self::rebuild(&[self], slots)?;
        Ok(())
    }

    /// Streams compatible filters, at least one, into `slots` slots that have room for them.
    fn rebuild(filters: &[&Self], slots: usize) -> Result<Self> {
        let bits = filters[0].fingerprint_bits();
        let mut builder = SortedBuilder::new(Geometry::new(slots, bits), filters[0].seed)?;
        let mut streams: Vec<_> =
            filters.iter().map(|filter| filter.table.as_table().fingerprints()).collect();
        let len: usize = filters.iter().map(|filter| filter.len).sum();
        // Every piece visits every input, so many inputs need larger pieces.
        let pieces = Pieces::new(bits, len / PIECE_ENTRIES.max(8 * filters.len()));
        let (mut items, mut sorter) = (Vec::new(), Sorter::default());
        for piece in pieces.ranges() {
            items.clear();
            let mut last_input_at = 0;
            for stream in &mut streams {
                last_input_at = items.len();
                stream.read_through(*piece.end(), &mut items);
            }
            let sorted = match streams.len() {
                1 => &items[..],
                2 => sorter.merge(&items[..last_input_at], &items[last_input_at..]),
                _ => {
                    sorter.sort(&mut items, pieces.varying_bits);
                    &items[..]
                }
            };
            builder.append(sorted);
        }
        Ok(builder.finish())
    }
}

/// An empty table, or an error where the allocator would have ended the process.
pub fn allocate(geometry: Geometry) -> Result<TableBuf> {
    let size_bytes = Table::size_bytes(&geometry, geometry.home_slots());
    // Zeroed memory, which costs nothing until it is used, has no fallible allocation; so ask first.
    let mut trial = Vec::<u8>::new();
    trial.try_reserve_exact(size_bytes).map_err(|_| {
        Error::invalid(format!("there is not enough memory for a filter of {size_bytes} bytes"))
    })?;
    drop(std::hint::black_box(trial));
    Ok(TableBuf::new(geometry))
}

/// A filter being filled in ascending order.
pub struct SortedBuilder {
    appender: Appender,
    geometry: Geometry,
    len: usize,
    seed: u64,
}

impl SortedBuilder {
    pub fn new(geometry: Geometry, seed: u64) -> Result<Self> {
        Ok(Self { appender: Appender::new(allocate(geometry)?), geometry, len: 0, seed })
    }

    /// Fills the filter from a stream that nobody has vouched for.
    pub fn collect(mut self, fingerprints: impl Iterator<Item = u64>) -> Result<QuotientFilter> {
        let capacity = capacity_of(self.geometry.home_slots());
        let mask = u64::MAX >> (64 - self.geometry.fingerprint_bits());
        let mut batch = Vec::with_capacity(PIECE_ENTRIES);
        let mut previous = 0;
        for (index, fingerprint) in fingerprints.map(|bits| bits & mask).enumerate() {
            if index == capacity {
                return Err(FilterError::Full { capacity }.into());
            }
            if fingerprint < previous {
                return Err(Error::invalid(format!(
                    "fingerprints must ascend, but {fingerprint} follows {previous}"
                )));
            }
            previous = fingerprint;
            batch.push(fingerprint);
            if batch.len() == PIECE_ENTRIES {
                self.append(&batch);
                batch.clear();
            }
        }
        self.append(&batch);
        Ok(self.finish())
    }

    fn append(&mut self, fingerprints: &[u64]) {
        self.len += fingerprints.len();
        self.appender.append(fingerprints);
    }

    fn finish(self) -> QuotientFilter {
        QuotientFilter { table: self.appender.finish(), len: self.len, seed: self.seed }
    }
}
