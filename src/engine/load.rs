//! Bulk load: sorted rows go straight into tables, which then join the tree in one commit.

use std::sync::Arc;

use super::tree::Cause;
use super::{Engine, KeyspaceState};
use crate::compaction::{Outputs, Placement};
use crate::entry::{Seq, Stamp, Timestamp, check_key, check_value};
use crate::error::{Error, Result};
use crate::filter::frozen::Fingerprint;
use crate::version::Edit;

/// Rows on their way into tables. Dropping it removes those tables.
pub struct Loader {
    outputs: Outputs,
    /// Those of the keys whose table has no filter yet.
    fingerprints: Vec<Fingerprint>,
    /// The keyspaces so far. Only the last may get more rows.
    keyspaces: Vec<Arc<KeyspaceState>>,
}

impl Loader {
    pub fn new(engine: &Engine) -> Self {
        let placement = Placement::above(engine.view.version().tables(), Seq::ZERO);
        let outputs = Outputs::new(&engine.factory, placement, Vec::new(), 0);
        Self { outputs, fingerprints: Vec::new(), keyspaces: Vec::new() }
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
        if self.keyspaces.last().is_none_or(|last| last.id != keyspace.id) {
            self.enter(keyspace, *stored_key < *self.outputs.last_key())?;
        } else if *stored_key <= *self.outputs.last_key() {
            let (key, name) = (key[..key.len().min(64)].escape_ascii(), &keyspace.name);
            return Err(Error::invalid(format!(
                "bulk load: key \"{key}\" of keyspace {name:?} is not above the key before it"
            )));
        }
        let value = if expires_at == Timestamp::DELETED { &[] } else { value };
        self.outputs.add_row(&stored_key, Stamp { seq: Seq::ZERO, expires_at }, value)?;
        self.fingerprints.push(engine.hasher.fingerprint(&stored_key));
        self.outputs.seal_from(&mut self.fingerprints)
    }

    /// Makes the rows durable and visible, as the newest writes.
    pub fn commit(mut self, engine: &Engine) -> Result<()> {
        let committer = engine.committer()?;
        self.outputs.close_table()?;
        self.outputs.seal_from(&mut self.fingerprints)?;
        let tables = self.outputs.finish();
        if tables.tables().is_empty() {
            return Ok(());
        }
        engine.stall_for_compaction(committer)?;
        // The rows must lie above every earlier write. The first flush does most of that work
        // while other writers still run.
        engine.flush_all(committer)?;
        let turn = committer.take_turn(None)?;
        self.keyspaces.iter().try_for_each(|keyspace| keyspace.check_exists())?;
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

    #[cold]
    fn enter(&mut self, keyspace: &Arc<KeyspaceState>, steps_back: bool) -> Result<()> {
        if self.keyspaces.iter().any(|earlier| earlier.id == keyspace.id) {
            let name = &keyspace.name;
            return Err(Error::invalid(format!(
                "bulk load: the rows of keyspace {name:?} do not all come together"
            )));
        }
        self.keyspaces.push(keyspace.clone());
        if steps_back { self.outputs.close_table() } else { Ok(()) }
    }
}
