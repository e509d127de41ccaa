//! A table changes under a database that has already read it. Nothing is trusted on an earlier check:
//! every read is right or an error that names the table, and no compaction makes the damage last.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

use chastka::prelude::*;
use chastka::sim::{Disk, Fault, OperationKind};
use chastka::{Builder, Compression, Error, Result};

use crate::common::seeds::OnFailure;

type Rows = Vec<(Slice, Slice)>;

/// A closed database, and what it holds.
struct Sample {
    disk: Disk,
    contents: BTreeMap<String, Rows>,
    /// The largest, which is the one that is damaged.
    table: PathBuf,
    compression: Compression,
}

fn builder(disk: &Disk, compression: Compression) -> Builder {
    let builder = Database::builder("/db").simulated(disk).compression(compression);
    builder.memory_budget(4 << 20).clock(|| UNIX_EPOCH + Duration::from_secs(2000))
}

fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

impl Sample {
    fn of(disk: Disk, compression: Compression) -> Self {
        let db = builder(&disk, compression).read_only(true).open().unwrap();
        let rows = |name: &str| db.keyspace(name).unwrap().iter().map(Result::unwrap).collect();
        let contents = db.keyspace_names().into_iter().map(|it| (it.clone(), rows(&it))).collect();
        let tables = db.tables().unwrap().into_iter();
        let table = tables.max_by_key(|table| table.size_bytes).unwrap().file;
        Self { disk, contents, table, compression }
    }

    /// One table of the last level, with these rows.
    fn compacted(compression: Compression, rows: impl Iterator<Item = (u32, Vec<u8>)>) -> Self {
        let disk = Disk::new(1);
        let db = builder(&disk, compression).durability(Durability::Buffered).open().unwrap();
        let keyspace =
            db.create_keyspace("rows", KeyspaceOptions::new().prefix(Prefix::Bytes(4))).unwrap();
        let rows = Vec::from_iter(rows.map(|(key, value)| (key.to_be_bytes(), value)));
        for half in [0, 1] {
            let ours = rows.iter().skip(half).step_by(2);
            ours.for_each(|(key, value)| keyspace.insert(key, value).unwrap());
            db.flush().unwrap();
        }
        db.compact().and_then(|()| db.close()).unwrap();
        let sample = Self::of(disk, compression);
        let stored = sample.contents["rows"].iter().map(|(key, value)| (&key[..], &value[..]));
        assert!(stored.eq(rows.iter().map(|(key, value)| (&key[..], &value[..]))));
        sample
    }

    /// Rows that are alike, so that they get a dictionary, and two that are stored apart.
    fn with_dictionary(compression: Compression) -> Self {
        let value = |key: u32| match key {
            20 | 41 => noise(key.into(), 40).repeat(300),
            _ => [noise(0, 500), noise(key.into(), 3)].concat(),
        };
        Self::compacted(compression, (0..64).map(|key| (key, value(key))))
    }

    /// Several partitions of short rows, and a long value that does not compress.
    fn with_partitions() -> Self {
        let value = |key: u32| noise(key.into(), if key == 5000 { 9000 } else { key as usize % 3 });
        Self::compacted(Compression::Lz4, (0..9000).map(|key| (key, value(key))))
    }

    fn format_1() -> Self {
        let (disk, fixture) = (Disk::new(1), Path::new("tests/format/version-1"));
        disk.create_dir("/db").unwrap();
        for file in fixture.read_dir().unwrap().map(Result::unwrap) {
            let bytes = std::fs::read(file.path()).unwrap();
            disk.write(Path::new("/db").join(file.file_name()), bytes).unwrap();
        }
        Self::of(disk, Compression::Lz4)
    }

    fn open(&self) -> (Disk, Database) {
        let disk = self.disk.copy_after_kill(1);
        let db = builder(&disk, self.compression).open().unwrap();
        assert!(!self.read_everything(&db));
        (disk, db)
    }

    /// The error, which must name the table.
    fn error_of<T>(&self, outcome: &Result<T>) -> Option<String> {
        let error = outcome.as_ref().err()?;
        assert!(matches!(error, Error::Corruption { path, .. } if *path == self.table), "{error}");
        Some(error.to_string())
    }

