//! A file that only takes up space, so that a full disk still has room to record a removal.
//!
//! Invariant: writes other than removals start only while the reserve is in place, so they cannot
//! use it up.

use std::ops::Range;
use std::sync::Arc;

use crate::error::Result;
use crate::fs::{Directory, FileName, OpenFile};

/// The next manifest and its spare must fit, with room to grow.
const MANIFESTS: u64 = 4;
/// One part in this many of the tables is set aside for rewriting those that a removal cuts through.
const TABLE_SHARE: u64 = 128;
const MAX_TABLE_SHARE_BYTES: u64 = 8 << 20;
/// One part in this many of the blob files is set aside for emptying one. They are in the order of
/// writing, so a removal may take a little from each, and no space comes back until one is empty.
const BLOB_SHARE: u64 = 32;
/// That takes room for this many files at most: one for its values, and one for the tables that
/// refer to them.
const MAX_BLOB_SHARE_FILES: u64 = 2;
const MAX_BLOB_SHARE_BYTES: u64 = 128 << 20;
/// A file system may refuse the whole of a write that does not quite fit.
const PIECE_BYTES: u64 = 64 << 10;

/// What the size of the reserve depends on.
#[derive(Clone, Copy, Default)]
pub struct Footprint {
    pub manifest_bytes: u64,
    pub table_bytes: u64,
    pub blob_bytes: u64,
    pub largest_blob_file_bytes: u64,
}

pub struct Reserve {
    directory: Arc<Directory>,
    /// `None` until the file has been looked at.
    size_bytes: Option<u64>,
    is_spent: bool,
    /// Its size when it was spent, until it is in place again.
    lent_bytes: u64,
    /// Whether this writer made the file, and so may change it in place.
    is_own: bool,
}

impl Reserve {
    pub fn new(directory: Arc<Directory>) -> Self {
        Self { directory, size_bytes: None, is_spent: false, lent_bytes: 0, is_own: false }
    }

    /// Gives the space back to the file system, until [`Self::restore`].
    pub fn spend(&mut self) -> Result<()> {
        let size_bytes = self.size_bytes.take().unwrap_or_else(|| self.size_on_disk());
        (self.is_spent, self.is_own, self.lent_bytes) =
            (true, false, self.lent_bytes.max(size_bytes));
        self.directory.remove_if_present(FileName::Reserve)
    }

    pub fn is_spent(&self) -> bool {
        self.is_spent
    }

    /// Puts the reserve in place. It fails only if there is no room for the smallest.
    pub fn restore(&mut self, footprint: Footprint) -> Result<()> {
        self.is_spent = false;
        // Enough for new logs, a record in one, and a table of range deletes.
        let min_bytes = self.directory.working_room_bytes()?;
        let share_bytes = (footprint.table_bytes / TABLE_SHARE).min(MAX_TABLE_SHARE_BYTES);
        let for_tables_bytes = share_bytes.max(min_bytes + MANIFESTS * footprint.manifest_bytes);
        let for_blobs_bytes = (footprint.blob_bytes / BLOB_SHARE)
            .min(MAX_BLOB_SHARE_FILES * footprint.largest_blob_file_bytes)
            .min(MAX_BLOB_SHARE_BYTES);
        let wanted_bytes = for_tables_bytes + for_blobs_bytes;
        let size_bytes = self.size_bytes.take().unwrap_or_else(|| self.size_on_disk());
        // The margins keep it from changing with every table. Half of a blob file's room is no use.
        let least_bytes = min_bytes.max(for_tables_bytes / 2) + for_blobs_bytes / 8 * 7;
        let most_bytes = 2 * for_tables_bytes + for_blobs_bytes / 4 * 5;
        if (least_bytes..=most_bytes).contains(&size_bytes) {
            self.size_bytes = Some(size_bytes);
            return Ok(());
        }
        if self.is_own && size_bytes >= min_bytes && self.resize(size_bytes, wanted_bytes).is_ok() {
            return Ok(());
        }
        // Other writes must not get the room that it had, however little of that is left. After a crash,
        // most of the blob files' share stands for that.
        let earlier_bytes = size_bytes.max(self.lent_bytes).max(min_bytes);
        let reduced_bytes = for_blobs_bytes / 4 * 3 + min_bytes;
        self.write(wanted_bytes, |fitting_bytes| {
            let reduced = if reduced_bytes <= fitting_bytes { reduced_bytes } else { 0 };
            (fitting_bytes >= min_bytes).then_some(earlier_bytes.min(fitting_bytes).max(reduced))
        })
    }

    /// Keeps the size in step with the database, as far as there is room.
    pub fn adjust(&mut self, footprint: Footprint) {
        if !self.is_spent
            && let Err(error) = self.restore(footprint)
        {
            tracing::warn!(%error, "there is no reserve for removals on a full disk");
        }
    }

    /// Whether a removal fits without the reserve. Only a write can tell, since free space may be
    /// subject to quotas. The caller must not be writing a manifest.
    pub fn is_needless(&self) -> bool {
        let probe = || {
            let bytes = noise(0..self.directory.working_room_bytes()?);
            self.directory.create_with(FileName::NextManifest, &bytes)?;
            self.directory.remove(FileName::NextManifest)
        };
        probe().is_ok()
    }

    fn size_on_disk(&self) -> u64 {
        self.directory.open(FileName::Reserve).and_then(|file| file.size_bytes()).unwrap_or(0)
    }

    /// If less than `wanted_bytes` fits, `settle` says how much of that to keep, if any.
    fn write(&mut self, wanted_bytes: u64, settle: impl FnOnce(u64) -> Option<u64>) -> Result<()> {
        self.is_own = false;
        let file = self.directory.create_with(FileName::Reserve, &[])?;
        let written = fill(&file, 0..wanted_bytes).map(|()| wanted_bytes).or_else(|error| {
            let kept_bytes = settle(file.size_bytes()?).ok_or(error)?;
            file.truncate(kept_bytes).map(|()| kept_bytes)
        });
        let size_bytes = written.inspect_err(|_| self.directory.discard(FileName::Reserve))?;
        (self.size_bytes, self.is_own, self.lent_bytes) = (Some(size_bytes), true, 0);
        Ok(())
    }

    /// It stays as it is if there is no room to grow.
    fn resize(&mut self, size_bytes: u64, wanted_bytes: u64) -> Result<()> {
        let file = self.directory.reopen_for_writing(FileName::Reserve)?;
        let filled = fill(&file, size_bytes..wanted_bytes);
        let kept_bytes = if filled.is_ok() { wanted_bytes } else { size_bytes };
        file.truncate(kept_bytes)?;
        self.size_bytes = Some(kept_bytes);
        Ok(())
    }
}

fn fill(file: &OpenFile, extent: Range<u64>) -> Result<()> {
    let piece = |offset: u64| noise(offset..extent.end.min(offset + PIECE_BYTES));
    let mut offsets = extent.clone().step_by(PIECE_BYTES as usize);
    offsets.try_for_each(|offset| file.write_at(&piece(offset), offset))
}

/// Zeros would take no space on a file system that compresses.
fn noise(extent: Range<u64>) -> Vec<u8> {
    let mut bytes = vec![0; (extent.end - extent.start) as usize];
    fastrand::Rng::with_seed(extent.end).fill(&mut bytes);
    bytes
}
