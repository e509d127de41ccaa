//! A snapshot as it travels between nodes: a stream of rows.

use std::time::SystemTime;
use std::{fmt, io, iter};

use chastka::Cursor;
use serde::{Deserialize, Serialize};

/// One row of the application's state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotRow {
    /// The row's key.
    pub key: Vec<u8>,
    /// The row's value.
    pub value: Vec<u8>,
    /// When the row expires, if it does.
    pub expires_at: Option<SystemTime>,
}

/// The rows of a snapshot in key order, read one by one, so that its size is not bound by memory.
///
/// A transport iterates over it on the sending node, and calls [`new`](Self::new) on the other.
pub struct SnapshotRows(Box<dyn Iterator<Item = io::Result<SnapshotRow>> + Send>);

impl SnapshotRows {
    /// Wraps received rows. `rows` may block. If the transfer was cut short it must yield an error,
    /// and nothing is then installed.
    pub fn new(rows: impl Iterator<Item = io::Result<SnapshotRow>> + Send + 'static) -> Self {
        Self(Box::new(rows))
    }

    pub(crate) fn read_from(mut cursor: Cursor) -> Self {
        Self::new(iter::from_fn(move || {
            let row = cursor.next_row().transpose()?;
            Some(row.map_err(io::Error::from).map(|row| SnapshotRow {
                key: row.key().to_vec(),
                value: row.value().to_vec(),
                expires_at: row.expires_at(),
            }))
        }))
    }
}

impl Iterator for SnapshotRows {
    type Item = io::Result<SnapshotRow>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }
}

impl fmt::Debug for SnapshotRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SnapshotRows").finish_non_exhaustive()
    }
}
