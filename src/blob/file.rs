//! Reads and checks the values of one blob file.

use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::cache::{Cache, Caching, ItemId, Tenant};
use crate::codec::checksum;
use crate::entry::BlobRef;
use crate::error::{Error, Result};
use crate::fs::{Directory, FileId, FileName, ImmutableFile, OpenFile};
use crate::slice::fill_shared;
use crate::sstable::{self, Codec};
use crate::sync::Mutex;

/// A value that is only checked or moved is read in pieces of this size.
const PIECE_BYTES: usize = 256 << 10;
/// From this length, a system call copies faster than a map does, and asks the disk for all of it.
const LONG_READ_BYTES: usize = 128 << 10;
/// While values are read in the order in which they lie, the disk is kept this far ahead.
const READ_AHEAD_BYTES: u64 = 1 << 20;

/// Where one database's blob files are, and what they share.
#[derive(Clone)]
pub struct BlobStore {
    pub directory: Arc<Directory>,
    pub cache: Arc<Cache>,
}

impl BlobStore {
    /// Opens a file that is never written again. It reads nothing.
    pub fn open_sealed(&self, id: FileId) -> Result<Arc<BlobFile>> {
        Ok(self.file(id, Source::Sealed(self.directory.open_immutable(FileName::Blob(id))?)))
    }

    /// Opens the file of a log, to which another process may still be appending.
    pub fn open_unsealed(&self, id: FileId) -> Result<Arc<BlobFile>> {
        Ok(self.unsealed(id, self.directory.open(FileName::Blob(id))?))
    }

    /// Makes a file that is no longer appended to durable, though not its name, and opens it anew.
    pub fn seal(&self, file: &BlobFile) -> Result<Arc<BlobFile>> {
        file.make_durable()?;
        self.open_sealed(file.id)
    }

    pub(super) fn unsealed(&self, id: FileId, file: OpenFile) -> Arc<BlobFile> {
        self.file(id, Source::Unsealed { file, synced: Mutex::new(Ok(())) })
    }

    fn file(&self, id: FileId, source: Source) -> Arc<BlobFile> {
        let tenant = Tenant::new(&self.cache);
        Arc::new(BlobFile {
            id,
            source,
            tenant,
            read_through: AtomicU64::new(u64::MAX),
            health: Default::default(),
        })
    }
}

enum Source {
    Sealed(ImmutableFile),
    /// The system reports a failed write to only one sync, so the outcome is kept for the others.
    Unsealed {
        file: OpenFile,
        synced: Mutex<Result<()>>,
    },
}

pub struct BlobFile {
    id: FileId,
    source: Source,
    tenant: Tenant,
    /// Where the last value that was read from the file ends.
    read_through: AtomicU64,
    health: parking_lot::Mutex<Health>,
}

/// What jobs have found when they moved the file's values.
#[derive(Default)]
struct Health {
    damage: Option<Error>,
    /// A read error may pass, so it counts only in a file that has had one before.
    had_read_error: bool,
}

impl BlobFile {
    pub fn id(&self) -> FileId {
        self.id
    }

    pub fn path(&self) -> &Path {
        match &self.source {
            Source::Sealed(file) => file.path(),
            Source::Unsealed { file, .. } => file.path(),
        }
    }

    /// `None` if the file may still grow.
    pub fn sealed(&self) -> Option<&ImmutableFile> {
        match &self.source {
            Source::Sealed(file) => Some(file),
            Source::Unsealed { .. } => None,
        }
    }

    /// `None` once the file is sealed.
    pub fn unsealed(&self) -> Option<&OpenFile> {
        match &self.source {
            Source::Sealed(_) => None,
            Source::Unsealed { file, .. } => Some(file),
        }
    }

    pub fn size_bytes(&self) -> Result<u64> {
        self.unsealed().map_or(Ok(self.sealed_bytes()), OpenFile::size_bytes)
    }

    /// The length of a sealed file, and 0 for any other.
    pub fn sealed_bytes(&self) -> u64 {
        self.sealed().map_or(0, ImmutableFile::size_bytes)
    }

    /// Makes the values durable, though not the file's name. Once it has failed, it keeps failing.
    pub fn make_durable(&self) -> Result<()> {
        let Source::Unsealed { file, synced } = &self.source else { return Ok(()) };
        let mut synced = synced.lock();
        if synced.is_ok() {
            *synced = file.sync();
        }
        synced.clone()
    }

    /// Says whether `error` shows that this file is damaged, and if so remembers it.
    pub fn record_damage(&self, error: &Error) -> bool {
        let mut health = self.health.lock();
        let is_damage = match error {
            Error::Corruption { path, .. } | Error::MissingFeature { path, .. } => {
                path == self.path()
            }
            Error::Io { action: "read", path, .. } if path == self.path() => {
                std::mem::replace(&mut health.had_read_error, true)
            }
            _ => false,
        };
        if is_damage && health.damage.is_none() {
            tracing::error!(%error, "a blob file is damaged; its dead space does not come back");
            health.damage = Some(error.clone());
        }
        is_damage
    }

