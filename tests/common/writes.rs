//! Every way to change a database's rows.

use chastka::{Error, Result, Writable};

use super::driver::Driver;
use super::model::{Bytes, Change, Model, Name, Row, Write};
use super::query::Fact;

/// Calls the method for a change, on a keyspace itself or on a batch or transaction for it.
macro_rules! write_to {
    ($target:expr, $change:expr $(, $keyspace:expr)?) => {
        match $change {
            Change::Insert(key, row) => match row.expires_at {
                None => $target.insert($($keyspace,)? key, &row.value),
                Some(time) => $target.insert_until($($keyspace,)? key, &row.value, time),
            },
            Change::InsertWithTtl(key, value, ttl) => {
                $target.insert_with_ttl($($keyspace,)? key, value, *ttl)
            }
            Change::Remove(key) => $target.remove($($keyspace,)? key),
            Change::RemoveRange(span) => $target.remove_range($($keyspace,)? span.bounds()),
            Change::RemovePrefix(prefix) => $target.remove_prefix($($keyspace,)? prefix),
        }
    };
}
pub(super) use write_to;

impl Driver {
    pub fn model_after(&self, writes: &[Write]) -> Model {
        let mut next = self.model.clone();
        writes.iter().for_each(|write| next.apply(write, self.now()));
        next
    }

    pub fn write(&mut self, name: Name, change: Change) -> Result<()> {
        let (write, keyspace) = (Write { keyspace: name, change }, self.keyspaces[name].clone());
        let next = self.model_after(std::slice::from_ref(&write));
        self.commit(next, || write_to!(keyspace, &write.change))
    }

    pub fn write_something(&mut self) -> Result<()> {
        let (name, now) = (self.some_keyspace()?, self.now());
        let change = self.inputs.change(now);
        self.write(name, change)
    }

    pub fn write_batch(&mut self, writes: &[Write]) -> Result<()> {
        let mut batch = self.db().batch();
        for write in writes {
            write_to!(batch, &write.change, &self.keyspaces[write.keyspace]);
        }
        self.commit(self.model_after(writes), || batch.commit())
    }

    pub fn draw_writes(&mut self, count: usize) -> Result<Vec<Write>> {
        let now = self.now();
        let write =
            |_| Ok(Write { keyspace: self.some_keyspace()?, change: self.inputs.change(now) });
        (0..count).map(write).collect()
    }

    pub fn write_some_batch(&mut self) -> Result<()> {
        let count = self.inputs.rng.choice([0, 2, 3, 5, 12, 60]).unwrap();
        let writes = self.draw_writes(count)?;
        self.write_batch(&writes)
    }

    /// Only inserts, so that the tree grows.
    pub fn fill(&mut self, rows: usize) -> Result<()> {
        for _ in 0..rows / 40 {
            let insert = |_| {
                let change = Change::Insert(self.inputs.key(), Row::lasting(self.inputs.value()));
                Ok(Write { keyspace: self.some_keyspace()?, change })
            };
            let inserts = (0..40).map(insert).collect::<Result<Vec<_>>>()?;
            self.write_batch(&inserts)?;
        }
        Ok(())
    }

    fn value_of(&self, name: Name, key: &Bytes) -> Option<Bytes> {
        self.model.get(name, key, self.now()).map(|row| row.value.clone())
    }

    fn model_with(&self, name: Name, key: &Bytes, value: Option<Bytes>) -> Model {
        let expires_at = self.model.get(name, key, self.now()).and_then(|old| old.expires_at);
        let change = match value {
            Some(value) => Change::Insert(key.clone(), Row { value, expires_at }),
            None => Change::Remove(key.clone()),
        };
        self.model_after(&[Write { keyspace: name, change }])
    }

    fn some_value_or_none(&mut self) -> Option<Bytes> {
        (!self.inputs.one_in(4)).then(|| self.inputs.value())
    }

    pub fn compare_and_swap(&mut self) -> Result<()> {
        let (name, key, new) =
            (self.some_keyspace()?, self.inputs.key(), self.some_value_or_none());
        let (old, keyspace) = (self.value_of(name, &key), self.keyspaces[name].clone());
        let guess = if self.inputs.one_in(3) { self.some_value_or_none() } else { old.clone() };
        let next = if guess == old {
            self.model_with(name, &key, new.clone())
        } else {
            self.model.clone()
        };
        let swap = || keyspace.compare_and_swap(&key, guess.as_deref(), new.as_deref());
        assert_eq!(self.commit(next, swap)?, guess == old, "swapping {key:?}");
        Ok(())
    }

