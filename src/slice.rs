//! Immutable bytes that own their memory, and bytes that are only on loan.

use std::borrow::Borrow;
use std::cell::UnsafeCell;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::sync::Arc;

/// An immutable key or value. It owns its bytes, is cheap to clone, and keeps no file or memtable alive.
///
/// Those from an [`Iter`](crate::Iter) may share a buffer of 4 KiB with their neighbours, so copy out
/// (`to_vec`) the few that you mean to keep of very many.
///
/// ```
/// let slice = chastka::Slice::from(&b"1815"[..]);
/// assert_eq!(slice, "1815");
/// assert_eq!(slice.to_vec(), b"1815");
/// ```
#[derive(Clone)]
pub struct Slice(Repr);

/// Copying this many bytes costs less than counting a reference up and down.
const INLINE_BYTES: usize = 24;

#[derive(Clone)]
#[repr(u32)]
enum Repr {
    Inline {
        len: u32,
        bytes: Words,
    },
    Heap(Arc<[u8]>),
    /// Part of a chunk, which a [`Copier`] has filled and will not write to again.
    Part {
        len: u32,
        start: usize,
        chunk: Arc<Chunk>,
    },
}

/// Written and moved a word at a time, which the processor can forward from store to load.
#[derive(Clone, Copy)]
#[repr(align(8))]
struct Words([[u8; 8]; INLINE_BYTES / 8]);

impl Slice {
    #[inline(always)]
    fn inline(bytes: &[u8]) -> Self {
        #[inline(always)]
        fn word(bytes: &[u8], index: usize) -> [u8; 8] {
            let rest = bytes.get(8 * index..).unwrap_or_default();
            let word = match (rest.first_chunk(), bytes.last_chunk()) {
                (Some(whole), _) => u64::from_le_bytes(*whole),
                _ if rest.is_empty() => 0,
                (None, Some(last)) => u64::from_le_bytes(*last) >> (64 - 8 * rest.len()),
                (None, None) => rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
            };
            word.to_le_bytes()
        }
        Self(Repr::Inline {
            len: bytes.len() as u32,
            bytes: Words([word(bytes, 0), word(bytes, 1), word(bytes, 2)]),
        })
    }
}

impl Default for Slice {
    #[inline]
    fn default() -> Self {
        Self::inline(&[])
    }
}

impl Deref for Slice {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Repr::Inline { len, bytes } => {
                &bytes.0.as_flattened()[..(*len as usize).min(INLINE_BYTES)]
            }
            Repr::Heap(bytes) => bytes,
            // SAFETY: the copier wrote these bytes before it made the slice, and only writes others.
            Repr::Part { len, start, chunk } => unsafe {
                std::slice::from_raw_parts(chunk.start().add(*start), *len as usize)
            },
        }
    }
}

impl From<Arc<[u8]>> for Slice {
    #[inline]
    fn from(bytes: Arc<[u8]>) -> Self {
        Self(Repr::Heap(bytes))
    }
}

impl From<&[u8]> for Slice {
    #[inline(always)]
    fn from(bytes: &[u8]) -> Self {
        if bytes.len() <= INLINE_BYTES {
            Self::inline(bytes)
        } else {
            Arc::<[u8]>::from(bytes).into()
        }
    }
}

impl From<Vec<u8>> for Slice {
    fn from(bytes: Vec<u8>) -> Self {
        bytes.as_slice().into()
    }
}

impl From<Slice> for Vec<u8> {
    fn from(slice: Slice) -> Self {
        slice.to_vec()
    }
}

impl AsRef<[u8]> for Slice {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Borrow<[u8]> for Slice {
    #[inline]
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl<T: AsRef<[u8]> + ?Sized> PartialEq<T> for Slice {
    #[inline]
    fn eq(&self, other: &T) -> bool {
        **self == *other.as_ref()
    }
}

impl Eq for Slice {}

impl PartialOrd for Slice {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Slice {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        (**self).cmp(other)
    }
}

impl Hash for Slice {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl fmt::Debug for Slice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b\"{}\"", self.escape_ascii())
    }
}

