//! Requests what lies ahead of a scan: from the disk, and from memory into the processor's cache.
//!
//! The longer a scan has run, the longer it is likely to go on, so both distances grow with it.

use std::ops::Range;

use super::frame_reader::MAX_WINDOW_BYTES;
use super::table::Table;
use crate::entry::Direction;
use crate::fs::note_long_read;

/// A scan that has not been told otherwise first asks the disk once it has read this much.
const FIRST_REQUEST_AFTER_BYTES: u64 = 32 << 10;
const MIN_REQUEST_BYTES: u64 = 16 << 10;
const LONG_REQUEST_BYTES: u64 = 64 << 10;
const MAX_REQUEST_BYTES: u64 = 2 << 20;
/// A system call that reads less costs about the same.
const MIN_CALL_BYTES: u64 = 2 << 10;
/// Two round trips to memory, at the pace of a scan.
const MIN_PREFETCH_BYTES: u64 = 1536;
/// A larger group has large values, which may not be wanted, and are read ahead when they are.
const MAX_COUNTED_GROUP_BYTES: u64 = 16 << 10;
const MAX_PREFETCHED_GROUP_BYTES: u64 = 4 << 10;

pub struct ReadAhead {
    is_cold: bool,
    /// What has been read since the last jump, and when to ask the disk for more.
    scanned_bytes: u64,
    next_request_bytes: u64,
    max_request_bytes: u64,
    /// Where in the file the last prefetch ended.
    prefetched_until: u64,
}

impl Default for ReadAhead {
    #[inline]
    fn default() -> Self {
        Self {
            is_cold: false,
            scanned_bytes: 0,
            next_request_bytes: FIRST_REQUEST_AFTER_BYTES,
            max_request_bytes: MAX_REQUEST_BYTES,
            prefetched_until: 0,
        }
    }
}

impl ReadAhead {
    /// Starts anew after a jump.
    #[inline]
    pub fn restart(&mut self, is_cold: bool) {
        *self = Self { is_cold, max_request_bytes: self.max_request_bytes, ..Self::default() };
    }

    /// Keeps requests to about this size.
    #[inline]
    pub fn limit_requests(&mut self, size_bytes: u64) {
        self.max_request_bytes = size_bytes.clamp(LONG_REQUEST_BYTES, MAX_REQUEST_BYTES);
    }

    /// Whether the scan's thread has been reading from the disk.
    #[inline]
    pub fn is_cold(&self) -> bool {
        self.is_cold
    }

    /// Notes that the disk has been asked for only this much past the place of the last jump.
    pub fn request_after(&mut self, size_bytes: u64) {
        self.next_request_bytes = size_bytes;
    }

    /// How much to copy for the groups that follow one of this size.
    #[inline]
    pub fn window_bytes(&self, table: &Table, group_bytes: u64) -> usize {
        let group_bytes = group_bytes.min(MAX_PREFETCHED_GROUP_BYTES);
        // Reading from the disk what is not needed would cost far more than another call.
        let is_exact = table.file().is_mapped() || self.is_cold;
        let least_bytes = if is_exact { group_bytes + group_bytes / 8 } else { MIN_CALL_BYTES };
        (least_bytes + self.scanned_bytes / 8).min(MAX_WINDOW_BYTES as u64) as usize
    }

    /// Notes that the scan has stepped into `group`.
    #[inline]
    pub fn pass(&mut self, table: &Table, group: Range<u64>, direction: Direction) {
        let size_bytes = (group.end - group.start).min(MAX_COUNTED_GROUP_BYTES);
        self.scanned_bytes += size_bytes;
        if size_bytes < MAX_PREFETCHED_GROUP_BYTES && size_bytes > 0 && !self.is_cold {
            let distance =
                (MIN_PREFETCH_BYTES + self.scanned_bytes / 2).min(3 * MAX_WINDOW_BYTES as u64 / 2);
            let wanted = match direction {
                Direction::Forward => self.prefetched_until.max(group.end)..group.end + distance,
                Direction::Backward => {
                    let start = group.start.saturating_sub(distance);
                    start..start + size_bytes
                }
            };
            self.prefetched_until = wanted.end;
            table.file().prefetch(wanted.start, wanted.end.saturating_sub(wanted.start) as usize);
        }
        if self.scanned_bytes >= self.next_request_bytes {
            self.request(table, group, direction);
        }
    }

    #[cold]
    fn request(&mut self, table: &Table, group: Range<u64>, direction: Direction) {
        let ahead_bytes = (2 * self.scanned_bytes).clamp(MIN_REQUEST_BYTES, self.max_request_bytes);
        self.next_request_bytes = self.scanned_bytes + ahead_bytes / 4 * 3;
        table.file().read_ahead(match direction {
            Direction::Forward => {
                group.end..table.summary().data_bytes.min(group.end + ahead_bytes)
            }
            Direction::Backward => group.start.saturating_sub(ahead_bytes)..group.start,
        });
        if ahead_bytes >= LONG_REQUEST_BYTES {
            note_long_read();
            self.is_cold = table.file().is_cold();
        }
    }
}
