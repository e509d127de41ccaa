//! Flipped, cut and missing files: every read is right, or an error that names the file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use chastka::sim::Disk;
use chastka::{Database, Durability, Error, Result};
use parking_lot::Mutex;

use crate::common::driver::Driver;
use crate::common::inputs::Inputs;
use crate::common::ledger::Loss;
use crate::common::model::{Bytes, Change, Model, NAMES, Name, Row, Span};
use crate::common::query::{Query, Reader, Scan, Walk, assert_same};
use crate::common::seeds::{OnFailure, for_each_seed};
use crate::common::settings::{DIR, Settings};

const KEYS: u32 = 24;
const SYNC_MARK: &str = "chastka.synced";

fn open_empty(seed: u64) -> Driver {
    let settings = Settings::smallest(Durability::Sync);
    let mut driver = Driver::new(Disk::new(seed), settings, Inputs::new(seed, KEYS));
    driver.open(Loss::Unacknowledged).unwrap();
    NAMES[..2].iter().for_each(|name| driver.create_keyspace(name).unwrap());
    driver
}

fn insert(driver: &mut Driver, name: Name, number: u32, value: String) {
    let key = driver.inputs.key_numbered(number);
    driver.write(name, Change::Insert(key, Row::lasting(Bytes::new(value)))).unwrap();
}

/// Values that go to a blob file: one that is compressed, and one that is not.
fn insert_large(driver: &mut Driver, [text, noise]: [u32; 2]) {
    insert(driver, NAMES[1], text, format!("row {text}, ").repeat(80));
    let mut random = fastrand::Rng::with_seed(noise.into());
    insert(driver, NAMES[1], noise, (0..512).map(|_| random.alphanumeric()).collect());
}

/// Old values lie under newer values, deletes, a range delete and expiring rows in other tables,
/// so that any of those going unnoticed changes a read.
fn closed_database(seed: u64) -> Driver {
    let mut driver = open_empty(seed);
    for number in 0..KEYS {
        let text =
            r#"{"state":"old","padding":"the same in every row"}"#.repeat(number as usize % 4);
        insert(&mut driver, NAMES[number as usize % 2], number, format!("{number}{text}"));
    }
    insert_large(&mut driver, [3, 5]);
    driver.db().compact().unwrap();
    let key = |number| driver.inputs.key_numbered(number);
    let changes = [
        Change::Remove(key(0)),
        Change::InsertWithTtl(key(2), Bytes::new("expired"), Duration::from_secs(1)),
        Change::InsertWithTtl(key(4), Bytes::new("expiring"), Duration::from_secs(100)),
        Change::RemoveRange(Span::between(key(10), key(14))),
    ];
    changes.into_iter().for_each(|change| driver.write(NAMES[0], change).unwrap());
    driver.db().flush().unwrap();
    for number in [1, 6, 12, KEYS] {
        insert(&mut driver, NAMES[number as usize % 2], number, format!("new {number}"));
    }
    driver.close().unwrap();
    driver.clock.advance(Duration::from_secs(2));
    let tables = files(&driver.disk).into_keys().filter(|path| has_extension(path, "qtable"));
    assert!(tables.count() >= 2 && files(&driver.disk).keys().any(|it| has_extension(it, "qblob")));
    driver
}

fn is_logged(path: &Path) -> bool {
    has_extension(path, "qlog") || has_extension(path, "qblob")
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found == extension)
}

/// The manifest, tables, blob files and logs. No read depends on the other files.
fn files(disk: &Disk) -> BTreeMap<PathBuf, Vec<u8>> {
    let holds_data =
        |path: &PathBuf| ["manifest", "qtable", "qblob", "qlog"].map(|it| has_extension(path, it));
    let paths = disk.list(DIR).unwrap().into_iter().filter(|path| holds_data(path).contains(&true));
    paths.map(|path| (path.clone(), disk.read(path).unwrap())).collect()
}

/// A copy of the driver's database in which one file has been replaced or removed.
struct Damaged<'a> {
    original: &'a Driver,
    disk: Disk,
    file: &'a Path,
    size_bytes: usize,
}

