//! One file's bytes: those that reads see, those on the medium, and the writes in between.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::odds::Odds;
use crate::fs::Inode;

const SECTOR_BYTES: usize = 512;

/// Copied on write, so that copies of a disk share their bytes.
pub type Bytes = Arc<Vec<u8>>;

#[derive(Clone)]
struct Write {
    offset: usize,
    bytes: Arc<[u8]>,
}

impl Write {
    fn apply(&self, file: &mut Vec<u8>) {
        let end = self.offset + self.bytes.len();
        file.resize(end.max(file.len()), 0);
        file[self.offset..end].copy_from_slice(&self.bytes);
    }

    /// Applies the sectors that survive, as far as the file reaches.
    fn apply_partly(&self, file: &mut [u8], odds: &mut Odds) {
        let end = (self.offset + self.bytes.len()).min(file.len());
        let mut start = self.offset;
        while start < end {
            let sector_end = (start + 1).next_multiple_of(SECTOR_BYTES).min(end);
            if odds.survives() {
                let torn = !odds.survives() && odds.one_in(4);
                let kept_end = if torn { odds.length(start..=sector_end) } else { sector_end };
                file[start..kept_end]
                    .copy_from_slice(&self.bytes[start - self.offset..kept_end - self.offset]);
            }
            start = sector_end;
        }
    }
}

#[derive(Clone, Default)]
pub struct Contents {
    pub inode: Inode,
    pub is_locked: bool,
    /// How often the bytes have been changed.
    pub changes: u64,
    cached: Bytes,
    durable: Bytes,
    unsynced: Vec<Write>,
    /// A failed sync left bytes in the cache that will never reach the medium.
    has_lost_writes: bool,
    /// Reads that touch these bytes fail.
    pub unreadable: Range<u64>,
}

pub fn device_error() -> io::Error {
    io::Error::other("simulated input/output error")
}

impl Contents {
    pub fn durable(bytes: Bytes) -> Self {
        Self { cached: bytes.clone(), durable: bytes, ..Self::default() }
    }

    /// Replaces the bytes, in the cache and on the medium.
    pub fn overwrite(&mut self, bytes: Bytes) {
        let Self { inode, is_locked, changes, .. } = *self;
        *self = Self { inode, is_locked, changes: changes + 1, ..Self::durable(bytes) };
    }

    pub fn bytes(&self) -> &Bytes {
        &self.cached
    }

    pub fn read(&self, out: &mut [u8], offset: u64) -> io::Result<()> {
        let end = offset.saturating_add(out.len() as u64);
        if offset.max(self.unreadable.start) < end.min(self.unreadable.end) {
            return Err(device_error());
        }
        let start = usize::try_from(offset).unwrap_or(usize::MAX);
        io::Read::read_exact(&mut self.cached.get(start..).unwrap_or_default(), out)
    }

    pub fn write(&mut self, bytes: &[u8], offset: usize) {
        if !bytes.is_empty() {
            let write = Write { offset, bytes: bytes.into() };
            write.apply(Arc::make_mut(&mut self.cached));
            self.unsynced.push(write);
            self.changes += 1;
        }
    }

    /// It reaches the medium at once, ahead of any earlier write.
    pub fn truncate(&mut self, len: usize) {
        self.changes += 1;
        Arc::make_mut(&mut self.cached).truncate(len);
        Arc::make_mut(&mut self.durable).truncate(len);
        self.unsynced.retain(|write| write.offset < len);
        for write in self.unsynced.iter_mut().filter(|it| it.offset + it.bytes.len() > len) {
            write.bytes = write.bytes[..len - write.offset].into();
        }
    }

    pub fn sync(&mut self) {
        if self.durable.is_empty() && !self.has_lost_writes {
            // Most files are written once and synced once, and need only one copy.
            self.durable = self.cached.clone();
            self.unsynced = Vec::new();
        }
        for write in self.unsynced.drain(..) {
            write.apply(Arc::make_mut(&mut self.durable));
        }
        if self.durable.len() < self.cached.len() {
            Arc::make_mut(&mut self.durable).resize(self.cached.len(), 0);
        }
    }

    /// Marks everything clean, though only some of it was written.
    pub fn fail_sync(&mut self, odds: &mut Odds) {
        self.has_lost_writes |= !self.unsynced.is_empty();
        self.durable = self.after_power_loss(odds, &[]).durable;
        self.unsynced.clear();
        self.maybe_evict(odds);
    }

    /// Clean pages may leave the cache at any time, and then reads see what the medium has.
    pub fn maybe_evict(&mut self, odds: &mut Odds) {
        if self.has_lost_writes && odds.one_in(3) {
            self.evict();
        }
    }

    pub fn evict(&mut self) {
        if self.has_lost_writes {
            let mut bytes = self.durable.to_vec();
            bytes.resize(self.cached.len(), 0);
            self.unsynced.iter().for_each(|write| write.apply(&mut bytes));
            self.cached = Arc::new(bytes);
        }
    }

    /// What might be left. `stale` is what newly allocated sectors held before.
    pub fn after_power_loss(&self, odds: &mut Odds, stale: &[u8]) -> Self {
        let (synced_len, full_len) = (self.durable.len(), self.cached.len());
        if self.unsynced.is_empty() && synced_len == full_len {
            return Self::durable(self.durable.clone());
        }
        let len = if odds.one_in(4) {
            odds.length(synced_len..=full_len)
        } else if odds.survives() || odds.one_in(2) {
            full_len
        } else {
            synced_len
        };
        let mut bytes = self.durable.to_vec();
        bytes.resize(len, 0);
        if odds.one_in(4) {
            odds.noise(&mut bytes[synced_len..]);
        } else if odds.one_in(3) && synced_len < stale.len() {
            let end = len.min(stale.len());
            bytes[synced_len..end].copy_from_slice(&stale[synced_len..end]);
        }
        self.unsynced.iter().for_each(|write| write.apply_partly(&mut bytes, odds));
        Self::durable(Arc::new(bytes))
    }
}
