//! The one error type. Each error says which file, where and why.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

/// The result of any fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Everything that can go wrong in a database.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Another commit changed what a transaction had read. Nothing was written; try again.
    #[error("the transaction conflicts with a later commit")]
    Conflict,

    /// The database has been closed.
    #[error("the database is closed")]
    Closed,

    /// A file is missing, or its bytes are not those that were written.
    #[error("{path:?} is damaged at byte {offset}: {reason}")]
    Corruption {
        /// The damaged file.
        path: PathBuf,
        /// Where the damaged part starts.
        offset: u64,
        /// The check that failed.
        reason: String,
    },

    /// The database is already open for writing, in this process or another.
    #[error("{path:?} is already open for writing")]
    Locked {
        /// The database's directory.
        path: PathBuf,
    },

    /// This process inherited the database by `fork`. Only the one that opened it may change it.
    #[error(
        "{path:?} was opened by process {opened_by}, of which this one is a fork; open it anew"
    )]
    Forked {
        /// The database's directory.
        path: PathBuf,
        /// The id of the process that opened it.
        opened_by: u32,
    },

    /// The operating system refused or failed an operation.
    #[error("cannot {action} {path:?}: {source}")]
    Io {
        /// What was being done, such as `"sync"`.
        action: &'static str,
        /// The file or directory that it was done to.
        path: PathBuf,
        /// The operating system's error.
        source: io::Error,
    },

    /// There is no database at the path, and the options forbid creating one.
    #[error("there is no database at {path:?}")]
    NotFound {
        /// The directory that was looked in.
        path: PathBuf,
    },

    /// A later release wrote this file. It has been left untouched.
    #[error("{path:?} has format version {found}, but this release reads only up to {supported}")]
    NewerFormat {
        /// The file.
        path: PathBuf,
        /// The file's format version.
        found: u32,
        /// The newest format version that this release reads.
        supported: u32,
    },

    /// A table is compressed in a way that this build of the library leaves out. It is not damaged.
    #[error("{path:?} can be read only with chastka's cargo feature `{feature}`")]
    MissingFeature {
        /// The table.
        path: PathBuf,
        /// The feature to turn on.
        feature: &'static str,
    },

    /// The database was opened read-only.
    #[error("the database is open read-only")]
    ReadOnly,

    /// The keyspace has been deleted, or a read-only database does not have it.
    #[error("there is no keyspace named {name:?}")]
    NoSuchKeyspace {
        /// The keyspace's name.
        name: String,
    },

    /// An argument is past a limit or breaks a rule. Nothing was written.
    #[error("{reason}")]
    InvalidInput {
        /// The limit or rule.
        reason: String,
    },

    /// A [`Feed`](crate::Feed) fell too far behind the writers, and has ended with commits missing.
    #[error(
        "the feed lagged behind the writers by more than {limit_bytes} bytes, or by a log that is gone; watch again"
    )]
    Lagged {
        /// What the database's feeds may hold together.
        limit_bytes: usize,
    },

    /// A read-only database has read commits that are no longer at its path, as when a backup has been
    /// restored there. It stays readable, and cannot be refreshed.
    #[error("{path:?} no longer has the commits that were read from it; open the database again")]
    Diverged {
        /// The directory, or the log.
        path: PathBuf,
    },

    /// A row is intact, but is not of the types that its keyspace was opened with.
    #[error("cannot decode the row \"{}\" of keyspace {keyspace:?}: {reason}", key[..key.len().min(64)].escape_ascii())]
    Undecodable {
        /// The keyspace's name.
        keyspace: String,
        /// The row's key, as it is stored.
        key: Vec<u8>,
        /// Which part it is, and the type that was expected.
        reason: String,
    },

    /// A [`QuotientFilter`](crate::filter::QuotientFilter) refused an operation, and is unchanged.
    #[error(transparent)]
    Filter(#[from] FilterError),

    /// A flush, compaction or sync panicked. Writes are refused until the database is reopened.
    #[error("background work panicked: {message}")]
    Panicked {
        /// The panic's message.
        message: String,
    },
}

/// Why a [`QuotientFilter`](crate::filter::QuotientFilter) refused an operation.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FilterError {
    /// The fingerprints do not fit.
    #[error("the filter is full: it has room for {capacity} fingerprints")]
    Full {
        /// The most that the filter, or the one being made, can hold.
        capacity: usize,
    },

    /// More slots would leave no bit of a fingerprint to store in them.
    #[error("the filter has no remainder bit left to give; reserve bits for growth when making it")]
    NoRemainderBit,

    /// Filters with different seeds or fingerprint widths cannot be merged.
    #[error("cannot merge filters whose {what} differ: {first} and {other}")]
    Incompatible {
        /// `"seeds"` or `"fingerprint widths"`.
        what: &'static str,
        /// The first filter's value.
        first: u64,
        /// The value that differs from it.
        other: u64,
    },

    /// The bytes are not those of a filter that this release can read.
    #[error("cannot read the filter: {reason}")]
    Unreadable {
        /// The check that failed.
        reason: String,
    },
}

