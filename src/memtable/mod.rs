//! The newest writes, in memory. One thread writes; readers never wait for it.
//!
//! A write appends a node to the arena and points its key's slot in the hash index at it. It does
//! not touch the skiplist: new keys are put in order later, and together, which is several times
//! cheaper than adding each as it comes.
//!
//! # Invariants
//! - A batch is whole in the arena and among the range deletes before `last_seq` passes it.
//! - Nothing is changed or removed once it is written, so a reader needs no lock and no epoch.

mod arena;
mod cursor;
mod key_counts;
mod marks;
mod order;
mod ordering;
mod prefixes;
mod runs;
#[cfg(all(test, not(feature = "shuttle")))]
mod tests;

use std::iter::successors;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use arc_swap::ArcSwap;
use crossbeam_utils::CachePadded;
pub use cursor::{MemCursor, MemEntry};

use self::arena::{Arena, ArenaWriter, NewVersion, Node};
use self::key_counts::KeyCounts;
use self::ordering::Ordering;
use self::prefixes::PrefixMarks;
use crate::blob::{BlobFile, BlobFiles};
use crate::cache::{Cache, Reservation};
use crate::entry::{Change, KeyRange, Layer, Mark, RangeDelete, RangeDeleteIndex, Seq, WriteBatch};
use crate::filter::frozen::Fingerprint;
use crate::fs::FileId;
use crate::prefetch::prefetch_bytes;

/// A key's node in the skiplist and its share of the hash index.
const KEY_OVERHEAD_BYTES: usize = 80;
/// How many writes ahead of itself a batch requests index slots.
const PREFETCH_DISTANCE: usize = 8;
/// A memtable takes its memory from the cache in this many steps, so that no write waits for much eviction.
const RESERVATION_STEPS: usize = 128;

/// What the writer changes at every write.
struct Progress {
    last_seq: AtomicU64,
    size_bytes: AtomicUsize,
}

pub struct Memtable {
    /// The last write before this memtable.
    base: Seq,
    arena: Arc<Arena>,
    /// Whether any key has been written, and any range deleted.
    has_keys: AtomicBool,
    has_range_deletes: AtomicBool,
    range_deletes: ArcSwap<RangeDeleteIndex>,
    progress: CachePadded<Progress>,
    ordering: Ordering,
    prefixes: PrefixMarks,
    key_counts: parking_lot::Mutex<KeyCounts>,
    /// The unsealed files that its references lead to.
    blob_files: parking_lot::RwLock<BlobFiles>,
    /// Its share of the memory budget, which it holds for as long as anybody reads it.
    reservation: parking_lot::Mutex<Option<Reservation>>,
}

impl Memtable {
    /// The last write before this memtable.
    pub fn base_seq(&self) -> Seq {
        self.base
    }

    pub fn last_seq(&self) -> Seq {
        Seq(self.progress.last_seq.load(Acquire))
    }

    pub fn is_empty(&self) -> bool {
        self.last_seq() == self.base
    }

    pub fn size_bytes(&self) -> usize {
        self.progress.size_bytes.load(Relaxed)
    }

    #[inline]
    pub fn prefetch(&self, fingerprint: Fingerprint) {
        if self.has_keys.load(Relaxed) {
            self.arena.prefetch_for_get(fingerprint);
        }
    }

