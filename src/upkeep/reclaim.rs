//! Decides when to estimate the dead space in the tables, and when there is enough to reclaim.

use std::time::Instant;

use crate::compaction;
use crate::entry::{Moment, RangeSet, Seq};
use crate::error::Result;
use crate::read::{Horizon, Reader, View};

/// An idle database is compacted when this much is dead. That leaves room below 1.3 times the live
/// size for the estimate's error.
const IDLE_DEAD_SHARE: f64 = 0.15;
/// A busy database spares its disk until this much is.
const BUSY_DEAD_SHARE: f64 = 0.5;
/// Less than this, or than a quarter of a memtable, is not worth a job.
const MIN_DEAD_BYTES: usize = 64 << 10;
/// Estimates that nobody asked for take at most one part in this many of the time.
const REST_FACTOR: u32 = 50;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Idle,
    Busy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// A caller is waiting for the answer.
    Now,
    /// The estimate is skipped if the last one was too recent.
    Routine,
}

/// The state of the database at an estimate. Until it changes, another would find the same.
struct Estimated {
    activity: Activity,
    moment: Moment,
    horizon: Horizon,
    rest_until: Instant,
}

pub struct Reclaimer {
    min_dead_bytes: u64,
    last: Option<Estimated>,
}

impl Reclaimer {
    pub fn new(memtable_bytes: usize) -> Self {
        Self { min_dead_bytes: MIN_DEAD_BYTES.min(memtable_bytes / 4) as u64, last: None }
    }

    /// The key ranges to compact, if enough is dead to make that worthwhile.
    pub fn dead_ranges(
        &mut self,
        reader: &Reader,
        activity: Activity,
        urgency: Urgency,
    ) -> Result<Option<RangeSet>> {
        let started = Instant::now();
        let mut view = View::clone(&reader.view().pin());
        let (seq, horizon) = (reader.view().visible(), reader.horizon());
        let mut moment = Moment { seq, now: horizon.expired_through() };
        if activity == Activity::Busy {
            // Those writes will be flushed soon enough, and sorting them now would only cost more.
            moment.seq = view.memtables.last().map_or(Seq::ZERO, |oldest| oldest.base_seq());
            view.memtables.clear();
        }
        if let Some(last) = &self.last {
            let rows_expired = view.version.tables().map(|table| table.summary()).any(|table| {
                table.first_expiry <= moment.now && table.last_expiry > last.moment.now
            });
            let changed = moment.seq > last.moment.seq
                || moment.now < last.moment.now
                || (activity, last.activity) == (Activity::Idle, Activity::Busy)
                || !horizon.has_same_snapshots(&last.horizon);
            let is_resting = urgency == Urgency::Routine && started < last.rest_until;
            if !(changed || rows_expired) || is_resting {
                return Ok(None);
            }
        }
        let estimate = compaction::survey(&view, moment.seq, &horizon)?;
        let rest_until = started + started.elapsed() * REST_FACTOR;
        self.last = Some(Estimated { activity, moment, horizon, rest_until });
        let threshold = if activity == Activity::Idle { IDLE_DEAD_SHARE } else { BUSY_DEAD_SHARE };
        if estimate.dead_share < threshold || estimate.dead_bytes < self.min_dead_bytes {
            return Ok(None);
        }
        tracing::debug!(estimate.dead_bytes, estimate.dead_share, "reclaiming dead space");
        Ok(Some(estimate.ranges))
    }
}
