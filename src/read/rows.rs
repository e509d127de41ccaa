//! A range of rows at one moment, readable from both ends. Iterators and cursors are made of it.

use std::sync::Arc;

use self_cell::self_cell;

use super::tracking::ScanId;
use super::{OwnWrites, ReadSet, Reader, Scan, Shortlist, Source, View};
use crate::entry::{Cursor, Direction, KeyRange, KeyspaceId, Moment, Timestamp, key_after};
use crate::error::{Error, Result};
use crate::slice::{Bytes, Slice};
use crate::sync::Mutex;

/// A row that is on loan until its scan moves.
#[derive(Clone, Copy)]
pub struct LentRow<'a> {
    /// As the user wrote it.
    pub key: &'a [u8],
    pub value: &'a [u8],
    /// The value again, if it is large and can be shared in place of a copy.
    pub shared: Option<&'a Arc<[u8]>>,
    pub expires_at: Timestamp,
}

/// What the scans borrow.
pub(super) struct Pinned {
    pub view: Arc<View>,
    pub shortlist: Option<Shortlist>,
    pub own: Option<OwnWrites>,
    pub range: KeyRange,
    pub moment: Moment,
    /// Where a transaction's rows are recorded as read.
    pub reads: Option<Arc<Mutex<ReadSet>>>,
}

/// One end, once it has been read from.
struct End<'a> {
    scan: Scan<'a>,
    read: Option<ScanId>,
}

impl<'a> End<'a> {
    /// Starts at the range's own end, or at the boundary just below the key `from`.
    #[inline(never)]
    fn start(
        end: &mut Option<Self>,
        pinned: &'a Pinned,
        direction: Direction,
        from: Option<&[u8]>,
    ) -> Result<()> {
        let Pinned { view, shortlist, own, range, moment, reads } = pinned;
        let end = end.get_or_insert_with(|| Self {
            scan: Scan::among(shortlist.as_ref(), view, own.as_ref(), range, *moment, direction),
            read: None,
        });
        match from {
            Some(key) => end.scan.seek(key)?,
            None => end.scan.rewind()?,
        }
        end.read = reads.as_ref().map(|reads| {
            let mut ahead = range.clone();
            match (from.map(Slice::from), direction) {
                (Some(from), Direction::Forward) => ahead.start = from.max(ahead.start),
                (Some(from), Direction::Backward) => ahead.end = from.min(ahead.end),
                (None, _) => {}
            }
            reads.lock().add_scan(ahead, direction)
        });
        Ok(())
    }

    /// Records the row as read, and says whether this end has reached it before the `far` one.
    #[inline(never)]
    fn claim_row(&self, pinned: &Pinned, direction: Direction, far: Option<&Self>) -> bool {
        let key = self.scan.row().and_then(Cursor::key);
        if let (Some(reads), Some(read)) = (&pinned.reads, self.read) {
            reads.lock().set_reached(read, key.map(Slice::from));
        }
        let keys = key.zip(far.and_then(|far| far.scan.row()?.key()));
        keys.is_none_or(|(ours, theirs)| ours != theirs && direction.is_before(ours, theirs))
    }
}

#[derive(Default)]
struct Ends<'a> {
    front: Option<End<'a>>,
    back: Option<End<'a>>,
}

impl<'a> Ends<'a> {
    /// Moves one end to its next row, and returns its source unless the other end has taken it.
    #[inline(always)]
    fn advance(
        &mut self,
        pinned: &'a Pinned,
        direction: Direction,
        seek_to: &mut Option<Slice>,
    ) -> Result<Option<&Source<'a>>> {
        let (near, far) = match direction {
            Direction::Forward => (&mut self.front, &self.back),
            Direction::Backward => (&mut self.back, &self.front),
        };
        if near.is_none() || seek_to.is_some() {
            End::start(near, pinned, direction, seek_to.take().as_deref())?;
        }
        let Some(near) = near else { return Ok(None) };
        near.scan.advance()?;
        if (far.is_some() || near.read.is_some())
            && !near.claim_row(pinned, direction, far.as_ref())
        {
            return Ok(None);
        }
        Ok(near.scan.row())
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
    /// `None` if it is known that there are no rows.
    scans: Option<Scans>,
    progress: Progress,
    refusal: Option<Box<Error>>,
    keyspace: KeyspaceId,
    /// Where the end that is read next starts anew.
    seek_to: Option<Slice>,
    /// If not, every row comes with an empty value.
    reads_values: bool,
    /// The last large value that was lent.
    large_value: Option<Arc<[u8]>>,
}

