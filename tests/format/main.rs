//! Databases that earlier releases stored must open whole.
//!
//! `version-1` holds what [`history`] left behind in format version 1, copied while the database was
//! open, so its last writes are only in a log. Neither it nor the history may ever change. A new
//! format version adds a folder: `CHASTKA_FIXTURE=DIR cargo test --test format -- --ignored`.

mod exchange;
mod upgrade;
mod zstd;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chastka::prelude::*;
use chastka::{Builder, Result};

/// The time at which the history is written, and the later one at which it is read.
const WRITTEN_AT: u64 = 1000;
const READ_AT: u64 = 2000;

enum Step {
    Insert { keyspace: &'static str, key: Vec<u8>, value: Vec<u8>, until: Option<u64> },
    Remove { keyspace: &'static str, key: Vec<u8> },
    RemoveRange { keyspace: &'static str, start: Vec<u8>, end: Vec<u8> },
    BulkLoad { keyspace: &'static str, keys: Vec<Vec<u8>> },
    CreateKeyspace(&'static str),
    DeleteKeyspace(&'static str),
    HoldSnapshot,
    Flush,
    Compact,
}

fn time(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(seconds)
}

fn key(number: u32) -> Vec<u8> {
    format!("key {number:04}").into_bytes()
}

/// Bytes that do not compress, from a generator that no dependency can change.
fn noise(len: usize, mut state: u64) -> Vec<u8> {
    let byte = |_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 56) as u8
    };
    (0..len).map(byte).collect()
}

fn history() -> Vec<Step> {
    let insert = |keyspace, key, value| Step::Insert { keyspace, key, value, until: None };
    let expiring = |number, until| Step::Insert {
        keyspace: "sessions",
        key: key(number),
        value: noise(12, until),
        until: Some(until),
    };
    let remove = |number| Step::Remove { keyspace: "users", key: key(number) };
    let remove_range =
        |start, end| Step::RemoveRange { keyspace: "users", start: key(start), end: key(end) };
    let user = |number, round| {
        let json = format!(
            r#"{{"id":{number},"round":{round},"status":"active","roles":["reader","writer"]}}"#
        );
        insert("users", key(number), json.into_bytes())
    };

    let mut steps = vec![Step::CreateKeyspace("empty"), insert("gone", key(1), noise(9, 1))];
    steps.extend((0..600).map(|number| user(number, 0)));
    steps.extend([
        insert("blobs", Vec::new(), Vec::new()),
        insert("blobs", vec![0xff; 300], noise(5000, 2)),
        insert("blobs", b"long text".to_vec(), b"many of the same words, ".repeat(1000)),
        insert("blobs", b"long and packed".to_vec(), noise(4500, 3).repeat(2)),
        insert("сховище", "ключ".into(), "частка".into()),
        expiring(1, 1500),
        expiring(2, 3000),
        Step::Compact,
        // The snapshot keeps old versions, sequence numbers and layers of range deletes.
        remove_range(40, 60),
        user(50, 1),
        user(105, 1),
        Step::HoldSnapshot,
    ]);
    steps.extend((100..120).map(|number| user(number, 2)));
    steps.extend([remove(7), remove(110), remove_range(55, 70), user(65, 2)]);
    steps.extend([Step::DeleteKeyspace("gone"), Step::Flush]);
    steps.push(Step::BulkLoad { keyspace: "users", keys: (580..640).map(key).collect() });
    // These stay in the log.
    steps.extend([user(7, 3), remove(8), remove_range(590, 610), user(600, 3)]);
    steps.extend([expiring(3, 1600), expiring(4, 4000), insert("logged", key(1), noise(40, 4))]);
    steps
}

#[derive(Debug, PartialEq)]
struct Stored {
    value: Vec<u8>,
    expires_at: Option<SystemTime>,
}

type Contents = BTreeMap<String, BTreeMap<Vec<u8>, Stored>>;

fn expected_contents() -> Contents {
    let mut all = Contents::new();
    for step in history() {
        match step {
            Step::Insert { keyspace, key, value, until } => {
                let rows = all.entry(keyspace.into()).or_default();
                if until.is_none_or(|until| until > READ_AT) {
                    rows.insert(key, Stored { value, expires_at: until.map(time) });
                }
            }
            Step::Remove { keyspace, key } => drop(all.get_mut(keyspace).unwrap().remove(&key)),
            Step::RemoveRange { keyspace, start, end } => {
                all.get_mut(keyspace).unwrap().retain(|key, _| !(&start..&end).contains(&key));
            }
            Step::BulkLoad { keyspace, keys } => {
                let row = |key: Vec<u8>| (key.clone(), Stored { value: key, expires_at: None });
                all.get_mut(keyspace).unwrap().extend(keys.into_iter().map(row));
            }
            Step::CreateKeyspace(name) => drop(all.insert(name.into(), BTreeMap::new())),
            Step::DeleteKeyspace(name) => drop(all.remove(name)),
            Step::HoldSnapshot | Step::Flush | Step::Compact => {}
        }
    }
    all
}

/// Every row, found both by a scan and through the filters.
fn contents(db: &Database) -> Result<Contents> {
    let mut all = Contents::new();
    for name in db.keyspace_names() {
        let keyspace = db.keyspace(&name)?;
        let rows = all.entry(name).or_default();
        for row in keyspace.iter() {
            let (key, value) = row?;
            assert_eq!(keyspace.get(&key)?.as_ref(), Some(&value));
            rows.insert(
                key.to_vec(),
                Stored { value: value.to_vec(), expires_at: keyspace.expires_at(&key)? },
            );
        }
    }
    Ok(all)
}

fn builder(path: &Path, now: u64) -> Builder {
    Database::builder(path).clock(move || time(now)).background_threads(false)
}

fn copy_files(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for file in from.read_dir().unwrap().map(|file| file.unwrap()) {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

#[test]
fn version_1_opens_whole() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    copy_files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format/version-1"), dir.path());
    let (builder, expected) = (builder(dir.path(), READ_AT), expected_contents());

    let as_stored = builder.clone().read_only(true).open()?;
    let stats = as_stored.stats();
    assert!(stats.memtable_bytes > 0, "the fixture has a log to replay");
    assert!(stats.pinned.old_version_bytes > 0, "the fixture has keys with several versions");
    assert_eq!(contents(&as_stored)?, expected);

    let db = builder.open()?;
    db.verify()?;
    assert_eq!(contents(&db)?, expected);
    db.compact()?;
    assert_eq!(contents(&db)?, expected);
    db.verify()
}

#[test]
#[ignore = "writes the fixture of a new format version"]
fn write_fixture() -> Result<()> {
    let target = std::env::var_os("CHASTKA_FIXTURE").expect("CHASTKA_FIXTURE names a new folder");
    assert!(!Path::new(&target).exists(), "a fixture is never written twice");
    let dir = tempfile::tempdir().unwrap();
    // A small memtable, so that the bulk load is large enough to become a table.
    let db = builder(dir.path(), WRITTEN_AT)
        .memtable_size(512 << 10)
        .durability(Durability::Buffered)
        .table_size(8 << 10)
        .open()?;
    let mut snapshots = Vec::new();
    for step in history() {
        match step {
            Step::Insert { keyspace, key, value, until: None } => {
                db.keyspace(keyspace)?.insert(key, value)?
            }
            Step::Insert { keyspace, key, value, until: Some(until) } => {
                db.keyspace(keyspace)?.insert_until(key, value, time(until))?;
            }
            Step::Remove { keyspace, key } => db.keyspace(keyspace)?.remove(key)?,
            Step::RemoveRange { keyspace, start, end } => {
                db.keyspace(keyspace)?.remove_range(start..end)?
            }
            Step::BulkLoad { keyspace, keys } => {
                let (keyspace, mut load) = (db.keyspace(keyspace)?, db.bulk_load());
                keys.iter().try_for_each(|key| load.insert(&keyspace, key, key))?;
                load.commit()?;
            }
            Step::CreateKeyspace(name) => drop(db.keyspace(name)?),
            Step::DeleteKeyspace(name) => db.delete_keyspace(name)?,
            Step::HoldSnapshot => snapshots.push(db.snapshot()),
            Step::Flush => db.flush()?,
            Step::Compact => db.compact()?,
        }
    }
    copy_files(dir.path(), target.as_ref());
    Ok(())
}