impl<'a> Damaged<'a> {
    fn new(original: &'a Driver, file: &'a Path, bytes: Option<&[u8]>) -> Self {
        let disk = original.disk.copy_after_kill(0);
        let size_bytes = disk.read(file).unwrap().len();
        match bytes {
            Some(bytes) => disk.write(file, bytes).unwrap(),
            None => disk.remove(file).unwrap(),
        }
        Self { original, disk, file, size_bytes }
    }

    fn try_open(&self) -> Result<Database> {
        self.original.settings.builder(&self.disk, DIR, &self.original.clock).open()
    }

    /// A refused open must leave the tables, the blob files and the damaged file as they were, for `repair`.
    fn open(&self) -> Option<Database> {
        let mut before = files(&self.disk);
        before.retain(|path, _| {
            path == self.file || ["qtable", "qblob"].iter().any(|it| has_extension(path, it))
        });
        let db = self.unless_noticed(self.try_open());
        if db.is_none() {
            let after = files(&self.disk);
            assert!(before.iter().all(|(path, bytes)| after.get(path) == Some(bytes)));
        }
        db
    }

    fn unless_noticed<T>(&self, outcome: Result<T>) -> Option<T> {
        match outcome {
            Ok(value) => Some(value),
            Err(Error::Corruption { path, offset, .. })
                if path == self.file && offset <= self.size_bytes as u64 =>
            {
                None
            }
            Err(other) => panic!("damage to {:?} was reported as: {other}", self.file),
        }
    }

    /// Whether some read met the damage.
    fn read_everything(&self, db: &Database) -> bool {
        let Driver { model, inputs, .. } = self.original;
        let mut queries: Vec<_> = (0..=KEYS).map(|n| Query::Get(inputs.key_numbered(n))).collect();
        queries.extend([Walk::FORWARD, Walk::BACKWARD].map(|walk| Query::Iterate(Scan::All, walk)));
        queries.push(Query::GetMany((0..=KEYS).map(|n| inputs.key_numbered(n)).collect()));
        for key in (0..=KEYS).step_by(3).map(|n| inputs.key_numbered(n)) {
            let shorter = Bytes::new(&key[..key.len().saturating_sub(1)]);
            queries.push(Query::Iterate(Scan::Prefix(key), Walk::FORWARD));
            queries.push(Query::Iterate(Scan::Prefix(shorter), Walk::BACKWARD));
        }
        queries.push(Query::ExpiresAt(inputs.key_numbered(4)));
        assert_eq!(db.keyspace_names(), model.names());
        let mut noticed = false;
        for name in model.names() {
            let keyspace = db.keyspace(name).unwrap();
            for query in &queries {
                let expected = query.expected(model, name, self.original.now());
                match self.unless_noticed(Reader::Latest.answer(&keyspace, query)) {
                    Some(found) => assert_same(&found, &expected, query),
                    None => noticed = true,
                }
            }
        }
        noticed
    }

    /// Returns whether the damage was noticed at all.
    fn check(&self, compact: bool) -> bool {
        let Some(db) = self.open() else { return true };
        let a_read_noticed = self.read_everything(&db);
        let verify_noticed = self.unless_noticed(db.verify()).is_none();
        assert!(verify_noticed || !a_read_noticed, "verify missed what a read met");
        // A compaction must not give damaged bytes a fresh checksum, nor drop what it cannot read.
        if compact {
            self.unless_noticed(db.compact());
            self.read_everything(&db);
        }
        self.disk.kill_process();
        verify_noticed
    }
}

fn flipped(bytes: &[u8], offset: usize, seed: u64) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[offset] ^= [1 << (offset % 8), 0xFF, 1, 0x80][seed as usize % 4];
    bytes
}

#[test]
fn a_flip_of_any_byte_of_a_closed_database_is_noticed_or_harmless() {
    for_each_seed(0..8, |seed| {
        let driver = closed_database(seed);
        for (file, bytes) in files(&driver.disk) {
            for offset in 0..bytes.len() {
                let _context = OnFailure(|| format!("with byte {offset} of {file:?} flipped"));
                let damaged = Damaged::new(&driver, &file, Some(&flipped(&bytes, offset, seed)));
                assert!(damaged.check(offset % 3 == 0), "a byte is unchecked");
            }
        }
    });
}

