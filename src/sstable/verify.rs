//! Checks everything in a table.

use super::footer::Part;
use super::table::Table;
use crate::entry::Entry;
use crate::error::Result;
use crate::filter::frozen::KeyHasher;

impl Table {
    /// Reads every part and every version anew, and finds each key through the filter and the
    /// seek index.
    pub fn verify(&self) -> Result<()> {
        self.read_footer()?;
        Part::ALL.into_iter().try_for_each(|part| self.check(part))?;
        self.range_deletes()?;
        let (filter, seek_index) = (self.checked_filter()?, self.seek_index()?);
        // A merge streams the filter, and would carry along an entry that no lookup meets.
        if filter.entries().count() != self.summary().keys as usize {
            return Err(
                self.damage_in(Part::Gate, "the filter does not have one entry for each key")
            );
        }
        let hasher = KeyHasher::new(self.hash_seed());
        let records = self.records()?;
        let mut previous_key = None;
        self.read_ahead(self.file());
        // Not by a cursor, which may trust a page where a get would check the record.
        for ordinal in 0..self.summary().keys {
            let newest = records.entry(ordinal)?;
            let key = newest.key();
            if previous_key.replace(key) >= Some(key) || !self.summary().range.contains(key) {
                return Err(newest.damage("a key is out of order"));
            }
            if !filter.find(hasher.fingerprint(key)).any(|slot| filter.ordinal(slot) == ordinal) {
                return Err(
                    self.damage_in(Part::Gate, "the filter does not lead to one of the keys")
                );
            }
            if !seek_index.aim(key).narrow().contains(&ordinal) {
                return Err(
                    self.damage_in(Part::SeekIndex, "the index does not lead to one of the keys")
                );
            }
            let mut version = Some(newest);
            while let Some(entry) = version {
                entry.value()?;
                version = entry.older()?;
            }
        }
        match self.pages()?.check(0..self.summary().data_bytes as usize, 0..0) {
            Some(_) => Ok(()),
            None => {
                Err(self.damage_in(Part::PageSums, "a page of sound records fails its checksum"))
            }
        }
    }
}
