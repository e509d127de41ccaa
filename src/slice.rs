//! Bytes that share their memory with the table or memtable that they came from.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;

/// An immutable key or value. It is cheap to clone, and stays valid after its database closes.
///
/// A slice may keep one table or buffer alive, so copy out (`to_vec`) what you mean to keep for long.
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
    Inline { len: u32, bytes: Words },
    Shared(Memory),
    Heap(Arc<[u8]>),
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

impl Deref for Slice {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Repr::Inline { len, bytes } => {
                &bytes.0.as_flattened()[..(*len as usize).min(INLINE_BYTES)]
            }
            Repr::Shared(memory) => memory,
            Repr::Heap(bytes) => bytes,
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
    #[inline]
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

/// Memory that something else owns: a mapped table, or a chunk of a memtable.
#[derive(Clone)]
pub struct Memory {
    bytes: NonNull<[u8]>,
    /// The box makes the pointer thin, which keeps a slice at four words.
    owner: Arc<Box<dyn Send + Sync>>,
}

// SAFETY: the bytes that can be read never change, and the owner is `Send + Sync`.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    /// # Safety
    /// `bytes` must stay allocated until `owner` is dropped, and any part of it that has been
    /// read through this, or shared from it, must never be written again.
    pub unsafe fn new(bytes: NonNull<[u8]>, owner: impl Send + Sync + 'static) -> Self {
        Self { bytes, owner: Arc::new(Box::new(owner)) }
    }

    /// The memory's address, without reading it.
    #[inline]
    pub fn raw(&self) -> NonNull<[u8]> {
        self.bytes
    }

    /// An owned handle on `part`, which must lie within this memory.
    #[inline(always)]
    pub fn share(&self, part: &[u8]) -> Slice {
        if part.len() <= INLINE_BYTES {
            return Slice::inline(part);
        }
        let offset = part.as_ptr().addr().wrapping_sub(self.bytes.addr().get());
        assert!(offset <= self.bytes.len() && part.len() <= self.bytes.len() - offset);
        Slice(Repr::Shared(Self { bytes: NonNull::from(part), owner: self.owner.clone() }))
    }
}

impl Deref for Memory {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: promised to `new`, or checked in `share`.
        unsafe { self.bytes.as_ref() }
    }
}

/// Bytes that can become a [`Slice`], but touch no reference count until they do.
pub enum Bytes<'a> {
    Borrowed { bytes: &'a [u8], within: &'a Memory },
    Owned(Arc<[u8]>),
}

impl Bytes<'_> {
    #[inline(always)]
    pub fn into_slice(self) -> Slice {
        match self {
            Self::Borrowed { bytes, within } => within.share(bytes),
            Self::Owned(bytes) => bytes.into(),
        }
    }
}

impl Deref for Bytes<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed { bytes, .. } => bytes,
            Self::Owned(bytes) => bytes,
        }
    }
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
}
