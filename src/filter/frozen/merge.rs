//! The routed merge: output filters from input filters and routes, with no key and no hash.
//!
//! Each input partition is streamed in fingerprint order through its part of the route, which deals
//! its entries to the few output partitions that its keys went to. An output that has all of its
//! entries puts them in order and is built. Inputs come roughly in key order, so only a handful of
//! outputs are open at once, and the work stays in the processor's cache.

use std::ops::Range;

use super::build::{Builder, Filter};
use super::fingerprint::{Located, Ordinal};
use super::route::{Destination, Route};
use super::shape::{PARTITION_KEYS, Shape, Width};
use crate::filter::cpu::with_cpu_features;

/// The filters and routes do not account for each output key exactly once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot merge the filters: {0}")]
pub struct MergeError(&'static str);

struct Output {
    shape: Shape,
    salt: u32,
    /// The entries so far, as [`Builder`] takes them.
    items: Vec<u64>,
    filter: Option<Filter>,
}

/// A job's output filters while they are being made.
#[derive(Default)]
pub struct FilterMerge {
    outputs: Vec<Output>,
    builder: Builder,
    /// Emptied lists of items, for the next outputs.
    spare: Vec<Vec<u64>>,
}

impl FilterMerge {
    /// Declares the next output partition. It ends up no wider than any input that feeds it.
    pub fn add_output(&mut self, shape: Shape, salt: u32) {
        self.outputs.push(Output { shape, salt, items: Vec::new(), filter: None });
    }

    /// Streams an input partition whose first key has the ordinal `first`.
    pub fn stream(
        &mut self,
        input: &Filter,
        route: &Route,
        first: Ordinal,
    ) -> Result<(), MergeError> {
        let shape = input.directory().shape();
        self.deal(
            route,
            first..first + shape.keys() as Ordinal,
            shape.width(),
            #[inline(always)]
            |dealer| {
                input.for_each(
                    #[inline(always)]
                    |hash, row| dealer.deal(hash, row),
                )
            },
        )
    }

    /// Streams the whole fingerprints of a table of `keys` keys.
    pub fn stream_entries(
        &mut self,
        entries: impl Iterator<Item = Located>,
        route: &Route,
        keys: Ordinal,
    ) -> Result<(), MergeError> {
        self.deal(route, 0..keys, Width::Wide, |dealer| {
            entries
                .for_each(|entry| dealer.deal(entry.fingerprint.to_hash(), entry.ordinal as usize))
        })
    }

    /// The filter of each output, byte for byte as [`Builder::build`] would make it from its keys.
    pub fn finish(self) -> Result<Vec<Filter>, MergeError> {
        let unfilled = MergeError("an output key has no entry routed to it");
        self.outputs.into_iter().map(|output| output.filter.ok_or(unfilled)).collect()
    }

    #[inline(always)]
    fn deal(
        &mut self,
        route: &Route,
        ordinals: Range<Ordinal>,
        width: Width,
        stream: impl FnOnce(&mut Dealer),
    ) -> Result<(), MergeError> {
        let Some([first, last]) = route.ends(ordinals.clone()) else { return Ok(()) };
        let fed = self.outputs.get_mut(first.partition()..=last.partition());
        let fed = fed.ok_or(MergeError("a key is routed past the last output"))?;
        for output in fed.iter_mut().filter(|output| output.items.capacity() == 0) {
            output.items = self.spare.pop().unwrap_or_default();
        }
        let (route, first) = (route.part(ordinals), first.partition());
        let mut dealer = Dealer { route, outputs: fed, first, has_strays: false };
        with_cpu_features(
            #[inline(always)]
            |_| stream(&mut dealer),
        );
        if dealer.has_strays {
            return Err(MergeError("an entry leads to no key"));
        }
        for output in dealer.outputs {
            output.shape = output.shape.narrowed_to(width);
            if output.items.len() >= output.shape.keys() || output.filter.is_some() {
                output.build(&mut self.builder)?;
                self.spare.push(std::mem::take(&mut output.items));
            }
        }
        Ok(())
    }
}

/// Hands one input's entries to the outputs that it feeds.
struct Dealer<'a> {
    route: &'a [u32],
    outputs: &'a mut [Output],
    /// The number of the first of `outputs`.
    first: usize,
    has_strays: bool,
}

impl Dealer<'_> {
    #[inline(always)]
    fn deal(&mut self, hash: u64, row: usize) {
        let to = Destination(self.route.get(row).copied().unwrap_or(u32::MAX));
        match self.outputs.get_mut(to.partition().wrapping_sub(self.first)) {
            Some(output) => output.items.push(hash | to.row()),
            None => self.has_strays |= to != Destination::DROPPED,
        }
    }
}

impl Output {
    fn build(&mut self, builder: &mut Builder) -> Result<(), MergeError> {
        if self.filter.is_some() && self.items.is_empty() {
            return Ok(());
        }
        let mut is_filled = [false; PARTITION_KEYS];
        self.items.iter().for_each(|&item| is_filled[item as usize % PARTITION_KEYS] = true);
        let keys = self.shape.keys();
        let all_filled = is_filled[..keys].iter().fold(true, |all, &is_filled| all & is_filled);
        if self.filter.is_some() || self.items.len() != keys || !all_filled {
            return Err(MergeError("two entries are routed to one key"));
        }
        self.filter = Some(builder.build_from_items(&mut self.items, self.shape, self.salt));
        self.items.clear();
        Ok(())
    }
}
