//! Runs compactions on the threads that ask, side by side where their scopes allow.
//!
//! # Invariants
//! - A job is chosen, and a merge joins those that run, under one lock. So no two running merges
//!   conflict, and each one's inputs are still in the tree when it ends.
//! - A thread that waits for merges to end holds that lock, so none starts ahead of it.
//! - A table that turns out to be damaged is set aside before any other job starts, and is not an
//!   error for the caller. So damage never holds up flushes or writes.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Jobs;
use super::collect::Collector;
use super::damage::Damage;
use super::interleaving::Interleaving;
use super::reclaim::{self, Activity, Reclaimer, Urgency};
use super::retries::Work;
use super::running::{OnClose, Running, Started};
use super::signals::Signals;
use crate::blob::BlobFiles;
use crate::compaction::{self, Job, RangeCompaction, STACK_DEPTH, Scope, Stacks};
use crate::entry::{KeyRange, RangeSet};
use crate::error::{Error, Result};
use crate::read::Reader;
use crate::sync::{FairMutex, Mutex};

/// Writers slow down from this depth of level 0 on, and stop at the next.
const SLOW_DEPTH: usize = 2 * STACK_DEPTH;
const STOP_DEPTH: usize = 4 * STACK_DEPTH;

/// What came of looking for a job.
enum Found {
    Nothing,
    /// The tree, or what is known of its damage, has changed.
    Change,
    Merge(Box<Started>),
}

pub struct Compactor {
    reader: Arc<Reader>,
    jobs: Arc<Jobs>,
    signals: Arc<Signals>,
    choosing: FairMutex<()>,
    running: Arc<Running>,
    /// Range compactions under way, whose jobs the background threads may take.
    shared: Mutex<Vec<Arc<RangeCompaction>>>,
    interleaving: Option<Mutex<Interleaving>>,
    reclaimer: Mutex<Reclaimer>,
    damage: Mutex<Damage>,
}

impl Compactor {
    pub fn new(
        reader: Arc<Reader>,
        jobs: Arc<Jobs>,
        signals: Arc<Signals>,
        reclaimer: Reclaimer,
        interleaving: Option<Interleaving>,
    ) -> Self {
        Self {
            reader,
            jobs,
            running: Running::new(signals.clone()),
            signals,
            choosing: FairMutex::new(()),
            shared: Mutex::default(),
            interleaving: interleaving.map(Mutex::new),
            reclaimer: Mutex::new(reclaimer),
            damage: Mutex::default(),
        }
    }

    /// Runs a job that is due, waiting for others if need be. False if none is due or running.
    pub fn step(&self) -> Result<bool> {
        self.run_due(self.find(|stacks| self.due(stacks), |stacks| !stacks.running.is_empty()))
    }

    /// Runs a job that can start at once, if there is one. Says whether to ask again.
    pub fn try_step(&self) -> Result<bool> {
        self.run_due(self.find(|stacks| self.due_or_shared(stacks), |_| false))
    }

    fn run_due(&self, found: Result<Found>) -> Result<bool> {
        match found.and_then(|found| self.complete(found)) {
            // Another thread may be trying the job that has failed.
            Ok(false) if self.running.count() > 0 => Ok(false),
            outcome => self.jobs.retries().note(Work::Merge, outcome),
        }
    }

    /// Stands in for the background threads of a database that has none.
    pub fn do_background_work(&self) -> Result<()> {
        while self.interleaving.is_none() && self.step()? {}
        self.interleave()
    }

    /// 0 while level 0 is shallow, and 1 when flushes must wait.
    pub fn backlog(&self) -> f32 {
        let excess_depth = self.jobs.installer().level_0_depth().saturating_sub(SLOW_DEPTH);
        excess_depth as f32 / (STOP_DEPTH - SLOW_DEPTH) as f32
    }

