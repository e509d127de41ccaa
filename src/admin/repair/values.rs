//! Reads the large values of a damaged database. The new one stores them as it would any others.

use super::report::Findings;
use crate::blob::{BlobFiles, BlobStore};
use crate::cache::Caching;
use crate::entry::{BlobRef, Change, KeyRange, Kind, Mark, Write, WriteBatch, key_after};
use crate::error::Result;
use crate::slice::Bytes;

/// A reference is all that reading a value takes, so this needs no manifest, and a file that has
/// been cut short gives up what it still has.
pub struct Values {
    store: BlobStore,
    files: BlobFiles,
}

impl Values {
    pub fn new(store: BlobStore) -> Self {
        Self { store, files: BlobFiles::default() }
    }

    /// A version as it was written, given how it is stored.
    pub fn read<'v>(&mut self, kind: Kind, stored: Bytes<'v>) -> Result<(Kind, Bytes<'v>)> {
        if !kind.is_blob() {
            return Ok((kind, stored));
        }
        let blob = BlobRef::decode(&stored);
        if !self.files.contains(blob.file) {
            self.files.insert(self.store.open_sealed(blob.file)?);
        }
        let value = self.files.expect(blob.file)?.read(&blob, Caching::Never)?;
        Ok((kind.as_value(), Bytes::Shared(value)))
    }

    /// A logged commit with values in place of its references, but for those that are lost.
    pub fn fill_in(&mut self, logged: &WriteBatch, findings: &mut Findings) -> Result<WriteBatch> {
        let mut batch = logged.empty_like();
        for (write, _) in logged.writes_from(Mark::default()) {
            let Change::Set { kind, value } = write.change else {
                batch.push(write)?;
                continue;
            };
            match self.read(kind, Bytes::Borrowed(value)) {
                Ok((kind, value)) => batch
                    .push(Write { key: write.key, change: Change::Set { kind, value: &value } })?,
                Err(error) => {
                    let key = KeyRange { start: write.key.into(), end: key_after(write.key) };
                    findings.lose(key, error);
                }
            }
        }
        Ok(batch)
    }
}