    /// Says whether some read met damage.
    fn read_everything(&self, db: &Database) -> bool {
        let mut met_damage = false;
        for (name, expected) in &self.contents {
            let keyspace = db.keyspace(name).unwrap();
            let mut check = |found: Result<bool>| {
                met_damage |= self.error_of(&found).is_some();
                assert!(found.unwrap_or(true), "a read of {name:?} was wrong");
            };
            for (key, value) in expected {
                check(keyspace.get(key).map(|found| found.as_ref() == Some(value)));
            }
            for (key, value) in expected.iter().step_by(expected.len() / 16 + 1) {
                let first = keyspace.range(key.to_vec()..).next().transpose();
                check(first.map(|row| row == Some((key.clone(), value.clone()))));
                let mut within = expected.iter().filter(|row| row.0.starts_with(key));
                check(scan_matches(keyspace.prefix(key), within.clone()));
                let last = keyspace.prefix(key).next_back().transpose();
                check(last.map(|row| row.as_ref() == within.next_back()));
                let absent = [&key[..], b"\0absent"].concat();
                check(keyspace.contains_key(absent).map(|found| !found));
            }
            let found = keyspace.get_many(expected.iter().map(|(key, _)| key));
            check(found.map(|found| found.iter().flatten().eq(expected.iter().map(|row| &row.1))));
            check(scan_matches(keyspace.iter(), expected.iter()));
            check(scan_matches(keyspace.iter().rev(), expected.iter().rev()));
        }
        met_damage
    }

    /// Flips a bit of every `stride`th byte, and returns what `verify` said of each.
    fn flip_each(&self, stride: usize) -> Vec<String> {
        let (disk, db) = self.open();
        let (sound, mut verdicts) = (disk.read(&self.table).unwrap(), Vec::new());
        for (round, offset) in (0..sound.len()).step_by(stride).enumerate() {
            let _context = OnFailure(|| format!("with byte {offset} of {} flipped", sound.len()));
            let mut damaged = sound.clone();
            damaged[offset] ^= 1 << (round % 8);
            disk.overwrite(&self.table, damaged.clone()).unwrap();
            let met_damage = self.read_everything(&db);
            match self.error_of(&db.verify()) {
                Some(verdict) => verdicts.push(verdict),
                None => assert!(!met_damage && sound[offset] == 0, "verify missed the damage"),
            }
            if round % 16 == 0 {
                self.compact_with(damaged, &sound);
                disk.overwrite(&self.table, &sound[..offset]).unwrap();
                self.read_everything(&db);
                assert!(self.error_of(&db.verify()).is_some(), "verify missed a cut");
            }
        }
        disk.overwrite(&self.table, sound).unwrap();
        assert!(!self.read_everything(&db), "an error outlasted the damage");
        verdicts
    }

    /// Merges the damaged table. Once that is mended, if it is still there, every row must be right.
    fn compact_with(&self, damaged: Vec<u8>, sound: &[u8]) {
        let (disk, db) = self.open();
        disk.overwrite(&self.table, damaged).unwrap();
        for (name, rows) in &self.contents {
            let keyspace = db.keyspace(name).unwrap();
            let spread = rows.iter().step_by(rows.len() / 8 + 1);
            spread.for_each(|(key, value)| keyspace.insert(key, value).unwrap());
        }
        let is_merged = self.error_of(&db.compact()).is_none();
        assert_eq!(disk.overwrite(&self.table, sound).is_err(), is_merged);
        let db = builder(&disk.copy_after_kill(1), self.compression).open().unwrap();
        assert!(!self.read_everything(&db));
        db.verify().unwrap();
    }
}

/// Whether the rows before any error are right, and none is missing if there is no error.
fn scan_matches<'a>(
    found: impl Iterator<Item = Result<(Slice, Slice)>>,
    mut expected: impl Iterator<Item = &'a (Slice, Slice)>,
) -> Result<bool> {
    for row in found {
        if Some(&row?) != expected.next() {
            return Ok(false);
        }
    }
    Ok(expected.next().is_none())
}

