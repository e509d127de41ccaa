//! A batch of writes, held in the form in which the log stores it.

use smallvec::SmallVec;

use super::{BlobRef, KeyRange, KeyspaceId, Kind, MAX_VALUE_BYTES, Timestamp, check_key};
use crate::codec::{Decoder, Encode};
use crate::error::{Error, Result};
use crate::filter::frozen::{Fingerprint, KeyHasher};

const INSERT: u8 = 1;
const INSERT_UNTIL: u8 = 2;
const REMOVE: u8 = 3;
const REMOVE_RANGE: u8 = 4;
const INSERT_BLOB: u8 = 5;
/// A kind, two lengths and an expiry.
const MAX_FRAMING_BYTES: usize = 17;

/// Refuses a value that is too long.
#[inline]
pub fn check_value(value: &[u8]) -> Result<()> {
    #[cold]
    fn too_long(len: usize) -> Error {
        Error::invalid(format!("a value of {len} bytes is past the limit of {MAX_VALUE_BYTES}"))
    }
    if value.len() <= MAX_VALUE_BYTES { Ok(()) } else { Err(too_long(value.len())) }
}

/// What a write does.
pub enum Change<'a> {
    /// A new version of the key. A delete's value is empty.
    Set { kind: Kind, value: &'a [u8] },
    /// Deletes from the key up to `end`.
    RemoveUpTo { end: &'a [u8] },
}

/// One write of a batch.
pub struct Write<'a> {
    pub key: &'a [u8],
    pub change: Change<'a>,
}

impl<'a> Write<'a> {
    #[inline]
    fn decode(decoder: &mut Decoder<'a>) -> Option<Self> {
        let (kind, key) = (decoder.u8()?, decoder.bytes()?);
        let change = match kind {
            INSERT => Change::Set { kind: Kind::LASTING, value: decoder.bytes()? },
            INSERT_UNTIL => Change::Set {
                value: decoder.bytes()?,
                kind: Kind::Value { expires_at: Timestamp(decoder.u64()?) },
            },
            INSERT_BLOB => Change::Set {
                value: decoder.bytes()?,
                kind: Kind::Blob { expires_at: Timestamp(decoder.u64()?) },
            },
            REMOVE => Change::Set { kind: Kind::Delete, value: &[] },
            REMOVE_RANGE => Change::RemoveUpTo { end: decoder.bytes()? },
            _ => return None,
        };
        Some(Self { key, change })
    }
}

/// A place between two writes of a batch.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    writes: usize,
    offset: usize,
    footprint_bytes: usize,
}

impl Mark {
    /// How many writes lie between `earlier` and this place.
    pub fn writes_since(self, earlier: Self) -> usize {
        self.writes.saturating_sub(earlier.writes)
    }
}

/// Writes that commit together, each with its key's fingerprint.
#[derive(Clone)]
pub struct WriteBatch {
    hasher: KeyHasher,
    encoded: SmallVec<u8, 256>,
    fingerprints: SmallVec<Fingerprint, 4>,
    footprint_bytes: usize,
    longest_value_bytes: usize,
    has_blobs: bool,
}

impl WriteBatch {
    /// The most memory that one batch may need in a memtable: 4 GiB, or 2 GiB with 32-bit addresses,
    /// where no allocation is larger and a sum with a memtable's size must not overflow.
    pub const MAX_FOOTPRINT_BYTES: usize = u32::MAX as usize & isize::MAX as usize;
    /// What a memtable needs for a new key, besides the bytes of the key and value.
    pub const WRITE_OVERHEAD_BYTES: usize = 128;
    /// What a memtable needs to index a range delete, besides its bounds.
    pub const RANGE_DELETE_OVERHEAD_BYTES: usize = 1024;

    #[inline]
    pub fn new(hasher: KeyHasher) -> Self {
        Self {
            hasher,
            encoded: SmallVec::new(),
            fingerprints: SmallVec::new(),
            footprint_bytes: 0,
            longest_value_bytes: 0,
            has_blobs: false,
        }
    }

    /// An empty batch of the same database.
    pub fn empty_like(&self) -> Self {
        Self::new(self.hasher)
    }

    /// Reads a batch back from the log. `None` if it is malformed.
    pub fn decode(hasher: KeyHasher, encoded: &[u8]) -> Option<Self> {
        let mut batch = Self::new(hasher);
        let mut decoder = Decoder(encoded);
        while !decoder.is_empty() {
            batch.push(Write::decode(&mut decoder)?).ok()?;
        }
        (batch.encoded() == encoded).then_some(batch)
    }

    /// Adds a write of another batch.
    pub fn push(&mut self, Write { key, change }: Write) -> Result<()> {
        match change {
            Change::Set { kind, value } => {
                let (keyspace, user_key) = KeyspaceId::split(key)
                    .ok_or_else(|| Error::invalid("a key has no keyspace"))?;
                self.set(keyspace, user_key, value, kind)
            }
            Change::RemoveUpTo { end } => {
                self.remove_range(&KeyRange { start: key.into(), end: end.into() })
            }
        }
    }

    /// Adds a value. A refused write leaves the batch as it was.
    #[inline]
    pub fn insert(
        &mut self,
        keyspace: KeyspaceId,
        key: &[u8],
        value: &[u8],
        expires_at: Timestamp,
    ) -> Result<()> {
        self.set(keyspace, key, value, Kind::Value { expires_at })
    }

