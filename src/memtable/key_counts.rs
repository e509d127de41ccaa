//! How many keys each keyspace has in a memtable.
//!
//! Writers count nothing. Whoever asks counts the writes since the last time that anybody did.

use std::collections::BTreeMap;

use super::Memtable;
use crate::entry::{KeyspaceId, Seq};

#[derive(Default)]
pub(super) struct KeyCounts {
    through: Seq,
    by_keyspace: BTreeMap<KeyspaceId, u64>,
}

impl Memtable {
    /// Passes each keyspace that has keys here to `visit`, with their number. Deleted keys count.
    pub fn visit_key_counts(&self, mut visit: impl FnMut(KeyspaceId, u64)) {
        let counts = &mut *self.key_counts.lock();
        for write in self.writes_after(counts.through) {
            counts.through = counts.through.max(write.stamp().seq);
            if write.older().is_none()
                && let Some((keyspace, _)) = KeyspaceId::split(write.key())
            {
                *counts.by_keyspace.entry(keyspace).or_default() += 1;
            }
        }
        counts.by_keyspace.iter().for_each(|(&keyspace, &keys)| visit(keyspace, keys));
    }
}
