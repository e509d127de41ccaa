//! Snapshots, iterators, transactions and feeds that stay open while the database changes.

use std::collections::vec_deque;
use std::time::SystemTime;

use chastka::{Error, Iter, Result, Savepoint, Snapshot, Transaction, Writable};

use super::driver::{Driver, Keyspaces};
use super::ledger::Loss;
use super::model::{Change, Model, Name, Write};
use super::query::{Fact, Query, Reader, Scan, Walk, assert_same};
use super::replica::Replica;
use super::writes::write_to;

const MOST_VIEWS: usize = 6;

pub enum View {
    Snapshot { snapshot: Snapshot, keyspaces: Keyspaces, model: Model, moment: SystemTime },
    Iterator { iter: Box<Iter>, scan: Scan, rest: vec_deque::IntoIter<Fact> },
    Transaction(Box<OpenTransaction>),
    Feed(Box<Replica>),
}

pub struct OpenTransaction {
    transaction: Transaction,
    script: Script,
}

/// What a transaction has done and seen.
struct Script {
    start: Model,
    /// The database at its start, with its own writes on top.
    model: Model,
    moment: SystemTime,
    commits_before: u64,
    steps: Vec<Step>,
    savepoints: Vec<(Savepoint, Model)>,
}

enum Step {
    Read(Name, Query, Vec<Fact>),
    Write(Write),
    Savepoint,
    /// To the savepoint at this depth, which stays.
    Rollback(usize),
}

impl Script {
    fn start(driver: &Driver) -> Self {
        let (model, moment) = (driver.model.clone(), driver.now());
        Self {
            start: model.clone(),
            model,
            moment,
            commits_before: driver.commits,
            steps: Vec::new(),
            savepoints: Vec::new(),
        }
    }

    fn extend(&mut self, transaction: &mut Transaction, driver: &mut Driver) -> Result<()> {
        for _ in 0..driver.inputs.rng.u8(1..6) {
            let name = driver.inputs.rng.choice(self.model.names()).unwrap();
            let keyspace = &driver.keyspaces[name];
            if driver.inputs.one_in(4) {
                self.savepoints.push((transaction.savepoint(), self.model.clone()));
                self.steps.push(Step::Savepoint);
            } else if !self.savepoints.is_empty() && driver.inputs.one_in(3) {
                let depth = driver.inputs.rng.usize(..self.savepoints.len());
                self.savepoints.truncate(depth + 1);
                transaction.rollback_to(self.savepoints[depth].0)?;
                self.model = self.savepoints[depth].1.clone();
                self.steps.push(Step::Rollback(depth));
            }
            if driver.inputs.one_in(2) {
                let change = driver.inputs.timeless_change(self.moment);
                write_to!(transaction, &change, keyspace);
                let write = Write { keyspace: name, change };
                self.model.apply(&write, self.moment);
                self.steps.push(Step::Write(write));
            } else {
                let query = Query::draw(&mut driver.inputs);
                let found = Reader::Transaction(transaction).answer(keyspace, &query)?;
                assert_same(&found, &query.expected(&self.model, name, self.moment), &query);
                self.steps.push(Step::Read(name, query, found));
            }
        }
        Ok(())
    }

    /// The result of running all of it on `model`, or the read that would come out otherwise.
    fn replay(&self, mut model: Model) -> Result<Model, String> {
        let mut saved = Vec::new();
        for step in &self.steps {
            match step {
                Step::Savepoint => saved.push(model.clone()),
                &Step::Rollback(depth) => {
                    saved.truncate(depth + 1);
                    model = saved[depth].clone();
                }
                Step::Write(write) => model.apply(write, self.moment),
                Step::Read(name, query, seen) => {
                    let fresh = query.expected(&model, name, self.moment);
                    if fresh != *seen {
                        return Err(format!("{query:?} saw {seen:?}, and now sees {fresh:?}"));
                    }
                }
            }
        }
        Ok(model)
    }

    /// Whether a write is left that surely adds to the commit.
    fn has_written(&self) -> bool {
        let (mut has_written, mut saved) = (false, Vec::new());
        for step in &self.steps {
            match step {
                Step::Write(write) => {
                    has_written |= !matches!(write.change, Change::RemoveRange(_))
                }
                Step::Savepoint => saved.push(has_written),
                &Step::Rollback(depth) => {
                    saved.truncate(depth + 1);
                    has_written = saved[depth];
                }
                Step::Read(..) => {}
            }
        }
        has_written
    }
}

