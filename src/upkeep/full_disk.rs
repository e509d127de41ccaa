//! Frees the space of expired, overwritten and removed rows, for a write that has met a full disk.
//!
//! That borrows the reserve and holds every writer off. So it is tried only for dead space that the
//! last attempt did not leave behind, and an attempt merges only so much.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use super::Jobs;
use super::compactor::Compactor;
use super::reclaim::{self, THOROUGH};
use super::running::OnClose;
use crate::compaction::{self, BlobSpace, Job, MergeJob, Stacks};
use crate::entry::{BlobRef, RangeSet, Seq, Timestamp};
use crate::error::Result;
use crate::memtable::{MemEntry, Memtable};
use crate::read::{Horizon, Reader};
use crate::sync::Mutex;

/// Each kind of merge takes on about this many full jobs' worth of tables in one attempt.
const MOST_JOBS: u64 = 4;
/// An attempt is repeated once what it left has grown by one part in this many.
const GROWTH_SHARE: u64 = 8;
/// Rows that keep expiring are counted anew only this often.
const EXPIRY_STEP: Duration = Duration::from_secs(1);

/// All that dead space depends on, but for the time.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Progress {
    visible: Seq,
    oldest_read: Seq,
    /// Flushes and merges.
    jobs: u64,
}

struct Estimate {
    progress: Progress,
    /// From then on, more rows may have expired.
    stale_at: Timestamp,
    /// In the memtables, tables and blob files.
    dead_bytes: u64,
    /// Where the tables' part is.
    ranges: RangeSet,
    /// How much of it an attempt has failed to free.
    stuck_bytes: u64,
}

pub struct DeadSpace {
    reader: Arc<Reader>,
    jobs: Arc<Jobs>,
    compactor: Arc<Compactor>,
    min_dead_bytes: u64,
    last: Mutex<Option<Estimate>>,
}

impl DeadSpace {
    pub fn new(
        reader: Arc<Reader>,
        jobs: Arc<Jobs>,
        compactor: Arc<Compactor>,
        memtable_bytes: usize,
    ) -> Self {
        let min_dead_bytes = reclaim::min_dead_bytes(memtable_bytes);
        Self { reader, jobs, compactor, min_dead_bytes, last: Mutex::default() }
    }

    /// Whether an attempt is due. It reads no file unless something has changed since it last did.
    pub fn is_worth_freeing(&self) -> Result<bool> {
        let (progress, mut last) = (self.progress(), self.last.lock());
        let now = self.reader.horizon().first_reader_of(progress.visible).now;
        let estimate = match last.take() {
            Some(old) if old.progress == progress && now < old.stale_at => old,
            // What was stuck in another tree says nothing of this one.
            Some(old) if old.progress.jobs == progress.jobs => {
                Estimate { stuck_bytes: old.stuck_bytes, ..self.estimate()? }
            }
            _ => self.estimate()?,
        };
        let Estimate { dead_bytes, stuck_bytes, .. } = *last.insert(estimate);
        Ok(dead_bytes >= stuck_bytes + stuck_bytes / GROWTH_SHARE + self.min_dead_bytes)
    }

    /// Notes that an attempt has ended, and has left what is dead now.
    pub fn note_attempt(&self) -> Result<()> {
        let left = self.estimate()?;
        *self.last.lock() = Some(Estimate { stuck_bytes: left.dead_bytes, ..left });
        Ok(())
    }

    /// Rewrites tables without their expired rows. Each is rewritten alone, which takes the least room.
    pub fn merge_expired(&self) -> Result<()> {
        let now = self.reader.horizon().expired_through();
        let mut expired = Vec::new();
        for table in self.reader.view().version().tables() {
            let summary = table.summary();
            expired
                .extend((summary.first_expiry <= now).then(|| (summary.last_expiry, table.id())));
        }
        expired.sort_unstable();
        let budget_bytes = self.budget_bytes();
        for (_, id) in expired.into_iter().take_while(|_| budget_bytes.get() > 0) {
            let rewrite = |stacks: &Stacks| {
                stacks.levels.iter().flatten().find_map(|stack| {
                    let table = stack.tables.iter().find(|table| table.id() == id)?;
                    Some(stacks.job(vec![table.clone()], stack.level, Vec::new()))
                })
            };
            unless_full(self.merge(&budget_bytes, rewrite).map(drop))?;
        }
        Ok(())
    }

