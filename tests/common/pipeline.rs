//! Batches with updates, and commits in flight.

use chastka::{Batch, Durability, Pending, Result, Writable};

use super::driver::Driver;
use super::model::{Bytes, Change, Model, Row};
use super::writes::write_to;

impl Driver {
    /// A batch in which some writes are updates, and what it makes of `model`. Each update checks
    /// the value that it is given.
    fn draw_batch_with_updates(&mut self, mut model: Model) -> Result<(Batch, Model)> {
        let (mut batch, now, mut last_key) = (self.db().batch(), self.now(), self.inputs.key());
        let count = self.inputs.rng.usize(1..6);
        for mut write in self.draw_writes(count)? {
            let keyspace = &self.keyspaces[write.keyspace];
            if self.inputs.one_in(2) {
                let key = if self.inputs.one_in(2) { last_key.clone() } else { self.inputs.key() };
                let old = model.get(write.keyspace, &key, now).cloned();
                let new = (!self.inputs.one_in(4)).then(|| self.inputs.value());
                let expires_at = old.as_ref().and_then(|old| old.expires_at);
                write.change = match new.clone() {
                    Some(value) => Change::Insert(key.clone(), Row { value, expires_at }),
                    None => Change::Remove(key.clone()),
                };
                batch.update(keyspace, key, move |found| {
                    assert_eq!(found.map(Bytes::new), old.as_ref().map(|old| old.value.clone()));
                    new.as_deref().map(<[u8]>::to_vec)
                });
            } else {
                write_to!(batch, &write.change, keyspace);
            }
            if let Change::Insert(key, _) | Change::Remove(key) = &write.change {
                last_key = key.clone();
            }
            model.apply(&write, now);
        }
        Ok((batch, model))
    }

    pub fn commit_updates(&mut self) -> Result<()> {
        self.some_keyspace()?;
        let (batch, next) = self.draw_batch_with_updates(self.model.clone())?;
        self.commit(next, || batch.commit())
    }

    /// Submits commits that build on each other, and then waits for each.
    pub fn submit_some(&mut self) -> Result<()> {
        self.some_keyspace()?;
        let count = self.inputs.rng.choice([1, 2, 4, 12]).unwrap();
        let mut in_flight = Vec::new();
        let submitted = (0..count).try_for_each(|_| self.submit_one().map(|it| in_flight.push(it)));
        // A commit that failed is in the ledger too, after those in flight.
        let is_in_doubt = self.settings.durability == Durability::Sync;
        let mut later = in_flight.len() + usize::from(submitted.is_err() && is_in_doubt);
        for pending in in_flight {
            pending.wait()?;
            later -= 1;
            let mut ledger = self.ledger.lock();
            if is_in_doubt {
                ledger.acknowledge_all_but(later);
                ledger.mark_synced();
            } else {
                ledger.mark_synced_all_but(later);
            }
        }
        submitted
    }

    fn submit_one(&mut self) -> Result<Pending> {
        let (submit, next): (Box<dyn FnOnce() -> _>, _) = if self.inputs.one_in(4) {
            let (mut transaction, writes) = (self.db().transaction(), self.draw_writes(2)?);
            for write in &writes {
                write_to!(transaction, &write.change, &self.keyspaces[write.keyspace]);
            }
            (Box::new(|| transaction.submit()), self.model_after(&writes))
        } else {
            let (batch, next) = self.draw_batch_with_updates(self.model.clone())?;
            (Box::new(|| batch.submit()), next)
        };
        self.commits += 1;
        self.ledger.lock().begin(next.clone());
        let pending = submit()?;
        self.model = next;
        if self.settings.durability != Durability::Sync {
            self.ledger.lock().acknowledge();
        }
        Ok(pending)
    }
}
