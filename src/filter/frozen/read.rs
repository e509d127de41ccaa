//! Probes a filter where its bytes lie.

use std::ops::Range;

use super::fingerprint::{Fingerprint, Located, Ordinal};
use super::relocate::{Relocate, Relocator, Unmoved};
use super::shape::Shape;
use crate::filter::cpu::{Cpu, with_cpu_features};
use crate::filter::packed;
use crate::filter::table::{Stream, Table};

/// A table's filter. Damaged bytes give wrong answers, but never a panic or an endless loop.
#[derive(Clone, Copy)]
pub struct FrozenFilter<'a> {
    shape: &'a Shape,
    gate: &'a [u8],
    locators: &'a [u8],
}

impl<'a> FrozenFilter<'a> {
    /// Reads nothing, and checks nothing.
    #[inline(always)]
    pub fn new(shape: &'a Shape, gate: &'a [u8], locators: &'a [u8]) -> Self {
        Self { shape, gate, locators }
    }

    /// Starts loading what [`Self::find`] will read.
    #[inline(always)]
    pub fn prefetch_gate(&self, fingerprint: Fingerprint) {
        self.table().prefetch(self.home(fingerprint));
    }

    /// Starts loading what [`Self::ordinal`] will read if the fingerprint is found.
    #[inline(always)]
    pub fn prefetch_locators(&self, fingerprint: Fingerprint) {
        Table::prefetch_fields(self.locators, self.shape.locator_bits, self.home(fingerprint));
    }

    /// The slots that hold exactly this fingerprint; none if the key is absent. Reads only the gate.
    #[inline]
    pub fn find(&self, fingerprint: Fingerprint) -> Range<usize> {
        with_cpu_features(
            #[inline(always)]
            |cpu| self.find_with(cpu, fingerprint),
        )
    }

    /// [`Self::find`], for loops that run inside one [`with_cpu_features`].
    #[inline(always)]
    pub fn find_with(&self, cpu: Cpu, fingerprint: Fingerprint) -> Range<usize> {
        self.table().find(cpu, self.shape.geometry.split_hash(fingerprint.to_hash()))
    }

    /// The locator of a slot that was found. Damaged bytes can put it past the table's last key.
    #[inline(always)]
    pub fn ordinal(&self, slot: usize) -> Ordinal {
        let width = self.shape.locator_bits;
        (packed::window(self.locators, slot, width) & packed::low_bits(width)) as Ordinal
    }

    /// Every entry, in ascending order.
    pub fn entries(&self) -> impl Iterator<Item = Located> + use<'a> {
        self.stream(Unmoved).map(Located::from_item)
    }

    /// The length in slots of the longest cluster. Reads the whole gate.
    pub fn longest_cluster(&self) -> usize {
        self.table().clusters().map(|slots| slots.len()).max().unwrap_or(0)
    }

    pub(super) fn keys(&self) -> u32 {
        self.shape.keys()
    }

    /// The entries as items, with `relocate(ordinal)` in their low halves.
    pub(super) fn stream<R: Relocate>(&self, relocation: R) -> Stream<'a, Relocator<'a, R>> {
        Stream::new(
            self.table(),
            Relocator::new(self.locators, self.shape.locator_bits, relocation),
        )
    }

    #[inline(always)]
    fn table(&self) -> Table<'a> {
        Table::from_bytes(&self.shape.geometry, self.shape.stored_slots, self.gate)
    }

    #[inline(always)]
    fn home(&self, fingerprint: Fingerprint) -> usize {
        self.shape.geometry.split_hash(fingerprint.to_hash()).quotient
    }
}
