//! Turns a failed access to a mapped file into a flag, where it would otherwise kill the process.
//!
//! Touching a mapped page that the file cannot back raises `SIGBUS`. A thread announces the
//! [`Region`] that it is about to touch. For a fault in that region, the handler marks the region
//! as lost, replaces it with anonymous memory and returns, so the access completes harmlessly. Any
//! other `SIGBUS` goes to the handler that was installed before.
//!
//! Invariant: a region is marked before it is replaced. So a thread that finds it unmarked after
//! an access has touched only the file, whichever thread met the fault.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::{transmute, zeroed};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence, fence};
use std::sync::{Once, OnceLock};

use libc::{SIG_DFL, SIG_IGN, SIGBUS, sighandler_t};

/// Asking whether a thread can catch the signal takes system calls, so an answer is used this often.
const ACCESSES_PER_CHECK: u32 = 4096;

static EARLIER_HANDLER: OnceLock<libc::sigaction> = OnceLock::new();
/// Set once an earlier handler with `SA_RESETHAND` has had its one call.
static EARLIER_HANDLER_IS_SPENT: AtomicBool = AtomicBool::new(false);

struct ThreadState {
    touching: Cell<*const Region>,
    /// At most one of these two is above zero. They count down to the next check.
    grants_left: Cell<u32>,
    refusals_left: Cell<u32>,
}

thread_local! {
    static THREAD: ThreadState = const {
        ThreadState {
            touching: Cell::new(null()),
            grants_left: Cell::new(0),
            refusals_left: Cell::new(0),
        }
    };
}

/// The addresses of one map.
pub struct Region {
    start: usize,
    len: usize,
    protection: c_int,
    is_lost: AtomicBool,
}

impl Region {
    /// # Safety
    ///
    /// The addresses must be one whole map, to which no reference points, whenever the region is
    /// touched. The handler may replace it.
    pub unsafe fn new(start: *const u8, len: usize, is_writable: bool) -> Self {
        let protection = libc::PROT_READ | if is_writable { libc::PROT_WRITE } else { 0 };
        Self { start: start.expose_provenance(), len, protection, is_lost: AtomicBool::new(false) }
    }

    #[inline(always)]
    pub fn start(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.start)
    }

    #[inline(always)]
    pub fn size_bytes(&self) -> usize {
        self.len
    }

    /// Runs `access`, and says whether it reached the file. It is not run in a thread that cannot
    /// catch the signal.
    #[inline(always)]
    pub fn touch(&self, access: impl FnOnce()) -> bool {
        let is_granted = THREAD.with(|thread| match thread.grants_left.get().checked_sub(1) {
            Some(left) => {
                thread.grants_left.set(left);
                true
            }
            None => check_if_due(),
        });
        is_granted && self.touch_unchecked(access)
    }

    /// As [`Self::touch`], but a thread that blocks the signal unblocks it for the while.
    pub fn touch_unblocked(&self, access: impl FnOnce()) -> bool {
        // SAFETY: zeros are a valid set, and the calls only fill and read the sets.
        unsafe {
            let (mut bus_error, mut before) = (zeroed(), zeroed());
            libc::sigemptyset(&mut bus_error);
            libc::sigaddset(&mut bus_error, SIGBUS);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &bus_error, &mut before);
            let reached = is_handler_in_place() && self.touch_unchecked(access);
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut());
            reached
        }
    }

    #[inline(always)]
    fn touch_unchecked(&self, access: impl FnOnce()) -> bool {
        THREAD.with(|thread| thread.touching.set(self));
        compiler_fence(Ordering::SeqCst);
        access();
        compiler_fence(Ordering::SeqCst);
        THREAD.with(|thread| thread.touching.set(null()));
        fence(Ordering::Acquire);
        !self.is_lost()
    }

    /// Whether a fault has parted the region from its file, for good.
    #[inline(always)]
    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Ordering::Relaxed)
    }

    /// Says whether the fault was in this region, and can be returned from.
    fn absorb_fault(&self, address: usize) -> bool {
        if address.wrapping_sub(self.start) >= self.len {
            return false;
        }
        self.is_lost.store(true, Ordering::SeqCst);
        let start = self.start().cast();
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED | libc::MAP_NORESERVE;
        // SAFETY: `new` allows the map to be replaced, and this is a bare system call.
        unsafe { libc::mmap(start, self.len, self.protection, flags, -1, 0) == start }
    }
}

