//! Where a merge sends each input's prefixes.
//!
//! Keys' routes cannot serve: a prefix outlives its first key, several inputs hold it, and it may go
//! on into the next output. When the merge first meets a prefix, it stands on that prefix's first key
//! in some input, which is where that input's entry points. That one entry is routed to every output
//! table that gets a key with the prefix, whichever inputs those keys come from.

use std::sync::Arc;

use super::factory::KeyspaceSettings;
use crate::entry::{KeyspaceId, Prefix};
use crate::error::Result;
use crate::filter::frozen::{Destination, Filter, FilterMerge, Hop, Ordinal};
use crate::sstable::{Table, WantedPrefixes};

/// The entry that stands for the prefix which the merge is in.
#[derive(Clone, Copy)]
struct Entry {
    input: usize,
    first_key: Ordinal,
}

pub struct PrefixRoutes<'a> {
    settings: &'a KeyspaceSettings,
    /// Sorted by table id. Each input's hops ascend.
    inputs: Vec<(&'a Table, Vec<Hop>)>,
    /// That of the last key, and its rule.
    keyspace: Option<(KeyspaceId, Option<Prefix>)>,
    /// The last prefix that was met, and its entry.
    prefix: Vec<u8>,
    entry: Option<Entry>,
}

impl<'a> PrefixRoutes<'a> {
    /// `None` if no keyspace has a prefix.
    pub fn new(inputs: &'a [Arc<Table>], settings: &'a KeyspaceSettings) -> Option<Self> {
        let route = |table: &Table| Vec::with_capacity(table.summary().prefixes as usize);
        settings.has_prefixes().then(|| {
            let mut inputs: Vec<_> = inputs.iter().map(|table| (&**table, route(table))).collect();
            inputs.sort_by_key(|(table, _)| table.id());
            Self { settings, inputs, keyspace: None, prefix: Vec::new(), entry: None }
        })
    }

    /// Call this for every key that the merge meets, kept or not, with one input's place for it.
    #[inline]
    pub fn meet(&mut self, key: &[u8], table: &Table, ordinal: Ordinal) {
        if self.entry.is_some() && key.starts_with(&self.prefix) {
            return;
        }
        self.entry = self.rule_of(key).and_then(|rule| rule.of(key)).map(|prefix| {
            prefix.clone_into(&mut self.prefix);
            let input = self.inputs.partition_point(|(other, _)| other.id() < table.id());
            Entry { input, first_key: ordinal }
        });
    }

    /// Sends the last key's prefix to an output's entry.
    #[inline]
    pub fn send(&mut self, to: Destination) {
        if let Some(Entry { input, first_key }) = self.entry {
            self.inputs[input].1.push(Hop { from: first_key, to });
        }
    }

    /// One for each of `wanted`. An output has none if it needs an entry from a partition that was
    /// written with no such filter, as a repair does while it lacks the list of keyspaces.
    pub fn merge_filters(self, wanted: &[WantedPrefixes]) -> Result<Vec<Option<Filter>>> {
        let (mut merge, mut parts) = (FilterMerge::default(), Vec::new());
        wanted.iter().for_each(|wanted| merge.add_wanted(wanted.filter.clone()));
        for (table, hops) in &self.inputs {
            let mut hops = &hops[..];
            for keys in table.filter_parts()? {
                let own;
                (own, hops) = hops.split_at(hops.partition_point(|hop| hop.from < keys.end));
                parts.extend(own.first().map(|hop| (hop.to, *table, keys, own)));
            }
        }
        // In the order of their keys, so that few outputs are open at once.
        parts.sort_by_key(|&(to, ..)| to);
        let mut is_whole = vec![true; wanted.len()];
        for (_, table, keys, hops) in parts {
            let outputs = || hops.iter().map(|hop| hop.to.partition());
            let input = table.prefix_filter_at(keys.start)?;
            let input = input.filter(|(rule, _)| outputs().all(|to| wanted[to].rule == *rule));
            if input.is_none() {
                outputs().for_each(|to| is_whole[to] = false);
            }
            merge
                .stream_hops(input.as_ref().map(|(_, filter)| filter), keys, hops)
                .map_err(|error| table.damage_at(table.summary().data_bytes, error))?;
        }
        let first = self.inputs[0].0;
        let filters = merge.finish().map_err(|e| first.damage_at(first.summary().data_bytes, e))?;
        Ok(filters.into_iter().zip(is_whole).map(|(it, is_whole)| is_whole.then_some(it)).collect())
    }

    #[inline]
    fn rule_of(&mut self, key: &[u8]) -> Option<Prefix> {
        let (id, _) = KeyspaceId::split(key)?;
        self.keyspace.take_if(|(known, _)| *known != id);
        self.keyspace.get_or_insert_with(|| (id, self.settings.prefix_of(id))).1
    }
}
