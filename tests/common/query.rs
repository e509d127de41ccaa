//! Every kind of read, as data that both a database and the model can answer.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::time::SystemTime;

use chastka::{Database, Keyspace, Readable, Result, Slice, Snapshot, Transaction};

use super::inputs::Inputs;
use super::model::{Bytes, Model, Name, Row, Span};

#[derive(Clone, Debug)]
pub enum Scan {
    All,
    Range(Span),
    Prefix(Bytes),
}

impl Scan {
    pub fn draw(inputs: &mut Inputs) -> Self {
        match inputs.rng.u8(..5) {
            0 => Self::All,
            1 | 2 => Self::Prefix(inputs.prefix()),
            _ => Self::Range(inputs.span()),
        }
    }

    fn contains(&self, key: &Bytes) -> bool {
        match self {
            Self::All => true,
            Self::Range(span) => span.contains(key),
            Self::Prefix(prefix) => key.starts_with(prefix),
        }
    }

    pub fn expected(&self, model: &Model, name: Name, now: SystemTime) -> VecDeque<Fact> {
        let rows = model.rows(name, now).filter(|(key, _)| self.contains(key));
        rows.map(|(key, row)| Fact::Pair(key.clone(), row.value.clone())).collect()
    }
}

/// Takes up to `count` rows from an iterator, from the end that each bit of `ends` names in turn.
#[derive(Clone, Copy, Debug)]
pub struct Walk {
    ends: u64,
    count: usize,
}

impl Walk {
    pub const FORWARD: Self = Self { ends: 0, count: usize::MAX };
    pub const BACKWARD: Self = Self { ends: u64::MAX, count: usize::MAX };

    pub fn draw(inputs: &mut Inputs) -> Self {
        let mixed = inputs.rng.u64(..);
        let ends = inputs.rng.choice([0, u64::MAX, mixed]).unwrap();
        Self { ends, count: inputs.rng.choice([1, 3, 20, usize::MAX]).unwrap() }
    }

    pub fn over<T>(self, iter: &mut impl DoubleEndedIterator<Item = T>) -> Vec<T> {
        let from_back = |turn: usize| self.ends >> (turn % 64) & 1 == 1;
        (0..self.count)
            .map_while(|turn| if from_back(turn) { iter.next_back() } else { iter.next() })
            .collect()
    }
}

#[derive(Clone, Debug)]
pub enum Move {
    Next,
    Seek(Bytes),
}

#[derive(Clone, Debug)]
pub enum Query {
    Get(Bytes),
    ContainsKey(Bytes),
    SizeOf(Bytes),
    ExpiresAt(Bytes),
    GetMany(Vec<Bytes>),
    First,
    Last,
    Iterate(Scan, Walk),
    Keys(Scan, Walk),
    Cursor(Span, Vec<Move>),
    ReverseCursor(Span, Vec<Move>),
}

/// One thing that a read reports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fact {
    Nothing,
    Present,
    Size(u64),
    Key(Bytes),
    Value(Bytes),
    Expiry(SystemTime),
    Pair(Bytes, Bytes),
    Row(Bytes, Row),
}

impl Fact {
    fn value(value: Option<impl AsRef<[u8]>>) -> Self {
        value.map_or(Self::Nothing, |value| Self::Value(Bytes::new(value)))
    }

    fn presence(is_present: bool) -> Self {
        if is_present { Self::Present } else { Self::Nothing }
    }

    pub fn pair((key, value): (Slice, Slice)) -> Self {
        Self::Pair(Bytes::new(key), Bytes::new(value))
    }
}

#[track_caller]
pub fn assert_same(found: &[Fact], expected: &[Fact], what: &dyn std::fmt::Debug) {
    for index in 0..found.len().max(expected.len()) {
        assert_eq!(found.get(index), expected.get(index), "(found, expected) #{index} of {what:?}");
    }
}

