//! What one line means.

use std::borrow::Cow;
use std::fmt::{self, Formatter};
use std::time::SystemTime;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{self, Deserializer as _, IgnoredAny, MapAccess, Visitor};
use serde_json::error::Category;
use serde_json::value::RawValue;

use super::blocks::{MAX_LINE_BYTES, trimmed};
use super::sort::Sorter;
use super::spool::Row;
use crate::arguments::{DEFAULT_KEYSPACE, Limit};
use crate::text::is_plain;

/// How lines become rows.
pub struct Dialect {
    /// The field that is each record's key. Without it, the lines are those of a dump.
    pub key_field: Option<String>,
    /// Overrides the keyspace that a line names.
    pub keyspace: Option<String>,
}

impl Dialect {
    /// Adds what `line` holds to `sorter`, or says what is wrong with it.
    pub fn parse(&self, line: &[u8], sorter: &mut Sorter) -> Result<(), String> {
        if line.len() > MAX_LINE_BYTES {
            return Err(format!("it is past the limit of {MAX_LINE_BYTES} bytes"));
        }
        let line = trimmed(line);
        if self.key_field.is_none()
            && let Some((keyspace, row)) = plain_dump_line(line)
        {
            return self.add(sorter, Some(keyspace), Some(row));
        }
        let line = match (line.first(), str::from_utf8(line)) {
            (None, _) => return Ok(()),
            (Some(b'{'), Ok(line)) => line,
            (Some(b'['), _) => {
                return Err("it starts an array, but each line must be one object; `jq -c '.[]'` converts it".into());
            }
            (_, Ok(_)) => return Err("it is not a JSON object".into()),
            (_, Err(_)) => return Err("it is not UTF-8 text; save the file as UTF-8".into()),
        };
        match &self.key_field {
            Some(field) => {
                let key = key_of_record(line, field)?;
                self.add(
                    sorter,
                    None,
                    Some(Row { key: key.as_bytes(), value: line.as_bytes(), expires_at: None }),
                )
            }
            None => self.parse_dump_line(line, sorter),
        }
    }

    fn parse_dump_line(&self, line: &str, sorter: &mut Sorter) -> Result<(), String> {
        const RECORDS: &str = "; for records that are not a dump, give --key FIELD";
        let line: DumpLine =
            serde_json::from_str(line).map_err(|error| describe(line, &error, RECORDS))?;
        let keyspace = line.keyspace.as_ref().map(|name| &*name.0);
        let key = bytes_of("key", &line.key, &line.key_hex)?;
        let value = bytes_of("value", &line.value, &line.value_hex)?;
        let expires_at = line.expires_at.map(|time| expiry_of(&time.0)).transpose()?;
        match (&key, &value) {
            (Some(key), Some(value)) => {
                self.add(sorter, keyspace, Some(Row { key, value, expires_at }))
            }
            (None, None) if keyspace.is_some() && expires_at.is_none() => {
                self.add(sorter, keyspace, None)
            }
            (None, _) => Err("it has no `key` or `key_hex`".into()),
            (_, None) => Err("it has no `value` or `value_hex`".into()),
        }
    }

    /// Without a row, it only notes that the keyspace exists.
    fn add(
        &self,
        sorter: &mut Sorter,
        keyspace: Option<&str>,
        row: Option<Row<'_>>,
    ) -> Result<(), String> {
        let keyspace = self.keyspace.as_deref().or(keyspace).unwrap_or(DEFAULT_KEYSPACE);
        Limit::KEYSPACE_NAME.check(keyspace.as_bytes())?;
        if let Some(row) = &row {
            Limit::KEY.check(row.key)?;
            Limit::VALUE.check(row.value)?;
        }
        sorter.add(keyspace, row);
        Ok(())
    }
}

/// The keyspace and row of a line just as `dump` writes it when nothing needs an escape. Parsing
/// such lines as any JSON would take as long as the engine takes to store them.
fn plain_dump_line(line: &[u8]) -> Option<(&str, Row<'_>)> {
    fn member<'a>(rest: &mut &'a [u8], opening: &[u8]) -> Option<&'a [u8]> {
        *rest = rest.strip_prefix(opening)?;
        rest.split_off(..memchr::memchr(b'"', rest)?)
    }
    let mut rest = line;
    let keyspace = member(&mut rest, br#"{"keyspace":""#)?;
    let key = member(&mut rest, br#"","key":""#)?;
    let value = member(&mut rest, br#"","value":""#)?;
    let is_whole = rest == br#""}"# && is_plain(line, [b'\\']);
    is_whole.then_some((str::from_utf8(keyspace).ok()?, Row { key, value, expires_at: None }))
}

/// A string that borrows from its line, unless it has escapes.
#[derive(Deserialize)]
#[serde(transparent)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
struct DumpLine<'a> {
    keyspace: Option<Text<'a>>,
    key: Option<Text<'a>>,
    key_hex: Option<Text<'a>>,
    value: Option<Text<'a>>,
    value_hex: Option<Text<'a>>,
    expires_at: Option<Text<'a>>,
}

fn bytes_of<'a>(
    name: &str,
    text: &'a Option<Text<'_>>,
    hex: &Option<Text<'_>>,
) -> Result<Option<Cow<'a, [u8]>>, String> {
    match (text, hex) {
        (None, None) => Ok(None),
        (Some(text), None) => Ok(Some(text.0.as_bytes().into())),
        (None, Some(hex)) => match const_hex::decode(&*hex.0) {
            Ok(bytes) => Ok(Some(bytes.into())),
            Err(error) => Err(format!("`{name}_hex` is not hex: {error}")),
        },
        (Some(_), Some(_)) => Err(format!("it has both `{name}` and `{name}_hex`")),
    }
}

