//! Turns what a user asks for into a table's dimensions.

use super::rebuild::{MAX_QUOTIENT_BITS, SortedBuilder, allocate};
use super::{QuotientFilter, capacity_of, slots_for};
use crate::error::{Error, Result};
use crate::filter::table::Geometry;

/// Everything that can be chosen about a new [`QuotientFilter`].
///
/// ```
/// use chastka::filter::FilterOptions;
///
/// let mut filter = FilterOptions::new(1000, 0.01).growth_bits(3).seed(7).build()?;
/// for key in 0..8000u32 {
///     if filter.len() == filter.capacity() {
///         filter.grow()?;
///     }
///     filter.insert(key.to_le_bytes())?;
/// }
/// assert!(filter.false_positive_rate() <= 0.01);
/// # Ok::<(), chastka::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct FilterOptions {
    size: Size,
    growth_bits: u32,
    seed: u64,
}

#[derive(Clone, Copy, Debug)]
enum Size {
    Rate { capacity: usize, rate: f64 },
    Bits { quotient_bits: u32, remainder_bits: u32 },
}

impl FilterOptions {
    /// Room for `capacity` keys (two at least), at no more than this false-positive rate.
    pub fn new(capacity: usize, false_positive_rate: f64) -> Self {
        Self { size: Size::Rate { capacity, rate: false_positive_rate }, growth_bits: 0, seed: 0 }
    }

    /// 2^`quotient_bits` slots of `remainder_bits` bits each.
    pub fn with_bits(quotient_bits: u32, remainder_bits: u32) -> Self {
        Self { size: Size::Bits { quotient_bits, remainder_bits }, growth_bits: 0, seed: 0 }
    }

    /// Widens the fingerprints, so that the rate still holds after `bits` doublings, or after a
    /// merge of 2^`bits` such filters. The default is none.
    pub fn growth_bits(self, bits: u32) -> Self {
        Self { growth_bits: bits, ..self }
    }

    /// Seeds the hash. Only filters with the same seed merge. The default is zero.
    ///
    /// Whoever knows the seed can choose keys that collide, so keep it secret from strangers who
    /// supply keys.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Makes an empty filter.
    pub fn build(self) -> Result<QuotientFilter> {
        Ok(QuotientFilter { table: allocate(self.geometry()?)?, len: 0, seed: self.seed })
    }

    /// Makes a filter of ascending fingerprints, much faster than inserting them would.
    ///
    /// ```
    /// use chastka::filter::FilterOptions;
    ///
    /// let filter = FilterOptions::with_bits(4, 8).build_from_sorted([7, 7, 300, 4095])?;
    /// assert_eq!(filter.count_fingerprint(7), 2);
    /// # Ok::<(), chastka::Error>(())
    /// ```
    pub fn build_from_sorted(
        self,
        fingerprints: impl IntoIterator<Item = u64>,
    ) -> Result<QuotientFilter> {
        SortedBuilder::new(self.geometry()?, self.seed)?.collect(fingerprints.into_iter())
    }

    fn geometry(&self) -> Result<Geometry> {
        let (slots, bits) = match self.size {
            Size::Rate { capacity, rate } => dimensions_for_rate(capacity, rate)?,
            Size::Bits { quotient_bits, remainder_bits } => {
                if !(1..=MAX_QUOTIENT_BITS).contains(&quotient_bits) || remainder_bits == 0 {
                    return Err(Error::invalid(format!(
                        "a filter needs 1 to {MAX_QUOTIENT_BITS} quotient bits and at least 1 \
                         remainder bit, not {quotient_bits} and {remainder_bits}"
                    )));
                }
                (1 << quotient_bits, quotient_bits.saturating_add(remainder_bits))
            }
        };
        match bits.saturating_add(self.growth_bits) {
            bits @ ..=64 => Ok(Geometry::new(slots, bits)),
            bits => Err(Error::invalid(format!(
                "the filter would need fingerprints of {bits} bits, but the limit is 64"
            ))),
        }
    }
}

/// The fewest slots, and the narrowest fingerprints, that will do.
fn dimensions_for_rate(capacity: usize, rate: f64) -> Result<(usize, u32)> {
    if !(rate > 0.0 && rate < 1.0) {
        let reason = format!("a false-positive rate must lie between 0 and 1, not {rate}");
        return Err(Error::invalid(reason));
    }
    let limit = capacity_of(1 << MAX_QUOTIENT_BITS);
    if capacity > limit {
        let reason = format!("a filter holds at most {limit} keys, not {capacity}");
        return Err(Error::invalid(reason));
    }
    let capacity = capacity.max(2);
    let slots = slots_for(capacity);
    // At most `capacity` of the 2^bits fingerprints are taken, however the keys fall.
    let bits = ((capacity as f64).log2() - rate.log2()).ceil() as u32;
    Ok((slots, bits.max(slots.ilog2() + 1)))
}