/// Installs the handler the first time, and says whether it is in place. If the program has
/// replaced it since, the program's choice stands.
pub fn is_handler_in_place() -> bool {
    static INSTALL: Once = Once::new();
    let handler = on_bus_error as *const () as sighandler_t;
    INSTALL.call_once(|| {
        keep_code_loaded();
        // The earlier handler is called from ours, so ours takes on its mask.
        let mut action = *EARLIER_HANDLER.get_or_init(current_action);
        action.sa_sigaction = handler;
        action.sa_flags &= libc::SA_NODEFER | libc::SA_RESTART;
        action.sa_flags |= libc::SA_SIGINFO | libc::SA_ONSTACK;
        // SAFETY: the handler is fit to run at any time.
        unsafe { libc::sigaction(SIGBUS, &action, null_mut()) };
    });
    current_action().sa_sigaction == handler
}

/// The handler is never taken out, since a later one may pass signals on to it. So if it lies in a
/// shared library, `dlclose` must leave that in memory.
fn keep_code_loaded() {
    // SAFETY: zeros are a valid `Dl_info`. Its name is that of a loaded object, and nothing is loaded anew.
    unsafe {
        let mut object: libc::Dl_info = zeroed();
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        if libc::dladdr(on_bus_error as *const c_void, &mut object) != 0
            && libc::dlopen(object.dli_fname, flags).is_null()
        {
            // It is the program itself, which stays anyway. This clears the error.
            libc::dlerror();
        }
    }
}

/// Asks anew whether this thread can catch the signal. One that blocks it would be killed by it.
pub fn check_thread() -> bool {
    // SAFETY: zeros are a valid set, and the calls only fill and read it.
    let is_blocked = unsafe {
        let mut blocked = zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, null(), &mut blocked);
        libc::sigismember(&blocked, SIGBUS) != 0
    };
    let can_catch = !is_blocked && is_handler_in_place();
    THREAD.with(|thread| {
        thread.grants_left.set(if can_catch { ACCESSES_PER_CHECK } else { 0 });
        thread.refusals_left.set(if can_catch { 0 } else { ACCESSES_PER_CHECK });
    });
    can_catch
}

#[cold]
fn check_if_due() -> bool {
    THREAD.with(|thread| match thread.refusals_left.get().checked_sub(1) {
        Some(left) => {
            thread.refusals_left.set(left);
            false
        }
        None => check_thread(),
    })
}

fn current_action() -> libc::sigaction {
    // SAFETY: zeros are a valid `sigaction`, and the call only fills it.
    unsafe {
        let mut action = zeroed();
        libc::sigaction(SIGBUS, null(), &mut action);
        action
    }
}

extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    type Plain = extern "C" fn(c_int);
    type WithInfo = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    // SAFETY: the kernel passes a valid `info`. An announced region is borrowed by the code that
    // was interrupted. Each call is a bare system call, and the earlier handler has the type that
    // its flags state.
    unsafe {
        let (is_fault, address) = ((*info).si_code > 0, (*info).si_addr().addr());
        let touching = THREAD.with(|thread| thread.touching.get()).as_ref();
        if is_fault && touching.is_some_and(|region| region.absorb_fault(address)) {
            return;
        }
        let earlier = EARLIER_HANDLER.get().copied().unwrap_or(zeroed());
        let is_spent = earlier.sa_flags & libc::SA_RESETHAND != 0
            && earlier.sa_sigaction != SIG_IGN
            && EARLIER_HANDLER_IS_SPENT.swap(true, Ordering::SeqCst);
        match if is_spent { SIG_DFL } else { earlier.sa_sigaction } {
            SIG_IGN if !is_fault => {}
            SIG_DFL | SIG_IGN => {
                libc::signal(SIGBUS, SIG_DFL);
                libc::raise(SIGBUS);
            }
            handler if earlier.sa_flags & libc::SA_SIGINFO == 0 => {
                transmute::<sighandler_t, Plain>(handler)(signal)
            }
            handler => transmute::<sighandler_t, WithInfo>(handler)(signal, info, context),
        }
    }
}