/// Where a read is made.
#[derive(Clone, Copy)]
pub enum Reader<'a> {
    Latest,
    Database(&'a Database),
    Snapshot(&'a Snapshot),
    Transaction(&'a Transaction),
}

/// Calls a read method in whichever shape the reader has it.
macro_rules! read {
    ($reader:expr, $keyspace:expr, $method:ident($($argument:expr),*)) => {
        match $reader {
            Reader::Latest => $keyspace.$method($($argument),*),
            Reader::Database(db) => db.$method($keyspace, $($argument),*),
            Reader::Snapshot(snapshot) => snapshot.$method($keyspace, $($argument),*),
            Reader::Transaction(transaction) => transaction.$method($keyspace, $($argument),*),
        }
    };
}

/// Makes the moves with a cursor of either direction.
macro_rules! drive {
    ($cursor:expr, $moves:expr) => {{
        let (mut cursor, mut facts) = ($cursor, Vec::new());
        for step in $moves {
            match step {
                Move::Seek(key) => cursor.seek(key),
                Move::Next => facts.push(cursor.next_row()?.map_or(Fact::Nothing, |row| {
                    let value = Bytes::new(row.value());
                    Fact::Row(Bytes::new(row.key()), Row { value, expires_at: row.expires_at() })
                })),
            }
        }
        facts
    }};
}

impl Reader<'_> {
    pub fn scan(self, keyspace: &Keyspace, scan: &Scan) -> chastka::Iter {
        match scan {
            Scan::All => read!(self, keyspace, iter()),
            Scan::Range(span) => read!(self, keyspace, range(span.bounds())),
            Scan::Prefix(prefix) => read!(self, keyspace, prefix(prefix)),
        }
    }

    pub fn answer(self, keyspace: &Keyspace, query: &Query) -> Result<Vec<Fact>> {
        let fact = match query {
            Query::Get(key) => Fact::value(read!(self, keyspace, get(key))?),
            Query::ContainsKey(key) => Fact::presence(read!(self, keyspace, contains_key(key))?),
            Query::SizeOf(key) => {
                read!(self, keyspace, size_of(key))?.map_or(Fact::Nothing, Fact::Size)
            }
            Query::ExpiresAt(key) => {
                read!(self, keyspace, expires_at(key))?.map_or(Fact::Nothing, Fact::Expiry)
            }
            Query::First => read!(self, keyspace, first())?.map_or(Fact::Nothing, Fact::pair),
            Query::Last => read!(self, keyspace, last())?.map_or(Fact::Nothing, Fact::pair),
            Query::GetMany(keys) => {
                let values = read!(self, keyspace, get_many(keys))?;
                return Ok(values.into_iter().map(Fact::value).collect());
            }
            Query::Iterate(scan, walk) => {
                let rows = walk.over(&mut self.scan(keyspace, scan));
                return rows.into_iter().map(|row| row.map(Fact::pair)).collect();
            }
            Query::Keys(scan, walk) => {
                let keys = walk.over(&mut self.scan(keyspace, scan).keys());
                return keys.into_iter().map(|key| Ok(Fact::Key(Bytes::new(key?)))).collect();
            }
            Query::Cursor(span, moves) => {
                return Ok(drive!(read!(self, keyspace, cursor(span.bounds())), moves));
            }
            Query::ReverseCursor(span, moves) => {
                return Ok(drive!(read!(self, keyspace, reverse_cursor(span.bounds())), moves));
            }
        };
        Ok(vec![fact])
    }
}

impl Query {
    pub fn draw(inputs: &mut Inputs) -> Self {
        match inputs.rng.u8(..17) {
            0..4 => Self::Get(inputs.key()),
            4 => Self::ContainsKey(inputs.key()),
            5 => Self::ExpiresAt(inputs.key()),
            6 => Self::GetMany((0..inputs.rng.u8(..80)).map(|_| inputs.key()).collect()),
            7 => Self::First,
            8 => Self::Last,
            9..12 => Self::Iterate(Scan::draw(inputs), Walk::draw(inputs)),
            12 => Self::SizeOf(inputs.key()),
            13 => Self::Keys(Scan::draw(inputs), Walk::draw(inputs)),
            _ => {
                let span = if inputs.one_in(2) { Span::ALL } else { inputs.span() };
                let step = |_| if inputs.one_in(4) { Move::Seek(inputs.key()) } else { Move::Next };
                let moves = (0..24).map(step).collect();
                if inputs.one_in(2) {
                    Self::Cursor(span, moves)
                } else {
                    Self::ReverseCursor(span, moves)
                }
            }
        }
    }

    pub fn expected(&self, model: &Model, name: Name, now: SystemTime) -> Vec<Fact> {
        let get = |key| model.get(name, key, now);
        let value = |key| Fact::value(get(key).map(|row| &row.value));
        let pair = |(key, row): (&Bytes, &Row)| Fact::Pair(key.clone(), row.value.clone());
        let fact = match self {
            Self::Get(key) => value(key),
            Self::ContainsKey(key) => Fact::presence(get(key).is_some()),
            Self::SizeOf(key) => {
                get(key).map_or(Fact::Nothing, |row| Fact::Size(row.value.len() as u64))
            }
            Self::ExpiresAt(key) => {
                get(key).and_then(|row| row.expires_at).map_or(Fact::Nothing, Fact::Expiry)
            }
            Self::First => model.rows(name, now).next().map_or(Fact::Nothing, pair),
            Self::Last => model.rows(name, now).last().map_or(Fact::Nothing, pair),
            Self::GetMany(keys) => return keys.iter().map(value).collect(),
            Self::Iterate(scan, walk) => {
                return walk.over(&mut scan.expected(model, name, now).into_iter());
            }
            Self::Keys(scan, walk) => {
                let keys =
                    model.rows(name, now).map(|(key, _)| key).filter(|key| scan.contains(key));
                return walk.over(&mut Vec::from_iter(keys.cloned().map(Fact::Key)).into_iter());
            }
            Self::Cursor(span, moves) | Self::ReverseCursor(span, moves) => {
                let mut rows =
                    Vec::from_iter(model.rows(name, now).filter(|it| span.contains(it.0)));
                let mut passed = Ordering::Less;
                if matches!(self, Self::ReverseCursor(..)) {
                    rows.reverse();
                    passed = Ordering::Greater;
                }
                let (mut facts, mut position) = (Vec::new(), 0);
                for step in moves {
                    if let Move::Seek(target) = step {
                        position = rows.partition_point(|&(key, _)| key.cmp(target) == passed);
                    } else {
                        facts.push(rows.get(position).map_or(Fact::Nothing, |&(key, row)| {
                            Fact::Row(key.clone(), row.clone())
                        }));
                        position += 1;
                    }
                }
                return facts;
            }
        };
        vec![fact]
    }
}
