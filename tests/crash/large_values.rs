//! A commit with a large value is in two files, which a crash or a full disk can part.

use std::path::PathBuf;

use chastka::sim::{Disk, Fault, OperationKind};
use chastka::{Builder, Compression, Database, Durability, Error, Keyspace};

use crate::common::action::Action;
use crate::common::model::{Bytes, Change, NAMES, Row};
use crate::common::seeds::{OnFailure, for_each_seed};
use crate::common::settings::Settings;
use crate::cuts::{Cuts, seeded_driver};

const VALUE_BYTES: usize = 8 << 10;

fn builder(disk: &Disk, durability: Durability) -> Builder {
    Database::builder("/db").simulated(disk).durability(durability).memtable_size(64 << 10)
}

fn open(disk: &Disk, durability: Durability) -> (Database, Keyspace) {
    let db = builder(disk, durability).open().unwrap();
    (db.clone(), db.keyspace("rows").unwrap())
}

fn value(number: u32) -> Vec<u8> {
    let mut bytes = vec![0; VALUE_BYTES];
    fastrand::Rng::with_seed(number.into()).fill(&mut bytes);
    bytes
}

fn insert(rows: &Keyspace, numbers: std::ops::Range<u32>) -> chastka::Result<()> {
    numbers.into_iter().try_for_each(|number| rows.insert(number.to_be_bytes(), value(number)))
}

/// The numbers of the rows, whose values must be right.
fn numbers_in(db: &Database) -> Vec<u32> {
    let number = |row: chastka::Result<(chastka::Slice, chastka::Slice)>| {
        let (key, found) = row.unwrap();
        let number = u32::from_be_bytes(key[..].try_into().unwrap());
        assert!(found == value(number));
        number
    };
    db.keyspace("rows").unwrap().iter().map(number).collect()
}

fn blob_files(disk: &Disk) -> Vec<PathBuf> {
    let mut paths = disk.list("/db").unwrap();
    paths.retain(|path| path.extension().is_some_and(|it| it == "qblob"));
    paths
}

/// What a kill leaves of five commits, but that the value of the one numbered `broken` is damaged.
fn with_broken_value(durability: Durability, broken: usize) -> (Disk, PathBuf) {
    let disk = Disk::new(1);
    let (_db, rows) = open(&disk, durability);
    insert(&rows, 0..5).unwrap();
    let (disk, file) = (disk.copy_after_kill(0), blob_files(&disk).remove(0));
    let mut bytes = disk.read(&file).unwrap();
    bytes[broken * VALUE_BYTES + 512..][..512].fill(0);
    disk.write(&file, bytes).unwrap();
    (disk, file)
}

#[test]
fn history_ends_at_an_unsynced_commit_whose_record_reached_the_disk_without_its_value() {
    for (broken, is_full) in [(0, false), (3, false), (0, true), (3, true)] {
        let (disk, _) = with_broken_value(Durability::Buffered, broken as usize);
        let mut expected = Vec::from_iter(0..broken);
        assert_eq!(
            numbers_in(&builder(&disk, Durability::Sync).read_only(true).open().unwrap()),
            expected
        );
        // On a full disk the logs stay, with the broken commit and those after it.
        disk.set_capacity(if is_full { 0 } else { usize::MAX });
        let (db, rows) = open(&disk, Durability::Sync);
        assert_eq!(numbers_in(&db), expected);
        disk.heal();
        insert(&rows, 10..12).unwrap();
        expected.extend(10..12);
        disk.lose_power();
        assert_eq!(numbers_in(&open(&disk, Durability::Sync).0), expected);
    }
}

#[test]
fn a_broken_or_missing_value_that_had_been_synced_is_an_error_that_names_its_file() {
    let (disk, file) = with_broken_value(Durability::Sync, 3);
    for _ in 0..2 {
        for read_only in [true, false] {
            let opened = builder(&disk, Durability::Sync).read_only(read_only).open();
            assert!(matches!(opened, Err(Error::Corruption { path, .. }) if path == file));
        }
        drop(disk.remove(&file));
    }
}

#[test]
fn values_that_a_failed_sync_left_only_in_the_page_cache_are_not_trusted() {
    for_each_seed(0..16, |seed| {
        let disk = Disk::new(seed);
        let (db, rows) = open(&disk, Durability::Buffered);
        insert(&rows, 0..5).unwrap();
        disk.intercept(|_, operation| {
            let is_blob = operation.path.extension().is_some_and(|it| it == "qblob");
            (is_blob && operation.kind == OperationKind::Sync).then_some(Fault::FailPartway)
        });
        assert!(db.sync().is_err());
        disk.heal();
        assert!(db.flush().is_err() && db.close().is_err());
        disk.set_capacity(if seed % 2 == 0 { 0 } else { usize::MAX });
        let shown = numbers_in(&open(&disk, Durability::Sync).0);
        disk.heal();
        disk.lose_power();
        assert_eq!(numbers_in(&open(&disk, Durability::Sync).0), shown);
    });
}

