//! What every new table of one database needs.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;

use super::limits::Limits;
use crate::cache::Cache;
use crate::entry::{KeyspaceId, Seq};
use crate::fs::Directory;
use crate::read::{Catalog, Listing, View};
use crate::sstable::{Compression, Summary, TableStore};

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

    /// Takes the keyspaces' compressions from the catalog in `view`, before a database is open.
    pub fn follow_catalog_in(&self, view: &View) {
        // Rows are as safe in any compression. Damage is for whoever needs the catalog to report.
        if let Ok(catalog) = Catalog::read(view, Seq::LATEST, self.directory.path()) {
            self.compressions.follow(&catalog);
        }
    }
}

/// How each keyspace's rows are compressed.
pub struct Compressions {
    /// The builder's choice, if it made one.
    default: Option<Compression>,
    chosen: RwLock<HashMap<KeyspaceId, Compression>>,
}

impl Compressions {
    pub fn new(default: Option<Compression>) -> Self {
        Self { default, chosen: RwLock::default() }
    }

    pub fn of(&self, keyspace: KeyspaceId) -> Compression {
        self.chosen.read().get(&keyspace).copied().or(self.default).unwrap_or_default()
    }

    /// Whether some rows of a table may not be stored as the user has asked. The library's own default
    /// asks for nothing, so a program that sets none does not undo another's choice.
    pub fn may_differ_from(&self, table: &Summary) -> bool {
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
        for Listing { keyspace, options } in catalog.listings() {
            self.set(keyspace.id, options.chosen_compression());
        }
    }

    /// `None` goes back to the default.
    pub fn set(&self, keyspace: KeyspaceId, compression: Option<Compression>) {
        match compression {
            Some(compression) => self.chosen.write().insert(keyspace, compression),
            None => self.chosen.write().remove(&keyspace),
        };
    }
}
