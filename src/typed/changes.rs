//! A feed's changes, decoded.

use std::time::SystemTime;

use super::{Key, KeySpan, TypedKeyspace, Value};
use crate::error::Result;
use crate::{Change, Commit, LoadedChanges};

/// A [`Change`] to a typed keyspace.
#[derive(Clone, Debug, PartialEq)]
pub enum TypedChange<K, V> {
    /// The key now has this value.
    Insert {
        /// The key.
        key: K,
        /// The value.
        value: V,
        /// When the row expires, if it does. No later change reports that it has.
        expires_at: Option<SystemTime>,
    },
    /// The key now has no row.
    Remove {
        /// The key.
        key: K,
    },
    /// No key in the range has a row now.
    RemoveRange {
        /// It can be scanned or removed in any keyspace with the same type of key.
        range: KeySpan,
    },
}

impl<K: Key, V: Value> TypedKeyspace<K, V> {
    /// What `commit` did to the keyspace of this name. A bulk load comes row by row, and the
    /// keyspace's deletion as the removal of every key.
    pub fn changes(&self, commit: Commit) -> impl Iterator<Item = Result<TypedChange<K, V>>> {
        self.changes_of([Ok(commit)])
    }

    /// The [`changes`](Self::changes) of each commit in turn, such as those of a [`Feed`](crate::Feed).
    pub fn changes_of(
        &self,
        commits: impl IntoIterator<Item = Result<Commit>>,
    ) -> impl Iterator<Item = Result<TypedChange<K, V>>> {
        let mut all = commits.into_iter().flat_map(|commit| {
            let (changes, error) =
                commit.map_or_else(|error| (None, Some(error)), |it| (Some(it), None));
            changes.into_iter().flatten().map(Ok).chain(error.map(Err))
        });
        let mut loaded: Option<LoadedChanges> = None;
        std::iter::from_fn(move || {
            loop {
                let next = loaded.as_mut().and_then(Iterator::next).or_else(|| all.next())?;
                match next.and_then(|change| self.decode_change(change, &mut loaded)) {
                    Ok(None) => {}
                    decoded => return decoded.transpose(),
                }
            }
        })
    }

    /// `None` for another keyspace's change, and for a bulk load, whose rows it leaves in `loaded`.
    fn decode_change(
        &self,
        change: Change,
        loaded: &mut Option<LoadedChanges>,
    ) -> Result<Option<TypedChange<K, V>>> {
        Ok(Some(match change {
            _ if change.keyspace() != self.raw().name() => return Ok(None),
            Change::Insert { key, value, expires_at, .. } => TypedChange::Insert {
                key: self.decode_key(&key)?,
                value: self.decode_value(&key, &value)?,
                expires_at,
            },
            Change::Remove { key, .. } => TypedChange::Remove { key: self.decode_key(&key)? },
            Change::RemoveRange { range, .. } => TypedChange::RemoveRange { range: KeySpan(range) },
            Change::DeleteKeyspace { .. } => TypedChange::RemoveRange { range: KeySpan::ALL },
            Change::BulkLoad { rows, .. } => {
                *loaded = Some(rows.changes());
                return Ok(None);
            }
        }))
    }
}
