//! A file that only takes up space, so that a full disk still has room to record a removal.
//!
//! Invariant: writes other than removals start only while the reserve is in place, so they cannot
//! use it up.

use std::ops::Range;
use std::sync::Arc;

use crate::error::Result;
use crate::fs::{Directory, FileName};

/// The next manifest and its spare must fit, with room to grow.
const MANIFESTS: u64 = 4;
/// One part in this many of the tables is set aside for rewriting those that a removal cuts through.
const TABLE_SHARE: u64 = 128;
const MAX_TABLE_SHARE_BYTES: u64 = 8 << 20;
/// The same share of the blob files is set aside for emptying one, up to the size of the largest. They
/// are in the order of writing, so a removal may cut through all of them.
const MAX_BLOB_SHARE_BYTES: u64 = 64 << 20;
const PIECE_BYTES: u64 = 1 << 20;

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
}

impl Reserve {
    pub fn new(directory: Arc<Directory>) -> Self {
        Self { directory, size_bytes: None, is_spent: false }
    }

    /// Gives the space back to the file system, until [`Self::restore`].
    pub fn spend(&mut self) -> Result<()> {
        (self.is_spent, self.size_bytes) = (true, None);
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
        let blob_share_bytes = (footprint.blob_bytes / TABLE_SHARE)
            .min(footprint.largest_blob_file_bytes)
            .min(MAX_BLOB_SHARE_BYTES);
        let wanted_bytes =
            share_bytes.max(min_bytes + MANIFESTS * footprint.manifest_bytes) + blob_share_bytes;
        let size_bytes = self.size_bytes.take().unwrap_or_else(|| self.size_on_disk());
        // The margin keeps it from being written anew at every change of the tables.
        if (min_bytes.max(wanted_bytes / 2)..=2 * wanted_bytes).contains(&size_bytes) {
            self.size_bytes = Some(size_bytes);
            return Ok(());
        }
        let earlier_bytes = size_bytes.clamp(min_bytes, wanted_bytes);
        self.write(wanted_bytes).or_else(|_| self.write(earlier_bytes))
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

    fn write(&mut self, size_bytes: u64) -> Result<()> {
        let piece = |offset: u64| noise(offset..size_bytes.min(offset + PIECE_BYTES));
        let file = self.directory.create_with(FileName::Reserve, &piece(0))?;
        for offset in (PIECE_BYTES..size_bytes).step_by(PIECE_BYTES as usize) {
            file.write_at(&piece(offset), offset)
                .inspect_err(|_| self.directory.discard(FileName::Reserve))?;
        }
        self.size_bytes = Some(size_bytes);
        Ok(())
    }
}

/// Zeros would take no space on a file system that compresses.
fn noise(extent: Range<u64>) -> Vec<u8> {
    let mut bytes = vec![0; (extent.end - extent.start) as usize];
    fastrand::Rng::with_seed(extent.end).fill(&mut bytes);
    bytes
}