impl Rows {
    #[inline]
    pub(super) fn new(keyspace: KeyspaceId, pinned: Pinned) -> Self {
        Self { scans: Some(Scans::new(pinned, |_| Ends::default())), ..Self::none(keyspace) }
    }

    /// No rows. It allocates and pins nothing.
    #[inline]
    pub(super) fn none(keyspace: KeyspaceId) -> Self {
        Self {
            scans: None,
            progress: Progress::Reading,
            refusal: None,
            keyspace,
            seek_to: None,
            reads_values: true,
            large_value: None,
        }
    }

    /// Makes the first read, and the first after each seek, fail with `error`. There are no rows.
    pub fn refuse(&mut self, error: Error) {
        (self.progress, self.refusal) = (Progress::Refused, Some(Box::new(error)));
    }

    /// Makes the rows go on from `key`, or the first past it. Only that end may be read.
    pub fn seek(&mut self, key: &[u8], direction: Direction) {
        let key = self.keyspace.key(key);
        self.seek_to = Some(match direction {
            Direction::Forward => key[..].into(),
            Direction::Backward => key_after(&key),
        });
        self.progress = if self.refusal.is_some() { Progress::Refused } else { Progress::Reading };
    }

    /// Leaves the values unread from now on.
    pub fn skip_values(&mut self) {
        self.reads_values = false;
    }

    /// The next row from one end. After the last row or an error, there are no more.
    #[inline(always)]
    pub fn next(&mut self, reader: &Reader, direction: Direction) -> Result<Option<LentRow<'_>>> {
        let mut row = LentRow { key: &[], value: &[], shared: None, expires_at: Timestamp::NEVER };
        Ok(self.advance(reader, direction, &mut row)?.then_some(row))
    }

    /// Says whether there is a row. It fills `row` in place, because moving a row that has only just
    /// been written stalls the processor for as long as reading it took.
    #[inline(never)]
    fn advance<'r>(
        &'r mut self,
        reader: &Reader,
        direction: Direction,
        row: &mut LentRow<'r>,
    ) -> Result<bool> {
        let Self { scans, progress, refusal, keyspace, seek_to, reads_values, large_value } = self;
        if large_value.is_some() {
            *large_value = None;
        }
        match std::mem::replace(progress, Progress::Finished) {
            Progress::Reading => reader.check_open()?,
            Progress::Refused => return refusal.as_deref().cloned().map_or(Ok(false), Err),
            Progress::Finished => return Ok(false),
        }
        let Some(scans) = scans else { return Ok(false) };
        scans.with_dependent_mut(
            #[inline(always)]
            move |pinned, ends| {
                let Some(source) = ends.advance(pinned, direction, seek_to)? else {
                    return Ok(false);
                };
                row.key = source
                    .key()
                    .and_then(|key| key.get(keyspace.prefix_len()..))
                    .unwrap_or_default();
                row.expires_at = source.stamp().kind.expires_at();
                if *reads_values {
                    match pinned.view.value_of(source)? {
                        Bytes::Borrowed(value) => row.value = value,
                        Bytes::Shared(value) => {
                            let value = &*large_value.insert(value);
                            (row.value, row.shared) = (value, Some(value));
                        }
                    }
                }
                *progress = Progress::Reading;
                Ok(true)
            },
        )
    }
}
