//! Counts the steps that reads take besides returning rows, so that tests can bound them without a
//! clock. Outside tests it compiles to nothing.

#[cfg(test)]
thread_local!(static STEPS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });

/// One dead key or newer version stepped over, one search of range deletes, or one write checked
/// against the ranges that are known to be empty.
#[inline]
pub fn count_step() {
    #[cfg(test)]
    STEPS.set(STEPS.get() + 1);
}

/// The steps that `work` takes on this thread.
#[cfg(all(test, not(feature = "shuttle")))]
pub fn steps_of(work: impl FnOnce()) -> usize {
    let before = STEPS.get();
    work();
    STEPS.get() - before
}
