//! Runs one merge of tables.
//!
//! While the keys are merged, each input gets a route: where each of its keys went, if anywhere.
//! The output filters are then made by streaming the inputs' filters through those routes. No key
//! is hashed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::outputs::{NewTables, Outputs, Placement, TableFactory};
use super::survive::Survival;
use crate::entry::{Direction, Entry, Layer, Merge, is_below};
use crate::error::{Error, Result};
use crate::filter::frozen::{self, Destination, FilterBytes, MergeInput, Route};
use crate::read::Horizon;
use crate::sstable::{Part, RunCursor, Table};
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

impl MergeJob {
    /// `proceed` is asked before each key, and its error abandons the job.
    pub fn run(
        &self,
        factory: &TableFactory,
        horizon: &Horizon,
        proceed: impl Fn() -> Result<()>,
    ) -> Result<Merged> {
        let survival = Survival { horizon, beneath: &self.placement.beneath };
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
        let cursors = runs.iter().map(|run| RunCursor::new(&run.tables, Direction::Forward));
        let mut keys = Merge::new(cursors.collect(), Direction::Forward);
        keys.seek(&[])?;
        let mut routes = Routes::new(&self.inputs);
        let (mut kept, mut position) = (Vec::new(), 0);
        let mut previous_key = None;
        while survival.next_key(&mut keys, &mut kept)? {
            proceed()?;
            if let Some(newest) = kept.first() {
                // No checksum catches a table that was written unsorted.
                if previous_key
                    .replace(newest.entry.key())
                    .is_some_and(|previous| !is_below(previous, newest.entry.key()))
                {
                    return Err(newest.entry.damage("a key is out of order"));
                }
                routes
                    .of(newest.entry.table())
                    .set(newest.entry.ordinal(), Destination::new(position));
                position += 1;
                outputs.add_survivors(&kept)?;
            }
        }
        outputs.close_table()?;

        let started = Instant::now();
        let filters = routes.merge_filters(&outputs.unsealed_keys())?;
        let filter_time = started.elapsed();
        outputs.seal(filters)?;
        Ok(Merged { tables: outputs.finish(), fingerprints: position.into(), filter_time })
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

    fn merge_filters(self, output_keys: &[u32]) -> Result<Vec<FilterBytes>> {
        let inputs = self
            .0
            .iter()
            .map(|(table, route)| Ok(MergeInput { filter: table.checked_filter()?, route }));
        let inputs = inputs.collect::<Result<Vec<_>, Error>>()?;
        frozen::merge(&inputs, output_keys)
            .map_err(|error| self.0[error.input.unwrap_or(0)].0.damage_in(Part::Gate, error))
    }
}