fn check_every_byte_with_dictionary(compression: Compression) {
    let verdicts = Sample::with_dictionary(compression).flip_each(1);
    assert!(verdicts.iter().any(|it| it.contains("dictionary")), "the table has no dictionary");
}

#[test]
fn every_byte_of_an_lz4_table_is_checked_at_every_read() {
    check_every_byte_with_dictionary(Compression::Lz4);
}

#[test]
#[cfg(feature = "zstd")]
fn every_byte_of_a_zstd_table_is_checked_before_it_is_cached() {
    check_every_byte_with_dictionary(Compression::Zstd);
}

#[test]
fn a_table_of_several_partitions_is_checked_at_every_read() {
    assert!(Sample::with_partitions().flip_each(251).len() > 80);
}

#[test]
fn a_table_of_format_1_is_checked_at_every_read() {
    assert!(Sample::format_1().flip_each(47).len() > 400);
}

#[test]
#[ignore = "the two cases above, for every byte"]
fn every_byte_of_the_larger_tables_is_checked_at_every_read() {
    Sample::format_1().flip_each(1);
    Sample::with_partitions().flip_each(1);
}

#[test]
fn a_read_that_fails_once_is_one_error_and_no_wrong_row() {
    let sample = Sample::with_dictionary(Compression::Lz4);
    let expected = &sample.contents["rows"];
    for failing in 0.. {
        let disk = sample.disk.copy_after_kill(1);
        let db = builder(&disk, sample.compression).mapped(false).open().unwrap();
        let rows = db.keyspace("rows").unwrap();
        rows.insert(&expected[30].0, &expected[30].1).unwrap();
        let (table, reads) = (sample.table.clone(), AtomicU32::new(0));
        disk.intercept(move |_, operation| {
            let is_read = operation.kind == OperationKind::Read && operation.path == table;
            (is_read && reads.fetch_add(1, Relaxed) == failing).then_some(Fault::Fail)
        });
        let outcomes = [
            rows.get(&expected[20].0).map(|found| found.as_ref() == Some(&expected[20].1)),
            scan_matches(rows.iter(), expected.iter()),
            db.verify().and_then(|()| db.compact()).map(|()| true),
        ];
        let is_named =
            |error: &Error| matches!(error, Error::Io { path, .. } if *path == sample.table);
        assert!(outcomes.iter().all(|it| it.as_ref().map_or_else(is_named, |&is_right| is_right)));
        disk.heal();
        db.compact().and_then(|()| db.verify()).unwrap();
        assert!(!sample.read_everything(&db), "after a failure of read {failing}");
        if failing > 20 && outcomes.iter().all(Result::is_ok) {
            break;
        }
    }
}

#[test]
fn a_slice_neither_changes_with_its_file_nor_keeps_it() {
    let dir = tempfile::tempdir().unwrap();
    let db = Database::builder(&dir).compression(Compression::None).open().unwrap();
    let rows = db.keyspace("rows").unwrap();
    let values = [10, 1000, 100_000].map(|len| noise(1, len));
    values.iter().for_each(|value| rows.insert(value.len().to_be_bytes(), value).unwrap());
    db.flush().unwrap();
    let scanned = Vec::from_iter(rows.iter().map(|row| row.unwrap().1));
    let got = values.each_ref().map(|value| rows.get(value.len().to_be_bytes()).unwrap().unwrap());
    let [table] = db.tables().unwrap().try_into().unwrap();
    let outside = std::fs::File::options().write(true).open(&table.file).unwrap();

    rows.remove_range(..).and_then(|()| db.compact()).unwrap();
    std::io::Write::write_all(&mut &outside, &vec![0; table.size_bytes as usize]).unwrap();
    // On Windows, a removed file may keep its name while it is open.
    drop(outside);
    assert!(db.stats().pinned.table_bytes == 0 && !table.file.exists());
    db.close().unwrap();
    assert!(scanned.iter().eq(&values) && got.iter().eq(&values));
}
