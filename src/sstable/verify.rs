//! Checks every byte of a table that a read could use, from the file and not from any copy.

use super::compression::Codec;
use super::cursor::TableCursor;
use super::footer::Section;
use super::frame::{Content, Header};
use super::frame_reader::FrameReader;
use super::index::Index;
use super::layout::Layout;
use super::prefixes::PrefixCheck;
use super::table::Table;
use crate::cache::Caching;
use crate::entry::{common_prefix_len, is_below};
use crate::error::Result;
use crate::filter::frozen::{Builder, KeyHasher, Ordinal};

impl Table {
    /// Reads every section and every version anew, and finds each key through the filter and the
    /// seek index.
    pub fn verify(&self) -> Result<()> {
        let sections = self.read_footer()?.sections;
        sections
            .iter()
            .try_for_each(|section| section.read(self.file(), self.salts()).map(drop))?;
        self.range_deletes()?;
        let hasher = KeyHasher::new(self.hash_seed());
        let mut rows = CheckedRows { cursor: TableCursor::open(self, Caching::Never)?, last: None };
        match &*self.layout()? {
            Layout::Blocks(index) => {
                sections.iter().try_for_each(|section| self.verify_frame_around(section))?;
                self.verify_partitions(index, hasher, &mut rows)
            }
            Layout::Format1(index) => {
                let filter = index.read_filter(self)?;
                // A merge streams the filter, and would carry along an entry that no lookup meets.
                let mut leads_to_all = filter.entries().count() == self.summary().keys as usize;
                for ordinal in 0..self.summary().keys {
                    let fingerprint = hasher.fingerprint(rows.read(ordinal)?.0);
                    leads_to_all &= filter.ordinals_of(fingerprint).any(|found| found == ordinal);
                }
                leads_to_all.ok_or_else(|| {
                    self.damage_at(self.summary().data_bytes, "the filter does not match the keys")
                })
            }
        }
    }

    fn verify_partitions(
        &self,
        index: &Index,
        hasher: KeyHasher,
        rows: &mut CheckedRows,
    ) -> Result<()> {
        let (file, seek_directory) = (self.file(), self.seek_directory()?);
        file.read_ahead(self.summary().data_bytes..self.size_bytes());
        let (mut builder, mut fingerprints) = (Builder::default(), Vec::new());
        let mut by_offsets = TableCursor::open(self, Caching::Never)?;
        for (number, partition) in index.partitions().iter().enumerate() {
            let filter = partition.read_filter(file, self.salts())?;
            let mut prefixes =
                index.prefix_filter(number).map(|(_, it)| PrefixCheck::new(it, hasher));
            fingerprints.clear();
            for ordinal in partition.ordinals() {
                let (key, shared) = rows.read(ordinal)?;
                prefixes.iter_mut().for_each(|prefixes| prefixes.add(ordinal, key, shared));
                fingerprints.push(hasher.fingerprint(key));
                // What holds for both ends of a block holds for the keys between.
                let block = partition.ordinals_of(partition.block_of(ordinal));
                if ordinal == block.start || ordinal + 1 == block.end {
                    let stride =
                        seek_directory.page_over(key).map(|page| page.stride_over(self, key));
                    let is_led_to =
                        stride.transpose()?.is_some_and(|stride| stride.start <= ordinal)
                            && index
                                .partition_over(key)
                                .is_some_and(|found| found.first == partition.first);
                    if !is_led_to {
                        return Err(
                            partition.damage(file, "the index does not lead to one of the keys")
                        );
                    }
                }
            }
            // The scan above went from frame to frame, and so did not use the offsets.
            for block in [0, partition.blocks() - 1] {
                by_offsets.go_to(partition.ordinals_of(block).start)?;
            }
            let (width, salt) =
                (partition.directory.shape().width(), self.salts().partition(partition.first));
            if builder.build(&fingerprints, width, salt) != filter {
                return Err(partition.damage(file, "the filter does not match the keys"));
            }
            prefixes.map_or(Ok(()), |prefixes| prefixes.finish(self, &mut builder))?;
        }
        Ok(())
    }

    /// Dictionaries and range deletes have frame headers too, which scans and repairs step over.
    fn verify_frame_around(&self, section: &Section) -> Result<()> {
        let contents =
            Codec::ALL.map(Content::Dictionary).into_iter().chain([Content::RangeDeletes]);
        for content in contents.filter(|content| content.tag() == Some(section.tag)) {
            let stored_len = (section.extent.end - section.extent.start) as usize;
            let (mut frames, mut header) = (FrameReader::default(), Vec::new());
            Header { content, packing: None, stored_len }.encode(&mut header);
            let found =
                frames.find(self, section.extent.start.saturating_sub(header.len() as u64), 0)?;
            frames.read_payload(self, found, self.salts().table())?;
        }
        Ok(())
    }
}

/// Reads each row in turn, whole, and checks their order.
struct CheckedRows<'a> {
    cursor: TableCursor<'a>,
    last: Option<Vec<u8>>,
}

impl CheckedRows<'_> {
    /// Returns the key, and how many bytes it shares with the one before.
    fn read(&mut self, ordinal: Ordinal) -> Result<(&[u8], usize)> {
        let rows = &mut self.cursor;
        let shared = if ordinal == 0 { rows.go_to(0).map(|()| None)? } else { rows.next()? };
        let (key, last) = (rows.key(), self.last.as_deref());
        if last.is_some_and(|last| !is_below(last, key))
            || shared != last.map(|last| common_prefix_len(last, key))
            || !rows.table().summary().range.contains(key)
        {
            return Err(rows.damage("a key is out of order"));
        }
        key.clone_into(self.last.get_or_insert_default());
        loop {
            rows.value()?;
            if !rows.step_older()? {
                return Ok((rows.key(), shared.unwrap_or(0)));
            }
        }
    }
}
