//! `estimate` and `compact_range`.

use std::ops::Range;
use std::time::Duration;

use chastka::prelude::*;
use chastka::sim::Disk;
use chastka::{Builder, Error, Estimate, PrefixRange};

use crate::support::{
    DIR, assert_reads, collect, destroy, fill, key, noise, open, shuffled, table_bytes, tiny,
};

fn roomy(disk: &Disk) -> Builder {
    Database::builder(DIR).simulated(disk).durability(Durability::Buffered)
}

fn estimate(rows: &Keyspace, numbers: Range<usize>) -> Estimate {
    rows.estimate(key(numbers.start)..key(numbers.end)).unwrap()
}

#[track_caller]
fn assert_near(found: u64, exact: usize) {
    assert!(10 * found.abs_diff(exact as u64) <= exact as u64, "{found} is far from {exact}");
}

#[track_caller]
fn assert_rows_near(rows: &Keyspace, ranges: impl IntoIterator<Item = Range<usize>>) {
    for numbers in ranges {
        let exact = rows.range(key(numbers.start)..key(numbers.end)).count();
        assert_near(estimate(rows, numbers).rows, exact);
    }
}

#[test]
fn an_estimate_leaves_out_overwritten_deleted_and_expired_rows() {
    const KEYS: usize = 6000;
    let (db, rows) = open(roomy(&Disk::new(1)).memtable_size(128 << 10).table_size(32 << 10));
    fill(&db.keyspace("neighbour").unwrap(), 0..500, 0, 10);
    fill(&rows, shuffled(KEYS), 0, 10);
    // Every other row, which evenly spaced samples could all hit or all miss.
    (0..2048).step_by(2).for_each(|number| rows.remove(key(number)).unwrap());
    fill(&rows, 2000..3000, 1, 10);
    rows.remove_range(key(3500)..key(4500)).unwrap();
    (5000..5500).for_each(|n| rows.insert_with_ttl(key(n), "gone", Duration::ZERO).unwrap());
    let ranges =
        [0..KEYS, 0..2048, 10..30, 2500..2501, 1500..3200, 3500..4500, 3490..4600, 4900..5600];
    for step in [|_: &Database| Ok(()), Database::flush, Database::wait_idle, Database::compact] {
        step(&db).unwrap();
        assert_rows_near(&rows, ranges.clone());
        assert_near(rows.estimate(..).unwrap().rows, rows.iter().count());
    }
    for nothing in [rows.estimate("z".."a"), rows.estimate("a".."a"), rows.estimate("z"..)] {
        assert_eq!(nothing.unwrap(), Estimate::default());
    }
}

#[test]
fn an_estimate_samples_large_memtables() {
    const KEYS: usize = 40_000;
    let (db, rows) = open(roomy(&Disk::new(1)));
    let mut batch = db.batch();
    (0..KEYS).for_each(|number| batch.insert(&rows, key(number), ""));
    (0..KEYS).step_by(4).for_each(|number| batch.remove(&rows, key(number)));
    batch.commit().unwrap();
    assert_near(estimate(&rows, 0..KEYS).rows, 30_000);
    assert_near(estimate(&rows, 5000..33_000).rows, 21_000);
    assert_eq!(estimate(&rows, 100..200), estimate(&rows, 200..300));
    assert_eq!((estimate(&rows, 100..200).rows, estimate(&rows, 0..KEYS).disk_bytes), (75, 0));
}

#[test]
fn disk_bytes_follow_rows_of_very_different_sizes() {
    let disk = Disk::new(1);
    let (db, rows) = open(roomy(&disk));
    // They do not compress, and are long enough that the disk holds little else.
    let sizes = [(0..5000, 700), (5000..5200, 2500), (5200..5210, 100_000), (5210..9000, 700)];
    for (numbers, value_bytes) in sizes {
        fill(&rows, numbers, 0, value_bytes);
    }
    // A sample of the rows would miss this one.
    rows.insert(key(7000), noise(0, 500_000)).unwrap();
    db.compact().and_then(|()| db.close()).unwrap();

    let (_db, rows) = open(roomy(&disk).read_only(true));
    for numbers in [0..9000, 100..4000, 4990..5100, 5203..5207, 5300..6999, 6990..7010, 40..45] {
        let within = rows.range(key(numbers.start)..key(numbers.end)).map(Result::unwrap);
        let exact = within.map(|(key, value)| key.len() + value.len()).sum();
        assert_near(estimate(&rows, numbers).disk_bytes, exact);
    }
    let holds_rows = |path: &std::path::PathBuf| !path.ends_with("chastka.reserve");
    let files = disk.list(DIR).unwrap().into_iter().filter(holds_rows);
    let on_disk = files.map(|path| disk.read(path).unwrap().len()).sum();
    assert_near(rows.estimate(..).unwrap().disk_bytes, on_disk);
}

#[test]
fn an_estimate_does_not_read_the_range() {
    let disk = Disk::new(1);
    let (db, rows) = open(roomy(&disk));
    fill(&rows, 0..5000, 0, 200);
    db.compact().unwrap();
    let sound = estimate(&rows, 100..4900);
    let table = db.tables().unwrap().into_iter().max_by_key(|table| table.size_bytes).unwrap();
    db.close().unwrap();
    destroy(&disk, &table.file, table.data_bytes / 4..table.data_bytes / 4 * 3);
    let (_db, rows) = open(roomy(&disk));
    assert_eq!((estimate(&rows, 100..4900), sound.rows), (sound, 4800));
    let into_damage = rows.estimate(key(2500)..);
    assert!(matches!(into_damage, Err(Error::Corruption { path, .. }) if path == table.file));
}