    /// The key's newest version.
    #[inline]
    pub fn get(&self, key: &[u8], fingerprint: Fingerprint) -> Option<MemEntry<'_>> {
        if !self.has_keys.load(Acquire) {
            return None;
        }
        Some(self.entry(self.arena.get(key, fingerprint)?))
    }

    #[inline]
    pub fn has_range_deletes(&self) -> bool {
        self.has_range_deletes.load(Acquire)
    }

    /// The number of the newest range delete over `key` that a reader at `at` sees.
    #[inline]
    pub fn range_deleted_at(&self, key: &[u8], at: Seq) -> Option<Seq> {
        if !self.has_range_deletes() {
            return None;
        }
        self.range_deletes.load().covering(key, at).map(|delete| delete.seq)
    }

    /// The range deletes written after `after`, up to and including `through`.
    pub fn range_deletes(&self, after: Seq, through: Seq) -> Vec<RangeDelete> {
        let mut deletes = Vec::new();
        self.range_deletes.load().collect(after, through, &mut deletes);
        deletes
    }

    pub fn blob_file(&self, id: FileId) -> Option<Arc<BlobFile>> {
        self.blob_files.read().get(id).cloned()
    }

    pub fn blob_files(&self) -> BlobFiles {
        self.blob_files.read().clone()
    }

    /// Call this before a reader can see a write that refers to `file`.
    pub fn add_blob_file(&self, file: &Arc<BlobFile>) {
        self.blob_files.write().insert(file.clone());
    }

    /// Each key once, spread at random over more places than there are keys. So any part of the
    /// places is a fair sample.
    pub fn keys_by_hash(&self) -> impl ExactSizeIterator<Item = Option<&[u8]>> {
        self.arena.keys_by_hash()
    }

    /// The versions written after `after`, newest first.
    pub fn writes_after(&self, after: Seq) -> impl Iterator<Item = MemEntry<'_>> {
        fn previous<'a>(newer: &Node<'a>) -> Option<Node<'a>> {
            // Earlier writes mostly lie just below.
            prefetch_bytes(newer.key().as_ptr().wrapping_sub(2 << 10), 128);
            newer.previous()
        }
        let entries = successors(self.arena.last(), previous).map(|node| self.entry(node));
        entries.take_while(move |entry| entry.stamp().seq > after)
    }

    #[inline]
    fn entry<'a>(&self, node: Node<'a>) -> MemEntry<'a> {
        MemEntry { base: self.base, node }
    }
}

/// The right to write to one memtable.
pub struct MemtableWriter {
    memtable: Arc<Memtable>,
    arena: ArenaWriter,
    capacity_bytes: usize,
    range_delete_bytes: usize,
    reserved_bytes: usize,
    last_seq: Seq,
}

impl MemtableWriter {
    /// An empty memtable for the writes after `base`. `capacity_bytes` is at most 4 GiB.
    pub fn new(base: Seq, capacity_bytes: usize) -> Self {
        let max_keys = capacity_bytes / WriteBatch::WRITE_OVERHEAD_BYTES;
        let arena = ArenaWriter::new(capacity_bytes, max_keys);
        let memtable = Arc::new(Memtable {
            base,
            arena: arena.arena().clone(),
            has_keys: false.into(),
            has_range_deletes: false.into(),
            range_deletes: ArcSwap::default(),
            progress: Progress { last_seq: base.0.into(), size_bytes: 0.into() }.into(),
            ordering: Ordering::new(base, max_keys),
            prefixes: PrefixMarks::new(base, max_keys),
            key_counts: Default::default(),
            blob_files: Default::default(),
            reservation: None.into(),
        });
        Self {
            memtable,
            arena,
            capacity_bytes,
            range_delete_bytes: 0,
            reserved_bytes: 0,
            last_seq: base,
        }
    }

    /// Makes `cache` shrink as the memtable grows.
    pub fn sharing_budget_with(self, cache: &Arc<Cache>) -> Self {
        *self.memtable.reservation.lock() = Some(cache.reserve(self.reserved_bytes));
        self
    }

    pub fn memtable(&self) -> &Arc<Memtable> {
        &self.memtable
    }

    pub fn into_memtable(self) -> Arc<Memtable> {
        self.memtable
    }

