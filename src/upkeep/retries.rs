//! Remembers why work that is still due has failed, until it has been done.

use parking_lot::Mutex;

use crate::error::{Error, Result};

/// In the order in which their failures matter to writers.
#[derive(Clone, Copy)]
pub enum Work {
    Flush,
    Merge,
    Reclaim,
}

#[derive(Default)]
pub struct Retries(Mutex<[Option<Error>; 3]>);

impl Retries {
    /// Notes how the latest attempt at `work` has ended.
    pub fn note<T>(&self, work: Work, outcome: Result<T>) -> Result<T> {
        let error = outcome.as_ref().err().filter(|error| !matches!(error, Error::Closed));
        self.0.lock()[work as usize] = error.cloned();
        outcome
    }

    /// The failure that matters most.
    pub fn error(&self) -> Option<Error> {
        self.0.lock().iter().flatten().next().cloned()
    }
}