    /// Adds a delete.
    #[inline]
    pub fn remove(&mut self, keyspace: KeyspaceId, key: &[u8]) -> Result<()> {
        self.set(keyspace, key, &[], Kind::Delete)
    }

    #[inline]
    fn set(&mut self, keyspace: KeyspaceId, key: &[u8], value: &[u8], kind: Kind) -> Result<()> {
        check_key(key)?;
        check_value(value)?;
        let key_len = keyspace.prefix_len() + key.len();
        self.grow_footprint(key_len + value.len() + Self::WRITE_OVERHEAD_BYTES)?;
        let tag = match kind {
            Kind::LASTING => INSERT,
            Kind::Value { .. } => INSERT_UNTIL,
            Kind::Blob { .. } => {
                self.has_blobs = true;
                INSERT_BLOB
            }
            Kind::Delete => REMOVE,
        };
        self.longest_value_bytes = self.longest_value_bytes.max(value.len());
        let out = &mut self.encoded;
        let needed_bytes = out.len() + key_len + value.len() + MAX_FRAMING_BYTES;
        if needed_bytes > out.capacity() {
            // `reserve` would round one large value up to a power of two.
            out.grow(needed_bytes.max(out.capacity() + out.capacity() / 2));
        }
        out.put_u8(tag);
        out.put_varint(key_len as u64);
        out.put_varint(keyspace.0);
        out.put(key);
        let key_end = out.len();
        if tag != REMOVE {
            out.put_bytes(value);
        }
        if tag == INSERT_UNTIL || tag == INSERT_BLOB {
            out.put(&kind.expires_at().0.to_le_bytes());
        }
        self.fingerprints.push(self.hasher.fingerprint(&out[key_end - key_len..key_end]));
        Ok(())
    }

    /// Adds a range delete, unless the range is empty.
    pub fn remove_range(&mut self, range: &KeyRange) -> Result<()> {
        if !range.is_empty() {
            self.grow_footprint(
                range.start.len() + range.end.len() + Self::RANGE_DELETE_OVERHEAD_BYTES,
            )?;
            self.encoded.put_u8(REMOVE_RANGE);
            range.encode(&mut self.encoded);
            self.fingerprints.push(Fingerprint::from_bits(0));
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.fingerprints.len()
    }

    pub fn is_empty(&self) -> bool {
        self.fingerprints.is_empty()
    }

    pub fn encoded(&self) -> &[u8] {
        &self.encoded
    }

    /// One for each write. That of a range delete means nothing.
    pub fn fingerprints(&self) -> &[Fingerprint] {
        &self.fingerprints
    }

    /// The most memory that the batch needs in a memtable.
    pub fn footprint_bytes(&self) -> usize {
        self.footprint_bytes
    }

    /// No value in the batch is longer.
    #[inline]
    pub fn longest_value_bytes(&self) -> usize {
        self.longest_value_bytes
    }

    /// The references that stand for large values.
    pub fn blobs(&self) -> impl Iterator<Item = BlobRef> {
        let writes = self.writes_from(if self.has_blobs { Mark::default() } else { self.end() });
        writes.filter_map(|(write, _)| match write.change {
            Change::Set { kind: Kind::Blob { .. }, value } => Some(BlobRef::decode(value)),
            _ => None,
        })
    }

    /// Replaces the reference that the write at `mark` holds.
    pub fn set_blob_at(&mut self, mark: Mark, blob: &BlobRef) {
        let mut rest = Decoder(&self.encoded[mark.offset..]);
        let change = Write::decode(&mut rest).map(|write| write.change);
        assert!(matches!(change, Some(Change::Set { kind: Kind::Blob { .. }, .. })));
        let end = self.encoded.len() - rest.0.len() - size_of::<Timestamp>();
        self.encoded[end - BlobRef::BYTES..end].copy_from_slice(&blob.encode());
    }

    /// The part of the footprint that the writes from `mark` on have.
    pub fn footprint_bytes_from(&self, mark: Mark) -> usize {
        self.footprint_bytes - mark.footprint_bytes
    }

    /// The place after the last write so far.
    pub fn end(&self) -> Mark {
        Mark {
            writes: self.len(),
            offset: self.encoded.len(),
            footprint_bytes: self.footprint_bytes,
        }
    }

    /// Drops the writes from `mark` on.
    pub fn truncate(&mut self, mark: Mark) {
        self.encoded.truncate(mark.offset);
        self.fingerprints.truncate(mark.writes);
        self.footprint_bytes = mark.footprint_bytes;
    }

    #[inline]
    pub fn writes_from(&self, mark: Mark) -> impl Iterator<Item = (Write<'_>, Fingerprint)> {
        let mut decoder = Decoder(&self.encoded[mark.offset..]);
        self.fingerprints[mark.writes..].iter().map(move |&fingerprint| {
            (Write::decode(&mut decoder).expect("a batch decodes what it encoded"), fingerprint)
        })
    }

    #[inline]
    fn grow_footprint(&mut self, bytes: usize) -> Result<()> {
        if bytes > Self::MAX_FOOTPRINT_BYTES - self.footprint_bytes {
            let limit_gib = Self::MAX_FOOTPRINT_BYTES.div_ceil(1 << 30);
            return Err(Error::invalid(format!("the batch is past the limit of {limit_gib} GiB")));
        }
        self.footprint_bytes += bytes;
        Ok(())
    }
}
