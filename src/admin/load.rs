//! Bulk load: sorted rows go straight into tables, which then join the tree in one commit.
//!
//! A load that stays small is committed as a batch instead. Tables would cost it a flush and
//! several syncs, and leave small tables for compaction.

use std::sync::Arc;

use crate::compaction::{Outputs, Placement};
use crate::entry::{
    Change, Mark, Seq, Stamp, StoredKey, Timestamp, WriteBatch, check_key, check_value, is_below,
};
use crate::error::{Error, Result};
use crate::filter::frozen::Fingerprint;
use crate::read::KeyspaceState;
use crate::store::Store;

/// A load is small if a memtable holds this many like it.
const SMALL_LOADS_PER_MEMTABLE: usize = 128;

/// The rows of a load that is still small.
struct Held {
    batch: WriteBatch,
    last_key: StoredKey,
}

/// Rows on their way into tables. Dropping it removes those tables.
pub struct Loader {
    held: Option<Held>,
    outputs: Outputs,
    /// Those of the keys whose table has no filter yet.
    fingerprints: Vec<Fingerprint>,
    /// The keyspaces so far. Only the last may get more rows.
    keyspaces: Vec<Arc<KeyspaceState>>,
}

impl Loader {
    pub fn new(store: &Store) -> Self {
        let placement = Placement::above(store.reader().view().version().tables(), Seq::ZERO);
        Self {
            held: Some(Held {
                batch: WriteBatch::new(store.reader().hasher()),
                last_key: StoredKey::new(),
            }),
            outputs: Outputs::new(store.factory(), placement, Vec::new(), 0),
            fingerprints: Vec::new(),
            keyspaces: Vec::new(),
        }
    }

    /// After an error, the loader must be dropped.
    #[inline]
    pub fn add(
        &mut self,
        store: &Store,
        keyspace: &Arc<KeyspaceState>,
        key: &[u8],
        value: &[u8],
        expires_at: Timestamp,
    ) -> Result<()> {
        store.writer()?;
        check_key(key)?;
        check_value(value)?;
        let stored_key = keyspace.id.key(key);
        let last_key = self.held.as_ref().map_or(self.outputs.last_key(), |held| &held.last_key);
        let ascends = is_below(last_key, &stored_key);
        if self.keyspaces.last().is_none_or(|last| last.id != keyspace.id) {
            self.enter(keyspace)?;
        } else if !ascends {
            let (key, name) = (key[..key.len().min(64)].escape_ascii(), &keyspace.name);
            return Err(Error::invalid(format!(
                "bulk load: key \"{key}\" of keyspace {name:?} is not above the key before it"
            )));
        }
        if let Some(held) = &mut self.held {
            let size_bytes = held.batch.footprint_bytes()
                + WriteBatch::WRITE_OVERHEAD_BYTES
                + stored_key.len()
                + value.len();
            if size_bytes <= store.options().memtable_bytes() / SMALL_LOADS_PER_MEMTABLE {
                held.last_key = stored_key;
                return held.batch.set(keyspace.id, key, value, expires_at);
            }
            self.write_held()?;
        }
        self.write(
            &stored_key,
            ascends,
            value,
            expires_at,
            store.reader().hasher().fingerprint(&stored_key),
        )
    }

    /// Makes the rows durable and visible, as the newest writes.
    pub fn commit(mut self, store: &Store) -> Result<()> {
        let writer = store.writer()?;
        let check_keyspaces =
            || self.keyspaces.iter().try_for_each(|keyspace| keyspace.check_exists());
        if let Some(Held { batch, .. }) = &self.held {
            writer.commit(batch, |_| check_keyspaces())?;
            return match writer.sync() {
                // A close has overtaken the sync, and made the rows durable itself.
                Err(Error::Closed) => Ok(()),
                synced => synced,
            };
        }
        self.outputs.close_table()?;
        self.outputs.seal_from(&mut self.fingerprints)?;
        store.upkeep()?.ingest(self.outputs.finish(), check_keyspaces)
    }

    /// A key that does not ascend begins another keyspace, and so another table.
    #[inline(always)]
    fn write(
        &mut self,
        key: &[u8],
        ascends: bool,
        value: &[u8],
        expires_at: Timestamp,
        fingerprint: Fingerprint,
    ) -> Result<()> {
        if !ascends {
            self.outputs.close_table()?;
        }
        let value = if expires_at == Timestamp::DELETED { &[] } else { value };
        self.outputs.add_row(key, Stamp { seq: Seq::ZERO, expires_at }, value)?;
        self.fingerprints.push(fingerprint);
        self.outputs.seal_from(&mut self.fingerprints)
    }

    #[cold]
    fn write_held(&mut self) -> Result<()> {
        let Some(held) = self.held.take() else { return Ok(()) };
        for (write, fingerprint) in held.batch.writes_from(Mark::default()) {
            if let Change::Set { value, expires_at } = write.change {
                self.write(
                    write.key,
                    write.key > self.outputs.last_key(),
                    value,
                    expires_at,
                    fingerprint,
                )?;
            }
        }
        Ok(())
    }

    #[cold]
    fn enter(&mut self, keyspace: &Arc<KeyspaceState>) -> Result<()> {
        if self.keyspaces.iter().any(|earlier| earlier.id == keyspace.id) {
            let name = &keyspace.name;
            return Err(Error::invalid(format!(
                "bulk load: the rows of keyspace {name:?} do not all come together"
            )));
        }
        self.keyspaces.push(keyspace.clone());
        Ok(())
    }
}
