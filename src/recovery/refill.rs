//! Puts logged commits back into memtables.

use std::sync::Arc;

use super::LoggedBlobs;
use crate::cache::Cache;
use crate::entry::{MAX_KEY_BYTES, Mark, Seq, WriteBatch};
use crate::error::{Error, Result};
use crate::memtable::{Memtable, MemtableWriter};
use crate::options::MAX_SIZE_BYTES;
use crate::wal::{self, LogReader};

/// Replays the logs into memtables, hands each to `full` in turn, and returns the last write's number.
pub fn replay(
    logs: &mut [LogReader],
    blobs: &LoggedBlobs,
    flushed: Seq,
    memtable_bytes: usize,
    mut full: impl FnMut(Arc<Memtable>) -> Result<()>,
) -> Result<Seq> {
    let mut refill = Refill::new(memtable_bytes);
    let mut full = |memtable: Arc<Memtable>| {
        blobs.share_with(&memtable);
        full(memtable)
    };
    let check = |batch: &WriteBatch| blobs.check(batch);
    let last_seq = wal::replay(logs, flushed, &check, |previous, batch| {
        refill.add(previous, batch, &mut full).map(drop)
    })?;
    refill.finish(full)?;
    Ok(last_seq)
}

/// Replays the logs into a single memtable, whatever its size, with `room_bytes` or more to spare.
///
/// A removal can then join the rows that it removes, and the flush need not write those.
pub fn replay_into_one(
    logs: &mut [LogReader],
    blobs: &LoggedBlobs,
    flushed: Seq,
    room_bytes: usize,
) -> Result<MemtableWriter> {
    let mut capacity_bytes = room_bytes.max(4 * MAX_KEY_BYTES);
    let check = |batch: &WriteBatch| blobs.check(batch);
    wal::replay(logs, flushed, &check, |_, batch| {
        capacity_bytes += batch.footprint_bytes();
        Ok(())
    })?;
    logs.iter_mut().try_for_each(|log| log.restart_at(0))?;
    let mut writer = MemtableWriter::new(flushed, capacity_bytes);
    wal::replay(logs, flushed, &check, |_, batch| {
        if !writer.has_room_for(batch) {
            return Err(Error::invalid("a log grew while it was being replayed"));
        }
        writer.apply(batch, Mark::default());
        Ok(())
    })?;
    blobs.share_with(writer.memtable());
    Ok(writer)
}

/// Logs written under far larger settings would make thousands of overlapping tables, whose cost
/// grows with the square. So a refill doubles its memtables each time it has made this many.
const MEMTABLES_PER_DOUBLING: usize = 16;

/// Puts logged commits into memtables again, and hands each memtable to `full` in turn.
pub struct Refill {
    active: Option<MemtableWriter>,
    memtable_bytes: usize,
    filled: usize,
    cache: Option<Arc<Cache>>,
}

impl Refill {
    pub fn new(memtable_bytes: usize) -> Self {
        Self { active: None, memtable_bytes, filled: 0, cache: None }
    }

    /// Makes `cache` shrink as the memtables grow.
    pub fn sharing_budget_with(self, cache: &Arc<Cache>) -> Self {
        Self { cache: Some(cache.clone()), ..self }
    }

    /// `previous` is the number of the write before `batch`. Returns the memtable that has it.
    pub fn add(
        &mut self,
        previous: Seq,
        batch: &WriteBatch,
        full: impl FnOnce(Arc<Memtable>) -> Result<()>,
    ) -> Result<&Arc<Memtable>> {
        if let Some(writer) = self.active.take_if(|writer| !writer.has_room_for(batch)) {
            full(writer.into_memtable())?;
            self.filled += 1;
            if self.filled.is_multiple_of(MEMTABLES_PER_DOUBLING) {
                self.memtable_bytes = (2 * self.memtable_bytes).min(MAX_SIZE_BYTES);
            }
        }
        let capacity_bytes = self.memtable_bytes.max(batch.footprint_bytes());
        let writer = self.active.get_or_insert_with(|| {
            let writer = MemtableWriter::new(previous, capacity_bytes);
            self.cache.iter().fold(writer, MemtableWriter::sharing_budget_with)
        });
        writer.apply(batch, Mark::default());
        Ok(writer.memtable())
    }

    pub fn finish(&mut self, full: impl FnOnce(Arc<Memtable>) -> Result<()>) -> Result<()> {
        self.active.take().map_or(Ok(()), |writer| full(writer.into_memtable()))
    }
}