#[test]
fn compact_range_frees_its_range_and_leaves_distant_tables_alone() {
    let (db, rows) = open(tiny(&Disk::new(1)).durability(Durability::Buffered));
    let mut all = fill(&rows, 0..2000, 0, 100);
    db.compact().unwrap();
    let (before, full_bytes) = (db.tables().unwrap(), table_bytes(&db));
    // Too little for the database to reclaim by itself.
    for number in 500..600 {
        rows.remove(key(number)).unwrap();
        all.remove(&key(number));
    }
    assert!(estimate(&rows, 500..600).disk_bytes > 10_000);
    rows.compact_range(key(500)..key(600)).unwrap();
    assert_eq!(estimate(&rows, 500..600), Estimate::default());
    assert!(table_bytes(&db) < full_bytes - 10_000);
    let after = db.tables().unwrap();
    let kept = before.iter().filter(|old| after.iter().any(|new| new.file == old.file)).count();
    assert!(4 * kept > 3 * before.len(), "{kept} of {} tables are left", before.len());
    assert_reads(&db.snapshot(), &rows, &all, (500..600).map(key));
}

#[test]
fn compact_range_keeps_what_a_snapshot_reads_and_frees_large_values_afterwards() {
    let disk = Disk::new(1);
    let (db, rows) = open(roomy(&disk));
    fill(&rows, 100..200, 0, 20_000);
    let all = fill(&rows, 0..10, 0, 20_000);
    db.flush().unwrap();
    let (before, full_bytes) = (db.snapshot(), disk.used_bytes());
    rows.remove_prefix("key0000000").unwrap();
    rows.compact_range(PrefixRange::new("key0000000")).unwrap();
    assert_eq!(collect(before.range(&rows, ..key(10))), all);
    drop(before);
    rows.compact_range(..key(10)).unwrap();
    assert_eq!(estimate(&rows, 0..10), Estimate::default());
    assert!(disk.used_bytes() < full_bytes - 150_000);
}

#[test]
fn compact_range_leaves_the_large_values_of_other_tables_where_they_are() {
    let (db, rows) = open(roomy(&Disk::new(1)).table_size(4 << 10));
    let mut all = fill(&rows, shuffled(2500), 0, 8200);
    db.compact().unwrap();
    let before = db.stats();
    let (files, tables) = (before.blobs.files, db.tables().unwrap().len());
    assert!(files > 0 && tables > 4, "{files} blob files and {tables} tables");
    rows.remove(key(700)).unwrap();
    all.remove(&key(700));
    rows.compact_range(key(700)..=key(700)).unwrap();
    let after = db.stats();
    assert!(after.blobs.live_bytes < before.blobs.live_bytes);
    let rewritten_bytes = after.written.compaction_bytes - before.written.compaction_bytes;
    assert!(rewritten_bytes < before.blobs.live_bytes / 10, "{rewritten_bytes} bytes");
    assert_reads(&db.snapshot(), &rows, &all, [key(700)]);
}

#[test]
fn compact_range_reports_only_damage_within_its_range() {
    let disk = Disk::new(1);
    let builder = || tiny(&disk).durability(Durability::Buffered);
    let (db, rows) = open(builder());
    fill(&rows, 0..2000, 0, 100);
    db.compact().unwrap();
    let last = db.tables().unwrap().into_iter().max_by_key(|table| table.file.clone()).unwrap();
    db.close().unwrap();
    destroy(&disk, &last.file, 0..last.data_bytes);
    let (db, rows) = open(builder());
    let lost = (0..2000).find(|&number| rows.get(key(number)).is_err()).unwrap();
    fill(&rows, [lost], 1, 100);
    let within = rows.compact_range(key(lost)..=key(lost));
    assert!(matches!(within, Err(Error::Corruption { path, .. }) if path == last.file));
    let elsewhere = key((lost + 1000) % 2000);
    rows.compact_range(elsewhere.clone()..=elsewhere).unwrap();
    assert_eq!(db.stats().damage.len(), 1);
}

#[test]
fn both_answer_for_a_read_only_a_deleted_and_a_closed_keyspace() {
    let disk = Disk::new(1);
    let (db, rows) = open(roomy(&disk));
    fill(&rows, 0..10, 0, 10);
    let (_reader, read_only) = open(roomy(&disk).read_only(true));
    assert_eq!(read_only.estimate(..).unwrap().rows, 10);
    assert!(matches!(read_only.compact_range(..), Err(Error::ReadOnly)));
    rows.compact_range("z".."a").unwrap();
    assert_eq!(db.stats().flushes, 0);
    db.flush().and_then(|()| db.delete_keyspace("rows")).unwrap();
    assert_eq!(rows.estimate(..).unwrap().rows, 0);
    rows.compact_range(..).unwrap();
    assert_eq!(rows.estimate(..).unwrap(), Estimate::default());
    db.close().unwrap();
    assert!(matches!(rows.estimate(..), Err(Error::Closed)));
    assert!(matches!(rows.compact_range(..), Err(Error::Closed)));
}