impl Error {
    #[cold]
    pub(crate) fn corruption(path: &Path, offset: u64, reason: impl ToString) -> Self {
        Self::Corruption { path: path.to_owned(), offset, reason: reason.to_string() }
    }

    #[cold]
    pub(crate) fn io(action: &'static str, path: &Path, source: io::Error) -> Self {
        Self::Io { action, path: path.to_owned(), source }
    }

    /// Runs work that others depend on, and turns its panic into [`Self::Panicked`].
    pub(crate) fn catching<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref::<&str>().copied());
            Err(Self::Panicked { message: text.unwrap_or("no message").to_owned() })
        })
    }

    /// Whether an operation failed for lack of space, on the disk or in a quota.
    pub(crate) fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { source, .. } if matches!(source.kind(), StorageFull | QuotaExceeded))
    }

    #[cold]
    pub(crate) fn invalid(reason: impl Into<String>) -> Self {
        Self::InvalidInput { reason: reason.into() }
    }
}

/// For traits that speak [`io::Error`]. The kind is the nearest one, and
/// `io::Error::downcast` gives the original back.
///
/// ```
/// use std::io;
/// # let dir = tempfile::tempdir()?;
/// let opened = chastka::Database::builder(&dir).create_if_missing(false).open();
/// let error = io::Error::from(opened.unwrap_err());
/// assert_eq!(error.kind(), io::ErrorKind::NotFound);
/// assert!(matches!(error.downcast(), Ok(chastka::Error::NotFound { .. })));
/// # Ok::<(), io::Error>(())
/// ```
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Io { source, .. } => source.kind(),
            Error::Corruption { .. } | Error::NewerFormat { .. } | Error::Undecodable { .. } => {
                io::ErrorKind::InvalidData
            }
            Error::NotFound { .. } | Error::NoSuchKeyspace { .. } => io::ErrorKind::NotFound,
            Error::MissingFeature { .. } => io::ErrorKind::Unsupported,
            Error::Locked { .. } => io::ErrorKind::ResourceBusy,
            Error::ReadOnly | Error::Forked { .. } => io::ErrorKind::PermissionDenied,
            Error::InvalidInput { .. } => io::ErrorKind::InvalidInput,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

/// One failure may have to be reported to many callers. A copy of an I/O error keeps its kind,
/// code and message.
impl Clone for Error {
    fn clone(&self) -> Self {
        match self {
            Self::Conflict => Self::Conflict,
            Self::Closed => Self::Closed,
            Self::ReadOnly => Self::ReadOnly,
            Self::Filter(error) => Self::Filter(error.clone()),
            Self::Corruption { path, offset, reason } => Self::corruption(path, *offset, reason),
            Self::Locked { path } => Self::Locked { path: path.clone() },
            Self::Forked { path, opened_by } => {
                Self::Forked { path: path.clone(), opened_by: *opened_by }
            }
            Self::NotFound { path } => Self::NotFound { path: path.clone() },
            Self::Diverged { path } => Self::Diverged { path: path.clone() },
            Self::NoSuchKeyspace { name } => Self::NoSuchKeyspace { name: name.clone() },
            Self::InvalidInput { reason } => Self::invalid(reason),
            Self::Lagged { limit_bytes } => Self::Lagged { limit_bytes: *limit_bytes },
            Self::Undecodable { keyspace, key, reason } => Self::Undecodable {
                keyspace: keyspace.clone(),
                key: key.clone(),
                reason: reason.clone(),
            },
            Self::Panicked { message } => Self::Panicked { message: message.clone() },
            Self::MissingFeature { path, feature } => {
                Self::MissingFeature { path: path.clone(), feature }
            }
            Self::NewerFormat { path, found, supported } => {
                Self::NewerFormat { path: path.clone(), found: *found, supported: *supported }
            }
            Self::Io { action, path, source } => {
                let copy = match source.raw_os_error() {
                    Some(code) => io::Error::from_raw_os_error(code),
                    None => io::Error::new(source.kind(), source.to_string()),
                };
                Self::io(action, path, copy)
            }
        }
    }
}
