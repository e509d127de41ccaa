//! A small database to put forged files into, and everything that can then be asked of it.
//!
//! In this build every checksum of a log, manifest or table is zero, so that forged bytes get past.

use std::fs;
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use chastka::prelude::*;
use chastka::sim::Disk;
use chastka::{Builder, Compression, Result};

pub const DIR: &str = "/db";
pub const MANIFEST: &str = "/db/chastka.manifest";
const SEED: u64 = 1;
const KEYS: u8 = 12;
/// Under the sample's budget, a value this long goes to a blob file.
const LARGE_VALUE_BYTES: usize = 5000;

/// A killed database with two tables and a log, each of which has every kind of write, and a large
/// value. The tables have filters of prefixes.
static SAMPLE: LazyLock<Disk> = LazyLock::new(|| write_sample().expect("the disk is healthy"));

fn builder(disk: &Disk) -> Builder {
    let clock = || UNIX_EPOCH + Duration::from_secs(100);
    Database::builder(DIR).simulated(disk).memory_budget(128 << 10).clock(clock)
}

fn create_rows(db: &Database) -> Result<Keyspace> {
    db.create_keyspace("rows", KeyspaceOptions::new().prefix(Prefix::Bytes(1)))
}

fn write_sample() -> Result<Disk> {
    let disk = Disk::new(SEED);
    let db = builder(&disk).open()?;
    let rows = create_rows(&db)?;
    for round in 0..3 {
        db.flush()?;
        let mut batch = db.batch();
        (0..KEYS).for_each(|key| batch.insert(&rows, [key], "a value that repeats".repeat(2)));
        batch.commit()?;
        let snapshot = db.snapshot();
        rows.insert([round], "newer")?;
        rows.insert_with_ttl([3], "fleeting", Duration::from_secs(1))?;
        rows.insert([2, round], [round; LARGE_VALUE_BYTES])?;
        rows.insert([10, round], "under the same prefix")?;
        rows.remove([4])?;
        rows.remove_range([6]..[8 + round])?;
        if round < 2 {
            db.flush()?;
        }
        drop(snapshot);
    }
    Ok(disk.copy_after_kill(SEED))
}

/// A table of the sample's keyspace whose rows are alike, so that it has a dictionary, and two of
/// whose values are stored apart.
pub fn compressed_table(compression: Compression) -> Result<Vec<u8>> {
    let disk = Disk::new(SEED);
    let db = builder(&disk).memory_budget(4 << 20).compression(compression).open()?;
    let rows = create_rows(&db)?;
    for half in 0..2 {
        for key in (half..48).step_by(2) {
            let common = (0..400_u32).map(|at| (at * at / 7) as u8);
            let value = Vec::from_iter(common.chain([key]));
            rows.insert([key], if key % 24 == 5 { value.repeat(10) } else { value })?;
        }
        db.flush()?;
    }
    db.compact()?;
    assert_eq!(db.stats().blobs.files, 0, "the table must need no other file");
    let largest = db.tables()?.into_iter().max_by_key(|table| table.size_bytes);
    Ok(disk.read(largest.expect("there is a table").file).unwrap())
}

/// The sample's newest file with this extension that is not empty.
pub fn sample_file(extension: &str) -> PathBuf {
    let fits = |path: &PathBuf| {
        path.extension().is_some_and(|found| found == extension)
            && !SAMPLE.read(path).unwrap().is_empty()
    };
    SAMPLE.list(DIR).unwrap().into_iter().rfind(fits).expect("the sample has every kind of file")
}

pub fn sample_bytes(path: &Path) -> Vec<u8> {
    SAMPLE.read(path).unwrap()
}

/// A copy of the sample in which `path` holds `bytes`.
pub fn sample_with(path: &Path, bytes: &[u8]) -> Disk {
    let disk = SAMPLE.copy_after_kill(SEED);
    disk.write(path, bytes).unwrap();
    disk
}

/// Gives the fuzzer a valid input to start from.
pub fn seed_corpus(target: &str, name: &str, bytes: &[u8]) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).unwrap();
    fs::write(corpus.join(name), bytes).unwrap();
}

/// Whatever repair makes must be sound.
pub fn repair(disk: &Disk) {
    if builder(disk).repair("/saved").is_ok() {
        let saved = Database::builder("/saved").simulated(disk).read_only(true).open();
        saved.expect("a repaired database opens").verify().expect("a repaired database is sound");
    }
}

/// Reads in every way, and compacts. Any call may fail, but none may panic.
pub fn exercise(disk: &Disk) {
    let Ok(db) = builder(disk).open() else { return };
    let _ = black_box((db.verify(), db.tables(), db.stats()));
    for name in db.keyspace_names() {
        let Ok(rows) = db.keyspace(&name) else { continue };
        for key in 0..=KEYS {
            let _ = black_box((rows.get([key]), rows.size_of([2, key])));
            black_box(rows.prefix([key]).map_while(Result::ok).count());
            black_box(rows.prefix([key]).rev().map_while(Result::ok).count());
        }
        let _ = black_box(rows.get_many((0..KEYS).map(|key| [key])));
        for range in [rows.iter(), rows.range([5]..), rows.range(..[9]), rows.prefix([2])] {
            black_box(range.map_while(Result::ok).count());
        }
        for range in [rows.iter(), rows.range([1]..[9])] {
            black_box(range.rev().map_while(Result::ok).count());
        }
        let _ = black_box((rows.estimate(..), rows.estimate([3]..[9]), rows.estimate(..[2, 1])));
        let _ = rows.insert([5], "later");
    }
    // The fuzzer's hook aborts at a panic, before the engine could turn it into an error.
    let _ = black_box((db.wait_idle(), db.compact()));
}
