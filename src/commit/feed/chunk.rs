//! Copies of some commits' writes, on their way from the writer to subscribers.

use std::sync::Arc;

use crate::blob::BlobFile;
use crate::entry::{BlobRef, KeyRange, Kind, Seq, Timestamp};
use crate::read::View;

/// What stays on disk for a feed counts as this many times less memory.
const DISK_BYTES_PER_BYTE: u64 = 8;
/// About what an open file takes in memory.
const FILE_BYTES: usize = 1 << 10;

/// A value that stays in its file until a subscriber reads it.
pub struct LargeValue {
    pub blob: BlobRef,
    pub expires_at: Timestamp,
    pub file: Arc<BlobFile>,
}

/// Stands for commits that a follower did not find in the logs.
#[derive(Clone, Copy)]
pub enum Gap {
    /// The rest of this commit has their net changes.
    Summarized,
    Lost,
}

/// What an entry did. Its key and then its value are the next bytes of its chunk.
pub enum Action {
    Set {
        key_len: u32,
        value_len: u32,
        kind: Kind,
    },
    /// The bytes are the key, and a [`BlobRef`] into this file.
    SetLarge {
        key_len: u32,
        expires_at: Timestamp,
        file: Arc<BlobFile>,
    },
    RemoveRange(Box<KeyRange>),
    /// A view of only the load's tables.
    Load(Arc<View>),
    Gap(Gap),
}

pub struct Entry {
    /// The last write of the commit that this is part of.
    pub commit: Seq,
    pub action: Action,
}

/// Whole commits, in order.
#[derive(Default)]
pub struct Chunk {
    entries: Vec<Entry>,
    bytes: Vec<u8>,
    /// The weight of what the entries point to.
    outside_bytes: usize,
}

impl Chunk {
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub fn last_commit(&self) -> Option<Seq> {
        self.entries.last().map(|entry| entry.commit)
    }

    /// What it counts for against the feeds' limit.
    #[inline]
    pub fn weight_bytes(&self) -> usize {
        self.entries.capacity() * size_of::<Entry>() + self.bytes.capacity() + self.outside_bytes
    }

    #[inline]
    pub fn push_set(&mut self, commit: Seq, key: &[u8], kind: Kind, value: &[u8]) {
        let (key_len, value_len) = (key.len() as u32, value.len() as u32);
        self.push_bytes(key, value);
        self.entries.push(Entry { commit, action: Action::Set { key_len, value_len, kind } });
    }

    pub fn push_large(&mut self, commit: Seq, key: &[u8], value: &LargeValue) {
        let LargeValue { blob, expires_at, ref file } = *value;
        self.push_bytes(key, &blob.encode());
        self.outside_bytes += blob.stored_len as usize / DISK_BYTES_PER_BYTE as usize;
        let action = Action::SetLarge { key_len: key.len() as u32, expires_at, file: file.clone() };
        self.entries.push(Entry { commit, action });
    }

    pub fn add_weight(&mut self, weight_bytes: usize) {
        self.outside_bytes += weight_bytes;
    }

    pub fn push_range(&mut self, commit: Seq, range: KeyRange) {
        self.outside_bytes += size_of::<KeyRange>() + range.start.len() + range.end.len();
        self.entries.push(Entry { commit, action: Action::RemoveRange(Box::new(range)) });
    }

    pub fn push_load(&mut self, commit: Seq, tables: &Arc<View>) {
        let blobs = tables.version.blobs().files().iter().map(|file| file.sealed_bytes());
        let files = tables.version.tables().map(|table| table.size_bytes()).chain(blobs);
        let weight_bytes: u64 = files.map(|it| FILE_BYTES as u64 + it / DISK_BYTES_PER_BYTE).sum();
        // A load can outweigh a 32-bit number. This is past any backlog's limit, and still adds up.
        self.outside_bytes += weight_bytes.min(usize::MAX as u64 / 4) as usize;
        self.entries.push(Entry { commit, action: Action::Load(tables.clone()) });
    }

    pub fn push_gap(&mut self, commit: Seq, gap: Gap) {
        self.entries.push(Entry { commit, action: Action::Gap(gap) });
    }

    pub fn shrink_to_fit(&mut self) {
        self.entries.shrink_to_fit();
        self.bytes.shrink_to_fit();
    }

    #[inline]
    fn push_bytes(&mut self, key: &[u8], value: &[u8]) {
        self.bytes.reserve(key.len() + value.len());
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
    }
}
