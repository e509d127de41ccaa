//! Puts bytes at the end of a log: by `write`, or through a map while short appends come quickly.
//!
//! A system call would be most of the cost of a short unsynced commit. Either way the bytes are in
//! the operating system's cache when the append returns, and so outlive the process.
//!
//! Invariants:
//! - Only zeros follow the last append.
//! - A store goes only into a *window*: zeros that a `write` has already put in the file. So a full
//!   disk is met by that call, and not by a store.
//! - If a store fails all the same, the append is made again by `write`, which says what is wrong.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::error::Result;
use crate::fs::{Directory, OpenFile, WriteMap};

/// When appends go through a map, and how much is mapped.
struct Policy {
    /// Mapping begins after this many appends within one lease, with no sync among them.
    appends_before_mapping: u32,
    /// How long a window is used. Slower writers call `write`, and so hear of a failed disk at once.
    lease: Duration,
    /// For a longer append, the zeros would cost as much as the system call.
    max_append_bytes: usize,
    first_window_bytes: u64,
    /// The commit that opens a window waits while all of its pages are zeroed.
    max_window_bytes: u64,
    /// Many windows share one map, since changing a map makes the process's other threads wait.
    /// The commit that leaves a map waits while all of its pages are unmapped.
    map_bytes: u64,
}

const REAL: Policy = Policy {
    appends_before_mapping: 32,
    lease: Duration::from_millis(20),
    max_append_bytes: 4 << 10,
    first_window_bytes: 32 << 10,
    max_window_bytes: 64 << 10,
    map_bytes: 4 << 20,
};

/// The same in small, so that the few commits of a simulated history reach every case.
const SIMULATED: Policy = Policy {
    appends_before_mapping: 2,
    max_append_bytes: 512,
    first_window_bytes: 256,
    max_window_bytes: 512,
    map_bytes: 2 << 10,
    ..REAL
};

static ZEROS: [u8; 2 * REAL.max_window_bytes as usize] = [0; _];

struct Mapped {
    /// Where in the file the map lies. It may reach past the end.
    range: Range<u64>,
    map: Box<dyn WriteMap>,
}

pub struct Appender {
    file: Arc<OpenFile>,
    policy: &'static Policy,
    /// Where the next append goes.
    end: u64,
    mapped: Option<Mapped>,
    /// The zeros from `end` up to here lie within the map, and may be stored to.
    window_end: u64,
    next_window_bytes: u64,
    lease_end: Duration,
    /// Those by `write` since the lease began.
    appends: u32,
}

impl Appender {
    /// `file` is empty, and lies in `directory`.
    pub fn new(file: OpenFile, directory: &Directory) -> Self {
        Self {
            file: Arc::new(file),
            policy: if directory.is_simulated() { &SIMULATED } else { &REAL },
            end: 0,
            mapped: None,
            window_end: 0,
            next_window_bytes: 0,
            lease_end: Duration::ZERO,
            appends: 0,
        }
    }

    pub fn file(&self) -> &Arc<OpenFile> {
        &self.file
    }

    /// How many bytes have been appended.
    #[inline]
    pub fn size_bytes(&self) -> u64 {
        self.end
    }

