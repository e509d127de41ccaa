//! [`kvdb::KeyValueDB`] on a chastka database. Each column is a keyspace, and each transaction is
//! one atomic batch, as durable as the database was opened to be.
//!
//! ```
//! use kvdb::KeyValueDB;
//!
//! # let dir = tempfile::tempdir()?;
//! let db = chastka::Database::open(&dir)?;
//! let columns = chastka_kvdb::Columns::open(&db, 2)?;
//! let mut transaction = columns.transaction();
//! transaction.put(1, b"ada", b"1815");
//! columns.write(transaction)?;
//! assert_eq!(columns.get(1, b"ada")?, Some(b"1815".to_vec()));
//! # Ok::<(), std::io::Error>(())
//! ```

mod meter;

use std::{io, iter};

use chastka::{Database, Keyspace, Writable};
use kvdb::{DBKey, DBKeyValue, DBOp, DBTransaction, DBValue, IoStats, IoStatsKind, KeyValueDB};

use meter::Meter;

/// The numbered columns of a database: the keyspaces `kvdb/0`, `kvdb/1` and so on.
#[derive(Debug)]
pub struct Columns {
    db: Database,
    keyspaces: Vec<Keyspace>,
    meter: Meter,
}

impl Columns {
    /// Opens the columns `0..count`, creating those that are missing. Any others are left alone.
    pub fn open(db: &Database, count: u32) -> chastka::Result<Self> {
        let keyspaces = (0..count).map(|column| db.keyspace(&format!("kvdb/{column}")));
        let keyspaces = keyspaces.collect::<chastka::Result<_>>()?;
        Ok(Self { db: db.clone(), keyspaces, meter: Meter::start() })
    }

    fn keyspace(&self, column: u32) -> io::Result<&Keyspace> {
        self.keyspaces.get(column as usize).ok_or_else(|| {
            let reason = format!("there is no column {column}: {} are open", self.keyspaces.len());
            io::Error::new(io::ErrorKind::InvalidInput, reason)
        })
    }
}

impl KeyValueDB for Columns {
    fn get(&self, column: u32, key: &[u8]) -> io::Result<Option<DBValue>> {
        let value = self.keyspace(column)?.get(key)?;
        self.meter.count_read(key.len() + value.as_ref().map_or(0, |value| value.len()));
        Ok(value.map(Vec::from))
    }

    fn has_key(&self, column: u32, key: &[u8]) -> io::Result<bool> {
        let found = self.keyspace(column)?.contains_key(key)?;
        self.meter.count_read(key.len());
        Ok(found)
    }

    fn get_by_prefix(&self, column: u32, prefix: &[u8]) -> io::Result<Option<DBValue>> {
        let first = self.iter_with_prefix(column, prefix).next().transpose()?;
        Ok(first.map(|(_, value)| value))
    }

    fn write(&self, transaction: DBTransaction) -> io::Result<()> {
        let mut batch = self.db.batch();
        let mut size_bytes = 0;
        for operation in &transaction.ops {
            let keyspace = self.keyspace(operation.col())?;
            size_bytes += operation.key().len();
            match operation {
                DBOp::Insert { key, value, .. } => {
                    size_bytes += value.len();
                    batch.insert(keyspace, key, value);
                }
                DBOp::Delete { key, .. } => batch.remove(keyspace, key),
                DBOp::DeletePrefix { prefix, .. } => batch.remove_prefix(keyspace, prefix),
            }
        }
        batch.commit()?;
        self.meter.count_transaction(transaction.ops.len(), size_bytes);
        Ok(())
    }

    fn iter<'a>(&'a self, column: u32) -> Box<dyn Iterator<Item = io::Result<DBKeyValue>> + 'a> {
        self.iter_with_prefix(column, &[])
    }

    fn iter_with_prefix<'a>(
        &'a self,
        column: u32,
        prefix: &'a [u8],
    ) -> Box<dyn Iterator<Item = io::Result<DBKeyValue>> + 'a> {
        match self.keyspace(column) {
            Err(error) => Box::new(iter::once(Err(error))),
            Ok(keyspace) => Box::new(keyspace.prefix(prefix).map(|row| {
                let (key, value) = row?;
                self.meter.count_read(key.len() + value.len());
                Ok((DBKey::from_slice(&key), value.into()))
            })),
        }
    }

    fn io_stats(&self, kind: IoStatsKind) -> IoStats {
        match kind {
            IoStatsKind::Overall => self.meter.overall(),
            IoStatsKind::SincePrevious => self.meter.since_previous(),
        }
    }
}
