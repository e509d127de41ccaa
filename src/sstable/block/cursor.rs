//! A place in a block.
//!
//! The cursor does not hold the block's bytes: each call is given them, with the slack after them.
//! `None` means that the block is malformed, or has no such row. No bytes can cause a panic.

use std::ops::Range;

use super::column::Column;
use super::{ALL_FLAGS, APART, BLOB, DELETE, HAS_STAMPS, LENGTH_WIDTHS, OLDER, SLACK_BYTES};
use crate::codec::Decoder;
use crate::entry::{Kind, Seq, Stamp, Timestamp, common_prefix_len};
use crate::sstable::buffer::Buffer;

/// Only keys that snapshots hold in very many versions come near this.
const MAX_ENTRIES: u64 = 1 << 30;

/// The columns that plain blocks do without.
#[derive(Clone, Copy)]
struct Stamps {
    flags: Column,
    seqs: Column,
    expiries: Column,
}

/// Where the parts of a block lie.
#[derive(Default)]
struct Layout {
    entries: usize,
    first_key_len: usize,
    /// These two have no number for the first entry, so entry `i` has number `i - 1`.
    shared: Column,
    suffix_lens: Column,
    value_lens: Column,
    stamps: Option<Stamps>,
    suffixes_at: usize,
    values_at: usize,
    end: usize,
}

pub struct BlockCursor {
    layout: Layout,
    entry: usize,
    suffix_end: usize,
    value: Range<usize>,
    flags: u64,
    stamp: Stamp,
    /// The number of the versions that are stored without one.
    least_seq: Seq,
    /// The key, and then at least the slack.
    key: Buffer,
    key_len: usize,
}

impl Default for BlockCursor {
    #[inline]
    fn default() -> Self {
        Self {
            layout: Layout::default(),
            entry: 0,
            suffix_end: 0,
            value: 0..0,
            flags: 0,
            stamp: Stamp { seq: Seq::ZERO, kind: Kind::LASTING },
            least_seq: Seq::ZERO,
            key: Buffer::new(),
            key_len: 0,
        }
    }
}

impl BlockCursor {
    /// Reads the header of the block at `extent`. Go to a row next.
    #[inline(always)]
    pub fn open(&mut self, bytes: &[u8], extent: Range<usize>, least_seq: Seq) -> Option<()> {
        let (end, layout) = (extent.end, &mut self.layout);
        let mut fields = Decoder(bytes.get(extent)?);
        let entries = fields.below(MAX_ENTRIES).filter(|&entries| entries > 0)? as usize;
        let widths = fields.u8().filter(|&widths| widths < 2 * HAS_STAMPS)?;
        let (first_key_len, suffix_bytes): (usize, usize) = (fields.narrow()?, fields.narrow()?);
        let column = |fields: &mut Decoder, width: u8, base: u64, len: usize| {
            let at = end - fields.0.len();
            let column = Column::new(at, width, base);
            fields.take(column.end(len) - at).map(|_| column)
        };
        let mut lengths = |code: u8, len: usize| match LENGTH_WIDTHS[usize::from(code % 4)] {
            0 => Some(Column::new(0, 0, fields.below(1 << 31)?)),
            width => column(&mut fields, width, 0, len),
        };
        layout.shared = lengths(widths, entries - 1)?;
        layout.suffix_lens = lengths(widths >> 2, entries - 1)?;
        layout.value_lens = lengths(widths >> 4, entries)?;
        layout.stamps = None;
        if widths & HAS_STAMPS != 0 {
            let mut numbers = || {
                let (width, base) = (fields.u8().filter(|&width| width <= 8)?, fields.varint()?);
                column(&mut fields, width, base, entries)
            };
            layout.stamps =
                Some(Stamps { flags: numbers()?, seqs: numbers()?, expiries: numbers()? });
        }
        layout.suffixes_at = end - fields.0.len();
        fields.take(suffix_bytes)?.get(..first_key_len)?;
        layout.values_at = end - fields.0.len();
        (layout.entries, layout.first_key_len, layout.end) = (entries, first_key_len, end);
        // Each entry after the first has a byte of suffix, or a flag that the first lacks.
        (entries <= end).then_some(())?;
        (self.flags, self.stamp) = (0, Stamp { seq: least_seq, kind: Kind::LASTING });
        self.least_seq = least_seq;
        Some(())
    }

    /// The number of distinct keys.
    pub fn rows(&self, bytes: &[u8]) -> usize {
        self.rows_before(bytes, self.layout.entries)
    }

    #[inline(always)]
    pub fn key(&self) -> &[u8] {
        &self.key[..self.key_len]
    }

    #[inline(always)]
    pub fn stamp(&self) -> Stamp {
        self.stamp
    }

    /// Whether this is its key's newest version.
    #[cfg(feature = "internals")]
    pub fn is_at_newest(&self) -> bool {
        self.flags & OLDER == 0
    }

