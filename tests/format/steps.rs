//! What a history is made of, the rows that it must leave, and how it is played on a database.

use std::collections::BTreeMap;
use std::time::SystemTime;

use chastka::prelude::*;
use chastka::{Builder, KeyspaceOptions, Result};

use crate::{READ_AT, time};

#[derive(Clone)]
pub enum Write {
    Insert { key: Vec<u8>, value: Vec<u8>, until: Option<u64> },
    Remove(Vec<u8>),
    RemoveRange(Vec<u8>, Vec<u8>),
}

pub enum Step {
    Commit(&'static str, Vec<Write>),
    BulkLoad(&'static str, Vec<Write>),
    CreateKeyspace(&'static str, KeyspaceOptions),
    DeleteKeyspace(&'static str),
    HoldSnapshot,
    Sync,
    Flush,
    WaitIdle,
    Compact,
    Reopen { table_bytes: usize },
}

#[derive(Debug, PartialEq)]
pub struct Stored {
    pub value: Vec<u8>,
    pub expires_at: Option<SystemTime>,
}

pub type Contents = BTreeMap<String, BTreeMap<Vec<u8>, Stored>>;

/// What is there at [`READ_AT`]. It asks nothing of the library.
pub fn expected<'a>(history: impl IntoIterator<Item = &'a Step>) -> Contents {
    let mut all = Contents::new();
    for step in history {
        let (name, writes) = match step {
            Step::Commit(name, writes) | Step::BulkLoad(name, writes) => (name, &writes[..]),
            Step::CreateKeyspace(name, _) => (name, &[][..]),
            Step::DeleteKeyspace(name) => {
                all.remove(*name);
                continue;
            }
            _ => continue,
        };
        let rows = all.entry((*name).into()).or_default();
        for write in writes.iter().cloned() {
            match write {
                Write::Insert { key, until: Some(..=READ_AT), .. } | Write::Remove(key) => {
                    rows.remove(&key);
                }
                Write::Insert { key, value, until } => {
                    rows.insert(key, Stored { value, expires_at: until.map(time) });
                }
                Write::RemoveRange(start, end) => {
                    rows.retain(|key, _| !(&start..&end).contains(&key));
                }
            }
        }
    }
    all
}

/// An open database, and the snapshots that a history holds on it.
pub struct Player {
    pub db: Database,
    builder: Builder,
    snapshots: Vec<Snapshot>,
}

impl Player {
    pub fn open(builder: Builder) -> Result<Self> {
        let builder = builder.durability(Durability::Buffered);
        Ok(Self { db: builder.clone().open()?, builder, snapshots: Vec::new() })
    }

    pub fn play(mut self, history: &[Step]) -> Result<Self> {
        history.iter().try_for_each(|step| self.take(step))?;
        Ok(self)
    }

    fn take(&mut self, step: &Step) -> Result<()> {
        let db = &self.db;
        match step {
            Step::Commit(name, writes) => commit(db, &db.keyspace(name)?, writes)?,
            Step::BulkLoad(name, writes) => bulk_load(db, &db.keyspace(name)?, writes)?,
            Step::CreateKeyspace(name, options) => drop(db.create_keyspace(name, options.clone())?),
            Step::DeleteKeyspace(name) => db.delete_keyspace(name)?,
            Step::HoldSnapshot => self.snapshots.push(db.snapshot()),
            Step::Sync => db.sync()?,
            Step::Flush => db.flush()?,
            Step::WaitIdle => db.wait_idle()?,
            Step::Compact => db.compact()?,
            Step::Reopen { table_bytes } => {
                self.snapshots.clear();
                db.close()?;
                self.db = self.builder.clone().table_size(*table_bytes).open()?;
            }
        }
        Ok(())
    }
}

fn commit(db: &Database, rows: &Keyspace, writes: &[Write]) -> Result<()> {
    let mut batch = db.batch();
    for write in writes {
        match write {
            Write::Insert { key, value, until: None } => batch.insert(rows, key, value),
            Write::Insert { key, value, until: Some(until) } => {
                batch.insert_until(rows, key, value, time(*until));
            }
            Write::Remove(key) => batch.remove(rows, key),
            Write::RemoveRange(start, end) => batch.remove_range(rows, start.clone()..end.clone()),
        }
    }
    batch.commit()
}

fn bulk_load(db: &Database, rows: &Keyspace, writes: &[Write]) -> Result<()> {
    let mut load = db.bulk_load();
    for write in writes {
        match write {
            Write::Insert { key, value, until: None } => load.insert(rows, key, value)?,
            Write::Insert { key, value, until: Some(until) } => {
                load.insert_until(rows, key, value, time(*until))?;
            }
            Write::Remove(key) => load.remove(rows, key)?,
            Write::RemoveRange(..) => panic!("a bulk load has no range deletes"),
        }
    }
    load.commit()
}
