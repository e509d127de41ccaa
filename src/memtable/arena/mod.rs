//! Append-only storage for a memtable's versions, with a hash index: one writer, any number of readers.
//!
//! # Invariants
//! - A node is written once, before its `Address` exists, and never again.
//! - Addresses reach other threads only through release stores.
//! - An address never leaves this module, and is used only with the arena that made it. That is
//!   what makes every public method here safe.

mod chunk;
mod index;
mod versions;

use std::num::NonZeroU32;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;

use self::chunk::{ALIGNMENT, Chunk};
use self::index::HashIndex;
use self::versions::{Grade, Links};
use crate::entry::{Kind, Timestamp};
use crate::filter::frozen::Fingerprint;
use crate::prefetch::prefetch_bytes;
use crate::slice::Bytes;

const MAX_CHUNK_BYTES: usize = 2 << 20;
const OFFSET_BITS: u32 = (MAX_CHUNK_BYTES / ALIGNMENT).ilog2();
const MIN_CHUNK_BYTES: usize = 1 << 10;
/// A value this long has an allocation of its own, which readers share in place of a copy.
const SHARED_VALUE_BYTES: usize = 4 << 10;

/// Names a node by its chunk, counted from 1, and its offset there.
#[derive(Clone, Copy)]
struct Address(NonZeroU32);

/// A key's place in the hash index. It keeps it for ever.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct KeySlot(u32);

/// Lies before the key and the value.
struct Header {
    expires_at: Timestamp,
    seq_offset: u32,
    links: Links,
    previous: Option<Address>,
    key_len: u32,
    /// From [`SHARED_VALUE_BYTES`] on, the key is followed by an `Arc<[u8]>` and not by the value.
    value_len: u16,
    tag: Tag,
    grade: Grade,
}

/// A [`Kind`] without its expiry.
#[derive(Clone, Copy)]
enum Tag {
    Value,
    Blob,
    Delete,
}

const _: () = assert!(size_of::<Header>() == 32);

/// One version of a key.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    arena: &'a Arena,
    /// The whole node may be read through this.
    start: NonNull<Header>,
}

// SAFETY: it is a shared reference to a node that never changes.
unsafe impl Send for Node<'_> {}

impl<'a> Node<'a> {
    #[inline]
    pub fn key(&self) -> &'a [u8] {
        // SAFETY: `push` wrote the key after the header.
        unsafe { std::slice::from_raw_parts(self.after_header(0), self.header().key_len as usize) }
    }

    #[inline(always)]
    pub fn value(&self) -> Bytes<'a> {
        let Header { key_len, value_len, .. } = *self.header();
        let start = self.after_header(key_len as usize);
        if usize::from(value_len) >= SHARED_VALUE_BYTES {
            // SAFETY: `push` wrote an `Arc` here, which lives until the arena is dropped.
            let shared =
                unsafe { start.cast::<std::mem::ManuallyDrop<Arc<[u8]>>>().read_unaligned() };
            return Bytes::Shared(Arc::clone(&shared));
        }
        // SAFETY: `push` wrote the value after the key.
        Bytes::Borrowed(unsafe { std::slice::from_raw_parts(start, value_len.into()) })
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        let Header { tag, expires_at, .. } = *self.header();
        match tag {
            Tag::Value => Kind::Value { expires_at },
            Tag::Blob => Kind::Blob { expires_at },
            Tag::Delete => Kind::Delete,
        }
    }

    /// Counts from the last write before the memtable.
    #[inline]
    pub fn seq_offset(&self) -> u32 {
        self.header().seq_offset
    }

    /// The node written just before this one, whatever its key.
    #[inline]
    pub fn previous(&self) -> Option<Self> {
        self.header().previous.map(|address| self.arena.node(address))
    }

    #[inline]
    fn header(&self) -> &'a Header {
        // SAFETY: the node was written before its address existed, and never changes.
        unsafe { self.start.as_ref() }
    }

    #[inline]
    fn after_header(&self, bytes: usize) -> *const u8 {
        self.start.as_ptr().cast::<u8>().wrapping_add(size_of::<Header>() + bytes)
    }
}

pub struct Arena {
    chunks: Box<[OnceLock<Chunk>]>,
    index: HashIndex,
    /// The newest node's address. It changes at every write, so gets must not share its cache line.
    last: CachePadded<AtomicU32>,
    /// Keeps the shared values alive.
    shared: parking_lot::Mutex<Vec<Arc<[u8]>>>,
}

