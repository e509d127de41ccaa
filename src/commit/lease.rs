//! The lease that keeps a transaction from losing for ever.
//!
//! It covers what the lost tries read, so only the writers that would conflict wait. A transaction
//! that reads other keys at each try could still lose, so its lease then grows to whole keyspaces, and
//! at last to every key.

use std::sync::Arc;
use std::time::Duration;

use super::pipeline::Claim;
use super::queue::every_key;
use super::{Pipeline, WriteSet};
use crate::entry::{KeyRange, KeyspaceId, RangeSet, WriteBatch};
use crate::error::Result;

/// A lease lasts twice as long as the last try took, and this much more.
const GRACE: Duration = Duration::from_millis(20);
/// How many tries may read past the lease before it grows by a step.
const MISSES_PER_STEP: u32 = 2;

pub struct Lease<'a> {
    /// It keeps its place in the queue from try to try, so the oldest lease wins in the end.
    claim: Claim<'a>,
    keys: Option<Arc<RangeSet>>,
    misses: u32,
}

impl<'a> Lease<'a> {
    /// It holds nobody off until it is renewed.
    pub fn new(pipeline: &'a Pipeline) -> Self {
        Self { claim: pipeline.join_queue(), keys: None, misses: 0 }
    }

    /// Prepares for another try, after one that took `elapsed` and lost. It waits for the earlier
    /// leases that would hold off the same writes.
    pub fn renew(&mut self, read: RangeSet, written: &WriteBatch, elapsed: Duration) -> Result<()> {
        let keys = self.widened(read);
        self.keys = Some(keys.clone());
        self.claim.hold(keys, WriteSet::Batch(written))?;
        self.claim.expire_after(2 * elapsed + GRACE);
        Ok(())
    }

    fn widened(&mut self, read: RangeSet) -> Arc<RangeSet> {
        let Some(held) = &self.keys else { return Arc::new(read) };
        self.misses += u32::from(!read.ranges().iter().all(|range| held.covers(range)));
        let ranges = held.ranges().iter().chain(read.ranges());
        match self.misses / MISSES_PER_STEP {
            0 => Arc::new(ranges.cloned().collect()),
            1 => {
                Arc::new(ranges.flat_map(|range| [range.clone(), keyspace_around(range)]).collect())
            }
            _ => every_key(),
        }
    }
}

fn keyspace_around(range: &KeyRange) -> KeyRange {
    KeyspaceId::split(&range.start)
        .map_or(range.clone(), |(keyspace, _)| keyspace.prefix_range(&[]))
}
