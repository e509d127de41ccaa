//! Bulk load: sorted rows go straight into tables, which then join the tree in one commit.
//!
//! A load that stays small is committed as a batch instead. Tables would cost it a flush and
//! several syncs, and leave scraps for compaction.

use std::sync::Arc;

use super::tree::Cause;
use super::{Engine, KeyspaceState};
use crate::compaction::{Outputs, Placement};
use crate::entry::{
    Change, Mark, Seq, Stamp, StoredKey, Timestamp, WriteBatch, check_key, check_value, is_below,
};
use crate::error::{Error, Result};
use crate::filter::frozen::Fingerprint;
use crate::version::Edit;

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
    pub fn new(engine: &Engine) -> Self {
        let placement = Placement::above(engine.view.version().tables(), Seq::ZERO);
        Self {
            held: Some(Held { batch: WriteBatch::new(engine.hasher), last_key: StoredKey::new() }),
            outputs: Outputs::new(&engine.factory, placement, Vec::new(), 0),
            fingerprints: Vec::new(),
            keyspaces: Vec::new(),
        }
    }

    /// After an error, the loader must be dropped.
    #[inline]
    pub fn add(
        &mut self,
        engine: &Engine,
        keyspace: &Arc<KeyspaceState>,
        key: &[u8],
        value: &[u8],
        expires_at: Timestamp,
    ) -> Result<()> {
        engine.committer()?;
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
            if size_bytes <= engine.options.memtable_bytes() / SMALL_LOADS_PER_MEMTABLE {
                held.last_key = stored_key;
                return held.batch.set(keyspace.id, key, value, expires_at);
            }
            self.write_held()?;
        }
        self.write(&stored_key, ascends, value, expires_at, engine.hasher.fingerprint(&stored_key))
    }

    /// Makes the rows durable and visible, as the newest writes.
    pub fn commit(mut self, engine: &Engine) -> Result<()> {
        let committer = engine.committer()?;
        let check_keyspaces =
            || self.keyspaces.iter().try_for_each(|keyspace| keyspace.check_exists());
        if let Some(Held { batch, .. }) = &self.held {
            engine.commit(batch, |_| check_keyspaces())?;
            return match committer.sync() {
                // A close has overtaken the sync, and made the rows durable itself.
                Err(Error::Closed) => Ok(()),
                synced => synced,
            };
        }
        self.outputs.close_table()?;
        self.outputs.seal_from(&mut self.fingerprints)?;
        let tables = self.outputs.finish();
        engine.stall_for_compaction(committer)?;
        // The rows must lie above every earlier write. The first flush does most of that work
        // while other writers still run.
        engine.flush_all(committer)?;
        let turn = committer.take_turn(None)?;
        check_keyspaces()?;
        engine.flush_all(committer)?;

        let flushing = engine.flushing.lock();
        engine.check_open()?;
        // Until the load is published, a new snapshot must not see it, so its number must be kept.
        let before = engine.snapshot();
        let seq = before.moment().seq.plus(1);
        engine.work.lock().count_load(tables.size_bytes());
        let tables = tables
            .keep()
            .into_iter()
            .map(|table| Arc::into_inner(table).expect("it is ours alone"));
        let edit =
            Edit::add_newest(tables.map(|table| Arc::new(table.with_loaded_at(seq))).collect());
        engine.halt_on_failure(committer, "bulk load", || {
            engine.tree.install(edit, Cause::Load(seq), || committer.publish_unlogged(seq))
        })?;
        drop((before, flushing, turn));
        engine.start_due_work();
        Ok(())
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
