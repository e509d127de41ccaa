//! How large values are written, compressed and read.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use chastka::prelude::*;
use chastka::sim::{Disk, OperationKind};
use chastka::{Compression, Error};

use super::*;
use crate::support::{assert_reads, noise, open, shuffled};

#[test]
fn each_value_is_written_once_however_often_its_row_is_merged() {
    let disk = Disk::new(1);
    let (db, rows) = open(builder(&disk));
    let expected = fill(&rows, shuffled(200), 0, 16 << 10);
    db.compact().unwrap();
    let (stats, data_bytes) = (db.stats(), 200 * (16 << 10));
    assert!(stats.compactions > 3 && written_bytes(&db) < data_bytes + data_bytes / 20);
    assert_eq!((stats.blobs.size_bytes as usize, blob_bytes(&disk)), (data_bytes, data_bytes));
    assert_eq!(stats.blobs.live_bytes, stats.blobs.size_bytes);
    assert_eq!(stats.blobs.files as usize, blob_files(&disk).len());
    assert_reads(&db, &rows, &expected, []);
}

#[test]
fn values_on_each_side_of_the_threshold_read_back_wherever_they_lie() {
    let dir = tempfile::tempdir().unwrap();
    let builder = Database::builder(dir.path()).durability(Durability::Buffered);
    let (db, rows) = open(builder.clone());
    let lengths = [0, VALUE_BYTES - 1, VALUE_BYTES, VALUE_BYTES + 1, 256 << 10, (256 << 10) + 1];
    let values = lengths.iter().flat_map(|&len| [noise(len, len), text(len, len)]);
    let expected: Rows = values.enumerate().map(|(number, value)| (key(number), value)).collect();
    let mut batch = db.batch();
    expected.iter().for_each(|(key, value)| batch.insert(&rows, key, value));
    batch.commit().unwrap();
    let check = |db: &Database| {
        let rows = db.keyspace("rows").unwrap();
        assert_reads(db, &rows, &expected, []);
        for (key, value) in &expected {
            assert_eq!(rows.size_of(key).unwrap(), Some(value.len() as u64));
        }
        db.verify().unwrap();
    };
    check(&db);
    check(&builder.clone().read_only(true).open().unwrap());
    db.close().unwrap();
    check(&builder.clone().mapped(false).open().unwrap());
    let db = builder.open().unwrap();
    assert_eq!(db.stats().blobs.files, 1);
    check(&db);
}

#[test]
fn keys_sizes_and_presence_are_known_without_reading_a_blob() {
    let disk = Disk::new(1);
    let (db, rows) = open(builder(&disk).mapped(false));
    let expected = fill(&rows, 0..VALUES_PER_FILE + 2, 0, VALUE_BYTES);
    assert!(db.stats().blobs.files == 1 && blob_files(&disk).len() == 2);
    let reads = Arc::new(AtomicUsize::new(0));
    let counted = reads.clone();
    disk.intercept(move |_, operation| {
        let is_blob = operation.path.extension().is_some_and(|it| it == "qblob");
        counted.fetch_add(usize::from(is_blob && operation.kind == OperationKind::Read), SeqCst);
        None
    });
    let (snapshot, owned) = (db.snapshot(), |key: chastka::Result<Slice>| key.unwrap().to_vec());
    assert!(rows.iter().keys().map(owned).eq(expected.keys().cloned()));
    assert!(snapshot.iter(&rows).keys().rev().map(owned).eq(expected.keys().rev().cloned()));
    for key in expected.keys() {
        assert!(rows.contains_key(key).unwrap() && rows.expires_at(key).unwrap().is_none());
        assert_eq!(snapshot.size_of(&rows, key).unwrap(), Some(VALUE_BYTES as u64));
    }
    assert_eq!((rows.size_of("absent").unwrap(), reads.load(SeqCst)), (None, 0));

    // A get does read, but only once while the value is in the cache.
    rows.get(key(0)).unwrap();
    let after_one_get = reads.load(SeqCst);
    rows.get(key(0)).unwrap();
    assert!(after_one_get > 0 && reads.load(SeqCst) == after_one_get);
}

