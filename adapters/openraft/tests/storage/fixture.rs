//! An application that counts words, and stores to run it on.

use std::io;

use chastka::prelude::*;
use chastka::sim::Disk;
use chastka_openraft::{LogStore, StateMachine};
use futures_util::stream;
use openraft::EntryPayload;
use openraft::alias::{EntryOf, LogIdOf};
use openraft::entry::RaftEntry;
use openraft::storage::RaftStateMachine;

openraft::declare_raft_types!(pub Tally: D = String, R = usize);

pub type Log = LogStore<Tally>;
pub type Machine = StateMachine<Tally>;

/// Adds a stroke to the word's row, and responds with how many it has.
fn count(entry: &EntryOf<Tally>, tx: &mut Transaction, rows: &Keyspace) -> io::Result<usize> {
    let EntryPayload::Normal(word) = &entry.payload else { return Ok(0) };
    let count = tx.get(rows, word)?.map_or(0, |strokes| strokes.len()) + 1;
    tx.insert(rows, word, "|".repeat(count));
    Ok(count)
}

/// The database syncs nothing unasked, so whatever survives was synced by the adapter.
pub fn open(builder: chastka::Builder) -> io::Result<(Log, Machine)> {
    open_in(&builder.durability(Durability::Buffered).open()?)
}

pub fn open_in(db: &Database) -> io::Result<(Log, Machine)> {
    Ok((Log::open(db)?, Machine::open(db, count)?))
}

pub fn open_on(disk: &Disk) -> io::Result<(Log, Machine)> {
    open(Database::builder("raft").simulated(disk))
}

pub fn log_id(index: u64) -> LogIdOf<Tally> {
    openraft::testing::log_id::<Tally>(1, 0, index)
}

/// One entry for each word, numbered from `first`.
pub fn entries(first: u64, words: &str) -> Vec<EntryOf<Tally>> {
    let entry = |(word, index): (&str, u64)| RaftEntry::new_normal(log_id(index), word.to_owned());
    words.split(' ').zip(first..).map(entry).collect()
}

pub async fn apply(machine: &mut Machine, first: u64, words: &str) -> io::Result<()> {
    let entries = entries(first, words).into_iter().map(|entry| Ok((entry, None)));
    machine.apply(stream::iter(entries)).await
}

/// The whole state on one line, such as `ant|| bee| @3`.
pub fn show(machine: &Machine) -> io::Result<String> {
    let view = machine.view()?;
    let mut line = String::new();
    for row in view.snapshot.iter(&view.rows) {
        let (word, strokes) = row?;
        line += &format!("{}{} ", word.escape_ascii(), strokes.escape_ascii());
    }
    Ok(format!("{line}@{}", view.applied.last_log_id.map_or(0, |id| id.index)))
}