impl Arena {
    /// The key's newest version.
    #[inline]
    pub fn get(&self, key: &[u8], fingerprint: Fingerprint) -> Option<Node<'_>> {
        if !self.index.may_hold(fingerprint) {
            return None;
        }
        Some(self.node(self.probe(key, fingerprint).newest?))
    }

    /// The newest version of the key that has taken `slot`.
    #[inline]
    pub fn newest(&self, slot: KeySlot) -> Node<'_> {
        self.node(self.index.newest(slot))
    }

    /// The fingerprint of the key that has taken `slot`.
    #[inline]
    pub fn fingerprint(&self, slot: KeySlot) -> Fingerprint {
        self.index.fingerprint(slot)
    }

    /// The key in each slot of the hash index, if it has one.
    pub fn keys_by_hash(&self) -> impl ExactSizeIterator<Item = Option<&[u8]>> {
        self.index.slots().map(|newest| Some(self.node(newest?).key()))
    }

    /// The node that was written last.
    pub fn last(&self) -> Option<Node<'_>> {
        NonZeroU32::new(self.last.load(Acquire)).map(|bits| self.node(Address(bits)))
    }

    /// Requests what [`Self::get`] reads for an absent key.
    #[inline]
    pub fn prefetch_for_get(&self, fingerprint: Fingerprint) {
        self.index.prefetch_mark(fingerprint);
    }

    #[inline]
    pub fn prefetch_for_push(&self, fingerprint: Fingerprint) {
        self.index.prefetch(fingerprint);
    }

    #[inline]
    pub fn prefetch_slot(&self, slot: KeySlot) {
        self.index.prefetch_slot(slot);
    }

    #[inline]
    fn probe(&self, key: &[u8], fingerprint: Fingerprint) -> index::Probe {
        self.index.probe(fingerprint, |address| self.node(address).key() == key)
    }

    #[inline]
    fn node(&self, address: Address) -> Node<'_> {
        let bits = address.0.get() as usize;
        let chunk = self.chunks[(bits >> OFFSET_BITS) - 1].get().expect("an address has a chunk");
        // SAFETY: `allocate` made the address, so the offset lies within the chunk.
        let start = unsafe { chunk.start().add(bits % (1 << OFFSET_BITS) * ALIGNMENT) };
        Node { arena: self, start: start.cast() }
    }
}

/// A version on its way into an arena.
pub struct NewVersion<'a> {
    pub key: &'a [u8],
    pub fingerprint: Fingerprint,
    pub seq_offset: u32,
    pub kind: Kind,
    pub value: &'a [u8],
}

/// The right to write to one arena.
pub struct ArenaWriter {
    arena: Arc<Arena>,
    max_chunk_bytes: usize,
    chunk_count: usize,
    /// The chunk that small nodes go to, and its free part.
    open_chunk: usize,
    free: Range<usize>,
    chunk_bytes: usize,
    shared_bytes: usize,
    /// Until this much is used, the index may have pages that nothing has touched.
    young_bytes: usize,
    keys: usize,
    max_keys: usize,
    last: Option<Address>,
}

impl ArenaWriter {
    /// An arena for nodes that total at most `capacity_bytes`, itself at most 4 GiB.
    pub fn new(capacity_bytes: usize, max_keys: usize) -> Self {
        let max_chunk_bytes = (capacity_bytes / 8).clamp(MIN_CHUNK_BYTES, MAX_CHUNK_BYTES);
        // Each chunk adds a quarter to the total, or holds a quarter of the largest size.
        let growth_steps = 4 * (max_chunk_bytes / MIN_CHUNK_BYTES).ilog2() as usize + 8;
        let most_chunks = growth_steps + 4 * capacity_bytes.div_ceil(max_chunk_bytes);
        let arena = Arena {
            chunks: (0..most_chunks).map(|_| OnceLock::new()).collect(),
            index: HashIndex::new(max_keys),
            last: CachePadded::default(),
            shared: Default::default(),
        };
        Self {
            arena: Arc::new(arena),
            max_chunk_bytes,
            chunk_count: 0,
            open_chunk: 0,
            free: 0..0,
            chunk_bytes: 0,
            shared_bytes: 0,
            young_bytes: capacity_bytes / 16,
            keys: 0,
            max_keys,
            last: None,
        }
    }

