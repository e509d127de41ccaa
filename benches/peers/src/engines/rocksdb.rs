//! RocksDB, in its three modes.

use std::path::Path;

use anyhow::Result;
use chastka_cli::ycsb::Store;
use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BlockBasedOptions, BottommostLevelCompaction, Cache, ColumnFamily, ColumnFamilyDescriptor,
    CompactOptions, DB, DBCompactionStyle, DBCompressionType, DataBlockIndexType, ErrorKind,
    IngestExternalFileOptions, IteratorMode, MergeOperands, OptimisticTransactionDB,
    OptimisticTransactionOptions, Options, PrefixRange, ReadOptions, SliceTransform, SstFileWriter,
    WaitForCompactOptions, WriteBatch, WriteOptions,
};
use self_cell::self_cell;

use super::{
    BLOB_BYTES, Compression, Counters, Direction, Engine, EngineName, KeyValue, Settings,
    TIME_TO_LIVE, count_in, home_of,
};

const WRITE_BUFFERS: usize = 4;
const ZSTD_LEVEL: i32 = 3;
const DICTIONARY_BYTES: i32 = 16 << 10;
/// RocksDB's default, which has to be repeated to set the level.
const WINDOW_BITS: i32 = -14;
/// No suite writes a key that goes on so after its prefix.
const PAST_EVERY_SUFFIX: &[u8] = &[0xff; 16];

fn options(settings: Settings) -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_bloom_filter(10.0, false);
    let cache = Cache::new_hyper_clock_cache(settings.cache_bytes, 0);
    table.set_block_cache(&cache);
    table.set_data_block_index_type(DataBlockIndexType::BinaryAndHash);
    // Where only prefixes are asked for, whole keys would just make the filters larger.
    table.set_whole_key_filtering(settings.prefix_bytes.is_none());

    let mut options = Options::default();
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    options.set_block_based_table_factory(&table);
    options.set_write_buffer_size(settings.write_buffer_bytes);
    options.set_max_write_buffer_number(WRITE_BUFFERS as i32);
    if settings.keyspaces > 1 {
        options.set_db_write_buffer_size(WRITE_BUFFERS * settings.write_buffer_bytes);
    }
    if let Some(len) = settings.prefix_bytes {
        options.set_prefix_extractor(SliceTransform::create_fixed_prefix(len));
    }
    options.set_memtable_whole_key_filtering(settings.prefix_bytes.is_none());
    options.set_memtable_prefix_bloom_ratio(0.02);
    options.set_max_background_jobs(2);
    options.set_compression_type(match settings.compression {
        Compression::None => DBCompressionType::None,
        Compression::Lz4 | Compression::Zstd => DBCompressionType::Lz4,
    });
    if settings.compression == Compression::Zstd {
        options.set_bottommost_compression_type(DBCompressionType::Zstd);
        options.set_bottommost_compression_options(
            WINDOW_BITS,
            ZSTD_LEVEL,
            0,
            DICTIONARY_BYTES,
            true,
        );
        // zstd's advice is to train on a hundred times the dictionary's size.
        options.set_bottommost_zstd_max_train_bytes(100 * DICTIONARY_BYTES, true);
    }
    if settings.large_values {
        options.set_enable_blob_files(true);
        options.set_min_blob_size(BLOB_BYTES.into());
        options.set_enable_blob_gc(true);
        options.set_blob_cache(&cache);
    }
    options.set_allow_mmap_reads(settings.engine == EngineName::RocksdbMmap);
    if settings.engine == EngineName::RocksdbUniversal {
        options.set_compaction_style(DBCompactionStyle::Universal);
    }
    options
}

fn write_options(settings: Settings) -> WriteOptions {
    let mut write = WriteOptions::default();
    write.set_sync(settings.sync);
    write
}

type Families<'a> = Vec<&'a ColumnFamily>;

self_cell!(
    /// Holds the column families' handles, so that no operation looks one up by name.
    struct Opened {
        owner: DB,
        #[covariant]
        dependent: Families,
    }
);

