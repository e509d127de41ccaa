//! What the database has promised so far, and hence what it may hold after a crash.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use super::model::Model;

/// How much a mishap is allowed to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// A kill, a close or a failed write: every acknowledged commit is still there.
    Unacknowledged,
    /// A power cut, or a sync that dropped pages: every synced commit is still there.
    Unsynced,
}

/// A copy of the database that must be complete or absent.
#[derive(Clone)]
pub struct Checkpoint {
    pub directory: PathBuf,
    pub model: Model,
    pub is_acknowledged: bool,
}

#[derive(Clone)]
pub struct Ledger {
    /// The state after each commit, from the last synced one to the last acknowledged one.
    states: Vec<Arc<Model>>,
    /// What each commit since then, failed or still running, would have made.
    doubtful: Vec<Arc<Model>>,
    pub checkpoint: Option<Checkpoint>,
}

impl Default for Ledger {
    fn default() -> Self {
        Self { states: vec![Arc::default()], doubtful: Vec::new(), checkpoint: None }
    }
}

impl Ledger {
    pub fn begin(&mut self, next: Model) {
        self.doubtful.push(Arc::new(next));
    }

    /// The commit last begun succeeded, so no failed one may turn up beneath it.
    pub fn acknowledge(&mut self) {
        self.acknowledge_all_but(0);
    }

    /// As [`Self::acknowledge`], for the commit before the last `later` that were begun.
    pub fn acknowledge_all_but(&mut self, later: usize) {
        self.states.extend(self.doubtful.drain(..self.doubtful.len() - later).next_back());
    }

    /// The commit last begun was refused before it reached the disk.
    pub fn withdraw(&mut self) {
        self.doubtful.pop();
    }

    pub fn mark_synced(&mut self) {
        self.mark_synced_all_but(0);
    }

    /// Every commit is synced, but for the last `later` that were acknowledged.
    pub fn mark_synced_all_but(&mut self, later: usize) {
        self.states.drain(..self.states.len() - 1 - later);
    }

    /// Panics unless `found` is a prefix of the commits that `loss` explains. Returns its place.
    #[track_caller]
    pub fn assert_allows(&self, found: &Model, loss: Loss, now: SystemTime) -> usize {
        let acknowledged = self.states.len() - 1;
        let all: Vec<_> = self.states.iter().chain(&self.doubtful).collect();
        match all.iter().rposition(|state| state.looks_like(found, now)) {
            Some(place) if place >= acknowledged || loss == Loss::Unsynced => place,
            Some(place) => panic!("{} acknowledged commits are lost", acknowledged - place),
            None => panic!(
                "this is no prefix that has every synced commit\n\
                 against the last synced: {}\nagainst the last acknowledged: {}",
                all[0].difference(found, now),
                all[acknowledged].difference(found, now),
            ),
        }
    }

    /// A reopen found `found`, and made it durable, so history goes on from there.
    #[track_caller]
    pub fn resume(&mut self, found: &Model, loss: Loss, now: SystemTime) {
        let place = self.assert_allows(found, loss, now);
        self.states.append(&mut self.doubtful);
        self.states.truncate(place + 1);
        self.mark_synced();
    }
}
