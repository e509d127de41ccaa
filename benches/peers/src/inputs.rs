//! The records that the suites write. Each value carries its key's stamp, so reads are checked.

use std::fs;
use std::hint::black_box;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use chastka_cli::ycsb::{Records, fill_printable, scramble, stamp};
use fastrand::Rng;
use serde::Deserialize;
use serde_json::Value;

/// The length of the prefix that the keys of one group share in [`Keys::Grouped`].
pub const GROUP_PREFIX_BYTES: usize = 8;
pub const GROUP_RECORDS: u64 = 20;
const DIRECTORIES: [&str; 8] = [
    "attachments/",
    "archive-2025/",
    "archive-2026/",
    "customers/",
    "exports/",
    "invoices/",
    "thumbnails/",
    "uploads/",
];
const READ_THROUGH_BYTES: usize = 4096;

/// Reads all of a long value, or an engine would be timed on handing over a pointer.
#[inline]
pub fn read_through(value: &[u8]) {
    if value.len() > READ_THROUGH_BYTES {
        black_box(value.iter().fold(0, |sum, byte| sum ^ byte));
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Keys {
    /// Random bytes: this many, a multiple of 8.
    Random(usize),
    /// 100 bytes that every key shares, then 8 random ones.
    SharedPrefix,
    /// A big-endian counter.
    Sequential,
    /// A time that rises with jitter, in microseconds, then one of 256 sources.
    Timestamp,
    /// 24 bytes. Each [`GROUP_RECORDS`] records share a random prefix.
    Grouped,
    /// About 70 bytes of text: a few directories, each of a small set, and then a file's name.
    Paths,
}

impl Keys {
    /// Records have the even ids, so that the odd ones make absent keys all through the range.
    #[inline]
    fn write(self, id: u64, key: &mut Vec<u8>) {
        key.clear();
        let random = scramble(id);
        let mut push = |word: u64| key.extend_from_slice(&word.to_be_bytes());
        match self {
            Self::Random(bytes) => {
                push(random);
                (1..bytes as u64 / 8).for_each(|word| push(scramble(random ^ word)));
            }
            Self::Sequential => push(id),
            Self::Timestamp => {
                push(1_800_000_000_000_000 + id * 50 + random % 5000);
                push(random >> 56 << 56 | id);
            }
            Self::Grouped => {
                [scramble(id / 2 / GROUP_RECORDS), random, scramble(random)]
                    .into_iter()
                    .for_each(push);
            }
            Self::Paths => {
                key.extend_from_slice(b"/srv/data/");
                for depth in 0..4 {
                    key.extend_from_slice(
                        DIRECTORIES[(random >> (3 * depth)) as usize % 8].as_bytes(),
                    );
                }
                key.extend(
                    (0..16).map(|digit| {
                        b"0123456789abcdef"[(random >> (60 - 4 * digit)) as usize % 16]
                    }),
                );
            }
            Self::SharedPrefix => {
                key.extend_from_slice(&[b'/'; 100]);
                key.extend_from_slice(&random.to_be_bytes());
            }
        }
    }
}

/// Records with incompressible values of one length.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub keys: Keys,
    /// 0, or at least 16: the stamp stands at both ends.
    pub value_bytes: usize,
}

impl Shape {
    pub const STANDARD: Self = Self { keys: Keys::Random(24), value_bytes: 100 };
}

impl Records for Shape {
    #[inline]
    fn key(&self, number: u64, key: &mut Vec<u8>) {
        self.keys.write(2 * number, key);
    }

    #[inline]
    fn value(&self, key: &[u8], rng: &mut Rng, value: &mut Vec<u8>) {
        value.resize(self.value_bytes, 0);
        if let Some((head, rest)) = value.split_first_chunk_mut()
            && let Some((middle, tail)) = rest.split_last_chunk_mut()
        {
            *head = stamp(key);
            fill_printable(middle, rng);
            *tail = *head;
        }
    }

    #[inline]
    fn accepts(&self, key: &[u8], found: Option<&[u8]>) -> bool {
        found.is_some_and(|value| {
            read_through(value);
            let stamp = stamp(key);
            let ends = [value.first_chunk(), value.last_chunk()];
            value.len() == self.value_bytes && ends.into_iter().flatten().all(|end| *end == stamp)
        })
    }
}

/// Keys that lie between those of the records, and must not be found.
pub struct Absent(pub Keys);

impl Records for Absent {
    #[inline]
    fn key(&self, number: u64, key: &mut Vec<u8>) {
        self.0.write(2 * number + 1, key);
    }

    fn value(&self, _: &[u8], _: &mut Rng, _: &mut Vec<u8>) {
        unreachable!("absent keys are only read");
    }

    #[inline]
    fn accepts(&self, _: &[u8], found: Option<&[u8]>) -> bool {
        found.is_none()
    }
}

/// JSON records made by varying real earthquake reports. Each takes a random report, gives it a
/// new event code wherever the old one stood, and redraws all but the first digit of its numbers.
pub struct Earthquakes(Vec<Report>);

struct Report {
    text: Vec<u8>,
    /// Where the event's code stands: in its id, its links and its list of ids.
    code_offsets: Vec<usize>,
    code_bytes: usize,
    digit_offsets: Vec<usize>,
}

impl Earthquakes {
    pub fn read(path: &Path) -> Result<Self> {
        read_features(path)?.iter().map(Report::new).collect::<Result<_>>().map(Self)
    }
}

/// The reports in a USGS GeoJSON feed.
pub fn read_features(path: &Path) -> Result<Vec<Value>> {
    #[derive(Deserialize)]
    struct Feed {
        features: Vec<Value>,
    }
    let read = || {
        let Feed { features } = serde_json::from_slice(&fs::read(path)?)?;
        ensure!(!features.is_empty(), "its list of features is empty");
        Ok(features)
    };
    read().with_context(|| format!("cannot read {path:?}"))
}

impl Report {
    fn new(feature: &Value) -> Result<Self> {
        let code = feature["properties"]["code"].as_str().context("a feature has no code")?;
        let text = feature.to_string();
        let code_offsets = text.match_indices(code).map(|(offset, _)| offset).collect();
        let (mut digit_offsets, mut in_string, mut in_number) = (Vec::new(), false, false);
        for (offset, byte) in text.bytes().enumerate() {
            in_string ^= byte == b'"';
            if byte.is_ascii_digit() && in_number {
                digit_offsets.push(offset);
            }
            in_number = !in_string && (byte.is_ascii_digit() || byte == b'.');
        }
        Ok(Self { text: text.into_bytes(), code_offsets, code_bytes: code.len(), digit_offsets })
    }
}

impl Records for Earthquakes {
    #[inline]
    fn key(&self, number: u64, key: &mut Vec<u8>) {
        Shape::STANDARD.key(number, key);
    }

    fn value(&self, key: &[u8], rng: &mut Rng, value: &mut Vec<u8>) {
        let report = &self.0[rng.usize(..self.0.len())];
        value.clone_from(&report.text);
        let code_seed = rng.u64(..);
        for &offset in &report.code_offsets {
            let mut code = Rng::with_seed(code_seed);
            value[offset..][..report.code_bytes].fill_with(|| code.u8(b'0'..=b'9'));
        }
        for &offset in &report.digit_offsets {
            value[offset] = rng.u8(b'0'..=b'9');
        }
        value.pop();
        value.extend_from_slice(br#","stamp":""#);
        value.extend_from_slice(&json_stamp(key));
    }

    #[inline]
    fn accepts(&self, key: &[u8], found: Option<&[u8]>) -> bool {
        found.is_some_and(|value| value.starts_with(b"{") && value.ends_with(&json_stamp(key)))
    }
}

/// The key's stamp as the end of a JSON string and object.
#[inline]
fn json_stamp(key: &[u8]) -> [u8; 10] {
    let mut end = *br#"........"}"#;
    end[..8].copy_from_slice(&stamp(key).map(|byte| if byte == b'\\' { b'-' } else { byte }));
    end
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn keys_are_distinct_and_a_value_suits_only_its_own() {
        use Keys::*;
        for keys in [Random(8), Random(200), SharedPrefix, Sequential, Timestamp, Grouped, Paths] {
            let (shape, mut seen) = (Shape { keys, value_bytes: 100 }, HashSet::new());
            let (mut key, mut absent, mut value) = (Vec::new(), Vec::new(), Vec::new());
            for number in 0..2000 {
                shape.key(number, &mut key);
                Absent(keys).key(number, &mut absent);
                shape.value(&key, &mut Rng::with_seed(number), &mut value);
                assert!(seen.insert(key.clone()) && seen.insert(absent.clone()), "{keys:?}");
                assert!(shape.accepts(&key, Some(&value)) && !shape.accepts(&absent, Some(&value)));
            }
        }
    }

    #[test]
    fn a_varied_report_is_json_with_one_new_code() {
        let feature = serde_json::json!({
            "id": "ci37868143", "properties": {"code": "37868143", "time": 1517966773840_u64, "mag": 0.54}
        });
        let earthquakes = Earthquakes(vec![Report::new(&feature).unwrap()]);
        let mut value = Vec::new();
        earthquakes.value(b"key", &mut Rng::with_seed(1), &mut value);
        let varied: Value = serde_json::from_slice(&value).unwrap();
        assert_eq!(varied["id"], format!("ci{}", varied["properties"]["code"].as_str().unwrap()));
        assert_ne!(varied["id"], feature["id"]);
        assert_ne!(varied["properties"]["time"], feature["properties"]["time"]);
        assert!(earthquakes.accepts(b"key", Some(&value)));
        assert!(!earthquakes.accepts(b"other", Some(&value)));
    }
}
