//! Bulk load: sorted rows go straight into tables, which then join the tree in one commit.
//!
//! Tables are sorted by stored key, while a load may name its keyspaces in any order. So the rows of
//! small keyspaces are collected in a bounded buffer, and written in key order when it is full. A
//! keyspace that fills the buffer by itself is written as it comes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::codec::{Decoder, Encode};
use crate::compaction::{NewTables, Outputs, Placement};
use crate::entry::{
    KeyspaceId, Kind, Seq, Stamp, StoredKey, Timestamp, check_key, check_value, is_below,
};
use crate::error::{Error, Result};
use crate::filter::frozen::{Fingerprints, KeyHasher};
use crate::read::KeyspaceState;
use crate::store::Store;

/// A memtable's memory would hold this many buffers.
const BUFFERS_PER_MEMTABLE: usize = 8;

/// One row, under its stored key.
#[derive(Clone, Copy)]
struct Row<'a> {
    key: &'a [u8],
    /// Empty for a delete.
    value: &'a [u8],
    kind: Kind,
}

impl<'a> Row<'a> {
    fn encode(self, out: &mut Vec<u8>) {
        out.put_bytes(self.key);
        out.put_bytes(self.value);
        // Most rows never expire, which this stores in one byte.
        out.put_varint(!self.kind.expires_at().0);
        out.put_u8(u8::from(self.kind == Kind::Delete));
    }

    fn decode(from: &mut Decoder<'a>) -> Option<Self> {
        let (key, value) = (from.bytes()?, from.bytes()?);
        let (expires_at, is_delete) = (Timestamp(!from.varint()?), from.u8()? == 1);
        Some(Self {
            key,
            value,
            kind: if is_delete { Kind::Delete } else { Kind::Value { expires_at } },
        })
    }
}

/// Rows that wait for those of keyspaces that sort lower.
#[derive(Default)]
struct Buffer {
    encoded: Vec<u8>,
    /// Where each keyspace's rows lie in `encoded`.
    places: BTreeMap<KeyspaceId, Range<usize>>,
}

impl Buffer {
    fn add(&mut self, keyspace: KeyspaceId, row: Row) {
        let start = self.encoded.len();
        row.encode(&mut self.encoded);
        self.places.entry(keyspace).or_insert(start..start).end = self.encoded.len();
    }

    /// Writes all rows in key order, except those of `unfinished`, which stay.
    fn spill(&mut self, unfinished: Option<KeyspaceId>, tables: &mut Tables) -> Result<()> {
        let kept = unfinished.and_then(|keyspace| self.places.remove_entry(&keyspace));
        let mut places = Vec::from_iter(std::mem::take(&mut self.places));
        // Ids are stored as varints, which do not sort as the numbers do.
        places.sort_by_cached_key(|(keyspace, _)| keyspace.key(&[]).to_vec());
        for (_, place) in places {
            let mut rows = Decoder(&self.encoded[place]);
            while let Some(row) = Row::decode(&mut rows) {
                tables.add(row)?;
            }
        }
        // The unfinished keyspace is the one that came last.
        self.encoded.drain(..kept.as_ref().map_or(self.encoded.len(), |(_, place)| place.start));
        self.places.extend(kept.map(|(keyspace, place)| (keyspace, 0..place.len())));
        Ok(())
    }
}

/// The load's tables. Dropping this removes them.
struct Tables {
    outputs: Outputs,
    hasher: KeyHasher,
    /// Those of the keys whose table has no filter yet.
    fingerprints: Fingerprints,
}

impl Tables {
    /// A key that does not ascend begins another table.
    #[inline]
    fn add(&mut self, Row { key, value, kind }: Row) -> Result<()> {
        if !is_below(self.outputs.last_key(), key) {
            self.outputs.close_table()?;
        }
        self.outputs.add_row(key, Stamp { seq: Seq::ZERO, kind }, value)?;
        self.fingerprints.push(self.hasher.fingerprint(key));
        self.outputs.seal_from(&mut self.fingerprints)
    }

    fn finish(mut self) -> Result<NewTables> {
        self.outputs.close_table()?;
        self.outputs.seal_from(&mut self.fingerprints)?;
        self.outputs.finish()
    }
}

