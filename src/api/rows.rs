//! A range of rows at one moment, readable from both ends. Iterators and cursors are made of it.

use std::sync::Arc;

use self_cell::self_cell;

use crate::commit::{ReadSet, ScanId};
use crate::engine::Handle;
use crate::entry::{Direction, Entry, KeyRange, KeyspaceId, Moment};
use crate::error::{Error, Result};
use crate::read::{AnyEntry, OwnWrites, Scan, View};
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
    last_key: Option<&'a [u8]>,
    read: Option<ScanId>,
}

impl<'a> End<'a> {
    /// Starts at the range's own end, or going forward, at `from`.
    #[inline(never)]
    fn start(
        pinned: &'a Pinned,
        direction: Direction,
        from: Option<&[u8]>,
        reuse: Option<Self>,
    ) -> Result<Self> {
        let Pinned { view, own, range, moment, reads } = pinned;
        let mut scan = reuse.map_or_else(
            || Scan::new(view, own.as_ref(), range, *moment, direction),
            |end| end.scan,
        );
        match from {
            Some(key) => scan.seek(key)?,
            None => scan.rewind()?,
        }
        let read = reads.as_ref().map(|reads| {
            let start =
                from.map_or(range.start.clone(), |key| Slice::from(key).max(range.start.clone()));
            reads.lock().add_scan(KeyRange { start, end: range.end.clone() }, direction)
        });
        Ok(Self { scan, last_key: None, read })
    }
}

#[derive(Default)]
struct Ends<'a> {
    front: Option<End<'a>>,
    back: Option<End<'a>>,
}

self_cell!(
    struct Scans {
        owner: Pinned,
        #[not_covariant]
        dependent: Ends,
    }
);

enum Progress {
    Reading,
    /// The next call reports this.
    Failed(Box<Error>),
    Finished,
}

pub struct Rows {
    scans: Scans,
    progress: Progress,
    keyspace: KeyspaceId,
    /// Where the front starts anew before its next row.
    seek_to: Option<Slice>,
    handle: Arc<Handle>,
}

impl Rows {
    pub fn new(
        handle: Arc<Handle>,
        view: Arc<View>,
        own: Option<OwnWrites>,
        keyspace: KeyspaceId,
        range: KeyRange,
        moment: Moment,
        reads: Option<Arc<Mutex<ReadSet>>>,
    ) -> Self {
        let scans = Scans::new(Pinned { view, own, range, moment, reads }, |_| Ends::default());
        Self { scans, progress: Progress::Reading, keyspace, seek_to: None, handle }
    }

    pub fn fail(&mut self, error: Error) {
        self.progress = Progress::Failed(Box::new(error));
    }

    /// Makes the front go on from the first row at or above `key`.
    pub fn seek(&mut self, key: &[u8]) {
        self.seek_to = Some(self.keyspace.key(key)[..].into());
        if matches!(self.progress, Progress::Finished) {
            self.progress = Progress::Reading;
        }
    }

    /// Passes the next row from one end, and its key as the user wrote it, to `read`. After the
    /// last row or an error, there are no more.
    #[inline(always)]
    pub fn next<'r, T>(
        &'r mut self,
        direction: Direction,
        read: impl FnOnce(&'r [u8], AnyEntry<'r>) -> Result<T>,
    ) -> Result<Option<T>> {
        match std::mem::replace(&mut self.progress, Progress::Finished) {
            Progress::Reading => self.handle.check_open()?,
            Progress::Failed(error) => return Err(*error),
            Progress::Finished => return Ok(None),
        }
        let seek_to = &mut self.seek_to;
        let row = self.scans.with_dependent_mut(
            #[inline(always)]
            |pinned, ends| -> Result<Option<AnyEntry<'r>>> {
                let (near, far) = match direction {
                    Direction::Forward => (&mut ends.front, &ends.back),
                    Direction::Backward => (&mut ends.back, &ends.front),
                };
                let end = match near {
                    Some(end) if seek_to.is_none() => end,
                    _ => {
                        let end =
                            End::start(pinned, direction, seek_to.take().as_deref(), near.take())?;
                        near.insert(end)
                    }
                };
                let row = end.scan.next_row()?;
                end.last_key = row.map(|row| row.key());
                if let (Some(reads), Some(read)) = (&pinned.reads, end.read) {
                    reads.lock().set_reached(read, row.map(|row| row.memory().share(row.key())));
                }
                let far_key = far.as_ref().and_then(|far| far.last_key);
                Ok(row.filter(|row| {
                    far_key
                        .is_none_or(|far| row.key() != far && direction.is_before(row.key(), far))
                }))
            },
        )?;
        let Some(row) = row else { return Ok(None) };
        let item = read(row.key().get(self.keyspace.prefix_len()..).unwrap_or_default(), row)?;
        self.progress = Progress::Reading;
        Ok(Some(item))
    }
}