    pub fn last_seq(&self) -> Seq {
        self.last_seq
    }

    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.arena.used_bytes() + self.arena.keys() * KEY_OVERHEAD_BYTES + self.range_delete_bytes
    }

    #[inline]
    pub fn has_room_for(&self, batch: &WriteBatch) -> bool {
        batch.len() <= self.arena.keys_left()
            && self.size_bytes() + batch.footprint_bytes() <= self.capacity_bytes
    }

    /// Whether `batch` can be applied, even if that takes the memtable past its size. Only the arena
    /// has a hard limit, and range deletes lie outside it.
    pub fn can_overfill_with(&self, batch: &WriteBatch) -> bool {
        let node_bytes = batch.writes_from(Mark::default()).map(|(write, _)| match write.change {
            Change::Set { value, .. } => {
                write.key.len() + value.len() + WriteBatch::WRITE_OVERHEAD_BYTES
            }
            Change::RemoveUpTo { .. } => 0,
        });
        batch.len() <= self.arena.keys_left()
            && self.arena.used_bytes() + node_bytes.sum::<usize>() <= self.capacity_bytes
    }

    /// Requests the index slots that applying `batch` will begin with.
    #[inline]
    pub fn prefetch(&self, batch: &WriteBatch) {
        for &fingerprint in batch.fingerprints().iter().take(PREFETCH_DISTANCE) {
            self.memtable.arena.prefetch_for_push(fingerprint);
        }
    }

    /// Applies the writes of `batch` from `mark` on, numbering them in turn. There must be room.
    #[inline]
    pub fn apply(&mut self, batch: &WriteBatch, mark: Mark) {
        let memtable = &*self.memtable;
        let mut upcoming = batch.fingerprints().iter().skip(PREFETCH_DISTANCE);
        let mut range_deletes = None;
        for (write, fingerprint) in batch.writes_from(mark) {
            if let Some(&upcoming) = upcoming.next() {
                memtable.arena.prefetch_for_push(upcoming);
            }
            self.last_seq = self.last_seq.plus(1);
            match write.change {
                Change::Set { kind, value } => {
                    let seq_offset = (self.last_seq.0 - memtable.base.0) as u32;
                    let is_first = self.arena.keys() == 0;
                    let key = write.key;
                    self.arena.push(NewVersion { key, fingerprint, seq_offset, kind, value });
                    if is_first {
                        memtable.has_keys.store(true, Release);
                    }
                }
                Change::RemoveUpTo { end } => {
                    self.range_delete_bytes +=
                        write.key.len() + end.len() + WriteBatch::RANGE_DELETE_OVERHEAD_BYTES;
                    let range = KeyRange { start: write.key.into(), end: end.into() };
                    range_deletes
                        .get_or_insert_with(|| {
                            RangeDeleteIndex::clone(&memtable.range_deletes.load())
                        })
                        .push(Layer::flatten(vec![RangeDelete { range, seq: self.last_seq }]));
                }
            }
        }
        if let Some(range_deletes) = range_deletes {
            memtable.range_deletes.store(Arc::new(range_deletes));
            memtable.has_range_deletes.store(true, Release);
        }
        memtable.progress.size_bytes.store(self.size_bytes(), Relaxed);
        memtable.progress.last_seq.store(self.last_seq.0, Release);
        if self.size_bytes() > self.reserved_bytes {
            self.reserve_more();
        }
    }

    /// Takes back the range deletes after `last`, unless the memtable has a reader. Says whether it did.
    pub fn take_back_range_deletes(&mut self, last: Seq) -> bool {
        let Some(memtable) = Arc::get_mut(&mut self.memtable) else { return false };
        let mut range_deletes = RangeDeleteIndex::clone(&memtable.range_deletes.load());
        range_deletes.truncate(last);
        memtable.range_deletes.store(Arc::new(range_deletes));
        true
    }

    #[cold]
    fn reserve_more(&mut self) {
        self.reserved_bytes = self.size_bytes() + self.capacity_bytes / RESERVATION_STEPS;
        if let Some(reservation) = &mut *self.memtable.reservation.lock() {
            reservation.resize(self.reserved_bytes);
        }
    }
}
