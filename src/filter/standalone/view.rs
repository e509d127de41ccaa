//! Shows a filter as the textbook draws it, with three bits a slot.

use std::fmt;
use std::ops::Range;

use crate::filter::table::{Split, Table};

/// A filter's slots, runs and clusters. It prints as a table.
///
/// ```
/// use chastka::filter::FilterOptions;
///
/// let filter = FilterOptions::with_bits(2, 4).build_from_sorted([0x13, 0x17, 0x25])?;
/// assert_eq!(filter.view().to_string(), "\
/// slot  occupied  continuation  shifted  quotient  remainder  cluster
///    0         0             0        0
///    1         1             0        0         1          3        1
///    2         1             1        1         1          7        1
///    3         0             0        1         2          5        1
/// ");
/// # Ok::<(), chastka::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct SlotView<'a> {
    table: Table<'a>,
}

/// One slot, with the three bits of Bender et al.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slot {
    /// The slot is the home of some fingerprint, wherever that lies.
    pub is_occupied: bool,
    /// Its entry belongs to the same run as the one before.
    pub is_continuation: bool,
    /// Its entry lies to the right of its home.
    pub is_shifted: bool,
    /// What it holds.
    pub entry: Option<SlotEntry>,
}

/// A fingerprint, in its two parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotEntry {
    /// The home slot, which the metadata implies.
    pub quotient: usize,
    /// The bits that the slot stores.
    pub remainder: u64,
}

/// The entries that share a home.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    /// Their home slot.
    pub quotient: usize,
    /// Where they lie.
    pub slots: Range<usize>,
}

impl<'a> SlotView<'a> {
    pub(super) fn new(table: Table<'a>) -> Self {
        Self { table }
    }

    /// The home slots in order, then any that the last cluster spills into.
    pub fn slots(self) -> impl Iterator<Item = Slot> + 'a {
        let mut entries = self.table.placed().peekable();
        let mut last_quotient = None;
        (0..).map_while(move |slot| {
            let placed = entries.next_if(|placed| placed.slot == slot);
            let entry = placed.map(|placed| {
                let Split { quotient, remainder } = placed.split;
                SlotEntry { quotient, remainder }
            });
            let quotient = entry.map(|entry| entry.quotient);
            let quotient_before = std::mem::replace(&mut last_quotient, quotient);
            (entry.is_some() || slot < self.table.geometry.home_slots()).then(|| Slot {
                is_occupied: self.table.is_occupied(slot),
                is_continuation: quotient.is_some() && quotient == quotient_before,
                is_shifted: quotient.is_some_and(|home| home != slot),
                entry,
            })
        })
    }

    /// The runs, from left to right.
    pub fn runs(self) -> impl Iterator<Item = Run> + 'a {
        let runs = self.table.groups(|first, next| first.split.quotient == next.split.quotient);
        runs.map(|(first, slots)| Run { quotient: first.split.quotient, slots })
    }

    /// The slots of each cluster: a run that starts at home, and the shifted runs that follow it.
    pub fn clusters(self) -> impl Iterator<Item = Range<usize>> + 'a {
        self.table.clusters()
    }
}

/// One line a slot. The last column is the slot where the entry's cluster starts.
impl fmt::Display for SlotView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = |largest: u64| largest.max(1).ilog10() as usize + 1;
        let slot_digits = digits(self.table.slots() as u64);
        let remainder_digits = digits(1 << self.table.geometry.remainder_bits());
        let [s, q, r, c] =
            [slot_digits.max(4), slot_digits.max(8), remainder_digits.max(9), slot_digits.max(7)];
        write!(f, "{:>s$}  occupied  continuation  shifted", "slot")?;
        writeln!(f, "  {:>q$}  {:>r$}  {:>c$}", "quotient", "remainder", "cluster")?;
        let mut cluster = 0;
        for (index, slot) in self.slots().enumerate() {
            let [occupied, continuation, shifted] =
                [slot.is_occupied, slot.is_continuation, slot.is_shifted].map(u8::from);
            write!(f, "{index:s$}  {occupied:8}  {continuation:12}  {shifted:7}")?;
            if let Some(SlotEntry { quotient, remainder }) = slot.entry {
                cluster = if slot.is_shifted { cluster } else { index };
                write!(f, "  {quotient:q$}  {remainder:r$}  {cluster:c$}")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

impl fmt::Debug for SlotView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
