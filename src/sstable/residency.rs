//! Which parts of a table are kept in the page cache: those that threads use while their reads go
//! to the disk.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::fs::{ImmutableFile, Resident};

/// By this many, single pages have cost about as much as reading the whole part would have.
const READS_BEFORE_KEEPING: u32 = 32;

/// Gets use one part and scans the other.
#[derive(Default)]
pub struct Residency {
    pub filter: ResidentPart,
    pub seek_index: ResidentPart,
}

#[derive(Default)]
pub struct ResidentPart {
    cold_reads: AtomicU32,
    /// `None` inside for a file that is not mapped, whose reads the system sees for itself.
    kept: OnceLock<Option<Resident>>,
}

impl ResidentPart {
    /// `extent` gives the part's place.
    pub fn note_cold_read(&self, file: &ImmutableFile, extent: impl FnOnce() -> Range<u64>) {
        match self.kept.get() {
            Some(kept) => kept.iter().for_each(Resident::note_use),
            None if self.cold_reads.fetch_add(1, Relaxed) == READS_BEFORE_KEEPING => {
                self.kept.get_or_init(|| file.keep_resident(extent()));
            }
            None => {}
        }
    }

    /// Whether a read of it is so likely to find it in memory that a hint would be wasted.
    pub fn is_in_memory(&self) -> bool {
        self.kept.get().is_some_and(|kept| kept.as_ref().is_some_and(Resident::is_intact))
    }
}
