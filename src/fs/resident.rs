//! Keeps chosen parts of mapped files in the page cache while other pages stream past.
//!
//! The system takes no note of loads through a map that is marked for random access, so it would
//! evict a filter's pages as soon as the data's. So each thread that reads from the disk *renews* kept
//! pages, in turn, at a pace that follows its own: it tells the system that they are in use. All of a
//! process's databases compete for the same memory, so they share one list.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::os::{Pages, traffic_of_thread};

/// Pages renewed for each that is added to the cache. The system lets half of the cache age at a
/// time, so at this pace kept parts may fill most of it.
const PACE: u64 = 2;
const PIECE_BYTES: u64 = 256 << 10;
/// No read waits for more renewals than this.
const MAX_DUE_BYTES: i64 = 8 << 20;
/// A page that had been evicted counts as this many. Parts that cannot fit then waste little.
const REREAD_WEIGHT: u64 = 6;
/// A part is left to its fate once it has not been used for this long.
const MAX_IDLE: Duration = Duration::from_secs(60);
/// A child that was forked while another thread had the list never gets it.
const MAX_LOCK_WAIT: Duration = Duration::from_millis(100);

static TURNS: Mutex<VecDeque<Turn>> = Mutex::new(VecDeque::new());
static DUE_BYTES: AtomicI64 = AtomicI64::new(0);

/// A part of a file that is kept, until this is dropped.
pub struct Resident(Arc<Part>);

struct Part {
    pages: Pages,
    range: Range<u64>,
    was_used: AtomicBool,
    is_intact: AtomicBool,
}

/// A part's place in the list.
struct Turn {
    part: Weak<Part>,
    last_used: Instant,
    /// How far its renewal has come, and how much of that had been evicted.
    renewed_bytes: u64,
    reread_bytes: u64,
}

impl Resident {
    /// `range` has just been requested from the disk.
    pub(super) fn new(pages: Pages, range: Range<u64>) -> Self {
        let part = Arc::new(Part { pages, range, was_used: true.into(), is_intact: true.into() });
        let turn = Turn {
            part: Arc::downgrade(&part),
            last_used: Instant::now(),
            renewed_bytes: 0,
            reread_bytes: 0,
        };
        turn.enqueue(&part);
        Self(part)
    }

    pub fn note_use(&self) {
        if !self.0.was_used.load(Relaxed) {
            self.0.was_used.store(true, Relaxed);
        }
    }

    /// Whether nearly all of it was still in memory at its last renewal.
    pub fn is_intact(&self) -> bool {
        self.0.is_intact.load(Relaxed)
    }
}

/// Renews kept pages to make up for `added_bytes` of others. It waits for no other thread's read.
pub(super) fn renew(added_bytes: u64) {
    let add = |due: i64| Some(due.saturating_add_unsigned(PACE * added_bytes).min(MAX_DUE_BYTES));
    let _ = DUE_BYTES.try_update(Relaxed, Relaxed, add);
    while DUE_BYTES.load(Relaxed) >= PIECE_BYTES as i64 {
        // The turn is out of the list meanwhile, so the lock is not held for a read.
        let Some(mut turn) = TURNS.try_lock().and_then(|mut turns| turns.pop_front()) else {
            return;
        };
        let Some(part) = turn.part.upgrade() else { continue };
        DUE_BYTES.fetch_sub(turn.renew_piece(&part) as i64, Relaxed);
        turn.enqueue(&part);
    }
}

impl Turn {
    /// Joins the list, at its front if the renewal is under way. Failing that, the part is not kept.
    fn enqueue(self, part: &Part) {
        let Some(mut turns) = TURNS.try_lock_for(MAX_LOCK_WAIT) else {
            return part.is_intact.store(false, Relaxed);
        };
        if turns.len() == turns.capacity() {
            turns.retain(|turn| turn.part.strong_count() > 0);
            // Or else a list that is nearly full would be searched at every turn.
            let len = turns.len();
            turns.reserve(len);
        }
        if self.renewed_bytes == 0 { turns.push_back(self) } else { turns.push_front(self) }
    }

    /// Returns what that counts for.
    fn renew_piece(&mut self, part: &Part) -> u64 {
        const LEAST_BYTES: u64 = 4 << 10;
        if part.was_used.swap(false, Relaxed) {
            self.last_used = Instant::now();
        } else if self.renewed_bytes == 0 && self.last_used.elapsed() > MAX_IDLE {
            part.is_intact.store(false, Relaxed);
            return LEAST_BYTES;
        }
        let start = part.range.start + self.renewed_bytes;
        let end = part.range.end.min(start + PIECE_BYTES);
        let before_bytes = traffic_of_thread().read_bytes;
        part.pages.mark_used(start..end);
        let reread_bytes = traffic_of_thread().read_bytes.saturating_sub(before_bytes);
        self.renewed_bytes += end - start;
        self.reread_bytes += reread_bytes;
        if end == part.range.end {
            part.is_intact.store(self.reread_bytes <= self.renewed_bytes / 16, Relaxed);
            (self.renewed_bytes, self.reread_bytes) = (0, 0);
        }
        LEAST_BYTES.max(end - start) + (REREAD_WEIGHT - 1) * reread_bytes
    }
}

#[cfg(all(test, unix, not(feature = "shuttle")))]
mod tests {
    use super::super::os::MemoryMap;
    use super::*;

    #[test]
    fn a_list_that_stays_locked_as_in_a_forked_child_holds_up_no_read() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(4096).unwrap();
        let map = MemoryMap::for_reading(&file, 4096).unwrap();
        let _held = TURNS.lock();
        assert!(!Resident::new(map.pages(), 0..4096).is_intact());
        renew(PIECE_BYTES);
    }
}
