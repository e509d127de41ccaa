//! Databases that earlier releases stored must open whole.
//!
//! `version-1` holds what [`histories::version_1`] left behind in format version 1, copied while the
//! database was open, so its last writes are only in a log. It may never change, and nor may the
//! databases of [`version_2`]. A new format version adds a folder.

mod exchange;
mod histories;
mod steps;

mod upgrade;
mod version_2;
mod zstd;

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chastka::prelude::*;
use chastka::{Builder, Result};

use steps::{Contents, Stored};

/// The time at which a history is written, and the later one at which it is read.
#[cfg(feature = "zstd")]
const WRITTEN_AT: u64 = 1000;
const READ_AT: u64 = 2000;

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

/// Those of `version-1`.
fn expected_contents() -> Contents {
    steps::expected(&histories::version_1())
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
        let copy = to.join(file.file_name());
        if file.path().is_dir() {
            copy_files(&file.path(), &copy);
        } else {
            fs::copy(file.path(), copy).unwrap();
        }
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
