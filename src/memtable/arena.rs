//! Append-only storage for a memtable's versions: one writer, any number of readers.
//!
//! A node is written once, before its [`Address`] exists, and never again. Addresses travel to
//! other threads only through release stores, so whoever holds one may read its node.

use std::num::NonZeroU32;
use std::sync::OnceLock;

use super::block::{ALIGNMENT, Block};
use crate::entry::Timestamp;
use crate::prefetch::prefetch_bytes;
use crate::slice::Memory;

const MAX_CHUNK_BYTES: usize = 2 << 20;
const OFFSET_BITS: u32 = (MAX_CHUNK_BYTES / ALIGNMENT).ilog2();
const MIN_CHUNK_BYTES: usize = 1 << 10;

/// Names a node by its chunk, counted from 1, and its offset there. It means nothing in another arena.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address(NonZeroU32);

impl Address {
    pub fn to_bits(self) -> u32 {
        self.0.get()
    }

    /// # Safety
    /// `bits` must be zero, or come from [`Self::to_bits`] by way of an acquire load.
    #[inline]
    pub unsafe fn from_bits(bits: u32) -> Option<Self> {
        NonZeroU32::new(bits).map(Self)
    }
}

/// What a node records besides its key and value.
#[derive(Clone, Copy)]
pub struct Header {
    pub expires_at: Timestamp,
    /// Counts from the last write before the memtable.
    pub seq_offset: u32,
    /// The key's slot in the hash index.
    pub slot: u32,
    /// The same key's previous version.
    pub older: Option<Address>,
    /// The node written just before this one, whatever its key.
    pub previous: Option<Address>,
}

/// Lies before the key and the value.
struct Prefix {
    header: Header,
    key_len: u32,
    value_len: u32,
}

/// One version of a key.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub header: &'a Header,
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub chunk: &'a Memory,
}

pub struct Arena {
    /// Never read as a whole: parts of each are still to be written.
    chunks: Box<[OnceLock<Memory>]>,
}

/// The writer's place in one [`Arena`].
pub struct Allocator {
    max_chunk_bytes: usize,
    chunk_count: usize,
    /// The chunk that small nodes go to, and its free part.
    open_chunk: usize,
    free: std::ops::Range<usize>,
    /// All chunks together.
    allocated_bytes: usize,
}

impl Allocator {
    /// The memory that can no longer be given to new nodes.
    pub fn used_bytes(&self) -> usize {
        self.allocated_bytes - self.free.len()
    }
}

impl Arena {
    /// An arena for nodes that total at most `capacity_bytes`, itself at most 4 GiB.
    pub fn new(capacity_bytes: usize) -> (Self, Allocator) {
        let max_chunk_bytes = (capacity_bytes / 8).clamp(MIN_CHUNK_BYTES, MAX_CHUNK_BYTES);
        // Each chunk adds a quarter to the total, or holds a quarter of the largest size.
        let growth_steps = 4 * (max_chunk_bytes / MIN_CHUNK_BYTES).ilog2() as usize + 8;
        let most_chunks = growth_steps + 4 * capacity_bytes.div_ceil(max_chunk_bytes);
        let chunks = (0..most_chunks).map(|_| OnceLock::new()).collect();
        let allocator = Allocator {
            max_chunk_bytes,
            chunk_count: 0,
            open_chunk: 0,
            free: 0..0,
            allocated_bytes: 0,
        };
        (Self { chunks }, allocator)
    }

    /// `allocator` must be the one that was made with this arena.
    #[inline]
    pub fn push(
        &self,
        allocator: &mut Allocator,
        header: Header,
        key: &[u8],
        value: &[u8],
    ) -> Address {
        let size_bytes =
            (size_of::<Prefix>() + key.len() + value.len()).next_multiple_of(ALIGNMENT);
        let address = self.allocate(allocator, size_bytes);
        let prefix = Prefix { header, key_len: key.len() as u32, value_len: value.len() as u32 };
        let start = self.locate(address).1;
        // SAFETY: `allocate` gave us `size_bytes` aligned bytes that nobody else has seen.
        unsafe {
            start.cast::<Prefix>().write(prefix);
            let key_start = start.add(size_of::<Prefix>());
            key_start.copy_from_nonoverlapping(key.as_ptr(), key.len());
            key_start.add(key.len()).copy_from_nonoverlapping(value.as_ptr(), value.len());
        }
        // The next node will go here, and would wait for these lines.
        prefetch_bytes(start.wrapping_add(size_bytes + 64), size_bytes.min(256));
        address
    }

    /// `address` must come from this arena.
    #[inline]
    pub fn node(&self, address: Address) -> Node<'_> {
        let (chunk, start) = self.locate(address);
        // SAFETY: `push` wrote this node before the address was published, and it never changes.
        unsafe {
            let Prefix { header, key_len, value_len } = &*start.cast::<Prefix>();
            let key_start = start.add(size_of::<Prefix>());
            let key = std::slice::from_raw_parts(key_start, *key_len as usize);
            let value = std::slice::from_raw_parts(key_start.add(key.len()), *value_len as usize);
            Node { header, key, value, chunk }
        }
    }

    #[inline]
    fn locate(&self, address: Address) -> (&Memory, *mut u8) {
        let bits = address.to_bits() as usize;
        let chunk = self.chunks[(bits >> OFFSET_BITS) - 1].get().expect("an address has a chunk");
        let offset = bits % (1 << OFFSET_BITS) * ALIGNMENT;
        (chunk, chunk.raw().as_ptr().cast::<u8>().wrapping_add(offset))
    }

    #[inline]
    fn allocate(&self, allocator: &mut Allocator, size_bytes: usize) -> Address {
        let address = |chunk: usize, offset: usize| {
            let bits = u32::try_from((chunk << OFFSET_BITS) + offset / ALIGNMENT);
            Address(bits.ok().and_then(NonZeroU32::new).expect("a memtable is at most 4 GiB"))
        };
        if size_bytes > allocator.free.len() {
            let chunk_bytes =
                allocator.allocated_bytes.clamp(MIN_CHUNK_BYTES, allocator.max_chunk_bytes);
            if size_bytes > chunk_bytes / 4 {
                return address(self.add_chunk(allocator, size_bytes), 0);
            }
            allocator.open_chunk = self.add_chunk(allocator, chunk_bytes);
            allocator.free = 0..chunk_bytes;
        }
        allocator.free.start += size_bytes;
        address(allocator.open_chunk, allocator.free.start - size_bytes)
    }

    #[cold]
    fn add_chunk(&self, allocator: &mut Allocator, size_bytes: usize) -> usize {
        let block = Block::new(size_bytes);
        // SAFETY: the block owns the memory, and only finished nodes are ever shared from it.
        let chunk = unsafe { Memory::new(block.raw(), block) };
        assert!(
            self.chunks[allocator.chunk_count].set(chunk).is_ok(),
            "an arena has one allocator"
        );
        allocator.allocated_bytes += size_bytes;
        allocator.chunk_count += 1;
        allocator.chunk_count
    }
}
