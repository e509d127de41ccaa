//! Gives dead space back unasked: decides when to survey the tables, and when to sweep them.

use std::time::{Duration, Instant};

use super::Engine;
use crate::commit::Committer;
use crate::compaction::{self, Survey};
use crate::entry::{Moment, Seq};
use crate::error::Result;
use crate::read::{Horizon, View};

/// An idle store is swept when this much is dead. That leaves room below 1.3 times the live size
/// for the survey's error.
const IDLE_DEAD_SHARE: f64 = 0.15;
/// A busy store spares its disk until this much is.
const BUSY_DEAD_SHARE: f64 = 0.5;
/// Less than this, or than a quarter of a memtable, is not worth a job.
const MIN_DEAD_BYTES: usize = 64 << 10;
/// Surveys that nobody asked for take at most one part in this many of the time.
const REST_FACTOR: u32 = 50;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Idle,
    Busy,
}

/// The state of the database at a survey. Until it changes, another would find the same.
struct Surveyed {
    activity: Activity,
    moment: Moment,
    horizon: Horizon,
    rest_until: Instant,
}

#[derive(Default)]
pub struct Reclaimer {
    last: Option<Surveyed>,
}

impl Engine {
    /// Says whether there was space to reclaim.
    pub(super) fn reclaim_when_idle(&self, committer: &Committer) -> Result<bool> {
        self.reclaim(committer, Activity::Idle, Duration::MAX)
    }

    pub(super) fn reclaim_in_background(
        &self,
        committer: &Committer,
        activity: Activity,
    ) -> Result<bool> {
        self.reclaim(committer, activity, Duration::ZERO)
    }

    /// `impatience` is how much of the rest after the last survey may be cut short.
    fn reclaim(
        &self,
        committer: &Committer,
        activity: Activity,
        impatience: Duration,
    ) -> Result<bool> {
        let mut reclaimer = self.compacting.lock();
        self.check_open()?;
        committer.check_health()?;
        let survey = self.halt_on_failure(committer, "survey", || {
            self.survey(&mut reclaimer, activity, impatience)
        })?;
        drop(reclaimer);
        let threshold = if activity == Activity::Idle { IDLE_DEAD_SHARE } else { BUSY_DEAD_SHARE };
        let least_bytes = MIN_DEAD_BYTES.min(self.options.memtable_bytes() / 4) as u64;
        if survey.dead_share < threshold || survey.dead_bytes < least_bytes {
            return Ok(false);
        }
        tracing::debug!(survey.dead_bytes, survey.dead_share, "reclaiming dead space");
        if activity == Activity::Idle {
            self.flush_all(committer)?;
        }
        self.sweep(survey.ranges)?;
        Ok(true)
    }

    fn survey(
        &self,
        reclaimer: &mut Reclaimer,
        activity: Activity,
        impatience: Duration,
    ) -> Result<Survey> {
        let started = Instant::now();
        let mut view = View::clone(&self.view.pin());
        let (mut moment, horizon) = (self.present(), self.horizon());
        if activity == Activity::Busy {
            // Those writes will be flushed soon enough, and ordering them now would only cost more.
            moment.seq = view.memtables.last().map_or(Seq::ZERO, |oldest| oldest.base_seq());
            view.memtables.clear();
        }
        if let Some(last) = &reclaimer.last {
            let rows_expired = view.version.tables().map(|table| table.summary()).any(|table| {
                table.first_expiry <= moment.now && table.last_expiry > last.moment.now
            });
            let changed = moment.seq > last.moment.seq
                || (activity, last.activity) == (Activity::Idle, Activity::Busy)
                || !horizon.has_same_snapshots(&last.horizon);
            if !(changed || rows_expired)
                || last.rest_until.saturating_duration_since(started) > impatience
            {
                return Ok(Survey::default());
            }
        }
        let survey = compaction::survey(&view, moment.seq, &horizon)?;
        let rest_until = started + started.elapsed() * REST_FACTOR;
        reclaimer.last = Some(Surveyed { activity, moment, horizon, rest_until });
        Ok(survey)
    }
}
