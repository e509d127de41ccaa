//! Point lookups in one table.
//!
//! The filter is first read unchecked. A key that is found proves the entry that led to it, so only
//! a rejection needs the gate's checksum. Anything else, such as a key that differs, is settled by a
//! checked copy of the whole partition's filter.

use smallvec::SmallVec;

use super::cursor::TableCursor;
use super::index::Partition;
use super::layout::Layout;
use super::prober::Prober;
use super::table::Table;
use crate::cache::{Caching, Held};
use crate::entry::{Kind, Seq, Stamp};
use crate::error::Result;
use crate::filter::frozen::{Cpu, Filter, Fingerprint, Ordinal};
use crate::prefetch::prefetch_bytes;
use crate::slice::Slice;

/// Whether a lookup needs the value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Stamp,
    /// What is stored, which for a large value is only its reference.
    Stored,
    Value,
}

/// What a lookup asks of each source.
#[derive(Clone, Copy)]
pub struct Sought<'k> {
    /// As stored.
    pub key: &'k [u8],
    pub fingerprint: Fingerprint,
    pub at: Seq,
    pub wanted: Wanted,
}

/// The version of a key that a reader sees.
pub struct Version {
    pub stamp: Stamp,
    /// Empty unless it was wanted.
    pub value: Slice,
}

impl Default for Version {
    #[inline]
    fn default() -> Self {
        Self { stamp: Stamp { seq: Seq::ZERO, kind: Kind::Delete }, value: Slice::default() }
    }
}

/// What looking for a key in one table found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Probe {
    /// The filter ruled the key out, and no block was touched.
    Rejected,
    /// Another key has the same fingerprint.
    FalsePositive,
    /// The table has the key, but only in versions that the reader does not see.
    TooNew,
    Found,
}

/// What [`Table::prefetch`] learned, so that the probe need not search again.
#[derive(Clone, Copy, Default)]
pub struct Hint<'t>(pub(super) Option<&'t Partition>);

/// What a quick look at the filter says.
pub(super) enum Glance {
    Rejected,
    /// The first two keys with the fingerprint, or the only one twice.
    Likely([Ordinal; 2]),
    Unsure,
}

