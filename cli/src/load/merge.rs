//! Merges the runs of one keyspace.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::mpsc::{self, SyncSender};
use std::thread;

use anyhow::Result;

use super::spool::{Row, Run, RunReader, Stored};

/// The read buffers of all runs together, while each can have the least.
const BUFFERS_BYTES: usize = 32 << 20;
const LEAST_BUFFER_BYTES: usize = 4 << 10;
const MOST_BUFFER_BYTES: usize = 128 << 10;

/// Merged rows cross to the caller's thread in pieces of this size.
const PIECE_BYTES: usize = 1 << 20;
const PIECES_AHEAD: usize = 2;

/// Passes the latest row of each key to `visit`, in key order. The merge runs on another thread.
pub fn for_each_row(runs: Vec<Run>, mut visit: impl FnMut(Row<'_>) -> Result<()>) -> Result<()> {
    thread::scope(|scope| {
        let (sender, pieces) = mpsc::sync_channel(PIECES_AHEAD);
        let merging = scope.spawn(move || merge(runs, &sender));
        for piece in pieces {
            Stored::all(&piece).try_for_each(|stored| visit(stored.row()))?;
        }
        merging.join().expect("the merge does not panic")
    })
}

fn merge(runs: Vec<Run>, pieces: &SyncSender<Vec<u8>>) -> Result<()> {
    let buffer_bytes =
        (BUFFERS_BYTES / runs.len().max(1)).clamp(LEAST_BUFFER_BYTES, MOST_BUFFER_BYTES);
    let mut heads = BinaryHeap::new();
    for run in runs {
        let first_line = run.first_line;
        let mut reader = run.read(buffer_bytes);
        if reader.advance()? {
            heads.push(Box::new(Head { reader, first_line }));
        }
    }
    let (mut piece, mut last_start) = (Vec::new(), None);
    while let Some(mut head) = heads.peek_mut() {
        let is_repeat =
            last_start.is_some_and(|start| Stored::at(&piece[start..]).key() == head.reader.key());
        if !is_repeat && piece.len() >= PIECE_BYTES {
            pieces.send(std::mem::replace(&mut piece, Vec::with_capacity(2 * PIECE_BYTES)))?;
        }
        let start = piece.len();
        head.reader.take(&mut piece)?;
        if is_repeat {
            piece.truncate(start);
        } else {
            last_start = Some(start);
        }
        if !head.reader.advance()? {
            PeekMut::pop(head);
        }
    }
    Ok(pieces.send(piece)?)
}

/// The greatest has the least key, and among equal keys the latest line.
struct Head {
    reader: RunReader,
    first_line: u64,
}

impl Ord for Head {
    fn cmp(&self, other: &Self) -> Ordering {
        other.reader.key().cmp(self.reader.key()).then(self.first_line.cmp(&other.first_line))
    }
}

impl PartialOrd for Head {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head {}
