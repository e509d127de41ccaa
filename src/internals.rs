//! What the fuzz targets need besides the public interface. No promise covers it.

use std::path::Path;
use std::sync::Arc;

use crate::blob::BlobStore;
use crate::cache::Cache;
use crate::error::Result;
use crate::fs::{Directory, FileName};
use crate::sim::Disk;
use crate::sstable::TableStore;
use crate::version::{Identity, Manifest, Version};

/// Writes a manifest that agrees with whatever the tables in `path` say of themselves, so that a
/// forged table gets as far as being read. Each gets the name that it claims.
pub fn list_tables(disk: &Disk, path: impl AsRef<Path>) -> Result<()> {
    let store = lock(disk, path.as_ref())?;
    let directory = &store.directory;
    for name in directory.list()? {
        if let FileName::Table(id) = name {
            directory.rename(name, FileName::Table(store.open_unlisted(id)?.id()))?;
        }
    }
    let (mut manifest, mut tables) = (Manifest::new(disk.seed(), Identity(0)), Vec::new());
    let blob_store = BlobStore { directory: directory.clone(), cache: store.cache.clone() };
    let mut blobs = Vec::new();
    for name in directory.list()? {
        match name {
            FileName::Table(id) => {
                let table = store.open_unlisted(id)?;
                manifest.flushed = manifest.flushed.max(table.newest_seq());
                tables.push(Arc::new(table));
            }
            FileName::Blob(id) => blobs.push(blob_store.open_sealed(id)?),
            _ => {}
        }
    }
    manifest.set_tables(&Version::new(vec![tables]).with_blobs(&blobs));
    manifest.write(directory)
}

/// The decoders of blocks, for any bytes.
#[cfg(feature = "internals")]
pub mod block {
    use crate::entry::{Seq, Stamp, common_prefix_len};
    use crate::sstable::{self, BlockCursor, Codec, Compressor, Dictionary, Effort, SLACK_BYTES};

    /// A row's key, and its newest version.
    type Row = (Vec<u8>, Stamp, Option<Vec<u8>>);

    /// Reads a block in every way, and says whether it got through.
    ///
    /// # Panics
    ///
    /// If two ways disagree about a block whose keys are in order and fully front-coded.
    pub fn read(block: &[u8]) -> Option<()> {
        let (bytes, mut cursor) = (&[block, &[0xa5; SLACK_BYTES]].concat(), BlockCursor::default());
        let row = |cursor: &BlockCursor| -> Row {
            (cursor.key().to_vec(), cursor.stamp(), cursor.inline_value(bytes).map(Vec::from))
        };
        cursor.open(bytes, 0..block.len(), Seq::ZERO)?;
        cursor.go_to_first(bytes)?;
        let (mut rows, mut is_as_written) = (vec![row(&cursor)], cursor.is_at_newest());
        while rows.len() < cursor.rows(bytes) {
            let last = &rows[rows.len() - 1].0;
            while cursor.step_older(bytes)? {
                is_as_written &= cursor.key() == last;
                std::hint::black_box((
                    cursor.values_apart(bytes, 0..cursor.entry()),
                    cursor.entry_bytes(bytes),
                ));
            }
            let shared = cursor.next_key(bytes)?;
            is_as_written &=
                **last < *cursor.key() && shared == common_prefix_len(last, cursor.key());
            rows.push(row(&cursor));
        }
        for (number, expected) in rows.iter().enumerate() {
            let below = cursor.rows_below(bytes, &expected.0)?;
            cursor.go_to(bytes, number)?;
            assert!(!is_as_written || (below == number && row(&cursor) == *expected));
            if let Some(before) = number.checked_sub(1) {
                cursor.previous_key(bytes)?;
                assert!(!is_as_written || row(&cursor) == rows[before]);
            }
        }
        Some(())
    }

    /// `None` unless `stored` decompresses to exactly `raw_len` bytes. An empty dictionary is none.
    pub fn decompress(
        is_zstd: bool,
        dictionary: &[u8],
        stored: &[u8],
        raw_len: usize,
    ) -> Option<Vec<u8>> {
        let codec = Codec::ALL[usize::from(is_zstd)];
        let dictionary =
            (!dictionary.is_empty()).then(|| Dictionary::new(codec, dictionary.to_vec()));
        let mut raw = vec![0; raw_len];
        sstable::decompress(codec, dictionary.transpose().ok()?.as_ref(), stored, &mut raw).ok()?;
        Some(raw)
    }

