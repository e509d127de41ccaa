//! Takes a quick run of small appends through a map, which spares each of them a system call.
//!
//! Either way the bytes are in the operating system's cache, and outlive the process. A `write` of
//! zeros first claims a window of the file, so a full disk is met there. If a store fails all the
//! same, the append is made again by `write`, which says what is wrong.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::time::{ClockId, clock_gettime};

use super::map::WritableMemoryMap;
use super::sigbus;

/// A burst begins with this many appends within one lease.
const APPENDS_IN_A_BURST: u32 = 32;
/// How long a window is used. Slower writers call `write`, and so hear of a failed disk at once.
const LEASE_NANOS: i64 = 20_000_000;
/// For a longer append, the zeros would cost as much as the system call.
const MAX_APPEND_BYTES: usize = 4 << 10;
const FIRST_WINDOW_BYTES: usize = 32 << 10;
const MAX_WINDOW_BYTES: usize = 256 << 10;
static ZEROS: [u8; 2 * MAX_WINDOW_BYTES] = [0; _];

/// Many windows share one map, since changing a map makes the process's other threads wait.
const SPAN_BYTES: usize = 16 << 20;

/// A map that reaches past the end of the file.
struct Span {
    offset: u64,
    map: WritableMemoryMap,
}

/// The appends to one file. Each must follow the one before it.
#[derive(Default)]
pub struct Burst {
    span: Option<Span>,
    /// The zeros that may be stored to. They lie within the span.
    window: Range<u64>,
    lease_end: i64,
    appends: u32,
    next_window_bytes: usize,
}

impl Burst {
    /// Appends through the window, if that can be done. Otherwise the caller must write the bytes,
    /// and then call [`Self::note_written`].
    #[inline]
    pub fn store(&mut self, bytes: &[u8], offset: u64) -> bool {
        let fits = self.window.start <= offset && offset + bytes.len() as u64 <= self.window.end;
        let Some(span) = self.span.as_mut().filter(|_| fits && now() < self.lease_end) else {
            return false;
        };
        let stored = span.map.store(offset - span.offset, bytes);
        if !stored {
            *self = Self::default();
        }
        stored
    }

    /// Counts an append of `len` bytes that reached `end`, and opens a window there if it is time.
    pub fn note_written(&mut self, file: &File, len: usize, end: u64) {
        self.window = 0..0;
        let now = now();
        if now >= self.lease_end || len > MAX_APPEND_BYTES {
            (self.lease_end, self.appends) = (now + LEASE_NANOS, 0);
            self.next_window_bytes = FIRST_WINDOW_BYTES;
        }
        self.appends += 1;
        if self.appends >= APPENDS_IN_A_BURST {
            // Without a window, plain writes go on, and report whatever is wrong.
            self.lease_end = self.open_window(file, end).map_or(now, |()| now + LEASE_NANOS);
        }
    }

    /// A sync ends a burst, so that a log that is synced at every write never has one.
    pub fn end(&mut self) {
        self.lease_end = 0;
    }

    fn open_window(&mut self, file: &File, start: u64) -> Option<()> {
        sigbus::check_thread().then_some(())?;
        let size_bytes = self.next_window_bytes as u64;
        self.next_window_bytes = (2 * self.next_window_bytes).min(MAX_WINDOW_BYTES);
        // It ends at a multiple of its size, so that the kernel caches the next one in large pages.
        let end = (start + size_bytes / 2).next_multiple_of(size_bytes);
        let holds = |span: &Span| span.offset <= start && end <= span.offset + SPAN_BYTES as u64;
        if !self.span.as_ref().is_some_and(holds) {
            self.span = Some(Span::map(file, start)?);
        }
        file.write_all_at(&ZEROS[..(end - start) as usize], start).ok()?;
        self.window = start..end;
        Some(())
    }
}

impl Span {
    fn map(file: &File, start: u64) -> Option<Self> {
        let offset = start - start % MAX_WINDOW_BYTES as u64;
        overwrites_in_place(file).then_some(())?;
        Some(Self {
            offset,
            map: WritableMemoryMap::new(file, offset..offset + SPAN_BYTES as u64)?,
        })
    }
}

/// Where it does, the zeros hold the space for what is stored over them.
fn overwrites_in_place(file: &File) -> bool {
    const EXT4: u32 = 0xef53;
    const XFS: u32 = 0x5846_5342;
    const TMPFS: u32 = 0x0102_1994;
    rustix::fs::fstatfs(file).is_ok_and(|found| matches!(found.f_type as u32, EXT4 | XFS | TMPFS))
}

/// Nanoseconds by the clock that is cheapest to read.
#[inline]
fn now() -> i64 {
    let time = clock_gettime(ClockId::MonotonicCoarse);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Appends as a real file does, and remembers what it was given.
    struct Log {
        file: File,
        burst: Burst,
        expected: Vec<u8>,
    }

    impl Log {
        fn new() -> Self {
            Self {
                file: tempfile::tempfile().unwrap(),
                burst: Burst::default(),
                expected: Vec::new(),
            }
        }

        /// Says whether the bytes went through the map.
        fn append(&mut self, bytes: &[u8]) -> bool {
            let offset = self.expected.len() as u64;
            self.expected.extend_from_slice(bytes);
            let stored = self.burst.store(bytes, offset);
            if !stored {
                self.file.write_all_at(bytes, offset).unwrap();
                self.burst.note_written(&self.file, bytes.len(), self.expected.len() as u64);
            }
            stored
        }

        fn bursts(&mut self) -> bool {
            (0..5000).any(|_| self.append(b"row"))
        }
    }

    #[test]
    fn the_file_holds_every_append_and_then_only_zeros() {
        let (mut log, mut random) = (Log::new(), fastrand::Rng::with_seed(1));
        let mut noise = vec![0; 3 * MAX_WINDOW_BYTES];
        random.fill(&mut noise);
        while log.expected.len() < 2 * SPAN_BYTES + MAX_WINDOW_BYTES {
            let longest =
                [noise.len(), 2 * MAX_APPEND_BYTES, 900][random.usize(..3000).div_ceil(3).min(2)];
            log.append(&noise[noise.len() - random.usize(1..longest)..]);
        }
        let mut found = vec![0; log.file.metadata().unwrap().len() as usize];
        log.file.read_exact_at(&mut found, 0).unwrap();
        let (appended, after) = found.split_at(log.expected.len());
        assert!(appended == log.expected && after.iter().all(|&byte| byte == 0));
    }

    #[test]
    fn a_pause_or_a_sync_ends_the_use_of_the_map() {
        let mut log = Log::new();
        let may_burst = overwrites_in_place(&log.file);
        assert_eq!(log.bursts(), may_burst);
        std::thread::sleep(Duration::from_nanos(2 * LEASE_NANOS as u64));
        assert!(!log.append(b"late"));

        assert_eq!(log.bursts(), may_burst);
        log.burst.end();
        assert!(!log.append(b"after a sync"));
        assert_eq!(log.bursts(), may_burst);
    }

    #[test]
    fn a_thread_that_comes_to_block_the_signal_claims_no_more_windows() {
        let work = || {
            Log::new().bursts();
            // SAFETY: the calls only fill and read the set, and the thread is this test's own.
            unsafe {
                let mut all = std::mem::zeroed();
                libc::sigfillset(&mut all);
                libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
            }
            let mut log = Log::new();
            assert!(!log.bursts());
            assert_eq!(log.file.metadata().unwrap().len(), log.expected.len() as u64);
        };
        std::thread::spawn(work).join().unwrap();
    }
}
