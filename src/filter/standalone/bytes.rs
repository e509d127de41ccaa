//! The portable form: a header, the table as it lies in memory, and a CRC-32 of both.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::rebuild::{MAX_QUOTIENT_BITS, SortedBuilder};
use super::{QuotientFilter, capacity_of};
use crate::error::{Error, FilterError, Result};
use crate::filter::table::{Geometry, TableBuf};

const MAGIC: &[u8; 8] = b"chastkQF";
const VERSION: u32 = 1;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    version: U32,
    fingerprint_bits: U32,
    slots: U64,
    len: U64,
    seed: U64,
}

const CHECKSUM_BYTES: usize = 4;

fn unreadable(reason: impl Into<String>) -> Error {
    FilterError::Unreadable { reason: reason.into() }.into()
}

impl<B: AsRef<[u8]>> QuotientFilter<B> {
    /// The filter in a checksummed form that is the same on every platform.
    pub fn to_bytes(&self) -> Vec<u8> {
        let table = self.table.as_table();
        let header = Header {
            magic: *MAGIC,
            version: VERSION.into(),
            fingerprint_bits: self.fingerprint_bits().into(),
            slots: (self.slots() as u64).into(),
            len: (self.len as u64).into(),
            seed: self.seed.into(),
        };
        let mut bytes =
            Vec::with_capacity(size_of::<Header>() + self.size_bytes() + CHECKSUM_BYTES);
        bytes.extend(header.as_bytes());
        bytes.extend(table.remainders);
        bytes.extend(table.blocks);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }
}

impl QuotientFilter {
    /// A filter that can be changed, from the bytes of [`Self::to_bytes`].
    ///
    /// Beyond the checksum, it checks every slot, so even forged bytes give a sound filter or an
    /// error.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let stored = QuotientFilter::in_place(bytes)?;
        let builder = SortedBuilder::new(*stored.geometry(), stored.seed)?;
        let is_as_stored = |filter: &Self| {
            let (built, read) = (filter.table.as_table(), stored.table.as_table());
            (filter.len, built.blocks, built.remainders)
                == (stored.len, read.blocks, read.remainders)
        };
        let filter = builder.collect(stored.fingerprints()).ok().filter(is_as_stored);
        filter.ok_or_else(|| unreadable("its slots contradict each other"))
    }
}

impl<'a> QuotientFilter<&'a [u8]> {
    /// A read-only filter over the bytes of [`Self::to_bytes`], such as a mapped file, at any
    /// alignment. It reads them once for the checksum, and copies nothing.
    ///
    /// ```
    /// use chastka::filter::QuotientFilter;
    ///
    /// let mut filter = QuotientFilter::new(100, 0.01)?;
    /// filter.insert("ada")?;
    /// let bytes = filter.to_bytes();
    /// assert!(QuotientFilter::in_place(&bytes)?.contains("ada"));
    /// assert!(QuotientFilter::in_place(&bytes[..60]).is_err());
    /// # Ok::<(), chastka::Error>(())
    /// ```
    pub fn in_place(bytes: &'a [u8]) -> Result<Self> {
        if !bytes.starts_with(MAGIC) {
            return Err(unreadable("the bytes do not start as a filter's do"));
        }
        let too_short = || unreadable("it ends inside its header");
        let (covered, checksum) =
            bytes.split_last_chunk::<CHECKSUM_BYTES>().ok_or_else(too_short)?;
        let (header, table) = Header::read_from_prefix(covered).map_err(|_| too_short())?;
        let version = header.version.get();
        if version != VERSION {
            let reason =
                format!("it has format version {version}, but this release reads {VERSION}");
            return Err(unreadable(reason));
        }
        if crc32fast::hash(covered) != u32::from_le_bytes(*checksum) {
            return Err(unreadable("its checksum does not match, so it is damaged or cut short"));
        }
        let bits = header.fingerprint_bits.get();
        let (slots, len) = (header.slots.get(), header.len.get());
        if slots > 1 << MAX_QUOTIENT_BITS {
            let limit = format!("the limit on this platform is 2^{MAX_QUOTIENT_BITS}");
            return Err(unreadable(format!("it has {slots} slots, but {limit}")));
        }
        if slots < 2
            || !(slots.ilog2() + 1..=64).contains(&bits)
            || len > capacity_of(slots as usize) as u64
        {
            let reason = format!("{slots} slots cannot hold {len} fingerprints of {bits} bits");
            return Err(unreadable(reason));
        }
        let table = TableBuf::borrow(Geometry::new(slots as usize, bits), table)
            .ok_or_else(|| unreadable("its size does not go with its header"))?;
        Ok(Self { table, len: len as usize, seed: header.seed.get() })
    }
}
