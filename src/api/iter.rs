//! The two ways to scan: an iterator of owned rows, and a cursor that lends them.

use std::fmt;
use std::iter::FusedIterator;
use std::sync::Arc;
use std::time::SystemTime;

use crate::entry::Direction;
use crate::error::Result;
use crate::read::LentRow;
use crate::read::Rows;
use crate::slice::{Copier, Slice};
use crate::store::Store;

/// Rows that keep their database open.
pub(super) struct OwnedRows {
    pub rows: Rows,
    pub store: Arc<Store>,
}

/// The rows of a range as `(key, value)`, in key order, from either end.
///
/// It sees the moment at which it was made, and keeps that moment's memtables and tables alive
/// until it is dropped. After an error it yields nothing more.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let db = chastka::Database::open(&dir)?;
/// let users = db.keyspace("users")?;
/// users.insert("ada", "1815")?;
/// users.insert("alan", "1912")?;
/// let (key, _) = users.prefix("a").next_back().unwrap()?;
/// assert_eq!(key, "alan");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "an iterator reads nothing until it is consumed"]
pub struct Iter {
    rows: OwnedRows,
    copier: Copier,
}

impl Iter {
    pub(super) fn new(rows: OwnedRows) -> Self {
        Self { rows, copier: Copier::default() }
    }

    /// Only the keys of the rows that are left. It reads no large value.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = chastka::Database::open(&dir)?;
    /// let photos = db.keyspace("photos")?;
    /// photos.insert("ada.png", vec![7; 1 << 20])?;
    /// assert_eq!(photos.iter().keys().next().unwrap()?, "ada.png");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn keys(mut self) -> Keys {
        self.rows.rows.skip_values();
        Keys(self)
    }

    /// Inlined, so that the two slices are written only where the caller wants them.
    #[inline(always)]
    fn next_from(&mut self, direction: Direction) -> Option<Result<(Slice, Slice)>> {
        let row = match self.rows.rows.next(self.rows.store.reader(), direction) {
            Ok(row) => row?,
            Err(error) => return Some(Err(error)),
        };
        let key = self.copier.copy(row.key);
        Some(Ok(match row.shared {
            None => (key, self.copier.copy(row.value)),
            Some(value) => (key, value.clone().into()),
        }))
    }
}

impl Iterator for Iter {
    type Item = Result<(Slice, Slice)>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.next_from(Direction::Forward)
    }

    fn last(mut self) -> Option<Self::Item> {
        self.next_back()
    }
}

impl DoubleEndedIterator for Iter {
    #[inline(always)]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.next_from(Direction::Backward)
    }
}

impl FusedIterator for Iter {}

impl fmt::Debug for Iter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Iter").finish_non_exhaustive()
    }
}

/// The keys of an [`Iter`], in order, from either end.
#[must_use = "an iterator reads nothing until it is consumed"]
#[derive(Debug)]
pub struct Keys(Iter);

impl Iterator for Keys {
    type Item = Result<Slice>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.next()?.map(|(key, _)| key))
    }

    fn last(mut self) -> Option<Self::Item> {
        self.next_back()
    }
}

impl DoubleEndedIterator for Keys {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        Some(self.0.next_back()?.map(|(key, _)| key))
    }
}

impl FusedIterator for Keys {}

/// A forward scan that lends each row: it allocates nothing for them.
///
/// Like an [`Iter`], it sees the moment at which it was made.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let db = chastka::Database::open(&dir)?;
/// let users = db.keyspace("users")?;
/// users.insert("ada", "1815")?;
/// users.insert("grace", "1906")?;
/// let mut cursor = users.cursor(..);
/// cursor.seek("b");
/// while let Some(row) = cursor.next_row()? {
///     assert_eq!((row.key(), row.value()), (&b"grace"[..], &b"1906"[..]));
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a cursor reads nothing until it is asked for a row"]
pub struct Cursor(pub(super) OwnedRows);

impl Cursor {
    /// Makes the next row the first one of the range at or above `key`, ahead or behind.
    pub fn seek(&mut self, key: impl AsRef<[u8]>) {
        self.0.rows.seek(key.as_ref(), Direction::Forward);
    }

    /// The next row, or `None` at the end of the range.
    #[inline(always)]
    pub fn next_row(&mut self) -> Result<Option<Row<'_>>> {
        Row::next_of(&mut self.0, Direction::Forward)
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cursor").finish_non_exhaustive()
    }
}

/// A [`Cursor`] that runs from the greatest key down.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let db = chastka::Database::open(&dir)?;
/// let users = db.keyspace("users")?;
/// users.insert("ada", "1815")?;
/// users.insert("grace", "1906")?;
/// let mut cursor = users.reverse_cursor(..);
/// assert_eq!(cursor.next_row()?.unwrap().key(), b"grace");
/// cursor.seek("b");
/// assert_eq!(cursor.next_row()?.unwrap().key(), b"ada");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a cursor reads nothing until it is asked for a row"]
pub struct ReverseCursor(pub(super) OwnedRows);

impl ReverseCursor {
    /// Makes the next row the last one of the range at or below `key`, ahead or behind.
    pub fn seek(&mut self, key: impl AsRef<[u8]>) {
        self.0.rows.seek(key.as_ref(), Direction::Backward);
    }

    /// The next row down, or `None` at the start of the range.
    #[inline(always)]
    pub fn next_row(&mut self) -> Result<Option<Row<'_>>> {
        Row::next_of(&mut self.0, Direction::Backward)
    }
}

impl fmt::Debug for ReverseCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReverseCursor").finish_non_exhaustive()
    }
}

/// A row that a [`Cursor`] lends until it moves.
pub struct Row<'a>(LentRow<'a>);

impl<'a> Row<'a> {
    #[inline(always)]
    fn next_of(owned: &'a mut OwnedRows, direction: Direction) -> Result<Option<Self>> {
        Ok(owned.rows.next(owned.store.reader(), direction)?.map(Row))
    }

    /// The row's key.
    #[inline]
    pub fn key(&self) -> &[u8] {
        self.0.key
    }

    /// The row's value.
    #[inline]
    pub fn value(&self) -> &[u8] {
        self.0.value
    }

    /// When the row expires, if it does.
    pub fn expires_at(&self) -> Option<SystemTime> {
        self.0.expires_at.to_system_time()
    }
}

impl fmt::Debug for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b\"{}\" => b\"{}\"", self.key().escape_ascii(), self.value().escape_ascii())
    }
}
