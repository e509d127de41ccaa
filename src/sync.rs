//! The locks and atomics that order commits, named once so that a model checker can stand in.

pub use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
pub use std::thread;

pub use parking_lot::{Condvar, FairMutex, Mutex, MutexGuard, RwLock};
