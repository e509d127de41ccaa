//! The merges that have been chosen and have not yet ended.

use std::sync::Arc;

use super::signals::Signals;
use crate::compaction::{MergeJob, NewTables, Scope};
use crate::sync::{Condvar, Mutex};

/// What a job does once the database is being closed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnClose {
    Abandon,
    /// It is part of the open or the close itself.
    Finish,
}

/// A merge on its way. Dropping it abandons it.
pub struct Started {
    pub job: MergeJob,
    pub on_close: OnClose,
    /// Once these are written, it only remains to install them.
    pub outputs: Option<NewTables>,
    pub slot: Slot,
}

pub struct Running {
    scopes: Mutex<Vec<Scope>>,
    ended: Condvar,
    signals: Arc<Signals>,
}

impl Running {
    pub fn new(signals: Arc<Signals>) -> Arc<Self> {
        Arc::new(Self { scopes: Mutex::default(), ended: Condvar::new(), signals })
    }

    pub fn scopes(&self) -> Vec<Scope> {
        self.scopes.lock().clone()
    }

    pub fn count(&self) -> usize {
        self.scopes.lock().len()
    }

    pub fn add(self: &Arc<Self>, scope: Scope) -> Slot {
        self.scopes.lock().push(scope.clone());
        Slot { running: self.clone(), scope }
    }

    pub fn await_at_most(&self, count: usize) {
        let mut scopes = self.scopes.lock();
        while scopes.len() > count {
            self.signals.courtesy.hurrying(|| self.ended.wait(&mut scopes));
        }
    }
}

/// A merge's place among those that run. Dropping it tells whoever may have been waiting for that.
pub struct Slot {
    running: Arc<Running>,
    scope: Scope,
}

impl Drop for Slot {
    fn drop(&mut self) {
        let Running { scopes, ended, signals } = &*self.running;
        scopes.lock().retain(|scope| *scope != self.scope);
        ended.notify_all();
        signals.progress.notify_all();
        signals.raise_compaction();
    }
}
