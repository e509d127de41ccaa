//! Tells a subscriber to look again, be it a blocked thread or a task.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use crate::sync::{Condvar, Mutex};

#[derive(Default)]
struct State {
    is_set: bool,
    task: Option<Waker>,
}

#[derive(Default)]
pub struct Signal {
    state: Mutex<State>,
    was_set: Condvar,
}

impl Signal {
    /// It may return early.
    pub fn wait(&self, timeout: Duration) {
        let mut state = self.state.lock();
        if !state.is_set {
            self.was_set.wait_for(&mut state, timeout);
        }
        state.is_set = false;
    }

    /// Makes the next signal wake `task`.
    pub fn pass_on_to(&self, task: &Waker) {
        let task = task.clone();
        // The last task's waker is dropped after the lock is released.
        let _last = self.state.lock().task.replace(task);
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        let mut state = self.state.lock();
        state.is_set = true;
        let task = state.task.take();
        drop(state);
        self.was_set.notify_one();
        task.into_iter().for_each(Waker::wake);
    }
}