    /// Waits for, or does, the jobs that must come before level 0 grows any deeper.
    pub fn make_room_in_level_0(&self) -> Result<()> {
        let is_full = || self.backlog() >= 1.0;
        let choose = |stacks: &Stacks| if is_full() { self.due(stacks) } else { Ok(None) };
        while is_full() {
            let found = self.find(choose, |stacks| is_full() && !stacks.running.is_empty());
            match found.and_then(|found| self.complete(found)) {
                Ok(true) => {}
                Ok(false) | Err(Error::Closed) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Merges the tables over `range` down to the last level. It tries those that were set aside again,
    /// and reports the first that is still damaged once it has done the rest.
    pub fn compact_manually(&self, range: &KeyRange) -> Result<()> {
        {
            let version = self.reader.view().version();
            self.damage.lock().retry(version.tables_overlapping(range));
            version.blob_files_of(range).for_each(|file| file.forget_damage());
        }
        let mut compaction = self.begin(RangeSet::from_iter([range.clone()]));
        compaction.recompressed = {
            let version = self.reader.view().version();
            let stale = version.tables().filter(|table| self.jobs.should_recompress(table));
            stale.map(|table| table.id()).collect()
        };
        self.finish(compaction)?;
        // Every table has just been rewritten if need be, so only its large values can be stale.
        let (collector, is_stale) =
            (self.collector(OnClose::Abandon), |it: &_| self.jobs.should_recompress_blobs(it));
        collector.empty(collector.look(|space| space.improvable(range, is_stale))?)?;
        self.damage_within(range).into_iter().next().map_or(Ok(()), Err)
    }

    /// Merges `ranges` down to the last level.
    pub fn compact_ranges(&self, ranges: RangeSet) -> Result<()> {
        self.finish(self.begin(ranges))
    }

    /// Runs all jobs of `compaction`, alternating with those that fall due meanwhile.
    pub fn finish(&self, compaction: RangeCompaction) -> Result<()> {
        let (compaction, is_shared) = (Arc::new(compaction), self.jobs.limits().merges > 1);
        if is_shared {
            self.shared.lock().push(compaction.clone());
            self.signals.raise_compaction();
        }
        let next_job = |stacks: &Stacks| Ok(compaction.next_job(stacks).map(Job::Merge));
        let run_all = || loop {
            self.interleave()?;
            self.complete(self.find(|stacks| self.due(stacks), compaction::has_waiting_job)?)?;
            if !self.complete(self.find(next_job, |stacks| !compaction.is_done(stacks))?)? {
                return Ok(());
            }
        };
        let outcome: Result<()> = run_all();
        self.shared.lock().retain(|other| !Arc::ptr_eq(other, &compaction));
        match outcome {
            // Jobs side by side need room for all of their outputs at once.
            Err(error) if is_shared && error.is_disk_full() => {
                self.finish_one_by_one(&compaction, OnClose::Abandon)
            }
            outcome => outcome,
        }
    }

    /// Runs all jobs of `compaction`, each once no other merge runs.
    pub fn finish_one_by_one(&self, compaction: &RangeCompaction, on_close: OnClose) -> Result<()> {
        let next_job = |stacks: Stacks| Ok(compaction.next_job(&stacks).map(Job::Merge));
        while self.run(on_close, next_job)? {}
        Ok(())
    }

    pub fn begin(&self, ranges: RangeSet) -> RangeCompaction {
        // A job that is running now keeps versions for snapshots that may be gone. Waiting for it
        // makes its outputs count as old, so that they are compacted too.
        let (began, first_new_table) =
            self.paused(|| (self.reader.present(), self.jobs.next_table_id()));
        RangeCompaction {
            ranges,
            began,
            first_new_table,
            recompressed: BTreeSet::new(),
            emptied: BlobFiles::default(),
        }
    }

    pub fn collector(&self, on_close: OnClose) -> Collector<'_> {
        Collector { compactor: self, on_close }
    }

    /// The key ranges to compact, if enough is dead to make that worthwhile.
    pub fn dead_ranges(&self, activity: Activity, urgency: Urgency) -> Result<Option<RangeSet>> {
        let estimate = self.with_stacks(OnClose::Abandon, |stacks| {
            self.reclaimer.lock().dead_ranges(&self.reader, stacks.set_aside, activity, urgency)
        })?;
        Ok(estimate.flatten())
    }

    /// The key ranges of the tables that an idle database should rewrite, if there are any.
    pub fn ranges_to_rewrite(&self) -> Result<Option<RangeSet>> {
        let ranges = self.with_stacks(OnClose::Abandon, |stacks| {
            let view = reclaim::reclaimable(&self.reader, stacks.set_aside);
            Ok(compaction::worth_rewriting(&view.version, stacks.limits))
        })?;
        Ok(ranges.flatten())
    }

    /// Makes the next look for dead space a real one, after an attempt to free it has failed.
    pub fn forget_estimate(&self) {
        self.reclaimer.lock().forget();
    }

    /// Runs the job that `choose` returns, if any, when shown the tree with no merge running. Says
    /// whether the tree may have changed.
    pub fn run(
        &self,
        on_close: OnClose,
        choose: impl FnOnce(Stacks) -> Result<Option<Job>>,
    ) -> Result<bool> {
        let start = |stacks: Stacks| self.start(choose(stacks)?, on_close);
        self.complete(self.paused(|| self.look(on_close, start))?.unwrap_or(Found::Change))
    }

    /// Shows `work` the tree, while no job starts. `None` if it met new damage, or if damaged tables
    /// had to be set aside first.
    pub fn with_stacks<T>(
        &self,
        on_close: OnClose,
        work: impl FnOnce(Stacks) -> Result<T>,
    ) -> Result<Option<T>> {
        let _choosing = self.choosing.lock();
        self.look(on_close, work)
    }

    /// What is wrong with each table that has been set aside, and each blob file that cannot be emptied.
    pub fn damage(&self) -> Vec<Error> {
        self.damage_within(&KeyRange::everything())
    }

    fn damage_within(&self, range: &KeyRange) -> Vec<Error> {
        let version = self.reader.view().version();
        let mut errors = self.damage.lock().errors(version.tables_overlapping(range));
        errors.extend(version.blob_files_of(range).filter_map(|file| file.damage()));
        errors
    }

    /// Runs `work` while no job runs.
    pub fn paused<T>(&self, work: impl FnOnce() -> T) -> T {
        let _choosing = self.choosing.lock();
        self.await_at_most(0);
        work()
    }

    fn due(&self, stacks: &Stacks) -> Result<Option<Job>> {
        compaction::pick(stacks, &self.reader.horizon())
    }

    fn due_or_shared(&self, stacks: &Stacks) -> Result<Option<Job>> {
        let due = self.due(stacks)?;
        if due.is_some() || compaction::has_waiting_job(stacks) {
            return Ok(due);
        }
        Ok(self.shared.lock().iter().find_map(|it| it.next_job(stacks)).map(Job::Merge))
    }

    /// Starts the job that `choose` returns. While there is none and `waits` says so, it tries again
    /// each time that a merge ends.
    fn find(
        &self,
        choose: impl Fn(&Stacks) -> Result<Option<Job>>,
        waits: impl Fn(&Stacks) -> bool,
    ) -> Result<Found> {
        let _choosing = self.choosing.lock();
        loop {
            let mut awaited = None;
            let found = self.look(OnClose::Abandon, |stacks| {
                let job = choose(&stacks)?;
                awaited = stacks.running.len().checked_sub(1);
                awaited.take_if(|_| job.is_some() || !waits(&stacks));
                self.start(job, OnClose::Abandon)
            })?;
            match awaited {
                Some(count) => self.await_at_most(count),
                None => return Ok(found.unwrap_or(Found::Change)),
            }
        }
    }

    /// As [`Self::with_stacks`], for a caller that holds `choosing`.
    fn look<T>(
        &self,
        on_close: OnClose,
        work: impl FnOnce(Stacks) -> Result<T>,
    ) -> Result<Option<T>> {
        self.check_wanted(on_close)?;
        self.jobs.supervise("a compaction", || {
            // In this order, a merge that ends meanwhile is seen twice, and is never missed.
            let (running, version) = (self.running.scopes(), self.reader.view().version());
            let set_aside = self.damage.lock().set_aside(&version);
            match set_aside.edit(&version) {
                Some(edit) if running.is_empty() => self.jobs.rearrange(&edit)?,
                Some(_) => self.await_at_most(0),
                None => {
                    let stacks = Stacks::new(&version, self.jobs.limits(), &set_aside);
                    match work(stacks.beside(&running)) {
                        Err(error) if self.damage.lock().record(&error, &version) => {}
                        outcome => return outcome.map(Some),
                    }
                }
            }
            Ok(None)
        })
    }

    /// The caller holds `choosing`, and has chosen `job` under it.
    fn start(&self, job: Option<Job>, on_close: OnClose) -> Result<Found> {
        match job {
            None => Ok(Found::Nothing),
            Some(Job::Rearrange(edit)) => {
                self.jobs.rearrange(&edit)?;
                self.signals.progress.notify_all();
                self.signals.raise_compaction();
                Ok(Found::Change)
            }
            Some(Job::Merge(job)) => {
                let slot = self.running.add(Scope::of(&job, self.jobs.limits()));
                self.jobs.count_running_merges(self.running.count());
                Ok(Found::Merge(Box::new(Started { job, on_close, outputs: None, slot })))
            }
        }
    }

    /// Says whether the tree may have changed.
    fn complete(&self, found: Found) -> Result<bool> {
        let Found::Merge(merge) = found else { return Ok(matches!(found, Found::Change)) };
        let mut unfinished = Some(*merge);
        while let Some(merge) = unfinished {
            unfinished = self.advance(merge)?;
        }
        Ok(true)
    }

    /// Takes a merge through its next stage, and returns it unless that has ended it.
    fn advance(&self, merge: Started) -> Result<Option<Started>> {
        let Started { job, on_close, outputs, slot } = merge;
        let written = self.jobs.supervise("a compaction", move || match outputs {
            Some(outputs) => self.jobs.install_merge(job, outputs).map(|()| None),
            None => match self.jobs.write_merge(&job, || self.check_wanted(on_close)) {
                Err(error) if self.damage.lock().record_among(&error, &job.inputs) => Ok(None),
                outputs => Ok(Some((job, outputs?))),
            },
        })?;
        Ok(written.map(|(job, outputs)| Started { job, on_close, outputs: Some(outputs), slot }))
    }

    /// Starts every job that can start, and takes some of them further. Merges are left unfinished
    /// only under `choosing`, so that no other caller waits for one in vain.
    fn interleave(&self) -> Result<()> {
        let Some(interleaving) = &self.interleaving else { return Ok(()) };
        let _choosing = self.choosing.lock();
        let start = |stacks: Stacks| self.start(self.due_or_shared(&stacks)?, OnClose::Abandon);
        loop {
            let unfinished = match self.look(OnClose::Abandon, start)? {
                Some(Found::Merge(merge)) => Some(*merge),
                Some(Found::Change) | None => None,
                Some(Found::Nothing) => {
                    let Some(merge) = interleaving.lock().take_by_chance() else { return Ok(()) };
                    self.advance(merge)?
                }
            };
            unfinished.into_iter().for_each(|merge| interleaving.lock().leave(merge));
        }
    }

    /// Returns when no more than `count` merges run. The caller holds `choosing`.
    fn await_at_most(&self, count: usize) {
        while let Some(interleaving) = &self.interleaving
            && self.running.count() > count
            && let Some(merge) = { interleaving.lock().take_any() }
        {
            // As on a background thread, a merge that fails has been reported, and stays due.
            drop(self.complete(Found::Merge(Box::new(merge))));
        }
        self.running.await_at_most(count);
    }

    #[inline]
    fn check_wanted(&self, on_close: OnClose) -> Result<()> {
        if on_close == OnClose::Finish { Ok(()) } else { self.reader.check_open() }
    }
}