    /// `None` if the value is apart.
    #[inline(always)]
    pub fn inline_value<'b>(&self, bytes: &'b [u8]) -> Option<&'b [u8]> {
        bytes.get(self.value.clone()).filter(|_| self.flags & APART == 0)
    }

    /// The number of the current entry.
    pub fn entry(&self) -> usize {
        self.entry
    }

    /// How many of some entries have their values apart.
    pub fn values_apart(&self, bytes: &[u8], entries: Range<usize>) -> usize {
        entries.filter(|&entry| self.flags_of(bytes, entry) & APART != 0).count()
    }

    /// Goes to the first row, and says how many bytes its key shares with the key before.
    #[inline(always)]
    pub fn go_to_first(&mut self, bytes: &[u8]) -> Option<usize> {
        let Layout { suffixes_at, first_key_len, values_at, .. } = self.layout;
        let first_key = bytes.get(suffixes_at..suffixes_at + first_key_len)?;
        let shared = common_prefix_len(self.key(), first_key);
        (self.suffix_end, self.value.end) = (suffixes_at + shared, values_at);
        self.extend_key(bytes, shared, first_key_len - shared)?;
        self.enter(bytes, 0).map(|()| shared)
    }

    /// Goes to the newest version of a row.
    #[inline]
    pub fn go_to(&mut self, bytes: &[u8], row: usize) -> Option<()> {
        let layout = &self.layout;
        let entry = match layout.stamps {
            None => Some(row).filter(|&row| row < layout.entries)?,
            Some(_) => {
                (0..layout.entries).filter(|&entry| !self.is_older(bytes, entry)).nth(row)?
            }
        };
        self.suffix_end = (layout.suffixes_at + layout.first_key_len)
            .checked_add(layout.suffix_lens.sum(bytes, 0..entry))?;
        self.value.end = layout.values_at.checked_add(layout.value_lens.sum(bytes, 0..entry))?;
        self.enter(bytes, entry)?;
        self.rebuild_key(bytes, 0)
    }

    /// Goes to the next row, and says how many bytes the two keys share.
    #[inline(always)]
    pub fn next_key(&mut self, bytes: &[u8]) -> Option<usize> {
        loop {
            let shared = self.next_entry(bytes)?;
            if self.flags & OLDER == 0 {
                return Some(shared);
            }
        }
    }

    /// Goes to the row before, and says how many bytes the two keys share.
    pub fn previous_key(&mut self, bytes: &[u8]) -> Option<usize> {
        let newest_at = |entry: usize| (0..=entry).rfind(|&entry| !self.is_older(bytes, entry));
        let passed = newest_at(self.entry)?;
        let entry = newest_at(passed.checked_sub(1)?)?;
        let layout = &self.layout;
        let shared = layout.shared.len(bytes, passed - 1);
        self.suffix_end =
            self.suffix_end.checked_sub(layout.suffix_lens.sum(bytes, entry..self.entry))?;
        self.value.end =
            self.value.start.checked_sub(layout.value_lens.sum(bytes, entry..self.entry))?;
        self.enter(bytes, entry)?;
        self.rebuild_key(bytes, shared).map(|()| shared)
    }

    /// Goes to the key's previous version, and says whether there is one.
    #[inline]
    pub fn step_older(&mut self, bytes: &[u8]) -> Option<bool> {
        if self.entry + 1 < self.layout.entries && self.is_older(bytes, self.entry + 1) {
            return self.next_entry(bytes).map(|_| true);
        }
        Some(false)
    }

    /// The number of rows whose keys are less than `key`. It does not move the cursor.
    #[inline]
    pub fn rows_below(&self, bytes: &[u8], key: &[u8]) -> Option<usize> {
        let layout = &self.layout;
        let (mut shared, mut suffix) =
            (0, layout.suffixes_at..layout.suffixes_at + layout.first_key_len);
        // What the last key, which was less, shares with `key`. A key that shares more with that
        // one is less too, and one that shares less is greater.
        let (mut matched, mut entry) = (0, 0);
        while shared >= matched {
            if shared == matched {
                let (ours, theirs) = (bytes.get(suffix.clone())?, &key[matched..]);
                let more = common_prefix_len(ours, theirs);
                if ours.get(more) >= theirs.get(more) {
                    break;
                }
                matched += more;
            }
            entry += 1;
            if entry == layout.entries {
                break;
            }
            shared = layout.shared.len(bytes, entry - 1);
            suffix = suffix.end..suffix.end.wrapping_add(layout.suffix_lens.len(bytes, entry - 1));
        }
        Some(self.rows_before(bytes, entry))
    }

    /// The bytes that the current entry takes in the block.
    pub fn entry_bytes(&self, bytes: &[u8]) -> usize {
        2 + self.suffix_len(bytes, self.entry) + self.value.len()
    }

    #[inline(always)]
    fn next_entry(&mut self, bytes: &[u8]) -> Option<usize> {
        let (layout, passed) = (&self.layout, self.entry);
        let shared = layout.shared.len(bytes, passed);
        if passed + 1 >= layout.entries || shared > self.key_len {
            return None;
        }
        self.extend_key(bytes, shared, layout.suffix_lens.len(bytes, passed))?;
        self.enter(bytes, passed + 1).map(|()| shared)
    }

    /// Keeps `shared` bytes of the key, and appends the `len` that follow the last suffix.
    #[inline(always)]
    fn extend_key(&mut self, bytes: &[u8], shared: usize, len: usize) -> Option<()> {
        let (start, end) = (self.suffix_end, self.suffix_end.checked_add(len)?);
        (end <= self.layout.values_at).then_some(())?;
        let key = &mut self.key.at_least(shared + len + SLACK_BYTES)[shared..];
        if len <= SLACK_BYTES {
            *key.first_chunk_mut()? = *bytes.get(start..)?.first_chunk::<SLACK_BYTES>()?;
        } else {
            key[..len].copy_from_slice(bytes.get(start..end)?);
        }
        (self.suffix_end, self.key_len) = (end, shared + len);
        Some(())
    }

    /// Reads all of an entry but its key. Its value starts where `self.value` ends.
    #[inline(always)]
    fn enter(&mut self, bytes: &[u8], entry: usize) -> Option<()> {
        let end = self.value.end.checked_add(self.layout.value_lens.len(bytes, entry))?;
        (self.entry, self.value) = (entry, self.value.end..end);
        if let Some(Stamps { flags, seqs, expiries }) = &self.layout.stamps {
            self.flags = Some(flags.get(bytes, entry)).filter(|&flags| flags <= ALL_FLAGS)?;
            let seq = Some(seqs.get(bytes, entry)).filter(|&seq| seq < Seq::LIMIT)?;
            let expires_at = Timestamp(expiries.get(bytes, entry).wrapping_sub(1));
            let kind = match self.flags & (DELETE | BLOB) {
                0 => Kind::Value { expires_at },
                BLOB => Kind::Blob { expires_at },
                _ => Kind::Delete,
            };
            self.stamp = Stamp { seq: Seq(seq).max(self.least_seq), kind };
        }
        (end <= self.layout.end).then_some(())
    }

    /// Puts the current key together from the suffixes that it is made of, going back only until
    /// its first `known` bytes, which are in place.
    #[inline]
    fn rebuild_key(&mut self, bytes: &[u8], known: usize) -> Option<()> {
        let (mut entry, mut suffix_end) = (self.entry, self.suffix_end);
        let mut missing =
            self.shared_len(bytes, entry).checked_add(self.suffix_len(bytes, entry))?;
        (missing <= self.layout.values_at && suffix_end <= self.layout.values_at).then_some(())?;
        self.key.at_least(missing + SLACK_BYTES);
        self.key_len = missing;
        loop {
            let shared = self.shared_len(bytes, entry);
            let suffix = suffix_end.checked_sub(self.suffix_len(bytes, entry))?..suffix_end;
            let piece = bytes.get(suffix)?.get(..missing.checked_sub(shared)?)?;
            self.key[shared..missing].copy_from_slice(piece);
            missing = shared;
            if missing <= known {
                return Some(());
            }
            let earlier =
                self.layout.shared.last_below(bytes, entry - 1, missing).map_or(0, |at| at + 1);
            suffix_end =
                suffix_end.checked_sub(self.layout.suffix_lens.sum(bytes, earlier..entry))?;
            entry = earlier;
        }
    }

    #[inline]
    fn shared_len(&self, bytes: &[u8], entry: usize) -> usize {
        entry.checked_sub(1).map_or(0, |index| self.layout.shared.len(bytes, index))
    }

    #[inline]
    fn suffix_len(&self, bytes: &[u8], entry: usize) -> usize {
        let later = |index| self.layout.suffix_lens.len(bytes, index);
        entry.checked_sub(1).map_or(self.layout.first_key_len, later)
    }

    #[inline]
    fn flags_of(&self, bytes: &[u8], entry: usize) -> u64 {
        self.layout.stamps.as_ref().map_or(0, |stamps| stamps.flags.get(bytes, entry))
    }

    #[inline]
    fn is_older(&self, bytes: &[u8], entry: usize) -> bool {
        self.flags_of(bytes, entry) & OLDER != 0
    }

    #[inline]
    fn rows_before(&self, bytes: &[u8], entry: usize) -> usize {
        match self.layout.stamps {
            None => entry,
            Some(_) => (0..entry).filter(|&entry| !self.is_older(bytes, entry)).count(),
        }
    }
}
