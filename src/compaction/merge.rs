//! Runs one merge of tables.
//!
//! While the keys are merged, each input gets a route: where each of its keys went, if anywhere.
//! The output filters are then made by streaming the inputs' filters through those routes. Prefixes
//! have routes of their own. No key or prefix is hashed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::factory::TableFactory;
use super::limits::JOB_BYTES_PER_KEY;
use super::new_tables::NewTables;
use super::outputs::{Outputs, Placement};
use super::prefix_routes::PrefixRoutes;
use super::survive::Survival;
use crate::cache::Caching;
use crate::entry::{Cursor, Direction, Layer, Merge, Seq, is_below};
use crate::error::Result;
use crate::filter::frozen::{Filter, FilterMerge, Route};
use crate::read::Horizon;
use crate::sstable::{RunCursor, Table};
use crate::version::Run;

/// A merge of whole tables into one run.
pub struct MergeJob {
    /// Oldest first.
    pub inputs: Vec<Arc<Table>>,
    pub output_level: usize,
    pub placement: Placement,
}

/// What a merge made.
pub struct Merged {
    pub tables: NewTables,
    pub fingerprints: u64,
    pub filter_time: Duration,
}

/// What any merge needs: the compressor's tables, and the cursors' windows.
const FIXED_BYTES: usize = 256 << 10;

impl MergeJob {
    /// What it needs besides the buffers of the table that it is writing.
    pub fn memory_bytes(&self) -> usize {
        let input_keys: usize =
            self.inputs.iter().map(|table| table.summary().filter_entries() as usize).sum();
        // A value is held as it was stored, as it is, and as it will be stored.
        let value_bytes = self.inputs.iter().map(|table| table.summary().mean_row_bytes()).max();
        FIXED_BYTES + input_keys * JOB_BYTES_PER_KEY + 3 * value_bytes.unwrap_or(0)
    }

    /// `proceed` is asked before each key, and its error abandons the job.
    pub fn run(
        &self,
        factory: &TableFactory,
        horizon: &Horizon,
        proceed: impl Fn() -> Result<()>,
    ) -> Result<Merged> {
        let survival = Survival { horizon, beneath: &self.placement.beneath, through: Seq::LATEST };
        let mut range_deletes = Vec::new();
        for table in &self.inputs {
            range_deletes.extend(table.range_deletes()?.iter().flat_map(Layer::deletes).cloned());
        }
        let input_bytes = self.inputs.iter().map(|table| table.size_bytes()).sum();
        let mut outputs = Outputs::new(
            factory,
            self.placement.clone(),
            survival.range_deletes(range_deletes),
            input_bytes,
        );

        let runs = Run::layer(&self.inputs);
        let cursors =
            runs.iter().map(|run| RunCursor::new(&run.tables, Direction::Forward, Caching::Never));
        let mut keys = Merge::new(cursors.collect(), Direction::Forward);
        keys.seek(&[])?;
        let mut routes = Routes::new(&self.inputs);
        let mut prefix_routes = PrefixRoutes::new(&self.inputs, &factory.settings);
        let _reserved = factory.cache.reserve(self.memory_bytes());
        let mut fingerprints = 0;
        while let Some(key) = keys.key() {
            proceed()?;
            if let Some(routes) = &mut prefix_routes {
                routes.meet(key, keys.current().table(), keys.current().ordinal());
            }
            survival.sift_key(&mut keys, |source, survivor| {
                if !survivor.is_newest {
                    return outputs.add_survivor(source, survivor);
                }
                // No checksum catches a table that was written unsorted.
                if !source.key().is_some_and(|key| is_below(outputs.last_key(), key)) {
                    return Err(source.damage("a key is out of order"));
                }
                outputs.add_survivor(source, survivor)?;
                routes.of(source.table()).set(source.ordinal(), outputs.destination());
                fingerprints += 1;
                if let Some(routes) = &mut prefix_routes
                    && let Some(to) = outputs.take_prefix_destination()
                {
                    routes.send(to);
                    fingerprints += 1;
                }
                Ok(())
            })?;
        }
        drop(keys);
        outputs.close_table()?;

        let started = Instant::now();
        let filters = routes.merge_filters(outputs.filter_merge())?;
        let prefix_filters = match prefix_routes {
            Some(routes) => routes.merge_filters(&outputs.wanted_prefixes())?,
            None => Vec::new(),
        };
        let filter_time = started.elapsed();
        outputs.seal(filters, prefix_filters)?;
        Ok(Merged { tables: outputs.finish()?, fingerprints, filter_time })
    }
}

/// A route for each input, sorted by table id.
struct Routes<'a>(Vec<(&'a Table, Route)>);

impl<'a> Routes<'a> {
    fn new(inputs: &'a [Arc<Table>]) -> Self {
        let mut routes: Vec<_> =
            inputs.iter().map(|table| (&**table, Route::new(table.summary().keys))).collect();
        routes.sort_by_key(|(table, _)| table.id());
        Self(routes)
    }

    #[inline]
    fn of(&mut self, input: &Table) -> &mut Route {
        let index = self.0.partition_point(|(table, _)| table.id() < input.id());
        &mut self.0[index].1
    }

    /// Takes the inputs' partitions in the order of their keys, so that few outputs are open at once.
    fn merge_filters(self, mut merge: FilterMerge) -> Result<Vec<Filter>> {
        let mut parts = Vec::new();
        for (table, route) in &self.0 {
            for ordinals in table.filter_parts()? {
                let first = ordinals.start;
                parts.extend(route.ends(ordinals).map(|[to, _]| (to, table, route, first)));
            }
        }
        parts.sort_by_key(|&(to, ..)| to);
        for (_, table, route, first) in parts {
            table.stream_filter(first, route, &mut merge)?;
        }
        merge.finish().map_err(|error| {
            let table = self.0[0].0;
            table.damage_at(table.summary().data_bytes, error)
        })
    }
}
