//! The routed merge: output filters from input filters and routes, with no key and no hash.
//!
//! Each input partition is streamed in fingerprint order through its part of the route, which hands
//! each entry to the row of the output partition that its key went to. An output is built as soon as
//! every row has an entry. Inputs come roughly in key order, so only a handful of outputs are open
//! at once, and the work stays in the processor's cache.
//!
//! If every row gets an entry, and as many entries are routed as there are rows, each has exactly one.

use std::ops::Range;

use super::build::{Builder, Filter, WantedFilter};
use super::fingerprint::{Fingerprint, Located, Ordinal};
use super::route::{Destination, Hop, Route};
use super::shape::{LOCATOR_BITS, PARTITION_KEYS, Shape, Width};
use crate::filter::cpu::with_cpu_features;
use crate::prefetch::prefetch_bytes;

/// Set above a fingerprint in a row that has one.
const FILLED: u32 = 1 << Fingerprint::BITS;
/// The page for entries that are dropped or lead nowhere, so that routing needs no branch.
const SINK: usize = 0;

/// The filters and routes do not account for each output key exactly once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot merge the filters: {0}")]
pub struct MergeError(&'static str);

struct Output {
    wanted: WantedFilter,
    filter: Option<Filter>,
}

/// A job's output filters while they are being made.
pub struct FilterMerge {
    outputs: Vec<Output>,
    /// The rows of the open outputs, a page for each. A page has as many as its output has slots.
    rows: Vec<u32>,
    /// Where each output's page starts, after one more for [`Destination::DROPPED`].
    pages: Vec<usize>,
    /// By the logarithm of their length.
    free_pages: [Vec<usize>; LOCATOR_BITS as usize + 1],
    routed_entries: usize,
    builder: Builder,
}

impl Default for FilterMerge {
    fn default() -> Self {
        Self {
            outputs: Vec::new(),
            rows: vec![0; PARTITION_KEYS],
            pages: vec![SINK],
            free_pages: Default::default(),
            routed_entries: 0,
            builder: Builder::default(),
        }
    }
}

impl FilterMerge {
    /// Declares the next output partition. It ends up no wider than any input that feeds it.
    pub fn add_output(&mut self, shape: Shape, salt: u32) {
        self.add_wanted(WantedFilter { shape, salt, rows: None });
    }

    /// As [`Self::add_output`], for a filter that may have entries for only some rows.
    pub fn add_wanted(&mut self, wanted: WantedFilter) {
        self.outputs.push(Output { wanted, filter: None });
        self.pages.push(SINK);
    }

    /// Streams an input partition whose first key has the ordinal `first`.
    pub fn stream(
        &mut self,
        input: &Filter,
        route: &Route,
        first: Ordinal,
    ) -> Result<(), MergeError> {
        self.stream_part(input, route, first..first + input.directory().shape().keys() as Ordinal)
    }

    /// Streams the filter of the input partition that has `keys` through ascending `hops`. With no
    /// filter, the outputs get blank entries, and are of no use.
    pub fn stream_hops(
        &mut self,
        input: Option<&Filter>,
        keys: Range<Ordinal>,
        hops: &[Hop],
    ) -> Result<(), MergeError> {
        let rows = keys.len() as Ordinal;
        // A route has one destination for each entry, so an entry with several is streamed again.
        for round in 0.. {
            let by_entry = hops.chunk_by(|a, b| a.from == b.from);
            let due = by_entry.filter_map(|hops| hops.get(round));
            if due.clone().next().is_none() {
                break;
            }
            let mut route = Route::new(rows);
            due.clone().for_each(|hop| route.set(hop.from - keys.start, hop.to));
            let blank = |hop: &Hop| Located {
                fingerprint: Fingerprint::default(),
                ordinal: hop.from - keys.start,
            };
            match input {
                Some(input) => self.stream_part(input, &route, 0..rows)?,
                None => self.stream_entries(due.map(blank), &route, rows)?,
            }
        }
        Ok(())
    }

    fn stream_part(
        &mut self,
        input: &Filter,
        route: &Route,
        ordinals: Range<Ordinal>,
    ) -> Result<(), MergeError> {
        self.route(
            route,
            ordinals,
            input.directory().shape().width(),
            #[inline(always)]
            |router| {
                input.for_each(
                    #[inline(always)]
                    |fingerprint, row| router.send(fingerprint, row),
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
        self.route(route, 0..keys, Width::Wide, |router| {
            entries.for_each(|entry| router.send(entry.fingerprint, entry.ordinal as usize))
        })
    }

    /// The filter of each output, byte for byte as [`Builder::build`] would make it from its keys.
    pub fn finish(self) -> Result<Vec<Filter>, MergeError> {
        let keys: usize = self.outputs.iter().map(|output| output.wanted.shape.keys()).sum();
        let filters: Option<_> = self.outputs.into_iter().map(|output| output.filter).collect();
        let filters = filters.ok_or(MergeError("an output key has no entry routed to it"))?;
        match self.routed_entries == keys {
            true => Ok(filters),
            false => Err(MergeError("more entries are routed than there are keys")),
        }
    }

    #[inline(always)]
    fn route(
        &mut self,
        route: &Route,
        ordinals: Range<Ordinal>,
        width: Width,
        stream: impl FnOnce(&mut Router),
    ) -> Result<(), MergeError> {
        let Some([first, last]) = route.ends(ordinals.clone()) else { return Ok(()) };
        let route = route.part(ordinals);
        // It is read in no order, which the processor could not foresee.
        prefetch_bytes(route.as_ptr().cast(), size_of_val(route).min(4 * PARTITION_KEYS));
        let fed = first.partition()..last.partition() + 1;
        if fed.end > self.outputs.len() {
            return Err(MergeError("a key is routed past the last output"));
        }
        self.open(fed.clone(), width);
        let (pages, rows) = (&self.pages[..], &mut self.rows[..]);
        self.routed_entries += with_cpu_features(
            #[inline(always)]
            move |_| {
                let mut router = Router { route, pages, rows, routed_entries: 0 };
                stream(&mut router);
                router.routed_entries
            },
        );
        fed.for_each(|output| self.build_if_filled(output));
        Ok(())
    }

    fn open(&mut self, outputs: Range<usize>, width: Width) {
        let pages = &mut self.pages[1..][outputs.clone()];
        let mut len = self.rows.len();
        for (output, page) in self.outputs[outputs].iter_mut().zip(pages) {
            output.wanted.shape = output.wanted.shape.narrowed_to(width);
            if *page == SINK && output.filter.is_none() {
                let slots = output.wanted.shape.slots();
                *page = self.free_pages[slots.ilog2() as usize].pop().unwrap_or(len);
                len = len.max(*page + slots);
            }
        }
        self.rows.reserve_exact(len - self.rows.len());
        self.rows.resize(len, 0);
    }

    fn build_if_filled(&mut self, number: usize) {
        let (output, page) = (&mut self.outputs[number], self.pages[number + 1]);
        let rows = &self.rows[page..][..output.wanted.shape.keys()];
        let is_filled = |rows: &[u32]| rows.iter().fold(FILLED, |all, row| all & row) != 0;
        if page != SINK && rows.chunks(64).all(is_filled) {
            let fingerprints = rows.iter().map(|&row| Fingerprint::from_bits(row));
            output.filter = Some(self.builder.build_wanted(fingerprints, &output.wanted));
            let slots = output.wanted.shape.slots();
            self.rows[page..][..slots].fill(0);
            self.free_pages[slots.ilog2() as usize].push(page);
            self.pages[number + 1] = SINK;
        }
    }
}

/// Hands one input's entries to the outputs that it feeds.
struct Router<'a> {
    route: &'a [u32],
    pages: &'a [usize],
    rows: &'a mut [u32],
    routed_entries: usize,
}

impl Router<'_> {
    #[inline(always)]
    fn send(&mut self, fingerprint: Fingerprint, row: usize) {
        let to = self.route.get(row).copied().unwrap_or(u32::MAX);
        let page = self.pages.get((to >> LOCATOR_BITS) as usize).copied().unwrap_or(SINK);
        self.rows[page + to as usize % PARTITION_KEYS] = FILLED | fingerprint.bits();
        self.routed_entries += usize::from(Destination(to) != Destination::DROPPED);
    }
}
