//! Seeded keys, values and writes. Each seed has its own shape of data.

use std::ops::Bound;
use std::time::{Duration, SystemTime};

use chastka::Prefix;
use fastrand::Rng;

use super::model::{Bytes, Change, Row, Span};

#[derive(Clone, Copy, Debug)]
enum KeyShape {
    /// Up to six bytes from the ends of the byte range, the empty key and prefixes among them.
    Awkward,
    BigEndian,
    /// Keys that differ only after this many bytes.
    SharedPrefix(usize),
    Mixed,
}

#[derive(Clone)]
pub struct Inputs {
    pub rng: Rng,
    shape: KeyShape,
    pub distinct_keys: u32,
    large_values_in_256: u8,
    /// These go to blob files under the smaller memtables, several to a file.
    middling_values_in_16: u8,
    expiring_rows_in_16: u8,
    range_removals_in_64: u8,
    values_made: u64,
}

impl Inputs {
    pub fn new(seed: u64, most_keys: u32) -> Self {
        let mut rng = Rng::with_seed(seed);
        let prefix = KeyShape::SharedPrefix(rng.choice([3, 7, 15, 40, 300]).unwrap());
        let shapes = [KeyShape::Awkward, KeyShape::BigEndian, prefix, KeyShape::Mixed];
        Self {
            shape: rng.choice(shapes).unwrap(),
            distinct_keys: (most_keys >> rng.u32(..6)).max(4),
            large_values_in_256: rng.choice([0, 1, 6]).unwrap(),
            middling_values_in_16: rng.choice([0, 1, 1, 8]).unwrap(),
            expiring_rows_in_16: rng.choice([0, 2, 8]).unwrap(),
            range_removals_in_64: rng.choice([0, 1, 1, 6]).unwrap(),
            values_made: 0,
            rng,
        }
    }

    pub fn one_in(&mut self, chances: u32) -> bool {
        self.rng.u32(..chances) == 0
    }

    pub fn key(&mut self) -> Bytes {
        let number = self.rng.u32(..self.distinct_keys);
        self.key_numbered(number)
    }

    /// Keys with close numbers are close in order, in all but the awkward shape.
    pub fn key_numbered(&self, number: u32) -> Bytes {
        let shape = match (self.shape, number % 4) {
            (KeyShape::Mixed, 0) => KeyShape::BigEndian,
            (KeyShape::Mixed, 1) => KeyShape::SharedPrefix(number as usize % 23),
            (shape, _) => shape,
        };
        match shape {
            KeyShape::BigEndian => Bytes::new(u64::from(number).to_be_bytes()),
            KeyShape::SharedPrefix(len) => Bytes::new(format!("{}{number:05}", "k".repeat(len))),
            KeyShape::Awkward | KeyShape::Mixed => {
                let (mut key, mut rest) = (Vec::new(), number as usize);
                while rest > 0 {
                    key.push([0x00, 0xFF, 0x01, 0xFE][(rest - 1) % 4]);
                    rest = (rest - 1) / 4;
                }
                Bytes::new(key)
            }
        }
    }

    pub fn prefix(&mut self) -> Bytes {
        let key = self.key();
        Bytes::new(&key[..key.len().saturating_sub(self.rng.usize(..4))])
    }

    /// A rule under which many of those prefixes, and some spans, lie within one prefix.
    pub fn prefix_rule(&mut self) -> Prefix {
        let prefix = self.prefix();
        match prefix.last().filter(|_| self.one_in(3)) {
            Some(&last) => Prefix::Until(last),
            None => Prefix::Bytes(prefix.len().max(1)),
        }
    }

    /// Mostly narrow, so that range removals leave something; sometimes open or reversed.
    pub fn span(&mut self) -> Span {
        let number = self.rng.u32(..self.distinct_keys);
        let distance = self.rng.u32(..8);
        let near = self.key_numbered(number + distance);
        let mut keys = [self.key_numbered(number), if self.one_in(3) { self.key() } else { near }];
        if !self.one_in(10) {
            keys.sort();
        }
        let [start, end] = keys.map(|key| match self.rng.u8(..12) {
            0 => Bound::Unbounded,
            1..7 => Bound::Included(key),
            _ => Bound::Excluded(key),
        });
        Span(start, end)
    }

    /// All but the empty ones are unique, so that a stale value is never mistaken for a new one.
    pub fn value(&mut self) -> Bytes {
        self.values_made += 1;
        let len = match self.rng.u8(..) {
            odds if odds < self.large_values_in_256 => self.rng.usize(2_000..40_000),
            _ if self.rng.u8(..16) < self.middling_values_in_16 => self.rng.usize(500..2_000),
            0..24 => return Bytes::default(),
            24..96 => 0,
            _ => self.rng.usize(..400),
        };
        let mut value = format!("{}:", self.values_made).into_bytes();
        if self.one_in(3) {
            let start = value.len();
            value.resize(start + len, 0);
            self.rng.fill(&mut value[start..]);
        }
        while value.len() < len {
            let age = self.rng.u8(..);
            value.extend(format!(r#"{{"kind":"customer","active":true,"age":{age}}},"#).bytes());
        }
        Bytes::new(value)
    }

    pub fn duration(&mut self) -> Duration {
        Duration::from_millis(self.rng.choice([0, 1, 2, 10, 1_000, 60_000]).unwrap())
    }

    pub fn row(&mut self, now: SystemTime) -> Row {
        let expires = self.rng.u8(..16) < self.expiring_rows_in_16;
        Row { value: self.value(), expires_at: expires.then(|| now + self.duration()) }
    }

    /// A change whose meaning does not depend on when it is committed.
    pub fn timeless_change(&mut self, now: SystemTime) -> Change {
        match self.rng.u8(..64) {
            odds if odds < self.range_removals_in_64 => Change::RemoveRange(self.span()),
            // An eighth as often as a range: a prefix tends to take most of the keys with it.
            19 if self.rng.u8(..8) < self.range_removals_in_64 => {
                Change::RemovePrefix(self.prefix())
            }
            0..20 => Change::Remove(self.key()),
            _ => Change::Insert(self.key(), self.row(now)),
        }
    }

    pub fn change(&mut self, now: SystemTime) -> Change {
        if self.rng.u8(..64) < self.expiring_rows_in_16 {
            return Change::InsertWithTtl(self.key(), self.value(), self.duration());
        }
        self.timeless_change(now)
    }
}
