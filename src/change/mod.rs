//! What a commit did, in the user's terms. These are plain data, and know nothing of the writer.

mod load;

use std::fmt;
use std::ops::{Bound, Deref};
use std::sync::Arc;
use std::time::SystemTime;

pub use load::{LoadedChanges, LoadedRows};
use smallvec::SmallVec;

use crate::entry::{KeyRange, KeyspaceId, Kind, MAX_KEY_BYTES};
use crate::slice::Slice;

/// The changes that one commit made, all at once.
#[derive(Clone, Debug, Default)]
pub struct Commit {
    changes: SmallVec<Change, 1>,
    is_summary: bool,
}

impl Commit {
    /// The changes in the order in which they took effect. There is at least one, except in a summary.
    pub fn changes(&self) -> impl ExactSizeIterator<Item = Change> + '_ {
        self.changes.iter().cloned()
    }

    /// Whether this stands for commits that were missed, and has only their net changes, in key
    /// order. Only a feed [`with_summaries`](crate::Feed::with_summaries) gives such a one.
    pub fn is_summary(&self) -> bool {
        self.is_summary
    }

    pub(crate) fn mark_as_summary(&mut self) {
        self.is_summary = true;
    }

    #[inline]
    pub(crate) fn push(&mut self, change: Change) {
        self.changes.push(change);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.changes.is_empty() && !self.is_summary
    }
}

impl IntoIterator for Commit {
    type Item = Change;
    type IntoIter = Changes;

    fn into_iter(self) -> Changes {
        Changes(self.changes.into_iter())
    }
}

/// The changes of a [`Commit`] that has been given up for them.
#[derive(Debug)]
pub struct Changes(smallvec::IntoIter<Change, 1>);

impl Iterator for Changes {
    type Item = Change;

    #[inline]
    fn next(&mut self) -> Option<Change> {
        self.0.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

/// One change to one keyspace.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Change {
    /// The key now has this value.
    #[non_exhaustive]
    Insert {
        /// The keyspace's name.
        keyspace: KeyspaceName,
        /// The key.
        key: Slice,
        /// The value.
        value: Slice,
        /// When the row expires, if it does. No later change reports that it has.
        expires_at: Option<SystemTime>,
    },
    /// The key now has no row. It may have had none before.
    #[non_exhaustive]
    Remove {
        /// The keyspace's name.
        keyspace: KeyspaceName,
        /// The key.
        key: Slice,
    },
    /// No key in the range has a row now.
    #[non_exhaustive]
    RemoveRange {
        /// The keyspace's name.
        keyspace: KeyspaceName,
        /// The keys, as a [`KeyBounds`](crate::KeyBounds) and as a [`std::ops::RangeBounds`].
        range: (Bound<Slice>, Bound<Slice>),
    },
    /// A bulk load inserted or removed rows, which may be too many to hold in memory.
    #[non_exhaustive]
    BulkLoad {
        /// The keyspace's name.
        keyspace: KeyspaceName,
        /// Reads them from disk.
        rows: LoadedRows,
    },
    /// The keyspace is gone, with all its rows.
    #[non_exhaustive]
    DeleteKeyspace {
        /// The keyspace's name.
        keyspace: KeyspaceName,
    },
}

impl Change {
    /// The name of the keyspace that changed.
    pub fn keyspace(&self) -> &KeyspaceName {
        match self {
            Self::Insert { keyspace, .. }
            | Self::Remove { keyspace, .. }
            | Self::RemoveRange { keyspace, .. }
            | Self::BulkLoad { keyspace, .. }
            | Self::DeleteKeyspace { keyspace } => keyspace,
        }
    }

    /// A new version of a key.
    #[inline]
    pub(crate) fn set(keyspace: KeyspaceName, key: Slice, kind: Kind, value: Slice) -> Self {
        if kind == Kind::Delete {
            return Self::Remove { keyspace, key };
        }
        Self::Insert { keyspace, key, value, expires_at: kind.expires_at().to_system_time() }
    }

    /// A range delete. `range` is in stored keys, and lies within the keyspace `id`.
    pub(crate) fn remove_range(keyspace: KeyspaceName, id: KeyspaceId, range: &KeyRange) -> Self {
        let prefix = id.key(&[]);
        let user_key = |stored: &[u8]| stored.strip_prefix(&prefix[..]).map(Slice::from);
        // Only the bound just above a longest key is longer, and no call would take it.
        let longest = |bound: &Slice| Slice::from(&bound[..MAX_KEY_BYTES]);
        let start = match user_key(&range.start).unwrap_or_default() {
            start if start.len() > MAX_KEY_BYTES => Bound::Excluded(longest(&start)),
            start => Bound::Included(start),
        };
        let end = match user_key(&range.end) {
            Some(end) if end.len() > MAX_KEY_BYTES => Bound::Included(longest(&end)),
            end => end.map_or(Bound::Unbounded, Bound::Excluded),
        };
        Self::RemoveRange { keyspace, range: (start, end) }
    }
}

/// The name of a keyspace. It derefs to `str`, compares with text, and is cheap to clone.
#[derive(Clone, Eq, PartialOrd, Ord)]
pub struct KeyspaceName(Arc<str>);

impl From<&str> for KeyspaceName {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

impl Deref for KeyspaceName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for KeyspaceName {
    fn as_ref(&self) -> &str {
        self
    }
}

impl<T: AsRef<str> + ?Sized> PartialEq<T> for KeyspaceName {
    fn eq(&self, other: &T) -> bool {
        **self == *other.as_ref()
    }
}

impl std::hash::Hash for KeyspaceName {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl fmt::Display for KeyspaceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&**self, f)
    }
}

impl fmt::Debug for KeyspaceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}
