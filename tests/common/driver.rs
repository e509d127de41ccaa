//! Holds a database and its model in step, across commits, errors and reopens.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use chastka::sim::Disk;
use chastka::{
    Builder, Compression, Database, Durability, Error, Keyspace, KeyspaceOptions, Result,
};
use parking_lot::Mutex;

use super::follower::Follower;
use super::inputs::Inputs;
use super::ledger::{Checkpoint, Ledger, Loss};
use super::model::{Model, NAMES, Name, Span};
use super::query::{Query, Reader, assert_same};
use super::settings::{Clock, DIR, Settings};
use super::views::View;

pub type Keyspaces = BTreeMap<Name, Keyspace>;

/// Wrong answers panic. Errors are returned, for the test to judge.
pub struct Driver {
    pub disk: Disk,
    pub settings: Settings,
    pub clock: Clock,
    pub inputs: Inputs,
    /// Shared with whatever takes crash images, which may be on another thread.
    pub ledger: Arc<Mutex<Ledger>>,
    pub model: Model,
    pub keyspaces: Keyspaces,
    pub views: Vec<View>,
    pub follower: Option<Box<Follower>>,
    /// Counts attempts to commit.
    pub commits: u64,
    db: Option<Database>,
}

impl Driver {
    /// A driver for an empty disk. It has yet to be opened.
    pub fn new(disk: Disk, settings: Settings, inputs: Inputs) -> Self {
        Self::resuming(disk, settings, inputs, Ledger::default(), Clock::default())
    }

    pub fn resuming(
        disk: Disk,
        settings: Settings,
        inputs: Inputs,
        ledger: Ledger,
        clock: Clock,
    ) -> Self {
        Self {
            disk,
            settings,
            clock,
            inputs,
            ledger: Arc::new(Mutex::new(ledger)),
            model: Model::default(),
            keyspaces: Keyspaces::new(),
            views: Vec::new(),
            follower: None,
            commits: 0,
            db: None,
        }
    }

    pub fn db(&self) -> Database {
        self.db.clone().expect("the database is open")
    }

    pub fn is_open(&self) -> bool {
        self.db.is_some()
    }

    pub fn now(&self) -> SystemTime {
        self.clock.now()
    }

    pub fn builder(&self) -> Builder {
        self.settings.builder(&self.disk, DIR, &self.clock)
    }

    /// Opens the database, and checks that it has lost no more than `loss` allows.
    pub fn open(&mut self, loss: Loss) -> Result<()> {
        let db = self.builder().open()?;
        let found = Model::read(&db)?;
        self.ledger.lock().resume(&found, loss, self.now());
        self.adopt(db, found)
    }

    /// After an error, checks that reads see the failed commit whole or not at all.
    pub fn carry_on(&mut self) -> Result<()> {
        let found = Model::read(&self.db())?;
        self.ledger.lock().assert_allows(&found, Loss::Unacknowledged, self.now());
        self.views.retain(|view| !matches!(view, View::Transaction(_)));
        self.adopt(self.db(), found)
    }

    fn adopt(&mut self, db: Database, model: Model) -> Result<()> {
        let handles = model.names().into_iter().map(|name| Ok((name, db.keyspace(name)?)));
        self.keyspaces = handles.collect::<Result<_>>()?;
        (self.model, self.db) = (model, Some(db));
        Ok(())
    }

    /// Drops every handle, which closes the database without reporting errors.
    pub fn abandon(&mut self) {
        self.follower = None;
        self.views.clear();
        self.keyspaces.clear();
        self.db = None;
    }

    pub fn close(&mut self) -> Result<()> {
        let (closed, follower) = (self.make_durable(Database::close), self.follower.take());
        self.abandon();
        self.follower = follower.filter(|_| closed.is_ok());
        closed
    }

    /// Makes a call that promises that all so far is durable.
    pub fn make_durable(&mut self, call: impl FnOnce(&Database) -> Result<()>) -> Result<()> {
        call(&self.db())?;
        self.ledger.lock().mark_synced();
        Ok(())
    }

    /// Makes a call that atomically turns the database into `next`.
    pub fn commit<T>(&mut self, next: Model, call: impl FnOnce() -> Result<T>) -> Result<T> {
        self.commits += 1;
        if next == self.model {
            return call();
        }
        self.ledger.lock().begin(next.clone());
        let outcome = call();
        let mut ledger = self.ledger.lock();
        match outcome {
            Ok(_) => {
                self.model = next;
                ledger.acknowledge();
                if self.settings.durability == Durability::Sync {
                    ledger.mark_synced();
                }
            }
            Err(Error::Conflict | Error::InvalidInput { .. }) => ledger.withdraw(),
            Err(_) => {}
        }
        outcome
    }