    /// Merges the ranges of overwritten and removed rows down to the last level.
    pub fn merge_hidden(&self) -> Result<()> {
        let compaction = self.compactor.begin(self.estimate()?.ranges);
        let budget_bytes = self.budget_bytes();
        while budget_bytes.get() > 0 && self.merge(&budget_bytes, |it| compaction.next_job(it))? {}
        Ok(())
    }

    fn budget_bytes(&self) -> Cell<u64> {
        Cell::new(MOST_JOBS * self.jobs.limits().job.size_bytes)
    }

    /// Runs the merge that `choose` returns, if any, and takes its inputs from `budget_bytes`.
    fn merge(
        &self,
        budget_bytes: &Cell<u64>,
        choose: impl FnOnce(&Stacks) -> Option<MergeJob>,
    ) -> Result<bool> {
        self.compactor.run(OnClose::Abandon, |stacks| {
            let job = choose(&stacks);
            let input_bytes = job.as_ref().map_or(0, compaction::input_bytes);
            budget_bytes.update(|left| left.saturating_sub(input_bytes));
            Ok(job.map(Job::Merge))
        })
    }

    fn progress(&self) -> Progress {
        let (visible, counts) = (self.reader.view().visible(), self.jobs.counts());
        let oldest_read = self.reader.horizon().oldest().seq.min(visible);
        Progress { visible, oldest_read, jobs: counts.flushes + counts.merges }
    }

    fn estimate(&self) -> Result<Estimate> {
        // Another thread may hold the tree while it waits for a merge.
        self.jobs.limiter().lifted(|| {
            loop {
                let estimate = |stacks: Stacks| self.estimate_in(&stacks);
                if let Some(estimate) = self.compactor.with_stacks(OnClose::Abandon, estimate)? {
                    return Ok(estimate);
                }
            }
        })
    }

    fn estimate_in(&self, stacks: &Stacks) -> Result<Estimate> {
        let (progress, horizon) = (self.progress(), self.reader.horizon());
        let view = reclaim::reclaimable(&self.reader, stacks.set_aside);
        let survey = compaction::survey(&view, progress.visible, &horizon, THOROUGH)?;
        let mut dead_bytes = survey.dead_bytes + BlobSpace::of(stacks).dead_bytes();

        let now = horizon.first_reader_of(progress.visible).now;
        let summaries = view.version.tables().map(|table| table.summary());
        let expiring = summaries.filter(|summary| summary.last_expiry > now);
        let mut next_expiry = expiring.fold(Timestamp::NEVER, |next, it| next.min(it.first_expiry));
        for memtable in &view.memtables {
            for write in memtable.writes_after(Seq::ZERO) {
                dead_bytes += dead_bytes_at(write, memtable, &horizon);
                let expiry = write.stamp().kind.expires_at();
                next_expiry = if expiry > now { next_expiry.min(expiry) } else { next_expiry };
            }
        }
        let stale_at = next_expiry.max(now.plus(EXPIRY_STEP));
        Ok(Estimate { progress, stale_at, dead_bytes, ranges: survey.ranges, stuck_bytes: 0 })
    }
}

/// What a flush would leave out: `write` if it is dead by itself, and the version that it replaces.
fn dead_bytes_at(write: MemEntry, memtable: &Memtable, horizon: &Horizon) -> u64 {
    let is_dead_by_itself = |version: &MemEntry| {
        let (stamp, reader) = (version.stamp(), horizon.first_reader_of(version.stamp().seq));
        stamp.kind.expires_at() <= reader.now
            || memtable.range_deleted_at(version.key(), reader.seq) > Some(stamp.seq)
    };
    let is_replaced = |older: &MemEntry| {
        horizon.first_reader_of(older.stamp().seq).seq >= write.stamp().seq
            && !is_dead_by_itself(older)
    };
    let stored_bytes = |version: MemEntry| {
        let (value, is_blob) = (version.value(), version.stamp().kind.is_blob());
        let blob_bytes = if is_blob { BlobRef::decode(&value).stored_len } else { 0 };
        (version.key().len() + value.len()) as u64 + u64::from(blob_bytes)
    };
    let dead = [Some(write).filter(is_dead_by_itself), write.older().filter(is_replaced)];
    dead.into_iter().flatten().map(stored_bytes).sum()
}

/// A step that finds no room has changed nothing, and a later one may still fit.
pub fn unless_full(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if error.is_disk_full() { Ok(()) } else { Err(error) })
}
