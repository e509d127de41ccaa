//! The rows of a bulk load, read from the tables that it wrote.

use std::fmt;
use std::iter::FusedIterator;
use std::sync::Arc;

use self_cell::self_cell;

use super::{Change, KeyspaceName};
use crate::cache::Caching;
use crate::entry::{Cursor, Direction, KeyRange, KeyspaceId, Merge, Seq};
use crate::error::Result;
use crate::read::{Reader, Source, View};
use crate::slice::{Bytes, Copier, Slice};

/// What a bulk load wrote to one keyspace, whatever has been written since.
///
/// It keeps the load's tables on disk until it is dropped. It does not keep the database open, and
/// cannot be read after that has closed.
#[derive(Clone)]
pub struct LoadedRows(Arc<Part>);

struct Part {
    reader: Arc<Reader>,
    /// The load's tables, and nothing else.
    tables: Arc<View>,
    id: KeyspaceId,
    keyspace: KeyspaceName,
    range: KeyRange,
}

impl Part {
    fn seek(&self) -> Result<Merge<Source<'_>>> {
        self.reader.check_open()?;
        let sources =
            self.tables.sources(&self.range, Direction::Forward, Seq::LATEST, Caching::Never);
        let mut merge = Merge::new(sources.collect(), Direction::Forward);
        merge.seek(&self.range.start)?;
        Ok(merge)
    }
}

impl LoadedRows {
    /// The rows of `tables` in `range`, which lies within the keyspace `id`.
    pub(crate) fn new(
        reader: Arc<Reader>,
        tables: Arc<View>,
        id: KeyspaceId,
        keyspace: KeyspaceName,
        range: KeyRange,
    ) -> Self {
        Self(Arc::new(Part { reader, tables, id, keyspace, range }))
    }

    /// Whether it is certain that there are no rows. An error is left for their reader to meet.
    pub(crate) fn is_known_empty(&self) -> bool {
        let has_row = |merge: Merge<_>| merge.key().is_some_and(|key| self.0.range.contains(key));
        self.0.seek().is_ok_and(|merge| !has_row(merge))
    }

    /// A [`Change::Insert`] or [`Change::Remove`] for each key, in key order.
    pub fn changes(&self) -> LoadedChanges {
        let position = Position::new(self.0.clone(), |_| None);
        LoadedChanges { position: Some(position), copier: Copier::default() }
    }
}

impl fmt::Debug for LoadedRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoadedRows").finish_non_exhaustive()
    }
}

/// `None` before the first row.
type MergeOnceBegun<'a> = Option<Merge<Source<'a>>>;

self_cell!(
    struct Position {
        owner: Arc<Part>,
        #[not_covariant]
        dependent: MergeOnceBegun,
    }
);

/// The iterator of [`LoadedRows::changes`]. After an error it yields nothing more.
#[must_use = "an iterator reads nothing until it is consumed"]
pub struct LoadedChanges {
    /// `None` after the last row or an error.
    position: Option<Position>,
    copier: Copier,
}

impl LoadedChanges {
    fn advance(&mut self) -> Result<Option<Change>> {
        let Self { position: Some(position), copier } = self else { return Ok(None) };
        position.with_dependent_mut(|part, merge| {
            let merge = match merge {
                Some(merge) => {
                    part.reader.check_open()?;
                    // A load has each key once.
                    merge.advance()?;
                    merge
                }
                None => merge.insert(part.seek()?),
            };
            let Some(key) = merge.key().filter(|key| part.range.contains(key)) else {
                return Ok(None);
            };
            let (key, stamp) = (copier.copy(&key[part.id.prefix_len()..]), merge.current().stamp());
            let value = (!stamp.is_delete()).then(|| part.tables.value_of(merge.current()));
            let value = match value.transpose()? {
                Some(Bytes::Borrowed(value)) => copier.copy(value),
                Some(Bytes::Shared(value)) => value.into(),
                None => Slice::default(),
            };
            Ok(Some(Change::set(part.keyspace.clone(), key, stamp.kind, value)))
        })
    }
}

impl Iterator for LoadedChanges {
    type Item = Result<Change>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.advance().transpose();
        if !matches!(next, Some(Ok(_))) {
            self.position = None;
        }
        next
    }
}

impl FusedIterator for LoadedChanges {}

impl fmt::Debug for LoadedChanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoadedChanges").finish_non_exhaustive()
    }
}