fn expiry_of(text: &str) -> Result<SystemTime, String> {
    text.parse::<Timestamp>().and_then(SystemTime::try_from).map_err(|error| {
        let error = abridged(&error.to_string());
        format!("`expires_at` is not a time with its offset, such as 2030-01-31T12:00:00Z: {error}")
    })
}

/// A string's text, or a number as it is written. The rest of the record is checked and skipped.
fn key_of_record<'a>(line: &'a str, field: &str) -> Result<Cow<'a, str>, String> {
    let mut parser = serde_json::Deserializer::from_str(line);
    let found =
        parser.deserialize_map(FindField(field)).and_then(|found| parser.end().map(|()| found));
    let Some(json) = found.map_err(|error| describe(line, &error, ""))?.map(RawValue::get) else {
        return Err(format!("it has no field {field:?}"));
    };
    match json.as_bytes().first() {
        Some(b'-' | b'0'..=b'9') => Ok(json.into()),
        Some(b'"') => match serde_json::from_str(json) {
            Ok(Text(text)) => Ok(text),
            Err(error) => Err(format!("field {field:?} is not text: {}", reason_of(&error))),
        },
        _ => Err(format!("field {field:?} must be a string or a number, not {}", abridged(json))),
    }
}

struct FindField<'a>(&'a str);

impl<'de> Visitor<'de> for FindField<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, out: &mut Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(Text(name)) = members.next_key()? {
            if name != self.0 {
                members.next_value::<IgnoredAny>()?;
            } else if found.replace(members.next_value()?).is_some() {
                return Err(de::Error::custom(format!("it has field {name:?} twice")));
            }
        }
        Ok(found)
    }
}

/// `wrong_shape` is the advice for good JSON that holds the wrong things.
fn describe(line: &str, error: &serde_json::Error, wrong_shape: &str) -> String {
    const NEAR_BYTES: usize = 12;
    match error.classify() {
        Category::Eof => {
            "the object does not end on this line; `jq -c .` puts each on one line".into()
        }
        Category::Data => format!("{}{wrong_shape}", reason_of(error)),
        _ => {
            let at = error.column();
            let near = line.floor_char_boundary(at.saturating_sub(NEAR_BYTES))
                ..line.floor_char_boundary(at + NEAR_BYTES);
            format!("{} near `{}`", reason_of(error), &line[near])
        }
    }
}

/// The message without its position, whose line number is always 1.
fn reason_of(error: &serde_json::Error) -> String {
    let message = error.to_string();
    abridged(message.rsplit_once(" at line ").map_or(&message, |(reason, _)| reason))
}

/// Messages quote the input, which may be huge.
fn abridged(text: &str) -> String {
    const SHOWN_BYTES: usize = 200;
    let shown = &text[..text.floor_char_boundary(SHOWN_BYTES)];
    format!("{shown}{}", if shown.len() < text.len() { "…" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_dump_line_means_what_it_means_as_json() {
        let (mut random, mut plain_lines) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let mut line = br#"{"keyspace":"users","key":"ada","value":"1815"}"#.to_vec();
            for _ in 0..random.usize(1..3) {
                let byte = random.choice(b"a\"\\,:{} \t\x7f\xff".iter().copied());
                let at = random.usize(..line.len());
                line.splice(at..at + random.usize(..2), byte.filter(|_| random.bool()));
            }
            if let Some((keyspace, row)) = plain_dump_line(&line) {
                plain_lines += 1;
                let text = |bytes| str::from_utf8(bytes).unwrap();
                let meant = serde_json::json!({ "keyspace": keyspace, "key": text(row.key), "value": text(row.value) });
                assert_eq!(serde_json::from_slice::<serde_json::Value>(&line).unwrap(), meant);
            }
        }
        assert!((2000..18_000).contains(&plain_lines), "{plain_lines}");
    }
}