const CHUNK_BYTES: usize = 4 << 10;

struct Chunk(UnsafeCell<[MaybeUninit<u8>; CHUNK_BYTES]>);

// SAFETY: one copier writes to it, and only to bytes that no slice covers.
unsafe impl Sync for Chunk {}
// A panic cannot leave the bytes of a slice half written.
impl std::panic::RefUnwindSafe for Chunk {}

impl Chunk {
    #[inline]
    fn start(&self) -> *mut u8 {
        self.0.get().cast()
    }
}

/// Makes many slices, with one allocation for each few kilobytes of them.
pub struct Copier {
    chunk: Option<Arc<Chunk>>,
    used_bytes: usize,
    /// The first few slices get allocations of their own, so that a short scan pins no chunk.
    singles_left: u8,
}

impl Default for Copier {
    fn default() -> Self {
        Self { chunk: None, used_bytes: CHUNK_BYTES, singles_left: 8 }
    }
}

impl Copier {
    #[inline(always)]
    pub fn copy(&mut self, bytes: &[u8]) -> Slice {
        if bytes.len() <= INLINE_BYTES {
            return Slice::inline(bytes);
        }
        let has_room = bytes.len() <= CHUNK_BYTES - self.used_bytes || self.renew(bytes.len());
        let Some(chunk) = self.chunk.as_ref().filter(|_| has_room) else {
            return Slice(Repr::Heap(bytes.into()));
        };
        let start = self.used_bytes;
        self.used_bytes += bytes.len();
        // SAFETY: the place lies within the chunk, past every part that a slice covers.
        unsafe { chunk.start().add(start).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Slice(Repr::Part { len: bytes.len() as u32, start, chunk: chunk.clone() })
    }

    /// Starts an empty chunk for `len` bytes, unless those are better off by themselves.
    #[cold]
    fn renew(&mut self, len: usize) -> bool {
        if len > CHUNK_BYTES / 2 || self.singles_left > 0 {
            self.singles_left = self.singles_left.saturating_sub(1);
            return false;
        }
        // A chunk whose slices are all gone is used again.
        if self.chunk.as_mut().and_then(Arc::get_mut).is_none() {
            // SAFETY: a chunk's bytes need no values.
            self.chunk = Some(unsafe { Arc::new_uninit().assume_init() });
        }
        self.used_bytes = 0;
        true
    }
}

/// Bytes that can become a [`Slice`], but are not copied until they do.
pub enum Bytes<'a> {
    Borrowed(&'a [u8]),
    Shared(Arc<[u8]>),
}

impl Bytes<'_> {
    #[inline(always)]
    pub fn into_slice(self) -> Slice {
        match self {
            Self::Borrowed(bytes) => bytes.into(),
            Self::Shared(bytes) => bytes.into(),
        }
    }
}

impl Deref for Bytes<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }
}

/// Makes `len` shared bytes in place: `fill` gets them as zeros.
pub fn fill_shared<E>(
    len: usize,
    fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
) -> Result<Arc<[u8]>, E> {
    // SAFETY: zero is a valid `u8`.
    let mut bytes = unsafe { Arc::<[u8]>::new_zeroed_slice(len).assume_init() };
    fill(Arc::get_mut(&mut bytes).expect("nobody else has it yet"))?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_short_length_is_copied_exactly() {
        let bytes: Vec<u8> = (1..40).collect();
        for len in 0..bytes.len() {
            assert_eq!(Slice::from(&bytes[..len]).to_vec(), bytes[..len]);
        }
    }

    #[test]
    fn a_copier_never_overwrites_a_slice_that_is_kept() {
        let (mut random, mut copier) = (fastrand::Rng::with_seed(1), Copier::default());
        let mut kept = Vec::new();
        for round in 0..20_000 {
            let longest = [60, 300, 5000][round % 50 / 24];
            let bytes = vec![round as u8; random.usize(..longest)];
            let slice = copier.copy(&bytes);
            kept.extend((random.u8(..40) == 0).then_some((slice, bytes)));
        }
        assert!(kept.len() > 300 && kept.iter().all(|(slice, bytes)| slice == bytes));
    }
}
