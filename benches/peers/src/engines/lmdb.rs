//! LMDB, through heed, with a transaction an operation.

use std::ops::Bound;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use chastka_cli::ycsb::Store;
use heed::types::Bytes;
use heed::{CommitOrAbort, CompactionOption, Database, Env, EnvFlags, EnvOpenOptions, PutFlags};

use super::{Counters, Direction, Engine, KeyValue, Settings, Unsupported, count_in, home_of};

const MAP_BYTES: usize = 64 << 30;

pub struct Lmdb {
    env: Env,
    databases: Vec<Database<'static, Bytes, Bytes>>,
}

fn visit_while<'a>(
    rows: impl Iterator<Item = heed::Result<(&'a [u8], &'a [u8])>>,
    mut visit: impl FnMut(&[u8], &[u8]) -> bool,
) -> Result<()> {
    for row in rows {
        let (key, value) = row?;
        if !visit(key, value) {
            break;
        }
    }
    Ok(())
}

impl Lmdb {
    #[inline]
    fn write(&self, work: impl FnOnce(&mut heed::RwTxn<'_>) -> heed::Result<()>) -> Result<()> {
        let mut transaction = self.env.write_txn()?;
        work(&mut transaction)?;
        Ok(transaction.commit()?)
    }
}

impl Store for Lmdb {
    #[inline]
    fn get<T>(&self, key: &[u8], look: impl FnOnce(Option<&[u8]>) -> T) -> Result<T> {
        Ok(look(home_of(key, &self.databases).get(&*self.env.read_txn()?, key)?))
    }

    #[inline]
    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.write(|transaction| home_of(key, &self.databases).put(transaction, key, value))
    }

    fn scan(&self, from: &[u8], limit: usize, mut visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
        let transaction = self.env.read_txn()?;
        // LMDB refuses to look for an empty key.
        let start = if from.is_empty() { Bound::Unbounded } else { Bound::Included(from) };
        let rows = self.databases[0].range(&transaction, &(start, Bound::Unbounded))?;
        visit_while(rows.take(limit), |key, value| {
            visit(key, value);
            true
        })
    }
}

impl Engine for Lmdb {
    type Counters = Self;

    fn open(dir: &Path, settings: Settings) -> Result<Self> {
        ensure!(!settings.expiring, Unsupported);
        let mode = match settings {
            Settings { read_only: true, .. } => EnvFlags::READ_ONLY,
            Settings { sync: true, .. } => EnvFlags::empty(),
            _ => EnvFlags::NO_SYNC | EnvFlags::WRITE_MAP,
        };
        let mut options = EnvOpenOptions::new();
        options.map_size(MAP_BYTES).max_dbs(settings.keyspaces as u32);
        // SAFETY: the directory is this process's own, so nothing else changes the mapped file,
        // and what these flags give up is durability, which the benchmark does not rely on.
        let env = unsafe { options.flags(mode | EnvFlags::NO_READ_AHEAD).open(dir)? };
        let databases = if settings.keyspaces == 1 {
            // The unnamed database saves each transaction a look-up.
            let opened =
                env.open_databases_and_commit(env.read_txn()?, |opener, transaction| {
                    opener.open_database(transaction, None).map(CommitOrAbort::<_, ()>::Commit)
                })?;
            vec![opened.unwrap_commit().context("no unnamed database")?]
        } else {
            let create = |name: String| {
                env.create_databases_and_commit(env.write_txn()?, |opener, transaction| {
                    opener
                        .create_database(transaction, Some(&name))
                        .map(CommitOrAbort::<_, ()>::Commit)
                })
                .map(CommitOrAbort::unwrap_commit)
            };
            settings.keyspace_names().map(create).collect::<Result<_, _>>()?
        };
        Ok(Self { env, databases })
    }

    fn settle(&self) -> Result<()> {
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        Ok(())
    }

    fn remove(&self, key: &[u8]) -> Result<()> {
        self.write(|transaction| home_of(key, &self.databases).delete(transaction, key).map(drop))
    }

    fn put_batch(&self, rows: &[KeyValue]) -> Result<()> {
        self.write(|transaction| {
            rows.iter().try_for_each(|KeyValue { key, value }| {
                home_of(key, &self.databases).put(transaction, key, value)
            })
        })
    }

    fn walk(
        &self,
        prefix: &[u8],
        direction: Direction,
        visit: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<()> {
        let (database, transaction) = (self.databases[0], self.env.read_txn()?);
        match (direction, prefix) {
            (Direction::Forward, []) => visit_while(database.iter(&transaction)?, visit),
            (Direction::Reverse, []) => visit_while(database.rev_iter(&transaction)?, visit),
            (Direction::Forward, _) => {
                visit_while(database.prefix_iter(&transaction, prefix)?, visit)
            }
            (Direction::Reverse, _) => {
                visit_while(database.rev_prefix_iter(&transaction, prefix)?, visit)
            }
        }
    }

    fn snapshot_get<T>(&self, key: &[u8], look: impl FnOnce(Option<&[u8]>) -> T) -> Result<T> {
        self.get(key, look)
    }

    fn get_many(
        &self,
        keys: &[Vec<u8>],
        mut visit: impl FnMut(&[u8], Option<&[u8]>),
    ) -> Result<()> {
        let transaction = self.env.read_txn()?;
        for key in keys {
            visit(key, self.databases[0].get(&transaction, key)?);
        }
        Ok(())
    }

    fn ingest(&self, rows: &[KeyValue]) -> Result<()> {
        self.write(|transaction| {
            rows.iter().try_for_each(|KeyValue { key, value }| {
                self.databases[0].put_with_flags(transaction, PutFlags::APPEND, key, value)
            })
        })
    }

    fn checkpoint(&self, dir: &Path) -> Result<()> {
        std::fs::create_dir(dir)?;
        self.env.copy_to_path(dir.join("data.mdb"), CompactionOption::Disabled)?;
        Ok(())
    }
}

impl Counters for Lmdb {
    fn open(dir: &Path, settings: Settings) -> Result<Self> {
        Engine::open(dir, settings)
    }

    fn transact(&self, keys: &[[u8; 8]], change: impl Fn(usize, u64) -> u64) -> Result<()> {
        self.write(|transaction| {
            keys.iter().enumerate().try_for_each(|(index, key)| {
                let count = count_in(self.databases[0].get(transaction, key)?);
                self.databases[0].put(transaction, key, &change(index, count).to_le_bytes())
            })
        })
    }

    fn total(&self) -> Result<u64> {
        let mut sum = 0;
        self.scan(&[], usize::MAX, |_, value| sum = count_in(Some(value)).wrapping_add(sum))?;
        Ok(sum)
    }
}