#[test]
fn any_file_of_a_closed_database_cut_short_or_removed_is_noticed() {
    for_each_seed(0..3, |seed| {
        let driver = closed_database(seed);
        for (file, bytes) in files(&driver.disk) {
            for len in 0..bytes.len() {
                let _context = OnFailure(|| format!("with {file:?} cut to {len} bytes"));
                assert!(Damaged::new(&driver, &file, Some(&bytes[..len])).check(true));
            }
            let _context = OnFailure(|| format!("with {file:?} removed"));
            assert!(Damaged::new(&driver, &file, None).check(true));
        }
    });
}

#[test]
fn tables_without_a_manifest_are_an_error_and_not_an_empty_database() {
    let driver = closed_database(0);
    let manifest = Path::new(DIR).join("chastka.manifest");
    assert!(Damaged::new(&driver, &manifest, None).open().is_none());
}

/// A database that was killed with only synced commits in its logs, the last of them a large value.
fn killed_database(seed: u64) -> Driver {
    let mut driver = open_empty(seed);
    (0..4).for_each(|number| insert(&mut driver, NAMES[0], number, format!("row {number}")));
    insert_large(&mut driver, [10, 11]);
    driver.disk.kill_process();
    driver.abandon();
    driver
}

#[test]
fn no_flip_or_cut_of_a_killed_databases_logs_loses_a_commit_unnoticed() {
    let driver = killed_database(0);
    for (file, bytes) in files(&driver.disk).iter().filter(|it| is_logged(it.0)) {
        for offset in 0..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1) {
            let _context = OnFailure(|| format!("with {file:?} flipped or cut at byte {offset}"));
            for bytes in [&flipped(bytes, offset, 0), &bytes[..offset]] {
                let damaged = Damaged::new(&driver, file, Some(bytes));
                let builder = || driver.settings.builder(&damaged.disk, DIR, &driver.clock);
                assert!(damaged.unless_noticed(builder().read_only(true).open()).is_none());
                assert!(damaged.open().is_none());
                assert!(!builder().repair("/repaired").unwrap().damage.is_empty());
            }
        }
    }
}

#[test]
fn a_sync_mark_that_is_damaged_or_from_a_later_life_is_passed_over() {
    let (driver, mark) = (killed_database(0), Path::new(DIR).join(SYNC_MARK));
    let bytes = driver.disk.read(&mark).unwrap();
    let later = Damaged::new(&driver, &mark, None);
    let db = later.try_open().unwrap();
    db.keyspace("later").unwrap().insert("key", "value").unwrap();
    let mut marks = vec![later.disk.read(&mark).unwrap()];
    db.close().unwrap();
    assert!(later.disk.read(&mark).is_err(), "a close removes it");
    marks.extend((0..bytes.len()).flat_map(|at| [flipped(&bytes, at, 1), bytes[..at].to_vec()]));
    for bytes in marks {
        let db = Damaged::new(&driver, &mark, Some(&bytes)).try_open().unwrap();
        driver.model.assert_found(&Model::read(&db).unwrap(), driver.now());
    }
}

#[test]
fn a_copy_whose_mark_is_newer_than_its_log_is_sent_to_repair_and_loses_nothing_there() {
    let (mut driver, mark) = (open_empty(0), Path::new(DIR).join(SYNC_MARK));
    insert(&mut driver, NAMES[0], 0, "copied".into());
    let (copy, copied) = (driver.disk.copy_after_kill(0), driver.model.clone());
    insert(&mut driver, NAMES[0], 1, "too late".into());
    copy.write(&mark, driver.disk.read(&mark).unwrap()).unwrap();
    let builder = |dir| driver.settings.builder(&copy, dir, &driver.clock);
    let error = builder(DIR).open().unwrap_err().to_string();
    assert!(error.contains("copy") && error.contains("repair"), "{error}");
    builder(DIR).repair("/repaired").unwrap();
    let db = builder("/repaired").open().unwrap();
    copied.assert_found(&Model::read(&db).unwrap(), driver.now());
}

