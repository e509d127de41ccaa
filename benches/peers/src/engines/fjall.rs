//! fjall.

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use chastka_cli::ycsb::Store;
use fjall::config::{CompressionPolicy, HashRatioPolicy, PinningPolicy};
use fjall::{
    CompressionType, Database, Keyspace, KeyspaceCreateOptions, KvSeparationOptions,
    OptimisticTxDatabase, OptimisticTxKeyspace, PersistMode, Readable,
};

use super::{
    BLOB_BYTES, Compression, Counters, Direction, Engine, KeyValue, Settings, Unsupported,
    count_in, home_of, walk_rows,
};

const WORKER_THREADS: usize = 2;

fn compression(settings: Settings) -> CompressionType {
    if settings.compression == Compression::Lz4 {
        CompressionType::Lz4
    } else {
        CompressionType::None
    }
}

fn keyspace_options(settings: Settings) -> KeyspaceCreateOptions {
    let separation = KvSeparationOptions::default()
        .separation_threshold(BLOB_BYTES)
        .compression(compression(settings));
    KeyspaceCreateOptions::default()
        .with_kv_separation(settings.large_values.then_some(separation))
        .max_memtable_size(settings.write_buffer_bytes as u64)
        .data_block_compression_policy(CompressionPolicy::all(compression(settings)))
        .filter_block_pinning_policy(PinningPolicy::all(true))
        .index_block_pinning_policy(PinningPolicy::all(true))
        // Buckets a key: the same as RocksDB's utilisation of 0.75.
        .data_block_hash_ratio_policy(HashRatioPolicy::all(1.33))
}

pub struct Fjall {
    keyspaces: Vec<Keyspace>,
    db: Database,
    sync: bool,
}

impl Fjall {
    #[inline]
    fn persist(&self) -> Result<()> {
        if self.sync {
            self.db.persist(PersistMode::SyncData)?;
        }
        Ok(())
    }

    fn is_idle(&self) -> bool {
        self.db.outstanding_flushes() + self.db.active_compactions() == 0
            && self.keyspaces.iter().all(|keyspace| keyspace.sealed_memtable_count() == 0)
    }
}

impl Store for Fjall {
    #[inline]
    fn get<T>(&self, key: &[u8], look: impl FnOnce(Option<&[u8]>) -> T) -> Result<T> {
        Ok(look(home_of(key, &self.keyspaces).get(key)?.as_deref()))
    }

    #[inline]
    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        home_of(key, &self.keyspaces).insert(key, value)?;
        self.persist()
    }

    fn scan(&self, from: &[u8], limit: usize, mut visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
        for row in self.keyspaces[0].range(from..).take(limit) {
            let (key, value) = row.into_inner()?;
            visit(&key, &value);
        }
        Ok(())
    }
}

impl Engine for Fjall {
    type Counters = FjallCounters;

    fn open(dir: &Path, settings: Settings) -> Result<Self> {
        ensure!(!settings.read_only && !settings.expiring, Unsupported);
        ensure!(settings.compression != Compression::Zstd, Unsupported);
        let db = Database::builder(dir)
            .cache_size(settings.cache_bytes as u64)
            .journal_compression(compression(settings))
            .worker_threads(WORKER_THREADS)
            .open()?;
        let open = |name: String| db.keyspace(&name, || keyspace_options(settings));
        let keyspaces = settings.keyspace_names().map(open).collect::<Result<_, _>>()?;
        Ok(Self { keyspaces, db, sync: settings.sync })
    }

    /// fjall has no call for this. Looking again bridges the gap between one job and the next,
    /// and looking for longer is worth it once there are tables to merge.
    fn settle(&self) -> Result<()> {
        let mut idle_looks = u32::from(self.is_idle());
        while idle_looks < if self.keyspaces[0].table_count() > 2 { 50 } else { 2 } {
            thread::sleep(Duration::from_micros(200));
            idle_looks = if self.is_idle() { idle_looks + 1 } else { 0 };
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        for keyspace in &self.keyspaces {
            keyspace.rotate_memtable()?;
        }
        self.settle()
    }

    fn compact(&self) -> Result<()> {
        Ok(self.keyspaces.iter().try_for_each(Keyspace::major_compact)?)
    }

    /// Its directory also holds files that it has merged away, until a later flush or the close.
    fn disk_used_bytes(&self, _: &Path) -> Result<u64> {
        Ok(self.keyspaces.iter().map(Keyspace::disk_space).sum())
    }

    fn remove(&self, key: &[u8]) -> Result<()> {
        home_of(key, &self.keyspaces).remove(key)?;
        self.persist()
    }

    fn put_batch(&self, rows: &[KeyValue]) -> Result<()> {
        let mut batch = self.db.batch();
        for KeyValue { key, value } in rows {
            batch.insert(home_of(key, &self.keyspaces), &key[..], &value[..]);
        }
        batch.commit()?;
        self.persist()
    }

    fn walk(
        &self,
        prefix: &[u8],
        direction: Direction,
        mut visit: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<()> {
        walk_rows(self.keyspaces[0].prefix(prefix), direction, |row| {
            let (key, value) = row.into_inner()?;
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
        let snapshot = self.db.snapshot();
        for key in keys {
            visit(key, snapshot.get(&self.keyspaces[0], key)?.as_deref());
        }
        Ok(())
    }

    fn ingest(&self, rows: &[KeyValue]) -> Result<()> {
        let mut ingestion = self.keyspaces[0].start_ingestion()?;
        for KeyValue { key, value } in rows {
            ingestion.write(&key[..], &value[..])?;
        }
        Ok(ingestion.finish()?)
    }
}

pub struct FjallCounters {
    keyspace: OptimisticTxKeyspace,
    db: OptimisticTxDatabase,
    sync: bool,
}

impl Counters for FjallCounters {
    fn open(dir: &Path, settings: Settings) -> Result<Self> {
        let builder = OptimisticTxDatabase::builder(dir).worker_threads(WORKER_THREADS);
        let db = builder.cache_size(settings.cache_bytes as u64).open()?;
        Ok(Self {
            keyspace: db.keyspace("counters", || keyspace_options(settings))?,
            db,
            sync: settings.sync,
        })
    }

    fn transact(&self, keys: &[[u8; 8]], change: impl Fn(usize, u64) -> u64) -> Result<()> {
        loop {
            let mut transaction = self.db.write_tx()?;
            if self.sync {
                transaction = transaction.durability(Some(PersistMode::SyncData));
            }
            for (index, key) in keys.iter().enumerate() {
                let count = count_in(transaction.get(&self.keyspace, key)?);
                transaction.insert(&self.keyspace, *key, change(index, count).to_le_bytes());
            }
            if transaction.commit()?.is_ok() {
                return Ok(());
            }
        }
    }

    fn total(&self) -> Result<u64> {
        let mut rows = self.keyspace.inner().iter();
        rows.try_fold(0, |sum, row| Ok(count_in(Some(row.value()?)).wrapping_add(sum)))
    }
}
