//! Merges the runs of one keyspace.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use anyhow::Result;

use super::spool::{Row, Run, RunReader, Spool};

/// The read buffers of all runs together, while each can have the least.
const BUFFERS_BYTES: usize = 32 << 20;
const LEAST_BUFFER_BYTES: usize = 4 << 10;
const MOST_BUFFER_BYTES: usize = 128 << 10;

/// Passes the latest row of each key to `visit`, in key order.
pub fn for_each_row(
    spool: &Spool,
    runs: &[Run],
    mut visit: impl FnMut(Row<'_>) -> Result<()>,
) -> Result<()> {
    let buffer_bytes =
        (BUFFERS_BYTES / runs.len().max(1)).clamp(LEAST_BUFFER_BYTES, MOST_BUFFER_BYTES);
    let mut heads = BinaryHeap::new();
    for run in runs {
        let mut reader = spool.read(run, buffer_bytes);
        if reader.advance()? {
            heads.push(Box::new(Head { reader, first_line: run.first_line }));
        }
    }
    let (mut value, mut last_key) = (Vec::new(), None::<Vec<u8>>);
    while let Some(mut head) = heads.peek_mut() {
        let row = head.reader.take(&mut value)?;
        if last_key.as_deref() != Some(row.key) {
            row.key.clone_into(last_key.get_or_insert_default());
            visit(row)?;
        }
        if !head.reader.advance()? {
            PeekMut::pop(head);
        }
    }
    Ok(())
}

/// The greatest has the least key, and among equal keys the latest line.
struct Head<'a> {
    reader: RunReader<'a>,
    first_line: u64,
}

impl Ord for Head<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.reader.key().cmp(self.reader.key()).then(self.first_line.cmp(&other.first_line))
    }
}

impl PartialOrd for Head<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head<'_> {}
