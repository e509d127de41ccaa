//! How large tables and jobs may be.

use crate::sstable::{Buffers, MAX_KEYS};

/// A stack is merged when this many of its tables overlap. It is also the tree's fan-out.
pub const STACK_DEPTH: usize = 8;

/// A route and a share of an unfinished output filter.
pub const JOB_BYTES_PER_KEY: usize = 9;
/// The filter's part of that, which a merge needs only once its rows are written.
const FILTER_BYTES_PER_KEY: usize = 5;
/// A stack can outgrow its limit by this factor before its turn comes.
const OVERSHOOT: usize = 3;

/// Writes of this size and alignment let the kernel cache, and then map, a table in huge pages.
const MAX_WRITE_BYTES: usize = 2 << 20;
const MIN_WRITE_BYTES: usize = 16 << 10;
const MAX_SAMPLE_BYTES: usize = 8 << 20;

/// An amount of table, in both of the measures that bound a job.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bulk {
    pub size_bytes: u64,
    pub keys: u64,
}

impl Bulk {
    /// How many times this holds `limit`, by the measure in which it is larger.
    pub fn share_of(self, limit: Self) -> f64 {
        (self.size_bytes as f64 / limit.size_bytes as f64).max(self.keys as f64 / limit.keys as f64)
    }
}

impl std::ops::Add for Bulk {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { size_bytes: self.size_bytes + other.size_bytes, keys: self.keys + other.keys }
    }
}

impl std::iter::Sum for Bulk {
    fn sum<I: Iterator<Item = Self>>(bulks: I) -> Self {
        bulks.fold(Self::default(), std::ops::Add::add)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// A table is cut here, or at twice this if it would otherwise leave a small remainder.
    pub table: Bulk,
    pub job: Bulk,
    pub buffers: Buffers,
    /// How many merges may run at once, and the memory that they share.
    pub merges: usize,
    pub memory_bytes: usize,
}

impl Limits {
    pub fn new(
        table_bytes: usize,
        memtable_bytes: usize,
        job_memory_bytes: usize,
        merges: usize,
    ) -> Self {
        let job_keys = (job_memory_bytes / JOB_BYTES_PER_KEY / OVERSHOOT).max(4096) as u64;
        let table_keys = (job_keys / STACK_DEPTH as u64).min(u64::from(MAX_KEYS) / 2);
        let job_bytes = STACK_DEPTH as u64 * table_bytes.max(memtable_bytes) as u64;
        let write_bytes = (job_memory_bytes / 8).min(table_bytes);
        Self {
            buffers: Buffers {
                write_bytes: 1 << write_bytes.clamp(MIN_WRITE_BYTES, MAX_WRITE_BYTES).ilog2(),
                // What is held back counts at its raw size, so it must not be what fills a table.
                sample_bytes: (job_memory_bytes / 8).min(table_bytes / 2).min(MAX_SAMPLE_BYTES),
                // A merge holds such a value unpacked and packed, and a flush may hold another.
                packed_value_bytes: job_memory_bytes / 4,
            },
            table: Bulk { size_bytes: table_bytes as u64, keys: table_keys },
            job: Bulk { size_bytes: job_bytes, keys: job_keys },
            merges,
            memory_bytes: job_memory_bytes,
        }
    }

    /// What its buffers add to the peak memory of a merge of `keys`. The samples are freed before the
    /// filters are made.
    pub fn buffer_bytes_beside(self, keys: usize) -> usize {
        let Buffers { write_bytes, sample_bytes, .. } = self.buffers;
        write_bytes + (2 * sample_bytes).saturating_sub(keys * FILTER_BYTES_PER_KEY)
    }
}
