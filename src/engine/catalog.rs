//! The names of the keyspaces. They are rows of a keyspace of their own, so creating and deleting
//! one goes through the commit path like any write.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::Engine;
use crate::entry::{Direction, Entry, KeyspaceId, Moment, Seq, Timestamp, WriteBatch};
use crate::error::{Error, Result};
use crate::filter::frozen::KeyHasher;
use crate::read::{Scan, View};
use crate::sync::{AtomicBool, Ordering};

/// The longest name of a keyspace.
pub const MAX_KEYSPACE_NAME_BYTES: usize = 255;
/// The row that holds the next id. It is not UTF-8, so it is no keyspace's name.
const NEXT_ID_KEY: &[u8] = &[0xff];

/// What all handles on one keyspace share.
pub struct KeyspaceState {
    pub id: KeyspaceId,
    pub name: String,
    deleted: AtomicBool,
}

impl KeyspaceState {
    fn new(id: KeyspaceId, name: &str) -> Arc<Self> {
        Arc::new(Self { id, name: name.to_owned(), deleted: AtomicBool::new(false) })
    }

    /// Conclusive while a commit is being validated.
    #[inline]
    pub fn check_exists(&self) -> Result<()> {
        match self.deleted.load(Ordering::Acquire) {
            true => Err(Error::NoSuchKeyspace { name: self.name.clone() }),
            false => Ok(()),
        }
    }
}

pub struct Catalog {
    by_name: BTreeMap<String, Arc<KeyspaceState>>,
    next_id: KeyspaceId,
}

impl Catalog {
    pub fn read(view: &View, at: Seq, directory: &Path) -> Result<Self> {
        let mut catalog = Self { by_name: BTreeMap::new(), next_id: KeyspaceId(1) };
        let range = KeyspaceId::CATALOG.prefix_range(&[]);
        let mut rows = Scan::new(
            view,
            None,
            &range,
            Moment { seq: at, now: Timestamp::DELETED },
            Direction::Forward,
        );
        rows.rewind()?;
        while let Some(row) = rows.next_row()? {
            let name = row.key().get(KeyspaceId::CATALOG.prefix_len()..);
            let id = KeyspaceId::split(&row.value()?)
                .map(|(id, _)| id)
                .filter(|id| (1..u64::MAX / 2).contains(&id.0));
            match (id, name.map(str::from_utf8)) {
                (Some(id), Some(Ok(name))) => {
                    drop(catalog.by_name.insert(name.to_owned(), KeyspaceState::new(id, name)))
                }
                (Some(id), _) if name == Some(NEXT_ID_KEY) => catalog.next_id = id,
                _ => {
                    return Err(Error::corruption(
                        directory,
                        0,
                        "the list of keyspaces is malformed",
                    ));
                }
            }
        }
        // A repair may have saved a name, but not the count.
        let past_names = catalog.keyspaces().map(|keyspace| KeyspaceId(keyspace.id.0 + 1));
        catalog.next_id = past_names.fold(catalog.next_id, KeyspaceId::max);
        Ok(catalog)
    }

    /// Sorted by name.
    pub fn keyspaces(&self) -> impl Iterator<Item = &Arc<KeyspaceState>> {
        self.by_name.values()
    }

    /// Gives `id` a name, if `commit` succeeds with the rows that say so.
    pub fn add(
        &mut self,
        name: &str,
        id: KeyspaceId,
        hasher: KeyHasher,
        commit: impl FnOnce(&WriteBatch) -> Result<()>,
    ) -> Result<Arc<KeyspaceState>> {
        let next_id = self.next_id.max(KeyspaceId(id.0.saturating_add(1)));
        let mut batch = WriteBatch::new(hasher);
        batch.set(KeyspaceId::CATALOG, name.as_bytes(), &id.key(&[]), Timestamp::NEVER)?;
        batch.set(KeyspaceId::CATALOG, NEXT_ID_KEY, &next_id.key(&[]), Timestamp::NEVER)?;
        commit(&batch)?;
        self.next_id = next_id;
        let keyspace = KeyspaceState::new(id, name);
        self.by_name.insert(name.to_owned(), keyspace.clone());
        Ok(keyspace)
    }
}

impl Engine {
    /// Opens a keyspace, creating it if need be.
    pub fn keyspace(&self, name: &str) -> Result<Arc<KeyspaceState>> {
        self.check_open()?;
        if name.len() > MAX_KEYSPACE_NAME_BYTES {
            let len = name.len();
            return Err(Error::invalid(format!(
                "a keyspace name of {len} bytes is past the limit of {MAX_KEYSPACE_NAME_BYTES}"
            )));
        }
        let mut catalog = self.catalog.lock();
        if let Some(keyspace) = catalog.by_name.get(name) {
            return Ok(keyspace.clone());
        } else if self.options.read_only {
            return Err(Error::NoSuchKeyspace { name: name.to_owned() });
        }
        let id = catalog.next_id;
        catalog.add(name, id, self.hasher, |batch| self.commit(batch, |_| Ok(())))
    }

    /// Deleting a keyspace that does not exist does nothing.
    pub fn delete_keyspace(&self, name: &str) -> Result<()> {
        self.committer()?;
        let mut catalog = self.catalog.lock();
        let Some(keyspace) = catalog.by_name.get(name) else { return Ok(()) };
        let mut batch = WriteBatch::new(self.hasher);
        batch.set(KeyspaceId::CATALOG, name.as_bytes(), &[], Timestamp::DELETED)?;
        batch.remove_range(&keyspace.id.prefix_range(&[]))?;
        self.commit(&batch, |_| {
            // Set in commit order, so that no write can land after the range delete.
            keyspace.deleted.store(true, Ordering::Release);
            Ok(())
        })?;
        catalog.by_name.remove(name);
        Ok(())
    }

    /// Sorted by name.
    pub fn keyspaces(&self) -> Vec<Arc<KeyspaceState>> {
        self.catalog.lock().keyspaces().cloned().collect()
    }

    pub fn contains_keyspace(&self, name: &str) -> bool {
        self.catalog.lock().by_name.contains_key(name)
    }
}
