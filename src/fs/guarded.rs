//! A writable map whose stores fail, where those of a bare map would kill the process.
//!
//! A store to a page that the disk cannot back raises `SIGBUS`. The handler here knows such a store
//! by its thread and address, and lets it finish in scratch memory. It passes any other `SIGBUS` to
//! the handler that it replaced.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::mem::{transmute, zeroed};
use std::ptr::{null, null_mut, slice_from_raw_parts_mut};
use std::sync::OnceLock;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_PRIVATE, PROT_READ, PROT_WRITE, SIGBUS};
use memmap2::{MmapOptions, MmapRaw};

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

static EARLIER_HANDLER: OnceLock<libc::sigaction> = OnceLock::new();

thread_local! {
    /// The map that this thread is storing to. The handler takes it away if the store fails.
    static STORING_TO: Cell<Option<*mut [u8]>> = const { Cell::new(None) };
    /// A thread that blocks the signal would be killed by it, whatever the handler.
    static CAN_CATCH: Cell<bool> = Cell::new(!is_blocked());
}

pub struct GuardedMap(MmapRaw);

impl GuardedMap {
    /// `offset` is a multiple of the page size. The map may reach past the end of the file.
    pub fn new(file: &File, offset: u64, len: usize) -> Option<Self> {
        MmapOptions::new().offset(offset).len(len).map_raw(file).ok().map(Self)
    }

    /// Whether this thread may store. Asking is a system call, so a store goes by the last answer.
    pub fn suits_this_thread() -> bool {
        CAN_CATCH.set(!is_blocked());
        CAN_CATCH.get()
    }

    /// Whether stores are guarded: the handler is installed, and has not been replaced since.
    pub fn is_guarded() -> bool {
        let handler = on_bus_error as *const () as libc::sighandler_t;
        // SAFETY: zeros are a valid `sigaction`, and the handler is fit to run at any time.
        unsafe {
            let mut action: libc::sigaction = zeroed();
            libc::sigaction(SIGBUS, null(), &mut action);
            if EARLIER_HANDLER.set(action).is_err() {
                return action.sa_sigaction == handler;
            }
            (action.sa_sigaction, action.sa_flags) = (handler, libc::SA_SIGINFO | libc::SA_ONSTACK);
            libc::sigaction(SIGBUS, &action, null_mut()) == 0
        }
    }

    /// Says whether the bytes reached the file. If not, some may have, and the map must be dropped.
    #[inline]
    #[must_use]
    pub fn store(&mut self, at: usize, bytes: &[u8]) -> bool {
        assert!(at <= self.0.len() && bytes.len() <= self.0.len() - at);
        if !CAN_CATCH.get() {
            return false;
        }
        STORING_TO.set(Some(slice_from_raw_parts_mut(self.0.as_mut_ptr(), self.0.len())));
        compiler_fence(SeqCst);
        // SAFETY: the place lies within the map, and no reference points into that.
        unsafe {
            self.0.as_mut_ptr().add(at).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        };
        compiler_fence(SeqCst);
        STORING_TO.take().is_some()
    }
}

extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`. The memory that is replaced is a map that this
    // thread holds exclusively, each call is a bare system call, and the earlier
    // handler has the type that its flags state.
    unsafe {
        let (is_fault, address) = ((*info).si_code > 0, (*info).si_addr().addr());
        let holds_fault =
            |map: &*mut [u8]| is_fault && address.wrapping_sub(map.addr()) < map.len();
        if let Some(map) = STORING_TO.get().filter(holds_fault) {
            let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
            if libc::mmap(map.cast(), map.len(), PROT_READ | PROT_WRITE, flags, -1, 0) == map.cast()
            {
                return STORING_TO.set(None);
            }
        }
        let earlier = EARLIER_HANDLER.get().copied().unwrap_or(zeroed());
        match earlier.sa_sigaction {
            libc::SIG_IGN if !is_fault => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::signal(SIGBUS, libc::SIG_DFL);
                libc::raise(SIGBUS);
            }
            handler if earlier.sa_flags & libc::SA_SIGINFO == 0 => {
                transmute::<libc::sighandler_t, extern "C" fn(c_int)>(handler)(signal)
            }
            handler => transmute::<libc::sighandler_t, Handler>(handler)(signal, info, context),
        }
    }
}

fn is_blocked() -> bool {
    // SAFETY: the calls only fill and read the set.
    unsafe {
        let mut blocked = zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, null(), &mut blocked);
        libc::sigismember(&blocked, SIGBUS) != 0
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;

    const LEN: usize = 1 << 20;

    /// A map of which only the first half has a file behind it.
    fn half_backed() -> (File, GuardedMap) {
        // Another test may be installing the handler just now.
        while !GuardedMap::is_guarded() {}
        let file = tempfile::tempfile().unwrap();
        file.set_len(LEN as u64 / 2).unwrap();
        let map = GuardedMap::new(&file, 0, LEN).unwrap();
        (file, map)
    }

    #[test]
    fn a_store_that_the_file_cannot_back_fails_and_harms_nothing() {
        for _ in 0..3 {
            let (file, mut map) = half_backed();
            assert!(map.store(5, b"kept"));
            assert!(!map.store(LEN / 2 - 2, b"lost"));
            let mut found = [0; 4];
            file.read_exact_at(&mut found, 5).unwrap();
            assert_eq!(&found, b"kept");
        }
    }

    #[test]
    fn any_other_bus_error_still_ends_the_process() {
        if std::env::var_os("CHASTKA_FAULT").is_some() {
            let (_file, map) = half_backed();
            // SAFETY: the byte lies within the map. Reading it is meant to raise the signal.
            unsafe { map.0.as_ptr().add(LEN - 1).read_volatile() };
            return;
        }
        let scratch = tempfile::tempdir().unwrap();
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.arg("any_other_bus_error").env("CHASTKA_FAULT", "1").current_dir(&scratch);
        assert_eq!(child.output().unwrap().status.signal(), Some(SIGBUS));
    }
}
