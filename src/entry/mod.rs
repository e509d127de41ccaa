//! What memtables and tables have in common: keys, versions, range deletes and cursors.
//!
//! # Which version a reader sees
//! Sources (memtables, then runs of tables) are ranked from newest to oldest, and a key's versions
//! within a source are chained from newest to oldest. A reader at sequence number `at` sees the
//! first version whose number is at most `at`, unless a range delete that it also sees hides it.
//! A range delete hides every version in older sources, and those with lower numbers in its own.
//!
//! Rank, not number, orders the sources. So a number that no snapshot can tell from zero is stored
//! as zero, which takes no space.

mod batch;
mod blob_ref;
mod cursor;
mod key;
mod merge;
mod prefix;
mod range_delete;
mod range_delete_index;
pub mod work;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use batch::{Change, Mark, Write, WriteBatch, check_value};
pub use blob_ref::BlobRef;
pub use cursor::{Cursor, Direction, SeekStep};
pub use key::{
    KeyRange, KeyspaceId, MAX_KEY_BYTES, RangeSet, StoredKey, abbreviate, check_key,
    common_prefix_len, end_of_prefix, is_below, key_after, separator, word_at,
};
pub use merge::{Merge, Rank};
pub use prefix::Prefix;
pub use range_delete::{Layer, RangeDelete, Reach};
pub use range_delete_index::RangeDeleteIndex;

/// The longest value, in bytes: 1 GiB.
pub const MAX_VALUE_BYTES: usize = 1 << 30;

/// A write's place in the database's history. Each write in a batch has its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seq(pub u64);

impl Seq {
    /// Visible to every reader.
    pub const ZERO: Self = Self(0);
    /// A reader at this number sees every write.
    pub const LATEST: Self = Self(u64::MAX);
    /// Numbers read from disk are refused past this, so that counting on cannot overflow.
    pub const LIMIT: u64 = 1 << 62;

    pub fn plus(self, writes: usize) -> Self {
        Self(self.0 + writes as u64)
    }
}

/// Nanoseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// The earliest time. A reader at this time sees rows that have since expired.
    pub const EPOCH: Self = Self(0);
    /// The expiry of a row that has none.
    pub const NEVER: Self = Self(u64::MAX);

    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_nanos().try_into().unwrap_or(u64::MAX)))
    }

    pub fn to_system_time(self) -> Option<SystemTime> {
        (self != Self::NEVER).then(|| UNIX_EPOCH + Duration::from_nanos(self.0))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(0).plus(time.duration_since(UNIX_EPOCH).unwrap_or_default())
    }
}

/// What a version says of its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The key has a value until this time, and from then on no row.
    Value {
        expires_at: Timestamp,
    },
    /// As `Value`, but what is stored is a [`BlobRef`] to the value.
    Blob {
        expires_at: Timestamp,
    },
    Delete,
}

impl Kind {
    /// A value that does not expire.
    pub const LASTING: Self = Self::Value { expires_at: Timestamp::NEVER };

    /// [`Timestamp::NEVER`] for anything but a value that expires.
    #[inline]
    pub fn expires_at(self) -> Timestamp {
        match self {
            Self::Value { expires_at } | Self::Blob { expires_at } => expires_at,
            Self::Delete => Timestamp::NEVER,
        }
    }

    #[inline]
    pub fn is_blob(self) -> bool {
        matches!(self, Self::Blob { .. })
    }

    /// The kind of this value once it is in a blob file.
    pub fn as_blob(self) -> Self {
        Self::Blob { expires_at: self.expires_at() }
    }

    /// The kind of this value once it has been read from its blob file.
    pub fn as_value(self) -> Self {
        Self::Value { expires_at: self.expires_at() }
    }
}

/// What a version is, and when it was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub seq: Seq,
    pub kind: Kind,
}

impl Stamp {
    #[inline]
    pub fn is_delete(self) -> bool {
        matches!(self.kind, Kind::Delete)
    }

    #[inline]
    pub fn is_live(self, now: Timestamp) -> bool {
        matches!(self.kind, Kind::Value { expires_at } | Kind::Blob { expires_at } if expires_at > now)
    }
}

/// A point in history, and the time by which expiry is judged there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub seq: Seq,
    pub now: Timestamp,
}
