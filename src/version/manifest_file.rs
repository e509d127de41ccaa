//! Reads and replaces the manifest.
//!
//! It is always replaced whole, by a rename, so a cut-off manifest cannot pass for an older one.
//!
//! Tables cannot say in which order they stand, so a *spare* manifest is kept for repair. Nothing
//! else reads it, and it is never synced. It is removed before the manifest changes and written
//! afterwards, so a spare that passes its checksum lists the current tables.

use std::ops::Range;
use std::time::SystemTime;

use super::Manifest;
use crate::codec::Envelope;
use crate::error::Result;
use crate::fs::{Directory, FileName, OpenFile};

/// Tells a manifest from its successors, at a cost that does not grow with the database.
#[derive(Clone, PartialEq, Eq)]
pub struct ManifestStamp {
    /// The numbers that change with every new file and every flush.
    head: Vec<u8>,
    /// The length and the checksum.
    trailer: Vec<u8>,
    /// After a restore, other commits can lead to the same bytes.
    modified: SystemTime,
}

impl ManifestStamp {
    const HEAD_BYTES: u64 = 64;

    pub fn read(directory: &Directory) -> Result<Self> {
        let file = directory.open(FileName::Manifest)?;
        let size_bytes = file.size_bytes()?;
        let trailer_at = size_bytes.saturating_sub(Envelope::TRAILER_BYTES as u64);
        let head = read_range(&file, 0..trailer_at.min(Self::HEAD_BYTES))?;
        let trailer = read_range(&file, trailer_at..size_bytes)?;
        Ok(Self { head, trailer, modified: file.modified()? })
    }
}

fn read_range(file: &OpenFile, range: Range<u64>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_at(&mut bytes, range.start).map(|()| bytes)
}

impl Manifest {
    pub fn read(directory: &Directory) -> Result<Self> {
        let mut manifest = Self::read_from(directory, FileName::Manifest)?;
        // Release 0.1.0 closed a database with three empty logs, which a copy may have dropped.
        if manifest.is_closed && !manifest.logs.is_empty() {
            let found = directory.list()?;
            // A writer of that release removes a log only after it has replaced the manifest.
            if manifest == Self::read_from(directory, FileName::Manifest)? {
                manifest.logs.retain(|&id| found.contains(&FileName::Log(id)));
                manifest.is_closed = false;
            }
        }
        Ok(manifest)
    }

    /// The spare's list of logs may be out of date.
    pub fn read_spare(directory: &Directory) -> Result<Self> {
        Self::read_from(directory, FileName::SpareManifest)
    }

    fn read_from(directory: &Directory, name: FileName) -> Result<Self> {
        let file = directory.open(name)?;
        let size_bytes = file.size_bytes()?;
        let read_from = |offset: u64| read_range(&file, offset..size_bytes);
        // However large a stray file is, its trailer is enough to refuse it.
        let trailer_at = size_bytes.saturating_sub(Envelope::TRAILER_BYTES as u64);
        let is_one_envelope = Envelope::claimed_bytes(&read_from(trailer_at)?) == size_bytes;
        let start = if is_one_envelope { 0 } else { trailer_at };
        Self::decode(file.path(), &read_from(start)?, start)
    }

    /// Durably replaces the directory's manifest. The files that it names must have been synced.
    pub fn write(&mut self, directory: &Directory) -> Result<()> {
        self.stage(directory)?.install()
    }

    /// The part of [`Self::write`] that takes space and descriptors. If it fails, the old manifest
    /// stands, and the caller may try again.
    pub fn stage<'a>(&mut self, directory: &'a Directory) -> Result<StagedManifest<'a>> {
        self.next_id = directory.next_id();
        let bytes = self.encode();
        directory.remove_if_present(FileName::SpareManifest)?;
        let file = directory.create_with(FileName::NextManifest, &bytes)?;
        Ok(StagedManifest { directory, file, bytes, names_new_files: !self.is_closed })
    }
}

/// A manifest that lies beside the current one.
pub struct StagedManifest<'a> {
    directory: &'a Directory,
    file: OpenFile,
    bytes: Vec<u8>,
    names_new_files: bool,
}

impl StagedManifest<'_> {
    pub fn size_bytes(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// After an error, either manifest may be the one that a later open finds.
    pub fn install(self) -> Result<()> {
        let Self { directory, file, bytes, names_new_files } = self;
        file.sync()?;
        drop(file);
        // Names reach the disk in any order, and those that the manifest lists must get there first.
        if names_new_files {
            directory.sync()?;
        }
        directory.rename(FileName::NextManifest, FileName::Manifest)?;
        directory.sync()?;
        if let Err(error) = directory.create_with(FileName::SpareManifest, &bytes) {
            tracing::debug!(%error, "there is no spare manifest until the next one is written");
        }
        Ok(())
    }
}
