//! What a transaction's reads need besides its snapshot: its own writes, and a record of each read.

use std::sync::Arc;

use crate::commit::ReadSet;
use crate::entry::{Mark, Seq, WriteBatch};
use crate::memtable::MemtableWriter;
use crate::read::OwnWrites;
use crate::sync::Mutex;

const SMALLEST_MEMTABLE_BYTES: usize = 2 << 10;

/// A private memtable, and how much of the transaction's batch is in it.
struct Indexed {
    writer: MemtableWriter,
    capacity_bytes: usize,
    applied: Mark,
}

#[derive(Default)]
pub struct Tracking {
    /// Shared with the transaction's iterators, which may outlive it.
    pub reads: Arc<Mutex<ReadSet>>,
    /// Made only when a read follows a write.
    indexed: Mutex<Option<Box<Indexed>>>,
}

impl Tracking {
    /// The writes of `batch`, numbered from after `base`, in a form that reads can search.
    pub fn own_writes(&self, batch: &WriteBatch, base: Seq) -> Option<OwnWrites> {
        if batch.is_empty() {
            return None;
        }
        let mut indexed = self.indexed.lock();
        indexed.take_if(|indexed| indexed.capacity_bytes < batch.footprint_bytes());
        let indexed = indexed.get_or_insert_with(|| {
            let doubled = batch.footprint_bytes().saturating_mul(2);
            let capacity_bytes =
                doubled.clamp(SMALLEST_MEMTABLE_BYTES, WriteBatch::MAX_FOOTPRINT_BYTES);
            let writer = MemtableWriter::new(base, capacity_bytes);
            Box::new(Indexed { writer, capacity_bytes, applied: Mark::default() })
        });
        indexed.writer.apply(batch, std::mem::replace(&mut indexed.applied, batch.end()));
        Some(OwnWrites {
            memtable: indexed.writer.memtable().clone(),
            through: indexed.writer.last_seq(),
        })
    }
}
