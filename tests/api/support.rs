//! What the cases share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use chastka::prelude::*;
use chastka::sim::Disk;
use chastka::{Builder, Result};

pub const DIR: &str = "/db";
pub const TINY_BYTES: usize = 4 << 10;

/// Far longer than any case takes. Only a hang, or work that grows with the square, gets here.
const PATIENCE: Duration = Duration::from_secs(120);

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

/// Whether a file is the manifest, a table, a blob file or a log. The others can be lost at no cost.
pub fn holds_data(path: &Path) -> bool {
    path.extension()
        .is_some_and(|it| ["manifest", "qtable", "qblob", "qlog"].iter().any(|data| it == *data))
}

/// The database's files, with their bytes.
pub fn files(disk: &Disk) -> BTreeMap<PathBuf, Vec<u8>> {
    let read = |path: PathBuf| (path.clone(), disk.read(path).unwrap());
    disk.list(DIR).unwrap().into_iter().map(read).collect()
}

/// As [`tiny`], with background threads and without a sync for each write.
pub fn threaded(disk: &Disk) -> Builder {
    tiny(disk).background_threads(true).durability(Durability::Buffered)
}

/// Opens a database and its keyspace `rows`.
pub fn open(builder: Builder) -> (Database, Keyspace) {
    let db = builder.open().unwrap();
    (db.clone(), db.keyspace("rows").unwrap())
}

/// Writes `numbers` as keys, with values of `value_bytes` that follow from the key and `version`.
pub fn fill(
    keyspace: &Keyspace,
    numbers: impl IntoIterator<Item = usize>,
    version: usize,
    value_bytes: usize,
) -> Rows {
    let row =
        |number| (key(number), noise(version.rotate_left(usize::BITS / 2) ^ number, value_bytes));
    let insert = |(key, value): &(Vec<u8>, Vec<u8>)| keyspace.insert(key, value).unwrap();
    numbers.into_iter().map(row).inspect(insert).collect()
}

/// The numbers below `count`, in an order that makes tables overlap.
pub fn shuffled(count: usize) -> Vec<usize> {
    let mut numbers = Vec::from_iter(0..count);
    fastrand::Rng::with_seed(count as u64).shuffle(&mut numbers);
    numbers
}

/// Checks `expected` by scans in both directions, and by gets of its keys and of `others`.
#[track_caller]
pub fn assert_reads(
    view: &impl Readable,
    keyspace: &Keyspace,
    expected: &Rows,
    others: impl IntoIterator<Item = Vec<u8>>,
) {
    let owned = |row: Result<(Slice, Slice)>| row.map(|(k, v)| (k.to_vec(), v.to_vec())).unwrap();
    assert!(view.iter(keyspace).map(owned).eq(expected.clone()), "a forward scan differs");
    let backward = view.iter(keyspace).rev().map(owned);
    assert!(backward.eq(expected.clone().into_iter().rev()), "a reverse scan differs");
    for key in expected.keys().cloned().chain(others) {
        let found = view.get(keyspace, &key).unwrap().map(Vec::from);
        assert!(found.as_ref() == expected.get(&key), "a get of {} differs", key.escape_ascii());
    }
}

pub fn number(bytes: &[u8]) -> u64 {
    u64::from_be_bytes(bytes.try_into().unwrap())
}

pub fn table_bytes(db: &Database) -> u64 {
    db.stats().levels.iter().map(|level| level.size_bytes).sum()
}

/// Replaces a file with one in which every byte of `range` is inverted.
pub fn destroy(disk: &Disk, path: &Path, range: std::ops::Range<u64>) {
    let mut bytes = disk.read(path).unwrap();
    bytes[range.start as usize..range.end as usize].iter_mut().for_each(|byte| *byte = !*byte);
    disk.write(path, bytes).unwrap();
}

/// Fails, rather than hangs, if `work` does not end.
pub fn watchdog(work: impl FnOnce() + Send + 'static) {
    let (running, ended) = mpsc::channel::<()>();
    let worker = thread::spawn(move || {
        let _running = running;
        work();
    });
    assert_eq!(ended.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected), "it hangs");
    worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// Waits for what other threads are to bring about.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "it never happened");
        thread::sleep(Duration::from_millis(2));
    }
}

/// A clock that tells whatever second it was last set to.
#[derive(Clone, Default)]
pub struct ManualClock(Arc<AtomicU64>);

impl ManualClock {
    pub fn set(&self, second: u64) {
        self.0.store(second, SeqCst);
    }

    pub fn source(&self) -> impl Fn() -> SystemTime + Send + Sync + use<> {
        let clock = self.clone();
        move || at_second(clock.0.load(SeqCst))
    }
}

pub fn at_second(second: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_000_000 + second)
}
