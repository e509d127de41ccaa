//! What every new table of one database needs.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;

use super::limits::Limits;
use crate::cache::Cache;
use crate::entry::KeyspaceId;
use crate::fs::Directory;
use crate::sstable::{Compression, TableStore};

#[derive(Clone)]
pub struct TableFactory {
    pub directory: Arc<Directory>,
    /// Only recorded. Nothing in this module hashes.
    pub hash_seed: u64,
    pub cache: Arc<Cache>,
    pub compressions: Arc<Compressions>,
    pub limits: Limits,
}

impl TableFactory {
    pub fn store(&self) -> TableStore {
        let Self { directory, hash_seed, cache, .. } = self;
        TableStore { directory: directory.clone(), hash_seed: *hash_seed, cache: cache.clone() }
    }
}

/// How each keyspace's rows are compressed.
pub struct Compressions {
    default: Compression,
    chosen: RwLock<HashMap<KeyspaceId, Compression>>,
}

impl Compressions {
    pub fn new(default: Compression) -> Self {
        Self { default, chosen: RwLock::default() }
    }

    pub fn of(&self, keyspace: KeyspaceId) -> Compression {
        self.chosen.read().get(&keyspace).copied().unwrap_or(self.default)
    }

    /// `None` goes back to the default.
    pub fn set(&self, keyspace: KeyspaceId, compression: Option<Compression>) {
        match compression {
            Some(compression) => self.chosen.write().insert(keyspace, compression),
            None => self.chosen.write().remove(&keyspace),
        };
    }
}