    pub fn damage(&self) -> Option<Error> {
        self.health.lock().damage.clone()
    }

    /// Gives the file another chance.
    pub fn forget_damage(&self) {
        self.health.lock().damage = None;
    }

    /// The value as it was written.
    pub fn read(&self, blob: &BlobRef, caching: Caching) -> Result<Arc<[u8]>> {
        let item = ItemId(blob.offset);
        if let Some(value) = self.tenant.get(item, caching) {
            return Ok(value);
        }
        let extent = self.prepare(blob)?;
        let stored = fill_shared(blob.stored_len as usize, |stored| {
            self.read_at(extent.start, stored)?;
            self.check_sum(blob, checksum(0, stored))
        })?;
        let value = if blob.is_compressed() { self.decompress(blob, &stored)? } else { stored };
        if self.tenant.admits(value.len(), caching) {
            self.tenant.insert(item, value.clone());
        }
        Ok(value)
    }

    /// Asks the disk for the start of a value, if this thread's reads go there.
    pub fn fetch(&self, blob: &BlobRef) {
        if let Some(file) = self.sealed().filter(|file| file.is_cold()) {
            let size_bytes = u64::from(blob.stored_len).min(PIECE_BYTES as u64);
            file.read_ahead(blob.offset..blob.offset.saturating_add(size_bytes));
        }
    }

    /// Checks the stored bytes, in bounded memory.
    pub fn check(&self, blob: &BlobRef) -> Result<()> {
        self.stream(blob, |_| Ok(()))
    }

    /// Passes the stored bytes to `take`, in pieces. They are the right ones only if this succeeds.
    pub(super) fn stream(
        &self,
        blob: &BlobRef,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let extent = self.prepare(blob)?;
        let (mut buffer, mut sum) = (vec![0; PIECE_BYTES.min(blob.stored_len as usize)], 0);
        for offset in extent.clone().step_by(PIECE_BYTES) {
            let piece = &mut buffer[..PIECE_BYTES.min((extent.end - offset) as usize)];
            self.read_at(offset, piece)?;
            sum = checksum(sum, piece);
            take(piece)?;
        }
        self.check_sum(blob, sum)
    }

    /// The value's place, which lies within the file and has been asked of the disk.
    fn prepare(&self, blob: &BlobRef) -> Result<Range<u64>> {
        let extent = blob.offset..blob.offset.saturating_add(blob.stored_len.into());
        let size_bytes = self.size_bytes()?;
        if extent.end > size_bytes {
            return Err(self.cut_short(extent.start.min(size_bytes)));
        }
        if let Some(file) = self.sealed() {
            let is_cold = file.is_cold();
            if is_cold {
                file.read_ahead(extent.clone());
            }
            let follows = self.read_through.swap(extent.end, Relaxed) == extent.start;
            let step_bytes = READ_AHEAD_BYTES / 2;
            if follows && extent.start / step_bytes < extent.end / step_bytes && is_cold {
                file.read_ahead(extent.end..extent.end + READ_AHEAD_BYTES);
            }
        }
        Ok(extent)
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        match &self.source {
            Source::Sealed(file) if out.len() >= LONG_READ_BYTES => file.read_cold(offset, out),
            Source::Sealed(file) => file.read(offset, out),
            Source::Unsealed { file, .. } => match file.read_at(out, offset) {
                Err(Error::Io { source, .. }) if source.kind() == ErrorKind::UnexpectedEof => {
                    Err(self.cut_short(offset))
                }
                outcome => outcome,
            },
        }
    }

    fn check_sum(&self, blob: &BlobRef, sum: u32) -> Result<()> {
        if sum != blob.crc {
            return Err(self.loss(blob.offset, "a value fails its checksum"));
        }
        Ok(())
    }

    fn decompress(&self, blob: &BlobRef, stored: &[u8]) -> Result<Arc<[u8]>> {
        let (raw_len, codec) = (blob.raw_len as usize, Codec::of_setting(blob.compression));
        let codec = codec.filter(|codec| raw_len <= codec.max_raw_len(stored.len()));
        codec
            .ok_or(sstable::Undecodable::Malformed)
            .and_then(|it| fill_shared(raw_len, |out| sstable::decompress(it, None, stored, out)))
            .map_err(|fault| fault.in_file(self.path(), blob.offset))
    }

    fn cut_short(&self, offset: u64) -> Error {
        self.loss(offset, "the file ends before one of its values does")
    }

    /// The system may drop what it has failed to sync, and then that failure is the cause.
    fn loss(&self, offset: u64, reason: &str) -> Error {
        match &self.source {
            Source::Unsealed { synced, .. } => synced.lock().clone().err(),
            Source::Sealed(_) => None,
        }
        .unwrap_or_else(|| Error::corruption(self.path(), offset, reason))
    }
}
