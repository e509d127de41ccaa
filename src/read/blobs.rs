//! Follows a reference to its large value.

use std::sync::Arc;

use super::View;
use crate::cache::Caching;
use crate::entry::{BlobRef, Cursor};
use crate::error::Result;
use crate::slice::Bytes;

impl View {
    /// The value of the version that `cursor` stands on, wherever that is stored. The cursor is over
    /// this view's sources.
    #[inline(always)]
    pub fn value_of<'c>(&self, cursor: &'c impl Cursor) -> Result<Bytes<'c>> {
        if cursor.stamp().kind.is_blob() {
            return self.blob_at(cursor).map(Bytes::Shared);
        }
        cursor.value()
    }

    #[inline(never)]
    fn blob_at(&self, cursor: &impl Cursor) -> Result<Arc<[u8]>> {
        self.read_blob(&cursor.value()?, Caching::IfRoom)
    }

    /// Asks the disk for the value that a version of this view refers to, if reads go there.
    pub(super) fn fetch_blob(&self, reference: &[u8]) {
        let blob = BlobRef::decode(reference);
        self.version.blobs().files().get(blob.file).inspect(|file| file.fetch(&blob));
    }

    /// The value that a version of this view refers to.
    #[inline(never)]
    pub(super) fn read_blob(&self, reference: &[u8], caching: Caching) -> Result<Arc<[u8]>> {
        let (blob, sealed) = (BlobRef::decode(reference), self.version.blobs().files());
        match self.memtables.iter().find_map(|memtable| memtable.blob_file(blob.file)) {
            Some(unsealed) => unsealed.read(&blob, caching),
            None => sealed.expect(blob.file)?.read(&blob, caching),
        }
    }
}