pub struct Rocksdb {
    opened: Opened,
    options: Options,
    read: ReadOptions,
    write: WriteOptions,
    has_prefixes: bool,
}

impl Rocksdb {
    fn db(&self) -> &DB {
        self.opened.borrow_owner()
    }

    fn families(&self) -> &[&ColumnFamily] {
        self.opened.borrow_dependent()
    }
}

impl Store for Rocksdb {
    #[inline]
    fn get<T>(&self, key: &[u8], look: impl FnOnce(Option<&[u8]>) -> T) -> Result<T> {
        let family = home_of(key, self.families());
        Ok(look(self.db().get_pinned_cf_opt(family, key, &self.read)?.as_deref()))
    }

    #[inline]
    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.db().put_cf_opt(home_of(key, self.families()), key, value, &self.write)?)
    }

    fn scan(&self, from: &[u8], limit: usize, mut visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
        let mut rows = self.db().raw_iterator_cf(self.families()[0]);
        rows.seek(from);
        for left in (0..limit).rev() {
            let Some((key, value)) = rows.item() else { break };
            visit(key, value);
            if left > 0 {
                rows.next();
            }
        }
        Ok(rows.status()?)
    }
}

impl Engine for Rocksdb {
    type Counters = RocksdbCounters;

    fn open(dir: &Path, settings: Settings) -> Result<Self> {
        let options = options(settings);
        // The default column family always exists, so it serves as the first.
        let names = || ["default".to_owned()].into_iter().chain(settings.keyspace_names().skip(1));
        let families = names().map(|name| ColumnFamilyDescriptor::new(name, options.clone()));
        let db = if settings.read_only {
            DB::open_cf_descriptors_read_only(&options, dir, families, false)?
        } else if settings.expiring {
            DB::open_cf_descriptors_with_ttl(&options, dir, families, TIME_TO_LIVE)?
        } else {
            DB::open_cf_descriptors(&options, dir, families)?
        };
        let opened = Opened::new(db, |db| names().filter_map(|name| db.cf_handle(&name)).collect());
        let write = write_options(settings);
        Ok(Self {
            opened,
            options,
            read: ReadOptions::default(),
            write,
            has_prefixes: settings.prefix_bytes.is_some(),
        })
    }

    fn settle(&self) -> Result<()> {
        Ok(self.db().wait_for_compact(&WaitForCompactOptions::default())?)
    }

    fn flush(&self) -> Result<()> {
        let mut flush_first = WaitForCompactOptions::default();
        flush_first.set_flush(true);
        Ok(self.db().wait_for_compact(&flush_first)?)
    }

    fn compact(&self) -> Result<()> {
        let mut everything = CompactOptions::default();
        everything.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        for family in self.families() {
            self.db().compact_range_cf_opt(family, None::<&[u8]>, None::<&[u8]>, &everything);
        }
        self.settle()
    }

    fn remove(&self, key: &[u8]) -> Result<()> {
        Ok(self.db().delete_cf_opt(home_of(key, self.families()), key, &self.write)?)
    }

    fn put_batch(&self, rows: &[KeyValue]) -> Result<()> {
        let mut batch = WriteBatch::default();
        for KeyValue { key, value } in rows {
            batch.put_cf(home_of(key, self.families()), key, value);
        }
        Ok(self.db().write_opt(batch, &self.write)?)
    }