    #[inline]
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        if self.store(bytes) {
            self.end += bytes.len() as u64;
            return Ok(());
        }
        self.file.write_at(bytes, self.end)?;
        self.end += bytes.len() as u64;
        self.consider_mapping(bytes.len());
        Ok(())
    }

    /// Makes the next append go to `offset`. The caller puts zeros over what lies past it.
    pub fn rewind_to(&mut self, offset: u64) {
        (self.end, self.window_end) = (offset, 0);
    }

    /// Goes back to `write`. A sync makes mapped pages read-only again, so a log that is synced
    /// every few appends would pay for a page fault each time.
    pub fn end_lease(&mut self) {
        self.lease_end = Duration::ZERO;
    }

    /// Says whether the bytes went through the map.
    #[inline]
    fn store(&mut self, bytes: &[u8]) -> bool {
        let Some(Mapped { range, map }) = &mut self.mapped else { return false };
        if self.end + bytes.len() as u64 > self.window_end
            || self.file.coarse_time() >= self.lease_end
        {
            return false;
        }
        let is_stored = map.store(self.end - range.start, bytes);
        if !is_stored {
            self.mapped = None;
            self.end_lease();
        }
        is_stored
    }

    /// Counts an append that was made by `write`, and opens a window after it if it is time.
    fn consider_mapping(&mut self, append_bytes: usize) {
        let (policy, now) = (self.policy, self.file.coarse_time());
        self.window_end = 0;
        if now >= self.lease_end || append_bytes > policy.max_append_bytes {
            (self.lease_end, self.appends) = (now + policy.lease, 0);
            self.next_window_bytes = policy.first_window_bytes;
        }
        self.appends += 1;
        if self.appends >= policy.appends_before_mapping {
            // Without a window, plain writes go on, and report whatever is wrong.
            self.lease_end = self.open_window().map_or(now, |()| now + policy.lease);
        }
    }

    fn open_window(&mut self) -> Option<()> {
        let (policy, start, size_bytes) = (self.policy, self.end, self.next_window_bytes);
        self.next_window_bytes = (2 * size_bytes).min(policy.max_window_bytes);
        // It ends at a multiple of its size, so that the kernel caches the next one in large pages.
        let end = (start + size_bytes / 2).next_multiple_of(size_bytes);
        if self.mapped.as_ref().is_none_or(|mapped| end > mapped.range.end) {
            let map_start = start - start % policy.max_window_bytes;
            let range = map_start..map_start + policy.map_bytes;
            self.mapped = self.file.map_to_write(range.clone()).map(|map| Mapped { range, map });
        }
        self.mapped.as_ref()?.map.suits_this_thread().then_some(())?;
        self.file.write_at(&ZEROS[..(end - start) as usize], start).ok()?;
        self.window_end = end;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use super::*;
    use crate::fs::{FileId, FileName};
    use crate::sim::{Disk, Fault};

    const LOG: FileName = FileName::Log(FileId(1));

    fn appender(directory: &Directory) -> Appender {
        directory.lock().unwrap();
        Appender::new(directory.create(LOG).unwrap(), directory)
    }

    /// Counts the stores on `disk`, and fails every `failure_period`th.
    fn count_stores(disk: &Disk, failure_period: u32) -> Arc<AtomicU32> {
        let stores = Arc::new(AtomicU32::new(0));
        let counter = stores.clone();
        disk.intercept(move |_, operation| {
            let count = operation.is_mapped.then(|| counter.fetch_add(1, Relaxed) + 1)?;
            count.is_multiple_of(failure_period).then_some(Fault::FailPartway)
        });
        stores
    }

    /// Appends enough, in pieces of all sizes, to pass through several maps.
    fn check_holds_every_append_and_then_only_zeros(directory: &Directory, maps: u64) {
        let (mut log, mut random) = (appender(directory), fastrand::Rng::with_seed(1));
        let Policy { max_append_bytes, max_window_bytes, map_bytes, .. } = *log.policy;
        let (mut noise, mut expected) = (vec![0; 3 * max_window_bytes as usize], Vec::new());
        random.fill(&mut noise);
        while log.size_bytes() < maps * map_bytes {
            let longest = match random.u32(..1000) {
                0 => noise.len(),
                1..5 => 2 * max_append_bytes,
                _ => max_append_bytes / 4,
            };
            let bytes = &noise[noise.len() - random.usize(1..longest)..];
            log.append(bytes).unwrap();
            expected.extend_from_slice(bytes);
        }
        let mut found = vec![0; log.file.size_bytes().unwrap() as usize];
        log.file.read_at(&mut found, 0).unwrap();
        let (appended, after) = found.split_at(expected.len());
        assert!(appended == expected && after.iter().all(|&byte| byte == 0));
    }

    #[test]
    fn a_real_file_holds_every_append_and_then_only_zeros() {
        let scratch = tempfile::tempdir().unwrap();
        check_holds_every_append_and_then_only_zeros(&Directory::real(scratch.path()).unwrap(), 2);
    }

    #[test]
    fn a_store_that_fails_is_made_again_by_write() {
        let disk = Disk::new(0);
        let stores = count_stores(&disk, 7);
        let directory = Directory::new(disk.file_system(), "/".into());
        check_holds_every_append_and_then_only_zeros(&directory, 50);
        assert!(stores.load(Relaxed) > 500);
    }

    #[test]
    fn only_short_appends_in_quick_succession_are_mapped() {
        let disk = Disk::new(0);
        let stores = count_stores(&disk, u32::MAX);
        let directory = Directory::new(disk.file_system(), "/".into());
        let mut log = appender(&directory);
        let mut stores_among_ten = |bytes: &[u8], between: &dyn Fn(&mut Appender)| {
            for _ in 0..10 {
                between(&mut log);
                log.append(bytes).unwrap();
            }
            stores.swap(0, Relaxed)
        };
        let pause = |log: &mut Appender| {
            let lease_end = log.file.coarse_time() + log.policy.lease;
            while log.file.coarse_time() < lease_end {
                log.file.size_bytes().unwrap();
            }
        };
        assert_eq!(stores_among_ten(b"row", &|_| ()), 8);
        assert_eq!(stores_among_ten(b"row", &pause), 0);
        assert_eq!(stores_among_ten(b"row", &Appender::end_lease), 0);
        assert_eq!(stores_among_ten(&[1; 600], &|_| ()), 0);
        assert!(stores_among_ten(b"row", &|_| ()) >= 8);
    }

    #[test]
    fn an_unmapped_directory_gets_no_store_and_no_zeros() {
        let disk = Disk::new(0);
        let directory = Directory::new(disk.file_system(), "/".into()).mapped(false);
        let mut log = appender(&directory);
        (0..100).for_each(|_| log.append(b"row").unwrap());
        assert_eq!(log.file.size_bytes().unwrap(), 300);
    }
}