#[test]
fn values_are_compressed_where_it_pays_and_a_compaction_applies_a_new_choice() {
    let disk = Disk::new(1);
    let (db, rows) = open(builder(&disk));
    let mut expected = fill(&rows, 0..10, 0, VALUE_BYTES);
    assert_eq!(blob_bytes(&disk), 10 * VALUE_BYTES);
    expected.extend((10..30).map(|number| (key(number), text(number, VALUE_BYTES))));
    expected.iter().skip(10).for_each(|(key, value)| rows.insert(key, value).unwrap());
    let as_lz4 = blob_bytes(&disk);
    assert!(as_lz4 < 20 * VALUE_BYTES);
    let size_as = |compression| {
        db.create_keyspace("rows", KeyspaceOptions::new().compression(compression)).unwrap();
        db.compact().unwrap();
        assert_reads(&db, &rows, &expected, []);
        // The table has the catalog's rows too, in another compression, but no value is stale.
        let files = blob_files(&disk);
        db.compact().unwrap();
        assert_eq!(blob_files(&disk), files);
        blob_bytes(&disk)
    };
    assert_eq!(size_as(Compression::None), 30 * VALUE_BYTES);
    #[cfg(feature = "zstd")]
    assert!(size_as(Compression::Zstd) < as_lz4);
    assert!(size_as(Compression::Lz4).abs_diff(as_lz4) < as_lz4 / 50);
}

#[test]
fn a_value_that_moves_without_being_decoded_keeps_the_name_of_its_codec() {
    let compressions = [
        Compression::None,
        #[cfg(feature = "zstd")]
        Compression::Zstd,
    ];
    for compression in compressions {
        let disk = Disk::new(1);
        let (db, rows) = open(builder(&disk).compression(compression));
        let mut expected: Rows = (0..20).map(|it| (key(it), text(it, VALUE_BYTES))).collect();
        expected.iter().for_each(|(key, value)| rows.insert(key, value).unwrap());
        db.close().unwrap();

        // This run chooses no codec, so its own values would be in LZ4.
        let ((db, rows), files, size_bytes) =
            (open(builder(&disk)), blob_files(&disk), blob_bytes(&disk));
        rows.remove(expected.pop_first().unwrap().0).unwrap();
        db.compact().unwrap();
        assert!(!blob_files(&disk).contains(&files[0]));
        assert!((size_bytes * 9 / 10..size_bytes).contains(&blob_bytes(&disk)));
        db.close().unwrap();
        let (db, rows) = open(builder(&disk));
        assert_reads(&db, &rows, &expected, []);
    }
}

#[test]
fn a_commit_that_is_refused_writes_no_value() {
    let disk = Disk::new(1);
    let (db, rows) = open(builder(&disk));
    let mut transaction = db.transaction();
    assert_eq!(transaction.size_of(&rows, "key").unwrap(), None);
    transaction.insert(&rows, "key", noise(1, VALUE_BYTES));
    assert_eq!(transaction.size_of(&rows, "key").unwrap(), Some(VALUE_BYTES as u64));
    rows.insert("key", "first").unwrap();
    assert!(matches!(transaction.commit(), Err(Error::Conflict)));
    assert!(blob_files(&disk).is_empty());
}

#[test]
fn rare_large_values_do_not_leave_a_file_each() {
    let disk = Disk::new(1);
    let (db, rows) = open(builder(&disk).table_size(4 << 20));
    let mut expected = Rows::new();
    for number in shuffled(120) {
        expected.extend(fill(&rows, [number], 0, VALUE_BYTES));
        expected.extend(fill(&rows, [1000], number, 10));
        db.flush().unwrap();
    }
    assert!(blob_files(&disk).len() < 30, "{:?}", db.stats().blobs);
    assert!(written_bytes(&db) < 6 * 120 * VALUE_BYTES);
    assert_reads(&db, &rows, &expected, []);
}
