//! What every new table of one database needs.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;

use super::limits::Limits;
use crate::blob::{BlobStore, Packer};
use crate::cache::Cache;
use crate::entry::{KeyspaceId, Prefix, Seq};
use crate::fs::Directory;
use crate::read::{Catalog, Listing, View};
use crate::sstable::{Compression, Summary, TableStore};

#[derive(Clone)]
pub struct TableFactory {
    pub directory: Arc<Directory>,
    /// Only recorded. No hasher is made in this module.
    pub hash_seed: u64,
    pub cache: Arc<Cache>,
    pub settings: Arc<KeyspaceSettings>,
    pub packer: Arc<Packer>,
    pub limits: Limits,
}

impl TableFactory {
    pub fn store(&self) -> TableStore {
        let Self { directory, hash_seed, cache, .. } = self;
        TableStore { directory: directory.clone(), hash_seed: *hash_seed, cache: cache.clone() }
    }

    pub fn blob_store(&self) -> BlobStore {
        BlobStore { directory: self.directory.clone(), cache: self.cache.clone() }
    }

    /// Takes the keyspaces' settings from the catalog in `view`, before a database is open.
    pub fn follow_catalog_in(&self, view: &View) {
        // Rows are as safe under any settings. Damage is for whoever needs the catalog to report.
        if let Ok(catalog) = Catalog::read(view, Seq::LATEST, self.directory.path()) {
            self.settings.follow(&catalog);
        }
    }
}

/// How each keyspace's rows are compressed and filtered.
pub struct KeyspaceSettings {
    /// The builder's choice, if it made one.
    default: Option<Compression>,
    chosen: RwLock<HashMap<KeyspaceId, Compression>>,
    /// A keyspace's rule is here before its first row is written, and until it is deleted.
    prefixes: RwLock<HashMap<KeyspaceId, Prefix>>,
}

impl KeyspaceSettings {
    pub fn new(default: Option<Compression>) -> Self {
        Self { default, chosen: RwLock::default(), prefixes: RwLock::default() }
    }

    pub fn compression_of(&self, keyspace: KeyspaceId) -> Compression {
        self.chosen_compression_of(keyspace).unwrap_or_default()
    }

    /// `None` if the user has not chosen one.
    pub fn chosen_compression_of(&self, keyspace: KeyspaceId) -> Option<Compression> {
        self.chosen.read().get(&keyspace).copied().or(self.default)
    }

    pub fn prefix_of(&self, keyspace: KeyspaceId) -> Option<Prefix> {
        self.prefixes.read().get(&keyspace).copied()
    }

    pub fn has_prefixes(&self) -> bool {
        !self.prefixes.read().is_empty()
    }

    /// Whether some rows of a table may not be stored as the user has asked. The library's own default
    /// asks for nothing, so a program that sets none does not undo another's choice.
    pub fn compression_may_differ_from(&self, table: &Summary) -> bool {
        let chosen = self.chosen.read();
        let whole = KeyspaceId::split(&table.range.start).map(|(id, _)| id);
        let whole = whole.filter(|id| table.range.end <= id.prefix_range(&[]).end);
        let differs =
            |compression: &Compression| table.keys > 0 && !table.is_stored_as(*compression);
        let default_differs = self.default.as_ref().is_some_and(differs);
        match whole {
            Some(id) => chosen.get(&id).map_or(default_differs, differs),
            None => {
                let within =
                    chosen.iter().filter(|(id, _)| id.prefix_range(&[]).overlaps(&table.range));
                default_differs || within.map(|(_, compression)| compression).any(differs)
            }
        }
    }

    pub fn follow(&self, catalog: &Catalog) {
        catalog.listings().for_each(|listing| self.set(listing));
    }

    pub fn set(&self, Listing { keyspace, options }: &Listing) {
        match options.chosen_compression() {
            Some(compression) => self.chosen.write().insert(keyspace.id, compression),
            None => self.chosen.write().remove(&keyspace.id),
        };
        self.prefixes.write().extend(keyspace.prefix.map(|rule| (keyspace.id, rule)));
    }

    pub fn remove(&self, keyspace: KeyspaceId) {
        self.chosen.write().remove(&keyspace);
        self.prefixes.write().remove(&keyspace);
    }
}
