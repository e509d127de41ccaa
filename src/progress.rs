//! How long calls tell their caller how far they have got.

use std::cell::Cell;
use std::sync::Arc;

/// How far a long call has got. See [`Builder::on_progress`](crate::Builder::on_progress).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The bytes that it has worked through. Within one call, this never falls.
    pub done_bytes: u64,
    /// The bytes that it will have worked through in the end. A compaction revises this as it goes.
    pub total_bytes: u64,
}

pub type Observer = Arc<dyn Fn(Progress) + Send + Sync>;

/// The progress of one call, on the thread that made it.
pub struct Meter {
    observer: Option<Observer>,
    progress: Cell<Progress>,
}

impl Meter {
    pub fn new(observer: Option<Observer>) -> Self {
        Self { observer, progress: Cell::default() }
    }

    /// Sets how much is still to do.
    pub fn expect(&self, remaining_bytes: u64) {
        self.revise(0, remaining_bytes);
    }

    /// Counts `bytes` more as done, and sets how much is to do after those.
    pub fn revise(&self, bytes: u64, remaining_bytes: u64) {
        let done_bytes = self.progress.get().done_bytes.saturating_add(bytes);
        self.report(done_bytes, done_bytes.saturating_add(remaining_bytes));
    }

    pub fn advance(&self, bytes: u64) {
        let Progress { done_bytes, total_bytes } = self.progress.get();
        self.report(done_bytes.saturating_add(bytes), total_bytes);
    }

    /// Reports that all is done, including any work that turned out to be needless.
    pub fn finish(&self) {
        let total_bytes = self.progress.get().total_bytes;
        self.report(total_bytes, total_bytes);
    }

    fn report(&self, done_bytes: u64, total_bytes: u64) {
        self.progress.set(Progress { done_bytes, total_bytes: total_bytes.max(done_bytes) });
        self.observer.iter().for_each(|observe| observe(self.progress.get()));
    }
}