    fn walk(
        &self,
        prefix: &[u8],
        direction: Direction,
        mut visit: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<()> {
        let mut bounds = ReadOptions::default();
        let is_filtered = self.has_prefixes && !prefix.is_empty();
        if is_filtered {
            bounds.set_prefix_same_as_start(true);
        } else {
            bounds.set_total_order_seek(true);
            bounds.set_iterate_range(PrefixRange(prefix));
        }
        let mut rows = self.db().raw_iterator_cf_opt(self.families()[0], bounds);
        let forward = direction == Direction::Forward;
        match (is_filtered, forward) {
            (true, true) => rows.seek(prefix),
            (true, false) => rows.seek_for_prev([prefix, PAST_EVERY_SUFFIX].concat()),
            (false, true) => rows.seek_to_first(),
            (false, false) => rows.seek_to_last(),
        }
        while rows.item().is_some_and(|(key, value)| visit(key, value)) {
            if forward { rows.next() } else { rows.prev() }
        }
        Ok(rows.status()?)
    }

    fn snapshot_get<T>(&self, key: &[u8], look: impl FnOnce(Option<&[u8]>) -> T) -> Result<T> {
        let snapshot = self.db().snapshot();
        Ok(look(snapshot.get_pinned_cf(home_of(key, self.families()), key)?.as_deref()))
    }

    fn get_many(
        &self,
        keys: &[Vec<u8>],
        mut visit: impl FnMut(&[u8], Option<&[u8]>),
    ) -> Result<()> {
        let values =
            self.db().batched_multi_get_cf_opt(self.families()[0], keys, false, &self.read);
        for (key, value) in keys.iter().zip(values) {
            visit(key, value?.as_deref());
        }
        Ok(())
    }

    fn seek_each(&self, keys: &[Vec<u8>], mut visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
        let mut rows = self.db().raw_iterator_cf(self.families()[0]);
        for key in keys {
            rows.seek(key);
            if let Some(value) = rows.value() {
                visit(key, value);
            }
        }
        Ok(rows.status()?)
    }

    fn ingest(&self, rows: &[KeyValue]) -> Result<()> {
        let file = self.db().path().join("to-ingest");
        let mut writer = SstFileWriter::create(&self.options);
        writer.open(&file)?;
        for KeyValue { key, value } in rows {
            writer.put(key, value)?;
        }
        writer.finish()?;
        let mut moving = IngestExternalFileOptions::default();
        moving.set_move_files(true);
        Ok(self.db().ingest_external_file_opts(&moving, vec![file])?)
    }

    fn checkpoint(&self, dir: &Path) -> Result<()> {
        Ok(Checkpoint::new(self.db())?.create_checkpoint(dir)?)
    }
}

pub struct RocksdbCounters {
    db: OptimisticTransactionDB,
    write: WriteOptions,
    transaction: OptimisticTransactionOptions,
}

fn add_up(_key: &[u8], old: Option<&[u8]>, operands: &MergeOperands) -> Option<Vec<u8>> {
    let added = operands.iter().map(|operand| count_in(Some(operand)));
    Some(added.fold(count_in(old), u64::wrapping_add).to_le_bytes().to_vec())
}

impl Counters for RocksdbCounters {
    fn open(dir: &Path, settings: Settings) -> Result<Self> {
        let mut options = options(settings);
        options.set_merge_operator_associative("add", add_up);
        let db = OptimisticTransactionDB::open(&options, dir)?;
        Ok(Self { db, write: write_options(settings), transaction: Default::default() })
    }

    fn add_one(&self, key: [u8; 8]) -> Result<()> {
        Ok(self.db.merge_opt(key, 1u64.to_le_bytes(), &self.write)?)
    }

    fn transact(&self, keys: &[[u8; 8]], change: impl Fn(usize, u64) -> u64) -> Result<()> {
        loop {
            let transaction = self.db.transaction_opt(&self.write, &self.transaction);
            for (index, key) in keys.iter().enumerate() {
                let count = count_in(transaction.get_pinned_for_update(key, true)?);
                transaction.put(key, change(index, count).to_le_bytes())?;
            }
            match transaction.commit() {
                Err(error) if matches!(error.kind(), ErrorKind::Busy | ErrorKind::TryAgain) => {}
                outcome => return Ok(outcome?),
            }
        }
    }

    fn total(&self) -> Result<u64> {
        let mut rows = self.db.iterator(IteratorMode::Start);
        rows.try_fold(0, |sum, row| Ok(count_in(Some(row?.1)).wrapping_add(sum)))
    }
}
