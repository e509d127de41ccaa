//! A read-only database that outlives the writer's opens, and must equal the model after each refresh.

use std::time::SystemTime;

use chastka::{Database, Result, Snapshot};

use super::driver::{Driver, Keyspaces};
use super::model::Model;
use super::query::{Query, Reader, assert_same};
use super::replica::Replica;

pub struct Follower {
    db: Database,
    /// What it had after its last refresh, with the handles that it has given out.
    model: Model,
    keyspaces: Keyspaces,
    earlier: Option<Earlier>,
    replica: Option<Replica>,
}

struct Earlier {
    snapshot: Snapshot,
    keyspaces: Keyspaces,
    model: Model,
    moment: SystemTime,
}

impl Driver {
    /// After an error the follower is gone, and the next call opens another.
    pub fn follow(&mut self) -> Result<()> {
        let mut follower = match self.follower.take() {
            Some(follower) => follower,
            None => Box::new(Follower {
                db: self.builder().read_only(true).open()?,
                model: Model::default(),
                keyspaces: Keyspaces::new(),
                earlier: None,
                replica: None,
            }),
        };
        follower.read(self)?;
        follower.refresh(self)?;
        follower.read(self)?;
        self.follower = Some(follower);
        Ok(())
    }
}

impl Follower {
    fn refresh(&mut self, driver: &mut Driver) -> Result<()> {
        self.db.refresh()?;
        self.model = driver.model.clone();
        // The writer may have deleted any of them, and made it again.
        let handles = self.model.names().into_iter().map(|it| Ok((it, self.db.keyspace(it)?)));
        self.keyspaces = handles.collect::<Result<_>>()?;
        driver.check_all_of(&self.db)?;
        let goes_on = self.replica.as_mut().map_or(Ok(false), |it| it.catch_up(driver))?;
        if !goes_on {
            let is_watched = !driver.inputs.one_in(4);
            let replica = is_watched.then(|| Replica::from_model(&self.db, driver));
            self.replica = replica.transpose()?;
        }
        if driver.inputs.one_in(4) {
            let (keyspaces, model) = (self.keyspaces.clone(), self.model.clone());
            let (snapshot, moment) = (self.db.snapshot(), driver.now());
            self.earlier = Some(Earlier { snapshot, keyspaces, model, moment });
        }
        Ok(())
    }

    fn read(&self, driver: &mut Driver) -> Result<()> {
        let latest = (Reader::Latest, &self.keyspaces, &self.model, driver.now());
        let earlier = self.earlier.as_ref();
        let earlier =
            earlier.map(|it| (Reader::Snapshot(&it.snapshot), &it.keyspaces, &it.model, it.moment));
        for (reader, keyspaces, model, moment) in earlier.into_iter().chain([latest]) {
            for (name, keyspace) in keyspaces {
                let query = Query::draw(&mut driver.inputs);
                let found = reader.answer(keyspace, &query)?;
                assert_same(&found, &query.expected(model, name, moment), &("follower", query));
            }
        }
        Ok(())
    }
}
