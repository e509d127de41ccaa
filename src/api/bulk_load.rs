//! Bulk loads.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use super::Keyspace;
use crate::admin::Loader;
use crate::entry::Kind;
use crate::error::Result;
use crate::store::Store;

/// Writes sorted rows straight into tables, past the log and the memtable, in bounded memory.
///
/// Keys must ascend within a keyspace, and each keyspace's rows must come together. The rows
/// replace any with the same keys, and appear all at once at [`commit`](Self::commit). After an
/// error, or if it is dropped, the load leaves nothing behind. A commit costs a flush and several
/// syncs, so for a few rows a [`Batch`](crate::Batch) is quicker.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let db = chastka::Database::open(&dir)?;
/// let squares = db.keyspace("squares")?;
/// let mut load = db.bulk_load();
/// for n in 0u32..1000 {
///     load.insert(&squares, n.to_be_bytes(), (n * n).to_string())?;
/// }
/// load.commit()?;
/// assert_eq!(squares.get(12u32.to_be_bytes())?.unwrap(), "144");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a bulk load writes nothing until it is committed"]
pub struct BulkLoad {
    /// The error that ended the load, if one has.
    loader: Result<Loader>,
    store: Arc<Store>,
}

impl BulkLoad {
    pub(super) fn new(store: Arc<Store>) -> Self {
        Self { loader: Ok(Loader::new(&store)), store }
    }

    /// Adds a row.
    pub fn insert(
        &mut self,
        keyspace: &Keyspace,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<()> {
        self.add(keyspace, key.as_ref(), value.as_ref(), Kind::LASTING)
    }

    /// Adds a row that lives until `expires_at`.
    pub fn insert_until(
        &mut self,
        keyspace: &Keyspace,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        expires_at: SystemTime,
    ) -> Result<()> {
        self.add(
            keyspace,
            key.as_ref(),
            value.as_ref(),
            Kind::Value { expires_at: expires_at.into() },
        )
    }

    /// Removes the row of `key`, if it has one at the commit. The key takes its turn among the others.
    pub fn remove(&mut self, keyspace: &Keyspace, key: impl AsRef<[u8]>) -> Result<()> {
        self.add(keyspace, key.as_ref(), &[], Kind::Delete)
    }

    /// Makes the rows visible. They, and all earlier writes, are then durable in every mode.
    pub fn commit(self) -> Result<()> {
        self.loader?.commit(&self.store)
    }

    fn add(&mut self, keyspace: &Keyspace, key: &[u8], value: &[u8], kind: Kind) -> Result<()> {
        let loader = self.loader.as_mut().map_err(|error| error.clone())?;
        let added = keyspace
            .id_in(&self.store)
            .and(self.store.writer())
            .and_then(|_| loader.add(&keyspace.state, key, value, kind));
        added.inspect_err(|error| self.loader = Err(error.clone()))
    }
}

impl fmt::Debug for BulkLoad {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BulkLoad").finish_non_exhaustive()
    }
}
