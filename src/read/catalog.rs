//! The names of the keyspaces. They are rows of a keyspace of their own, so creating and deleting
//! one goes through the commit path like any write. A row's value is the id, and then the options.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::{KeyspaceOptions, Scan, View};
use crate::entry::{
    Change, Cursor, Direction, KeyspaceId, Mark, Moment, Prefix, Seq, Timestamp, WriteBatch,
};
use crate::error::{Error, Result};
use crate::sync::{AtomicBool, Ordering};

/// The longest name of a keyspace.
pub const MAX_KEYSPACE_NAME_BYTES: usize = 255;
/// The row that holds the next id. It is not UTF-8, so it is no keyspace's name.
const NEXT_ID_KEY: &[u8] = &[0xff];

/// What all handles on one keyspace share.
pub struct KeyspaceState {
    pub id: KeyspaceId,
    pub name: String,
    pub prefix: Option<Prefix>,
    deleted: AtomicBool,
}

impl KeyspaceState {
    /// Adds the writes that delete the keyspace's name and rows to `batch`.
    pub fn write_deletion(&self, batch: &mut WriteBatch) -> Result<()> {
        batch.remove(KeyspaceId::CATALOG, self.name.as_bytes())?;
        batch.remove_range(&self.id.prefix_range(&[]))
    }

    pub fn set_deleted(&self, deleted: bool) {
        self.deleted.store(deleted, Ordering::Release);
    }

    /// The flag is set under the lock that orders commits, so a commit's validation can rely on it.
    #[inline]
    pub fn check_exists(&self) -> Result<()> {
        match self.deleted.load(Ordering::Acquire) {
            true => Err(Error::NoSuchKeyspace { name: self.name.clone() }),
            false => Ok(()),
        }
    }
}

/// One row of the catalog.
#[derive(Clone)]
pub struct Listing {
    pub keyspace: Arc<KeyspaceState>,
    pub options: KeyspaceOptions,
}

impl Listing {
    pub fn new(id: KeyspaceId, name: &str, options: KeyspaceOptions) -> Self {
        let (name, prefix, deleted) =
            (name.to_owned(), options.chosen_prefix(), AtomicBool::new(false));
        Self { keyspace: Arc::new(KeyspaceState { id, name, prefix, deleted }), options }
    }

    /// Whether `options` would change nothing. Fails if they would change what is fixed.
    pub fn satisfies(&self, options: &KeyspaceOptions) -> Result<bool> {
        let KeyspaceState { name, prefix, .. } = &*self.keyspace;
        if let Some(asked) = options.chosen_prefix().filter(|asked| Some(asked) != prefix.as_ref())
        {
            let stored = prefix.map_or("no prefix".to_owned(), |it| format!("the prefix {it:?}"));
            return Err(Error::invalid(format!(
                "the keyspace {name:?} was created with {stored}, which cannot change to {asked:?}"
            )));
        }
        Ok(options.or(&self.options) == self.options)
    }
}

pub struct Catalog {
    by_name: BTreeMap<String, Listing>,
    prefixes: BTreeMap<KeyspaceId, Prefix>,
    next_id: KeyspaceId,
}

impl Default for Catalog {
    fn default() -> Self {
        Self { by_name: BTreeMap::new(), prefixes: BTreeMap::new(), next_id: KeyspaceId(1) }
    }
}

impl Catalog {
    pub fn read(view: &View, at: Seq, directory: &Path) -> Result<Self> {
        let mut catalog = Self::default();
        let range = KeyspaceId::CATALOG.prefix_range(&[]);
        let mut rows = Scan::new(
            view,
            None,
            &range,
            Moment { seq: at, now: Timestamp::EPOCH },
            Direction::Forward,
        );
        rows.rewind()?;
        while let Some(row) = rows.next_row()? {
            catalog.take_row(row.key().unwrap_or_default(), &row.value()?).ok_or_else(|| {
                Error::corruption(directory, 0, "the list of keyspaces is malformed")
            })?;
        }
        Ok(catalog)
    }