/// The keyspace that is getting rows.
struct Current {
    id: KeyspaceId,
    /// The last key, while the rows go to the buffer. `None` once they go straight to the tables.
    buffered_through: Option<StoredKey>,
}

/// Rows on their way into tables. Dropping it leaves nothing behind.
pub struct Loader {
    tables: Tables,
    buffer: Buffer,
    buffer_bytes: usize,
    keyspaces: BTreeMap<KeyspaceId, Arc<KeyspaceState>>,
    current: Current,
}

impl Loader {
    pub fn new(store: &Store) -> Self {
        let placement = Placement::above(store.reader().view().version().tables(), Seq::ZERO);
        let outputs = Outputs::new(store.factory(), placement, Vec::new(), 0);
        Self {
            tables: Tables {
                outputs,
                hasher: store.reader().hasher(),
                fingerprints: Fingerprints::new(store.reader().hasher()),
            },
            buffer: Buffer::default(),
            buffer_bytes: store.options().memtable_bytes() / BUFFERS_PER_MEMTABLE,
            keyspaces: BTreeMap::new(),
            // No load can name the catalog, so the first row enters its own keyspace.
            current: Current { id: KeyspaceId::CATALOG, buffered_through: None },
        }
    }

    /// After an error, the loader must be dropped.
    #[inline]
    pub fn add(
        &mut self,
        keyspace: &Arc<KeyspaceState>,
        key: &[u8],
        value: &[u8],
        kind: Kind,
    ) -> Result<()> {
        check_key(key)?;
        check_value(value)?;
        let row = Row { key: &keyspace.id.key(key), value, kind };
        if self.current.id != keyspace.id {
            self.enter(keyspace)?;
        }
        let buffered_through = self.current.buffered_through.as_deref();
        if !is_below(buffered_through.unwrap_or(self.tables.outputs.last_key()), row.key) {
            let (key, name) = (key[..key.len().min(64)].escape_ascii(), &keyspace.name);
            return Err(Error::invalid(format!(
                "bulk load: key \"{key}\" of keyspace {name:?} is not above the key before it"
            )));
        }
        if buffered_through.is_some() { self.add_to_buffer(row) } else { self.tables.add(row) }
    }

    /// Makes the rows durable and visible, as the newest writes.
    pub fn commit(mut self, store: &Store) -> Result<()> {
        let upkeep = store.upkeep()?;
        if self.keyspaces.is_empty() {
            return store.sync();
        }
        self.buffer.spill(None, &mut self.tables)?;
        let check_keyspaces =
            || self.keyspaces.values().try_for_each(|keyspace| keyspace.check_exists());
        upkeep.ingest(self.tables.finish()?, check_keyspaces)
    }

    #[cold]
    fn enter(&mut self, keyspace: &Arc<KeyspaceState>) -> Result<()> {
        if self.keyspaces.insert(keyspace.id, keyspace.clone()).is_some() {
            let name = &keyspace.name;
            return Err(Error::invalid(format!(
                "bulk load: the rows of keyspace {name:?} do not all come together"
            )));
        }
        self.current = Current { id: keyspace.id, buffered_through: Some(StoredKey::new()) };
        Ok(())
    }

    fn add_to_buffer(&mut self, row: Row) -> Result<()> {
        let (id, row_bytes) = (self.current.id, row.key.len() + row.value.len());
        if self.buffer.encoded.len() + row_bytes > self.buffer_bytes {
            let own_bytes = self.buffer.places.get(&id).map_or(0, Range::len) + row_bytes;
            if own_bytes > self.buffer_bytes / 2 {
                return self.stop_buffering(row);
            }
            self.buffer.spill(Some(id), &mut self.tables)?;
        }
        self.buffer.add(id, row);
        self.current.buffered_through = Some(row.key.into());
        Ok(())
    }

    /// Writes the buffer with the current keyspace last, so that its next rows can follow.
    fn stop_buffering(&mut self, row: Row) -> Result<()> {
        self.buffer.spill(Some(self.current.id), &mut self.tables)?;
        self.buffer.spill(None, &mut self.tables)?;
        self.current.buffered_through = None;
        self.tables.add(row)
    }
}
