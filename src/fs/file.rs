//! An open file whose errors name it.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::handle::{Handle, NameHold};
use super::{Access, Context, File, FileName, InodePin, WriteMap, unopened};
use crate::error::Result;

pub struct OpenFile {
    file: Box<dyn File>,
    path: PathBuf,
    may_map: bool,
    /// A file that is being written keeps its name, so the loss of that is never our own doing.
    name_hold: Option<NameHold>,
}

impl OpenFile {
    pub(super) fn open(directory: &Arc<Handle>, name: FileName, access: Access) -> Result<Self> {
        let (path, open) = (directory.path_of(name), || directory.open(name, access));
        let file = match access {
            Access::Read | Access::Sync => open().map_err(|error| unopened(&path, error))?,
            Access::Write => directory.change("open", name, |_, _| open())?,
            Access::Create => directory.change("create", name, |_, _| open())?,
        };
        let name_hold =
            matches!(access, Access::Write | Access::Create).then(|| directory.hold_name(name));
        Ok(Self { file, path, may_map: directory.may_map, name_hold })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn size_bytes(&self) -> Result<u64> {
        self.file.size_bytes().context("measure", &self.path)
    }

    pub fn modified(&self) -> Result<SystemTime> {
        self.file.modified().context("measure", &self.path)
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.file.read_at(buffer, offset).context("read", &self.path)
    }

    #[inline]
    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.file.write_at(bytes, offset).context("write", &self.path)
    }

    /// See [`File::truncate`].
    pub fn truncate(&self, size_bytes: u64) -> Result<()> {
        self.file.truncate(size_bytes).context("shorten", &self.path)
    }

    /// Makes the bytes and length durable. The system would also sync a file that has been removed
    /// under its writer, but here that is an error.
    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        self.file.sync().context("sync", &self.path)?;
        let Some(name_hold) = &self.name_hold else { return Ok(()) };
        name_hold.check_leads_to(self.file.inode().context("sync", &self.path)?)
    }

    pub fn start_writeback(&self, range: Range<u64>) {
        self.file.start_writeback(range);
    }

    /// See [`File::drop_cache`].
    pub fn drop_cache(&self) {
        self.file.drop_cache();
    }

    /// See [`File::map_to_write`].
    pub fn map_to_write(&self, range: Range<u64>) -> Option<Box<dyn WriteMap>> {
        self.may_map.then(|| self.file.map_to_write(range))?
    }

    /// See [`File::coarse_time`].
    #[inline]
    pub fn coarse_time(&self) -> Duration {
        self.file.coarse_time()
    }

    /// Closes a file that will be reopened and synced, in such a way that the sync covers it all.
    pub fn close_for_now(self) -> Result<InodePin> {
        match self.may_map.then(|| self.file.pin_inode()) {
            Some(Ok(pin)) => Ok(pin),
            _ => self.sync().map(|()| Box::new(()) as InodePin),
        }
    }
}
