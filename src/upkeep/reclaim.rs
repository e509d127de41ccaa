//! Decides when to estimate the dead space in the tables, and when there is enough to reclaim.

use std::sync::Arc;
use std::time::Instant;

use crate::compaction::{self, Limits, Sampling, SetAside};
use crate::entry::{Moment, RangeSet, Seq};
use crate::error::Result;
use crate::read::{Horizon, Reader, View};
use crate::version::Version;

/// An idle database is compacted when this much is dead. That leaves room below 1.3 times the live
/// size for the estimate's error.
const IDLE_DEAD_SHARE: f64 = 0.15;
/// Blob files wait for more, since their dead space is counted and not estimated, and freeing it means
/// writing values again. That leaves room below 1.5 times the live size for what merges have yet to show.
const IDLE_BLOB_DEAD_SHARE: f64 = 0.28;
/// A busy database spares its disk until this much is.
const BUSY_DEAD_SHARE: f64 = 0.5;
/// A close waits for a compaction when this much is: more than a busy database allows, and enough less
/// than two thirds that the tables stay within three times the live size.
pub const OVERDUE_DEAD_SHARE: f64 = 0.55;
/// A close leaves tables of less than this, or than half of a full one, as they are.
const MIN_OVERDUE_BYTES: u64 = 32 << 20;
/// Less than this, or than a quarter of a memtable, is not worth a job.
const MIN_DEAD_BYTES: usize = 64 << 10;
/// Less than this in the blob files of the memtables, or than a quarter of one, is not worth a flush.
const MIN_UNSEALED_BYTES: usize = 1 << 20;
/// Estimates that nobody asked for take at most one part in this many of the time.
const REST_FACTOR: u32 = 50;

/// Its standard error is about 2% of the tables' size.
pub const THOROUGH: Sampling = Sampling { samples: 512, worthwhile_share: 0.07 };
/// Cheap enough for every close. Its standard error is about 8%.
const GLANCE: Sampling = Sampling { samples: 40, ..THOROUGH };
const GLANCE_MARGIN: f64 = 0.15;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Idle,
    Busy,
}

impl Activity {
    /// Dead space is reclaimed from this share on.
    fn due_share(self) -> f64 {
        if self == Self::Idle { IDLE_DEAD_SHARE } else { BUSY_DEAD_SHARE }
    }

    /// The same for the dead space in blob files.
    pub fn due_blob_share(self) -> f64 {
        if self == Self::Idle { IDLE_BLOB_DEAD_SHARE } else { BUSY_DEAD_SHARE }
    }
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
        Self { min_dead_bytes: min_dead_bytes(memtable_bytes), last: None }
    }

    pub fn forget(&mut self) {
        self.last = None;
    }

    /// The key ranges to compact, if enough is dead to make that worthwhile.
    pub fn dead_ranges(
        &mut self,
        reader: &Reader,
        set_aside: &SetAside,
        activity: Activity,
        urgency: Urgency,
    ) -> Result<Option<RangeSet>> {
        let started = Instant::now();
        let mut view = reclaimable(reader, set_aside);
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
        let estimate = compaction::survey(&view, moment.seq, &horizon, THOROUGH)?;
        let rest_until = started + started.elapsed() * REST_FACTOR;
        self.last = Some(Estimated { activity, moment, horizon, rest_until });
        if estimate.dead_share < activity.due_share() || estimate.dead_bytes < self.min_dead_bytes {
            return Ok(None);
        }
        tracing::debug!(estimate.dead_bytes, estimate.dead_share, "reclaiming dead space");
        Ok(Some(estimate.ranges))
    }
}

pub fn min_dead_bytes(memtable_bytes: usize) -> u64 {
    MIN_DEAD_BYTES.min(memtable_bytes / 4) as u64
}

/// Whether the memtables' blob files are large enough to hide dead space that an idle database
/// should reclaim. Only a flush, which does not rewrite them, brings them within reach.
pub fn should_seal_blob_files(view: &View, memtable_bytes: usize) -> Result<bool> {
    let mut unsealed_bytes = 0;
    for memtable in &view.memtables {
        for file in memtable.blob_files().iter() {
            unsealed_bytes += file.size_bytes()?;
        }
    }
    let least_bytes = (IDLE_DEAD_SHARE * view.version.size_bytes() as f64) as u64;
    Ok(unsealed_bytes >= least_bytes.max(MIN_UNSEALED_BYTES.min(memtable_bytes / 4) as u64))
}

/// A close leaves a database of less than this as it is.
pub fn min_overdue_bytes(limits: Limits) -> u64 {
    MIN_OVERDUE_BYTES.min(limits.table.size_bytes / 2).max(MIN_DEAD_BYTES as u64)
}

/// Dead space that must not wait for a program that lives longer.
pub struct Overdue {
    /// Only those that are largely dead, so that each job frees about as much as it writes.
    pub ranges: RangeSet,
    /// Once this much is freed, nothing is overdue.
    pub excess_bytes: u64,
}

/// Every write must be in a table.
pub fn overdue(reader: &Reader, set_aside: &SetAside, limits: Limits) -> Result<Option<Overdue>> {
    let (view, horizon) = (reclaimable(reader, set_aside), reader.horizon());
    let total_bytes = view.version.table_bytes();
    let estimate =
        |sampling| compaction::survey(&view, reader.view().visible(), &horizon, sampling);
    if view.version.size_bytes() < min_overdue_bytes(limits)
        || estimate(GLANCE)?.dead_share < OVERDUE_DEAD_SHARE - GLANCE_MARGIN
    {
        return Ok(None);
    }
    let estimate = estimate(Sampling { worthwhile_share: 0.3, ..THOROUGH })?;
    let excess_share = (estimate.dead_share - OVERDUE_DEAD_SHARE) / (1.0 - OVERDUE_DEAD_SHARE);
    let excess_bytes = (excess_share * total_bytes as f64) as u64;
    Ok((excess_share >= 0.0).then_some(Overdue { ranges: estimate.ranges, excess_bytes }))
}

/// The view without the tables that lie over damage. Deletes there must stay, and would look dead.
pub fn reclaimable(reader: &Reader, set_aside: &SetAside) -> View {
    let mut view = View::clone(&reader.view().pin());
    if view.version.tables().any(|table| set_aside.contains(table)) {
        let mut levels = view.version.levels().to_vec();
        levels.iter_mut().for_each(|level| level.retain(|table| !set_aside.overlaps(table)));
        view.version =
            Arc::new(Version::new(levels).with_blobs(view.version.blobs().files().iter()));
    }
    view
}