    /// Compresses `raw` by LZ4 at each effort.
    ///
    /// # Panics
    ///
    /// If it does not come back.
    pub fn round_trip(dictionary: &[u8], raw: &[u8]) {
        let (mut compressor, mut stored) = (Compressor::new(Codec::Lz4, dictionary), Vec::new());
        for effort in [Effort::Quick, Effort::Thorough] {
            let packed = compressor.compress(raw, effort, &mut stored).expect("LZ4 cannot fail");
            let dictionary = if packed.uses_dictionary { dictionary } else { &[] };
            assert!(
                decompress(false, dictionary, &stored[..packed.len], raw.len()).as_deref()
                    == Some(raw)
            );
        }
    }
}

fn lock(disk: &Disk, path: &Path) -> Result<TableStore> {
    let directory = Arc::new(Directory::new(disk.file_system(), path.to_owned()));
    directory.lock()?;
    Ok(TableStore { directory, hash_seed: disk.seed(), cache: Cache::new(1 << 20, 0) })
}

/// What the fuzzers have found, with the checksums made right.
#[cfg(all(test, not(feature = "shuttle")))]
mod tests {
    use super::*;
    use crate::entry::{Kind, Seq, Stamp};
    use crate::filter::frozen::{self, KeyHasher};
    use crate::sstable::{Buffers, Compression, Form, Origin, TableWriter};
    use crate::{Database, Error};

    /// A database with the keyspace `rows`, and a table of these stored keys in this order.
    fn forge(keys: &[&[u8]]) -> Result<Database> {
        let disk = Disk::new(1);
        let builder = Database::builder("/db").simulated(&disk);
        builder.clone().open()?.keyspace("rows")?;
        let store = lock(&disk, "/db".as_ref())?;
        let buffers = Buffers { write_bytes: 4096, sample_bytes: 0, packed_value_bytes: 0 };
        let form = Form { compression: Compression::None, is_final: true, prefix: None };
        let mut writer = TableWriter::create(&store, crate::fs::FileId(100), form, buffers)?;
        let stamp = Stamp { seq: Seq::ZERO, kind: Kind::LASTING };
        keys.iter().try_for_each(|key| writer.add(key, stamp, b"value"))?;
        let (hasher, table) = (KeyHasher::new(disk.seed()), writer.finish(&[])?);
        let fingerprints = Vec::from_iter(keys.iter().map(|key| hasher.fingerprint(key)));
        let filters = Vec::from_iter(table.wanted_filters().map(|wanted| {
            frozen::Builder::default().build(&fingerprints, wanted.shape.width(), wanted.salt)
        }));
        table.seal(
            &store,
            &mut filters.into_iter(),
            &mut std::iter::empty(),
            Seq::ZERO,
            Origin::TOP,
        )?;
        store.directory.unlock();
        list_tables(&disk, "/db")?;
        builder.open()
    }

    #[test]
    fn a_stored_key_too_short_for_its_keyspace_is_damage_and_no_panic() -> Result<()> {
        let db = forge(&[b"\x01a", b"", b"\x01c"])?;
        assert!(db.keyspace("rows")?.iter().count() > 0);
        assert!(matches!(db.verify(), Err(Error::Corruption { .. })));
        Ok(())
    }

    #[test]
    fn a_stored_key_too_short_for_the_catalog_is_damage_and_no_panic() {
        assert!(matches!(forge(&[b"\0name", b"", b"\x01c"]), Err(Error::Corruption { .. })));
    }

    #[test]
    fn compaction_refuses_an_unsorted_table() -> Result<()> {
        let db = forge(&[b"\x01a", b"\x02stray", b"\x01c"])?;
        db.keyspace("rows")?.insert("b", "value")?;
        assert!(matches!(db.compact(), Err(Error::Corruption { .. })));
        Ok(())
    }
}