    /// Adds what a stored row says. `None` if it is not a sound row of the catalog.
    pub fn take_row(&mut self, stored_key: &[u8], value: &[u8]) -> Option<()> {
        let (_, name) =
            KeyspaceId::split(stored_key).filter(|(id, _)| *id == KeyspaceId::CATALOG)?;
        let (id, options) =
            KeyspaceId::split(value).filter(|(id, _)| (1..u64::MAX / 2).contains(&id.0))?;
        let options = KeyspaceOptions::decode(options)?;
        match name {
            // A repair may have saved a name, but not the count.
            NEXT_ID_KEY => self.next_id = self.next_id.max(id),
            _ => self.insert(Listing::new(id, str::from_utf8(name).ok()?, options)),
        }
        Some(())
    }

    pub fn is_changed_by(batch: &WriteBatch) -> bool {
        batch.writes_from(Mark::default()).any(|(write, _)| KeyspaceId::CATALOG.holds(write.key))
    }

    /// Takes the prefix rules of the keyspaces that `batch` makes, ahead of their names.
    pub fn learn_prefixes(&mut self, batch: &WriteBatch) {
        let mut made = Self::default();
        for (write, _) in batch.writes_from(Mark::default()) {
            if let Change::Set { value, .. } = write.change {
                made.take_row(write.key, value);
            }
        }
        self.prefixes.append(&mut made.prefixes);
    }

    /// Becomes `newer`, in which the handles on keyspaces go on. Returns those that it lacks.
    pub fn replace_with(&mut self, newer: Self) -> Vec<KeyspaceId> {
        let mut deleted = Vec::new();
        for (name, Listing { keyspace, .. }) in std::mem::replace(self, newer).by_name {
            match self.by_name.get_mut(&name).filter(|it| it.keyspace.id == keyspace.id) {
                Some(listing) => listing.keyspace = keyspace,
                None => {
                    keyspace.set_deleted(true);
                    deleted.push(keyspace.id);
                }
            }
        }
        deleted
    }

    /// Sorted by name.
    pub fn keyspaces(&self) -> impl Iterator<Item = &Arc<KeyspaceState>> {
        self.listings().map(|listing| &listing.keyspace)
    }

    pub fn listings(&self) -> impl Iterator<Item = &Listing> {
        self.by_name.values()
    }

    pub fn get(&self, name: &str) -> Option<&Listing> {
        self.by_name.get(name)
    }

    pub fn prefix_of(&self, keyspace: KeyspaceId) -> Option<Prefix> {
        self.prefixes.get(&keyspace).copied()
    }

    pub fn has_prefixes(&self) -> bool {
        !self.prefixes.is_empty()
    }

    /// The least id that no keyspace has ever had.
    pub fn next_id(&self) -> KeyspaceId {
        self.next_id
    }

    /// Refuses a name that is too long.
    pub fn check_name(name: &str) -> Result<()> {
        match name.len() {
            ..=MAX_KEYSPACE_NAME_BYTES => Ok(()),
            len => Err(Error::invalid(format!(
                "a keyspace name of {len} bytes is past the limit of {MAX_KEYSPACE_NAME_BYTES}"
            ))),
        }
    }

    /// Adds the rows that store `listing` to `batch`. Once that is committed, pass it to [`Self::insert`].
    pub fn write(&self, listing: &Listing, batch: &mut WriteBatch) -> Result<()> {
        let KeyspaceState { id, name, .. } = &*listing.keyspace;
        let mut value = id.key(&[]).to_vec();
        listing.options.encode(&mut value);
        batch.insert(KeyspaceId::CATALOG, name.as_bytes(), &value, Timestamp::NEVER)?;
        let next_id = self.next_id_after(*id).key(&[]);
        batch.insert(KeyspaceId::CATALOG, NEXT_ID_KEY, &next_id, Timestamp::NEVER)
    }

    pub fn insert(&mut self, listing: Listing) {
        self.next_id = self.next_id_after(listing.keyspace.id);
        self.prefixes.extend(listing.keyspace.prefix.map(|rule| (listing.keyspace.id, rule)));
        self.by_name.insert(listing.keyspace.name.clone(), listing);
    }

    pub fn remove(&mut self, name: &str) {
        if let Some(listing) = self.by_name.remove(name) {
            self.prefixes.remove(&listing.keyspace.id);
        }
    }

    fn next_id_after(&self, id: KeyspaceId) -> KeyspaceId {
        self.next_id.max(KeyspaceId(id.0.saturating_add(1)))
    }
}
