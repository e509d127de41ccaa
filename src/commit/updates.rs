//! The updates of a batch: writes whose values follow from the rows that they replace.
//!
//! A batch that has any is replayed into a transaction, which is retried until it is ordered. So the
//! user's code runs under no lock, and the log holds only plain values.

use std::collections::BTreeMap;

use super::{Ordered, Transaction, Writer, Writes};
use crate::entry::{KeyspaceId, Mark};
use crate::error::Result;
use crate::read::Reader;

type Change = Box<dyn FnMut(Option<&[u8]>) -> Result<Option<Vec<u8>>> + Send>;

/// Each is filed under the index of the write that stands in for it, and has its key.
///
/// The mutex is never contended. It lets a batch be `Sync` although its closures need not be.
#[derive(Default)]
pub struct Updates(parking_lot::Mutex<BTreeMap<usize, Change>>);

impl Updates {
    /// Makes an update of the write that is added to `writes` next.
    pub fn stand_in_next(&mut self, writes: &Writes, change: Change) {
        self.0.get_mut().insert(writes.batch().len(), change);
    }

    /// Orders the commit of `writes`, with the updates in their places. `None` if there are no writes.
    pub fn order<'w>(
        &mut self,
        writes: &Writes,
        reader: &Reader,
        writer: impl Fn() -> Result<&'w Writer>,
    ) -> Result<Option<Ordered<'w>>> {
        if self.0.get_mut().is_empty() {
            return writes.order(writer(), |_, _| Ok(()));
        }
        // After a failed sync, the closures would miss commits that `submit` has already ordered.
        writes.check().and(writer())?.pipeline().check_syncs()?;
        let replay = |mut transaction| {
            self.replay(writes, reader, &mut transaction).map(|()| (transaction, ()))
        };
        Transaction::retry(reader, &writer, replay).map(|((), ordered)| ordered)
    }

    fn replay(&mut self, writes: &Writes, reader: &Reader, into: &mut Transaction) -> Result<()> {
        for (index, (write, _)) in writes.batch().writes_from(Mark::default()).enumerate() {
            let (id, key) = KeyspaceId::split(write.key).expect("a write has a keyspace");
            let keyspace = writes.keyspace(id);
            match self.0.get_mut().get_mut(&index) {
                Some(change) => {
                    let old = into.query(reader).row(id, key)?;
                    let new = change(old.as_ref().map(|old| &*old.value))?;
                    into.replace(keyspace, key, old, new.as_deref());
                }
                None => into.writes_mut().add(keyspace, |batch| batch.push(write)),
            }
        }
        Ok(())
    }
}