impl Table {
    /// Requests the memory that [`Self::probe`] will start with. `key` must lie in the table's range.
    #[inline(always)]
    pub fn prefetch(&self, key: &[u8], fingerprint: Fingerprint) -> Hint<'_> {
        let Some(Layout::Blocks(index)) = self.pinned_layout() else { return Hint(None) };
        Hint(index.partition_over(key).inspect(|&partition| {
            prefetch_bytes(std::ptr::from_ref(partition).cast(), size_of::<Partition>() - 1);
            let directory = &partition.directory;
            let number = directory.shape().bucket_of(fingerprint);
            let (extent, gate_bytes) =
                (directory.extent(number), directory.bucket(number).gate_bytes());
            let at = partition.filter_at + extent.start as u64;
            self.file().prefetch(at, gate_bytes - 1);
            // Only one table's locators will be read, and the rest should not push out the gates.
            self.file().prefetch_fleeting(at + gate_bytes as u64, extent.len() - gate_bytes);
        }))
    }

    /// Requests the block that [`Self::probe`] will probably read, and says whether there is one.
    #[inline(always)]
    pub fn prefetch_row(&self, prober: &mut Prober, hint: Hint, fingerprint: Fingerprint) -> bool {
        let Some(partition) = hint.0 else { return false };
        let glance = self.glance(prober, partition, fingerprint);
        let Ok(Glance::Likely([ordinal, _])) = glance else { return false };
        partition.prefetch_rows(self.file(), ordinal..ordinal + 1, 0);
        true
    }

    /// Asks the filter for a key in the table's range, and follows its locator to the row.
    /// If that is found, it is put in `found`: returning it would cost a miss several copies.
    #[inline(always)]
    pub fn probe(
        &self,
        prober: &mut Prober,
        hint: Hint,
        sought: &Sought,
        found: &mut Version,
    ) -> Result<Probe> {
        let glance = match hint.0 {
            Some(partition) => self.glance(prober, partition, sought.fingerprint)?,
            None => self.glance_unhinted(sought)?,
        };
        match glance {
            Glance::Rejected => Ok(Probe::Rejected),
            Glance::Likely(likely @ [ordinal, _]) => {
                if let Some(partition) = hint.0 {
                    partition.prefetch_rows(self.file(), ordinal..ordinal + 1, 0);
                }
                self.follow(&likely, sought, found)
            }
            Glance::Unsure => self.follow(&[], sought, found),
        }
    }

    #[inline(always)]
    pub(super) fn glance(
        &self,
        prober: &mut Prober,
        partition: &Partition,
        fingerprint: Fingerprint,
    ) -> Result<Glance> {
        let directory = &partition.directory;
        let number = directory.shape().bucket_of(fingerprint);
        let (shape, at) =
            (directory.bucket(number), partition.filter_at + directory.extent(number).start as u64);
        let cpu = prober.cpu;
        let Some(bucket) = prober.read_gate(self.file(), at, shape)? else {
            return Ok(Glance::Unsure);
        };
        let slots = bucket.find(cpu, fingerprint);
        if slots.is_empty() {
            let salt = Filter::bucket_salt(self.salts().partition(partition.first), number);
            return Ok(if bucket.is_sound(salt) { Glance::Rejected } else { Glance::Unsure });
        }
        let mut locators = [0; 4];
        self.file().read(at + shape.locator_at(slots.start) as u64, &mut locators)?;
        let rows = shape.two_rows(slots.start, locators);
        let last_row = directory.shape().keys() - 1;
        let ordinal = |row: usize| partition.first + row.min(last_row) as Ordinal;
        Ok(Glance::Likely([ordinal(rows[0]), ordinal(rows[usize::from(slots.len() > 1)])]))
    }

    #[inline(never)]
    fn glance_unhinted(&self, sought: &Sought) -> Result<Glance> {
        match &*self.layout()? {
            Layout::Blocks(index) => match index.partition_over(sought.key) {
                Some(partition) => {
                    self.glance(&mut Prober::new(Cpu::PORTABLE), partition, sought.fingerprint)
                }
                None => Ok(Glance::Rejected),
            },
            Layout::Format1(index) => index.glance(self, sought.fingerprint),
        }
    }

    #[inline(never)]
    fn follow(&self, likely: &[Ordinal], sought: &Sought, found: &mut Version) -> Result<Probe> {
        let layout = self.pinned_layout().map_or_else(|| self.layout(), |l| Ok(Held::Pinned(l)))?;
        let mut rows = TableCursor::new(self, layout, Caching::Always);
        // An error here may be the fault of an unchecked locator, so it is not yet the answer.
        if !likely.iter().any(|&ordinal| rows.go_to(ordinal).is_ok() && rows.key() == sought.key)
            && let Some(absence) = self.settle(&mut rows, sought)?
        {
            return Ok(absence);
        }
        while rows.stamp().seq > sought.at {
            if !rows.step_older()? {
                return Ok(Probe::TooNew);
            }
        }
        found.stamp = rows.stamp();
        if sought.wanted != Wanted::Stamp {
            found.value = rows.value()?.into_slice();
        }
        Ok(Probe::Found)
    }

    /// Moves `rows` to the key by way of a checked filter, or says how the key is absent.
    #[cold]
    fn settle(&self, rows: &mut TableCursor, sought: &Sought) -> Result<Option<Probe>> {
        let candidates: SmallVec<Ordinal, 4> = match rows.layout() {
            Layout::Blocks(index) => {
                let Some(partition) = index.partition_over(sought.key) else {
                    return Ok(Some(Probe::Rejected));
                };
                let filter = partition.read_filter(self.file(), self.salts())?;
                filter
                    .rows_of(sought.fingerprint)
                    .map(|row| partition.first + row as Ordinal)
                    .collect()
            }
            Layout::Format1(index) => {
                index.read_filter(self)?.ordinals_of(sought.fingerprint).collect()
            }
        };
        for &ordinal in &candidates {
            rows.go_to(ordinal)?;
            if rows.key() == sought.key {
                return Ok(None);
            }
        }
        Ok(Some(if candidates.is_empty() { Probe::Rejected } else { Probe::FalsePositive }))
    }
}