impl Driver {
    pub fn open_view(&mut self) -> Result<()> {
        let (name, moment) = (self.some_keyspace()?, self.now());
        let view = match self.inputs.rng.u8(..4) {
            0 => {
                let (keyspaces, model) = (self.keyspaces.clone(), self.model.clone());
                View::Snapshot { snapshot: self.db().snapshot(), keyspaces, model, moment }
            }
            1 => {
                let scan = Scan::draw(&mut self.inputs);
                let iter = Box::new(Reader::Latest.scan(&self.keyspaces[name], &scan));
                let rest = scan.expected(&self.model, name, moment).into_iter();
                View::Iterator { iter, scan, rest }
            }
            2 => View::Feed(Box::new(Replica::start(self)?)),
            _ => {
                let (mut transaction, mut script) = (self.db().transaction(), Script::start(self));
                script.extend(&mut transaction, self)?;
                View::Transaction(Box::new(OpenTransaction { transaction, script }))
            }
        };
        if self.views.len() == MOST_VIEWS {
            self.views.swap_remove(self.inputs.rng.usize(..MOST_VIEWS));
        }
        self.views.push(view);
        Ok(())
    }

    /// Opens the database with a feed, which [`Self::check_feeds`] will replay.
    pub fn open_watched(&mut self, loss: Loss) -> Result<()> {
        self.open(loss)?;
        self.views.push(View::Feed(Box::new(Replica::of_everything(self)?)));
        Ok(())
    }

    pub fn check_feeds(&mut self) -> Result<()> {
        let feeds = Vec::from_iter(self.views.extract_if(.., |view| matches!(view, View::Feed(_))));
        feeds.into_iter().try_for_each(|view| match view {
            View::Feed(mut replica) => replica.catch_up(self).map(drop),
            _ => Ok(()),
        })
    }

    pub fn use_view(&mut self) -> Result<()> {
        let Some(index) = self.inputs.rng.choice(0..self.views.len()) else { return Ok(()) };
        let mut view = self.views.swap_remove(index);
        match &mut view {
            View::Snapshot { snapshot, keyspaces, model, moment } => {
                let name = self.inputs.rng.choice(model.names()).unwrap();
                let query = Query::draw(&mut self.inputs);
                let found = Reader::Snapshot(snapshot).answer(&keyspaces[name], &query)?;
                assert_same(&found, &query.expected(model, name, *moment), &("snapshot", query));
            }
            View::Iterator { iter, scan, rest } => {
                let walk = Walk::draw(&mut self.inputs);
                let found = walk.over(iter).into_iter().map(|row| row.map(Fact::pair));
                assert_same(&found.collect::<Result<Vec<_>>>()?, &walk.over(rest), scan);
            }
            View::Transaction(open) => open.script.extend(&mut open.transaction, self)?,
            View::Feed(replica) => {
                if !replica.catch_up(self)? {
                    return Ok(());
                }
            }
        }
        match view {
            View::Transaction(open) if self.inputs.one_in(2) => return self.finish(*open),
            _ if self.inputs.one_in(12) => {}
            view => self.views.push(view),
        }
        Ok(())
    }

    fn finish(&mut self, OpenTransaction { transaction, script }: OpenTransaction) -> Result<()> {
        let is_alone = script.commits_before == self.commits;
        let serial = script.replay(self.model.without_passing_rows(&script.start, self.now()));
        let next = serial.clone().unwrap_or_else(|_| self.model.clone());
        // One that changes nothing is serializable at its start, whatever has happened since.
        let wrote = script.has_written();
        match self.commit(next, || transaction.commit()) {
            Ok(()) => {
                assert!(serial.is_ok() || !wrote, "a stale read committed: {:?}", serial.err())
            }
            Err(Error::Conflict) => assert!(!is_alone, "a transaction conflicted with nothing"),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub fn transact(&mut self) -> Result<()> {
        self.some_keyspace()?;
        // A rehearsal finds what the transaction will write, which the ledger needs beforehand.
        let mut rehearsal = Script::start(self);
        rehearsal.extend(&mut self.db().transaction(), self)?;
        let (db, keyspaces) = (self.db(), self.keyspaces.clone());
        self.commit(rehearsal.model, || {
            db.transact(|transaction| {
                let mut savepoints = Vec::new();
                for step in &rehearsal.steps {
                    match step {
                        Step::Savepoint => savepoints.push(transaction.savepoint()),
                        &Step::Rollback(depth) => {
                            savepoints.truncate(depth + 1);
                            transaction.rollback_to(savepoints[depth])?;
                        }
                        Step::Write(write) => {
                            write_to!(transaction, &write.change, &keyspaces[write.keyspace]);
                        }
                        Step::Read(name, query, seen) => {
                            let reader = Reader::Transaction(transaction);
                            assert_same(&reader.answer(&keyspaces[name], query)?, seen, query);
                        }
                    }
                }
                Ok(())
            })
        })
    }
}
