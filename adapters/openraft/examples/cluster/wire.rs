//! What nodes send each other, as MessagePack.

use std::io::{self, BufReader, Read};
use std::iter;

use chastka_openraft::{SnapshotRow, SnapshotRows};
use openraft::alias::{SnapshotMetaOf, VoteOf};
use openraft::raft::{AppendEntriesRequest, VoteRequest};
use serde::{Deserialize, Serialize};

use crate::application::{Map, NodeId, Set};

pub const MAX_VALUE_BYTES: u64 = 1 << 20;
pub const MAX_ENTRIES_PER_MESSAGE: u64 = 16;
/// Room for that many entries, each with the longest value and the longest key.
pub const MAX_MESSAGE_BYTES: u64 = MAX_ENTRIES_PER_MESSAGE * (MAX_VALUE_BYTES + (128 << 10));
/// A snapshot passes through a file, so this bounds disk space and not memory.
pub const MAX_SNAPSHOT_BYTES: u64 = 16 << 30;
const CHUNK_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub enum Message {
    Append(AppendEntriesRequest<Map>),
    Vote(VoteRequest<Map>),
    PreVote(VoteRequest<Map>),
    /// A client's request, on its way to the leader. The reply is an [`Answer`].
    Forwarded(Operation),
    /// Asked by a node whose directory is new. The reply is a `bool`.
    HasHeardFrom(NodeId),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Operation {
    Put(Set),
    Get(String),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Stored,
    Value(Option<String>),
    Refused(String),
    /// Nothing was done, so it is safe to try again.
    NoLeader,
    /// A put that fails so may yet take effect.
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub struct SnapshotHeader {
    pub vote: VoteOf<Map>,
    pub meta: SnapshotMetaOf<Map>,
}

pub fn encode<T: Serialize>(value: &T) -> io::Result<Vec<u8>> {
    rmp_serde::to_vec_named(value).map_err(io::Error::other)
}

/// The header, `Some(Set)` for each row, and `None`, in chunks that are made as they are sent.
pub fn write_snapshot(
    header: &SnapshotHeader,
    rows: SnapshotRows,
) -> impl Iterator<Item = io::Result<Vec<u8>>> + use<> {
    let mut rows = Some(rows);
    let chunks = iter::from_fn(move || {
        let mut chunk = Vec::new();
        while let Some(remaining) = rows.as_mut().filter(|_| chunk.len() < CHUNK_BYTES) {
            let row = remaining.next();
            if row.is_none() {
                rows = None;
            }
            match encode_row(row) {
                Ok(bytes) => chunk.extend(bytes),
                Err(error) => return Some(Err(error)),
            }
        }
        (!chunk.is_empty()).then_some(Ok(chunk))
    });
    iter::once(encode(header)).chain(chunks)
}

fn encode_row(row: Option<io::Result<SnapshotRow>>) -> io::Result<Vec<u8>> {
    let text = |bytes| String::from_utf8(bytes).map_err(io::Error::other);
    match row.transpose()? {
        Some(row) => encode(&Some(Set { key: text(row.key)?, value: text(row.value)? })),
        None => encode(&None::<Set>),
    }
}

/// Reads the header now, and each row when it is asked for.
pub fn read_snapshot(
    source: impl Read + Send + 'static,
) -> io::Result<(SnapshotHeader, SnapshotRows)> {
    let mut source = BufReader::new(source);
    let header = rmp_serde::from_read(&mut source).map_err(io::Error::other)?;
    let sets = iter::from_fn(move || {
        rmp_serde::from_read::<_, Option<Set>>(&mut source).map_err(io::Error::other).transpose()
    });
    let row =
        |set: Set| SnapshotRow { key: set.key.into(), value: set.value.into(), expires_at: None };
    Ok((header, SnapshotRows::new(sets.map(move |set| set.map(row)))))
}
