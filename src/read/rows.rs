//! A range of rows at one moment, readable from both ends. Iterators and cursors are made of it.

use std::sync::Arc;

use self_cell::self_cell;

use super::tracking::ScanId;
use super::{AnyEntry, OwnWrites, ReadSet, Reader, Scan, View};
use crate::entry::{Direction, Entry, KeyRange, KeyspaceId, Moment};
use crate::error::{Error, Result};
use crate::slice::Slice;
use crate::sync::Mutex;

/// What the scans borrow.
struct Pinned {
    view: Arc<View>,
    own: Option<OwnWrites>,
    range: KeyRange,
    moment: Moment,
    /// Where a transaction's rows are recorded as read.
    reads: Option<Arc<Mutex<ReadSet>>>,
}

/// One end, once it has been read from.
struct End<'a> {
    scan: Scan<'a>,
    read: Option<ScanId>,
}

impl<'a> End<'a> {
    /// Starts at the range's own end, or going forward, at `from`.
    #[inline(never)]
    fn start(
        end: &mut Option<Self>,
        pinned: &'a Pinned,
        direction: Direction,
        from: Option<&[u8]>,
    ) -> Result<()> {
        let Pinned { view, own, range, moment, reads } = pinned;
        let end = end.get_or_insert_with(|| Self {
            scan: Scan::new(view, own.as_ref(), range, *moment, direction),
            read: None,
        });
        match from {
            Some(key) => end.scan.seek(key)?,
            None => end.scan.rewind()?,
        }
        end.read = reads.as_ref().map(|reads| {
            let start =
                from.map_or(range.start.clone(), |key| Slice::from(key).max(range.start.clone()));
            reads.lock().add_scan(KeyRange { start, end: range.end.clone() }, direction)
        });
        Ok(())
    }

    /// Records the row as read, and says whether this end has reached it before the `far` one.
    #[inline(never)]
    fn claim_row(&self, pinned: &Pinned, direction: Direction, far: Option<&Self>) -> bool {
        let row = self.scan.row();
        if let (Some(reads), Some(read)) = (&pinned.reads, self.read) {
            reads.lock().set_reached(read, row.map(|row| row.memory().share(row.key())));
        }
        let keys = row
            .zip(far.and_then(|far| far.scan.row()))
            .map(|(ours, theirs)| (ours.key(), theirs.key()));
        keys.is_none_or(|(ours, theirs)| ours != theirs && direction.is_before(ours, theirs))
    }
}

#[derive(Default)]
struct Ends<'a> {
    front: Option<End<'a>>,
    back: Option<End<'a>>,
}

impl<'a> Ends<'a> {
    #[inline(always)]
    fn near(&self, direction: Direction) -> Option<&End<'a>> {
        if direction == Direction::Forward { &self.front } else { &self.back }.as_ref()
    }

    /// Moves one end to its next row, and says whether there is one that the other has not taken.
    #[inline(always)]
    fn advance(
        &mut self,
        pinned: &'a Pinned,
        direction: Direction,
        seek_to: &mut Option<Slice>,
    ) -> Result<bool> {
        let (near, far) = match direction {
            Direction::Forward => (&mut self.front, &self.back),
            Direction::Backward => (&mut self.back, &self.front),
        };
        if near.is_none() || seek_to.is_some() {
            End::start(near, pinned, direction, seek_to.take().as_deref())?;
        }
        let Some(near) = near else { return Ok(false) };
        near.scan.advance()?;
        Ok(far.is_none() && near.read.is_none() || near.claim_row(pinned, direction, far.as_ref()))
    }
}

self_cell!(
    struct Scans {
        owner: Pinned,
        #[not_covariant]
        dependent: Ends,
    }
);

#[derive(Clone, Copy)]
enum Progress {
    Reading,
    /// The next call reports the refusal.
    Refused,
    Finished,
}

pub struct Rows {
    scans: Scans,
    progress: Progress,
    refusal: Option<Box<Error>>,
    keyspace: KeyspaceId,
    /// Where the front starts anew before its next row.
    seek_to: Option<Slice>,
}

impl Rows {
    pub(super) fn new(
        view: Arc<View>,
        own: Option<OwnWrites>,
        keyspace: KeyspaceId,
        range: KeyRange,
        moment: Moment,
        reads: Option<Arc<Mutex<ReadSet>>>,
    ) -> Self {
        let scans = Scans::new(Pinned { view, own, range, moment, reads }, |_| Ends::default());
        Self { scans, progress: Progress::Reading, refusal: None, keyspace, seek_to: None }
    }

    /// Makes the first read, and the first after each seek, fail with `error`. There are no rows.
    pub fn refuse(&mut self, error: Error) {
        (self.progress, self.refusal) = (Progress::Refused, Some(Box::new(error)));
    }

    /// Makes the front go on from the first row at or above `key`.
    pub fn seek(&mut self, key: &[u8]) {
        self.seek_to = Some(self.keyspace.key(key)[..].into());
        self.progress = if self.refusal.is_some() { Progress::Refused } else { Progress::Reading };
    }

    /// Passes the next row from one end, and its key as the user wrote it, to `read`. After the
    /// last row or an error, there are no more.
    #[inline(always)]
    pub fn next<'r, T>(
        &'r mut self,
        reader: &Reader,
        direction: Direction,
        read: impl FnOnce(&'r [u8], AnyEntry<'r>) -> Result<T>,
    ) -> Result<Option<T>> {
        if !self.advance(reader, direction)? {
            return Ok(None);
        }
        let row = self.scans.with_dependent(
            #[inline(always)]
            |_, ends| -> Option<AnyEntry<'r>> { ends.near(direction)?.scan.row() },
        );
        let Some(row) = row else { return Ok(None) };
        let item = read(row.key().get(self.keyspace.prefix_len()..).unwrap_or_default(), row)?;
        self.progress = Progress::Reading;
        Ok(Some(item))
    }

    /// Says whether the end has a row. It leaves the state at `Finished`, so that an error ends the
    /// scan; [`Self::next`] sets it back once the row has been read.
    #[inline(never)]
    fn advance(&mut self, reader: &Reader, direction: Direction) -> Result<bool> {
        match std::mem::replace(&mut self.progress, Progress::Finished) {
            Progress::Reading => reader.check_open()?,
            Progress::Refused => return self.refusal.as_deref().cloned().map_or(Ok(false), Err),
            Progress::Finished => return Ok(false),
        }
        self.scans.with_dependent_mut(
            #[inline(always)]
            |pinned, ends| ends.advance(pinned, direction, &mut self.seek_to),
        )
    }
}