    pub fn create_keyspace(&mut self, name: Name) -> Result<()> {
        let (db, mut next) = (self.db(), self.model.clone());
        next.create(name);
        // A keyspace that exists changes its codec.
        let mut options = match self.inputs.rng.u8(..4) {
            0 => KeyspaceOptions::new().compression(Compression::None),
            1 => KeyspaceOptions::new().compression(Compression::Lz4),
            #[cfg(feature = "zstd")]
            2 => KeyspaceOptions::new().compression(Compression::Zstd),
            _ => KeyspaceOptions::new(),
        };
        if !self.keyspaces.contains_key(name) && !self.inputs.one_in(3) {
            options = options.prefix(self.inputs.prefix_rule());
        }
        let keyspace = self.commit(next, || db.create_keyspace(name, options))?;
        self.keyspaces.insert(name, keyspace);
        Ok(())
    }

    pub fn delete_keyspace(&mut self, name: Name) -> Result<()> {
        let (db, mut next) = (self.db(), self.model.clone());
        next.delete(name);
        self.views.retain(|view| !matches!(view, View::Transaction(_)));
        self.commit(next, || db.delete_keyspace(name))?;
        let refused = self.keyspaces.remove(name).unwrap().insert("key", "value");
        assert!(refused.is_err() && !db.contains_keyspace(name));
        Ok(())
    }

    /// A keyspace that exists, made for the purpose if need be. The first is the busiest.
    pub fn some_keyspace(&mut self) -> Result<Name> {
        if self.keyspaces.is_empty() {
            self.create_keyspace(NAMES[0])?;
        }
        let names = self.model.names();
        Ok(if self.inputs.one_in(2) { names[0] } else { self.inputs.rng.choice(names).unwrap() })
    }

    pub fn read(&mut self) -> Result<()> {
        let (name, query) = (self.some_keyspace()?, Query::draw(&mut self.inputs));
        let db = self.db();
        let reader = if self.inputs.one_in(4) { Reader::Database(&db) } else { Reader::Latest };
        let found = reader.answer(&self.keyspaces[name], &query)?;
        assert_same(&found, &query.expected(&self.model, name, self.now()), &(name, query));
        Ok(())
    }

    /// The bound is wider than the promise, since very many samples are drawn.
    pub fn estimate(&mut self) -> Result<()> {
        let name = self.some_keyspace()?;
        let span = if self.inputs.one_in(2) { Span::ALL } else { self.inputs.span() };
        let found = self.keyspaces[name].estimate(span.bounds())?.rows as usize;
        let exact = self.model.rows(name, self.now()).filter(|(key, _)| span.contains(key)).count();
        assert!(
            6 * found.abs_diff(exact) <= exact,
            "{found} rows for {exact} in {span:?} of {name}"
        );
        Ok(())
    }

    pub fn check_all_of(&self, db: &Database) -> Result<()> {
        self.model.assert_found(&Model::read(db)?, self.now());
        Ok(())
    }

    pub fn checkpoint(&mut self) -> Result<()> {
        let directory = PathBuf::from(format!("/copy-{:016x}", self.inputs.rng.u64(..)));
        let model = self.model.clone();
        let mut copy = Checkpoint { directory: directory.clone(), model, is_acknowledged: false };
        self.ledger.lock().checkpoint = Some(copy.clone());
        self.db().checkpoint(&directory)?;
        copy.is_acknowledged = true;
        self.ledger.lock().checkpoint = Some(copy);
        // Compacting the copy must not harm the original, whose files it shares.
        let builder = self.settings.builder(&self.disk, directory, &self.clock);
        if self.inputs.one_in(2) {
            let copy = builder.create_if_missing(false).open()?;
            copy.compact()?;
            self.check_all_of(&copy)?;
            return copy.close();
        }
        self.check_all_of(&builder.read_only(true).open()?)
    }

    /// After a crash, the last checkpoint is complete, or absent and never acknowledged.
    pub fn check_checkpoint(&self) {
        let Some(copy) = self.ledger.lock().checkpoint.clone() else { return };
        if copy.is_acknowledged || self.disk.list(&copy.directory).is_ok() {
            let builder = self.settings.builder(&self.disk, &copy.directory, &self.clock);
            let found = Model::read(&builder.read_only(true).open().expect("a checkpoint opens"));
            copy.model.assert_found(&found.unwrap(), self.now());
        }
    }
}