#[test]
fn a_value_that_does_not_fit_fails_alone_and_leaves_the_disk_as_it_was() {
    // The first would join the file that is being written, and the second needs a new one.
    for (free_values, huge_values) in [(4, 5), (20, 30)] {
        let disk = Disk::new(1);
        let (db, rows) = open(&disk, Durability::Sync);
        insert(&rows, 0..2).unwrap();
        let used_bytes = disk.used_bytes();
        disk.set_capacity(used_bytes + free_values as usize * VALUE_BYTES);
        let huge = Vec::from_iter((0..huge_values).flat_map(value));
        let error = rows.insert("huge", huge).unwrap_err();
        assert!(
            matches!(error, Error::Io { source, .. } if source.kind() == std::io::ErrorKind::StorageFull)
        );
        assert!(disk.used_bytes() < used_bytes + VALUE_BYTES);
        let end = 2 + free_values * 3 / 4;
        insert(&rows, 2..end).unwrap();
        assert!(numbers_in(&db).into_iter().eq(0..end));
        disk.lose_power();
        assert!(numbers_in(&open(&disk, Durability::Sync).0).into_iter().eq(0..end));
    }
}

#[test]
fn a_removal_of_a_small_part_of_every_blob_file_frees_a_full_disk() {
    const VALUES: u32 = 1200;
    // With small tables, it takes several merges to empty one file.
    for (parts, table_bytes) in [(8, 128 << 10), (8, 16 << 10), (32, 128 << 10)] {
        let _context = OnFailure(|| format!("with {parts} parts, and tables of {table_bytes}"));
        let disk = Disk::new(1);
        let builder = builder(&disk, Durability::Buffered).compression(Compression::None);
        let db = builder.memtable_size(128 << 10).table_size(table_bytes).open().unwrap();
        let rows = db.keyspace("rows").unwrap();
        let number = |write: u32| write % parts * VALUES + write;
        let mut expected = Vec::from_iter((0..VALUES).map(number));
        expected.iter().for_each(|&number| insert(&rows, number..number + 1).unwrap());
        db.compact().unwrap();
        disk.set_capacity(disk.used_bytes());
        assert!(insert(&rows, 50_000..50_001).is_err());
        // A removal that frees nothing must not hand the reserve to other writes.
        rows.remove_range(60_000u32.to_be_bytes()..).unwrap();
        expected.extend((40_000..).take_while(|&number| insert(&rows, number..number + 1).is_ok()));

        rows.remove_range(..VALUES.to_be_bytes()).unwrap();
        insert(&rows, 50_000..50_004).unwrap();
        expected.retain(|&number| number >= VALUES);
        expected.extend(50_000..50_004);
        expected.sort_unstable();
        assert_eq!(numbers_in(&db), expected);
    }
}

#[test]
fn a_removal_frees_a_disk_that_large_values_have_filled() {
    // Removing the first half leaves every file half dead, or half of the files wholly dead.
    for (reopens, is_scattered) in [(false, false), (true, false), (false, true), (true, true)] {
        let _context = OnFailure(|| format!("with {reopens}, {is_scattered}"));
        let mut disk = Disk::new(1);
        let (mut db, mut rows) = open(&disk, Durability::Buffered);
        // Only a database of many files sets aside enough to empty one.
        let values = if is_scattered { 300 } else { 100 };
        disk.set_capacity(values * VALUE_BYTES);
        let number = |write: u32| if is_scattered { write % 2 * 2000 + write } else { 50 * write };
        let fits = |&number: &u32| insert(&rows, number..number + 1).is_ok();
        let mut expected = Vec::from_iter((0..).map(number).take_while(fits));
        expected.sort_unstable();
        if reopens {
            disk = disk.copy_after_kill(0);
            disk.set_capacity(disk.used_bytes());
            (db, rows) = open(&disk, Durability::Buffered);
        }
        assert!(expected.len() > values * 3 / 4 && numbers_in(&db) == expected);
        rows.remove_range(..2000u32.to_be_bytes()).unwrap();
        insert(&rows, 9000..9020).unwrap();
        expected.retain(|&number| number >= 2000);
        expected.extend(9000..9020);
        assert_eq!(numbers_in(&db), expected);
    }
}

#[test]
fn a_cut_at_every_step_of_a_collection_leaves_a_prefix() {
    for_each_seed(0..6, |seed| {
        let mut driver = seeded_driver(seed);
        driver.settings = Settings::smallest(driver.settings.durability);
        let mut cuts = Cuts::new(driver);
        cuts.open();
        cuts.during(|driver| driver.create_keyspace(NAMES[0])).unwrap();
        for (write, number) in (0..12).chain((0..12).step_by(2)).enumerate() {
            let row = Row::lasting(Bytes::new(&value(write as u32)[..1000]));
            let change = Change::Insert(cuts.driver.inputs.key_numbered(number), row);
            cuts.during(|driver| driver.write(NAMES[0], change)).unwrap();
        }
        cuts.perform([Action::WaitIdle, Action::Compact]);
        assert_eq!(cuts.driver.db().stats().blobs.size_bytes, 12 * 1000);
        cuts.finish();
    });
}
