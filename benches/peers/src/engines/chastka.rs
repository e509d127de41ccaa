//! chastka, at its defaults but for durability.

use std::path::Path;

use anyhow::Result;
use chastka::{Database, Durability, Keyspace, KeyspaceOptions, Prefix, Readable, Writable};
use chastka_cli::ycsb::Store;

use super::{
    Compression, Counters, Direction, Engine, KeyValue, MEMTABLE_BYTES, Settings, TIME_TO_LIVE,
    count_in, home_of, walk_rows,
};

pub struct Chastka {
    pub db: Database,
    keyspaces: Vec<Keyspace>,
    expiring: bool,
}

impl Chastka {
    pub fn runs(&self) -> u64 {
        self.db.stats().levels.iter().map(|level| level.runs).sum()
    }
}

impl Store for Chastka {
    #[inline]
    fn get<T>(&self, key: &[u8], look: impl FnOnce(Option<&[u8]>) -> T) -> Result<T> {
        Store::get(home_of(key, &self.keyspaces), key, look)
    }

    #[inline]
    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let keyspace = home_of(key, &self.keyspaces);
        if self.expiring {
            return Ok(keyspace.insert_with_ttl(key, value, TIME_TO_LIVE)?);
        }
        keyspace.put(key, value)
    }

    fn scan(&self, from: &[u8], limit: usize, mut visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
        for row in self.keyspaces[0].range(from..).take(limit) {
            let (key, value) = row?;
            visit(&key, &value);
        }
        Ok(())
    }
}

impl Engine for Chastka {
    type Counters = Self;

    fn open(dir: &Path, settings: Settings) -> Result<Self> {
        let durability = if settings.sync { Durability::Sync } else { Durability::Buffered };
        let compression = match settings.compression {
            Compression::None | Compression::Lz4 => chastka::Compression::Lz4,
            Compression::Zstd => chastka::Compression::Zstd,
        };
        let mut builder = Database::builder(dir).durability(durability).compression(compression);
        // With the thread that flushes, that is as many as the peers have.
        builder = builder.compaction_threads(1);
        if let Some(bytes) = settings.budget_bytes {
            builder = builder.memory_budget(bytes).memtable_size(MEMTABLE_BYTES);
        }
        let db = builder.read_only(settings.read_only).open()?;
        let options = settings.prefix_bytes.map_or_else(KeyspaceOptions::new, |len| {
            KeyspaceOptions::new().prefix(Prefix::Bytes(len))
        });
        let open = |name: String| db.create_keyspace(&name, options.clone());
        let keyspaces = settings.keyspace_names().map(open).collect::<Result<_, _>>()?;
        Ok(Self { db, keyspaces, expiring: settings.expiring })
    }

    fn settle(&self) -> Result<()> {
        Ok(self.db.wait_idle()?)
    }

    fn flush(&self) -> Result<()> {
        self.db.flush()?;
        self.settle()
    }

    fn compact(&self) -> Result<()> {
        Ok(self.db.compact()?)
    }

    fn remove(&self, key: &[u8]) -> Result<()> {
        Ok(home_of(key, &self.keyspaces).remove(key)?)
    }

    fn put_batch(&self, rows: &[KeyValue]) -> Result<()> {
        let mut batch = self.db.batch();
        for KeyValue { key, value } in rows {
            batch.insert(home_of(key, &self.keyspaces), key, value);
        }
        Ok(batch.commit()?)
    }

    fn walk(
        &self,
        prefix: &[u8],
        direction: Direction,
        mut visit: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<()> {
        walk_rows(self.keyspaces[0].prefix(prefix), direction, |row| {
            let (key, value) = row?;
            Ok(visit(&key, &value))
        })
    }

    fn snapshot_get<T>(&self, key: &[u8], look: impl FnOnce(Option<&[u8]>) -> T) -> Result<T> {
        Ok(look(self.db.snapshot().get(home_of(key, &self.keyspaces), key)?.as_deref()))
    }

    fn get_many(
        &self,
        keys: &[Vec<u8>],
        mut visit: impl FnMut(&[u8], Option<&[u8]>),
    ) -> Result<()> {
        for (key, value) in keys.iter().zip(self.keyspaces[0].get_many(keys)?) {
            visit(key, value.as_deref());
        }
        Ok(())
    }

    fn cursor_scan(&self, visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
        Store::scan(&self.keyspaces[0], &[], usize::MAX, visit)
    }

    fn seek_each(&self, keys: &[Vec<u8>], mut visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
        let mut cursor = self.keyspaces[0].cursor(..);
        for key in keys {
            cursor.seek(key);
            if let Some(row) = cursor.next_row()? {
                visit(key, row.value());
            }
        }
        Ok(())
    }

    fn pop_first(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.keyspaces[0].pop_first()?.map(|(key, _)| key.to_vec()))
    }

    fn ingest(&self, rows: &[KeyValue]) -> Result<()> {
        let mut load = self.db.bulk_load();
        for KeyValue { key, value } in rows {
            load.insert(&self.keyspaces[0], key, value)?;
        }
        Ok(load.commit()?)
    }

    fn checkpoint(&self, dir: &Path) -> Result<()> {
        Ok(self.db.checkpoint(dir)?)
    }

    fn as_chastka(&self) -> Option<&Chastka> {
        Some(self)
    }
}

impl Counters for Chastka {
    fn open(dir: &Path, settings: Settings) -> Result<Self> {
        Engine::open(dir, settings)
    }

    fn transact(&self, keys: &[[u8; 8]], change: impl Fn(usize, u64) -> u64) -> Result<()> {
        let counters = &self.keyspaces[0];
        Ok(self.db.transact(|transaction| {
            for (index, key) in keys.iter().enumerate() {
                let count = count_in(transaction.get(counters, key)?);
                transaction.insert(counters, key, change(index, count).to_le_bytes());
            }
            Ok(())
        })?)
    }

    fn increment(&self, key: [u8; 8]) -> Result<()> {
        self.keyspaces[0].update(key, |old| Some((count_in(old) + 1).to_le_bytes().to_vec()))?;
        Ok(())
    }

    fn compare_and_swap(&self, key: [u8; 8], expected: u64, new: u64) -> Result<()> {
        let (expected, new) = (expected.to_le_bytes(), new.to_le_bytes());
        self.keyspaces[0].compare_and_swap(key, Some(&expected), Some(&new))?;
        Ok(())
    }

    fn total(&self) -> Result<u64> {
        self.keyspaces[0]
            .iter()
            .try_fold(0, |sum, row| Ok(count_in(Some(row?.1)).wrapping_add(sum)))
    }
}
