//! What the example clusters replicate: a map from text to text.

use std::{fmt, io};

use chastka::prelude::*;
use chastka_openraft::StateMachine;
use openraft::EntryPayload;
use openraft::alias::EntryOf;
use serde::{Deserialize, Serialize};

openraft::declare_raft_types!(pub Map: D = Set, R = Outcome, Node = ());

/// Why the request was refused, if it was.
pub type Outcome = Result<(), String>;
pub type NodeId = u64;
pub type Raft = openraft::Raft<Map, StateMachine<Map>>;

/// The only request. Sending it twice does no harm, so a client that got no answer may retry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Set {
    pub key: String,
    pub value: String,
}

impl fmt::Display for Set {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} = {:?}", self.key, self.value)
    }
}

pub fn apply(entry: &EntryOf<Map>, tx: &mut Transaction, rows: &Keyspace) -> io::Result<Outcome> {
    if let EntryPayload::Normal(Set { key, value }) = &entry.payload {
        tx.insert(rows, key, value);
    }
    Ok(Ok(()))
}

pub fn refuse(_: &EntryOf<Map>, reason: &chastka::Error) -> Outcome {
    Err(reason.to_string())
}
