//! What the cases share.

use std::collections::BTreeMap;
use std::path::PathBuf;

use chastka::prelude::*;
use chastka::sim::Disk;
use chastka::{Builder, Result};

pub const DIR: &str = "/db";
pub const TINY_BYTES: usize = 4 << 10;

pub type Rows = BTreeMap<Vec<u8>, Vec<u8>>;

/// A database on `disk` with the smallest memtables and tables, and no threads.
pub fn tiny(disk: &Disk) -> Builder {
    Database::builder(DIR).simulated(disk).memtable_size(TINY_BYTES).table_size(TINY_BYTES)
}

pub fn key(number: usize) -> Vec<u8> {
    format!("key{number:08}").into_bytes()
}

/// Bytes that follow from `seed`, and do not compress.
pub fn noise(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

pub fn collect(rows: impl Iterator<Item = Result<(Slice, Slice)>>) -> Rows {
    rows.map(Result::unwrap).map(|(key, value)| (key.to_vec(), value.to_vec())).collect()
}

/// The database's files, with their bytes.
pub fn files(disk: &Disk) -> BTreeMap<PathBuf, Vec<u8>> {
    let read = |path: PathBuf| (path.clone(), disk.read(path).unwrap());
    disk.list(DIR).unwrap().into_iter().map(read).collect()
}
