//! The locks and atomics that order commits, named once so that a model checker can stand in.

pub use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
pub use std::thread;

pub use parking_lot::{Condvar, FairMutex, Mutex, MutexGuard, RwLock};

/// Takes a lock that is held for about one system call. Spinning that long costs far less than
/// the sleep and the wake-up that `lock` would soon resort to.
#[inline]
pub fn lock_briefly_held<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    const SPINS: usize = 200;
    for _ in 0..SPINS {
        if let Some(guard) = mutex.try_lock() {
            return guard;
        }
        std::hint::spin_loop();
    }
    mutex.lock()
}
