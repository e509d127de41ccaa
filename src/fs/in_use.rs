//! Windows refuses some operations on a file while it is open elsewhere: in a read-only database,
//! a virus scanner or an indexer. Those mostly let go within moments.

use std::io;
use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_micros(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(25);
/// Ten seconds' worth.
const PAUSES: usize = 400;

#[derive(Debug, thiserror::Error)]
#[error("it may be open in another program: {0}")]
struct InUse(io::Error);

/// Marks a refusal that had no effect, and that may end when a handle is closed.
pub fn in_use(refusal: io::Error) -> io::Error {
    io::Error::new(refusal.kind(), InUse(refusal))
}

pub fn is_in_use(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|error| error.is::<InUse>())
}

/// Repeats `operation` while it is refused as [`in_use`], for up to ten seconds.
pub fn patiently<T>(operation: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let mut pause = FIRST_PAUSE;
    for _ in 0..PAUSES {
        match operation() {
            Err(error) if is_in_use(&error) => std::thread::sleep(pause),
            outcome => return outcome,
        }
        pause = LONGEST_PAUSE.min(2 * pause);
    }
    operation()
}
