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
/// A slice keeps one table or buffer alive, so copy out (`to_vec`) what you mean to keep for long.
///
/// ```
/// let slice = chastka::Slice::from(&b"1815"[..]);
/// assert_eq!(slice, "1815");
/// assert_eq!(slice.to_vec(), b"1815");
/// ```
#[derive(Clone)]
pub struct Slice {
    bytes: NonNull<[u8]>,
    keeper: Keeper,
}

/// What keeps a slice's memory alive.
#[derive(Clone)]
#[expect(dead_code, reason = "held only to be dropped")]
enum Keeper {
    /// The box makes the pointer thin, which keeps a slice at four words.
    Foreign(Arc<Box<dyn Send + Sync>>),
    Heap(Arc<[u8]>),
}

// SAFETY: the bytes never change, and the keeper is `Send + Sync`.
unsafe impl Send for Slice {}
// SAFETY: as above.
unsafe impl Sync for Slice {}

impl Slice {
    /// A slice over memory that `owner` keeps alive.
    ///
    /// # Safety
    /// `bytes` must stay allocated until `owner` is dropped, and any part of it that has been
    /// read through this slice, or shared from it, must never be written again.
    pub(crate) unsafe fn foreign(bytes: NonNull<[u8]>, owner: impl Send + Sync + 'static) -> Self {
        Self { bytes, keeper: Keeper::Foreign(Arc::new(Box::new(owner))) }
    }

    /// The memory's address, without reading it.
    #[inline]
    pub(crate) fn raw(&self) -> NonNull<[u8]> {
        self.bytes
    }

    /// An owned handle on `part`, which must lie within this slice.
    #[inline]
    pub(crate) fn share(&self, part: &[u8]) -> Self {
        let offset = part.as_ptr().addr().wrapping_sub(self.bytes.addr().get());
        assert!(offset <= self.bytes.len() && part.len() <= self.bytes.len() - offset);
        Self { bytes: NonNull::from(part), keeper: self.keeper.clone() }
    }
}

impl Deref for Slice {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: every constructor ties `bytes` to the keeper.
        unsafe { self.bytes.as_ref() }
    }
}

impl From<Arc<[u8]>> for Slice {
    #[inline]
    fn from(bytes: Arc<[u8]>) -> Self {
        Self { bytes: NonNull::from(&*bytes), keeper: Keeper::Heap(bytes) }
    }
}

impl From<&[u8]> for Slice {
    fn from(bytes: &[u8]) -> Self {
        Arc::<[u8]>::from(bytes).into()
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

/// Bytes that can become a [`Slice`], but touch no reference count until they do.
pub enum Bytes<'a> {
    Borrowed { bytes: &'a [u8], within: &'a Slice },
    Owned(Slice),
}

impl Bytes<'_> {
    #[inline]
    pub fn into_slice(self) -> Slice {
        match self {
            Self::Borrowed { bytes, within } => within.share(bytes),
            Self::Owned(slice) => slice,
        }
    }
}

impl Deref for Bytes<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed { bytes, .. } => bytes,
            Self::Owned(slice) => slice,
        }
    }
}