    pub fn arena(&self) -> &Arc<Arena> {
        &self.arena
    }

    /// The memory that can no longer be given to new nodes.
    #[inline]
    pub fn used_bytes(&self) -> usize {
        self.chunk_bytes - self.free.len() + self.shared_bytes
    }

    /// The distinct keys so far.
    #[inline]
    pub fn keys(&self) -> usize {
        self.keys
    }

    #[inline]
    pub fn keys_left(&self) -> usize {
        self.max_keys - self.keys
    }

    /// Adds a key's newest version.
    ///
    /// # Panics
    /// If the arena is full.
    #[inline]
    pub fn push(&mut self, NewVersion { key, fingerprint, seq_offset, kind, value }: NewVersion) {
        if self.used_bytes() < self.young_bytes {
            self.arena.index.touch(fingerprint);
        }
        let probe = self.arena.probe(key, fingerprint);
        self.keys += usize::from(probe.newest.is_none());
        assert!(self.keys <= self.max_keys, "the memtable has room");
        let shared = (value.len() >= SHARED_VALUE_BYTES).then(|| self.share(value));
        let inline_len = if shared.is_some() { size_of::<Arc<[u8]>>() } else { value.len() };
        let size_bytes = (size_of::<Header>() + key.len() + inline_len).next_multiple_of(ALIGNMENT);
        let (links, grade) = self.arena.link(&probe);
        let header = Header {
            expires_at: kind.expires_at(),
            seq_offset,
            links,
            previous: self.last,
            key_len: key.len().try_into().expect("a key is short"),
            value_len: value.len().min(SHARED_VALUE_BYTES) as u16,
            tag: match kind {
                Kind::Value { .. } => Tag::Value,
                Kind::Blob { .. } => Tag::Blob,
                Kind::Delete => Tag::Delete,
            },
            grade,
        };
        let address = self.allocate(size_bytes);
        let start = self.arena.node(address).start.as_ptr();
        // SAFETY: `allocate` gave us `size_bytes` aligned bytes that nobody else has seen.
        unsafe {
            start.write(header);
            let key_start = start.add(1).cast::<u8>();
            key_start.copy_from_nonoverlapping(key.as_ptr(), key.len());
            let value_start = key_start.add(key.len());
            match shared {
                Some(shared) => {
                    value_start.cast::<Arc<[u8]>>().write_unaligned(std::ptr::read(&shared));
                    self.arena.shared.lock().push(shared);
                }
                None => value_start.copy_from_nonoverlapping(value.as_ptr(), value.len()),
            }
        }
        // The next node will go here, and would wait for these lines.
        prefetch_bytes(start.cast::<u8>().wrapping_add(size_bytes + 64), size_bytes.min(256));
        self.arena.index.publish(probe.slot, fingerprint, address);
        self.arena.last.store(address.0.get(), Release);
        self.last = Some(address);
    }

    #[cold]
    fn share(&mut self, value: &[u8]) -> Arc<[u8]> {
        self.shared_bytes += value.len();
        value.into()
    }

    #[inline]
    fn allocate(&mut self, size_bytes: usize) -> Address {
        let address = |chunk: usize, offset: usize| {
            let bits = u32::try_from((chunk << OFFSET_BITS) + offset / ALIGNMENT);
            Address(bits.ok().and_then(NonZeroU32::new).expect("a memtable is at most 4 GiB"))
        };
        if size_bytes > self.free.len() {
            let chunk_bytes = self.chunk_bytes.clamp(MIN_CHUNK_BYTES, self.max_chunk_bytes);
            if size_bytes > chunk_bytes / 4 {
                return address(self.add_chunk(size_bytes), 0);
            }
            self.open_chunk = self.add_chunk(chunk_bytes);
            self.free = 0..chunk_bytes;
        }
        self.free.start += size_bytes;
        address(self.open_chunk, self.free.start - size_bytes)
    }

    #[cold]
    fn add_chunk(&mut self, size_bytes: usize) -> usize {
        self.arena.chunks[self.chunk_count].get_or_init(|| Chunk::new(size_bytes));
        self.chunk_bytes += size_bytes;
        self.chunk_count += 1;
        self.chunk_count
    }
}