    pub fn update(&mut self) -> Result<()> {
        let (name, key, new) =
            (self.some_keyspace()?, self.inputs.key(), self.some_value_or_none());
        let (old, keyspace) = (self.value_of(name, &key), self.keyspaces[name].clone());
        let updated = self.commit(self.model_with(name, &key, new.clone()), || {
            keyspace.update(&key, |found| {
                assert_eq!(found.map(Bytes::new), old, "updating {key:?}");
                new.as_deref().map(<[u8]>::to_vec)
            })
        })?;
        assert_eq!(updated.map(Bytes::new), new);
        Ok(())
    }

    pub fn set_expiry(&mut self) -> Result<()> {
        let (name, key, now) = (self.some_keyspace()?, self.inputs.key(), self.now());
        let (expires_at, keyspace) =
            (self.inputs.row(now).expires_at, self.keyspaces[name].clone());
        let write = self.value_of(name, &key).map(|value| Write {
            keyspace: name,
            change: Change::Insert(key.clone(), Row { value, expires_at }),
        });
        let next = self.model_after(write.as_slice());
        assert_eq!(self.commit(next, || keyspace.set_expiry(&key, expires_at))?, write.is_some());
        Ok(())
    }

    pub fn pop_first(&mut self, name: Name) -> Result<()> {
        let first = self.model.rows(name, self.now()).next();
        let expected = first.map(|(key, row)| Fact::Pair(key.clone(), row.value.clone()));
        let next = first.map_or(self.model.clone(), |(key, _)| self.model_with(name, key, None));
        let keyspace = self.keyspaces[name].clone();
        assert_eq!(self.commit(next, || keyspace.pop_first())?.map(Fact::pair), expected);
        Ok(())
    }

    /// Appends a run of jobs, then takes about as many from the front, which leaves a long run
    /// of removed keys. Now and then a job is put back among those.
    pub fn work_queue(&mut self, most_jobs: u32) -> Result<()> {
        let (name, jobs) = (self.some_keyspace()?, self.inputs.rng.u32(1..=most_jobs));
        let first = self.commits as u32;
        let job = |number| {
            let row = Row::lasting(Bytes::new(format!("job {number}")));
            Write { keyspace: name, change: Change::Insert(self.inputs.key_numbered(number), row) }
        };
        let pushes: Vec<_> = (first..first + jobs).map(job).collect();
        self.write_batch(&pushes)?;
        for _ in 0..jobs {
            self.pop_first(name)?;
            if self.inputs.one_in(40) {
                let again = self.inputs.rng.choice(&pushes).unwrap();
                self.write(name, again.change.clone())?;
            }
        }
        Ok(())
    }

    /// Loads sorted rows and removes over whatever is there. Some loads are dropped, or end out of order.
    pub fn bulk_load(&mut self) -> Result<()> {
        let (mut names, now) = (vec![self.some_keyspace()?, self.some_keyspace()?], self.now());
        names.dedup();
        let (mut load, mut writes) = (self.db().bulk_load(), Vec::new());
        for name in names {
            let mut keys: Vec<_> =
                (0..self.inputs.rng.u8(..60)).map(|_| self.inputs.key()).collect();
            keys.sort();
            keys.dedup();
            let removes_in_4 = self.inputs.rng.choice([0, 1, 1, 4]).unwrap();
            for key in keys {
                let (row, keyspace) = (self.inputs.row(now), &self.keyspaces[name]);
                if self.inputs.rng.u8(..4) < removes_in_4 {
                    load.remove(keyspace, &key)?;
                    writes.push(Write { keyspace: name, change: Change::Remove(key) });
                    continue;
                }
                match row.expires_at {
                    None => load.insert(keyspace, &key, &row.value)?,
                    Some(time) => load.insert_until(keyspace, &key, &row.value, time)?,
                }
                writes.push(Write { keyspace: name, change: Change::Insert(key, row) });
            }
        }
        match (self.inputs.rng.u8(..10), writes.last()) {
            (0, _) => Ok(()),
            (1, Some(last)) => match load.insert(&self.keyspaces[last.keyspace], "", "unsorted") {
                Ok(()) => panic!("a bulk load took a key out of order"),
                Err(Error::InvalidInput { .. }) => Ok(()),
                Err(error) => Err(error),
            },
            (_, None) => load.commit(),
            _ => {
                self.commit(self.model_after(&writes), || load.commit())?;
                self.ledger.lock().mark_synced();
                Ok(())
            }
        }
    }
}
