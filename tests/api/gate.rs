//! Holds back the syncs of a database's logs.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use chastka::sim::{Disk, Fault, OperationKind};

#[derive(Default)]
struct State {
    /// Once the gate is open, what becomes of each sync.
    verdict: OnceLock<Option<Fault>>,
    syncs: AtomicUsize,
}

/// Dropping it opens it, so that a test that fails does not hang as well.
pub struct Gate(Arc<State>);

impl Gate {
    pub fn closed(disk: &Disk) -> Self {
        let gate = Self(Arc::default());
        let state = gate.0.clone();
        disk.intercept(move |_, operation| {
            let is_log = operation.path.extension().is_some_and(|it| it == "qlog");
            (is_log && operation.kind == OperationKind::Sync).then(|| {
                state.syncs.fetch_add(1, SeqCst);
                *state.verdict.wait()
            })?
        });
        gate
    }

    pub fn open(&self) {
        self.open_with(None);
    }

    pub fn open_with(&self, fault: Option<Fault>) {
        self.0.verdict.get_or_init(|| fault);
    }

    /// How many syncs have come to the gate.
    pub fn syncs(&self) -> usize {
        self.0.syncs.load(SeqCst)
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.open();
    }
}