#[test]
fn a_flip_in_a_log_record_that_a_later_one_vouches_for_is_an_error() {
    for_each_seed(0..2, |seed| {
        let mut driver = open_empty(seed);
        (0..10).for_each(|number| insert(&mut driver, NAMES[0], number, format!("row {number}")));
        insert_large(&mut driver, [10, 11]);
        let (earlier_files, earlier_model) = (files(&driver.disk), driver.model.clone());
        insert(&mut driver, NAMES[1], 0, "nothing vouches for this one".into());
        driver.disk.kill_process();
        driver.abandon();
        // As a power cut may.
        driver.disk.remove(Path::new(DIR).join(SYNC_MARK)).unwrap();
        let mut errors = 0;
        for (file, bytes) in files(&driver.disk).iter().filter(|it| is_logged(it.0)) {
            let common = earlier_files[file].iter().zip(bytes).take_while(|(a, b)| a == b).count();
            for offset in 0..bytes.len() {
                let _context = OnFailure(|| format!("with byte {offset} of {file:?} flipped"));
                let damaged = Damaged::new(&driver, file, Some(&flipped(bytes, offset, seed)));
                let Some(db) = damaged.open() else {
                    errors += 1;
                    continue;
                };
                let found = Model::read(&db).unwrap();
                if offset < common || !earlier_model.looks_like(&found, driver.now()) {
                    driver.model.assert_found(&found, driver.now());
                }
            }
            assert!(Damaged::new(&driver, file, None).open().is_none(), "a live log is missing");
        }
        assert!(errors > 200);
    });
}

#[test]
fn damage_to_an_older_log_that_a_newer_one_vouches_for_is_an_error() {
    let mut driver = open_empty(0);
    driver.close().unwrap();
    driver.settings.background_threads = true;
    driver.open(Loss::Unacknowledged).unwrap();
    // While no table can be written, the older log stays live.
    let gate = Arc::new(Mutex::new(()));
    let (closed_gate, waiting) = (gate.lock(), gate.clone());
    driver.disk.intercept(move |_, operation| {
        if has_extension(operation.path, "qtable") {
            drop(waiting.lock());
        }
        None
    });
    let written_logs = |disk: &Disk| {
        let mut logs = files(disk);
        logs.retain(|path, bytes| has_extension(path, "qlog") && !bytes.is_empty());
        logs
    };
    for number in 0.. {
        insert(&mut driver, NAMES[0], number, "x".repeat(40));
        if written_logs(&driver.disk).len() == 2 {
            break;
        }
    }
    driver.disk.kill_process();
    drop(closed_gate);
    driver.abandon();
    driver.disk.remove(Path::new(DIR).join(SYNC_MARK)).unwrap();
    let (file, bytes) = written_logs(&driver.disk).pop_first().unwrap();
    for offset in 0..=bytes.iter().rposition(|&byte| byte != 0).unwrap() {
        let _context = OnFailure(|| format!("with {file:?} flipped or cut at byte {offset}"));
        assert!(Damaged::new(&driver, &file, Some(&flipped(&bytes, offset, 0))).open().is_none());
        assert!(Damaged::new(&driver, &file, Some(&bytes[..offset])).open().is_none());
    }
}

/// Manifests and tables end in: body, body length, format version, magic, and a CRC of all four.
fn with_format_version(file: &[u8], version: u32) -> Vec<u8> {
    let (mut file, trailer) = (file.to_vec(), file.len() - 24);
    let body_bytes = u64::from_le_bytes(*file[trailer..].first_chunk().unwrap()) as usize;
    file[trailer + 8..][..4].copy_from_slice(&version.to_le_bytes());
    let crc = crc32fast::hash(&file[trailer - body_bytes..trailer + 20]);
    file[trailer + 20..].copy_from_slice(&crc.to_le_bytes());
    file
}

#[test]
fn a_newer_format_is_refused_by_name_and_left_untouched() {
    let driver = closed_database(0);
    for (file, bytes) in files(&driver.disk).iter().filter(|it| !is_logged(it.0)) {
        let newer = with_format_version(bytes, 99);
        let damaged = Damaged::new(&driver, file, Some(&newer));
        let before = files(&damaged.disk);
        let opened = damaged.try_open();
        let was_refused_at_once = opened.is_err();
        let error = opened.and_then(|db| db.compact()).unwrap_err();
        assert!(matches!(&error, Error::NewerFormat { path, found: 99, .. } if path == file));
        assert_eq!(damaged.disk.read(file).unwrap(), newer);
        if has_extension(file, "manifest") {
            assert!(was_refused_at_once && files(&damaged.disk) == before);
        }
    }
}
