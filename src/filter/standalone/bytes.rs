//! The portable form: a header, the table as it lies in memory, and a CRC-32 of both.

use super::rebuild::{MAX_QUOTIENT_BITS, SortedBuilder};
use super::{QuotientFilter, capacity_of};
use crate::error::{Error, FilterError, Result};
use crate::filter::packed::load;
use crate::filter::table::{Geometry, TableBuf};

const MAGIC: &[u8; 8] = b"chastkQF";
const VERSION: u32 = 1;

const VERSION_AT: usize = 8;
const FINGERPRINT_BITS_AT: usize = 12;
const SLOTS_AT: usize = 16;
const LEN_AT: usize = 24;
const SEED_AT: usize = 32;
const HEADER_BYTES: usize = 40;
const CHECKSUM_BYTES: usize = 4;

fn unreadable(reason: impl Into<String>) -> Error {
    FilterError::Unreadable { reason: reason.into() }.into()
}

impl<B: AsRef<[u8]>> QuotientFilter<B> {
    /// The filter in a checksummed form that is the same on every platform.
    pub fn to_bytes(&self) -> Vec<u8> {
        let table = self.table.as_table();
        let mut bytes = Vec::with_capacity(HEADER_BYTES + self.size_bytes() + CHECKSUM_BYTES);
        bytes.extend(MAGIC);
        bytes.extend([VERSION, self.fingerprint_bits()].map(u32::to_le_bytes).as_flattened());
        let words = [self.slots() as u64, self.len as u64, self.seed];
        bytes.extend(words.map(u64::to_le_bytes).as_flattened());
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
        let (covered, checksum) = bytes
            .split_last_chunk::<CHECKSUM_BYTES>()
            .filter(|(covered, _)| covered.len() >= HEADER_BYTES)
            .ok_or_else(|| unreadable("it ends inside its header"))?;
        let version = load(bytes, VERSION_AT) as u32;
        if version != VERSION {
            let reason =
                format!("it has format version {version}, but this release reads {VERSION}");
            return Err(unreadable(reason));
        }
        if crc32fast::hash(covered) != u32::from_le_bytes(*checksum) {
            return Err(unreadable("its checksum does not match, so it is damaged or cut short"));
        }
        let bits = load(bytes, FINGERPRINT_BITS_AT) as u32;
        let (slots, len) = (load(bytes, SLOTS_AT), load(bytes, LEN_AT));
        if !(2..=1 << MAX_QUOTIENT_BITS).contains(&slots)
            || !(slots.ilog2() + 1..=64).contains(&bits)
            || len > capacity_of(slots as usize) as u64
        {
            let reason = format!("{slots} slots cannot hold {len} fingerprints of {bits} bits");
            return Err(unreadable(reason));
        }
        let table = TableBuf::borrow(Geometry::new(slots as usize, bits), &covered[HEADER_BYTES..])
            .ok_or_else(|| unreadable("its size does not go with its header"))?;
        Ok(Self { table, len: len as usize, seed: load(bytes, SEED_AT) })
    }
}
