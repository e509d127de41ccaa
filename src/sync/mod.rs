//! The locks and atomics that order commits, named once so that a model checker can stand in.

#[cfg(all(test, feature = "shuttle"))]
#[path = "checked.rs"]
mod primitives;

#[cfg(not(all(test, feature = "shuttle")))]
mod primitives {
    pub use std::sync::{OnceLock, atomic};
    pub use std::thread;

    pub use parking_lot::{Condvar, FairMutex, Mutex, MutexGuard, RwLock};
}

mod signal;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;

pub use primitives::atomic::{AtomicBool, AtomicU64, Ordering};
pub use primitives::*;
pub use signal::Signal;

/// Wakers are the user's code. One that panics must neither end this thread nor leave the rest asleep.
pub fn wake_all(wakers: impl IntoIterator<Item = Waker>) {
    wakers.into_iter().for_each(|waker| drop(catch_unwind(AssertUnwindSafe(|| waker.wake()))));
}

/// Takes a lock that is held for about one system call. Spinning that long costs far less than
/// the sleep and the wake-up that `lock` would soon resort to.
#[inline]
pub fn lock_briefly_held<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    const SPINS: usize = if cfg!(all(test, feature = "shuttle")) { 1 } else { 200 };
    for _ in 0..SPINS {
        if let Some(guard) = mutex.try_lock() {
            return guard;
        }
        std::hint::spin_loop();
    }
    mutex.lock()
}
