//! Large values, which lie in blob files.

mod collection;
mod copies;
mod storage;

use std::path::PathBuf;

use chastka::prelude::*;
use chastka::sim::Disk;
use chastka::{Builder, Stats};

use crate::support::{DIR, Rows, fill, key};

const VALUE_BYTES: usize = 8 << 10;
/// A memtable's blob file holds this many values.
const VALUES_PER_FILE: usize = 8;
const FILE_BYTES: usize = VALUES_PER_FILE * VALUE_BYTES;

fn builder(disk: &Disk) -> Builder {
    let builder = Database::builder(DIR).simulated(disk).durability(Durability::Buffered);
    builder.memtable_size(FILE_BYTES)
}

fn blob_files(disk: &Disk) -> Vec<PathBuf> {
    let mut paths = disk.list(DIR).unwrap();
    paths.retain(|path| path.extension().is_some_and(|it| it == "qblob"));
    paths.sort();
    paths
}

/// The blob files' size on the disk itself.
fn blob_bytes(disk: &Disk) -> usize {
    blob_files(disk).iter().map(|path| disk.read(path).unwrap().len()).sum()
}

fn written_bytes(db: &Database) -> usize {
    let Stats { written, .. } = db.stats();
    (written.log_bytes + written.flush_bytes + written.compaction_bytes) as usize
}

/// Text that shrinks to under half, and differs from seed to seed.
fn text(seed: usize, len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let line = || format!("<li class=\"customer active\">{}</li>\n", random.u16(..)).into_bytes();
    std::iter::repeat_with(line).flatten().take(len).collect()
}

/// Writes `count` rows and removes the odd ones, so that every file is half dead.
fn fill_half_dead(db: &Database, rows: &Keyspace, count: usize) -> Rows {
    let mut expected = fill(rows, 0..count, 0, VALUE_BYTES);
    db.flush().unwrap();
    for number in (1..count).step_by(2) {
        rows.remove(key(number)).unwrap();
        expected.remove(&key(number));
    }
    expected
}
