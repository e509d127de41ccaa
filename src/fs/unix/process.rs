//! Tells the process that opened something from a child that has inherited it by `fork`.

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// How many calls of `fork` lie between the first process that asked and this one.
static FORKS: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Copy)]
pub struct Process {
    id: u32,
    forks: u32,
}

impl Process {
    pub fn current() -> Self {
        extern "C" fn count_fork() {
            FORKS.fetch_add(1, Relaxed);
        }
        static REGISTER: Once = Once::new();
        // SAFETY: the callback is fit to run in a child that has only just been forked.
        REGISTER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) });
        Self { id: std::process::id(), forks: FORKS.load(Relaxed) }
    }

    pub fn id(self) -> u32 {
        self.id
    }

    /// Costs one load, but misses a child that was made without the C library's `fork`.
    #[inline]
    pub fn seems_current(self) -> bool {
        self.forks == FORKS.load(Relaxed)
    }

    /// Costs a system call.
    pub fn is_current(self) -> bool {
        self.seems_current() && self.id == std::process::id()
    }
}
