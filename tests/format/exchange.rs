//! What one platform's build writes, the others read. `.ci/platforms exchange` runs `write` in each
//! build and then `read` in each, on the directory that `CHASTKA_DIR` names.
#![cfg(feature = "zstd")]

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::Path;

use chastka::filter::QuotientFilter;
use chastka::prelude::*;
use chastka::{Compression, KeyspaceOptions, Prefix, Result};

use crate::zstd::given_path;
use crate::{READ_AT, WRITTEN_AT, builder, copy_files, noise, time};

const KEYSPACES: [(&str, Compression); 3] =
    [("lz4", Compression::Lz4), ("plain", Compression::None), ("zstd", Compression::Zstd)];
const OWNERS: u32 = 50;
const ROWS: u32 = 3000;
/// The rows from here on stay in the log.
const FIRST_LOGGED: u32 = 2800;
const REMOVED_OWNER: u32 = 7;
/// Past what 32 bits of seconds can hold.
const EXPIRY: u64 = 1 << 33;

fn prefix(owner: u32) -> String {
    format!("{owner:02}/")
}

fn key(row: u32) -> String {
    format!("{}{row:04}", prefix(row % OWNERS))
}

fn value(row: u32) -> Vec<u8> {
    match row % 200 {
        1 => noise(70_000, row.into()),
        2 => noise(700, row.into()).repeat(100),
        _ => format!(r#"{{"id":{row},"status":"active","roles":["reader"]}}"#).into_bytes(),
    }
}

#[test]
#[ignore = "a program for .ci/platforms"]
fn write() -> Result<()> {
    let dir = given_path(&format!("{ARCH}-{OS}"));
    fs::create_dir(&dir).unwrap();
    let db = builder(&dir.join("db"), WRITTEN_AT).durability(Durability::Buffered).open()?;
    let mut keyspaces = Vec::new();
    for (name, compression) in KEYSPACES {
        let options = KeyspaceOptions::new().compression(compression).prefix(Prefix::Until(b'/'));
        keyspaces.push(db.create_keyspace(name, options)?);
    }
    let mut filter = QuotientFilter::new(ROWS as usize, 0.001)?;
    for row in 0..ROWS {
        match row {
            1000 | FIRST_LOGGED => db.flush()?,
            2000 => db.compact()?,
            _ => {}
        }
        for keyspace in &keyspaces {
            keyspace.insert_until(key(row), value(row), time(EXPIRY))?;
        }
        filter.insert(key(row))?;
    }
    keyspaces.iter().try_for_each(|keyspace| keyspace.remove_prefix(prefix(REMOVED_OWNER)))?;
    fs::write(dir.join("filter"), filter.to_bytes()).unwrap();
    // As if the process were killed, so that the log is left.
    std::mem::forget((db, keyspaces));
    Ok(())
}

/// Checks every row by a get and by a scan of its prefix, and returns them all as text.
fn dump(db: &Database) -> Result<String> {
    db.verify()?;
    let mut text = String::new();
    for (name, _) in KEYSPACES {
        let keyspace = db.keyspace(name)?;
        for owner in 0..OWNERS {
            let mut scan = keyspace.prefix(prefix(owner));
            for row in (owner..ROWS).step_by(OWNERS as usize) {
                let kept = (owner != REMOVED_OWNER).then(|| Slice::from(value(row)));
                assert!(keyspace.get(key(row))? == kept, "a get of row {row} of {name}");
                assert_eq!(keyspace.expires_at(key(row))?, kept.as_ref().map(|_| time(EXPIRY)));
                let kept = kept.map(|value| (Slice::from(key(row).into_bytes()), value));
                assert!(scan.next().transpose()? == kept, "a scan of row {row} of {name}");
            }
            assert!(scan.next().is_none());
        }
        for row in keyspace.iter() {
            let (key, value) = row?;
            text += &format!("{name} {key:?} {} {:08x}\n", value.len(), crc32fast::hash(&value));
        }
    }
    Ok(text)
}

fn read_one(dir: &Path) -> Result<()> {
    let filter = QuotientFilter::from_bytes(&fs::read(dir.join("filter")).unwrap())?;
    assert!((0..ROWS).all(|row| filter.contains(key(row))));

    let copy = tempfile::tempdir().unwrap();
    copy_files(&dir.join("db"), copy.path());
    let files = Vec::from_iter(copy.path().read_dir().unwrap().map(|file| file.unwrap().path()));
    for kind in ["qlog", "qtable", "qblob"] {
        assert!(files.iter().any(|file| file.extension().is_some_and(|it| it == kind)), "{kind}");
    }
    let builder = builder(copy.path(), READ_AT);
    let as_stored = builder.clone().read_only(true).open()?;
    assert!(as_stored.stats().memtable_bytes > 0, "there is a log to replay");
    let text = dump(&as_stored)?;
    drop(as_stored);

    // A merge reuses the fingerprints that the other platform computed.
    let db = builder.open()?;
    db.compact()?;
    assert!(dump(&db)? == text);
    fs::write(dir.join(format!("read-by-{ARCH}-{OS}")), text).unwrap();
    db.close()
}

#[test]
#[ignore = "a program for .ci/platforms"]
fn read() -> Result<()> {
    given_path(".").read_dir().unwrap().try_for_each(|dir| read_one(&dir.unwrap().path()))
}
