//! Places in long work at which the thread may do something else for a moment.
//!
//! Flushes and merges call [`point`] between small units of work, and hold no lock there that a
//! reader or an unstalled writer needs. On a thread that has set nothing, it costs a load or two.
//! They also ask for a [`grant`] before each write, which is where a rate limit holds them back.

use std::cell::Cell;
use std::mem::DropGuard;

/// How much to do before the next point, for work that has the choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stride {
    Usual,
    /// A thread of the program is likely to want this core, so even a millisecond is long.
    Short,
}

type Handler = Box<dyn FnMut() -> Stride>;
type Granter = Box<dyn Fn(usize) -> Option<usize>>;

thread_local! {
    static AT_POINT: Cell<Option<Handler>> = const { Cell::new(None) };
    static GRANTER: Cell<Option<Granter>> = const { Cell::new(None) };
}

/// Runs `work`, and `at_point` at each of its points. Points within `at_point` itself do nothing.
pub fn with<T>(at_point: impl FnMut() -> Stride + 'static, work: impl FnOnce() -> T) -> T {
    // The model checker's threads would all share one handler.
    if cfg!(all(test, feature = "shuttle")) {
        return work();
    }
    let outer = AT_POINT.replace(Some(Box::new(at_point)));
    let output = work();
    AT_POINT.set(outer);
    output
}

pub fn point() {
    next_stride();
}

/// A [`point`] for work that can choose how far off the next one is.
pub fn next_stride() -> Stride {
    // A database may be closed by the destructor of another thread-local.
    let Ok(Some(mut at_point)) = AT_POINT.try_with(Cell::take) else { return Stride::Usual };
    let stride = at_point();
    AT_POINT.set(Some(at_point));
    stride
}

/// Runs `work`, and has `granter` answer each of its calls of [`grant`].
pub fn with_grants<T>(
    granter: impl Fn(usize) -> Option<usize> + 'static,
    work: impl FnOnce() -> T,
) -> T {
    if cfg!(all(test, feature = "shuttle")) {
        return work();
    }
    _ = GRANTER.try_with(|slot| slot.set(Some(Box::new(granter))));
    // A panic must not leave a granter on a thread that goes on to commit.
    let _unset = DropGuard::new((), |()| drop(GRANTER.try_with(Cell::take)));
    work()
}

/// Waits until some of `wanted_bytes` may be written, and says how many. `None` if there is no limit.
pub fn grant(wanted_bytes: usize) -> Option<usize> {
    let granter = GRANTER.try_with(Cell::take).ok()??;
    let granted_bytes = granter(wanted_bytes);
    GRANTER.set(Some(granter));
    granted_bytes
}
