//! What a database should hold: a `BTreeMap` for each keyspace.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::{Bound, Deref, RangeBounds};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use chastka::{Database, Result};

/// A key or value that is cheap to copy and prints briefly.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(Arc<[u8]>);

impl Bytes {
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        Self(bytes.as_ref().into())
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.len() <= 24 {
            return write!(formatter, "\"{}\"", self.escape_ascii());
        }
        let (head, tail) = (self[..10].escape_ascii(), self[self.len() - 10..].escape_ascii());
        write!(formatter, "\"{head}\"..{}..\"{tail}\"", self.len())
    }
}

/// A range of keys.
#[derive(Clone, Debug)]
pub struct Span(pub Bound<Bytes>, pub Bound<Bytes>);

impl Span {
    pub const ALL: Self = Self(Bound::Unbounded, Bound::Unbounded);

    pub fn between(a: Bytes, b: Bytes) -> Self {
        Self(Bound::Included(a.clone().min(b.clone())), Bound::Included(a.max(b)))
    }

    pub fn contains(&self, key: &Bytes) -> bool {
        (self.0.as_ref(), self.1.as_ref()).contains(key)
    }

    pub fn bounds(&self) -> (Bound<Vec<u8>>, Bound<Vec<u8>>) {
        (self.0.as_ref().map(|key| key.to_vec()), self.1.as_ref().map(|key| key.to_vec()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub value: Bytes,
    pub expires_at: Option<SystemTime>,
}

impl Row {
    pub fn lasting(value: Bytes) -> Self {
        Self { value, expires_at: None }
    }

    fn is_live(&self, now: SystemTime) -> bool {
        self.expires_at.is_none_or(|expiry| now < expiry)
    }
}

pub type Name = &'static str;

/// The keyspaces that histories use.
pub const NAMES: [Name; 5] = ["default", "users", "", "kolejka/zadań", "users2"];

#[derive(Clone, Debug)]
pub enum Change {
    Insert(Bytes, Row),
    InsertWithTtl(Bytes, Bytes, Duration),
    Remove(Bytes),
    RemoveRange(Span),
    RemovePrefix(Bytes),
}

#[derive(Clone, Debug)]
pub struct Write {
    pub keyspace: Name,
    pub change: Change,
}

/// A whole database. Expired rows stay in it, and readers skip them.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Model(BTreeMap<Name, Arc<BTreeMap<Bytes, Row>>>);

impl Model {
    /// Reads all of a database, and checks that a get finds each row that the scan found.
    pub fn read(db: &Database) -> Result<Self> {
        let mut model = Self::default();
        for name in db.keyspace_names() {
            let known = NAMES.into_iter().find(|known| *known == name);
            let name = known.unwrap_or_else(|| panic!("nobody made the keyspace {name:?}"));
            let (keyspace, mut rows) = (db.keyspace(name)?, Vec::new());
            let mut cursor = keyspace.cursor(..);
            while let Some(row) = cursor.next_row()? {
                let (key, value) = (Bytes::new(row.key()), Bytes::new(row.value()));
                assert!(keyspace.get(&key)?.as_deref() == Some(&*value), "get misreads {key:?}");
                rows.push((key, Row { value, expires_at: row.expires_at() }));
            }
            assert!(rows.is_sorted_by(|a, b| a.0 < b.0), "{name:?} is scanned out of order");
            model.0.insert(name, Arc::new(rows.into_iter().collect()));
        }
        Ok(model)
    }

    pub fn names(&self) -> Vec<Name> {
        self.0.keys().copied().collect()
    }

    pub fn create(&mut self, name: Name) {
        self.0.entry(name).or_default();
    }

    pub fn delete(&mut self, name: Name) {
        self.0.remove(name);
    }

    pub fn apply(&mut self, write: &Write, now: SystemTime) {
        let rows = Arc::make_mut(self.0.get_mut(write.keyspace).unwrap());
        match write.change.clone() {
            Change::Insert(key, row) => _ = rows.insert(key, row),
            Change::InsertWithTtl(key, value, ttl) => {
                rows.insert(key, Row { value, expires_at: Some(now + ttl) });
            }
            Change::Remove(key) => _ = rows.remove(&key),
            Change::RemoveRange(span) => rows.retain(|key, _| !span.contains(key)),
            Change::RemovePrefix(prefix) => rows.retain(|key, _| !key.starts_with(&prefix)),
        }
    }

    /// Leaves out the rows that have been written since `earlier` and have expired already.
    pub fn without_passing_rows(&self, earlier: &Model, now: SystemTime) -> Model {
        let mut model = self.clone();
        for (name, rows) in &mut model.0 {
            let old = |key: &Bytes| earlier.0.get(name).and_then(|rows| rows.get(key));
            Arc::make_mut(rows).retain(|key, row| row.is_live(now) || old(key) == Some(row));
        }
        model
    }

    pub fn get(&self, name: Name, key: &Bytes, now: SystemTime) -> Option<&Row> {
        self.0.get(name)?.get(key).filter(|row| row.is_live(now))
    }

    pub fn rows(&self, name: Name, now: SystemTime) -> impl Iterator<Item = (&Bytes, &Row)> {
        let rows = self.0.get(name).into_iter().flat_map(|rows| rows.iter());
        rows.filter(move |(_, row)| row.is_live(now))
    }

    pub fn looks_like(&self, other: &Model, now: SystemTime) -> bool {
        self.0.keys().eq(other.0.keys())
            && self.0.keys().all(|name| self.rows(name, now).eq(other.rows(name, now)))
    }

    #[track_caller]
    pub fn assert_found(&self, found: &Model, now: SystemTime) {
        assert!(self.looks_like(found, now), "{}", self.difference(found, now));
    }

    pub fn difference(&self, found: &Model, now: SystemTime) -> String {
        let mut lines =
            vec![format!("keyspaces: expected {:?}, found {:?}", self.names(), found.names())];
        for name in NAMES {
            let rows = self.rows(name, now).chain(found.rows(name, now));
            for key in rows.map(|(key, _)| key).collect::<BTreeSet<_>>() {
                let (expected, found) = (self.get(name, key, now), found.get(name, key, now));
                if expected != found {
                    lines.push(format!("{name:?} {key:?}: expected {expected:?}, found {found:?}"));
                }
            }
        }
        format!("{} rows differ; {}", lines.len() - 1, lines[..lines.len().min(6)].join("\n"))
    }
}
