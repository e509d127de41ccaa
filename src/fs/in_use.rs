//! Windows refuses some operations on a file while it is open elsewhere: in a read-only database,
//! a virus scanner or an indexer. Those mostly let go within moments.

use std::io::{self, ErrorKind};
use std::time::Duration;

use crate::error::Error;

const FIRST_PAUSE: Duration = Duration::from_micros(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(25);
const PAUSES_FOR_HOLDER: usize = 400;
const PAUSES_FOR_REPLACEMENT: usize = 40;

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

impl Error {
    /// Whether an operation was refused because something else has the file or directory open.
    pub(crate) fn is_in_use(&self) -> bool {
        matches!(self, Self::Io { source, .. } if is_in_use(source))
    }
}

/// Repeats `operation` while it is refused as [`in_use`], for up to ten seconds.
pub fn patiently<T>(operation: impl Fn() -> io::Result<T>) -> io::Result<T> {
    repeat(PAUSES_FOR_HOLDER, is_in_use, operation)
}

/// Repeats `open` while its file may be in the middle of being replaced, for up to a second.
pub fn past_replacement<T>(open: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let is_hidden = |error: &io::Error| {
        matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied)
            && !is_in_use(error)
    };
    repeat(PAUSES_FOR_REPLACEMENT, is_hidden, open)
}

fn repeat<T>(
    pauses: usize,
    may_pass: impl Fn(&io::Error) -> bool,
    operation: impl Fn() -> io::Result<T>,
) -> io::Result<T> {
    let mut pause = FIRST_PAUSE;
    for _ in 0..pauses {
        match operation() {
            Err(error) if may_pass(&error) => std::thread::sleep(pause),
            outcome => return outcome,
        }
        pause = LONGEST_PAUSE.min(2 * pause);
    }
    operation()
}
