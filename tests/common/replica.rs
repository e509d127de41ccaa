//! A copy that only a snapshot and its feed keep up, and which must equal the model.

use std::ops::Bound;
use std::time::Duration;

use chastka::{Change as Reported, Database, Error, Feed, Readable, Result, Snapshot};

use super::driver::{Driver, Keyspaces};
use super::model::{Bytes, Change, Model, NAMES, Name, Row, Span, Write};

pub struct Replica {
    feed: Feed,
    /// Until it is first needed, by when the database may have moved far on.
    unread: Option<(Snapshot, Keyspaces)>,
    /// `None` for every keyspace.
    keyspace: Option<Name>,
    prefix: Bytes,
    copy: Model,
}

impl Replica {
    pub fn start(driver: &mut Driver) -> Result<Self> {
        let name = driver.some_keyspace()?;
        let (keyspace, prefix) = match driver.inputs.rng.u8(..3) {
            0 => (None, Bytes::default()),
            1 => (Some(name), Bytes::default()),
            _ => (Some(name), driver.inputs.prefix()),
        };
        let (snapshot, feed) = match keyspace {
            None => driver.db().watch()?,
            Some(name) => driver.keyspaces[name].watch_prefix(&prefix)?,
        };
        let unread = Some((snapshot, driver.keyspaces.clone()));
        Ok(Self { feed, unread, keyspace, prefix, copy: Model::default() })
    }

    /// Starts from the model, and so holds no snapshot that would change what compaction does.
    pub fn of_everything(driver: &Driver) -> Result<Self> {
        Self::from_model(&driver.db(), driver)
    }

    /// `db` is the driver's, or has caught up with it.
    pub fn from_model(db: &Database, driver: &Driver) -> Result<Self> {
        let (feed, copy) = (db.watch()?.1.with_summaries(), driver.model.clone());
        Ok(Self { feed, unread: None, keyspace: None, prefix: Bytes::default(), copy })
    }

    /// Replays all that the feed has, and checks the copy. Says whether the feed goes on.
    pub fn catch_up(&mut self, driver: &Driver) -> Result<bool> {
        if let Some((snapshot, keyspaces)) = self.unread.take() {
            self.read(&snapshot, &keyspaces)?;
        }
        let goes_on = loop {
            match self.feed.next_timeout(Duration::ZERO) {
                Ok(Some(commit)) => commit.changes().try_for_each(|change| self.apply(change))?,
                Ok(None) => break true,
                // Writes have stopped for good. Any other error is from reading what was committed.
                Err(Error::Io { action: "write" | "sync" | "rename", path, .. })
                    if path.extension().is_none_or(|it| it != "qblob") =>
                {
                    break false;
                }
                Err(Error::NoSuchKeyspace { .. }) => {
                    assert!(self.copy.names().is_empty(), "the deletion was not reported");
                    return Ok(false);
                }
                Err(Error::Lagged { .. }) => return Ok(false),
                Err(error) => return Err(error),
            }
        };
        for name in NAMES.into_iter().filter(|name| self.watches(name)) {
            let expected = driver.model.rows(name, driver.now());
            let expected = expected.filter(|(key, _)| key.starts_with(&self.prefix));
            assert!(
                self.copy.rows(name, driver.now()).eq(expected),
                "the feed of {:?} under {:?} has gone astray: {}",
                self.keyspace,
                self.prefix,
                driver.model.difference(&self.copy, driver.now())
            );
        }
        Ok(goes_on)
    }

    fn watches(&self, name: &str) -> bool {
        self.keyspace.is_none_or(|watched| watched == name)
    }

    fn read(&mut self, snapshot: &Snapshot, keyspaces: &Keyspaces) -> Result<()> {
        for (&name, keyspace) in keyspaces {
            if self.watches(name) {
                let mut cursor = snapshot.cursor(keyspace, chastka::PrefixRange::new(&self.prefix));
                while let Some(row) = cursor.next_row()? {
                    let (value, expires_at) = (Bytes::new(row.value()), row.expires_at());
                    self.write(
                        name,
                        Change::Insert(Bytes::new(row.key()), Row { value, expires_at }),
                    );
                }
            }
        }
        Ok(())
    }

    fn apply(&mut self, change: Reported) -> Result<()> {
        let name = NAMES.into_iter().find(|name| change.keyspace() == name).unwrap();
        assert!(self.watches(name), "{change:?} is in another keyspace");
        let within = |key: chastka::Slice| {
            assert!(key.starts_with(&self.prefix), "{key:?} is outside the prefix");
            Bytes::new(key)
        };
        let change = match change {
            Reported::Insert { key, value, expires_at, .. } => {
                Change::Insert(within(key), Row { value: Bytes::new(value), expires_at })
            }
            Reported::Remove { key, .. } => Change::Remove(within(key)),
            Reported::RemoveRange { range: (start, end), .. } => {
                assert!(matches!(start, Bound::Included(_)));
                Change::RemoveRange(Span(start.map(within), end.map(Bytes::new)))
            }
            Reported::BulkLoad { rows, .. } => {
                return rows.changes().try_for_each(|change| self.apply(change?));
            }
            Reported::DeleteKeyspace { .. } => {
                self.copy.delete(name);
                return Ok(());
            }
            other => panic!("{other:?} is unknown"),
        };
        self.write(name, change);
        Ok(())
    }

    fn write(&mut self, keyspace: Name, change: Change) {
        self.copy.create(keyspace);
        self.copy.apply(&Write { keyspace, change }, std::time::UNIX_EPOCH);
    }
}
