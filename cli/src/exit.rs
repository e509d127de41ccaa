//! How the program ends: its exit codes, and its last words on standard error.

use std::fmt::{self, Display, Formatter};
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Error;

use crate::text::tame;

/// The codes of [`Status`], for `--help`.
pub const CODES: &str = "\
Exit codes:
  0  done, or the reader of the output closed its pipe
  1  the key has no row
  2  bad arguments or input; nothing was changed
  3  no such database or keyspace
  4  another program has the database open for writing
  5  the database is damaged
  6  any other failure, such as an I/O error";

/// Why a command did not succeed.
#[derive(Clone, Copy, Debug)]
pub enum Status {
    NoRow = 1,
    BadInput = 2,
    Missing = 3,
    Locked = 4,
    Damaged = 5,
    Failed = 6,
}

impl Status {
    /// An error that ends the program with this status.
    pub fn because(self, message: impl Display) -> Error {
        Error::new(Failure { status: self, message: message.to_string() })
    }

    fn of(error: &Error) -> Self {
        if let Some(failure) = error.downcast_ref::<Failure>() {
            return failure.status;
        }
        // A file was named in place of a directory, as when `load`'s arguments are swapped.
        // Or the system does not allow the name.
        let kind = error.root_cause().downcast_ref().map(io::Error::kind);
        if matches!(kind, Some(ErrorKind::NotADirectory | ErrorKind::InvalidFilename)) {
            return Self::BadInput;
        }
        match error.downcast_ref() {
            Some(chastka::Error::InvalidInput { .. }) => Self::BadInput,
            Some(chastka::Error::NotFound { .. }) => Self::Missing,
            Some(chastka::Error::Locked { .. }) => Self::Locked,
            Some(chastka::Error::Corruption { .. }) => Self::Damaged,
            _ => Self::Failed,
        }
    }
}

#[derive(Debug)]
struct Failure {
    status: Status,
    message: String,
}

impl Display for Failure {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

/// Reports the error that stopped a command.
pub fn with_error(error: &Error) -> ExitCode {
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    let mut causes = Vec::new();
    for cause in error.chain() {
        causes.push(cause.to_string());
        // The library's messages include their own causes.
        if cause.is::<chastka::Error>() {
            break;
        }
    }
    say(&format!("error: {}", causes.join(": ")));
    if let Some(chastka::Error::Corruption { .. }) = error.downcast_ref() {
        say("`chastka repair DIR NEW_DIR` copies what can still be read into a new database");
    }
    ExitCode::from(Status::of(error) as u8)
}

/// Prints the help that was asked for, or what is wrong with the arguments, which it may quote.
pub fn with_usage(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() {
        error.exit();
    }
    error.to_string().lines().for_each(say);
    ExitCode::from(Status::BadInput as u8)
}

/// Prints one line on standard error.
pub fn say(line: &str) {
    // If standard error is gone, the exit code is all that can be said.
    // One write, so that the lines of programs that share a terminal or a log do not mix.
    let _ = io::stderr().write_all(format!("{}\n", tame(line)).as_bytes());
}
